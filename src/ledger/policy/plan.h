/* The plan: who runs, and how much each lease should hold. It is arithmetic on a snapshot, so every
 * process that has the same records gets the same plan, and then moves only itself toward it.
 *
 * 1. What cannot be had is set aside: each holder's fixed part.
 * 2. In rank order, each waiter and each busy holder that swaps gets all that it needs, or nothing.
 *    Within a priority the jobs with no size come last, in the order of their turns.
 * 3. Idle holders stay where that leaves room, the most recently active first.
 * 4. Those that do not run keep what nobody needs, so only the shortfall moves.
 * 5. Holders that shrink share what is still spare.
 *
 * A waiter is chosen by what others would give up, never by how far they have come. So a holder
 * that has swapped out for a waiter cannot take the room back while another is still swapping.
 *
 * The plan is for progress. Safety does not rest on it: a request is ready only if it also fits
 * beside all that the others hold now. */
#ifndef VRL_LEDGER_POLICY_PLAN_H
#define VRL_LEDGER_POLICY_PLAN_H

#include "ledger/policy/snapshot.h"

/* A dead job's memory counts as outside use until the driver has freed it. A waiter that it crowds
 * out keeps its protection for this long, or each job that ends would let small ones slip past. */
#define CROWDED_GRACE_NS (5 * SECOND)

typedef struct plan_entry plan_entry;
typedef struct plan_budget plan_budget;
typedef struct turn_job turn_job;

/* What a lease counts against on one card. */
enum {
    BUDGET_OF_CARD,
    BUDGET_OF_USER,
    BUDGET_KINDS
};

typedef struct plan_card {
    const lease_card *card;
    uint64_t target_bytes; /* what a holder should hold, or what a request would be charged */
    uint64_t reach_bytes;  /* a request's: the most for which it could be chosen */
    uint64_t free_bytes;   /* and the most that would fit beside what the others hold now */
    uint64_t fill_bytes;   /* a swapped holder's, if its wake is chosen: the most it may use now */
    vrl_obstacle obstacle; /* a request's, if this card is one that holds it up */

    /* The rest is the planner's own. */
    plan_entry *entry;
    plan_budget *budgets[BUDGET_KINDS];
    struct plan_card *held; /* a request's: the same card of its lease, or NULL */
    uint64_t claimed_bytes;
    uint64_t fixed_bytes;
    uint64_t kept_bytes;            /* its part of the budgets' sums of that name */
    uint64_t lasting_bytes;         /* likewise */
    uint64_t context_bytes;         /* likewise */
    uint64_t swapped_context_bytes; /* likewise */
    uint64_t context_only_bytes;    /* likewise */
    uint64_t growth_bytes;          /* what its chosen requests add */
    uint64_t margin_bytes; /* a wake's: how much of others' contexts may lie beyond the capacity */
} plan_card;

/* The plan's answer to a request. */
typedef struct decision {
    uint32_t chosen;       /* a bit for each card that it gets; 0 if it does not run */
    bool is_ready;         /* it is chosen, and the room is free now */
    bool awaits_overdue;   /* it is not chosen, but an overdue holder is trying again for it */
    bool may_wait;         /* it is a job's with no size, which waits even if it is not chosen */
    vrl_shortfall figures; /* why it is not ready */
    unsigned card;         /* the one that the figures are about */
    const lease_record *kept_for; /* with VRL_OBSTACLE_QUEUE and _TURN, or NULL */
    bool is_first;    /* nobody waits ahead of it, so its patience runs; or load control has let it
                         through */
    bool is_hopeless; /* it will not fit even when every job has ended that will */
    bool is_crowded_out; /* outside use or keep-free keeps it from ever fitting */
} decision;

struct plan_entry {
    const lease_record *record; /* NULL for a waiter that has gone or has not been read */
    plan_card *cards;
    unsigned count;
    lease_rank rank;
    bool must_swap;                   /* a holder's: down to its targets, and with no promise */
    bool must_drop;                   /* a holder's: its caches */
    bool awaits_caches;               /* it must swap, but first those are dropped */
    bool is_blocked;                  /* a job's with no size: its allocation is not chosen */
    bool has_used_turn;               /* likewise */
    decision answer;                  /* a request's */
    bool must_be_read;                /* a waiter's: the plan may change once its record is known */
    plan_entry *holder;               /* a request's lease, or NULL */
    const plan_entry *chosen_request; /* a holder's, for its promise */
    const plan_entry *awaited_request; /* a holder's, that its program is held up for; or NULL */

    /* The rest is the planner's own. */
    bool is_request;
    bool has_request;
    bool is_reclaimable;  /* a holder that can be counted on to shrink or swap */
    bool gives_remainder; /* a swapped one that can be counted on for that */
    size_t place;         /* a job's with no size, in their order, from 1 */
    turn_job *turns;      /* likewise, or NULL */
    plan_entry *next_request;
};

/* It points into the snapshot's records.
 *
 * Invariants, which test builds check:
 * - A request that is ready is chosen, on as many cards as it needs.
 * - A request that is not ready has an obstacle.
 * - Only a holder that swaps is told to. */
typedef struct lease_plan {
    plan_entry *holders; /* as the snapshot has them */
    plan_entry *waiters; /* likewise */
    plan_entry *request; /* the reader's own, or NULL */
    plan_card *cards;
    lease_card *stand_ins; /* for the cards that jobs leave alone, at the places of `cards` */
} lease_plan;

/* It takes time in proportion to the records. Call plan_free() also after a failure, which can only
 * be VRL_E_HOST_OOM, with no message. */
vrl_status policy_plan(const policy_snapshot *in, lease_plan *out);
void plan_free(lease_plan *self);

#endif
