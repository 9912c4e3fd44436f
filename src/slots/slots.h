/* Inside the slots. */
#ifndef VRL_SLOTS_SLOTS_H
#define VRL_SLOTS_SLOTS_H

#include "region/range.h"

#include <vramlet/slots.h>

#include <pthread.h>

struct vrl_slots {
    char *start;
    uint64_t count;
    uint64_t slot_bytes; /* or 0, with */
    uint64_t *offsets;   /* count + 1 of them */
    uint64_t segment_bytes;
    uint64_t full_mapped_bytes;
    range *range; /* NULL for a plain allocation */
    const char *why_plain;

    pthread_mutex_t mutex; /* guards the rest, and a cache; taken before the ledger's */
    account account;
    uint64_t mapped_bytes;
    uint64_t refused_look; /* the ledger's look at which a growth found no room */
    bool has_cache;
};

vrl_status slots_lock(vrl_slots *self);
vrl_status slots_unlock(vrl_slots *self, vrl_status status);

/* The rest need the lock. Sizes are mapped bytes. */

/* What a shrink or a growth to `bytes` would leave. */
vrl_status slots_plan_shrink(const vrl_slots *self, uint64_t bytes, uint64_t *out_bytes);
uint64_t slots_plan_growth(const vrl_slots *self, uint64_t bytes);

vrl_status slots_unmap_above(vrl_slots *self, uint64_t bytes, vrl_stream stream);
vrl_status slots_map_up_to(vrl_slots *self, uint64_t bytes);

/* Grows toward the lease's target as far as there is room, and says what size that target is. */
vrl_status slots_approach_target(vrl_slots *self, uint64_t *out_bytes);

#endif
