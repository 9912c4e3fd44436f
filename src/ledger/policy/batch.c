#include "ledger/policy/batch.h"

/* A program may take this long to load before it comes to the card. */
#define LOADING_NS (30 * SECOND)
/* Peaks differ a little from run to run. */
#define ESTIMATE_MARGIN_DIVISOR 32

/* Of the holders on a card that the job would not displace. */
typedef struct batch_sums {
    uint64_t bytes;
    unsigned jobs; /* the rest are of batch jobs alone */
    unsigned load;
    unsigned off_card;
    unsigned unknown; /* with no estimate */
    unsigned of_other_users;
} batch_sums;

static uint64_t padded_estimate_bytes(const lease_record *job)
{
    return job->estimate_bytes + job->estimate_bytes / ESTIMATE_MARGIN_DIVISOR;
}

static bool is_load(const lease_record *job, uint64_t now_ns)
{
    if (!lease_takes_turns(job))
        return now_ns < job->granted_ns + GROWTH_SETTLING_NS;
    if (!job->clock.woke_ns)
        return !job->idle_since_ns || now_ns < job->idle_since_ns + LOADING_NS;
    return !job->idle_since_ns && !turn_clock_is_settled(&job->clock, now_ns);
}

/* An idle batch job is only between two parts of its work, so it keeps its room. */
static uint64_t demand_bytes(const lease_record *holder, const lease_card *card, uint64_t now_ns)
{
    if (lease_shrinks(holder))
        return card->min_bytes;
    if (holder->state == LEASE_SWAPPED_BY_HAND ||
        (holder->idle_since_ns && !(holder->flags & LEASE_BATCH)))
        return card->fixed_bytes;
    return max_u64(padded_estimate_bytes(holder), holder->state == LEASE_RESIDENT
                                                      ? lease_claimed_bytes(holder, card, now_ns)
                                                      : lease_whole_bytes(holder, card));
}

static batch_sums sum_holders(const policy_snapshot *in, const lease_record *job, uint32_t key)
{
    batch_sums sums = {0};
    for (size_t i = 0; i < in->holder_count; i++) {
        const lease_record *holder = in->holders[i];
        const lease_card *card = lease_find_card(holder, key);
        if (!card || (lease_swaps(holder) && holder->rank.priority < job->rank.priority))
            continue;
        sums.bytes += demand_bytes(holder, card, in->now_ns);
        if (!(holder->flags & LEASE_BATCH) || holder->state == LEASE_SWAPPED_BY_HAND)
            continue;
        sums.jobs++;
        sums.load += is_load(holder, in->now_ns);
        sums.off_card += !lease_takes_turns(holder) || holder->idle_since_ns;
        sums.of_other_users += holder->uid != job->uid;
        sums.unknown += !holder->estimate_bytes;
    }
    return sums;
}

static batch_obstacle find_obstacle(const policy_snapshot *in, const lease_record *job,
                                    const lease_card *card)
{
    batch_sums sums = sum_holders(in, job, card->key);
    bool can_run_out = !lease_takes_turns(job) && job->flags & LEASE_COUNTED;
    if (can_run_out && sums.jobs && (sums.unknown || !job->estimate_bytes))
        return BATCH_UNKNOWN_SIZE;
    if (sums.load >= BATCH_MOST_LOAD)
        return BATCH_LOAD;
    if (sums.off_card >= BATCH_MOST_OFF_CARD)
        return BATCH_CROWD;
    /* The first batch job takes turns with whatever is there. So does one whose patience is over,
     * or another user's small jobs could keep it out for ever. */
    bool must_fit = can_run_out ? sums.bytes > 0 : sums.jobs > 0;
    if (!can_run_out && sums.of_other_users &&
        in->now_ns >= add_or_max(job->rank.arrival_ns, in->patience_ns))
        must_fit = false;
    uint64_t room_bytes = min_u64(card->capacity_bytes, snapshot_left_bytes(in, job, card));
    return must_fit && job->estimate_bytes && sums.bytes + padded_estimate_bytes(job) > room_bytes
               ? BATCH_ESTIMATE
               : BATCH_FREE;
}

uint32_t policy_admit_batch(const policy_snapshot *in, const lease_record *job,
                            batch_obstacle *out_obstacle)
{
    uint32_t usable = 0;
    for (unsigned i = 0; i < job->count; i++) {
        const lease_card *card = &job->cards[i];
        bool answers = snapshot_outside_bytes(in, job, card) != OUTSIDE_UNKNOWN;
        usable |= answers && job->estimate_bytes <= card->total_bytes ? 1U << i : 0;
    }
    /* An estimate is never a cap, and the plan says what a job on a lost card waits for. */
    if ((unsigned)__builtin_popcount(usable) < job->need)
        usable = ALL_CARDS;
    uint32_t cards = 0;
    *out_obstacle = BATCH_FREE;
    for (unsigned i = 0; i < job->count; i++) {
        if (!(usable >> i & 1))
            continue;
        batch_obstacle obstacle = find_obstacle(in, job, &job->cards[i]);
        if (obstacle == BATCH_FREE)
            cards |= 1U << i;
        else
            *out_obstacle = obstacle;
    }
    return (unsigned)__builtin_popcount(cards) >= job->need ? cards : 0;
}
