#include "heap/marked_free.h"

#include "base/error.h"
#include "heap/foreign.h"
#include "heap/holes.h"
#include "heap/stream_cache.h"
#include "heap/view.h"

vrl_status heap_free_marked(vrl_heap *heap, void *address, vrl_stream stream)
{
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    block **link = records_find_live(&heap->records, (uintptr_t)address);
    block *freed = *link;
    if (!freed)
        return heap_unlock(heap, FAIL(VRL_E_INVALID, "no live block starts at %p", address));
    CHECK_INVARIANT(!freed->uses && !heap->recorder);

    /* With no stream it takes no new tick. It keeps the latest, since the work that had its memory
     * before it may still be pending. */
    stream_cache *owner = freed->cache;
    if (stream != VRL_STREAM_OF_BLOCK) {
        status = foreign_enter(heap, owner->pool, heap->account.device, stream, &owner);
        if (status != VRL_OK)
            return heap_unlock(heap, status);
        timeline_tick(owner->timeline);
        stream_cache_mark_soon(heap, owner);
        foreign_leave(owner);
    }
    *link = freed->next;
    heap->frees++;
    heap->live_bytes -= freed->bytes - freed->slack_bytes;
    freed->cache->users--;
    if (freed->view)
        view_free_block(heap, freed, owner, owner->timeline->now);
    else
        hole_insert(&heap->records, freed, owner, owner->timeline->now);
    CHECK_INVARIANT(heap_passes_periodic_check(heap));
    return heap_unlock(heap, VRL_OK);
}
