/* Where a pinned pool's buffers lie in its slabs. It pins nothing, and the pool's lock guards it.
 */
#ifndef VRL_TRANSFER_SHELF_H
#define VRL_TRANSFER_SHELF_H

#include "transfer/fence.h"
#include "transfer/slab.h"

#define SHELF_ALIGNMENT 512

typedef enum stretch_state {
    STRETCH_FREE,
    STRETCH_LIVE,
    STRETCH_FREED /* but work may still use it */
} stretch_state;

typedef struct stretch {
    char *start;
    uint64_t bytes;
    slab slab;
    stretch_state state;
    bool is_lent; /* any stream may use it, and no fence covers that yet */
    ARRAY(fence *) uses;
} stretch;

/* By address. Free neighbours in one slab are always one stretch. Zero it to start. */
typedef ARRAY(stretch) shelf;

/* A pointer to a stretch lasts until the shelf next changes. */

/* The one that `pointer` is in, or NULL. */
stretch *shelf_find(const shelf *self, const void *pointer);

/* The smallest free one that has `bytes`, or NULL. */
stretch *shelf_best_fit(const shelf *self, uint64_t bytes);

/* Both return NULL if memory ran out. The second makes a free stretch's start live. */
stretch *shelf_add_slab(shelf *self, slab pinned);
stretch *shelf_take(shelf *self, stretch *hole, uint64_t bytes);

/* Makes it free, and returns the hole that it is now part of. It must have no uses. */
stretch *shelf_give(shelf *self, stretch *used);

/* Takes out the smallest slab that is wholly free. False if there is none. */
bool shelf_remove_slab(shelf *self, slab *out);

#endif
