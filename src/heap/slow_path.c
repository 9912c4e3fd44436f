#include "heap/slow_path.h"

#include "base/error.h"
#include "base/units.h"
#include "heap/arena.h"
#include "heap/foreign.h"
#include "heap/grower.h"
#include "heap/holes.h"
#include "heap/lending.h"
#include "heap/pool.h"
#include "heap/stream_cache.h"
#include "heap/trim.h"
#include "heap/view.h"

#include <inttypes.h>

/* Limits on held bytes, derived from the peak of live bytes. When growth would pass one, the heap
 * tries a more expensive remedy first. */
typedef enum bound {
    BOUND_GROW,   /* past it: borrow from other streams, and join holes in a view */
    BOUND_TARGET, /* past it: take other arenas' segments, and reclaim released pools */
    BOUND_WAIT,   /* past it: make the stream wait for others */
    BOUND_NONE
} bound;

static uint64_t peak_bytes(const alloc_search *self)
{
    const vrl_heap *heap = self->heap;
    return max_u64(max_u64(heap->peak_live_bytes, heap->earlier_peak_bytes),
                   heap->live_bytes + self->bytes);
}

/* Small blocks get more, so that they seldom need the segments of the large. */
static uint64_t bound_bytes(const alloc_search *self, bound which)
{
    uint64_t peak = peak_bytes(self);
    switch (which) {
    case BOUND_GROW:
        return peak + peak / 50 + (self->size_class == CLASS_SMALL ? 52 : 40) * MIB;
    case BOUND_TARGET:
        return peak + peak / 50 + 62 * MIB;
    case BOUND_WAIT:
        return 2 * peak + 64 * MIB;
    case BOUND_NONE:
        break;
    }
    return UINT64_MAX;
}

static uint64_t room_under(const alloc_search *self, bound which)
{
    const account *acct = &self->heap->account;
    return align_down(sub_or_zero(bound_bytes(self, which), acct->held_bytes), acct->page_bytes);
}

/* The driver's time is per segment, which favours large ones, but each hole can strand part of a
 * segment at both ends. So segments are largest under large blocks, which leave few holes, and are
 * capped so that a few stranded ones stay within BOUND_TARGET. bench/heap.py measures both effects.
 */
static uint64_t segment_bytes(const alloc_search *self)
{
    uint64_t page_bytes = self->heap->account.page_bytes;
    uint64_t peak = peak_bytes(self);
    uint64_t bytes =
        self->size_class == CLASS_SMALL ? search_arena(self)->held_bytes / 32 : peak / 64;
    bytes = max_u64(min_u64(bytes, 8 * MIB), self->bytes / 8);
    uint64_t chosen_max = self->heap->max_segment_bytes;
    bytes = min_u64(bytes, chosen_max ? chosen_max : min_u64(peak / 400 + 6 * MIB, 32 * MIB));
    return max_u64(align_down(bytes, page_bytes), page_bytes);
}

static vrl_status take_hole(alloc_search *self, block *hole, device_address start)
{
    vrl_status status = records_ensure(&self->heap->records, 2);
    if (status == VRL_OK)
        self->found = hole_take(&self->heap->records, search_holes(self), hole, start, self->bytes);
    return status;
}

/* From the cache's own holes, with no call to the driver. */
static vrl_status reuse(alloc_search *self)
{
    block *hole = hole_find(self, self->cache, false);
    if (hole)
        return take_hole(self, hole, align_up(hole->start, self->alignment));
    return self->size_class == CLASS_LARGE ? views_reuse(self, 0) : VRL_OK;
}

/* A step that cannot help returns VRL_OK with nothing found. Any other status is a real failure. */
static bool is_unserved(const alloc_search *self, vrl_status status)
{
    return status == VRL_OK && !self->found;
}

static vrl_status grow_exactly(alloc_search *self, growth_site where, block **out_hole)
{
    *out_hole = NULL;
    if (where.bytes >= self->refused_bytes)
        return VRL_OK;
    vrl_status status = arena_grow(self, where, segment_bytes(self), out_hole);
    if (status != VRL_E_DEVICE_OOM)
        return status;
    self->refused_bytes = where.bytes;
    error_save(self->cause);
    return VRL_OK;
}

/* Rounds a small growth, or one that extends a hole, up to whole segments, since more is likely to
 * follow. It does so only within BOUND_GROW, and falls back to the exact size. */
static vrl_status grow(alloc_search *self, growth_site where, block **out_hole)
{
    growth_site rounded_up = where;
    uint64_t step_bytes = segment_bytes(self);
    rounded_up.bytes = where.bytes < self->bytes ? round_up(where.bytes, step_bytes) : step_bytes;
    rounded_up.bytes = min_u64(rounded_up.bytes, room_under(self, BOUND_GROW));
    rounded_up.bytes = min_u64(rounded_up.bytes, block_end(where.gap) - where.start);
    *out_hole = NULL;
    vrl_status status =
        rounded_up.bytes > where.bytes ? grow_exactly(self, rounded_up, out_hole) : VRL_OK;
    return status != VRL_OK || *out_hole ? status : grow_exactly(self, where, out_hole);
}

/* It may grow and still find nothing, if another thread has taken a hole that the site extends. */
static vrl_status grow_in_place(alloc_search *self, growth_site where, bool *out_has_grown)
{
    block *hole;
    vrl_status status = grow(self, where, &hole);
    *out_has_grown = hole;
    if (!hole)
        return status;
    return hole_fits(hole, self->bytes, self->alignment)
               ? take_hole(self, hole, align_up(hole->start, self->alignment))
               : reuse(self);
}

/* The fewest new bytes that would serve the search, by growing in place or by a view. */
static vrl_status count_missing(const alloc_search *self, growth_site in_place, uint64_t *out_bytes)
{
    uint64_t for_view = UINT64_MAX;
    vrl_status status =
        self->size_class == CLASS_LARGE ? view_count_missing(self, &for_view) : VRL_OK;
    *out_bytes = min_u64(in_place.bytes, round_up(for_view, self->heap->account.page_bytes));
    return status;
}

/* Serves the search with the least growth, in place or by a view, if that stays under the bound. */
static vrl_status assemble(alloc_search *self, bound which)
{
    vrl_status status = reuse(self);
    for (bool has_grown = true; has_grown && is_unserved(self, status);) {
        growth_site in_place = arena_find_site(self);
        uint64_t missing_bytes;
        status = count_missing(self, in_place, &missing_bytes);
        if (status != VRL_OK || missing_bytes > room_under(self, which) ||
            missing_bytes >= self->refused_bytes)
            break;
        if (missing_bytes == in_place.bytes) {
            status = grow_in_place(self, in_place, &has_grown);
            continue;
        }
        if (missing_bytes == 0)
            return view_make(self);
        growth_site anywhere = arena_find_any_site(search_arena(self), missing_bytes);
        if (!anywhere.gap)
            break;
        block *hole;
        status = grow(self, anywhere, &hole);
        has_grown = hole;
        if (status == VRL_OK)
            status = reuse(self);
    }
    return status;
}

static vrl_status move_from(alloc_search *self, stream_cache *donor, size_class cls,
                            uint64_t *missing_bytes)
{
    for (block *hole = bins_from(&donor->holes[cls], bin_of(self->heap->account.page_bytes)), *next;
         hole && *missing_bytes; hole = next) {
        next = bins_after(&donor->holes[cls], hole);
        span segments = arena_last_segments_in(hole, *missing_bytes);
        if (segments.start == segments.end)
            continue;
        views_release_unused(donor->pool);
        vrl_status status = arena_move_in(self, hole, segments);
        if (status != VRL_OK)
            return status == VRL_E_DEVICE_OOM ? VRL_OK : status;
        *missing_bytes = sub_or_zero(*missing_bytes, segments.end - segments.start);
    }
    return VRL_OK;
}

/* A graph may be launched on any stream, so a pool takes only what no stream is using. */
static vrl_status move_missing(alloc_search *self)
{
    vrl_heap *heap = self->heap;
    stream_cache *donor = self->cache->pool->id ? &heap->general.common : self->cache;
    uint64_t missing_bytes;
    vrl_status status = count_missing(self, arena_find_site(self), &missing_bytes);
    for (size_class cls = CLASS_COUNT; cls-- > 0 && status == VRL_OK && missing_bytes;) {
        if (&heap->general.arenas[cls] == search_arena(self))
            continue;
        status = stream_caches_gather(heap, donor, cls, self->may_query);
        if (status == VRL_OK)
            status = move_from(self, donor, cls, &missing_bytes);
    }
    return status;
}

/* As assemble(), with the other arenas' free segments too. Small-arena segments are only aliased in
 * a view, never moved: if segments moved both ways, a workload with two phases would never settle.
 */
static vrl_status assemble_from_all(alloc_search *self, bound which)
{
    self->may_join_small = true;
    if (search_arena(self) == &self->heap->general.arenas[CLASS_LARGE]) {
        vrl_status status =
            stream_caches_gather(self->heap, self->cache, CLASS_SMALL, self->may_query);
        return status == VRL_OK ? assemble(self, which) : status;
    }
    /* Segments may not land where they were missing, and then more are needed. */
    vrl_status status = reuse(self);
    for (bool has_moved = true; has_moved && is_unserved(self, status);) {
        uint64_t held_bytes = search_arena(self)->held_bytes;
        status = move_missing(self);
        has_moved = search_arena(self)->held_bytes > held_bytes;
        if (status == VRL_OK)
            status = assemble(self, has_moved ? BOUND_TARGET : which);
    }
    return status;
}

static vrl_status take_idle_holes(alloc_search *self)
{
    vrl_heap *heap = self->heap;
    /* Getting memory back from a foreign stream takes a fence, and that includes any hole that has
     * merged with its frees. So it is given only what it needs. */
    if (self->cache->timeline->is_foreign && !self->cache->pool->id)
        return stream_caches_lend(self, &(bool){0});
    vrl_status status = VRL_OK;
    stream_cache_take_idle(heap, self->cache, &self->cache->pool->common, self->size_class);
    /* If streams alternate in long phases, the new one takes all idle holes, which gives the layout
     * of a single stream. Concurrent streams would only take them straight back. */
    bool takes_all = !self->cache->pool->id && streams_alternate(heap, self->cache);
    for (size_class cls = 0; takes_all && cls < CLASS_COUNT && status == VRL_OK; cls++)
        status = stream_caches_gather(heap, self->cache, cls, self->may_query);
    return status;
}

static vrl_status take_what_is_idle(alloc_search *self)
{
    vrl_status status = self->may_query ? foreign_limit_caches(self->heap) : VRL_OK;
    if (status == VRL_OK && self->may_query)
        status = heap_poll(self->heap);
    if (status == VRL_OK)
        status = take_idle_holes(self);
    return status == VRL_OK ? reuse(self) : status;
}

static vrl_status grow_if_within_bound(alloc_search *self)
{
    growth_site in_place = arena_find_site(self);
    return in_place.bytes <= room_under(self, BOUND_GROW)
               ? grow_in_place(self, in_place, &(bool){0})
               : VRL_OK;
}

static vrl_status borrow(alloc_search *self)
{
    bool has_lent;
    vrl_status status = stream_caches_lend(self, &has_lent);
    if (status == VRL_OK && !has_lent)
        status = stream_caches_gather(self->heap, self->cache, self->size_class, self->may_query);
    return status;
}

static vrl_status reclaim_pools(alloc_search *self)
{
    uint64_t held_bytes = self->heap->account.held_bytes;
    vrl_status status = heap_reclaim_pools(self->heap);
    if (self->heap->account.held_bytes < held_bytes)
        self->refused_bytes = UINT64_MAX;
    return status;
}

/* Repeats the searches that were cut short to save time. */
static vrl_status search_thoroughly(alloc_search *self)
{
    bool was_gather_cut = !heap_may_scan(self->heap);
    self->is_thorough = true;
    heap_allow_scans(self->heap);
    vrl_status status =
        was_gather_cut && !self->cache->pool->id
            ? stream_caches_gather(self->heap, self->cache, self->size_class, self->may_query)
            : VRL_OK;
    return status == VRL_OK ? assemble_from_all(self, BOUND_WAIT) : status;
}

static vrl_status wait_for_others(alloc_search *self)
{
    vrl_status status = foreign_try_fence(self->heap);
    for (bool is_last = false; is_unserved(self, status) && !is_last && self->may_query;) {
        status = stream_caches_take_by_waiting(self, &is_last);
        if (status == VRL_OK && !is_last)
            status = assemble_from_all(self, BOUND_WAIT);
    }
    return status;
}

/* The last resort: the calling thread waits for memory that no stream could be made to wait for. */
static vrl_status wait_for_device(alloc_search *self)
{
    vrl_heap *heap = self->heap;
    bool could_help = self->cache->pool->id || heap_has_unmapping_memory(heap) ||
                      pools_any_released(heap) ||
                      (foreign_needs_fence(heap) && foreign_check_no_capture(heap) == VRL_OK);
    if (!heap->account.device->streams || !could_help)
        return VRL_OK;
    heap_allow_scans(heap);
    vrl_status status = heap_finish_device(heap);
    if (status == VRL_OK)
        status = heap_poll(heap);
    if (status == VRL_OK)
        status = heap_reclaim_pools(heap);
    if (status == VRL_OK && !self->cache->pool->id)
        status = stream_caches_gather(heap, self->cache, self->size_class, true);
    self->refused_bytes = UINT64_MAX;
    return status == VRL_OK ? assemble_from_all(self, BOUND_NONE) : status;
}

static vrl_status search_in_class(alloc_search *self)
{
    bool is_general = !self->cache->pool->id;
    vrl_status status = arena_open(self->heap, self->cache->pool, self->size_class);
    if (status == VRL_OK)
        status = take_what_is_idle(self);
    if (is_unserved(self, status))
        status = grow_if_within_bound(self);
    if (is_unserved(self, status) && is_general)
        status = borrow(self);
    if (is_unserved(self, status))
        status = assemble(self, BOUND_TARGET);
    if (is_unserved(self, status) && self->may_query)
        status = reclaim_pools(self);
    if (is_unserved(self, status))
        status = assemble_from_all(self, BOUND_WAIT);
    if (is_unserved(self, status))
        status = search_thoroughly(self);
    if (is_unserved(self, status) && self->may_query && is_general)
        status = wait_for_others(self);
    if (is_unserved(self, status))
        status = assemble(self, BOUND_NONE);
    if (is_unserved(self, status) && self->may_query)
        status = wait_for_device(self);
    return status;
}

static vrl_status search_all_classes(alloc_search *self)
{
    size_class own_class = self->size_class;
    vrl_status status = search_in_class(self);
    if (is_unserved(self, status) && own_class == CLASS_SMALL) {
        self->size_class = CLASS_LARGE;
        status = search_in_class(self);
        self->size_class = own_class;
    }
    return status;
}

/* While another thread grows the heap, only a hole that fits as it is can serve. */
static vrl_status search_beside_grower(alloc_search *self)
{
    bool has_lent = false;
    vrl_status status = take_what_is_idle(self);
    if (is_unserved(self, status) && !self->cache->pool->id)
        status = stream_caches_lend(self, &has_lent);
    if (is_unserved(self, status) && has_lent)
        status = reuse(self);
    if (!is_unserved(self, status))
        return status;
    grower_wait(self);
    return reuse(self);
}

static vrl_status search(alloc_search *self)
{
    vrl_status status =
        self->heap->captures ? VRL_E_BUSY : timeline_check_not_capturing(self->cache->timeline);
    if (status != VRL_OK && status != VRL_E_BUSY)
        return status;
    self->may_query = status == VRL_OK;
    self->refused_bytes = UINT64_MAX;
    status = VRL_OK;
    while (is_unserved(self, status) && self->heap->grower)
        status = search_beside_grower(self);
    uint64_t frees = self->heap->frees;
    if (is_unserved(self, status))
        status = search_all_classes(self);
    /* Blocks may have been freed while a growth waited in vain. */
    if (is_unserved(self, status) && self->heap->frees != frees)
        status = search_all_classes(self);
    return status;
}

vrl_status slow_path_alloc(alloc_search *self)
{
    self->heap->misses++;
    vrl_status status = reuse(self);
    if (!is_unserved(self, status))
        return status;
    char cause[ERROR_MESSAGE_BYTES];
    cause[0] = '\0';
    self->cause = cause;
    self->cache->users++; /* or heap_poll() could remove the cache */
    self->cache->pool->searches++;
    status = search(self);
    self->cache->pool->searches--;
    self->cache->users--;
    self->cause = NULL;
    if (!is_unserved(self, status))
        return status;
    return FAIL(VRL_E_DEVICE_OOM, "%s", cause[0] ? cause : "the heap has run out of addresses");
}

vrl_status slow_path_alloc_at(alloc_search *self, device_address address)
{
    vrl_heap *heap = self->heap;
    /* A pending use on a foreign stream can be ended only by waiting for the device. */
    bool must_wait = heap->pending_bytes && foreign_needs_fence(heap) &&
                     foreign_check_no_capture(heap) == VRL_OK;
    vrl_status status = must_wait ? heap_finish_device(heap) : VRL_OK;
    if (status == VRL_OK && !heap->captures)
        status = pending_uses_resolve(heap);
    for (size_class cls = 0; cls < CLASS_COUNT && is_unserved(self, status); cls++) {
        self->size_class = cls;
        EACH_HOLE (hole, search_holes(self), self->bytes)
            if (address - hole->start < hole->bytes && self->bytes <= block_end(hole) - address)
                return take_hole(self, hole, address);
    }
    if (status == VRL_OK)
        status = views_reuse(self, address);
    if (!is_unserved(self, status))
        return status;
    return FAIL(VRL_E_NOT_FOUND, "the pool has no %s free at 0x%" PRIx64 " on that stream",
                SIZE_TEXT(self->bytes), address);
}
