/* What the heap says about itself. */
#ifndef VRL_HEAP_REPORT_H
#define VRL_HEAP_REPORT_H

#include "heap/heap.h"

/* Without the latch. It turns this thread's message, the cause, into the whole story, and returns
 * VRL_E_DEVICE_OOM. */
vrl_status report_refusal(vrl_heap *heap, uint64_t asked_bytes);

#endif
