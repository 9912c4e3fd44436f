/* Private pools, and the captures that they are for. */
#ifndef VRL_HEAP_POOL_H
#define VRL_HEAP_POOL_H

#include "heap/heap.h"

/* The general pool for 0. VRL_E_NOT_FOUND also for one that was released. */
vrl_status pool_find(vrl_heap *heap, vrl_pool_id id, pool **out);

static inline uint64_t pool_held_bytes(const pool *self)
{
    return self->arenas[CLASS_SMALL].held_bytes + self->arenas[CLASS_LARGE].held_bytes;
}

bool pools_any_released(const vrl_heap *heap);

/* It is private, and holds nothing. */
void pool_destroy(vrl_heap *heap, pool *self);

#endif
