/* The part of the policy that spares most waiters from waking at every release. */
#include "ledger/policy.h"

/* Each watcher scans at every release, so many of them would slow the hand-over. */
#define MAX_WATCHERS 8

/* Whether `leader`, ranked ahead, can start whenever `self` could. */
static bool always_goes_first(const claim *leader, const claim *self)
{
    if (leader->need > self->need || leader->flags & CLAIM_WATCHES_DRIVER & ~self->flags ||
        self->flags & CLAIM_HAS_NO_DEVICE & ~leader->flags)
        return false;
    for (const claim_card *mine = self->cards; mine < self->cards + self->count; mine++) {
        const claim_card *theirs = claim_find_card(leader, mine->key);
        if (!theirs || theirs->budget_bytes > mine->budget_bytes ||
            theirs->capacity_bytes < mine->capacity_bytes ||
            (card_has_quota(theirs) &&
             (leader->uid != self->uid || theirs->quota_bytes < mine->quota_bytes)))
            return false;
    }
    return true;
}

lookout policy_lookout(const books *in, const claim *self)
{
    size_t ahead = books_count_ahead(in, self);
    uint64_t own_bytes = claim_name_of(self, true).bytes;
    for (size_t i = ahead; i-- > 0;) {
        const claim_name *name = &in->waiters[i].name;
        const claim *waiter = name->bytes <= own_bytes && claim_shares_card(self, name)
                                  ? books_open_if_awake(in, i)
                                  : NULL;
        if (waiter && always_goes_first(waiter, self))
            return (lookout){.leader = &in->waiters[i]};
    }

    /* The watchers ahead are those that are smaller than all before them. */
    size_t watchers = 0;
    uint64_t smallest = UINT64_MAX;
    for (size_t i = 0; i < ahead; i++) {
        if (claim_shares_card(self, &in->waiters[i].name) && in->waiters[i].name.bytes < smallest) {
            smallest = in->waiters[i].name.bytes;
            watchers++;
        }
    }
    for (size_t i = ahead; watchers >= MAX_WATCHERS && i-- > 0;)
        if (claim_shares_card(self, &in->waiters[i].name) && books_open_if_awake(in, i))
            return (lookout){.leader = &in->waiters[i], .must_poll = true};
    return (lookout){0};
}
