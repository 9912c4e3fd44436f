#include "ledger/policy.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdlib.h>

/* Nobody keeps room waiting for these to end. */
#define LASTING_CLAIMS (CLAIM_SERVICE | CLAIM_ELASTIC | CLAIM_PARKED)

typedef struct card_sums {
    uint32_t key;
    uint64_t capacity_bytes; /* as the latest claim read has it; 0 before that */
    uint64_t held_bytes;
    uint64_t lasting_bytes; /* of services and parked jobs, and what elastic holders will not give
                               back */
    uint64_t planned_bytes; /* for waiters ahead that are about to start */
} card_sums;

/* A waiter with nobody ahead on its cards. One that waits only for its user's own jobs to end is
 * first for that user alone. */
typedef struct first_waiter {
    const claim *claim;
    bool waits_for_quota;
} first_waiter;

/* The queue, played through from the front up to the claim that asks. */
typedef struct plan {
    const books *in;
    const claim *asker;
    ARRAY(card_sums) cards;
    bool is_on_floors; /* the asker is a holder, and it and the others that yield have shrunk */
    placements placed;
    ARRAY(first_waiter) firsts;
    bool is_out_of_memory;
    card_sums spare; /* stands in when memory runs out */
} plan;

/* Which charges to add up. */
typedef struct filter {
    uint32_t key;
    const claim *same_user_as; /* NULL: every user's */
    const claim
        *outlasting; /* NULL: all; else those that last, and claims ranked behind this one */
} filter;

static bool matches(const filter *which, const claim *owner)
{
    if (which->same_user_as && owner->uid != which->same_user_as->uid)
        return false;
    return !which->outlasting || owner->flags & LASTING_CLAIMS ||
           rank_compare(&owner->rank, &which->outlasting->rank) > 0;
}

static uint64_t charge_of(const plan *self, const claim *holder, uint32_t key, bool in_the_end)
{
    const claim_card *card = claim_find_card(holder, key);
    if (!card)
        return 0;
    if (rank_compare(&holder->rank, &self->asker->rank) == 0)
        return self->is_on_floors ? self->asker->floor_bytes : 0;
    return self->is_on_floors || in_the_end ? claim_firm_bytes(holder, card, self->in->now_ns)
                                            : claim_charge_bytes(holder, card, self->in->now_ns);
}

static uint64_t sum(const plan *self, filter which)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->in->holder_count; i++)
        if (matches(&which, self->in->holders[i]))
            bytes += charge_of(self, self->in->holders[i], which.key, which.outlasting);
    for (size_t i = 0; i < self->placed.count; i++)
        if (self->placed.items[i].key == which.key && matches(&which, self->placed.items[i].owner))
            bytes += self->placed.items[i].bytes;
    return bytes;
}

/* The result is valid until the next call. */
static card_sums *sums_of(plan *self, uint32_t key)
{
    for (size_t i = 0; i < self->cards.count; i++)
        if (self->cards.items[i].key == key)
            return &self->cards.items[i];
    card_sums sums = {.key = key};
    for (size_t i = 0; i < self->in->holder_count; i++) {
        const claim *holder = self->in->holders[i];
        sums.held_bytes += charge_of(self, holder, key, false);
        if (holder->flags & LASTING_CLAIMS)
            sums.lasting_bytes += charge_of(self, holder, key, true);
    }
    if (ARRAY_PUSH(&self->cards, sums))
        return &self->cards.items[self->cards.count - 1];
    self->is_out_of_memory = true;
    return &self->spare;
}

static uint64_t outside_of(const books *in, const claim *waiter, const claim_card *card)
{
    if (!(waiter->flags & CLAIM_WATCHES_DRIVER))
        return 0;
    for (size_t i = 0; i < in->outside_count; i++)
        if (in->outside[i].key == card->key)
            return in->outside[i].bytes;
    return card->outside_bytes;
}

uint64_t books_room_bytes(const books *in, const claim *self, const claim_card *card)
{
    keep_free kept =
        keep_largest(in->keeps, self->flags & CLAIM_HAS_NO_DEVICE ? 0 : in->keep_count, card->key);
    return card_room_bytes(card, max_u64(outside_of(in, self, card), keep_set_aside_bytes(kept)));
}

static bool is_within_quota(const plan *self, const claim *waiter, const claim_card *card,
                            const claim *outlasting)
{
    return !card_has_quota(card) ||
           sum(self, (filter){card->key, waiter, outlasting}) + card->budget_bytes <=
               card->quota_bytes;
}

static bool binds(const first_waiter *first, const claim *later)
{
    return !first->waits_for_quota || first->claim->uid == later->uid;
}

/* Whether `first` will fit once the ordinary jobs ranked ahead of it have ended. */
static bool will_fit(const plan *self, const claim *first)
{
    unsigned fitting = 0;
    for (const claim_card *card = first->cards; card < first->cards + first->count; card++)
        fitting += sum(self, (filter){card->key, NULL, first}) + card->budget_bytes <=
                       books_room_bytes(self->in, first, card) &&
                   is_within_quota(self, first, card, first);
    return fitting >= first->need;
}

/* The waiter, out of patience, that the latest placement would keep waiting. */
static const claim *find_objector(const plan *self, const claim *later, uint32_t key)
{
    for (size_t i = 0; i < self->firsts.count; i++) {
        const claim *first = self->firsts.items[i].claim;
        bool is_protected =
            self->in->patience_ns == 0 ||
            (first->first_since_ns &&
             sub_or_zero(self->in->now_ns, first->first_since_ns) >= self->in->patience_ns);
        if (is_protected && binds(&self->firsts.items[i], later) && claim_find_card(first, key) &&
            !will_fit(self, first))
            return first;
    }
    return NULL;
}

static vrl_shortfall measure(plan *self, const claim *waiter, const claim_card *card)
{
    card_sums *sums = sums_of(self, card->key);
    sums->capacity_bytes = card->capacity_bytes;
    uint64_t budget = card->budget_bytes;
    uint64_t room = books_room_bytes(self->in, waiter, card);
    vrl_shortfall figures = {.budget_bytes = budget,
                             .reserved_bytes = sums->held_bytes,
                             .capacity_bytes = card->capacity_bytes,
                             .available_bytes = sub_or_zero(room, sums->held_bytes),
                             .outside_bytes = outside_of(self->in, waiter, card)};
    if (budget > card->capacity_bytes)
        figures.obstacle = VRL_OBSTACLE_CAPACITY;
    else if (sums->lasting_bytes + budget > card->capacity_bytes)
        figures.obstacle = VRL_OBSTACLE_SERVICES;
    else if (sums->held_bytes + budget > card->capacity_bytes)
        figures.obstacle = VRL_OBSTACLE_LEASES;
    else if (sums->held_bytes + budget > room)
        figures.obstacle = room < card_room_bytes(card, figures.outside_bytes)
                               ? VRL_OBSTACLE_KEEP_FREE
                               : VRL_OBSTACLE_OUTSIDE;
    else if (!is_within_quota(self, waiter, card, NULL))
        figures.obstacle = VRL_OBSTACLE_QUOTA;
    else if (sums->held_bytes + sums->planned_bytes + budget > room)
        figures.obstacle = VRL_OBSTACLE_QUEUE;
    return figures;
}

static void place(plan *self, const claim *waiter, const claim_card *card)
{
    if (ARRAY_PUSH(&self->placed, (placement){waiter, card->key, card->budget_bytes}))
        sums_of(self, card->key)->planned_bytes += card->budget_bytes;
    else
        self->is_out_of_memory = true;
}

static void unplace_down_to(plan *self, size_t count)
{
    while (self->placed.count > count) {
        placement last = self->placed.items[--self->placed.count];
        sums_of(self, last.key)->planned_bytes -= last.bytes;
    }
}

static const claim *last_placed_on(const plan *self, uint32_t key)
{
    for (size_t i = self->placed.count; i-- > 0;)
        if (self->placed.items[i].key == key)
            return self->placed.items[i].owner;
    return NULL;
}

/* The emptiest card first, because jobs on one card also share its compute. */
static unsigned next_card(plan *self, const claim *waiter, uint32_t tried)
{
    unsigned best = 0;
    uint64_t best_bytes = UINT64_MAX;
    for (unsigned i = 0; i < waiter->count; i++) {
        const card_sums *sums = sums_of(self, waiter->cards[i].key);
        if (!(tried >> i & 1) && sums->held_bytes + sums->planned_bytes < best_bytes) {
            best = i;
            best_bytes = sums->held_bytes + sums->planned_bytes;
        }
    }
    return best;
}

static uint64_t missing_bytes(const vrl_shortfall *figures)
{
    return figures->obstacle == VRL_OBSTACLE_CAPACITY
               ? UINT64_MAX
               : sub_or_zero(figures->budget_bytes, figures->available_bytes);
}

/* Places the waiter on all the cards that it needs, or on none. */
static verdict try_to_place(plan *self, const claim *waiter)
{
    verdict result = {0};
    size_t placed_before = self->placed.count;
    uint32_t tried = 0;
    unsigned taken = 0;
    for (unsigned step = 0; step < waiter->count && taken < waiter->need; step++) {
        unsigned index = next_card(self, waiter, tried);
        tried |= 1U << index;
        const claim_card *card = &waiter->cards[index];
        vrl_shortfall figures = measure(self, waiter, card);
        const claim *kept_for = last_placed_on(self, card->key);
        if (figures.obstacle == VRL_OBSTACLE_NONE) {
            size_t count = self->placed.count;
            place(self, waiter, card);
            kept_for = find_objector(self, waiter, card->key);
            if (!kept_for) {
                result.chosen |= 1U << index;
                taken++;
                continue;
            }
            unplace_down_to(self, count);
            figures.obstacle = VRL_OBSTACLE_QUEUE;
        }
        if (result.figures.obstacle == VRL_OBSTACLE_NONE ||
            missing_bytes(&figures) < missing_bytes(&result.figures)) {
            result.figures = figures;
            result.card = index;
            result.kept_for = kept_for;
        }
    }
    if (taken == waiter->need)
        return (verdict){.chosen = result.chosen};
    unplace_down_to(self, placed_before);
    result.chosen = 0;
    return result;
}

/* Judges what a waiter that cannot start may hope for, and notes it if it is first. */
static void leave_waiting(plan *self, const claim *waiter, verdict *result)
{
    unsigned possible = 0;
    unsigned beside_services = 0;
    unsigned beside_outside = 0;
    unsigned within_quota = 0;
    for (const claim_card *card = waiter->cards; card < waiter->cards + waiter->count; card++) {
        uint64_t lasting = sums_of(self, card->key)->lasting_bytes + card->budget_bytes;
        possible += card->budget_bytes <= min_u64(card->capacity_bytes, card->quota_bytes);
        beside_services += lasting <= card->capacity_bytes;
        beside_outside += lasting <= books_room_bytes(self->in, waiter, card);
        within_quota += is_within_quota(self, waiter, card, NULL);
    }
    result->figures.can_never_fit = possible < waiter->need;
    result->is_crowded_out = beside_outside < waiter->need;
    bool has_no_hope = beside_services < waiter->need ||
                       (result->is_crowded_out && waiter->crowded_since_ns &&
                        sub_or_zero(self->in->now_ns, waiter->crowded_since_ns) > CROWDED_GRACE_NS);

    result->is_first = !has_no_hope && !result->figures.can_never_fit;
    claim_name name = claim_name_of(waiter, true);
    for (size_t i = 0; i < self->firsts.count && result->is_first; i++)
        result->is_first = !binds(&self->firsts.items[i], waiter) ||
                           !claim_shares_card(self->firsts.items[i].claim, &name);
    if (result->is_first &&
        !ARRAY_PUSH(&self->firsts, (first_waiter){waiter, within_quota < waiter->need}))
        self->is_out_of_memory = true;
}

static verdict judge(plan *self, const claim *waiter)
{
    verdict result = try_to_place(self, waiter);
    if (!result.chosen)
        leave_waiting(self, waiter, &result);
    return result;
}

/* By its name alone: a waiter that can neither start nor be first need not be opened. */
static bool may_matter(plan *self, const claim_name *name)
{
    for (unsigned i = 0; i < name->count; i++) {
        const card_sums *sums = sums_of(self, name->keys[i]);
        if (sums->capacity_bytes == 0 ||
            sums->held_bytes + sums->planned_bytes + name->bytes <= sums->capacity_bytes)
            return true;
    }
    for (size_t i = 0; i < self->firsts.count; i++)
        if (!self->firsts.items[i].waits_for_quota &&
            claim_shares_card(self->firsts.items[i].claim, name))
            return false;
    return true;
}

size_t books_count_ahead(const books *in, const claim *self)
{
    size_t ahead = 0;
    while (ahead < in->waiter_count && rank_compare(&in->waiters[ahead].name.rank, &self->rank) < 0)
        ahead++;
    return ahead;
}

const claim *books_open_if_awake(const books *in, size_t index)
{
    const claim *waiter = in->open_waiter(in->context, index);
    return waiter && !claim_is_silent(waiter, in->now_ns) ? waiter : NULL;
}

/* Returns how many of them wait for one of the asker's cards. */
static size_t judge_first_waiters(plan *self, size_t count)
{
    size_t rivals = 0;
    for (size_t i = 0; i < count; i++) {
        const claim_name *name = &self->in->waiters[i].name;
        if (may_matter(self, name)) {
            const claim *waiter = books_open_if_awake(self->in, i);
            if (!waiter)
                continue;
            judge(self, waiter);
        }
        rivals += claim_shares_card(self->asker, name);
    }
    return rivals;
}

static vrl_status end_plan(plan *self)
{
    free(self->cards.items);
    free(self->firsts.items);
    return self->is_out_of_memory ? FAIL_HOST_OOM() : VRL_OK;
}

vrl_status policy_decide(const books *in, const claim *self, verdict *out)
{
    plan state = {.in = in, .asker = self};
    size_t rivals = judge_first_waiters(&state, books_count_ahead(in, self));
    *out = judge(&state, self);
    out->place = rivals + 1;
    free(state.placed.items);
    return end_plan(&state);
}

vrl_status policy_place_on_floors(const books *in, const claim *self, placements *out)
{
    plan state = {.in = in, .asker = self, .is_on_floors = true};
    judge_first_waiters(&state, in->waiter_count);
    *out = state.placed;
    return end_plan(&state);
}

uint64_t policy_outside_bytes(claim *const *holders, size_t count, uint32_t key,
                              uint64_t driver_used_bytes)
{
    uint64_t outside = driver_used_bytes;
    for (size_t i = 0; i < count; i++) {
        const claim_card *card = claim_find_card(holders[i], key);
        outside = sub_or_zero(outside, card ? card_use_bytes(card) : 0);
    }
    /* A lease that does not report its use can account only for growth since its grant. */
    for (size_t i = count; i-- > 0;) {
        const claim_card *card = claim_find_card(holders[i], key);
        if (card && !claim_use_is_known(holders[i]))
            outside -= min_u64(card->budget_bytes, sub_or_zero(outside, card->outside_bytes));
    }
    return outside;
}
