/* The working state of policy_plan(), for its steps. */
#ifndef VRL_LEDGER_POLICY_PLANNER_H
#define VRL_LEDGER_POLICY_PLANNER_H

#include "base/array.h"
#include "ledger/policy/plan.h"

#define BUDGET_BUCKETS 128

/* The sums for a card, or for one user's quota on it. */
struct plan_budget {
    int64_t uid;
    plan_budget *next;       /* in its bucket */
    uint64_t capacity_bytes; /* the largest that any record gives the card */
    uint32_t key;

    /* If the card is a range's lease. */
    plan_card *range;
    uint64_t promised_direct_bytes; /* the direct use that is promised beside the leases inside */

    /* As things are now. */
    uint64_t claimed_bytes;
    uint64_t droppable_bytes;
    unsigned sharers;                 /* holders that shrink */
    uint64_t context_bytes;           /* what the holders that swap leave on the card; of that: */
    uint64_t swapped_context_bytes;   /* what no charge covers, even a pending one */
    uint64_t transient_context_bytes; /* what is not in lasting_bytes */

    /* As the plan has them so far. */
    uint64_t kept_bytes;         /* the fixed parts, and all of those that run */
    uint64_t lasting_bytes;      /* the part of that which is not expected ever to come back */
    uint64_t context_only_bytes; /* the part of it that is the contexts of those that may be out */
    uint64_t chosen_bytes;       /* what chosen requests add */
    uint64_t ready_bytes;        /* the part of that which is ready */
    uint64_t needed_limit_bytes; /* the least limit that a chosen request has, or NO_LIMIT */
    const lease_record *last_chosen;
    bool is_taken_whole; /* a holder with no limit stays */

    /* Of the busy holders of the present priority that have not had their turn in the order. */
    uint64_t firm_bytes;
    uint64_t yielding_bytes;         /* those that also swap when idle */
    uint64_t yielding_context_bytes; /* their part of context_only_bytes */
    unsigned yielding_count;
    unsigned yielding_whole_count;        /* those of them with no limit */
    unsigned running_count;               /* the firm ones, and the earlier ones that stay */
    const lease_record *protected_chosen; /* a waiter that was given their room, or NULL */

    /* For the jobs with no size. */
    uint64_t turn_bytes;              /* of those that are busy, as firm_bytes */
    const lease_record *last_in_turn; /* of those that run */
    uint64_t sized_chosen_bytes;      /* the part of chosen_bytes that is not theirs */
    uint64_t admitted_bytes;          /* the part that is their first contexts */
    uint64_t load_bytes;              /* the contexts that load control counts */
    uint64_t turn_claimed_bytes;
    uint64_t recent_bytes; /* the sizes of those that have worked within a turn */
    uint64_t host_bytes;
    const turn_job *batch_leader; /* whose place the batch jobs of the present priority share */
    unsigned turn_count;          /* of those that are busy */
    unsigned peer_count;          /* these two are of the present priority */
    unsigned service_count;
    bool has_service;
    bool has_stopped_turns;
    bool is_short;    /* a holder must swap */
    bool has_dropper; /* one must drop its caches */

    /* The first waiter; and, once its patience is over, what later ones may still take. */
    const lease_record *first;
    const lease_record *protected;
    uint64_t slack_bytes;

    bool is_blocked; /* a request would run here if the overdue holders gave way */
    int32_t blocked_priority;
    bool has_retry;       /* one of them is asked to swap */
    bool has_asked_cache; /* one that shrinks is listening */
};

typedef ARRAY(plan_entry *) entry_list;

typedef struct planner {
    const policy_snapshot *in;
    lease_plan out;
    bool is_optimistic; /* it plans as if overdue holders would give way */
    bool has_overdue;
    bool is_out_of_memory;
    plan_budget *buckets[BUDGET_BUCKETS];
    plan_budget spare; /* stands in when memory runs out */
    size_t entry_count;
    size_t card_count;
    entry_list ordered; /* those in step 2 that are not among the waiters */
    entry_list idle;
    entry_list shrinking;
    turn_job *turn_jobs;
    struct turn_card *turn_cards;
    turn_job **turn_order; /* by priority */
    size_t turn_count;
    size_t decided_turns;
} planner;

static inline bool planner_heeds(const planner *self, policy_rule rule)
{
    return !(self->in->rules_left_out >> rule & 1);
}

#define EACH_CARD(each, entry)                                                                     \
    for (plan_card * (each) = (entry)->cards; (each) < (entry)->cards + (entry)->count; (each)++)
#define EACH_BUDGET(kind) for (unsigned(kind) = 0; (kind) < BUDGET_KINDS; (kind)++)

/* budgets.c */
plan_budget *planner_budget(planner *self, uint32_t key, int64_t uid);
#define ALL_USERS INT64_MIN
void planner_free_budgets(planner *self);
/* The capacity and the room, with a wake's margin. */
uint64_t planner_capacity_bytes(const plan_card *card);
uint64_t planner_room_bytes(const planner *self, const plan_card *card);
/* What outside use and keep-free leave of the whole card, or NO_LIMIT if that is unknown. */
uint64_t planner_left_bytes(const planner *self, const plan_card *card);
/* The room or the quota, as that lease sees it. */
uint64_t planner_limit_bytes(const planner *self, const plan_card *card, unsigned kind);
/* Likewise, once others have given way to the ranges around it. Only a growth counts on that. */
uint64_t planner_reach_limit_bytes(const planner *self, const plan_card *card, unsigned kind);
/* What the range around that card needs for itself, beside the leases inside it. */
uint64_t planner_direct_bytes(const planner *self, const plan_card *card);
/* Counts the holder's card at that size from now on. */
void planner_keep(plan_card *card, uint64_t bytes);
void planner_make_lasting(plan_card *card, uint64_t bytes);
/* Whether the holder may be swapped out, so that only its context is on the card. */
void planner_set_context_only(plan_card *card, bool is_context_only);

/* entries.c: step 1. False when memory ran out. */
bool planner_add_entries(planner *self);

/* A request that the planner adds, so that a range grows for a request inside it. */
static inline bool planner_is_implied(const plan_entry *request)
{
    return request->holder && request->holder->record == request->record;
}

static inline uint64_t planner_movable_bytes(const plan_card *card)
{
    return card->claimed_bytes - card->fixed_bytes;
}

/* order.c: steps 2 and 3. */
/* For qsort: busy holders in their order, then idle ones from the most recently active. */
int planner_by_latest_work(const void *a, const void *b);
void planner_choose(planner *self);
void planner_decide_busy(const planner *self, plan_entry *holder);
/* For a holder that was to stay: it is decided again, with the idle ones. */
void planner_put_off(planner *self, plan_entry *holder);
void planner_keep_idle(planner *self);
/* What keep-free leaves of the card for leases, or NO_LIMIT. */
uint64_t planner_keep_free_limit_bytes(const planner *self, const plan_card *card);

/* requests.c */
/* Whether a range with a promise asks for more. */
bool planner_is_growth(const planner *self, const plan_entry *request);
/* Whether a lease that shrinks asks for more than its min. */
bool planner_borrows(const plan_card *card);
/* Sets what the request's card would be charged. */
void planner_settle_size(const planner *self, plan_card *card);
void planner_answer_in_order(planner *self, plan_entry *request);
void planner_answer_at_once(planner *self, plan_entry *request);
/* For an allocation that goes on after its job's wake. */
void planner_answer_later(const planner *self, plan_entry *request);
/* The sum of that name in one of the request's budgets, less its own lease's part. */
#define OF_OTHERS(card, kind, sum)                                                                 \
    ((card)->budgets[kind]->sum -                                                                  \
     ((card)->held && (card)->held->budgets[kind] == (card)->budgets[kind] ? (card)->held->sum     \
                                                                           : 0))

/* protection.c */
/* Sets the answer's is_first and is_crowded_out. Returns whether its patience is over too. */
bool protection_assess(const planner *self, plan_entry *waiter);
/* For a first waiter that was not chosen. */
void protection_begin(planner *self, plan_entry *waiter, bool is_protected);
/* The protected waiter that would be kept waiting if the request got that card, or NULL. */
const lease_record *protection_objector(const plan_card *card);
void protection_note_chosen(const plan_card *card);

/* turns.c and turn_room.c: the jobs with no size. The first comes once the holders have their
 * entries, and is false when memory ran out. The third comes once the requests have theirs. */
bool turns_add_jobs(planner *self);
void turns_add_request(plan_entry *request);
void turns_prepare(planner *self);
void turns_free(planner *self);
/* False once all have been decided. */
bool turns_next_priority(const planner *self, int32_t *out);
/* Before and after the sized leases of a priority. */
void turns_begin_priority(planner *self, int32_t priority);
void turns_decide_priority(planner *self, int32_t priority);
/* What a sized request cannot have of the busy ones of its priority. */
uint64_t turns_firm_bytes(const planner *self, const plan_card *card, unsigned kind,
                          bool is_protected);
/* Whether one of them gives way to a waiter whose patience is over. */
bool turns_yield_to(const plan_entry *holder, const plan_entry *protected);
/* An earlier one that would no longer fit if the request got that card, or NULL. */
const lease_record *turns_objector(const planner *self, const plan_card *card, bool is_protected);
bool turns_is_first_context(const plan_entry *request);
/* How far the request of one of them may pass the capacity. */
uint64_t turns_margin_bytes(const planner *self, const plan_card *card);

/* caches.c */
void planner_ask_for_caches(planner *self);

/* remainders.c: step 4. */
void planner_keep_remainders(planner *self);

/* share.c: step 5. */
void planner_share_spare(planner *self);

#endif
