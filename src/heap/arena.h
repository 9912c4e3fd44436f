/* An arena's addresses: which are backed, and where to back more. */
#ifndef VRL_HEAP_ARENA_H
#define VRL_HEAP_ARENA_H

#include "heap/heap.h"

/* Reserves its addresses, unless it has them. */
vrl_status arena_open(vrl_heap *heap, pool *owner, size_class of);

/* It holds nothing but clean holes and gaps, and no lane will look at those again. */
void arena_close(vrl_heap *heap, arena *self);

/* Whole pages of a gap. */
typedef struct site {
    block *gap; /* NULL: there is no such place */
    device_address start;
    uint64_t bytes;
} site;

/* Where the fewest new bytes give the quest's lane a hole that fits. */
site arena_find_site(const quest *self);

/* Any place for `bytes`, or else for as much of them as one gap takes. */
site arena_find_room(arena *self, uint64_t bytes);

/* Backs the site, and gives it to the quest's lane. */
vrl_status arena_grow(const quest *self, site where, uint64_t segment_bytes);

/* The whole segments in a hole. It may be empty. */
span arena_segments_in(const block *hole);
/* Only as many of the last as make up `bytes`. */
span arena_last_segments_in(const block *hole, uint64_t bytes);

/* Releases whole segments of a hole behind the work that may still use them. They cannot be backed
 * again until arena_sweep() finds them unmapped. It needs two spare records. */
void arena_release(vrl_heap *heap, block *hole, span segments);
void arena_sweep(vrl_heap *heap, arena *self);

/* Maps whole segments of another arena's hole into the quest's, and releases them there. The hole
 * is clean, or of the quest's lane. VRL_E_DEVICE_OOM: no gap is that large. */
vrl_status arena_move_in(const quest *self, block *hole, span segments);

#endif
