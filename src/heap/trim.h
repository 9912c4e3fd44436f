/* Giving memory back. None of these may be called during a capture. */
#ifndef VRL_HEAP_TRIM_H
#define VRL_HEAP_TRIM_H

#include "heap/heap.h"

/* Catches up with the streams, without waiting: claims, retired lanes and released mappings. */
vrl_status heap_tidy(vrl_heap *heap);

/* Whether memory is held that no arena has any more. */
bool heap_has_leaving_memory(const vrl_heap *heap);

/* Gives back the free memory of released pools. It waits for the device if one is new. */
vrl_status heap_reclaim_pools(vrl_heap *heap);

#endif
