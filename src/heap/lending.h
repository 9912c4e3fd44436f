/* How free memory passes between lanes. A hole is clean once the stream that it was freed on is
 * known to have passed that point; any lane of its pool may then have it. */
#ifndef VRL_HEAP_LENDING_H
#define VRL_HEAP_LENDING_H

#include "heap/heap.h"

/* Gives `into` the clean holes of the other lanes of its pool. Only with `may_ask` are their
 * streams asked how far they are. */
vrl_status lanes_gather(vrl_heap *heap, lane *into, size_class of, bool may_ask);

/* The same from one lane, by what is known. */
void lane_take_clean(vrl_heap *heap, lane *into, lane *from, size_class of);

/* Whether one stream has had the heap to itself, for a good while, since another last asked. */
bool lanes_take_turns(vrl_heap *heap, const lane *asker);

/* Gives the quest's lane one clean hole of another that fits, if there is one. */
vrl_status lanes_lend(const quest *self, bool *out_has_lent);

/* Makes the quest's stream wait for the one that keeps the most memory from it, and takes that
 * memory. *out_is_last says that no such stream was left. */
vrl_status lanes_take_by_waiting(const quest *self, bool *out_is_last);

#endif
