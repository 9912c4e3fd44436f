/* Stream-ordered allocation from the driver's pools. */
#ifndef VRL_PRELOAD_POOLS_H
#define VRL_PRELOAD_POOLS_H

#include "driver_cache.h"

/* `pool` may be NULL, for the current one of `device`. NULL if it is not charged. It needs the
 * accounts unlocked. */
driver_cache *pools_look_up(cu_pool pool, cu_device device);

/* Waits for the frees that are queued, and releases the pools' memory that is then unused.
 * It is the last thing tried before a refusal, and needs the accounts unlocked. */
void pools_reclaim(const account *owner, cu_stream stream);

#endif
