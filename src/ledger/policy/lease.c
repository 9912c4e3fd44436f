#include "ledger/policy/lease.h"

#include "base/arith.h"
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

lease_record *lease_new(unsigned count)
{
    lease_record *self = calloc(1, sizeof *self + count * sizeof self->cards[0]);
    if (self)
        self->count = count;
    return self;
}

lease_record *lease_copy(const lease_record *from, uint32_t cards)
{
    lease_record *self = lease_new(from->count);
    if (!self)
        return NULL;
    *self = *from;
    self->count = 0;
    for (unsigned i = 0; i < from->count; i++)
        if (cards >> i & 1)
            self->cards[self->count++] = from->cards[i];
    return self;
}

lease_record *lease_from_name(const lease_name *name, int64_t uid)
{
    lease_record *self = lease_new(name->count);
    if (!self)
        return NULL;
    self->rank = name->rank;
    self->expiry_ns = UINT64_MAX;
    self->need = name->count;
    self->uid = uid;
    self->is_damaged = true;
    for (unsigned i = 0; i < name->count; i++) {
        self->cards[i].key = name->keys[i];
        self->cards[i].min_bytes = self->cards[i].max_bytes = name->bytes;
        *(name->is_waiter ? &self->cards[i].want_bytes : &self->cards[i].charge_bytes) =
            name->bytes;
        self->cards[i].outside_bytes = VRL_MAX_BYTES;
    }
    return self;
}

bool lease_is_valid(const lease_record *self)
{
    bool is_valid = self->count <= MAX_CARDS && self->need >= 1 && self->need <= self->count &&
                    (lease_swaps(self) || (self->state == LEASE_RESIDENT && !self->idle_since_ns));
    for (const lease_card *card = self->cards; card < self->cards + self->count; card++)
        is_valid &= card->min_bytes <= card->max_bytes && card->charge_bytes <= card->max_bytes &&
                    card->want_bytes <= card->max_bytes &&
                    !(card->want_bytes && card->charge_bytes);
    return is_valid;
}

lease_name lease_name_of(const lease_record *self, bool is_waiter)
{
    lease_name name = {.rank = lease_named_rank(self),
                       .is_waiter = is_waiter,
                       .bytes = is_waiter ? VRL_MAX_BYTES : 0,
                       .count = self->count};
    for (unsigned i = 0; i < self->count; i++) {
        const lease_card *card = &self->cards[i];
        uint64_t most_bytes = max_u64(max_u64(card->charge_bytes, card->pending_bytes),
                                      lease_is_range(self)    ? card->max_bytes
                                      : !card_has_limit(card) ? card->min_bytes
                                                              : 0);
        name.bytes =
            is_waiter ? min_u64(name.bytes, card->want_bytes) : max_u64(name.bytes, most_bytes);
        name.keys[i] = card->key;
    }
    return name;
}

bool rank_is_same(const lease_rank *a, const lease_rank *b)
{
    return a->id == b->id && a->arrival_ns == b->arrival_ns;
}

lease_rank lease_named_rank(const lease_record *self)
{
    lease_rank named = self->rank;
    named.priority -= self->priority_change;
    return named;
}

void lease_set_priority(lease_record *self, int32_t priority)
{
    self->priority_change += priority - self->rank.priority;
    self->rank.priority = priority;
}

int rank_compare(const lease_rank *a, const lease_rank *b)
{
    if (a->priority != b->priority)
        return a->priority > b->priority ? -1 : 1;
    if (a->arrival_ns != b->arrival_ns)
        return a->arrival_ns < b->arrival_ns ? -1 : 1;
    return (a->id > b->id) - (a->id < b->id);
}

uint32_t card_key(const char *uuid, vrl_lease_id parent_id)
{
    return (uint32_t)hash_bytes(uuid, strlen(uuid), parent_id);
}

const lease_card *lease_find_card(const lease_record *self, uint32_t key)
{
    for (unsigned i = 0; i < self->count; i++)
        if (self->cards[i].key == key)
            return &self->cards[i];
    return NULL;
}

bool lease_shares_card(const lease_record *self, const lease_name *other)
{
    for (unsigned i = 0; i < other->count; i++)
        if (lease_find_card(self, other->keys[i]))
            return true;
    return false;
}

bool card_has_quota(const lease_card *card)
{
    return card->quota_bytes < card->capacity_bytes;
}

uint64_t card_room_bytes(const lease_card *card, uint64_t outside_bytes)
{
    return min_u64(card->capacity_bytes, sub_or_zero(card->total_bytes, outside_bytes));
}

uint64_t card_use_bytes(const lease_card *card)
{
    return min_u64(card->reported_bytes + card->counted_bytes, VRL_MAX_BYTES);
}

uint64_t card_size_bytes(const lease_card *card)
{
    return card_has_limit(card) ? card->max_bytes : card->charge_bytes;
}

bool lease_shrinks(const lease_record *self)
{
    return self->gives_way == GIVES_WAY_BY_SHRINKING;
}

bool lease_swaps(const lease_record *self)
{
    return self->gives_way >= GIVES_WAY_BY_SWAPPING;
}

bool lease_yields_when_idle(const lease_record *self)
{
    return self->gives_way >= GIVES_WAY_WHEN_IDLE;
}

bool lease_takes_turns(const lease_record *self)
{
    return self->gives_way == GIVES_WAY_IN_TURNS;
}

bool lease_is_range(const lease_record *self)
{
    const lease_card *card = &self->cards[0];
    return !lease_shrinks(self) && card->min_bytes < card->max_bytes && card_has_limit(card);
}

bool lease_leaves_card_alone(const lease_record *self, const lease_card *card)
{
    return self->flags & LEASE_ON_DEMAND && card != self->cards &&
           max_u64(card->charge_bytes, card->pending_bytes) <= ON_DEMAND_MIN_BYTES &&
           !card_use_bytes(card) && !card->swapped_bytes && !card->movable_bytes &&
           !card->implied_bytes;
}

bool lease_use_is_known(const lease_record *self)
{
    return self->flags & (LEASE_COUNTED | LEASE_REPORTS_USE);
}

bool lease_is_expired(const lease_record *self, uint64_t now_ns)
{
    return now_ns >= self->expiry_ns;
}

bool lease_has_promise(const lease_record *self, uint64_t now_ns)
{
    return !lease_is_expired(self, now_ns) && self->state == LEASE_RESIDENT;
}

bool lease_is_silent(const lease_record *self, uint64_t now_ns)
{
    return self->is_damaged || sub_or_zero(now_ns, self->heartbeat_ns) > SILENCE_NS;
}

bool lease_has_pending_charge(const lease_record *self, uint64_t now_ns)
{
    return self->cards[0].pending_bytes > 0 &&
           sub_or_zero(now_ns, self->heartbeat_ns) <= PENDING_NS;
}

bool lease_is_granted(const lease_record *self)
{
    return self->cards[0].charge_bytes > 0;
}

bool lease_has_remainder(const lease_record *self)
{
    bool has_some = self->flags & LEASE_MOVING;
    for (unsigned i = 0; i < self->count; i++)
        has_some |= self->cards[i].movable_bytes > 0;
    return has_some && self->state != LEASE_RESIDENT;
}

bool lease_is_overdue(const lease_record *self, uint64_t now_ns)
{
    if (self->gives_way == GIVES_WAY_NEVER ||
        (self->state != LEASE_RESIDENT && !lease_has_remainder(self)))
        return false;
    if (lease_swaps(self))
        return lease_is_silent(self, now_ns) || self->hindrance;
    return lease_is_silent(self, now_ns) || lease_is_expired(self, now_ns) ||
           (self->asked_since_ns && sub_or_zero(now_ns, self->asked_since_ns) > SILENCE_NS);
}

uint64_t lease_promised_bytes(const lease_record *self, const lease_card *card, uint64_t now_ns)
{
    return lease_has_promise(self, now_ns) && !lease_leaves_card_alone(self, card)
               ? max_u64(card->charge_bytes, card->implied_bytes)
               : 0;
}

uint64_t lease_held_bytes(const lease_record *self, const lease_card *card, uint64_t now_ns)
{
    return max_u64(lease_promised_bytes(self, card, now_ns), card_use_bytes(card));
}

uint64_t lease_claimed_bytes(const lease_record *self, const lease_card *card, uint64_t now_ns)
{
    return max_u64(lease_held_bytes(self, card, now_ns),
                   lease_has_pending_charge(self, now_ns) ? card->pending_bytes : 0);
}

/* The use follows a move at once, and the record only afterwards. */
uint64_t lease_whole_bytes(const lease_record *self, const lease_card *card)
{
    uint64_t bytes =
        self->flags & LEASE_MOVING ? card->fixed_bytes + card->movable_bytes : card_use_bytes(card);
    return min_u64(card->swapped_bytes + bytes, VRL_MAX_BYTES);
}

uint64_t lease_resident_bytes(const lease_record *self, const lease_card *card)
{
    uint64_t bytes = max_u64(lease_whole_bytes(self, card), card->charge_bytes);
    return max_u64(card->min_bytes, lease_is_range(self) ? min_u64(bytes, card->max_bytes) : 0);
}

void lease_set_charge(lease_record *self, unsigned card, uint64_t bytes)
{
    lease_card *changed = &self->cards[card];
    if (!lease_shrinks(self) && changed->min_bytes == changed->max_bytes)
        changed->min_bytes = changed->max_bytes = bytes;
    changed->charge_bytes = bytes;
}

void lease_drop_wake_charge(lease_record *self)
{
    for (unsigned i = 0; lease_is_range(self) && i < self->count; i++)
        self->cards[i].charge_bytes = self->cards[i].min_bytes;
}

static uint64_t add_up_inner(lease_record *const *holders, size_t count, const lease_record *job,
                             lease_card *range, uint64_t now_ns)
{
    uint32_t inner_key = card_key(range->uuid, job->rank.id);
    bool is_swapped = job->state != LEASE_RESIDENT;
    uint64_t bytes = 0;
    uint64_t direct_then = 0;
    uint64_t direct_now = is_swapped ? lease_whole_bytes(job, range) : card_use_bytes(range);
    for (size_t i = 0; i < count; i++) {
        const lease_card *inner = lease_find_card(holders[i], inner_key);
        if (!inner)
            continue;
        bytes += lease_claimed_bytes(holders[i], inner, now_ns);
        direct_now = sub_or_zero(direct_now, card_use_bytes(inner));
        direct_then = max_u64(direct_then, holders[i]->is_damaged ? 0 : inner->outside_bytes);
    }
    range->direct_bytes = max_u64(direct_now, direct_then);
    return min_u64(bytes + direct_then, range->max_bytes);
}

static uint64_t left_by_others(lease_record *const *holders, size_t count, const lease_card *own,
                               uint64_t now_ns)
{
    uint64_t bytes = own->capacity_bytes;
    for (size_t i = 0; i < count; i++) {
        const lease_card *card = lease_find_card(holders[i], own->key);
        if (card && card != own)
            bytes = sub_or_zero(bytes, lease_held_bytes(holders[i], card, now_ns));
    }
    return bytes;
}

void leases_set_implied(lease_record *const *holders, size_t count, uint64_t now_ns)
{
    bool has_inner = false;
    for (size_t i = 0; i < count; i++)
        has_inner |= holders[i]->cards[0].parent_id || holders[i]->is_damaged;
    /* Each pass carries a promise out through one more enclosing job. */
    for (unsigned pass = 0, changes = 1; changes && pass < MAX_JOB_DEPTH; pass++) {
        changes = 0;
        for (size_t i = 0; i < count; i++) {
            lease_record *each = holders[i];
            for (lease_card *card = each->cards; card < each->cards + each->count; card++) {
                uint64_t before = card->implied_bytes;
                if (!card_has_limit(card) && lease_is_granted(each))
                    card->implied_bytes = left_by_others(holders, count, card, now_ns);
                else if (lease_is_range(each))
                    card->implied_bytes =
                        add_up_inner(holders, has_inner ? count : 0, each, card, now_ns);
                changes += card->implied_bytes != before;
            }
        }
    }
}
