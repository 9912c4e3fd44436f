/* The memory of the driver's stream-ordered pools, served from a heap of movable segments.
 *
 * The driver's own pool remains, and holds nothing: it is the program's handle, checks and stores
 * the settings, and makes the allocation nodes of a capture. */
#ifndef VRL_MEMPOOL_MEMPOOL_H
#define VRL_MEMPOOL_MEMPOOL_H

#include "device/cuda/api.h"

#include <stdbool.h>

typedef struct mempool mempool;

/* What one allocation may add to a pool, and why it could not. */
typedef struct mempool_growth {
    /* Raises the credit by `bytes`, or returns false. It must not wait for room. */
    bool (*charge)(struct mempool_growth *self, uint64_t bytes);
    uint64_t credit_bytes;  /* charged, and not yet made into segments */
    uint64_t refused_bytes; /* the least growth that could not be charged, or 0 */
    bool is_card_short;     /* the driver refused a segment */
} mempool_growth;

/* These are thread-safe. The first two return false for a call that is the driver's to answer: one
 * in a capture, one with a bad argument, and a free of other memory. */

bool mempool_alloc(mempool *self, cu_address *address, size_t bytes, cu_stream stream,
                   mempool_growth *growth, cu_result *out_result);
bool mempool_free_async(cu_address address, cu_stream stream, cu_result *out_result);
/* As cuMemFree: the program's work on it has ended. False for other memory. */
bool mempool_free(cu_address address);

/* Whether its maximum size leaves no room for that. */
bool mempool_is_full(mempool *self, uint64_t bytes);

/* For after the driver's call has succeeded. */
void mempool_get_attribute(mempool *self, int attribute, void *value);
void mempool_set_attribute(mempool *self, int attribute, const void *value);
cu_result mempool_set_access(mempool *self, const cu_access *access, size_t count);

bool mempools_exist(void);

/* What the card's pools have released since this was last asked. */
uint64_t mempools_take_released_bytes(cu_device ordinal);

/* The caller lets one thread at a time call the rest. None waits for the card. A trim may not run
 * during a swap. */

/* NULL if only the driver can serve such a pool, or if memory ran out. */
mempool *mempool_open(cu_pool handle, const cu_pool_options *options);
/* Its allocations stay, and a later trim ends it once they have been freed. */
void mempool_close(mempool *self);

/* Releases unused memory, but leaves the pool at least `keep_bytes`. */
void mempool_trim(mempool *self, uint64_t keep_bytes);
/* The same for all of a card's, keeping nothing. */
void mempools_trim(cu_device ordinal);
/* The same for all, down to their release thresholds. It is for when the host has waited. */
void mempools_trim_to_thresholds(void);

void mempools_reset_in_child(void);

#endif
