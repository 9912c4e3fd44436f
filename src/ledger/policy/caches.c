/* Before anything is copied off a card, the jobs with no size there drop their caches. A sized
 * job's cache is within its promise, so dropping it helps only when that job itself swaps. */
#include "ledger/policy/turns.h"

/* A framework cannot drop its cache while one of its allocations waits. */
static bool may_drop(const plan_entry *holder)
{
    return holder->is_reclaimable && holder->record->flags & LEASE_HAS_CACHE &&
           !holder->has_request;
}

void planner_ask_for_caches(planner *self)
{
    for (plan_entry *holder = self->out.holders; holder < self->out.waiters; holder++)
        EACH_CARD (each, holder)
            each->budgets[BUDGET_OF_CARD]->is_short |= holder->must_swap;
    EACH_TURN_JOB (job, self) {
        EACH_CARD (each, job->holder)
            job->holder->must_drop |=
                may_drop(job->holder) && each->budgets[BUDGET_OF_CARD]->is_short;
        EACH_CARD (each, job->holder)
            each->budgets[BUDGET_OF_CARD]->has_dropper |= job->holder->must_drop;
    }
    for (plan_entry *holder = self->out.holders; holder < self->out.waiters; holder++)
        EACH_CARD (each, holder)
            holder->awaits_caches |=
                holder->must_swap && each->budgets[BUDGET_OF_CARD]->has_dropper;
}
