/* How free memory passes between caches. A hole is idle once the stream that it was freed on is
 * known to have passed that point; any cache of its pool may then have it.
 *
 * A free calls no driver. When another stream needs the memory, the heap asks whether the first is
 * idle, and records an event only if it is not: even on an idle stream a new event takes
 * microseconds to complete. Streams that alternate in long phases each take over all free memory,
 * which gives the layout of a single stream. Those that run at once borrow one hole at a time. */
#ifndef VRL_HEAP_LENDING_H
#define VRL_HEAP_LENDING_H

#include "heap/heap.h"

/* Gives `into` the idle holes of the other caches of its pool. Only with `may_query` are their
 * streams asked how far they are. */
vrl_status stream_caches_gather(vrl_heap *heap, stream_cache *into, size_class cls, bool may_query);

/* The same from one cache, by what is known. Both leave holes smaller than a page where they are,
 * unless heap_may_scan(). */
void stream_cache_take_idle(vrl_heap *heap, stream_cache *into, stream_cache *from, size_class cls);

/* Whether one stream has had the heap to itself, for a good while, since another last asked. */
bool streams_alternate(vrl_heap *heap, const stream_cache *asker);

/* Gives the search's cache one idle hole of another that fits, if there is one. A foreign stream
 * gets only the part that it needs. */
vrl_status stream_caches_lend(const alloc_search *self, bool *out_has_lent);

/* Makes the search's stream wait for the one that keeps the most memory from it, and takes that
 * memory. *out_is_last says that no such stream was left. */
vrl_status stream_caches_take_by_waiting(const alloc_search *self, bool *out_is_last);

#endif
