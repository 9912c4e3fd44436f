/* Lanes: the streams that the heap knows, what is freed on them, and their claims. */
#ifndef VRL_HEAP_LANE_H
#define VRL_HEAP_LANE_H

#include "heap/heap.h"

HOT lane **lane_cache_slot(vrl_heap *heap, vrl_stream stream)
{
    return &heap->cached_lanes[(uintptr_t)stream * UINT64_C(0x9e3779b97f4a7c15) >> 58];
}

/* Finds or makes it. */
vrl_status lane_for(vrl_heap *heap, pool *owner, vrl_device *device, vrl_stream stream, lane **out);

/* Frees a block that is out of the table of live ones, behind `owner`'s stream and its uses. */
void lane_take_back(vrl_heap *heap, block *freed, lane *owner);

vrl_status lane_add_use(lane *user, block *used);

/* Frees a claim that is out of its queue. With its last, the block becomes a hole. */
void claim_resolve(vrl_heap *heap, use *claim);

/* Records an event. If that cannot be done now, the next poll does it. */
void lane_mark_soon(const vrl_heap *heap, lane *self);

vrl_status lanes_retire(vrl_heap *heap, vrl_stream stream);

/* Both ask streams how far they are. The second also frees the lanes that it has emptied. */
vrl_status lanes_resolve_claims(vrl_heap *heap);
vrl_status lanes_clear_retired(vrl_heap *heap);

/* Frees the lanes of `owner`, or all of them for NULL. */
void lanes_free(vrl_heap *heap, const pool *owner);

#endif
