/* Foreign streams, which their owners may destroy at any time. The driver may crash on a destroyed
 * handle, so the heap uses one only during a call that passes it. At other times only a fence can
 * show that its work is done: an event recorded behind all work of the context. That would end a
 * capture, so it is put off until a trim, or until the heap holds twice its peak of live bytes. The
 * adapters pass their own streams again at a free, since the other library may have retired them.
 */
#ifndef VRL_HEAP_FOREIGN_H
#define VRL_HEAP_FOREIGN_H

#include "heap/heap.h"

/* The default streams are never destroyed, and the host device has only labels. */
static inline bool stream_can_be_foreign(const vrl_device *device, vrl_stream stream)
{
    return device->streams && (uintptr_t)stream > (uintptr_t)VRL_STREAM_PER_THREAD;
}

/* As stream_cache_for(). The heap may use the stream until foreign_leave(), which ignores other
 * caches. */
vrl_status foreign_enter(vrl_heap *heap, pool *owner, vrl_device *device, vrl_stream stream,
                         stream_cache **out);
void foreign_leave(stream_cache *self);

/* The cache that the handle had last, without using the handle. */
vrl_status foreign_find(vrl_heap *heap, pool *owner, vrl_stream stream, stream_cache **out);

/* Whether the cache is a foreign one of this very stream, and not just of its handle. */
vrl_status foreign_is_stream_of(vrl_heap *heap, const stream_cache *self, vrl_stream stream,
                                bool *out);

/* Records an event for each cache of the stream, so that none needs a fence. */
vrl_status foreign_retire(vrl_heap *heap, vrl_stream stream);

/* Whether only a fence could free some of the heap's memory. */
bool foreign_needs_fence(const vrl_heap *heap);

/* A fence ends every capture in the context, so these give VRL_E_BUSY if the heap can see one. */
vrl_status foreign_check_no_capture(const vrl_heap *heap);
vrl_status foreign_fence(vrl_heap *heap);

/* An optional fence. It is skipped without failing if a capture is seen, or if a foreign stream was
 * being captured at its latest call. */
vrl_status foreign_try_fence(vrl_heap *heap);

/* Fences if there are many caches that can be freed in no other way. */
vrl_status foreign_limit_caches(vrl_heap *heap);

/* Waits for all of the device's work, and notes that for its foreign streams. */
vrl_status heap_finish_device(vrl_heap *heap);

#endif
