/* Regions: a fixed range of addresses, backed with memory segment by segment. Pointers into a
 * region stay the same while the memory behind them comes and goes.
 *
 * Caveats:
 * - Touching a segment that is not backed is a fault in the kernel, or a crash on the host device.
 * - A release or a move waits for one stream. Order any other stream's work before it.
 * - cuIpcGetMemHandle refuses this memory. To share data with another process, copy it to a heap's
 *   block, or to a buffer from cuMemAlloc.
 * - A forked child cannot use its parent's regions: it gets VRL_E_UNSUPPORTED.
 *
 * Offsets and lengths are multiples of the segment size. Every call but vrl_region_destroy() is
 * thread-safe. Any may return VRL_E_INVALID for a bad argument, VRL_E_HOST_OOM and VRL_E_DRIVER. */
#ifndef VRAMLET_REGION_H
#define VRAMLET_REGION_H

#include <vramlet/base.h>
#include <vramlet/device.h>
#include <vramlet/ledger.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrl_region vrl_region;

typedef struct vrl_region_options {
    size_t struct_size;
    uint64_t size_bytes;    /* required; it may be far more than the device has */
    uint64_t segment_bytes; /* a multiple of the device's granularity; 0: that, usually 2 MiB */
    uint64_t limit_bytes;   /* the most that it holds; 0: the device's total, or the job's budget */
    vrl_ledger *ledger;     /* with `lease`: the memory is charged to it, within its budget */
    vrl_lease_id lease;
} vrl_region_options;

/* Reserves addresses, and takes no memory. The size is rounded up to whole segments. `device` and
 * the ledger must outlive the region; release it with vrl_region_destroy(). On failure *out is
 * NULL. VRL_E_DEVICE_OOM: no such range is free. VRL_E_NOT_FOUND: the ledger has no such lease.
 * VRL_E_UNSUPPORTED: the card cannot map memory. */
VRL_API VRL_NODISCARD vrl_status vrl_region_create(vrl_device *device,
                                                   const vrl_region_options *options,
                                                   vrl_region **out);

/* Waits for the device's work, then gives back all memory and the addresses. No other call may be
 * using `region`, and no graph may be being captured. NULL is ignored. */
VRL_API void vrl_region_destroy(vrl_region *region);

/* Neither ever changes. NULL gives NULL or 0. */
VRL_API void *vrl_region_address(const vrl_region *region);
VRL_API uint64_t vrl_region_segment_bytes(const vrl_region *region);

/* Backs those segments of the span that are not backed yet: all of them, or none. Their contents
 * are undefined. It waits only if it needs an address or memory that is still being released.
 * VRL_E_DEVICE_OOM: the limit, the lease or the device has no room. It may be tried again. */
VRL_API VRL_NODISCARD vrl_status vrl_region_back(vrl_region *region, uint64_t offset,
                                                 uint64_t bytes);

/* Gives up the backed segments of the span, without waiting. Work that is already on `stream` may
 * still use them: the memory returns with the first back, release, move or settle after that work
 * is done. The stream may be destroyed at once. VRL_E_BUSY: it is being captured. */
VRL_API VRL_NODISCARD vrl_status vrl_region_release(vrl_region *region, uint64_t offset,
                                                    uint64_t bytes, vrl_stream stream);

/* Moves a backed span, contents and all, to one that is not backed. Nothing is copied and no more
 * memory is needed. The new addresses work at once, and the old ones for the work that is already
 * on `stream`. VRL_E_BUSY: it is being captured. VRL_E_DEVICE_OOM: the driver could not map. */
VRL_API VRL_NODISCARD vrl_status vrl_region_move(vrl_region *region, uint64_t from_offset,
                                                 uint64_t to_offset, uint64_t bytes,
                                                 vrl_stream stream);

/* Completes earlier releases and moves, waiting up to `timeout_ns` or VRL_WAIT_FOREVER for their
 * streams. VRL_E_TIMEOUT: some are still pending; the others are complete. */
VRL_API VRL_NODISCARD vrl_status vrl_region_settle(vrl_region *region, uint64_t timeout_ns);

/* False also for an offset outside the region. */
VRL_API bool vrl_region_is_backed(vrl_region *region, uint64_t offset);

/* Lets kernels on `peer`, which must outlive the region, use what is backed now and later.
 * VRL_E_UNSUPPORTED: that card cannot reach this one. */
VRL_API VRL_NODISCARD vrl_status vrl_region_allow_peer(vrl_region *region, vrl_device *peer);

typedef struct vrl_region_stats {
    size_t struct_size;
    uint64_t size_bytes;
    uint64_t backed_bytes;
    uint64_t held_bytes; /* backed, or released and still waiting for its stream */
    uint64_t peak_held_bytes;
    uint64_t segment_maps; /* moves included */
    uint64_t segment_unmaps;
} vrl_region_stats;

/* Fills *out, whose `struct_size` the caller sets. */
VRL_API VRL_NODISCARD vrl_status vrl_region_read_stats(vrl_region *region, vrl_region_stats *out);

#ifdef __cplusplus
}
#endif
#endif
