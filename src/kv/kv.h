/* Inside a KV cache. */
#ifndef VRL_KV_KV_H
#define VRL_KV_KV_H

#include "kv/pages.h"
#include "kv/store.h"

#include <pthread.h>

typedef ARRAY(uint32_t) page_list;

typedef struct sequence {
    vrl_sequence id; /* its place in the table, below a count of that place's uses */
    page_list pages;
    uint64_t length;
    uint64_t committed;
    size_t published; /* so many of its first pages can be found */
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
    uint32_t end_id; /* of the blocks that it has now */
    pages pages;
    ARRAY(sequence *) sequences; /* NULL at the vacant places */
    ARRAY(vrl_sequence) vacant;  /* their last ids; it always has room for all */
    ARRAY(open_step) steps;
    vrl_step latest_step;
    uint64_t refused_look;
    vrl_kv_stats stats;
    store store;
    /* Moves that have been decided, and are yet to be started. */
    block_move moves[STORE_MOVES];
    uint32_t moving_pages[STORE_MOVES];
};

vrl_status kv_lock(vrl_kv *self);
vrl_status kv_unlock(vrl_kv *self, vrl_status status);

/* The rest need the lock. */

/* Unlocking does it too, but only for a change of size or of live bytes. Hits count in tokens. */
void kv_publish(vrl_kv *self);

vrl_status kv_find(vrl_kv *self, vrl_sequence id, bool must_be_on_device, sequence **out);
vrl_status kv_check_stream(vrl_kv *self);

/* False if memory ran out. */
bool page_list_reserve(page_list *list, size_t count);

/* Evicts until `count` blocks are free. VRL_E_DEVICE_OOM, with nothing evicted: too many are in
 * use. */
vrl_status kv_make_room(vrl_kv *self, uint64_t count);

/* Brings those of the pages that are only on the host to the device, all or none. They have
 * holders. */
vrl_status kv_fetch(vrl_kv *self, const uint32_t *numbers, size_t count);

/* Lets go of a sequence's pages from `first` on, deepest first. */
void kv_release_from(vrl_kv *self, sequence *own, size_t first);

#endif
