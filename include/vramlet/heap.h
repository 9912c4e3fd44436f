/* The heap: a stream-ordered allocator that holds little more than is live.
 *
 * A block may be used at once on the stream that it was allocated on, and on another once that is
 * ordered after the allocation. It may be freed while work on it is still pending.
 *
 * A stream is either the caller's own, which it retires with vrl_heap_retire_stream() before it
 * destroys it, or foreign. The heap uses a foreign handle only during a call that names it as
 * foreign, so its owner may destroy it at any other time, with live blocks and pending work.
 *
 * Caveats:
 * - Blocks that a captured graph uses must come from a pool, or outlive the graph.
 * - cuIpcGetMemHandle refuses this memory. Use vrl_heap_share(), from vramlet/ipc.h.
 * - In a forked child a free does nothing, and other calls give VRL_E_UNSUPPORTED.
 * - As with CUDA's own calls, do not call it from a stream's host function.
 *
 * Every call but vrl_heap_destroy() is thread-safe, and works whichever context is current. Any
 * may return VRL_E_INVALID for a bad argument, VRL_E_HOST_OOM and VRL_E_DRIVER. A failed
 * allocation leaves every block as it was, though it may have changed which free memory is held. */
#ifndef VRAMLET_HEAP_H
#define VRAMLET_HEAP_H

#include <vramlet/base.h>
#include <vramlet/device.h>
#include <vramlet/ledger.h>

/* Every block starts at a multiple of this, and takes up a multiple of it. */
#define VRL_HEAP_ALIGNMENT 512
/* For vrl_heap_free(): the stream that the block was allocated on, even if that is gone. */
#define VRL_STREAM_OF_BLOCK ((vrl_stream)UINTPTR_MAX)
/* Room for any text that vrl_heap_summary() writes. */
#define VRL_HEAP_SUMMARY_BYTES 2048

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrl_heap vrl_heap;
/* Never 0, and never used twice in a heap. */
typedef uint64_t vrl_pool_id;

/* ---- Opening ---- */

typedef struct vrl_heap_options {
    size_t struct_size;
    uint64_t limit_bytes; /* the most that it holds; 0: the device's total, or the job's budget */
    vrl_ledger *ledger;   /* with `lease`: what it holds is charged to that, within its budget */
    vrl_lease_id lease;
} vrl_heap_options;

/* Creates an empty heap. `options` may be NULL. `device` and the ledger must outlive the heap;
 * release it with vrl_heap_destroy(). On failure *out is NULL.
 * VRL_E_NOT_FOUND: the ledger has no such lease. VRL_E_UNSUPPORTED: the card cannot map memory. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_create(vrl_device *device,
                                                 const vrl_heap_options *options, vrl_heap **out);

/* Waits for the device's work, then gives back all memory, live blocks too. No other call may be
 * using `heap`, and no graph may be being captured. NULL is ignored. */
VRL_API void vrl_heap_destroy(vrl_heap *heap);

/* The process's common heap for a card, by its index in CUDA. The adapters for PyTorch and CuPy use
 * it too. It is made on first use, and must never be destroyed. VRL_E_NO_DEVICE: no such card. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_shared(int cuda_index, vrl_heap **out);

/* The device that it was created on. NULL gives NULL. */
VRL_API vrl_device *vrl_heap_device(const vrl_heap *heap);

/* ---- Blocks ---- */

/* Allocates on `stream`. No bytes give NULL, and so does a failure. When memory is short, `stream`
 * may be made to wait for work that other streams already have. The caller itself waits only for
 * the memory of pools, or as the last thing before a refusal.
 * VRL_E_DEVICE_OOM: the message says what was asked, live, held and allowed, and who else is on
 * the card. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_alloc(vrl_heap *heap, uint64_t bytes, vrl_stream stream,
                                                void **out);

enum {
    VRL_BLOCK_FOREIGN_STREAM = 1U << 0
};

typedef struct vrl_block_request {
    size_t struct_size;
    uint64_t bytes;
    uint64_t alignment; /* a power of two, up to 1 TiB; it is never less than VRL_HEAP_ALIGNMENT */
    vrl_stream stream;
    vrl_pool_id pool; /* 0: none */
    void *address;    /* with a pool: exactly here, where a block on `stream` has been freed */
    uint64_t flags;   /* VRL_BLOCK_* */
} vrl_block_request;

/* The same, with more to say. VRL_E_NOT_FOUND: no such pool, or `address` is not free. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_alloc_with(vrl_heap *heap,
                                                     const vrl_block_request *request, void **out);

/* Frees a block behind the work that is on `stream`, and on the streams that it was marked as used
 * on. If `stream` is not the block's own, it must already be ordered after the allocation and the
 * block's uses there. It never waits. NULL is ignored.
 * VRL_E_INVALID: no live block starts there: it was freed already, or is not this heap's. */
VRL_API vrl_status vrl_heap_free(vrl_heap *heap, void *address, vrl_stream stream);

/* Says that the block is used on `stream` too, so that its free also waits for that. `device` is
 * the card that the stream belongs to, and must outlive the heap; NULL is the heap's own. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_mark_used(vrl_heap *heap, void *address,
                                                    vrl_device *device, vrl_stream stream);

/* The same for a foreign stream. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_mark_used_foreign(vrl_heap *heap, void *address,
                                                            vrl_device *device, vrl_stream stream);

/* Makes the work that `stream` gets from now on wait for the work on the block's own stream, even
 * if that is gone. If it is foreign and not `stream`, the wait is for all of the device's work so
 * far. The caller does not wait, and `stream` is not remembered. NULL is ignored.
 * VRL_E_BUSY: the streams differ, and a capture is in the way. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_order_after(vrl_heap *heap, void *address,
                                                      vrl_stream stream);

/* Ends the heap's use of `stream`, without waiting. Its blocks stay live, but get no more work on
 * it. A later stream with the same handle is a new one. For a foreign stream it only lets others
 * have its freed memory sooner. VRL_E_BUSY: it is being captured. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_retire_stream(vrl_heap *heap, vrl_stream stream);

typedef struct vrl_block_info {
    size_t struct_size;
    void *address;
    uint64_t bytes; /* as asked for */
    vrl_stream stream;
    vrl_pool_id pool;
} vrl_block_info;

/* Describes the live block that holds `address`, in *out, whose `struct_size` the caller sets. It
 * is quick for a block's start, and else looks at every block. VRL_E_NOT_FOUND: there is none. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_find(vrl_heap *heap, const void *address,
                                               vrl_block_info *out);

/* ---- Graphs ---- */

/* Makes a private pool. Until it is released, whatever it has held stays mapped where it was and
 * serves only this pool, so a graph that was captured with its blocks can be replayed. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_pool_create(vrl_heap *heap, vrl_pool_id *out_id);

/* Says that no graph of the pool will be launched again. Its live blocks stay live. The rest goes
 * back at a trim, or when the heap needs it: either first waits for the whole device, once.
 * VRL_E_NOT_FOUND: no such pool. */
VRL_API vrl_status vrl_heap_pool_release(vrl_heap *heap, vrl_pool_id id);

/* Call these around each capture: before it begins, and after it ends. They nest. In between the
 * heap queries, waits for and unmaps nothing, in any thread, and so has less to reuse. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_begin_capture(vrl_heap *heap);
VRL_API vrl_status vrl_heap_end_capture(vrl_heap *heap);

/* ---- Memory ---- */

/* Gives free memory back to the device until at most `keep_bytes` are held, or until only segments
 * with live blocks or of pools are left. It waits up to `timeout_ns`, or VRL_WAIT_FOREVER, for
 * memory that streams still use; other threads go on meanwhile. For a newly released pool it waits
 * for the whole device, however long, unless the time-out is 0: that leaves the pool for later.
 * It may leave the free memory of a stream for which another thread is growing the heap.
 * VRL_E_TIMEOUT: all but the memory in use has gone. VRL_E_BUSY: during a capture. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_trim(vrl_heap *heap, uint64_t keep_bytes,
                                               uint64_t timeout_ns);

/* Trims to what the lease's target leaves beside its other use; call it between requests. It is
 * cheap when there is nothing to do. An elastic lease lets the heap grow again as it needs to.
 * VRL_E_INVALID: the heap has no lease. VRL_E_NOT_FOUND: that has ended. Else as a trim. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_follow(vrl_heap *heap, uint64_t timeout_ns);

/* Changes the limit; 0 is as in the options. It stops growth, and gives nothing back: trim for
 * that. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_set_limit(vrl_heap *heap, uint64_t limit_bytes);

/* Moves the charge for what it holds to another lease, or with NULL and 0 to none. Each ledger must
 * outlive the heap. VRL_E_DEVICE_OOM: that lease has no room for it. VRL_E_NOT_FOUND: no such. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_set_lease(vrl_heap *heap, vrl_ledger *ledger,
                                                    vrl_lease_id lease);

/* Lets kernels on `peer`, which must outlive the heap, use every block, now and later.
 * VRL_E_UNSUPPORTED: that card cannot reach this one. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_allow_peer(vrl_heap *heap, vrl_device *peer);

/* ---- Looking in ---- */

typedef struct vrl_heap_stats {
    size_t struct_size;
    uint64_t live_bytes; /* as asked for */
    uint64_t peak_live_bytes;
    uint64_t held_bytes; /* taken from the device */
    uint64_t peak_held_bytes;
    uint64_t allowed_bytes; /* by the limit and the lease */
    uint64_t pending_bytes; /* freed, but waiting for streams that they were marked as used on */
    uint64_t pool_bytes;    /* the part of the held bytes that is in pools */
    uint64_t largest_hole_bytes;
    uint64_t live_blocks;
    /* The rest count from the heap's creation. */
    uint64_t allocations;
    uint64_t refusals; /* for want of device memory */
    uint64_t created_bytes;
    uint64_t segment_creates;
    uint64_t segment_releases;
    uint64_t segment_maps; /* also of segments that were held already */
    uint64_t segment_unmaps;
    uint64_t event_records;
    uint64_t queries; /* of streams and events */
    uint64_t stream_waits;
} vrl_heap_stats;

/* Fills *out, whose `struct_size` the caller sets. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_read_stats(vrl_heap *heap, vrl_heap_stats *out);

/* Sets both peaks to the present figures. */
VRL_API vrl_status vrl_heap_reset_peaks(vrl_heap *heap);

/* Writes the statistics for people. VRL_E_INVALID: also when `text` is too small. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_summary(vrl_heap *heap, char *text, size_t text_bytes);

/* Writes the live blocks, and then each allocation and free, to a file for `vramlet replay heap`.
 * It replaces the file. VRL_E_INVALID: a trace is being written. VRL_E_SYSTEM. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_start_trace(vrl_heap *heap, const char *path);

/* Completes the file, as vrl_heap_destroy() also does. With no trace it does nothing.
 * VRL_E_SYSTEM: a write failed, now or earlier; allocations never fail for that. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_stop_trace(vrl_heap *heap);

#ifdef __cplusplus
}
#endif
#endif
