/* Setting keep-free, and watching the holders give way. The caller does the waiting. */
#ifndef VRL_CLI_SHRINK_H
#define VRL_CLI_SHRINK_H

#include "base/clock.h"

#include <vramlet/ledger.h>

#define SHRINK_TIMEOUT_NS (5 * SECOND)

typedef struct shrink {
    vrl_ledger *ledger; /* borrowed */
    uint64_t wanted_bytes;
    uint64_t began_ns;
    uint64_t elastic_bytes_before;
    /* As of the latest look. */
    vrl_usage usage;
    vrl_listing *leases;
    size_t unanswered;
    uint64_t freed_bytes;
    uint64_t missing_bytes;
    uint64_t took_ns;
} shrink;

/* As vrl_ledger_keep_free(). Call shrink_free() at the end, also after a failure. */
vrl_status shrink_begin(shrink *self, vrl_ledger *ledger, uint64_t bytes, uint64_t duration_ns);

/* *out_pause_ns is when to look again: 0 once all have answered, time is up, or it failed. */
vrl_status shrink_look(shrink *self, uint64_t timeout_ns, uint64_t *out_pause_ns);

void shrink_free(shrink *self);

uint64_t shrink_size_of(const vrl_reservation *lease);
bool shrink_waits_for(const vrl_reservation *lease);

#endif
