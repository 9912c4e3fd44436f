/* The plan's state for the jobs with no size. turn_clock.h defines their terms.
 *
 * Within a priority they are decided after the sized leases, each together with its requests. A
 * sized waiter cannot count on their memory while they are busy, and must leave each earlier one
 * room to run. So it takes nothing from them by going first. */
#ifndef VRL_LEDGER_POLICY_TURNS_H
#define VRL_LEDGER_POLICY_TURNS_H

#include "ledger/policy/planner.h"

/* In this order. Within each the earlier time goes first. */
typedef enum standing {
    STANDING_OWED,    /* it has waited a turn for each of its peers */
    STANDING_STAYING, /* it is in its minimum stay */
    STANDING_WOKEN,   /* from idleness, less than a turn ago */
    STANDING_BEGUN,   /* likewise; or it runs the turn that it got in that time */
    STANDING_IN_ROTATION,
    STANDING_OVER /* it runs, and has used its turn */
} standing;

/* What the other holders have in a job's way, when they have given way as far as they ever will. */
typedef struct obstruction {
    uint64_t lasting_promised_bytes; /* lasting: of those that are not expected to end */
    uint64_t lasting_context_bytes;
    uint64_t passing_promised_bytes;
    uint64_t passing_context_bytes;
    uint64_t stuck_promised_bytes; /* the part of the passing promises that cannot be swapped */
    uint64_t later_promised_bytes; /* and the part that ranks after the job */
    uint64_t service_bytes; /* the rest of the busy services with no size that always go first */
} obstruction;

typedef struct turn_card {
    uint64_t size_bytes;
    uint64_t need_bytes; /* that, and the allocation that it waits for */
    bool is_summed;
    obstruction others[BUDGET_KINDS];
} turn_card;

struct turn_job {
    plan_entry *holder;
    plan_entry *requests; /* a list */
    turn_card *cards;
    bool has_work;    /* as its owner says */
    bool is_growing;  /* an allocation waits */
    bool is_waiting;  /* for others to end, so its memory is of no use to it now */
    bool is_hopeless; /* no order of the jobs would permit that */
    standing standing;
    uint64_t time_ns;
};

#define EACH_TURN_JOB(each, self)                                                                  \
    for (turn_job * (each) = (self)->turn_jobs;                                                    \
         (each) && (each) < (self)->turn_jobs + (self)->turn_count; (each)++)
#define EACH_REQUEST(each, job)                                                                    \
    for (plan_entry * (each) = (job)->requests; (each); (each) = (each)->next_request)

static inline turn_card *turn_card_of(const plan_card *held)
{
    return &held->entry->turns->cards[held - held->entry->cards];
}

/* One that is being swapped out for a turn has no request yet. */
static inline bool turn_job_is_active(const turn_job *self)
{
    return self->requests || self->has_work;
}

/* Whether a request is an allocation's own, and not a wake or one for the leases inside the job. */
static inline bool turn_request_allocates(const plan_entry *request)
{
    return request->record->state == LEASE_RESIDENT && !planner_is_implied(request);
}

/* turn_order.c */
/* Sets the budgets' has_stopped_turns and has_service. */
void turns_weigh_host(planner *self);
/* Sorts the jobs of one priority into the order in which they run. */
void turns_sort(const planner *self, turn_job **first, turn_job **end);

/* turn_room.c */
/* Whether it could ever run, beside those that are not expected to end and the outside use. */
bool turns_fit_beside_lasting(const planner *self, const turn_job *job);
/* Whether it could run now, were it not for the other jobs with no size. */
bool turns_fit_beside_sized(const planner *self, const turn_job *job);
/* Likewise, while the services among those that always go first are busy. */
bool turns_fit_beside_services(const planner *self, const turn_job *job);
bool turns_is_hopeless(const planner *self, const turn_job *job);
/* Whether the request would fail even with the card to itself. */
bool turns_is_impossible(const planner *self, const plan_entry *request);

#endif
