/* The machine's settings: /etc/vramlet.conf, or the file that VRAMLET_CONFIG names. */
#ifndef VRL_LEDGER_STORE_SETTINGS_H
#define VRL_LEDGER_STORE_SETTINGS_H

#include "base/clock.h"

#include <vramlet/base.h>

#include <limits.h>

#define SWAP_LIMIT_DEFAULT UINT64_MAX /* by the disk's free space */

#define SHORTEST_IDLE_NS (100 * MILLISECOND)

typedef struct settings {
    uint64_t reserve_ppm; /* 0: by the kind of device */
    uint64_t quota_ppm;
    uint64_t patience_ns;
    uint64_t idle_ns;
    uint64_t turn_ns; /* 0: by the card and its link */
    int64_t max_priority;
    uint64_t swap_limit_bytes;
    char swap_dir[PATH_MAX]; /* empty: the default */
} settings;

settings settings_default(void);
vrl_status settings_load(settings *out);

/* Errors name the line. */
vrl_status settings_parse(char *text, size_t length, settings *out);

#endif
