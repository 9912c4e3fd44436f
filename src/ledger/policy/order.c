/* Steps 2 and 3 of the plan: who runs, in rank order, and which idle holders stay. */
#include "ledger/policy/planner.h"

#include <stdlib.h>

static uint64_t movable_bytes(const plan_card *card)
{
    return card->claimed_bytes - card->fixed_bytes;
}

static uint64_t *busy_sum(const plan_card *card, unsigned kind)
{
    plan_budget *sums = card->budgets[kind];
    return card->entry->record->gives_way == GIVES_WAY_WHEN_IDLE ? &sums->yielding_bytes
                                                                 : &sums->firm_bytes;
}

static unsigned *busy_count(const plan_card *card)
{
    plan_budget *sums = card->budgets[BUDGET_OF_CARD];
    return card->entry->record->gives_way == GIVES_WAY_WHEN_IDLE ? &sums->yielding_count
                                                                 : &sums->running_count;
}

static void count_yielding_context(const plan_card *card, int sign)
{
    plan_budget *sums = card->budgets[BUDGET_OF_CARD];
    sums->yielding_context_bytes += (uint64_t)sign * card->context_only_bytes;
    sums->yielding_whole_count += card_has_limit(card->card) ? 0 : (unsigned)sign;
}

/* From its own priority down, a busy holder's room is no longer to be had. */
static void begin_priority(plan_entry *const *next, plan_entry *const *end, int32_t priority)
{
    for (; next < end && (*next)->rank.priority == priority; next++) {
        const lease_record *record = (*next)->record;
        if ((*next)->is_request)
            continue;
        EACH_CARD (each, *next) {
            EACH_BUDGET (kind)
                *busy_sum(each, kind) += movable_bytes(each);
            ++*busy_count(each);
            if (record->gives_way == GIVES_WAY_WHEN_IDLE)
                count_yielding_context(each, 1);
            else
                planner_set_context_only(each, false);
            if (record->flags & LEASE_SERVICE && record->gives_way != GIVES_WAY_WHEN_IDLE)
                planner_make_lasting(each, each->claimed_bytes);
        }
    }
}

/* A holder is held only to the limits of chosen requests, so outside use alone swaps nobody. */
static bool fits_beside_chosen(const plan_card *card, unsigned kind, uint64_t other_bytes)
{
    const plan_budget *sums = card->budgets[kind];
    return movable_bytes(card) == 0 ||
           sums->kept_bytes + other_bytes + movable_bytes(card) <= sums->needed_limit_bytes;
}

static void keep_or_swap(plan_entry *holder, bool stays)
{
    holder->must_swap = !stays;
    EACH_CARD (each, holder)
        planner_keep(each, stays ? each->claimed_bytes : each->fixed_bytes);
}

static void decide_busy(plan_entry *holder)
{
    const lease_record *record = holder->record;
    bool stays = true;
    EACH_CARD (each, holder) {
        EACH_BUDGET (kind) {
            const plan_budget *sums = each->budgets[kind];
            *busy_sum(each, kind) -= movable_bytes(each);
            /* A protected waiter takes nothing from equals that only a priority displaces. */
            bool leaves_firm = record->gives_way == GIVES_WAY_WHEN_IDLE && sums->protected_chosen &&
                               sums->protected_chosen->rank.priority == record->rank.priority;
            stays &= fits_beside_chosen(each, kind, leaves_firm ? sums->firm_bytes : 0);
        }
    }
    keep_or_swap(holder, stays);
    EACH_CARD (each, holder) {
        --*busy_count(each);
        if (record->gives_way == GIVES_WAY_WHEN_IDLE)
            count_yielding_context(each, -1);
        planner_set_context_only(each, !stays);
        each->budgets[BUDGET_OF_CARD]->running_count += stays;
    }
}

/* By its name alone: a waiter that can neither run nor be first makes no difference. */
static bool may_matter(planner *self, const lease_name *name)
{
    bool may_be_first = true;
    for (unsigned i = 0; i < name->count; i++) {
        const plan_budget *sums = planner_budget(self, name->keys[i], ALL_USERS);
        if (!sums->capacity_bytes || sums->kept_bytes + sums->firm_bytes + name->bytes <=
                                         sums->capacity_bytes + sums->context_bytes)
            return true;
        may_be_first &= !sums->first;
    }
    return may_be_first;
}

static void decide_waiter(planner *self, size_t index)
{
    plan_entry *entry = &self->out.waiters[index];
    const queue_entry *waiter = &self->in->waiters[index];
    if (!waiter->is_read)
        entry->must_be_read |= may_matter(self, &waiter->name);
    else if (entry->record && lease_is_silent(entry->record, self->in->now_ns))
        entry->answer.figures.obstacle = VRL_OBSTACLE_STOPPED;
    else if (entry->record)
        planner_answer_in_order(self, entry);
}

static int by_rank(const void *a, const void *b)
{
    return rank_compare(&(*(plan_entry *const *)a)->rank, &(*(plan_entry *const *)b)->rank);
}

void planner_choose(planner *self)
{
    plan_entry *none = NULL;
    plan_entry **next = self->ordered.count ? self->ordered.items : &none;
    plan_entry **end = next + self->ordered.count;
    qsort(next, self->ordered.count, sizeof(plan_entry *), by_rank);
    int64_t priority = INT64_MAX;
    for (size_t waiter = 0; next < end || waiter < self->in->waiter_count;) {
        bool is_waiter =
            waiter < self->in->waiter_count &&
            (next == end || rank_compare(&self->out.waiters[waiter].rank, &(*next)->rank) < 0);
        const plan_entry *entry = is_waiter ? &self->out.waiters[waiter] : *next;
        if (entry->rank.priority < priority)
            begin_priority(next, end, entry->rank.priority);
        priority = entry->rank.priority;
        if (is_waiter)
            decide_waiter(self, waiter++);
        else if (entry->is_request)
            planner_answer_in_order(self, *next++);
        else
            decide_busy(*next++);
    }
}

static uint64_t latest_work_ns(const plan_entry *holder)
{
    uint64_t idle_since_ns = holder->has_request ? 0 : holder->record->idle_since_ns;
    return idle_since_ns ? idle_since_ns : UINT64_MAX;
}

int planner_by_latest_work(const void *a, const void *b)
{
    uint64_t first = latest_work_ns(*(plan_entry *const *)a);
    uint64_t second = latest_work_ns(*(plan_entry *const *)b);
    return first == second ? by_rank(a, b) : first > second ? -1 : 1;
}

uint64_t planner_keep_free_limit_bytes(const planner *self, const plan_card *card)
{
    uint64_t outside = snapshot_outside_bytes(self->in, card->entry->record, card->card);
    keep_free kept = snapshot_keep_free(self->in, card->entry->record, card->card);
    return kept.bytes && outside != OUTSIDE_UNKNOWN
               ? sub_or_zero(card->card->total_bytes, keep_set_aside_bytes(kept, outside))
               : NO_LIMIT;
}

void planner_keep_idle(planner *self)
{
    if (self->idle.count > 1)
        qsort(self->idle.items, self->idle.count, sizeof(plan_entry *), planner_by_latest_work);
    for (size_t i = 0; i < self->idle.count; i++) {
        bool stays = true;
        EACH_CARD (each, self->idle.items[i]) {
            EACH_BUDGET (kind)
                stays &= fits_beside_chosen(each, kind, 0);
            stays &= each->budgets[BUDGET_OF_CARD]->kept_bytes + movable_bytes(each) <=
                     planner_keep_free_limit_bytes(self, each);
        }
        keep_or_swap(self->idle.items[i], stays);
    }
}
