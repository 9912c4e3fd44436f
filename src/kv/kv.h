/* A KV cache's structure, and the terms that all of src/kv uses.
 *
 * block      Memory for `block_tokens` tokens in every layer, on the device or in the host tier.
 * page       The contents of a block, wherever they are. Sequences hold pages, not blocks.
 * holder     A sequence that has the page. It is either on the device or swapped out.
 * step       An exported set of block tables. Its pages stay in their blocks until it is done.
 * published  A full page that is in the index, so that a prompt with that prefix finds it.
 * cached     A published page that no sequence or step uses. Only such pages are evicted.
 * ghost      An evicted page's hash and use count, which are kept to learn from.
 *
 * A swap or a compaction changes pages and no sequence. Evicting half of a real cache empties few
 * whole segments, so a shrink moves the remaining blocks down.
 *
 * Invariants:
 * - A page that a step or a sequence on the device has is in a device block, and `page_in_block`
 *   maps that block back to it. One that a swapped sequence has is in a host block.
 * - Each device block from 1 to below `end_id` is either free or has one page. Block 0 is zeros.
 * - A page is in an eviction queue exactly while it is cached.
 * - In a sequence, published pages <= committed tokens / block_tokens, committed <= length, and
 *   the pages are just enough for the length.
 * Checked builds assert these for what a call touches. tests/unit/kv_rig.h recounts everything. */
#ifndef VRL_KV_KV_H
#define VRL_KV_KV_H

#include "kv/pages.h"
#include "kv/store.h"

#include <pthread.h>

typedef ARRAY(uint32_t) page_list;

typedef struct sequence {
    vrl_sequence id; /* its index in `sequences`, with a generation count in the bits above */
    page_list pages;
    uint64_t length;
    uint64_t committed;
    size_t published; /* how many of its first pages are published */
    uint64_t salt;
    uint64_t adapter;
    bool is_swapped;
    bool has_lost_tokens;
    int32_t tail[]; /* the committed tokens of a block that is not full of them */
} sequence;

typedef struct open_step {
    vrl_step id;
    page_list pages;
} open_step;

struct vrl_kv {
    pthread_mutex_t mutex; /* guards all; taken before the ledger's */
    bool clears;
    bool is_growing; /* a thread is creating segments, at times without the mutex */
    uint32_t end_id; /* one more than the highest device block that is mapped */
    pages pages;
    ARRAY(sequence *) sequences;  /* NULL at the free indexes */
    ARRAY(vrl_sequence) free_ids; /* the last id at each free index; it always has room for all */
    ARRAY(open_step) steps;
    vrl_step latest_step;
    uint64_t refused_look;
    pthread_cond_t growth_ended;
    vrl_kv_stats stats;
    store store;
    /* Moves that have been decided, and are yet to be started. */
    block_move moves[STORE_MOVES];
    uint32_t moving_pages[STORE_MOVES];
};

vrl_status kv_lock(vrl_kv *self);
vrl_status kv_unlock(vrl_kv *self, vrl_status status);

/* The rest need the lock. */

/* Publishes the cache's figures, with hits counted in tokens. Unlocking does it too, but only after
 * a change of size or of live bytes. */
void kv_publish(vrl_kv *self);

vrl_status kv_find(vrl_kv *self, vrl_sequence id, bool must_be_on_device, sequence **out);
vrl_status kv_check_stream(vrl_kv *self);

/* False if memory ran out. */
bool page_list_reserve(page_list *list, size_t count);

/* Evicts until `count` blocks are free. VRL_E_DEVICE_OOM, with nothing evicted: too many are in
 * use. */
vrl_status kv_make_room(vrl_kv *self, uint64_t count);

/* Brings to the device those of the pages that are only on the host. The caller must hold them all.
 */
vrl_status kv_fetch(vrl_kv *self, const uint32_t *numbers, size_t count);

/* Releases a sequence's pages from `first` on, the last first. */
void kv_release_from(vrl_kv *self, sequence *own, size_t first);

#endif
