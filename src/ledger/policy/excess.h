/* A job's excess is what it uses of a card beyond its lease, in ways that the cap cannot refuse. */
#ifndef VRL_LEDGER_POLICY_EXCESS_H
#define VRL_LEDGER_POLICY_EXCESS_H

#include "base/arith.h"
#include "ledger/policy/lease.h"

/* Kernels that load on first use can pass a budget by about this much. */
#define EXCESS_TOLERANCE_BYTES (64 * MIB)

/* 0 if it is within the tolerance, or if the job has no `run` to end it. `held` is all zeros for a
 * card that is not the job's. */
static inline uint64_t excess_bytes(const lease_record *job, const lease_card *held,
                                    uint64_t use_bytes)
{
    bool is_resident = job->state == LEASE_RESIDENT;
    if (!(job->flags & LEASE_SUPERVISED) || job->flags & LEASE_MOVING ||
        (is_resident && !card_has_limit(held)))
        return 0;
    /* Only a quota limits a job with no size, on the cards that are its own. */
    if (lease_takes_turns(job) && held->total_bytes)
        return card_has_quota(held) && use_bytes > held->quota_bytes + EXCESS_TOLERANCE_BYTES
                   ? use_bytes - held->quota_bytes
                   : 0;
    /* A swapped job has given up its charge, and may keep only what it had left on the card. */
    uint64_t allowed =
        max_u64(is_resident ? held->charge_bytes : held->fixed_bytes + held->movable_bytes,
                min_u64(held->counted_bytes, held->max_bytes));
    uint64_t bytes = sub_or_zero(use_bytes, allowed);
    return bytes > EXCESS_TOLERANCE_BYTES ? bytes : 0;
}

#endif
