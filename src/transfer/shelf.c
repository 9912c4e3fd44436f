#include "transfer/shelf.h"

#include <stdlib.h>
#include <string.h>

static size_t first_ending_after(const shelf *self, const void *pointer)
{
    size_t low = 0;
    for (size_t high = self->count; low < high;) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)self->items[middle].start + self->items[middle].bytes <= (uintptr_t)pointer)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

stretch *shelf_find(const shelf *self, const void *pointer)
{
    size_t index = first_ending_after(self, pointer);
    return index < self->count && (uintptr_t)self->items[index].start <= (uintptr_t)pointer
               ? &self->items[index]
               : NULL;
}

stretch *shelf_best_fit(const shelf *self, uint64_t bytes)
{
    stretch *best = NULL;
    for (size_t i = 0; i < self->count && !(best && best->bytes == bytes); i++) {
        stretch *each = &self->items[i];
        if (each->state == STRETCH_FREE && each->bytes >= bytes &&
            (!best || each->bytes < best->bytes))
            best = each;
    }
    return best;
}

static stretch *insert(shelf *self, size_t index, stretch added)
{
    if (!ARRAY_PUSH(self, added))
        return NULL;
    memmove(&self->items[index + 1], &self->items[index], (self->count - 1 - index) * sizeof added);
    self->items[index] = added;
    return &self->items[index];
}

static void erase(shelf *self, stretch *gone)
{
    memmove(gone, gone + 1, (size_t)(&self->items[--self->count] - gone) * sizeof *gone);
}

stretch *shelf_add_slab(shelf *self, slab pinned)
{
    return insert(self, first_ending_after(self, pinned.start),
                  (stretch){.start = pinned.start, .bytes = pinned.bytes, .slab = pinned});
}

stretch *shelf_take(shelf *self, stretch *hole, uint64_t bytes)
{
    size_t index = (size_t)(hole - self->items);
    stretch rest = {.start = hole->start + bytes, .bytes = hole->bytes - bytes, .slab = hole->slab};
    if (rest.bytes && !insert(self, index + 1, rest))
        return NULL;
    self->items[index].bytes = bytes;
    self->items[index].state = STRETCH_LIVE;
    return &self->items[index];
}

static bool join_with_next(shelf *self, stretch *first)
{
    if (first + 1 == self->items + self->count || first->state != STRETCH_FREE ||
        first[1].state != STRETCH_FREE || first[1].slab.start != first->slab.start)
        return false;
    first->bytes += first[1].bytes;
    erase(self, first + 1);
    return true;
}

stretch *shelf_give(shelf *self, stretch *used)
{
    free(used->uses.items);
    *used = (stretch){.start = used->start, .bytes = used->bytes, .slab = used->slab};
    join_with_next(self, used);
    return used > self->items && join_with_next(self, used - 1) ? used - 1 : used;
}

bool shelf_remove_slab(shelf *self, slab *out)
{
    stretch *smallest = NULL;
    for (size_t i = 0; i < self->count; i++) {
        stretch *each = &self->items[i];
        if (each->state == STRETCH_FREE && each->bytes == each->slab.bytes &&
            (!smallest || each->bytes < smallest->bytes))
            smallest = each;
    }
    if (smallest) {
        *out = smallest->slab;
        erase(self, smallest);
    }
    return smallest;
}
