/* The heap's structure. One latch guards all of it, and is taken before the ledger's lock.
 *
 *   heap -> pools -> an arena of blocks for each size class, and views that join scattered holes
 *        -> lanes: one for each pool and stream, which owns the holes that were freed on it */
#ifndef VRL_HEAP_HEAP_H
#define VRL_HEAP_HEAP_H

#include "base/latch.h"
#include "heap/bins.h"
#include "heap/records.h"

#define LANE_CACHE_SLOTS 64

/* A block's use on another lane's stream. When the block is freed, it becomes a claim there. */
typedef struct use {
    struct lane *lane;
    block *block;
    uint64_t tick;
    struct use *next;
} use;

typedef struct lane {
    vrl_stream stream;
    timeline *timeline; /* NULL in a pool's common lane, whose holes no stream is using */
    size_t users;       /* live and pending blocks, and uses */
    bool has_slow_free; /* it is retired, or a thread's own */
    struct pool *pool;
    struct lane *next;
    use *first_claim; /* oldest first */
    use *last_claim;
    uint64_t number;      /* its stream in a trace */
    uint64_t seen_tick;   /* its `now` when the latest turn began */
    uint64_t waited_turn; /* the latest allocation that waited for it */
    uint64_t trim_tick;   /* its `now` when the latest trim began */
    bins holes[CLASS_COUNT];
} lane;

typedef struct arena {
    range *range; /* NULL until its first block */
    block edge;   /* before the first block, and after the last */
    block *leaving;
    uint64_t held_bytes;
    bins gaps;
} arena;

typedef struct pool {
    vrl_pool_id id; /* 0 for the general one */
    bool is_released;
    bool is_quiet; /* the device has been idle since then */
    struct pool *next;
    struct view *views; /* oldest first */
    lane common;
    arena arenas[CLASS_COUNT];
} pool;

struct vrl_heap {
    latch latch;
    records records;
    uint64_t live_bytes;
    uint64_t peak_live_bytes;
    uint64_t allocations;
    uint64_t frees;
    struct recorder *recorder;
    account account;
    lane *cached_lanes[LANE_CACHE_SLOTS]; /* of the general pool; none while recording */

    lane *lanes;
    vrl_pool_id latest_pool_id;
    unsigned captures;
    uint64_t pending_bytes;
    uint64_t refusals;
    /* The peak before it was reset, as far as that much is still held. So a caller that resets it
     * at each step does not change how the heap behaves. */
    uint64_t earlier_peak_bytes;
    uint64_t turn; /* counts the allocations that missed */
    pool general;  /* its `next` are the private pools */
};

/* One allocation that found no hole at once. */
typedef struct quest {
    vrl_heap *heap;
    lane *lane;
    size_class size_class;
    uint64_t bytes; /* rounded */
    uint64_t alignment;
    bool may_ask;           /* no capture forbids queries, waits and unmaps */
    bool may_join_small;    /* a new view may have the small arena's segments too */
    uint64_t refused_bytes; /* the least growth that the device has refused, or UINT64_MAX */
    char *cause;            /* why it did; room for an error message */
    block *found;
} quest;

static inline arena *quest_arena(const quest *self)
{
    return &self->lane->pool->arenas[self->size_class];
}

static inline bins *quest_holes(const quest *self)
{
    return &self->lane->holes[self->size_class];
}

/* For the public calls. The second publishes the heap's figures, and returns `status`. */
vrl_status heap_lock(vrl_heap *self);
vrl_status heap_unlock(vrl_heap *self, vrl_status status);

/* What is wrong with the structure, or NULL. It takes the latch, and looks at everything. */
const char *heap_find_fault(vrl_heap *self);

#endif
