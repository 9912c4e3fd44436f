/* Steps 2 and 3 of the plan: who runs, in rank order, and which idle holders stay. */
#include "ledger/policy/planner.h"

#include <stdlib.h>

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
                *busy_sum(each, kind) += planner_movable_bytes(each);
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
    return planner_movable_bytes(card) == 0 ||
           sums->kept_bytes + other_bytes + planner_movable_bytes(card) <= sums->needed_limit_bytes;
}

static void keep_or_swap(plan_entry *holder, bool stays)
{
    holder->must_swap = !stays;
    EACH_CARD (each, holder)
        planner_keep(each, stays ? each->claimed_bytes : each->fixed_bytes);
}

/* A job with no size has no promise against outside use and keep-free. */
static bool fits_what_is_left(const planner *self, const plan_card *card)
{
    return !card->entry->turns || planner_movable_bytes(card) == 0 ||
           card->budgets[BUDGET_OF_CARD]->kept_bytes + planner_movable_bytes(card) <=
               planner_left_bytes(self, card);
}

void planner_decide_busy(const planner *self, plan_entry *holder)
{
    bool stays = true;
    EACH_CARD (each, holder) {
        EACH_BUDGET (kind)
            stays &= fits_beside_chosen(each, kind, 0);
        stays &= fits_what_is_left(self, each);
    }
    keep_or_swap(holder, stays);
    EACH_CARD (each, holder) {
        plan_budget *sums = each->budgets[BUDGET_OF_CARD];
        planner_set_context_only(each, !stays || planner_movable_bytes(each) == 0);
        sums->running_count += stays;
        if (stays) /* those behind it make way first */
            sums->needed_limit_bytes =
                min_u64(sums->needed_limit_bytes, planner_left_bytes(self, each));
    }
}

void planner_put_off(planner *self, plan_entry *holder)
{
    EACH_CARD (each, holder) {
        planner_keep(each, each->fixed_bytes);
        planner_set_context_only(each, true);
        each->budgets[BUDGET_OF_CARD]->running_count--;
    }
    self->is_out_of_memory |= !ARRAY_PUSH(&self->idle, holder);
}

static void decide_sized(plan_entry *holder)
{
    const lease_record *record = holder->record;
    bool stays = true;
    EACH_CARD (each, holder) {
        EACH_BUDGET (kind) {
            const plan_budget *sums = each->budgets[kind];
            *busy_sum(each, kind) -= planner_movable_bytes(each);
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

/* A request does not depend on those that are decided after it. */
static bool is_after_own_request(const planner *self, const lease_rank *rank)
{
    const plan_entry *own = self->out.request;
    if (!own || self->in->request_skips_queue)
        return false;
    return own->holder && own->holder->turns ? rank->priority < own->holder->rank.priority
                                             : rank_compare(rank, &own->rank) > 0;
}

static void decide_waiter(planner *self, size_t index)
{
    plan_entry *entry = &self->out.waiters[index];
    const queue_entry *waiter = &self->in->waiters[index];
    if (entry->holder && entry->holder->turns)
        return;
    if (!waiter->is_read)
        entry->must_be_read |=
            !is_after_own_request(self, &entry->rank) && may_matter(self, &waiter->name);
    else if (entry->record && lease_is_silent(entry->record, self->in->now_ns))
        entry->answer.figures.obstacle = VRL_OBSTACLE_STOPPED;
    else if (entry->record)
        planner_answer_in_order(self, entry);
}

static int by_rank(const void *a, const void *b)
{
    return rank_compare(&(*(plan_entry *const *)a)->rank, &(*(plan_entry *const *)b)->rank);
}

/* Decides the jobs with no size above that priority. */
static void end_priorities_above(planner *self, int64_t begun, int64_t priority)
{
    for (int32_t next; turns_next_priority(self, &next) && next > priority;) {
        if (next != begun)
            turns_begin_priority(self, next);
        turns_decide_priority(self, next);
    }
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
        if (entry->rank.priority < priority) {
            end_priorities_above(self, priority, entry->rank.priority);
            begin_priority(next, end, entry->rank.priority);
            turns_begin_priority(self, entry->rank.priority);
        }
        priority = entry->rank.priority;
        if (is_waiter)
            decide_waiter(self, waiter++);
        else if (entry->is_request)
            planner_answer_in_order(self, *next++);
        else
            decide_sized(*next++);
    }
    end_priorities_above(self, priority, INT64_MIN);
}

static uint64_t latest_work_ns(const plan_entry *holder)
{
    uint64_t idle_since_ns = holder->has_request ? 0 : holder->record->idle_since_ns;
    return idle_since_ns ? idle_since_ns : UINT64_MAX;
}

static int by_order(const void *left, const void *right)
{
    const plan_entry *a = *(plan_entry *const *)left;
    const plan_entry *b = *(plan_entry *const *)right;
    if (a->rank.priority != b->rank.priority || a->place == b->place)
        return rank_compare(&a->rank, &b->rank);
    return a->place < b->place ? -1 : 1;
}

int planner_by_latest_work(const void *a, const void *b)
{
    uint64_t first = latest_work_ns(*(plan_entry *const *)a);
    uint64_t second = latest_work_ns(*(plan_entry *const *)b);
    return first == second ? by_order(a, b) : first > second ? -1 : 1;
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
            stays &= fits_what_is_left(self, each);
            stays &= each->budgets[BUDGET_OF_CARD]->kept_bytes + planner_movable_bytes(each) <=
                     planner_keep_free_limit_bytes(self, each);
        }
        keep_or_swap(self->idle.items[i], stays);
    }
}
