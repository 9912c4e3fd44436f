/* Step 4 of the plan: the holders that do not run keep what nobody needs. Who runs was decided as
 * if all of it had gone, so this changes only how much moves. */
#include "ledger/policy/planner.h"

#include <stdlib.h>

/* A remainder has no promise, so it also gives way to outside use and keep-free. */
static uint64_t spare_bytes(const planner *self, const plan_card *card)
{
    bool is_room_known =
        snapshot_outside_bytes(self->in, card->entry->record, card->card) != OUTSIDE_UNKNOWN;
    uint64_t bytes = NO_LIMIT;
    EACH_BUDGET (kind) {
        const plan_budget *sums = card->budgets[kind];
        uint64_t limit_bytes = is_room_known ? planner_limit_bytes(self, card, kind) : NO_LIMIT;
        bytes = min_u64(
            bytes, sub_or_zero(min_u64(limit_bytes, sums->needed_limit_bytes), sums->kept_bytes));
    }
    return bytes;
}

static void keep_remainder(const planner *self, plan_entry *holder)
{
    EACH_CARD (each, holder) {
        uint64_t bytes = sub_or_zero(card_use_bytes(each->card), each->fixed_bytes);
        /* Its wake has the room already. */
        if (holder->chosen_request) {
            each->target_bytes = each->fixed_bytes + bytes;
            continue;
        }
        uint64_t kept_bytes = min_u64(bytes, spare_bytes(self, each));
        holder->must_swap |= kept_bytes < bytes;
        planner_keep(each, each->fixed_bytes + kept_bytes);
    }
}

void planner_keep_remainders(planner *self)
{
    entry_list paused = {0};
    for (plan_entry *each = self->out.holders; each < self->out.waiters; each++)
        if (each->must_swap || each->gives_remainder)
            self->is_out_of_memory |= !ARRAY_PUSH(&paused, each);
    if (paused.count > 1)
        qsort(paused.items, paused.count, sizeof(plan_entry *), planner_by_latest_work);
    for (size_t i = 0; i < paused.count; i++)
        keep_remainder(self, paused.items[i]);
    free(paused.items);
}
