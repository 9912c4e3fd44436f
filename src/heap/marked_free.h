/* Frees that leave no tick without an event behind it, so that no fence is ever needed for them. */
#ifndef VRL_HEAP_MARKED_FREE_H
#define VRL_HEAP_MARKED_FREE_H

#include "heap/heap.h"

/* Frees a block on a foreign stream, and records an event there. VRL_STREAM_OF_BLOCK says that the
 * block's own work has ended. The heap must have no trace, and the block no uses. */
vrl_status heap_free_marked(vrl_heap *heap, void *address, vrl_stream stream);

#endif
