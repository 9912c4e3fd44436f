/* When a batch job's process may start. After that the plan has it, like any job with no size. */
#ifndef VRL_LEDGER_POLICY_BATCH_H
#define VRL_LEDGER_POLICY_BATCH_H

#include "ledger/policy/snapshot.h"

/* On each card. With two, one is ready when a job ends, and the next loads meanwhile. */
#define BATCH_MOST_LOAD 2
/* Jobs that leave the card alone still take host RAM and cores. */
#define BATCH_MOST_OFF_CARD 16

typedef enum batch_obstacle {
    BATCH_FREE,
    BATCH_LOAD,
    BATCH_CROWD,
    BATCH_ESTIMATE,
    BATCH_UNKNOWN_SIZE /* on a card that cannot swap */
} batch_obstacle;

/* A bit for each card on which it may start now. If those are too few it gives 0, and why. */
uint32_t policy_admit_batch(const policy_snapshot *in, const lease_record *job,
                            batch_obstacle *out_obstacle);

#endif
