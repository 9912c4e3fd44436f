/* Step 5 of the plan: the holders that shrink share what is spare, evenly above their minimums. */
#include "ledger/policy/planner.h"

#include <stdlib.h>

typedef struct sharer {
    plan_card *card;
    uint64_t spare_bytes; /* as it sees the card */
    uint64_t top_bytes;   /* its max, or what its user's quota leaves */
    uint64_t share_bytes;
    bool is_settled;
} sharer;

static uint64_t min_of(const sharer *one)
{
    return one->card->card->min_bytes;
}

static uint64_t step_of(const sharer *one)
{
    return one->card->entry->record->step_bytes;
}

/* The most that it can really hold within `bytes`: it resizes in whole steps from its use. */
static uint64_t snap(const sharer *one, uint64_t bytes)
{
    const lease_card *card = one->card->card;
    bytes = min_u64(bytes, one->top_bytes);
    if (bytes == card->max_bytes)
        return bytes;
    uint64_t step = max_u64(step_of(one), 1);
    uint64_t excess = (bytes + step - card_use_bytes(card) % step) % step;
    return max_u64(sub_or_zero(bytes, excess), card->min_bytes);
}

/* The largest loan that all may have, with those that want less taking only that. */
static uint64_t fair_loan_bytes(const sharer *all, const sharer *end, uint64_t spare_bytes)
{
    uint64_t low = 0;
    for (uint64_t high = spare_bytes; low < high;) {
        uint64_t middle = high - (high - low) / 2;
        uint64_t lent_bytes = 0;
        for (const sharer *each = all; each < end; each++)
            lent_bytes += min_u64(middle, each->top_bytes - min_of(each));
        if (lent_bytes <= spare_bytes)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* What whole steps leave over goes first to those that hold it already, so that it does not change
 * hands for nothing; then a step to each; then to whoever can use it. */
static void divide(sharer *all, const sharer *end, uint64_t spare_bytes)
{
    uint64_t loan_bytes = fair_loan_bytes(all, end, spare_bytes);
    for (sharer *each = all; each < end; each++) {
        each->share_bytes = snap(each, min_of(each) + loan_bytes);
        spare_bytes -= each->share_bytes - min_of(each);
    }
    for (int pass = 0; pass < 3; pass++) {
        for (sharer *each = all; each < end; each++) {
            uint64_t most_bytes = each->share_bytes + spare_bytes;
            if (pass < 2)
                most_bytes = min_u64(most_bytes, min_of(each) + loan_bytes + step_of(each));
            if (pass == 0)
                most_bytes = min_u64(most_bytes, each->card->claimed_bytes);
            uint64_t more_bytes = sub_or_zero(snap(each, most_bytes), each->share_bytes);
            each->share_bytes += more_bytes;
            spare_bytes -= more_bytes;
        }
    }
}

static uint64_t spare_bytes_of(const planner *self, const plan_card *card, unsigned kind)
{
    const plan_budget *sums = card->budgets[kind];
    return sub_or_zero(min_u64(planner_limit_bytes(self, card, kind), sums->needed_limit_bytes),
                       sums->kept_bytes);
}

static sharer sharer_of(const planner *self, plan_card *card)
{
    uint64_t loan_bytes =
        spare_bytes_of(self, card, BUDGET_OF_USER) / card->budgets[BUDGET_OF_USER]->sharers;
    return (sharer){
        .card = card,
        .spare_bytes = spare_bytes_of(self, card, BUDGET_OF_CARD),
        .top_bytes = min_u64(card->card->max_bytes, add_or_max(card->card->min_bytes, loan_bytes))};
}

/* Holders that see different room on one card each take their share of what they see. */
static void share_card(const planner *self, sharer *all, sharer *end)
{
    for (const sharer *one = all; one < end; one++) {
        if (one->is_settled)
            continue;
        divide(all, end, one->spare_bytes);
        for (sharer *each = all; each < end; each++) {
            if (each->spare_bytes == one->spare_bytes) {
                each->card->target_bytes = each->share_bytes;
                each->is_settled = true;
            }
        }
    }
    /* Nobody can start on a card that does not answer, so shrinking would serve nobody. */
    for (sharer *each = all; each < end; each++) {
        const lease_card *card = each->card->card;
        if (snapshot_outside_bytes(self->in, each->card->entry->record, card) == OUTSIDE_UNKNOWN)
            each->card->target_bytes =
                min_u64(max_u64(card->min_bytes, card->charge_bytes), card->max_bytes);
    }
}

static int by_card_and_rank(const void *left, const void *right)
{
    const plan_card *a = ((const sharer *)left)->card;
    const plan_card *b = ((const sharer *)right)->card;
    if (a->card->key != b->card->key)
        return a->card->key < b->card->key ? -1 : 1;
    return rank_compare(&a->entry->rank, &b->entry->rank);
}

void planner_share_spare(planner *self)
{
    size_t count = self->shrinking.count;
    sharer *all = count ? calloc(count, sizeof *all) : NULL;
    self->is_out_of_memory |= count && !all;
    if (!all)
        return;
    for (size_t i = 0; i < count; i++)
        self->shrinking.items[i]->cards[0].budgets[BUDGET_OF_USER]->sharers++;
    for (size_t i = 0; i < count; i++)
        all[i] = sharer_of(self, &self->shrinking.items[i]->cards[0]);
    qsort(all, count, sizeof *all, by_card_and_rank);
    for (sharer *first = all, *end = all; first < all + count; first = end) {
        while (end < all + count && end->card->card->key == first->card->card->key)
            end++;
        share_card(self, first, end);
    }
    free(all);
}
