/* The segments that swap_prepare() has chosen, for swap_out(). */
#ifndef VRL_SWAP_SELECTION_H
#define VRL_SWAP_SELECTION_H

#include "swap/card_link.h"

typedef struct selection {
    window_list of_card[MAX_ORDINALS]; /* in the order in which they go */
    uint64_t ram_bytes;                /* how much new RAM they may take; the rest goes to disk */
} selection;

extern selection swap_selection __attribute__((visibility("hidden")));

static inline bool piece_needs_room(const piece *self)
{
    return !piece_is_saved(self) && !self->ram;
}

void selection_reset_in_child(void);

#endif
