/* The part of the policy that lends spare room to elastic and ranged leases. */
#include "ledger/policy.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdlib.h>

typedef struct sharer {
    const claim *claim;
    uint64_t use_bytes; /* it resizes in whole steps from here */
    uint64_t held_bytes;
    uint64_t top_bytes; /* its ceiling, or what its user's quota leaves */
    uint64_t target_bytes;
} sharer;

typedef struct division {
    const books *in;
    const claim *self;
    const claim_card *card;
    placements coming;
    ARRAY(sharer) sharers;
} division;

/* The books' copy of our own claim may be stale. */
static const claim *holder_at(const division *state, size_t index)
{
    const claim *holder = state->in->holders[index];
    return rank_compare(&holder->rank, &state->self->rank) == 0 ? NULL : holder;
}

/* All that cannot be borrowed: our floor, the others' floors and rigid charges, and the budgets of
 * waiters that will start. `user` is NULL for all users. */
static uint64_t firm_bytes(const division *state, const claim *user)
{
    uint32_t key = state->card->key;
    uint64_t bytes = !user || user->uid == state->self->uid ? state->self->floor_bytes : 0;
    for (size_t i = 0; i < state->in->holder_count; i++) {
        const claim *holder = holder_at(state, i);
        const claim_card *card = holder ? claim_find_card(holder, key) : NULL;
        if (card && (!user || holder->uid == user->uid))
            bytes += claim_firm_bytes(holder, card, state->in->now_ns);
    }
    for (const placement *each = state->coming.items;
         each && each < state->coming.items + state->coming.count; each++)
        bytes += each->key == key && (!user || each->owner->uid == user->uid) ? each->bytes : 0;
    return bytes;
}

static bool add_sharer(division *state, const claim *who)
{
    const claim_card *card = claim_find_card(who, state->card->key);
    return !card ||
           ARRAY_PUSH(&state->sharers,
                      (sharer){.claim = who,
                               .use_bytes = card_use_bytes(card),
                               .held_bytes = claim_held_bytes(who, card, state->in->now_ns),
                               .top_bytes = who->ceiling_bytes});
}

/* In rank order, so that every holder breaks ties alike. */
static bool find_sharers(division *state)
{
    bool is_self_listed = false;
    for (size_t i = 0; i < state->in->holder_count; i++) {
        const claim *holder = holder_at(state, i);
        if (!is_self_listed && (!holder || rank_compare(&holder->rank, &state->self->rank) > 0)) {
            is_self_listed = true;
            if (!add_sharer(state, state->self))
                return false;
        }
        if (holder && claim_yields(holder, state->in->now_ns) && !add_sharer(state, holder))
            return false;
    }
    return is_self_listed || add_sharer(state, state->self);
}

static void apply_quota(const division *state, sharer *one)
{
    const claim_card *card = claim_find_card(one->claim, state->card->key);
    if (!card_has_quota(card))
        return;
    uint64_t siblings = 1;
    for (size_t i = 0; i < state->sharers.count; i++)
        siblings += &state->sharers.items[i] != one &&
                    state->sharers.items[i].claim->uid == one->claim->uid;
    uint64_t spare_bytes = sub_or_zero(card->quota_bytes, firm_bytes(state, one->claim));
    one->top_bytes = min_u64(one->top_bytes, one->claim->floor_bytes + spare_bytes / siblings);
}

/* The most that it can really hold within `bytes`. */
static uint64_t snap(const sharer *one, uint64_t bytes)
{
    const claim *who = one->claim;
    bytes = min_u64(bytes, one->top_bytes);
    if (bytes == who->ceiling_bytes)
        return bytes;
    uint64_t step = max_u64(who->step_bytes, 1);
    uint64_t excess = (bytes + step - one->use_bytes % step) % step;
    return max_u64(sub_or_zero(bytes, excess), who->floor_bytes);
}

/* The largest loan that all may have, with those that want less taking only that. */
static uint64_t fair_loan_bytes(const division *state, uint64_t spare_bytes)
{
    uint64_t low = 0;
    for (uint64_t high = spare_bytes; low < high;) {
        uint64_t middle = high - (high - low) / 2;
        uint64_t lent_bytes = 0;
        for (size_t i = 0; i < state->sharers.count; i++) {
            const sharer *each = &state->sharers.items[i];
            lent_bytes += min_u64(middle, each->top_bytes - each->claim->floor_bytes);
        }
        if (lent_bytes <= spare_bytes)
            low = middle;
        else
            high = middle - 1;
    }
    return low;
}

/* What whole steps leave over goes first to those that hold it already, so that it does not change
 * hands for nothing; then a step to each; then to whoever can use it. */
static void divide(division *state, uint64_t spare_bytes)
{
    sharer *end = state->sharers.items + state->sharers.count;
    uint64_t loan_bytes = fair_loan_bytes(state, spare_bytes);
    for (sharer *each = state->sharers.items; each < end; each++) {
        each->target_bytes = snap(each, each->claim->floor_bytes + loan_bytes);
        spare_bytes -= each->target_bytes - each->claim->floor_bytes;
    }
    for (int pass = 0; pass < 3; pass++) {
        for (sharer *each = state->sharers.items; each < end; each++) {
            uint64_t most_bytes = each->target_bytes + spare_bytes;
            if (pass < 2)
                most_bytes = min_u64(most_bytes, each->claim->floor_bytes + loan_bytes +
                                                     each->claim->step_bytes);
            if (pass == 0)
                most_bytes = min_u64(most_bytes, each->held_bytes);
            uint64_t more_bytes = sub_or_zero(snap(each, most_bytes), each->target_bytes);
            each->target_bytes += more_bytes;
            spare_bytes -= more_bytes;
        }
    }
}

vrl_status policy_target(const books *in, const claim *self, uint64_t *out_bytes)
{
    division state = {.in = in, .self = self, .card = &self->cards[0]};
    vrl_status status = policy_place_on_floors(in, self, &state.coming);
    if (status == VRL_OK && !find_sharers(&state))
        status = FAIL_HOST_OOM();
    *out_bytes = self->floor_bytes;
    if (status == VRL_OK) {
        for (size_t i = 0; i < state.sharers.count; i++)
            apply_quota(&state, &state.sharers.items[i]);
        divide(&state,
               sub_or_zero(books_room_bytes(in, self, state.card), firm_bytes(&state, NULL)));
        for (size_t i = 0; i < state.sharers.count; i++)
            if (state.sharers.items[i].claim == self)
                *out_bytes = state.sharers.items[i].target_bytes;
    }
    free(state.sharers.items);
    free(state.coming.items);
    return status;
}

typedef struct taken_room {
    uint64_t bytes;
    uint64_t users_bytes; /* the part that is the asker's user's */
} taken_room;

static void take_room(taken_room *taken, const claim *self, const claim *owner, uint64_t bytes)
{
    taken->bytes += bytes;
    taken->users_bytes += owner->uid == self->uid ? bytes : 0;
}

static taken_room room_taken_by_others(const books *in, const claim *self, uint32_t key,
                                       const placements *coming)
{
    taken_room taken = {0};
    for (size_t i = 0; i < in->holder_count; i++) {
        const claim *holder = in->holders[i];
        const claim_card *held = claim_find_card(holder, key);
        if (held && rank_compare(&holder->rank, &self->rank) != 0)
            take_room(&taken, self, holder, claim_charge_bytes(holder, held, in->now_ns));
    }
    for (size_t i = 0; i < coming->count; i++)
        if (coming->items[i].key == key)
            take_room(&taken, self, coming->items[i].owner, coming->items[i].bytes);
    return taken;
}

vrl_status policy_borrow(const books *in, const claim *self, verdict *out)
{
    books holders_alone = *in;
    holders_alone.waiter_count = 0;
    const claim_card *card = &self->cards[0];
    vrl_status status = policy_decide(&holders_alone, self, out);
    if (status != VRL_OK || !out->chosen || card->budget_bytes <= self->floor_bytes)
        return status;

    placements coming;
    status = policy_place_on_floors(in, self, &coming);
    taken_room taken = room_taken_by_others(in, self, card->key, &(placements){0});
    uint64_t held_bytes = taken.bytes;
    uint64_t users_bytes = card->budget_bytes + taken.users_bytes;
    uint64_t available_bytes = sub_or_zero(books_room_bytes(in, self, card), held_bytes);
    uint64_t wanted_bytes = card->budget_bytes;
    for (size_t i = 0; i < coming.count && out->chosen; i++) {
        const placement *each = &coming.items[i];
        if (each->key != card->key)
            continue;
        wanted_bytes += each->bytes;
        users_bytes += each->owner->uid == self->uid ? each->bytes : 0;
        if (wanted_bytes > available_bytes || users_bytes > card->quota_bytes)
            *out = (verdict){.figures = {.budget_bytes = card->budget_bytes,
                                         .reserved_bytes = held_bytes,
                                         .capacity_bytes = card->capacity_bytes,
                                         .available_bytes = available_bytes,
                                         .obstacle = VRL_OBSTACLE_QUEUE},
                             .kept_for = each->owner};
    }
    free(coming.items);
    return status;
}

vrl_status policy_reach(const books *in, const claim *self, const claim_card *card,
                        uint64_t held_bytes, uint64_t *out_bytes)
{
    /* It cannot be asked to shrink, so it leaves room only for waiters that fit beside it now. */
    claim *present = claim_subset(self, ALL_CARDS);
    if (!present)
        return FAIL_HOST_OOM();
    present->floor_bytes = max_u64(self->floor_bytes, held_bytes);
    placements coming;
    vrl_status status = policy_place_on_floors(in, present, &coming);
    taken_room taken = room_taken_by_others(in, self, card->key, &coming);
    uint64_t room_bytes = min_u64(sub_or_zero(books_room_bytes(in, self, card), taken.bytes),
                                  sub_or_zero(card->quota_bytes, taken.users_bytes));
    *out_bytes = min_u64(max_u64(room_bytes, held_bytes), self->ceiling_bytes);
    free(coming.items);
    free(present);
    return status;
}
