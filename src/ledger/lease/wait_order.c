#include "ledger/lease/wait_order.h"

/* Each watcher scans at every release, so many of them would slow the hand-over. */
#define MAX_WATCHERS 8

/* A request that swaps may pass a protected waiter, and one for a lease that exists needs only the
 * increase. */
static bool may_pass(const lease_record *leader, const lease_record *self)
{
    return self->flags & LEASE_IS_HELD ||
           (lease_swaps(self) && (leader->gives_way < self->gives_way ||
                                  leader->rank.priority != self->rank.priority)) ||
           (!card_has_limit(&self->cards[0]) && card_has_limit(&leader->cards[0]));
}

/* Whether `leader`, ranked ahead, can start whenever `self` could. */
static bool always_goes_first(const lease_record *leader, const lease_record *self)
{
    if (may_pass(leader, self) || lease_takes_turns(leader) || leader->need > self->need ||
        leader->flags & LEASE_WATCHES_DRIVER & ~self->flags ||
        self->flags & LEASE_HAS_NO_DEVICE & ~leader->flags)
        return false;
    for (const lease_card *mine = self->cards; mine < self->cards + self->count; mine++) {
        const lease_card *theirs = lease_find_card(leader, mine->key);
        if (!theirs || theirs->want_bytes > mine->want_bytes ||
            theirs->capacity_bytes < mine->capacity_bytes ||
            (card_has_quota(theirs) &&
             (leader->uid != self->uid || theirs->quota_bytes < mine->quota_bytes)))
            return false;
    }
    return true;
}

static const lease_record *read_if_awake(scan *records, size_t index)
{
    const lease_record *waiter = scan_waiter(records, index);
    return waiter && !lease_is_silent(waiter, records->now_ns) ? waiter : NULL;
}

wait_order wait_order_find(scan *records, const lease_record *self)
{
    const queue_entry *waiters = records->waiters.items;
    size_t ahead = 0;
    size_t place = 1;
    for (;
         ahead < records->waiters.count && rank_compare(&waiters[ahead].name.rank, &self->rank) < 0;
         ahead++)
        place += lease_shares_card(self, &waiters[ahead].name) &&
                 (!waiters[ahead].is_read || read_if_awake(records, ahead));
    uint64_t own_bytes = lease_name_of(self, true).bytes;
    for (size_t i = ahead; i-- > 0;) {
        const lease_name *name = &waiters[i].name;
        const lease_record *waiter = name->bytes <= own_bytes && lease_shares_card(self, name)
                                         ? read_if_awake(records, i)
                                         : NULL;
        if (waiter && always_goes_first(waiter, self))
            return (wait_order){.place = place, .leader = &waiters[i]};
    }

    /* The watchers ahead are those that are smaller than all before them. */
    size_t watchers = 0;
    uint64_t smallest = UINT64_MAX;
    for (size_t i = 0; i < ahead; i++) {
        if (lease_shares_card(self, &waiters[i].name) && waiters[i].name.bytes < smallest) {
            smallest = waiters[i].name.bytes;
            watchers++;
        }
    }
    for (size_t i = ahead; watchers >= MAX_WATCHERS && !(self->flags & LEASE_IS_HELD) && i-- > 0;)
        if (lease_shares_card(self, &waiters[i].name) && read_if_awake(records, i))
            return (wait_order){.place = place, .leader = &waiters[i], .must_poll = true};
    return (wait_order){.place = place};
}
