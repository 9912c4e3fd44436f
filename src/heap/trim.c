#include "heap/trim.h"

#include "base/clock.h"
#include "base/error.h"
#include "heap/arena.h"
#include "heap/holes.h"
#include "heap/lane.h"
#include "heap/lending.h"
#include "heap/pool.h"
#include "heap/view.h"

static vrl_status collect(vrl_heap *heap)
{
    bool is_pending;
    vrl_status status = ranges_collect(&heap->account, &is_pending);
    for (pool *each = &heap->general; each; each = each->next)
        for (size_class of = 0; of < CLASS_COUNT; of++)
            arena_sweep(heap, &each->arenas[of]);
    return status;
}

vrl_status heap_tidy(vrl_heap *heap)
{
    vrl_status status = lanes_resolve_claims(heap);
    if (status == VRL_OK)
        status = lanes_clear_retired(heap);
    return status == VRL_OK ? collect(heap) : status;
}

static uint64_t bytes_in_arenas(const vrl_heap *heap)
{
    uint64_t bytes = 0;
    for (const pool *each = &heap->general; each; each = each->next)
        bytes += pool_held_bytes(each);
    return bytes;
}

bool heap_has_leaving_memory(const vrl_heap *heap)
{
    return heap->account.held_bytes > bytes_in_arenas(heap);
}

/* Small holes go first, since the large ones are the more use. */
static vrl_status release_clean(vrl_heap *heap, pool *owner, size_class of, uint64_t keep_bytes)
{
    bins *holes = &owner->common.holes[of];
    uint64_t surplus_bytes = sub_or_zero(bytes_in_arenas(heap), keep_bytes);
    vrl_status status = surplus_bytes ? lanes_gather(heap, &owner->common, of, true) : VRL_OK;
    for (block *hole = bins_from(holes, bin_of(heap->account.page_bytes)), *next;
         hole && surplus_bytes && status == VRL_OK; hole = next) {
        next = bins_after(holes, hole);
        span segments = arena_last_segments_in(hole, surplus_bytes);
        status = records_ensure(&heap->records, 2);
        if (segments.start == segments.end || status != VRL_OK)
            continue;
        views_forget(owner);
        arena_release(heap, hole, segments);
        surplus_bytes = sub_or_zero(surplus_bytes, segments.end - segments.start);
    }
    return status;
}

static vrl_status release_pool(vrl_heap *heap, pool *owner, uint64_t keep_bytes)
{
    vrl_status status = release_clean(heap, owner, CLASS_LARGE, keep_bytes);
    return status == VRL_OK ? release_clean(heap, owner, CLASS_SMALL, keep_bytes) : status;
}

static vrl_status release_quiet_pools(vrl_heap *heap)
{
    vrl_status status = VRL_OK;
    for (pool *each = heap->general.next, *next; each && status == VRL_OK; each = next) {
        next = each->next;
        status = each->is_quiet ? release_pool(heap, each, 0) : VRL_OK;
        if (each->is_quiet && !pool_held_bytes(each))
            pool_destroy(heap, each);
    }
    return status;
}

/* A graph may still be running, on a stream that the heap never heard of. */
static vrl_status quieten_pools(vrl_heap *heap)
{
    vrl_device *device = heap->account.device;
    bool has_waited = !device->streams;
    for (pool *each = heap->general.next; each; each = each->next) {
        if (!each->is_released || each->is_quiet)
            continue;
        if (!has_waited && pool_held_bytes(each)) {
            vrl_status status = device->streams->finish_all(device);
            if (status != VRL_OK)
                return status;
            has_waited = true;
        }
        each->is_quiet = true;
    }
    return VRL_OK;
}

vrl_status heap_reclaim_pools(vrl_heap *heap)
{
    vrl_status status = quieten_pools(heap);
    if (status == VRL_OK)
        status = release_quiet_pools(heap);
    return status == VRL_OK ? collect(heap) : status;
}

/* What is freed after the trim began is not waited for, or a busy heap would keep it for ever. */
static bool keeps_older_memory(const lane *self)
{
    if (self->first_claim && self->first_claim->tick <= self->trim_tick)
        return true;
    for (size_class of = 0; of < CLASS_COUNT && (!self->pool->id || self->pool->is_quiet); of++)
        if (self->holes[of].used_words && !timeline_has_passed(self->timeline, self->trim_tick))
            return true;
    return false;
}

static vrl_status trim_once(vrl_heap *heap, uint64_t keep_bytes, bool *out_is_pending)
{
    if (heap->captures)
        return FAIL(VRL_E_BUSY, "the heap cannot be trimmed while a graph is being captured");
    vrl_status status = heap_tidy(heap);
    if (status == VRL_OK)
        status = release_quiet_pools(heap);
    if (status == VRL_OK)
        status = release_pool(heap, &heap->general, keep_bytes);
    if (status == VRL_OK)
        status = collect(heap);
    heap->earlier_peak_bytes = min_u64(heap->earlier_peak_bytes, heap->account.held_bytes);
    *out_is_pending = heap_has_leaving_memory(heap);
    for (const lane *each = heap->lanes; each && status == VRL_OK; each = each->next) {
        if (!keeps_older_memory(each))
            continue;
        /* It would never come. */
        status = timeline_check_not_capturing(each->timeline);
        *out_is_pending = true;
    }
    *out_is_pending &= heap->account.held_bytes > keep_bytes;
    return status;
}

vrl_status vrl_heap_trim(vrl_heap *heap, uint64_t keep_bytes, uint64_t timeout_ns)
{
    uint64_t began_ns = clock_now_ns();
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    for (lane *each = heap->lanes; each; each = each->next)
        each->trim_tick = each->timeline->now;
    if (timeout_ns && !heap->captures && heap->account.held_bytes > keep_bytes)
        status = quieten_pools(heap);
    while (status == VRL_OK) {
        bool is_pending = false;
        status = trim_once(heap, keep_bytes, &is_pending);
        if (status != VRL_OK || !is_pending)
            break;
        latch_give(&heap->latch);
        if (!timeline_pause(began_ns, timeout_ns))
            return FAIL(VRL_E_TIMEOUT,
                        "some of the heap's free memory is still in use by a stream");
        latch_take(&heap->latch);
    }
    return heap_unlock(heap, status);
}

vrl_status vrl_heap_follow(vrl_heap *heap, uint64_t timeout_ns)
{
    charge_share share;
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    uint64_t held_bytes = heap->account.held_bytes;
    status = heap_unlock(heap, account_read_share(&heap->account, &share));
    return status == VRL_OK && share.bytes < held_bytes
               ? vrl_heap_trim(heap, share.bytes, timeout_ns)
               : status;
}
