/* The parts of vramlet doctor. */
#ifndef VRL_CLI_DOCTOR_DOCTOR_H
#define VRL_CLI_DOCTOR_DOCTOR_H

#include "json.h"

#include <vramlet/device.h>

typedef enum verdict {
    VERDICT_OK,
    VERDICT_WARN, /* it works, but could be safer or faster */
    VERDICT_FAIL
} verdict;

/* Appends one check's result. `advice` says what to change, and may be NULL. */
__attribute__((format(printf, 5, 6))) void record(json_t *checks, const char *name, verdict state,
                                                  const char *advice, const char *finding, ...);

void check_ledger_folder(json_t *checks);
/* It records nothing unless the device has a setting. */
void check_keep_free(json_t *checks, vrl_device *device);

/* `device` is NULL if there is none. */
void check_host(json_t *checks, const vrl_device *device);

void check_swap_disk(json_t *checks);
/* *out is JSON's null if the disk tier is off, unusable or too small to time. */
vrl_status measure_swap_disk(json_t **out);

/* Measures under a lease of its own. The caller releases the figures with json_decref(). */
vrl_status measure(vrl_device *device, json_t **out);

#endif
