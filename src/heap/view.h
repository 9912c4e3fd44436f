/* A view maps the segments of scattered holes a second time, side by side, for one large block.
 * The arena's own mappings stay, so its layout depends only on the order of calls. A view is kept
 * when its block is freed: a workload that repeats finds the same holes free at the same point,
 * and then calls the driver no more. Moving the segments would take fewer maps, but would change
 * the layout each time. They do move to the small blocks and to private pools, but never back. */
#ifndef VRL_HEAP_VIEW_H
#define VRL_HEAP_VIEW_H

#include "heap/heap.h"

typedef struct view {
    range *range;
    device_address start;
    uint64_t bytes;
    block *occupant;
    block *pieces; /* what the occupant takes up in the arenas; NULL while there is none */
    /* Where and when it was last freed. */
    timeline *timeline;
    uint64_t tick;
    uint64_t used_at_miss;
    bool is_cut; /* only the occupant's segments are still mapped, so it ends with that block */
    struct view *next;
    size_t extent_count;
    span extents[]; /* in the pool's arenas */
} view;

/* Sets self->found if the cache's holes leave room in one of its pool's views. With an address
 * other than 0, only exactly there. */
vrl_status views_reuse(alloc_search *self, device_address address);

/* How many more free bytes the cache needs before a view can serve the search. */
vrl_status view_count_missing(const alloc_search *self, uint64_t *out_bytes);

/* Makes one if nothing is missing, and sets self->found. */
vrl_status view_make(alloc_search *self);

/* Turns the block's pieces into holes of `owner`. */
void view_free_block(vrl_heap *heap, block *freed, stream_cache *owner, uint64_t tick);

/* Unmaps from the views every segment that no occupant uses, so that the arenas can release them.
 */
void views_release_unused(pool *owner);

/* Only frees host memory, for a heap that is ending. */
void views_free(pool *owner);

#endif
