/* The record of a range of addresses. heap.h defines the terms. */
#ifndef VRL_HEAP_BLOCK_H
#define VRL_HEAP_BLOCK_H

#include "base/arith.h"
#include "base/invariant.h"
#include "region/range.h"

#include <vramlet/heap.h>

#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define HOT static inline __attribute__((always_inline))

typedef enum block_kind {
    BLOCK_HOLE,      /* backed and free */
    BLOCK_LIVE,      /* the caller's */
    BLOCK_PENDING,   /* freed, but other streams may still be using it */
    BLOCK_PIECE,     /* part of a block that lives in a view */
    BLOCK_GAP,       /* not backed */
    BLOCK_UNMAPPING, /* its segments are released, and it becomes a gap once they are unmapped */
    BLOCK_SENTINEL   /* the list's head, with no bytes */
} block_kind;

/* Small blocks have an arena of their own, so that they do not split the holes of large ones. */
typedef enum size_class {
    CLASS_SMALL,
    CLASS_LARGE,
    CLASS_COUNT
} size_class;
#define MAX_SMALL_BYTES MIB

typedef struct block {
    device_address start;
    uint64_t bytes;
    struct block *before;
    struct block *after;
    struct stream_cache *cache;
    uint8_t kind;
    uint8_t size_class;
    uint16_t bin;
    uint16_t slack_bytes; /* of a live block: beyond what was asked for */
    bool is_shared;       /* live, with a handle for other processes */
    struct block *next;   /* in its bin, its bucket, its view's pieces, or the spares */
    union {
        struct block **link; /* a hole or gap: what points to it in its bin */
        struct use *uses;    /* live: the other streams that it is used on */
        size_t pending_uses; /* pending: how many of those streams have not passed the free */
    };
    union {
        uint64_t tick;     /* a hole, or pending: when it was freed, on its cache's timeline */
        uint64_t trace_id; /* live */
    };
    union {
        struct view *view;         /* live or pending: the view that it is in, if not in an arena */
        struct index_entry *entry; /* a hole: in the index of its bins */
    };
} block;

static inline device_address block_end(const block *self)
{
    return self->start + self->bytes;
}

static inline uint64_t align_up(uint64_t value, uint64_t power_of_two)
{
    return (value + power_of_two - 1) & ~(power_of_two - 1);
}

static inline uint64_t align_down(uint64_t value, uint64_t power_of_two)
{
    return value & ~(power_of_two - 1);
}

#endif
