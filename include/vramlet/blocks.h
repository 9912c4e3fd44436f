/* A pool of fixed-size blocks with reference counts. Any free block serves any request, so it never
 * fragments, and each block takes constant time.
 *
 * A freed block is handed out again at once: use all blocks on one stream, or order the streams.
 * A forked child gets VRL_E_UNSUPPORTED. Every call but vrl_blocks_destroy() is thread-safe, and
 * any may return VRL_E_INVALID for a bad argument. */
#ifndef VRAMLET_BLOCKS_H
#define VRAMLET_BLOCKS_H

#include <vramlet/base.h>
#include <vramlet/device.h>
#include <vramlet/ledger.h>

#define VRL_MAX_BLOCKS (UINT64_C(1) << 26)

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrl_blocks vrl_blocks;

enum {
    /* Memory is taken when blocks first need it, so taking blocks can then fail for lack of it. */
    VRL_BLOCKS_ON_DEMAND = 1U << 0
};

typedef struct vrl_blocks_options {
    size_t struct_size;
    uint64_t size_bytes;  /* required; it is rounded down to whole blocks */
    uint64_t block_bytes; /* required; they lie end to end */
    uint64_t flags;       /* VRL_BLOCKS_* */
    vrl_ledger *ledger;   /* with `lease`: the memory is charged to it */
    vrl_lease_id lease;
} vrl_blocks_options;

/* `device` and the ledger must outlive the pool. On failure *out is NULL. VRL_E_DEVICE_OOM,
 * VRL_E_HOST_OOM, VRL_E_DRIVER. VRL_E_NOT_FOUND: there is no such lease.
 * VRL_E_UNSUPPORTED: the card cannot map memory. */
VRL_API VRL_NODISCARD vrl_status vrl_blocks_create(vrl_device *device,
                                                   const vrl_blocks_options *options,
                                                   vrl_blocks **out);

/* Waits for the device's work. No other call may be using `pool`. NULL is ignored. */
VRL_API void vrl_blocks_destroy(vrl_blocks *pool);

/* Takes `count` blocks, each with one reference, or none. VRL_E_DEVICE_OOM: too few are free, or on
 * demand there is no memory for them. */
VRL_API VRL_NODISCARD vrl_status vrl_blocks_take(vrl_blocks *pool, size_t count, uint32_t *out_ids);

/* These add or drop one reference of each, or of none. A block is free once it has none.
 * VRL_E_INVALID: an id is outside the pool, or its block is free. */
VRL_API VRL_NODISCARD vrl_status vrl_blocks_share(vrl_blocks *pool, const uint32_t *ids,
                                                  size_t count);
VRL_API VRL_NODISCARD vrl_status vrl_blocks_free(vrl_blocks *pool, const uint32_t *ids,
                                                 size_t count);

/* NULL and 0 for an id outside the pool. An address never changes. */
VRL_API void *vrl_blocks_address(const vrl_blocks *pool, uint32_t id);
VRL_API uint32_t vrl_blocks_references(vrl_blocks *pool, uint32_t id);

typedef struct vrl_blocks_stats {
    size_t struct_size;
    uint64_t blocks;
    uint64_t block_bytes;
    uint64_t used_blocks;
    uint64_t peak_used_blocks;
    uint64_t shared_blocks; /* with several references */
    uint64_t held_bytes;
} vrl_blocks_stats;

/* Fills *out, whose `struct_size` the caller sets. */
VRL_API VRL_NODISCARD vrl_status vrl_blocks_read_stats(vrl_blocks *pool, vrl_blocks_stats *out);

#ifdef __cplusplus
}
#endif
#endif
