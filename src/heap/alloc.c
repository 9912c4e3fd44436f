/* Allocating and freeing. vrl_heap_alloc() and vrl_heap_free() are the whole fast path. */
#include "base/error.h"
#include "base/sized.h"
#include "heap/foreign.h"
#include "heap/holes.h"
#include "heap/pool.h"
#include "heap/recorder.h"
#include "heap/report.h"
#include "heap/share.h"
#include "heap/slow_path.h"
#include "heap/stream_cache.h"

#include <inttypes.h>

#define MAX_ALIGNMENT (1024 * GIB)
#define COLD static __attribute__((noinline))

HOT size_class class_of(uint64_t bytes)
{
    return bytes > MAX_SMALL_BYTES ? CLASS_LARGE : CLASS_SMALL;
}

HOT void *make_live(vrl_heap *heap, block *taken, uint64_t asked_bytes)
{
    taken->kind = BLOCK_LIVE;
    taken->slack_bytes = (uint16_t)(taken->bytes - asked_bytes);
    taken->uses = NULL;
    taken->cache->users++;
    records_add_live(&heap->records, taken);
    heap->allocations++;
    heap->live_bytes += asked_bytes;
    heap->peak_live_bytes = max_u64(heap->peak_live_bytes, heap->live_bytes);
    return (void *)(uintptr_t)taken->start;
}

HOT vrl_status finish_fast(vrl_heap *heap)
{
    CHECK_INVARIANT(heap_passes_periodic_check(heap));
    if (UNLIKELY(account_has_news(&heap->account, heap->live_bytes)))
        return heap_unlock(heap, VRL_OK);
    spinlock_unlock(&heap->lock);
    return VRL_OK;
}

static vrl_status check_request(const vrl_block_request *request)
{
    uint64_t alignment = request->alignment;
    if (alignment & (alignment - 1) || alignment > MAX_ALIGNMENT)
        return FAIL(VRL_E_INVALID, "an alignment of %" PRIu64 " is not a power of two up to 1 TiB",
                    alignment);
    if (request->flags & ~(uint64_t)VRL_BLOCK_FOREIGN_STREAM)
        return FAIL(VRL_E_INVALID, "a block has no flags %#" PRIx64, request->flags);
    if (request->address && !request->pool)
        return FAIL(VRL_E_INVALID, "only a pool's blocks can be given an address");
    if ((uintptr_t)request->address % max_u64(alignment, VRL_HEAP_ALIGNMENT))
        return FAIL(VRL_E_INVALID, "the address %p is not aligned", request->address);
    return VRL_OK;
}

static vrl_status find_cache(vrl_heap *heap, pool *owner, const vrl_block_request *request,
                             stream_cache **out)
{
    vrl_device *device = heap->account.device;
    if (!request->flags || !stream_can_be_foreign(device, request->stream))
        return stream_cache_for(heap, owner, device, request->stream, out);
    /* A block that is allocated again at its old address may have outlived its stream. */
    return request->address ? foreign_find(heap, owner, request->stream, out)
                            : foreign_enter(heap, owner, device, request->stream, out);
}

static vrl_status find_block(vrl_heap *heap, const vrl_block_request *request, block **out)
{
    pool *owner;
    alloc_search search = {.heap = heap,
                           .size_class = class_of(request->bytes),
                           .bytes = round_up(request->bytes, VRL_HEAP_ALIGNMENT),
                           .alignment = max_u64(request->alignment, VRL_HEAP_ALIGNMENT)};
    vrl_status status = pool_find(heap, request->pool, &owner);
    if (status == VRL_OK && request->bytes > heap->account.device->total_bytes)
        status = FAIL(VRL_E_DEVICE_OOM, "that is more than the whole device");
    if (status == VRL_OK)
        status = find_cache(heap, owner, request, &search.cache);
    if (status == VRL_OK)
        status = request->address ? slow_path_alloc_at(&search, (uintptr_t)request->address)
                                  : slow_path_alloc(&search);
    foreign_leave(search.cache);
    *out = search.found;
    return status;
}

COLD vrl_status alloc_slow(vrl_heap *heap, const vrl_block_request *request, void **out)
{
    if (!out)
        return FAIL(VRL_E_INVALID, "there is nowhere to put the block's address");
    *out = NULL;
    vrl_status status = check_request(request);
    if (status == VRL_OK)
        status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    block *found = NULL;
    status = request->bytes ? find_block(heap, request, &found) : VRL_OK;
    if (found) {
        *out = make_live(heap, found, request->bytes);
        if (heap->recorder)
            recorder_add_alloc(heap->recorder, found);
        CHECK_INVARIANT(heap_passes_periodic_check(heap));
    }
    heap->refusals += status == VRL_E_DEVICE_OOM;
    heap_unlock(heap, status);
    return status == VRL_E_DEVICE_OOM ? report_refusal(heap, request->bytes) : status;
}

vrl_status vrl_heap_alloc(vrl_heap *heap, uint64_t bytes, vrl_stream stream, void **out)
{
    if (LIKELY(heap && out && bytes - 1 < VRL_MAX_BYTES && !account_is_inherited(&heap->account))) {
        uint64_t block_bytes = align_up(bytes, VRL_HEAP_ALIGNMENT);
        spinlock_lock(&heap->lock);
        stream_cache *own = *stream_lookup_slot(heap, stream);
        if (LIKELY(own && own->stream == stream && heap->records.spare)) {
            bins *holes = &own->holes[class_of(bytes)];
            block *hole = bins_fit(holes, block_bytes);
            if (LIKELY(hole)) {
                block *taken = hole_take_front(&heap->records, holes, hole, block_bytes);
                *out = make_live(heap, taken, bytes);
                return finish_fast(heap);
            }
        }
        spinlock_unlock(&heap->lock);
    }
    return alloc_slow(heap, &(vrl_block_request){.bytes = bytes, .stream = stream}, out);
}

vrl_status vrl_heap_alloc_with(vrl_heap *heap, const vrl_block_request *request, void **out)
{
    if (out)
        *out = NULL;
    vrl_block_request ours;
    vrl_status status =
        request ? sized_read(request, &ours, sizeof ours, "vrl_block_request") : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    return ours.alignment || ours.pool || ours.address || ours.flags
               ? alloc_slow(heap, &ours, out)
               : vrl_heap_alloc(heap, ours.bytes, ours.stream, out);
}

HOT void remove_live(vrl_heap *heap, block **link)
{
    const block *freed = *link;
    *link = freed->next;
    CHECK_INVARIANT(freed->kind == BLOCK_LIVE && freed->cache->users > 0);
    heap->frees++;
    heap->live_bytes -= freed->bytes - freed->slack_bytes;
}

static vrl_status fail_unknown(const void *address)
{
    return FAIL(VRL_E_INVALID,
                "no live block starts at %p: it was freed already, or is not from this heap",
                address);
}

/* Entered with the lock, which it releases. */
COLD vrl_status free_slow(vrl_heap *heap, void *address, vrl_stream stream)
{
    block **link = records_find_live(&heap->records, (uintptr_t)address);
    block *freed = *link;
    if (!freed)
        return heap_unlock(heap, address ? fail_unknown(address) : VRL_OK);
    stream_cache *owner = freed->cache;
    bool is_own =
        stream == VRL_STREAM_OF_BLOCK || (owner->timeline->is_foreign && stream == owner->stream);
    vrl_status status =
        is_own ? VRL_OK : stream_cache_for(heap, owner->pool, heap->account.device, stream, &owner);
    if (status != VRL_OK)
        return heap_unlock(heap, status);
    if (heap->recorder)
        recorder_add_free(heap->recorder, freed);
    share_end(freed);
    remove_live(heap, link);
    stream_cache_free_block(heap, freed, owner);
    CHECK_INVARIANT(heap_passes_periodic_check(heap));
    return heap_unlock(heap, VRL_OK);
}

vrl_status vrl_heap_free(vrl_heap *heap, void *address, vrl_stream stream)
{
    if (UNLIKELY(!heap || account_is_inherited(&heap->account)))
        return heap ? VRL_OK : FAIL_NULL();
    spinlock_lock(&heap->lock);
    block **link = records_find_live(&heap->records, (uintptr_t)address);
    block *freed = *link;
    if (UNLIKELY(!freed))
        return free_slow(heap, address, stream);
    stream_cache *own = freed->cache;
    if (UNLIKELY((stream != own->stream && stream != VRL_STREAM_OF_BLOCK) || freed->uses ||
                 freed->view || freed->is_shared || own->has_slow_free || heap->recorder))
        return free_slow(heap, address, stream);
    remove_live(heap, link);
    own->users--;
    hole_insert(&heap->records, freed, own, ++own->timeline->now);
    return finish_fast(heap);
}

static vrl_status mark_used(vrl_heap *heap, void *address, vrl_device *device, vrl_stream stream,
                            bool is_foreign)
{
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    block *used = *records_find_live(&heap->records, (uintptr_t)address);
    if (!used)
        return heap_unlock(heap, address ? fail_unknown(address) : VRL_OK);
    stream_cache *user = NULL;
    device = device ? device : heap->account.device;
    status = is_foreign && stream_can_be_foreign(device, stream)
                 ? foreign_enter(heap, &heap->general, device, stream, &user)
                 : stream_cache_for(heap, &heap->general, device, stream, &user);
    foreign_leave(user);
    return heap_unlock(heap, status == VRL_OK ? stream_cache_add_use(user, used) : status);
}

vrl_status vrl_heap_mark_used(vrl_heap *heap, void *address, vrl_device *device, vrl_stream stream)
{
    return mark_used(heap, address, device, stream, false);
}

vrl_status vrl_heap_mark_used_foreign(vrl_heap *heap, void *address, vrl_device *device,
                                      vrl_stream stream)
{
    return mark_used(heap, address, device, stream, true);
}

static vrl_status order_after_cache(vrl_heap *heap, stream_cache *own, vrl_stream stream)
{
    vrl_device *device = heap->account.device;
    timeline *earlier = own->timeline;
    bool is_same = !device->streams || timeline_is_of(earlier, device, stream);
    vrl_status status =
        earlier->is_foreign ? foreign_is_stream_of(heap, own, stream, &is_same) : VRL_OK;
    if (status != VRL_OK || is_same)
        return status;
    status = device_check_not_capturing(device, stream);
    if (status == VRL_OK && earlier->is_foreign)
        status = foreign_check_no_capture(heap);
    if (status != VRL_OK)
        return status;
    timeline_tick(earlier);
    status = earlier->is_foreign ? timeline_mark_context(earlier) : timeline_mark(earlier);
    return status == VRL_OK ? timeline_order_before_stream(earlier, device, stream) : status;
}

vrl_status vrl_heap_order_after(vrl_heap *heap, void *address, vrl_stream stream)
{
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    const block *live = *records_find_live(&heap->records, (uintptr_t)address);
    if (!live)
        return heap_unlock(heap, address ? fail_unknown(address) : VRL_OK);
    if (stream == VRL_STREAM_OF_BLOCK)
        return heap_unlock(heap, FAIL(VRL_E_INVALID, "VRL_STREAM_OF_BLOCK is only for a free"));
    return heap_unlock(heap, order_after_cache(heap, live->cache, stream));
}
