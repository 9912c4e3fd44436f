/* Allocating and freeing. The first function of each is the whole of the usual case. */
#include "base/error.h"
#include "base/sized.h"
#include "heap/holes.h"
#include "heap/lane.h"
#include "heap/pool.h"
#include "heap/recorder.h"
#include "heap/report.h"
#include "heap/supply.h"

#include <inttypes.h>

#define MOST_ALIGNMENT (1024 * GIB)
#define COLD static __attribute__((noinline))

HOT size_class class_of(uint64_t bytes)
{
    return bytes > MOST_SMALL_BYTES ? CLASS_LARGE : CLASS_SMALL;
}

HOT void *make_live(vrl_heap *heap, block *taken, uint64_t asked_bytes)
{
    taken->kind = BLOCK_LIVE;
    taken->slack_bytes = (uint16_t)(taken->bytes - asked_bytes);
    taken->uses = NULL;
    taken->lane->users++;
    records_add_live(&heap->records, taken);
    heap->allocations++;
    heap->live_bytes += asked_bytes;
    heap->peak_live_bytes = max_u64(heap->peak_live_bytes, heap->live_bytes);
    return (void *)(uintptr_t)taken->start;
}

HOT vrl_status finish_quickly(vrl_heap *heap)
{
    if (UNLIKELY(account_has_news(&heap->account, heap->live_bytes)))
        return heap_unlock(heap, VRL_OK);
    latch_give(&heap->latch);
    return VRL_OK;
}

static vrl_status check_request(const vrl_block_request *request)
{
    uint64_t alignment = request->alignment;
    if (alignment & (alignment - 1) || alignment > MOST_ALIGNMENT)
        return FAIL(VRL_E_INVALID, "an alignment of %" PRIu64 " is not a power of two up to 1 TiB",
                    alignment);
    if (request->address && !request->pool)
        return FAIL(VRL_E_INVALID, "only a pool's blocks can be given an address");
    if ((uintptr_t)request->address % max_u64(alignment, VRL_HEAP_ALIGNMENT))
        return FAIL(VRL_E_INVALID, "the address %p is not aligned", request->address);
    return VRL_OK;
}

static vrl_status find_block(vrl_heap *heap, const vrl_block_request *request, block **out)
{
    pool *owner;
    quest search = {.heap = heap,
                    .size_class = class_of(request->bytes),
                    .bytes = round_up(request->bytes, VRL_HEAP_ALIGNMENT),
                    .alignment = max_u64(request->alignment, VRL_HEAP_ALIGNMENT)};
    vrl_status status = pool_find(heap, request->pool, &owner);
    if (status == VRL_OK && request->bytes > heap->account.device->total_bytes)
        status = FAIL(VRL_E_DEVICE_OOM, "that is more than the whole device");
    if (status == VRL_OK)
        status = lane_for(heap, owner, heap->account.device, request->stream, &search.lane);
    if (status == VRL_OK)
        status =
            request->address ? supply_at(&search, (uintptr_t)request->address) : supply(&search);
    *out = search.found;
    return status;
}

COLD vrl_status alloc_slowly(vrl_heap *heap, const vrl_block_request *request, void **out)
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
    }
    heap->refusals += status == VRL_E_DEVICE_OOM;
    heap_unlock(heap, status);
    return status == VRL_E_DEVICE_OOM ? report_refusal(heap, request->bytes) : status;
}

vrl_status vrl_heap_alloc(vrl_heap *heap, uint64_t bytes, vrl_stream stream, void **out)
{
    if (LIKELY(heap && out && bytes - 1 < VRL_MAX_BYTES && !account_is_inherited(&heap->account))) {
        uint64_t block_bytes = align_up(bytes, VRL_HEAP_ALIGNMENT);
        latch_take(&heap->latch);
        lane *own = *lane_cache_slot(heap, stream);
        if (LIKELY(own && own->stream == stream && heap->records.spare)) {
            bins *holes = &own->holes[class_of(bytes)];
            block *hole = bins_fit(holes, block_bytes);
            if (LIKELY(hole)) {
                block *taken = hole_take_front(&heap->records, holes, hole, block_bytes);
                *out = make_live(heap, taken, bytes);
                return finish_quickly(heap);
            }
        }
        latch_give(&heap->latch);
    }
    return alloc_slowly(heap, &(vrl_block_request){.bytes = bytes, .stream = stream}, out);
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
    return ours.alignment || ours.pool || ours.address
               ? alloc_slowly(heap, &ours, out)
               : vrl_heap_alloc(heap, ours.bytes, ours.stream, out);
}

HOT void end_life(vrl_heap *heap, block **link)
{
    const block *freed = *link;
    *link = freed->next;
    heap->frees++;
    heap->live_bytes -= freed->bytes - freed->slack_bytes;
}

static vrl_status fail_unknown(const void *address)
{
    return FAIL(VRL_E_INVALID,
                "no live block starts at %p: it was freed already, or is not from this heap",
                address);
}

/* It gives the latch back. */
COLD vrl_status free_slowly(vrl_heap *heap, void *address, vrl_stream stream)
{
    block **link = records_find_live(&heap->records, (uintptr_t)address);
    block *freed = *link;
    if (!freed)
        return heap_unlock(heap, address ? fail_unknown(address) : VRL_OK);
    lane *owner = freed->lane;
    vrl_status status = stream == VRL_STREAM_OF_BLOCK
                            ? VRL_OK
                            : lane_for(heap, owner->pool, heap->account.device, stream, &owner);
    if (status != VRL_OK)
        return heap_unlock(heap, status);
    if (heap->recorder)
        recorder_add_free(heap->recorder, freed);
    end_life(heap, link);
    lane_take_back(heap, freed, owner);
    return heap_unlock(heap, VRL_OK);
}

vrl_status vrl_heap_free(vrl_heap *heap, void *address, vrl_stream stream)
{
    if (UNLIKELY(!heap || account_is_inherited(&heap->account)))
        return heap ? VRL_OK : FAIL_NULL();
    latch_take(&heap->latch);
    block **link = records_find_live(&heap->records, (uintptr_t)address);
    block *freed = *link;
    if (UNLIKELY(!freed))
        return free_slowly(heap, address, stream);
    lane *own = freed->lane;
    if (UNLIKELY((stream != own->stream && stream != VRL_STREAM_OF_BLOCK) || freed->uses ||
                 freed->view || own->has_slow_free || heap->recorder))
        return free_slowly(heap, address, stream);
    end_life(heap, link);
    own->users--;
    hole_give(&heap->records, freed, own, ++own->timeline->now);
    return finish_quickly(heap);
}

vrl_status vrl_heap_mark_used(vrl_heap *heap, void *address, vrl_device *device, vrl_stream stream)
{
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    block *used = *records_find_live(&heap->records, (uintptr_t)address);
    if (!used)
        return heap_unlock(heap, address ? fail_unknown(address) : VRL_OK);
    lane *user;
    status = lane_for(heap, &heap->general, device ? device : heap->account.device, stream, &user);
    return heap_unlock(heap, status == VRL_OK ? lane_add_use(user, used) : status);
}
