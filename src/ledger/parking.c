/* The part of the policy that chooses who parks. Every keeper runs it on the same books, so several
 * that are needed all park, and none that is not. */
#include "ledger/policy.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdlib.h>

/* Each costs a run through the queue for each candidate. */
#define MOST_WAITERS_SERVED 32

typedef struct candidate {
    size_t index; /* among the holders */
    claim *awake;
    claim *parked;
    bool is_on_trial;
} candidate;

/* The books as they would be with the elastic holders on their floors, and some others parked. */
typedef struct rehearsal {
    books in;
    claim **holders;
    ARRAY(claim *) copies;
    ARRAY(candidate) candidates;
} rehearsal;

static bool is_willing(const claim *holder, uint64_t now_ns)
{
    return (holder->flags & (CLAIM_PARKABLE | CLAIM_PARKED)) == CLAIM_PARKABLE &&
           claim_is_granted(holder) && !claim_is_silent(holder, now_ns) &&
           now_ns >= holder->park_after_ns;
}

static claim *add_copy(rehearsal *self, const claim *holder)
{
    claim *copy = claim_subset(holder, ALL_CARDS);
    if (copy && ARRAY_PUSH(&self->copies, copy))
        return copy;
    free(copy);
    return NULL;
}

static bool add_holder(rehearsal *self, size_t index, claim *holder)
{
    self->holders[index] = holder;
    bool yields = claim_yields(holder, self->in.now_ns);
    if (!yields && !is_willing(holder, self->in.now_ns))
        return true;
    claim *copy = add_copy(self, holder);
    if (!copy)
        return false;
    for (claim_card *card = copy->cards; card < copy->cards + copy->count; card++) {
        card->tally_bytes = yields ? 0 : sub_or_zero(card_use_bytes(card), card->movable_bytes);
        card->reported_bytes = card->bid_bytes = 0;
        card->budget_bytes = yields ? holder->floor_bytes : card->budget_bytes;
    }
    if (yields) {
        self->holders[index] = copy;
        return true;
    }
    copy->flags |= CLAIM_PARKED;
    return ARRAY_PUSH(&self->candidates, (candidate){index, holder, copy, false});
}

/* Those that have been idle longest go first, and then the busy ones from the lowest rank up. */
static int compare_candidates(const void *left, const void *right)
{
    const claim *a = ((const candidate *)left)->awake;
    const claim *b = ((const candidate *)right)->awake;
    if (a->idle_since_ns != b->idle_since_ns)
        return a->idle_since_ns - 1 < b->idle_since_ns - 1 ? -1 : 1;
    return rank_compare(&b->rank, &a->rank);
}

static bool is_parked(const rehearsal *self, const candidate *one)
{
    return self->holders[one->index] == one->parked;
}

static void set_parked(rehearsal *self, const candidate *one, bool parks)
{
    self->holders[one->index] = parks ? one->parked : one->awake;
}

static bool overruns_keep_free(const rehearsal *self, const claim_card *card)
{
    keep_free kept = keep_largest(self->in.keeps, self->in.keep_count, card->key);
    uint64_t bytes = 0;
    for (size_t i = 0; i < self->in.holder_count; i++) {
        const claim_card *held = claim_find_card(self->holders[i], card->key);
        bytes += held ? claim_held_bytes(self->holders[i], held, self->in.now_ns) : 0;
    }
    return kept.bytes && bytes > sub_or_zero(card->total_bytes, keep_set_aside_bytes(kept));
}

static void serve_keep_free(rehearsal *self)
{
    for (size_t i = 0; i < self->candidates.count; i++) {
        const candidate *one = &self->candidates.items[i];
        for (unsigned card = 0; one->awake->idle_since_ns && card < one->awake->count; card++)
            if (overruns_keep_free(self, &one->awake->cards[card]))
                set_parked(self, one, true);
    }
}

/* All that would yield to the waiter park. If it then starts, each that it can do without is let
 * off, the least willing first; if not, all are. */
static vrl_status serve_waiter(rehearsal *self, const claim *waiter)
{
    for (size_t i = 0; i < self->candidates.count; i++) {
        candidate *one = &self->candidates.items[i];
        one->is_on_trial =
            !is_parked(self, one) &&
            (one->awake->idle_since_ns || one->awake->rank.priority < waiter->rank.priority);
        if (one->is_on_trial)
            set_parked(self, one, true);
    }
    verdict result;
    vrl_status status = policy_decide(&self->in, waiter, &result);
    bool is_served = result.chosen;
    for (size_t i = self->candidates.count; i-- > 0 && status == VRL_OK;) {
        const candidate *one = &self->candidates.items[i];
        if (!one->is_on_trial)
            continue;
        set_parked(self, one, false);
        if (is_served) {
            status = policy_decide(&self->in, waiter, &result);
            set_parked(self, one, !result.chosen);
        }
    }
    return status;
}

static vrl_status rehearse(rehearsal *self, const books *in)
{
    for (size_t i = 0; i < in->holder_count; i++)
        if (!add_holder(self, i, in->holders[i]))
            return FAIL_HOST_OOM();
    if (self->candidates.count > 1)
        qsort(self->candidates.items, self->candidates.count, sizeof(candidate),
              compare_candidates);
    serve_keep_free(self);
    vrl_status status = VRL_OK;
    for (size_t i = 0, served = 0;
         i < in->waiter_count && served < MOST_WAITERS_SERVED && status == VRL_OK; i++) {
        const claim *waiter = books_open_if_awake(in, i);
        served += waiter != NULL;
        if (waiter)
            status = serve_waiter(self, waiter);
    }
    return status;
}

vrl_status policy_must_park(const books *in, const claim *holder, bool *out)
{
    *out = false;
    if (!is_willing(holder, in->now_ns) || in->waiter_count + in->keep_count == 0)
        return VRL_OK;
    rehearsal state = {.in = *in, .holders = calloc(in->holder_count, sizeof(claim *))};
    state.in.holders = state.holders;
    vrl_status status = state.holders ? rehearse(&state, in) : FAIL_HOST_OOM();
    for (size_t i = 0; i < state.candidates.count && status == VRL_OK; i++)
        *out |= state.candidates.items[i].awake == holder &&
                is_parked(&state, &state.candidates.items[i]);
    for (size_t i = 0; i < state.copies.count; i++)
        free(state.copies.items[i]);
    free(state.copies.items);
    free(state.candidates.items);
    free(state.holders);
    return status;
}
