#include "slots/seating.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdlib.h>
#include <string.h>

/* A heat is a count above a time, so that one comparison orders by both. */
#define TIME_BITS 36
#define TIME_MASK ((UINT64_C(1) << TIME_BITS) - 1)
#define MOST_COUNTED (UINT64_MAX >> TIME_BITS)
/* All counts are halved after this many uses for each entry, so that a new topic can take over. */
#define USES_PER_HALVING 32

vrl_status seating_open(seating *self, const vrl_slots *slots, uint32_t entry_count)
{
    uint64_t slot_count = vrl_slots_within(slots, UINT64_MAX);
    *self = (seating){.slots = slots,
                      .entries = calloc(entry_count, sizeof(entry)),
                      .entry_count = entry_count,
                      .sitters = calloc(slot_count, sizeof(uint32_t)),
                      .movers = calloc(entry_count, sizeof(contender)),
                      .places = calloc(slot_count, sizeof(contender))};
    if (!self->entries || !self->sitters || !self->movers || !self->places) {
        seating_close(self);
        return FAIL_HOST_OOM();
    }
    for (uint32_t i = 0; i < entry_count; i++)
        self->entries[i].slot = NOBODY;
    for (uint64_t i = 0; i < slot_count; i++)
        self->sitters[i] = NOBODY;
    return VRL_OK;
}

void seating_close(seating *self)
{
    free(self->entries);
    free(self->sitters);
    free(self->movers);
    free(self->places);
}

uint64_t seating_slot_bytes(const seating *self, uint32_t slot)
{
    return vrl_slots_bytes_of(self->slots, slot + UINT64_C(1)) -
           vrl_slots_bytes_of(self->slots, slot);
}

static uint64_t count_of(uint64_t heat)
{
    return heat >> TIME_BITS;
}

void seating_count_use(seating *self, entry *used)
{
    if (++self->uses % (USES_PER_HALVING * (uint64_t)self->entry_count) == 0)
        for (entry *each = self->entries; each < self->entries + self->entry_count; each++)
            each->heat = count_of(each->heat) / 2 << TIME_BITS | (each->heat & TIME_MASK);
    used->heat =
        min_u64(count_of(used->heat) + 1, MOST_COUNTED) << TIME_BITS | (self->uses & TIME_MASK);
}

void seating_seat(seating *self, entry *who, uint32_t slot)
{
    self->sitters[slot] = (uint32_t)(who - self->entries);
    self->seated++;
    self->seated_bytes += who->bytes;
    who->slot = slot;
    who->was_dropped = false;
}

void seating_unseat(seating *self, entry *who)
{
    self->sitters[who->slot] = NOBODY;
    self->seated--;
    self->seated_bytes -= who->bytes;
    self->first_free = (uint32_t)min_u64(self->first_free, who->slot);
    who->slot = NOBODY;
}

uint32_t seating_choose(seating *self, const entry *who, bool only_over_colder)
{
    while (self->first_free < self->usable && self->sitters[self->first_free] != NOBODY)
        self->first_free++;
    uint32_t best = NOBODY;
    uint64_t best_bytes = UINT64_MAX;
    for (uint32_t slot = self->first_free; slot < self->usable && best_bytes != who->bytes;
         slot++) {
        uint64_t bytes = self->sitters[slot] == NOBODY ? seating_slot_bytes(self, slot) : 0;
        if (bytes >= who->bytes && bytes < best_bytes) {
            best = slot;
            best_bytes = bytes;
        }
    }
    if (best != NOBODY)
        return best;
    /* The use that is being served does not count, or any entry would beat its equal. */
    uint64_t coldest = only_over_colder ? (count_of(who->heat) - 1) << TIME_BITS : UINT64_MAX;
    for (uint32_t slot = 0; slot < self->usable; slot++) {
        const entry *sitter =
            self->sitters[slot] == NOBODY ? NULL : &self->entries[self->sitters[slot]];
        if (sitter && sitter->heat < coldest && !sitter->users &&
            seating_slot_bytes(self, slot) >= who->bytes) {
            best = slot;
            coldest = sitter->heat;
        }
    }
    return best;
}

uint32_t seating_busy_end(const seating *self, uint32_t end)
{
    while (end &&
           (self->sitters[end - 1] == NOBODY || !self->entries[self->sitters[end - 1]].users))
        end--;
    return end;
}

static int coldest_and_smallest_first(const void *left, const void *right)
{
    const contender *a = left;
    const contender *b = right;
    if (a->heat != b->heat)
        return a->heat < b->heat ? -1 : 1;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static size_t list_places(seating *self, bool also_taken_ones)
{
    size_t count = 0;
    for (uint32_t slot = 0; slot < self->usable; slot++) {
        const entry *sitter =
            self->sitters[slot] == NOBODY ? NULL : &self->entries[self->sitters[slot]];
        if (!sitter || (also_taken_ones && !sitter->users))
            self->places[count++] =
                (contender){sitter ? sitter->heat : 0, seating_slot_bytes(self, slot), slot};
    }
    qsort(self->places, count, sizeof(contender), coldest_and_smallest_first);
    return count;
}

static void match(seating *self, size_t mover_count, bool may_evict, seating_visitor visit,
                  void *context)
{
    if (!mover_count)
        return;
    qsort(self->movers, mover_count, sizeof(contender), coldest_and_smallest_first);
    contender *end = self->places + list_places(self, may_evict);
    contender *first = self->places;
    while (mover_count-- > 0 && first < end) {
        const contender *mover = &self->movers[mover_count];
        contender *place = first;
        while (place < end && place->heat < mover->heat && place->bytes < mover->bytes)
            place++;
        if (place == end || place->heat >= mover->heat)
            continue;
        place->bytes = 0; /* taken */
        visit(context, &self->entries[mover->index], place->index);
        while (first < end && !first->bytes)
            first++;
    }
}

void seating_match_stranded(seating *self, seating_visitor visit, void *context)
{
    size_t count = 0;
    for (uint32_t i = 0; i < self->entry_count; i++) {
        const entry *each = &self->entries[i];
        if (each->slot != NOBODY && each->slot >= self->usable && !each->users)
            self->movers[count++] = (contender){each->heat, each->bytes, i};
    }
    match(self, count, true, visit, context);
}

void seating_match_dropped(seating *self, seating_visitor visit, void *context)
{
    size_t count = 0;
    for (uint32_t i = 0; i < self->entry_count; i++)
        if (self->entries[i].was_dropped)
            self->movers[count++] = (contender){self->entries[i].heat, self->entries[i].bytes, i};
    match(self, count, false, visit, context);
}
