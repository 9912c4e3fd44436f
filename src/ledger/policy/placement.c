#include "ledger/policy/placement.h"

/* Jobs that start together have no size yet, and must not all take the same card. So each counts
 * for at least this part of the capacity, until it is idle. */
#define YOUNG_JOB_DIVISOR 4

static uint64_t demand_bytes(const lease_record *holder, const lease_card *card, uint64_t now_ns)
{
    if (lease_shrinks(holder))
        return card->min_bytes;
    uint64_t bytes = holder->state == LEASE_RESIDENT ? lease_claimed_bytes(holder, card, now_ns)
                                                     : lease_whole_bytes(holder, card);
    if (holder->estimate_bytes)
        return max_u64(bytes, holder->estimate_bytes);
    bool is_at_work =
        lease_takes_turns(holder) && (!holder->idle_since_ns || !holder->clock.woke_ns);
    return max_u64(bytes, is_at_work ? card->capacity_bytes / YOUNG_JOB_DIVISOR : 0);
}

static int64_t spare_bytes(const policy_snapshot *in, const lease_record *job,
                           const lease_card *card)
{
    if (snapshot_outside_bytes(in, job, card) == OUTSIDE_UNKNOWN)
        return INT64_MIN;
    if (job->estimate_bytes > card->total_bytes)
        return INT64_MIN + 1;
    uint64_t bytes = 0;
    for (size_t i = 0; i < in->holder_count; i++) {
        const lease_card *held = lease_find_card(in->holders[i], card->key);
        bytes += held && !lease_leaves_card_alone(in->holders[i], held)
                     ? demand_bytes(in->holders[i], held, in->now_ns)
                     : 0;
    }
    return (int64_t)min_u64(card->capacity_bytes, snapshot_left_bytes(in, job, card)) -
           (int64_t)bytes;
}

uint32_t policy_place(const policy_snapshot *in, const lease_record *job, uint32_t cards)
{
    int64_t spare[MAX_CARDS];
    for (unsigned i = 0; i < job->count; i++)
        spare[i] = spare_bytes(in, job, &job->cards[i]);
    uint32_t chosen = 0;
    for (unsigned i = 0; i < job->count; i++) {
        unsigned better = 0;
        for (unsigned other = 0; other < job->count; other++)
            better += cards >> other & 1 &&
                      (spare[other] > spare[i] || (spare[other] == spare[i] && other < i));
        chosen |= better < job->need ? 1U << i : 0;
    }
    return chosen & cards;
}
