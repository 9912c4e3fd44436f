/* Writing a trace. docs/format.md describes it. */
#ifndef VRL_HEAP_RECORDER_H
#define VRL_HEAP_RECORDER_H

#include "heap/heap.h"

typedef struct recorder recorder;

void recorder_add_alloc(recorder *self, block *live);
void recorder_add_free(recorder *self, const block *live);

/* It reports the first write that failed. NULL is ignored. */
vrl_status recorder_close(recorder *self);

#endif
