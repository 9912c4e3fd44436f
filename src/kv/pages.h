/* The table of pages, the prefix index and the eviction queues. It copies nothing. kv.h defines the
 * terms.
 *
 * The prefix tree is a hash table with no lists of children. Leaves are evicted first all the same:
 * a parent has at least its child's use count and is released after it, so it expires later. */
#ifndef VRL_KV_PAGES_H
#define VRL_KV_PAGES_H

#include "kv/eviction.h"
#include "kv/id_set.h"

#include <stddef.h>

typedef enum queue_name {
    HOST_QUEUE = EVICTION_RANKS, /* the queues before it are the device's, one for each rank */
    QUEUES,
    NO_QUEUE = QUEUES
} queue_name;

/* What a page follows: an earlier page, or for a first page the salt and adapter. */
typedef struct page_parent {
    uint64_t hash;
    uint64_t parent;  /* its serial number, or the salt */
    uint64_t adapter; /* 0 unless it is first */
    bool is_first;
} page_parent;

typedef struct page {
    uint64_t hash;
    uint64_t
        serial; /* 0 until published; never reused, so an evicted page's children are unreachable */
    uint64_t parent;
    uint64_t adapter;
    uint64_t unused_since;
    uint32_t older; /* in its queue */
    uint32_t newer;
    uint32_t holders; /* sequences on the device */
    uint32_t swapped_holders;
    uint32_t host_block; /* or 0 */
    uint8_t uses;
    uint8_t queue;
    bool is_first;
} page;

/* Kept apart from the page, since an export reads nothing else. */
typedef struct page_location {
    uint32_t block; /* or 0 */
    uint32_t steps; /* the open ones that have it */
} page_location;

/* Page numbers start at QUEUES, since the first entries of `all` are the queues' list heads. */
typedef struct pages {
    uint32_t block_tokens;
    uint64_t seed;
    uint64_t latest_serial;
    page *all;
    page_location *locations;
    int32_t *tokens;
    uint32_t *page_in_block;
    uint64_t *index; /* open addressing: the hash's upper half and a page number */
    uint64_t index_mask;
    id_set free_numbers;
    id_set free_blocks;
    id_set free_host_blocks;
    uint32_t cached_blocks;
    uint32_t cached_host_blocks;
    eviction_policy eviction;
    void *memory;
    uint64_t memory_bytes;
} pages;

/* `self` must be zeroed, and gets no free device block. Call pages_close() also if memory ran out.
 */
bool pages_open(pages *self, uint32_t block_ids, uint32_t host_blocks, uint32_t block_tokens,
                bool learns, uint64_t seed);
void pages_close(pages *self);

/* Makes a page with one holder, in the lowest free block. There must be one. */
uint32_t pages_add(pages *self);
void pages_set_block(pages *self, uint32_t number, uint32_t block);
void pages_free_block(pages *self, uint32_t number);

/* Call it after any change to a page's holders or blocks. It frees what is no longer needed, and
 * puts the page in the right eviction queue. */
void pages_update(pages *self, uint32_t number);

/* A sequence on the device takes a page that it has found. */
void pages_reuse(pages *self, uint32_t number);

/* The next page to evict from each tier. There must be one. The first removes it from its queue,
 * and the caller then calls pages_free_block() and pages_update(). */
uint32_t pages_take_victim(pages *self);
uint32_t pages_host_victim(const pages *self);

page_parent pages_root(const pages *self, uint64_t salt, uint64_t adapter);
page_parent pages_after(const pages *self, uint32_t number);
uint64_t pages_hash(const pages *self, uint64_t earlier_hash, const int32_t *tokens);
/* 0 if there is none. */
uint32_t pages_find(const pages *self, const page_parent *after, uint64_t hash,
                    const int32_t *tokens);
/* `max_uses` is the parent's use count, which a child may not pass. */
void pages_publish(pages *self, uint32_t number, const page_parent *after, uint64_t hash,
                   const int32_t *tokens, unsigned max_uses);

/* Left to itself, GCC finds that a call has no effect, and drops it. */
__attribute__((always_inline)) static inline void pages_prefetch(const pages *self, uint64_t hash)
{
    __builtin_prefetch(&self->index[hash >> 32 & self->index_mask]);
    if (self->eviction.ghosts)
        __builtin_prefetch(eviction_ghost_line(&self->eviction, hash));
}

static inline int32_t *pages_tokens(const pages *self, uint32_t number)
{
    return self->tokens + (size_t)number * self->block_tokens;
}

#endif
