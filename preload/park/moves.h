/* Swapping, with the accounts kept right: memory is charged before it comes back, and until it has
 * gone. Only the control thread calls these, with the gate shut and drained. */
#ifndef VRL_PARK_MOVES_H
#define VRL_PARK_MOVES_H

#include "vmm/process.h"

#include <vramlet/base.h>

/* swap_prepare(). What the move itself takes of the cards is charged before anyone counts on the
 * room. Either of the next two follows. */
vrl_status moves_prepare(const uint64_t bytes[MAX_ORDINALS], bool has_run);
vrl_status moves_out(void);
void moves_cancel(void);

/* For a job that has its promise. */
vrl_status moves_in(void);

/* For one whose wake is chosen: it takes the room as others leave it. It ends early, with VRL_OK,
 * once the wake is no longer chosen, or if it would wait and `stop_fd` is readable. */
vrl_status moves_fill(int stop_fd);

void moves_reset_in_child(void);

#endif
