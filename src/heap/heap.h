/* The heap's structure, and the terms that all of src/heap uses.
 *
 *   heap -> pools -> an arena of blocks for each size class, and views
 *        -> stream caches, one for each pool and stream
 *
 * pool          The general pool, or a private one for a graph. Each has its own addresses.
 * arena         A pool's reserved addresses for one size class, divided into blocks.
 * segment       A piece of physical memory. It is mapped and unmapped whole.
 * hole          A free block that has memory behind it.
 * gap           A free block that has none.
 * stream cache  The holes that were freed on one stream, which that stream may reuse at once.
 * tick          A sequence number on a stream's timeline. Each free takes the next one.
 * idle hole     One whose stream is known to have passed its tick, so any stream may reuse it.
 * common cache  A pool's cache with no stream. All of its holes are idle.
 * use           A note that a block is also used on another stream. Once the block is freed, the
 *               use is pending until that stream has passed the free.
 * view          A second mapping of several holes' segments, side by side, for one large block.
 * miss          An allocation that takes the slow path.
 * grower        The one miss that is creating segments, which it does without the lock.
 *
 * Invariants, which check.c verifies:
 * - An arena's blocks tile its addresses, in a list by address. Two neighbours are never both gaps,
 *   nor both holes of one cache.
 * - Each hole is in its cache's bins, each gap in its arena's, and each live block in the table.
 * - A gap has no segment. Any other block is fully mapped, unless it is being unmapped.
 * - A view's occupant is as large as the pieces that it takes up in the arenas.
 * - No gap of the grower's arena changes.
 * - The counts of live, pending and held bytes equal the sums over the blocks.
 *
 * One lock guards all of it, and is taken before the ledger's lock.
 *
 * alloc.c is the usual case: one spinlock, one hash lookup and a few list changes. On a miss,
 * slow_path.c tries its remedies from the cheapest up. Each optional scan has a budget of steps,
 * which is lifted before a wait or a refusal. */
#ifndef VRL_HEAP_HEAP_H
#define VRL_HEAP_HEAP_H

#include "base/spinlock.h"
#include "heap/bins.h"
#include "heap/records.h"

#define STREAM_LOOKUP_SLOTS 64

/* In its block's list while that is live, then in its cache's queue of pending uses. */
typedef struct use {
    struct stream_cache *cache;
    block *block;
    uint64_t tick;
    struct use *next;
} use;

typedef struct stream_cache {
    vrl_stream stream;
    timeline *timeline; /* NULL in a common cache */
    size_t users;       /* references to it from live blocks, pending blocks and uses */
    bool has_slow_free; /* its stream is retired, or is a per-thread stream */
    struct pool *pool;
    struct stream_cache *next;
    use *first_pending; /* oldest first */
    use *last_pending;
    uint64_t number;         /* its stream in a trace */
    uint64_t seen_tick;      /* its timeline's `now` when the active stream last changed */
    uint64_t waited_at_miss; /* the latest miss that waited for its stream */
    uint64_t trim_tick;      /* its timeline's `now` when the latest trim began */
    /* Only for a foreign stream. */
    uint64_t stream_id;
    bool is_replaced;   /* the driver has given its handle to a new stream */
    bool is_dormant;    /* no call has passed it since it was fenced, retired or replaced */
    bool was_capturing; /* at its latest call, and with no vrl_heap_begin_capture() */
    bins holes[CLASS_COUNT];
} stream_cache;

typedef struct arena {
    range *range;   /* NULL until its first block */
    block sentinel; /* before the first block, and after the last */
    block *unmapping;
    uint64_t held_bytes;
    bins gaps;
} arena;

typedef struct pool {
    vrl_pool_id id; /* 0 for the general one */
    bool is_released;
    bool is_synchronized; /* the device has been waited for since the release */
    unsigned
        searches; /* under way, and perhaps without the lock; they keep it from being destroyed */
    struct pool *next;
    struct view *views; /* oldest first */
    stream_cache common;
    arena arenas[CLASS_COUNT];
} pool;

struct vrl_heap {
    spinlock lock;
    records records;
    uint64_t live_bytes;
    uint64_t peak_live_bytes;
    uint64_t allocations;
    uint64_t frees;
    struct recorder *recorder;
    account account;
    stream_cache
        *stream_lookup[STREAM_LOOKUP_SLOTS]; /* of the general pool; none while recording */

    stream_cache *caches;
    vrl_pool_id latest_pool_id;
    unsigned captures;
    uint64_t pending_bytes;
    uint64_t refusals;
    /* The peak before the last reset, capped at what is still held. The growth policy uses it, so
     * that resetting the statistics does not change how the heap behaves. */
    uint64_t earlier_peak_bytes;
    uint64_t max_segment_bytes; /* 0: it goes by the peak */
    uint64_t misses;            /* so far; it also serves as a clock for views */
    int64_t scanned;            /* holes and gaps that were looked at one by one */
    pool general;               /* the private pools follow it, by `next` */

    const struct alloc_search *grower;         /* or NULL */
    uint64_t growing_bytes;                    /* charged to the account for the grower */
    const struct cache_preload_calls *preload; /* it has the heap in its list; or NULL */
    pthread_mutex_t growth_mutex; /* the grower holds it, so that other misses can wait for it */
};

/* What is held, without the segments that are still being created. */
static inline uint64_t heap_held_bytes(const vrl_heap *self)
{
    return self->account.held_bytes - self->growing_bytes;
}

/* Scanning all holes or gaps at each miss would take quadratic time. So optional scans are made
 * only while they average at most this many steps for each allocation and free. */
#define SCAN_STEPS_PER_CALL 2
#define SPARE_SCAN_STEPS 16384

static inline bool heap_may_scan(const vrl_heap *self)
{
    return self->scanned <=
           SPARE_SCAN_STEPS + SCAN_STEPS_PER_CALL * (int64_t)(self->allocations + self->frees);
}

/* Refills the budget for scans, for a caller that must not overlook any free memory. */
static inline void heap_allow_scans(vrl_heap *self)
{
    self->scanned = -16 * (int64_t)self->records.count;
}

/* The state of one allocation on the slow path. */
typedef struct alloc_search {
    vrl_heap *heap;
    stream_cache *cache;
    size_class size_class;
    uint64_t bytes; /* rounded */
    uint64_t alignment;
    bool may_query;       /* no capture forbids queries, waits and unmaps */
    bool is_thorough;     /* it is about to wait or be refused, so no search is cut short */
    bool may_join_small;  /* a new view may have the small arena's segments too */
    bool has_grown;       /* it has added segments, so other caches may no longer take its holes */
    bool is_stream_named; /* its timeline's `is_named`, while it is without the lock */
    uint64_t refused_bytes; /* the least growth that the device has refused, or UINT64_MAX */
    char *cause;            /* the refusal's message; it has ERROR_MESSAGE_BYTES */
    block *found;
} alloc_search;

static inline arena *search_arena(const alloc_search *self)
{
    return &self->cache->pool->arenas[self->size_class];
}

static inline bins *search_holes(const alloc_search *self)
{
    return &self->cache->holes[self->size_class];
}

/* Whether the cache's holes are kept for the grower. Otherwise a thread that trims or borrows all
 * the time could take each part of a block while the next is created, for ever. */
static inline bool heap_keeps_holes_of(const vrl_heap *self, const stream_cache *cache)
{
    return self->grower && self->grower->has_grown && self->grower->cache == cache;
}

/* For the public calls. Unlocking publishes the heap's figures, and returns `status`. */
vrl_status heap_lock(vrl_heap *self);
vrl_status heap_unlock(vrl_heap *self, vrl_status status);

/* The first invariant that is broken, or NULL. It takes the lock, and looks at everything. */
const char *heap_find_fault(vrl_heap *self);

/* For CHECK_INVARIANT after an allocation or a free, with the lock. It looks at everything only
 * once in as many calls as there are records, so that its average cost is constant. */
bool heap_passes_periodic_check(const vrl_heap *self);

#endif
