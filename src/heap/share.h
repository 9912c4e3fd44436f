/* Blocks that have a handle for other processes. */
#ifndef VRL_HEAP_SHARE_H
#define VRL_HEAP_SHARE_H

#include "heap/block.h"

/* For a live block that is about to end, with the lock. It does nothing unless it is shared. */
void share_end(block *live);

#endif
