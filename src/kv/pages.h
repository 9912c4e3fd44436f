/* A page is one block's worth of tokens, wherever its bytes are. Sequences hold pages, so a block
 * can move without their knowing. This is arithmetic: it copies nothing. */
#ifndef VRL_KV_PAGES_H
#define VRL_KV_PAGES_H

#include "kv/tenure.h"
#include "kv/vacancy.h"

#include <stddef.h>

typedef enum queue_name {
    HOST_QUEUE = TENURE_RANKS, /* the lower numbers are the device's, by rank */
    QUEUES,
    NO_QUEUE = QUEUES
} queue_name;

/* What a page follows: an earlier page, or for a first one the namespace. */
typedef struct lineage {
    uint64_t hash;
    uint64_t parent;  /* its serial number, or the salt */
    uint64_t adapter; /* 0 unless it is first */
    bool is_first;
} lineage;

typedef struct page {
    uint64_t hash;
    uint64_t serial; /* never used again, so a page whose parent has gone cannot be reached; 0 if it
                        cannot be found */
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

/* Apart from the rest, since an export reads nothing else. */
typedef struct seat {
    uint32_t block; /* or 0 */
    uint32_t steps; /* the open ones that have it */
} seat;

/* Page numbers start after QUEUES, since the first few are the queues' own ends. */
typedef struct pages {
    uint32_t block_tokens;
    uint64_t seed;
    uint64_t latest_serial;
    page *all;
    seat *seats;
    int32_t *tokens;
    uint32_t *page_in_block;
    uint64_t *index; /* open addressing: the hash's upper half and a page number */
    uint64_t index_mask;
    vacancy numbers;
    vacancy blocks;
    vacancy host_blocks;
    uint32_t cached_blocks;
    uint32_t cached_host_blocks;
    tenure tenure;
    void *memory;
    uint64_t memory_bytes;
} pages;

/* For zeroed ones, which have no free block yet. Call pages_close() also if memory ran out. */
bool pages_open(pages *self, uint32_t block_ids, uint32_t host_blocks, uint32_t block_tokens,
                bool learns, uint64_t seed);
void pages_close(pages *self);

/* With one holder, in the lowest free block. There must be one. */
uint32_t pages_add(pages *self);
void pages_seat(pages *self, uint32_t number, uint32_t block);
void pages_unseat(pages *self, uint32_t number);

/* Call it after any change to a page's holders or places. It frees what nothing needs any more, and
 * queues what could be evicted. */
void pages_settle(pages *self, uint32_t number);

/* A sequence on the device takes a page that it has found. */
void pages_reuse(pages *self, uint32_t number);

/* The next to be evicted from each tier. There must be one. The first leaves its queue, and the
 * caller unseats and settles it. */
uint32_t pages_take_victim(pages *self);
uint32_t pages_host_victim(const pages *self);

lineage pages_root(const pages *self, uint64_t salt, uint64_t adapter);
lineage pages_after(const pages *self, uint32_t number);
uint64_t pages_hash(const pages *self, uint64_t earlier_hash, const int32_t *tokens);
/* 0 if there is none. */
uint32_t pages_find(const pages *self, const lineage *after, uint64_t hash, const int32_t *tokens);
/* `most_uses` are its parent's. */
void pages_publish(pages *self, uint32_t number, const lineage *after, uint64_t hash,
                   const int32_t *tokens, unsigned most_uses);

/* Left to itself, GCC finds that a call has no effect, and drops it. */
__attribute__((always_inline)) static inline void pages_prefetch(const pages *self, uint64_t hash)
{
    __builtin_prefetch(&self->index[hash >> 32 & self->index_mask]);
    if (self->tenure.ghosts)
        __builtin_prefetch(tenure_line(&self->tenure, hash));
}

static inline int32_t *pages_tokens(const pages *self, uint32_t number)
{
    return self->tokens + (size_t)number * self->block_tokens;
}

#endif
