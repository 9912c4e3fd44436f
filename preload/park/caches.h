/* Memory that the program holds unused, and can be made to give back: the free memory of vramlet's
 * heaps, and the caches of PyTorch and CuPy. A thread of its own does that, since it takes the
 * program's locks and may wait for them without end. */
#ifndef VRL_PARK_CACHES_H
#define VRL_PARK_CACHES_H

#include "heap/caches.h"

/* The library finds this by its name: see CACHE_PRELOAD_SYMBOL. */
VRL_API const cache_preload_calls *vramlet_cache_calls(void);

/* Whether there may be any. */
bool caches_exist(void);

/* For the control thread. The caches may still go after the time is up. */
void caches_drop(uint64_t round_ns);

void caches_note_capture(void);
void caches_reset_in_child(void);

#endif
