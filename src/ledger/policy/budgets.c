#include "ledger/policy/planner.h"

#include <stdlib.h>

plan_budget *planner_budget(planner *self, uint32_t key, int64_t uid)
{
    plan_budget **bucket = &self->buckets[(key + (uint64_t)uid) % BUDGET_BUCKETS];
    for (plan_budget *each = *bucket; each; each = each->next)
        if (each->key == key && each->uid == uid)
            return each;
    plan_budget *added = malloc(sizeof *added);
    if (!added) {
        self->is_out_of_memory = true;
        return &self->spare;
    }
    *added = (plan_budget){.key = key, .uid = uid, .next = *bucket, .needed_limit_bytes = NO_LIMIT};
    return *bucket = added;
}

void planner_free_budgets(planner *self)
{
    for (size_t i = 0; i < BUDGET_BUCKETS; i++) {
        for (plan_budget *each = self->buckets[i], *next; each; each = next) {
            next = each->next;
            free(each);
        }
    }
}

uint64_t planner_capacity_bytes(const plan_card *card)
{
    return card->card->capacity_bytes + card->margin_bytes;
}

uint64_t planner_room_bytes(const planner *self, const plan_card *card)
{
    return min_u64(planner_capacity_bytes(card),
                   snapshot_left_bytes(self->in, card->entry->record, card->card));
}

uint64_t planner_left_bytes(const planner *self, const plan_card *card)
{
    for (size_t i = 0; i < self->in->outside_count; i++)
        if (self->in->outside[i].key == card->card->key &&
            self->in->outside[i].bytes != OUTSIDE_UNKNOWN)
            return snapshot_left_bytes(self->in, card->entry->record, card->card);
    return NO_LIMIT;
}

/* Which part of what the others hold is in a range's way. */
typedef enum horizon {
    HORIZON_NOW,     /* all of it, and what they were chosen for */
    HORIZON_PLANNED, /* what the plan lets them keep */
    HORIZON_EVER     /* what is not expected ever to come back */
} horizon;

static uint64_t taken_bytes(const plan_card *range, unsigned kind, horizon when)
{
    const plan_budget *outer = range->budgets[kind];
    if (when == HORIZON_EVER)
        return outer->lasting_bytes - range->lasting_bytes;
    uint64_t now_bytes = outer->claimed_bytes - range->claimed_bytes +
                         sub_or_zero(outer->chosen_bytes, range->growth_bytes);
    uint64_t planned_bytes = sub_or_zero(outer->kept_bytes + outer->firm_bytes +
                                             outer->yielding_bytes + outer->turn_bytes,
                                         range->kept_bytes + range->growth_bytes);
    return when == HORIZON_NOW ? now_bytes : min_u64(now_bytes, planned_bytes);
}

/* An allocation is charged to the outer range first. Until the inner one has it too, it looks like
 * direct use. */
uint64_t planner_direct_bytes(const planner *self, const plan_card *card)
{
    const plan_budget *inner = card->budgets[BUDGET_OF_CARD];
    uint64_t bytes = inner->range->card->direct_bytes;
    if (!card->held || !planner_is_growth(self, card->entry) || planner_is_implied(card->entry))
        return bytes;
    uint64_t allocated_bytes = sub_or_zero(card->target_bytes, card_use_bytes(card->held->card));
    return max_u64(sub_or_zero(bytes, allocated_bytes), inner->promised_direct_bytes);
}

/* A loan inside a swapped range would only keep it from waking. */
static bool may_leave_to_wake(const plan_card *asker)
{
    return asker->entry->is_request && !planner_borrows(asker);
}

static uint64_t limit_bytes(const planner *self, const plan_card *asker, const plan_card *card,
                            unsigned kind, horizon when, unsigned depth);

/* The most that a range could be charged, as a lease inside it sees that.
 *
 * A range with no promise asks for the room of the leases inside it when it takes its promise back.
 * So while it is swapped they need only leave that possible. Once its charge is pending they must
 * fit in that, since its check may have missed them. */
static uint64_t range_bytes(const planner *self, const plan_card *asker, const plan_card *range,
                            horizon when, unsigned depth)
{
    const lease_record *record = range->entry->record;
    bool has_promise = lease_has_promise(record, self->in->now_ns);
    if (!has_promise && lease_has_pending_charge(record, self->in->now_ns))
        return range->card->pending_bytes;
    if (record->state != LEASE_RESIDENT && may_leave_to_wake(asker))
        when = HORIZON_EVER;
    uint64_t bytes = NO_LIMIT;
    EACH_BUDGET (kind)
        bytes = min_u64(bytes, sub_or_zero(limit_bytes(self, asker, range, kind, when, depth),
                                           taken_bytes(range, kind, when)));
    return max_u64(
        bytes, max_u64(has_promise ? range->card->charge_bytes : 0, card_use_bytes(range->card)));
}

/* `card` is the asker's own, or that of a range around it. */
static uint64_t limit_bytes(const planner *self, const plan_card *asker, const plan_card *card,
                            unsigned kind, horizon when, unsigned depth)
{
    if (kind == BUDGET_OF_USER)
        return card_has_quota(card->card) ? card->card->quota_bytes : NO_LIMIT;
    uint64_t room_bytes = planner_room_bytes(self, card);
    const plan_card *range = card->budgets[BUDGET_OF_CARD]->range;
    if (!range || depth >= MAX_JOB_DEPTH)
        return room_bytes;
    uint64_t bytes = range_bytes(self, asker, range, when, depth + 1);
    if (bytes < range->card->max_bytes)
        bytes = sub_or_zero(bytes, planner_direct_bytes(self, card));
    return min_u64(room_bytes, bytes);
}

uint64_t planner_limit_bytes(const planner *self, const plan_card *card, unsigned kind)
{
    return limit_bytes(self, card, card, kind, HORIZON_NOW, 0);
}

uint64_t planner_reach_limit_bytes(const planner *self, const plan_card *card, unsigned kind)
{
    horizon when = planner_is_growth(self, card->entry) ? HORIZON_PLANNED : HORIZON_NOW;
    return limit_bytes(self, card, card, kind, when, 0);
}

void planner_keep(plan_card *card, uint64_t bytes)
{
    EACH_BUDGET (kind)
        card->budgets[kind]->kept_bytes += bytes - card->kept_bytes;
    card->kept_bytes = card->target_bytes = bytes;
}

void planner_make_lasting(plan_card *card, uint64_t bytes)
{
    EACH_BUDGET (kind)
        card->budgets[kind]->lasting_bytes += bytes - card->lasting_bytes;
    card->lasting_bytes = bytes;
}

void planner_set_context_only(plan_card *card, bool is_context_only)
{
    plan_budget *whole = card->budgets[BUDGET_OF_CARD];
    uint64_t bytes = is_context_only ? card->context_bytes : 0;
    whole->is_taken_whole |= !is_context_only && !card_has_limit(card->card);
    whole->context_only_bytes += bytes - card->context_only_bytes;
    card->context_only_bytes = bytes;
}
