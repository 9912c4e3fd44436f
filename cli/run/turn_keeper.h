/* The swap controller's part for a job with no size: it keeps the timers that the plan goes by. */
#ifndef VRL_CLI_RUN_TURN_KEEPER_H
#define VRL_CLI_RUN_TURN_KEEPER_H

#include "ledger/internal.h"

typedef struct turn_keeper {
    uint64_t least_idle_ns;
    bool is_asleep;          /* it has had no work since it was last idle, or since it began */
    uint64_t slept_since_ns; /* when it was then asked to give way, or 0 */
    uint64_t peak_bytes;
    uint64_t next_host_reading_ns;
} turn_keeper;

/* What the job is doing now. */
typedef struct job_activity {
    bool is_idle;
    bool wants_to_wake;
    bool is_waking;
    bool has_woken; /* just now */
    bool is_hurried;
    const holder_plan *planned; /* the latest */
} job_activity;

/* Call it with the ledger locked, and the rest of the record up to date. It may change *idle_ns. */
void turn_keeper_update(turn_keeper *self, lease_record *own, job_activity now, uint64_t *idle_ns);

/* Now and then gives the record's host_bytes a new value. It locks the ledger. */
void turn_keeper_weigh_host(turn_keeper *self, const ledger_reading *view, lease_record *own);

#endif
