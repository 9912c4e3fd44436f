/* A paged KV cache: sequences of blocks, shared prefixes, a host tier, and elastic memory.
 *
 * Its memory is [layer][block][token][K,V][head][dim]. Block 0 is zero, and pads block tables.
 *
 * Caveats:
 * - It copies, clears and swaps in the order of one stream. Launch the kernels that use it there,
 * and put a token's writes on it before you commit, fork or swap that token.
 * - Block ids change when it shrinks, swaps or finds a duplicate. Export the tables for each step.
 * - Calls that may copy return VRL_E_BUSY while the stream is being captured. Addresses never
 * change, so a graph that reads the tables from device memory can be replayed.
 * - A forked child gets VRL_E_UNSUPPORTED.
 *
 * Every call but vrl_kv_destroy() is thread-safe. One that fails changes no sequence, though it may
 * have evicted unused prefixes. Any may return VRL_E_INVALID for a bad argument, VRL_E_NOT_FOUND
 * for a sequence or step that is not there, VRL_E_HOST_OOM and VRL_E_DRIVER. */
#ifndef VRAMLET_KV_H
#define VRAMLET_KV_H

#include <vramlet/base.h>
#include <vramlet/blocks.h>
#include <vramlet/device.h>
#include <vramlet/ledger.h>
#include <vramlet/transfer.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct vrl_kv vrl_kv;
/* Neither is ever 0, and one that has ended is not taken for another. */
typedef uint64_t vrl_sequence;
typedef uint64_t vrl_step;

enum {
    /* Evicts the least recently used. The default also remembers how often evicted blocks were
     * used, and learns how long each kind is worth keeping. */
    VRL_KV_LRU = 1U << 0,
    /* It starts with the least memory that it can, and grows when it is told to. */
    VRL_KV_START_SMALL = 1U << 1,
    /* By default a partly filled block is zeroed first, since a kernel that masks by multiplying
     * would make NaN of what was left there. This is for kernels that never read past the end. */
    VRL_KV_NO_CLEARING = 1U << 2
};

typedef struct vrl_kv_options {
    size_t struct_size;
    uint32_t layers; /* these four are required */
    uint32_t heads;  /* of keys and values */
    uint32_t head_size;
    uint32_t element_bytes;
    uint32_t block_tokens; /* 0: 16 */
    uint32_t flags;        /* VRL_KV_* */
    uint64_t blocks;       /* its full size, without block 0; or */
    uint64_t size_bytes;   /* as many as fit in this */
    uint64_t host_bytes;   /* pinned for the host tier; 0: none */
    vrl_copier *copier;    /* optional: its workers pin the host tier faster */
    vrl_stream stream;     /* not VRL_STREAM_PER_THREAD */
    vrl_ledger *ledger;    /* with `lease`: the memory is charged to it */
    vrl_lease_id lease;
    uint64_t hash_seed; /* 0: at random. Another value makes hit rates repeat exactly. */
} vrl_kv_options;

/* All that the options name must outlive it. It has at most VRL_MAX_BLOCKS in each tier, and fewer
 * than 2^31 tokens on the device. On failure *out is NULL. VRL_E_DEVICE_OOM: the lease or the
 * device has no room. VRL_E_UNSUPPORTED: the card cannot map memory. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_create(vrl_device *device, const vrl_kv_options *options,
                                               vrl_kv **out);

/* Waits for the device's work. No other call may be using `kv`. NULL is ignored. */
VRL_API void vrl_kv_destroy(vrl_kv *kv);

/* It never changes. Strides are in bytes. */
typedef struct vrl_kv_layout {
    size_t struct_size;
    void *address;
    uint64_t layer_stride;
    uint64_t block_stride;
    uint64_t token_stride;
    uint64_t value_offset; /* from a token's keys to its values */
    uint64_t head_stride;
    uint64_t block_ids; /* at the full size, with block 0 */
    uint64_t block_tokens;
    uint64_t step_bytes; /* it resizes by this */
} vrl_kv_layout;

/* Fills *out, whose `struct_size` the caller sets. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_read_layout(vrl_kv *kv, vrl_kv_layout *out);

/* ---- Sequences ---- */

typedef struct vrl_kv_prompt {
    size_t struct_size;
    const int32_t *tokens; /* leave out the last one, since the model must run on something */
    uint64_t count;
    /* Blocks are shared only between sequences that have both the same. */
    uint64_t salt;
    uint64_t adapter;
} vrl_kv_prompt;

/* Creates a sequence that has the longest cached prefix of the prompt, in whole blocks, as its
 * first *out_hit_tokens. Blocks come back from the host tier as far as there is room. `prompt` and
 * `out_hit_tokens` may be NULL. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_open(vrl_kv *kv, const vrl_kv_prompt *prompt,
                                             vrl_sequence *out, uint64_t *out_hit_tokens);

/* Makes room for `count` more tokens. A last block that is shared is copied first.
 * VRL_E_DEVICE_OOM: too few blocks are free or unused. VRL_E_BUSY: it is swapped out. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_append(vrl_kv *kv, vrl_sequence id, uint64_t count);

/* Says that the next `count` tokens after those that were hit or committed are these, and that
 * their keys and values are written. Only then can their full blocks be found. VRL_E_BUSY: as
 * above. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_commit(vrl_kv *kv, vrl_sequence id, const int32_t *tokens,
                                               uint64_t count);

/* Keeps the first `length` tokens. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_truncate(vrl_kv *kv, vrl_sequence id, uint64_t length);

/* The new sequence shares all blocks, and is swapped out if the old one is. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_fork(vrl_kv *kv, vrl_sequence id, vrl_sequence *out);

/* Its committed full blocks can be found until they are evicted. */
VRL_API vrl_status vrl_kv_close(vrl_kv *kv, vrl_sequence id);

VRL_API VRL_NODISCARD vrl_status vrl_kv_length(vrl_kv *kv, vrl_sequence id, uint64_t *out_tokens);

/* These start their copies, and do nothing if the sequence is there already.
 * VRL_E_HOST_OOM, VRL_E_DEVICE_OOM: that tier has too few blocks that are free or unused. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_swap_out(vrl_kv *kv, vrl_sequence id);
VRL_API VRL_NODISCARD vrl_status vrl_kv_swap_in(vrl_kv *kv, vrl_sequence id);

/* ---- Steps ---- */

/* The arrays are the caller's, on the host. */
typedef struct vrl_kv_batch {
    size_t struct_size;
    uint64_t count;
    const vrl_sequence *sequences;
    const uint32_t *new_tokens; /* how many of each one's last tokens the step writes; NULL: none */
    uint64_t width;             /* at least the most blocks that any has */
    int32_t *tables;            /* count x width block ids, padded with 0 */
    int32_t *lengths;           /* count; may be NULL */
    int32_t *slots;             /* for each new token in turn: block x block_tokens + offset */
} vrl_kv_batch;

/* Fills the batch's arrays. Its blocks are then neither moved, reused nor unmapped until the step
 * is declared done. VRL_E_INVALID: also if a new token is committed already. VRL_E_BUSY: a sequence
 * is swapped out. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_export(vrl_kv *kv, const vrl_kv_batch *batch,
                                               vrl_step *out);

/* The step's kernels need only be on the stream, not done. */
VRL_API vrl_status vrl_kv_step_done(vrl_kv *kv, vrl_step step);

/* ---- Memory ---- */

/* Evicts unused prefixes, moves the blocks that are left together, waits for the stream, and holds
 * at most `bytes` after that, or its least size. VRL_E_DEVICE_OOM: the sequences need more.
 * VRL_E_BUSY: an open step has a block that would have to move. If the driver fails to unmap, the
 * shrink stands all the same. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_shrink(vrl_kv *kv, uint64_t bytes);

/* To at most `bytes`, and at most the full size. VRL_E_DEVICE_OOM: it may be tried again. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_grow(vrl_kv *kv, uint64_t bytes);

/* Goes as near to what the lease's target leaves as its sequences, its open steps and the room let
 * it. Call it between steps. VRL_E_INVALID: it has no lease. VRL_E_SYSTEM. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_follow(vrl_kv *kv);

typedef struct vrl_kv_stats {
    size_t struct_size;
    uint64_t blocks; /* at its present size: free, cached, and the rest in use */
    uint64_t free_blocks;
    uint64_t cached_blocks; /* unused prefixes */
    uint64_t host_blocks;
    uint64_t host_free_blocks;
    uint64_t host_cached_blocks;
    uint64_t held_bytes;
    uint64_t target_bytes; /* as of the latest vrl_kv_follow(): above it, swap or end sequences */
    uint64_t metadata_bytes;
    uint64_t sequences;
    uint64_t prompt_tokens;
    uint64_t hit_tokens;
    uint64_t evictions;
} vrl_kv_stats;

/* Fills *out, whose `struct_size` the caller sets. */
VRL_API VRL_NODISCARD vrl_status vrl_kv_read_stats(vrl_kv *kv, vrl_kv_stats *out);

#ifdef __cplusplus
}
#endif
#endif
