/* A heap's free memory is a cache. Under the preload of a job that may be parked, it is given back
 * before anything is copied to the host. */
#ifndef VRL_HEAP_CACHES_H
#define VRL_HEAP_CACHES_H

#include <vramlet/heap.h>

/* That preload exports a function of this name. The library may be of another release, so a change
 * to the table needs a new name. */
#define CACHE_PRELOAD_SYMBOL "vramlet_cache_calls"

typedef struct cache_preload_calls {
    /* `drop` may then be called from any thread. False when memory ran out. */
    bool (*add)(void (*drop)(void *cache), void *cache);
    /* It waits for a call of `drop` that is under way. */
    void (*remove)(void *cache);
} cache_preload_calls;

/* For the preload's own pools, which it trims by itself. */
vrl_status heap_create_unlisted(vrl_device *device, const vrl_heap_options *options,
                                vrl_heap **out);

#endif
