/* What the hooks need of the pools whose memory can move. The plain preload has none. */
#ifndef VRL_PRELOAD_MOVABLE_POOLS_H
#define VRL_PRELOAD_MOVABLE_POOLS_H

#ifdef PARKABLE

#include "driver_cache.h"

#include "mempool/mempool.h"
#include "mempool/streams.h"

/* These need the accounts locked. The first gives NULL for a pool that the driver is to serve. */
mempool *movable_pool_open(cu_pool handle, const cu_pool_options *options);
void movable_pool_close(mempool *self);
void movable_pool_trim(mempool *self, uint64_t keep_bytes);
/* Before a refusal: waits for the cuMemFreeAsync calls on cuMemAlloc's memory, without the lock. */
void deferred_frees_finish(void);

/* These need them unlocked. The first three return false for a call that is to be passed on. */
bool movable_pool_alloc(const driver_cache *pool, cu_address *address, size_t bytes,
                        cu_stream stream, cu_result *result);
bool movable_pools_free_async(cu_address address, cu_stream stream, cu_result *result);
bool movable_pools_free(cu_address address);
/* Releases what they hold above their thresholds. */
void movable_pools_after_wait(void);

#else

#define movable_pool_open(handle, options) NULL
#define movable_pool_close(self) ((void)0)
#define movable_pool_trim(self, keep_bytes) ((void)0)
#define movable_pool_alloc(pool, address, bytes, stream, result) false
#define movable_pools_free(address) false
#define movable_pools_after_wait() ((void)0)
#define movable_pools_free_async(address, stream, result) false
#define deferred_frees_finish() ((void)0)
#define mempool_suspend_context(context) ((void)0)
#define mempool_resume_context(context) ((void)0)

#endif
#endif
