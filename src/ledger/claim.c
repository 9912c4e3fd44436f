#include "ledger/claim.h"

#include "base/arith.h"
#include "base/hash.h"

#include <stdlib.h>
#include <string.h>

claim *claim_new(unsigned count)
{
    claim *self = calloc(1, sizeof *self + count * sizeof self->cards[0]);
    if (self)
        self->count = count;
    return self;
}

claim *claim_subset(const claim *from, uint32_t cards)
{
    claim *self = claim_new(from->count);
    if (!self)
        return NULL;
    *self = *from;
    self->count = 0;
    for (unsigned i = 0; i < from->count; i++)
        if (cards >> i & 1)
            self->cards[self->count++] = from->cards[i];
    return self;
}

claim *claim_from_name(const claim_name *name, int64_t uid)
{
    claim *self = claim_new(name->count);
    if (!self)
        return NULL;
    self->rank = name->rank;
    self->expiry_ns = UINT64_MAX;
    self->uid = uid;
    self->is_damaged = true;
    for (unsigned i = 0; i < name->count; i++) {
        self->cards[i].key = name->keys[i];
        self->cards[i].budget_bytes = name->bytes;
        self->cards[i].outside_bytes = VRL_MAX_BYTES;
    }
    return self;
}

claim_name claim_name_of(const claim *self, bool is_waiter)
{
    claim_name name = {.rank = self->rank,
                       .is_waiter = is_waiter,
                       .bytes = is_waiter ? VRL_MAX_BYTES : 0,
                       .count = self->count};
    for (unsigned i = 0; i < self->count; i++) {
        uint64_t bytes = max_u64(self->cards[i].budget_bytes, self->cards[i].bid_bytes);
        name.bytes = is_waiter ? min_u64(name.bytes, bytes) : max_u64(name.bytes, bytes);
        name.keys[i] = self->cards[i].key;
    }
    if (!is_waiter && self->flags & CLAIM_RANGED)
        name.bytes = max_u64(name.bytes, self->ceiling_bytes);
    return name;
}

int rank_compare(const claim_rank *a, const claim_rank *b)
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

const claim_card *claim_find_card(const claim *self, uint32_t key)
{
    for (unsigned i = 0; i < self->count; i++)
        if (self->cards[i].key == key)
            return &self->cards[i];
    return NULL;
}

bool claim_shares_card(const claim *self, const claim_name *other)
{
    for (unsigned i = 0; i < other->count; i++)
        if (claim_find_card(self, other->keys[i]))
            return true;
    return false;
}

bool card_has_quota(const claim_card *card)
{
    return card->quota_bytes < card->capacity_bytes;
}

uint64_t card_room_bytes(const claim_card *card, uint64_t outside_bytes)
{
    return min_u64(card->capacity_bytes, sub_or_zero(card->total_bytes, outside_bytes));
}

uint64_t card_use_bytes(const claim_card *card)
{
    return min_u64(card->reported_bytes + card->tally_bytes, VRL_MAX_BYTES);
}

bool claim_use_is_known(const claim *self)
{
    return self->flags & (CLAIM_TALLIED | CLAIM_REPORTS_USE);
}

bool claim_is_expired(const claim *self, uint64_t now_ns)
{
    return now_ns >= self->expiry_ns;
}

bool claim_has_promise(const claim *self, uint64_t now_ns)
{
    return !claim_is_expired(self, now_ns) && !(self->flags & CLAIM_PARKED);
}

bool claim_is_silent(const claim *self, uint64_t now_ns)
{
    return self->is_damaged || sub_or_zero(now_ns, self->heartbeat_ns) > SILENCE_NS;
}

bool claim_is_bidding(const claim *self, uint64_t now_ns)
{
    return self->cards[0].bid_bytes > 0 && sub_or_zero(now_ns, self->heartbeat_ns) <= BID_NS;
}

bool claim_is_granted(const claim *self)
{
    return self->cards[0].budget_bytes > 0;
}

uint64_t claim_held_bytes(const claim *self, const claim_card *card, uint64_t now_ns)
{
    return max_u64(claim_has_promise(self, now_ns) ? card->budget_bytes : 0, card_use_bytes(card));
}

uint64_t claim_charge_bytes(const claim *self, const claim_card *card, uint64_t now_ns)
{
    return max_u64(claim_held_bytes(self, card, now_ns),
                   claim_is_bidding(self, now_ns) ? card->bid_bytes : 0);
}

bool claim_yields(const claim *self, uint64_t now_ns)
{
    return self->flags & CLAIM_ELASTIC && claim_is_granted(self) &&
           !claim_is_expired(self, now_ns) && !claim_is_silent(self, now_ns) &&
           !(self->asked_since_ns && sub_or_zero(now_ns, self->asked_since_ns) > SILENCE_NS);
}

uint64_t claim_firm_bytes(const claim *self, const claim_card *card, uint64_t now_ns)
{
    return claim_yields(self, now_ns) ? self->floor_bytes : claim_charge_bytes(self, card, now_ns);
}
