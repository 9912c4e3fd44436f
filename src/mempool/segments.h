/* A card as one pool's heap sees it: its segments are movable ones in the process's table. */
#ifndef VRL_MEMPOOL_SEGMENTS_H
#define VRL_MEMPOOL_SEGMENTS_H

#include "heap/heap.h"
#include "mempool/mempool.h"
#include "vmm/table.h"

/* The driver's own pools grow by this, and round their maximum size up to it. */
#define MEMPOOL_STEP_BYTES (32 * MIB)

typedef struct mempool_device {
    vrl_device base;
    cu_segment_options options;
    vrl_heap *heap;
    access_list access; /* the heap's lock guards it */
    _Atomic uint64_t largest_segment_bytes;
} mempool_device;

/* With an empty heap. `max_bytes` may be 0. False if the card cannot map memory, or memory ran out.
 */
bool mempool_device_open(mempool_device *self, cu_device ordinal, uint64_t max_bytes);
void mempool_device_close(mempool_device *self);

/* On a foreign stream. Each growth is charged whole, before its first segment is created. */
vrl_status mempool_device_alloc(mempool_device *self, uint64_t bytes, vrl_stream key,
                                mempool_growth *growth, void **out);

/* For all of its memory, now and later. */
cu_result mempool_device_set_access(mempool_device *self, cu_access access);

#endif
