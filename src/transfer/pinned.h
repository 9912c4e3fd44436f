/* What copiers tell the pinned pools. */
#ifndef VRL_TRANSFER_PINNED_H
#define VRL_TRANSFER_PINNED_H

#include "transfer/fence.h"

/* Buffers of any pool of this process that these copies use are not reused before `done`. */
vrl_status pinned_note_copies(const vrl_copy *copies, size_t count, vrl_direction direction,
                              fence *done);

#endif
