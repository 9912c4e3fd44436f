/* Lanes, and how free memory passes between them. A hole is clean once the stream that it was
 * freed on is known to have passed that point; any lane of its pool may then have it. */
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

vrl_status lanes_retire(vrl_heap *heap, vrl_stream stream);

/* Both ask streams how far they are. The second also frees the lanes that it has emptied. */
vrl_status lanes_resolve_claims(vrl_heap *heap);
vrl_status lanes_clear_retired(vrl_heap *heap);

/* Gives `into` the clean holes of the other lanes of its pool. Only with `may_ask` are their
 * streams asked how far they are. */
vrl_status lanes_gather(vrl_heap *heap, lane *into, size_class of, bool may_ask);

/* The same from one lane, by what is known. */
void lane_take_clean(vrl_heap *heap, lane *into, lane *from, size_class of);

/* Whether one stream has had the heap to itself, for a good while, since another last asked. */
bool lanes_take_turns(vrl_heap *heap, const lane *asker);

/* Gives the quest's lane one clean hole of another that fits, if there is one. */
vrl_status lanes_lend(const quest *self, bool *out_has_lent);

/* Makes the quest's stream wait for the one that keeps the most memory from it, and takes that
 * memory. *out_is_last says that no such stream was left. */
vrl_status lanes_take_by_waiting(const quest *self, bool *out_is_last);

/* Frees the lanes of `owner`, or all of them for NULL. */
void lanes_free(vrl_heap *heap, const pool *owner);

#endif
