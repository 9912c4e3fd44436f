/* The table of segments: which physical memory exists, and where it is mapped.
 *
 * Terms
 *   segment  A piece of physical memory, created and released whole.
 *   handle   A reference to a segment that is not a mapping, as cuMemCreate gives.
 *   mapping  A range of addresses at which a segment appears.
 *   alias    A further mapping of a segment that is mapped already.
 *   export   A descriptor by which another process can share a segment.
 *   movable  Of a segment: swapping may replace its physical memory. So its owner has a stand-in
 *            for the driver's handle, and the access to each mapping is recorded.
 *
 * Invariants, which table_validate() checks
 *   1. Mappings are not empty and do not overlap.
 *   2. A mapping's segment is in the same table and lists it, and lists no other mapping.
 *   3. A segment has a handle or a mapping. With neither it is released, though an export
 *      keeps its memory alive.
 *   4. Every byte is somewhere: a segment that is not resident has its pieces saved, unless it is
 *      lost. Only a movable segment with no reason to stay is ever in that state.
 *   5. No mapping of a resident segment is suspended, and all of a swapped segment's are.
 *   6. Only a leaving mapping waits for a timeline.
 *
 * The table only keeps records. Its owner makes the driver calls, allocates and frees the records,
 * and holds the lock. A region or a heap has a table of its own (region/range.h), and the preload
 * has one for the whole process (vmm/process.h). */
#ifndef VRL_VMM_TABLE_H
#define VRL_VMM_TABLE_H

#include "base/tree.h"
#include "device/cuda/api.h"
#include "device/device.h"

#include <sys/queue.h>
#include <sys/types.h>

typedef enum segment_state {
    SEGMENT_RESIDENT,   /* its bytes are on the card */
    SEGMENT_IN_TRANSIT, /* they are on the host, but it also has memory on the card */
    SEGMENT_SWAPPED     /* they are on the host, and `memory.handle` is void */
} segment_state;

typedef struct segment {
    tree_node node; /* the major key is the value of its owner's handles, or 0 */
    device_segment memory;
    unsigned handles;
    LIST_HEAD(, mapping) mappings;

    /* The rest is zero outside the process's table. */
    cu_segment_options options;
    bool is_movable;
    bool is_internal; /* it backs cuMemAlloc, and the program did not create it */
    segment_state state;
    unsigned stays;          /* STAYS_*: why it can no longer move */
    unsigned stays_for_good; /* those of the reasons that are not pins */
    unsigned pins;
    bool is_lost;                /* it was released with no copy, since its context was dead */
    struct piece_list *pieces;   /* see swap/piece.h; NULL until a swap has looked at it */
    off_t export_tag;            /* 0 if it was never exported as a descriptor */
    struct segment *next_export; /* see exports.h */
} segment;

typedef enum mapping_state {
    MAPPING_ACTIVE,
    MAPPING_LEAVING,  /* released, but queued work may still use it */
    MAPPING_SUSPENDED /* unmapped for swapping, and to be mapped again */
} mapping_state;

typedef ARRAY(cu_access) access_list;

/* Replaces the rights of that location, or adds them. False when memory runs out. */
bool access_list_set(access_list *self, cu_access access);

typedef struct mapping {
    tree_node node;
    device_address start;
    device_address end;
    segment *segment;
    LIST_ENTRY(mapping) aliases;
    mapping_state state;

    /* While it is leaving: it may be unmapped once the timeline, if any, has passed the tick. */
    struct timeline *timeline;
    uint64_t tick;
    TAILQ_ENTRY(mapping) leaving;

    /* For a movable segment: what it takes to map it again. */
    uint64_t offset;
    access_list access;
} mapping;

/* Zero it to start. Each call but table_validate() takes logarithmic time. */
typedef struct segment_table {
    tree segments;
    tree mappings; /* by end */
    size_t record_count;
    size_t unchecked_changes;
} segment_table;

/* It gets one handle. table_find_segment() finds it by `handle`, unless that is 0. */
void table_add_segment(segment_table *self, segment *added, uint64_t handle);
void table_set_handle(segment_table *self, segment *changed, uint64_t handle);
void table_remove_segment(segment_table *self, segment *removed);

segment *table_find_segment(const segment_table *self, uint64_t handle);
/* The first one for NULL, and NULL after the last. */
segment *table_next_segment(const segment_table *self, const segment *previous);

/* The caller has set its addresses and its segment. */
void table_add_mapping(segment_table *self, mapping *added);
void table_remove_mapping(segment_table *self, mapping *removed);

/* The lowest one that overlaps the addresses, or NULL. */
mapping *table_find_mapping(const segment_table *self, device_address start, device_address end);

static inline uint64_t segment_handle(const segment *self)
{
    return self->node.key.major;
}

static inline bool segment_is_unused(const segment *self)
{
    return self->handles == 0 && LIST_EMPTY(&self->mappings);
}

/* NULL, or the invariant that does not hold. */
const char *table_validate(const segment_table *self);

/* For the end of an operation. A checked build asserts table_validate(): after each change while
 * the table is small, and then ever less often, so that the cost for each change stays bounded. */
void table_check(segment_table *self);

#endif
