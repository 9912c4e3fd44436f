/* Creating segments without the heap's lock, since under the preload that may wait for room. One
 * search does so at a time, so that it alone decides how much the heap holds. Meanwhile another
 * miss takes any hole that fits, or else waits and searches again. The grower goes on searching if
 * a hole that it meant to extend has gone, and from then on a trim leaves its stream's holes alone.
 */
#ifndef VRL_HEAP_GROWER_H
#define VRL_HEAP_GROWER_H

#include "heap/heap.h"

/* Both release the lock for a while. Any hole may have changed by the time that they return, and
 * they clear `may_query` if it no longer holds. */

/* Backs part of a gap of the search's arena. The heap must have no grower. */
vrl_status grower_back(alloc_search *self, span where, uint64_t segment_bytes);

/* Waits for the heap's grower. There may be another by then. */
void grower_wait(alloc_search *self);

#endif
