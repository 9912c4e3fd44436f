#include "ledger/policy/planner.h"

#include "base/invariant.h"

#include <stdlib.h>

static void run_steps(planner *self)
{
    if (!planner_add_entries(self)) {
        self->is_out_of_memory = true;
        return;
    }
    planner_choose(self);
    planner_keep_idle(self);
    planner_keep_remainders(self);
    if (self->turn_count)
        planner_ask_for_caches(self);
    planner_share_spare(self);
    if (self->out.request && self->in->request_skips_queue)
        planner_answer_at_once(self, self->out.request);
}

/* Leaves only the plan. */
static void finish(planner *self)
{
    planner_free_budgets(self);
    turns_free(self);
    free(self->ordered.items);
    free(self->idle.items);
    free(self->shrinking.items);
}

static void note_blocked_requests(planner *self, const planner *optimistic)
{
    for (size_t i = self->in->holder_count; i < self->entry_count; i++) {
        plan_entry *request = &self->out.holders[i];
        const plan_entry *best_case = &optimistic->out.holders[i];
        request->must_be_read |= best_case->must_be_read;
        for (unsigned c = 0; !request->answer.chosen && c < request->count; c++) {
            plan_budget *sums = request->cards[c].budgets[BUDGET_OF_CARD];
            if (!(best_case->answer.chosen >> c & 1))
                continue;
            if (!sums->is_blocked || request->rank.priority > sums->blocked_priority)
                sums->blocked_priority = request->rank.priority;
            sums->is_blocked = true;
        }
    }
}

static void ask_to_shrink(const planner *self, plan_entry *holder, const plan_entry *best_case)
{
    plan_card *card = &holder->cards[0];
    bool listens = !lease_is_silent(holder->record, self->in->now_ns);
    card->budgets[BUDGET_OF_CARD]->has_asked_cache |= listens;
    card->target_bytes = best_case->cards[0].target_bytes;
    if (card->budgets[BUDGET_OF_CARD]->is_blocked && card->target_bytes >= card->claimed_bytes &&
        listens)
        card->target_bytes = card->card->min_bytes;
}

static void ask_to_swap(const planner *self, plan_entry *holder, const plan_entry *best_case)
{
    const lease_record *record = holder->record;
    if (self->in->now_ns < record->retry_ns || lease_is_silent(record, self->in->now_ns))
        return;
    bool is_resident = record->state == LEASE_RESIDENT;
    EACH_CARD (each, holder) {
        const plan_budget *sums = each->budgets[BUDGET_OF_CARD];
        bool gives = best_case->must_swap ||
                     (is_resident &&
                      (record->idle_since_ns || record->rank.priority < sums->blocked_priority));
        holder->must_swap |=
            (sums->is_blocked && gives) ||
            (record->idle_since_ns &&
             sums->kept_bytes > planner_keep_free_limit_bytes(self, each)) ||
            (lease_takes_turns(record) && sums->kept_bytes > planner_left_bytes(self, each));
    }
    for (unsigned i = 0; holder->must_swap && i < holder->count; i++) {
        holder->cards[i].target_bytes = best_case->must_swap ? best_case->cards[i].target_bytes
                                                             : best_case->cards[i].fixed_bytes;
        holder->cards[i].budgets[BUDGET_OF_CARD]->has_retry = true;
    }
}

/* A swap ends in success or in a back-off. A cache gets as long as it would to shrink. */
static void set_awaits_overdue(const planner *self, plan_entry *request,
                               const plan_entry *best_case)
{
    if (request->answer.chosen || !best_case->answer.chosen)
        return;
    const plan_budget *sums = request->cards[0].budgets[BUDGET_OF_CARD];
    request->answer.awaits_overdue =
        sums->has_retry ||
        (sums->has_asked_cache && self->in->now_ns < request->rank.arrival_ns + SILENCE_NS);
}

/* Nobody counts on an overdue holder, but it is still asked. Else it would stop being overdue, and
 * others would swap again and again for a waiter that cannot start. It is asked for what a second,
 * optimistic plan would take from it. */
static void ask_overdue_holders(planner *self)
{
    planner optimistic = {.in = self->in, .is_optimistic = true};
    run_steps(&optimistic);
    self->is_out_of_memory |= optimistic.is_out_of_memory;
    if (!self->is_out_of_memory)
        note_blocked_requests(self, &optimistic);
    for (size_t i = 0; !self->is_out_of_memory && i < self->in->holder_count; i++) {
        plan_entry *holder = &self->out.holders[i];
        const plan_entry *best_case = &optimistic.out.holders[i];
        if (holder->is_reclaimable == best_case->is_reclaimable &&
            holder->gives_remainder == best_case->gives_remainder)
            continue;
        if (lease_shrinks(holder->record))
            ask_to_shrink(self, holder, best_case);
        else
            ask_to_swap(self, holder, best_case);
    }
    if (self->out.request && !self->is_out_of_memory)
        set_awaits_overdue(self, self->out.request, optimistic.out.request);
    finish(&optimistic);
    plan_free(&optimistic.out);
}

static bool is_sound(const planner *self, const plan_entry *entry)
{
    const decision *answer = &entry->answer;
    if (!entry->record)
        return !answer->chosen;
    if (!entry->is_request)
        return !entry->must_swap || lease_swaps(entry->record);
    bool takes_all = entry == self->out.request && self->in->request_skips_queue;
    uint64_t count = (uint64_t)__builtin_popcount(answer->chosen);
    return answer->is_ready == !answer->figures.obstacle && (answer->chosen || !answer->is_ready) &&
           (!count || takes_all || count >= min_u64(entry->record->need, entry->count));
}

vrl_status policy_plan(const policy_snapshot *in, lease_plan *out)
{
    planner self = {.in = in};
    run_steps(&self);
    if (self.has_overdue && !self.is_out_of_memory)
        ask_overdue_holders(&self);
    for (size_t i = 0; !self.is_out_of_memory && i < self.entry_count; i++)
        CHECK_INVARIANT(is_sound(&self, &self.out.holders[i]));
    finish(&self);
    *out = self.out;
    return self.is_out_of_memory ? VRL_E_HOST_OOM : VRL_OK;
}

void plan_free(lease_plan *self)
{
    free(self->holders);
    free(self->cards);
    free(self->stand_ins);
    *self = (lease_plan){0};
}
