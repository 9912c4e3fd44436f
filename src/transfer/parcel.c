#include "transfer/parcel.h"

#include "base/arith.h"

#include <stdlib.h>

/* One odd size would otherwise slow down all that follow it. */
#define ALIGNMENT 256

parcel *parcel_pack(const vrl_copy *copies, size_t count)
{
    parcel *self = malloc(sizeof *self + count * sizeof *self->entries);
    if (!self)
        return NULL;
    *self = (parcel){.count = count};
    for (size_t i = 0; i < count; i++) {
        self->entries[i] = (struct parcel_entry){copies[i], round_up(self->bytes, ALIGNMENT)};
        self->bytes = self->entries[i].offset + copies[i].bytes;
    }
    return self;
}

parcel_cursor parcel_stretch(const parcel *self, uint64_t start, uint64_t bytes)
{
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (self->entries[middle].offset + self->entries[middle].copy.bytes <= start)
            low = middle + 1;
        else
            high = middle;
    }
    return (parcel_cursor){.parcel = self, .index = low, .start = start, .end = start + bytes};
}

bool parcel_next(parcel_cursor *cursor, vrl_copy *out, uint64_t *out_offset)
{
    const struct parcel_entry *entry = &cursor->parcel->entries[cursor->index];
    if (cursor->index == cursor->parcel->count || entry->offset >= cursor->end)
        return false;
    cursor->index++;
    uint64_t skipped = sub_or_zero(cursor->start, entry->offset);
    *out = (vrl_copy){.to = (char *)entry->copy.to + skipped,
                      .from = (const char *)entry->copy.from + skipped,
                      .bytes = min_u64(entry->copy.bytes, cursor->end - entry->offset) - skipped};
    *out_offset = entry->offset + skipped - cursor->start;
    return true;
}
