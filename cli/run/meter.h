/* Measuring the job from outside, by NVML. It finds what the preload has not counted. */
#ifndef VRL_CLI_RUN_METER_H
#define VRL_CLI_RUN_METER_H

#include "ledger/holding.h"

typedef struct meter_card {
    vrl_device *device;
    uint64_t peak_bytes;
    /* At the previous reading. A job that is allocating differs for a moment, so a difference
     * counts only when two readings in a row show it. */
    uint64_t uncounted_bytes;
    bool had_stranger;
} meter_card;

typedef struct meter {
    meter_card cards[MAX_CARDS]; /* in the lease's order */
} meter;

meter meter_make(const device_list *devices, const claim *own);

/* Puts its findings in the lease's claim, without publishing them. True if the job's charge fell.
 */
bool meter_read(meter *self, holding *lease);

/* The job's processes that use the card right now, with the preload or without. */
unsigned meter_count_processes(const meter *self, unsigned card);

uint64_t meter_peak_bytes(const meter *self, const holding *lease, unsigned card);

#endif
