#include "heap/supply.h"

#include "base/error.h"
#include "base/units.h"
#include "heap/arena.h"
#include "heap/holes.h"
#include "heap/lane.h"
#include "heap/lending.h"
#include "heap/pool.h"
#include "heap/trim.h"
#include "heap/view.h"

#include <inttypes.h>

/* How much the heap may hold before it turns to the next dearer remedy. */
typedef enum bound {
    BOUND_PLAIN,   /* past it: borrow from other streams, and join holes in a view */
    BOUND_PROMISE, /* past it: use the segments of other arenas, and reclaim released pools */
    BOUND_PENDING, /* past it: make the stream wait for others */
    BOUND_NONE
} bound;

static uint64_t peak_bytes(const quest *self)
{
    const vrl_heap *heap = self->heap;
    return max_u64(max_u64(heap->peak_live_bytes, heap->earlier_peak_bytes),
                   heap->live_bytes + self->bytes);
}

/* Small blocks get more, so that they seldom need the segments of the large. */
static uint64_t bound_bytes(const quest *self, bound which)
{
    uint64_t peak = peak_bytes(self);
    switch (which) {
    case BOUND_PLAIN:
        return peak + peak / 50 + (self->size_class == CLASS_SMALL ? 52 : 40) * MIB;
    case BOUND_PROMISE:
        return peak + peak / 50 + 62 * MIB;
    case BOUND_PENDING:
        return 2 * peak + 64 * MIB;
    case BOUND_NONE:
        break;
    }
    return UINT64_MAX;
}

static uint64_t room_under(const quest *self, bound which)
{
    const account *books = &self->heap->account;
    return align_down(sub_or_zero(bound_bytes(self, which), books->held_bytes), books->page_bytes);
}

/* The driver charges by the segment, but each hole can strand parts of two. So they are largest
 * under large blocks, which leave few holes, and never so large that a few would break the promise.
 * bench/heap.py shows what a change here does to both. */
static uint64_t segment_bytes(const quest *self)
{
    uint64_t page_bytes = self->heap->account.page_bytes;
    uint64_t peak = peak_bytes(self);
    uint64_t bytes =
        self->size_class == CLASS_SMALL ? quest_arena(self)->held_bytes / 32 : peak / 64;
    bytes = max_u64(min_u64(bytes, 8 * MIB), self->bytes / 8);
    bytes = min_u64(bytes, min_u64(peak / 400 + 6 * MIB, 32 * MIB));
    return max_u64(align_down(bytes, page_bytes), page_bytes);
}

static vrl_status take_hole(quest *self, block *hole, device_address start)
{
    vrl_status status = records_ensure(&self->heap->records, 2);
    if (status == VRL_OK)
        self->found = hole_take(&self->heap->records, quest_holes(self), hole, start, self->bytes);
    return status;
}

/* From the lane's own holes, with no call to the driver. */
static vrl_status reuse(quest *self)
{
    EACH_HOLE (hole, quest_holes(self), self->bytes)
        if (hole_fits(hole, self->bytes, self->alignment))
            return take_hole(self, hole, align_up(hole->start, self->alignment));
    return self->size_class == CLASS_LARGE ? views_reuse(self, 0) : VRL_OK;
}

/* Each step below leaves the quest open when it cannot help, and fails only for a fault. */
static bool is_open(const quest *self, vrl_status status)
{
    return status == VRL_OK && !self->found;
}

static vrl_status grow_exactly(quest *self, site where, bool *out_has_grown)
{
    *out_has_grown = false;
    if (where.bytes >= self->refused_bytes)
        return VRL_OK;
    vrl_status status = arena_grow(self, where, segment_bytes(self));
    *out_has_grown = status == VRL_OK;
    if (status != VRL_E_DEVICE_OOM)
        return status;
    self->refused_bytes = where.bytes;
    error_save(self->cause);
    return VRL_OK;
}

/* A little, or what tops up a hole, comes in whole segments where that costs nothing that matters:
 * more is likely to follow. */
static vrl_status grow(quest *self, site where, bool *out_has_grown)
{
    site ample = where;
    uint64_t step_bytes = segment_bytes(self);
    ample.bytes = where.bytes < self->bytes ? round_up(where.bytes, step_bytes) : step_bytes;
    ample.bytes = min_u64(ample.bytes, room_under(self, BOUND_PLAIN));
    ample.bytes = min_u64(ample.bytes, block_end(where.gap) - where.start);
    *out_has_grown = false;
    vrl_status status =
        ample.bytes > where.bytes ? grow_exactly(self, ample, out_has_grown) : VRL_OK;
    return status != VRL_OK || *out_has_grown ? status : grow_exactly(self, where, out_has_grown);
}

static vrl_status grow_in_place(quest *self, site where)
{
    bool has_grown;
    vrl_status status = grow(self, where, &has_grown);
    return has_grown ? reuse(self) : status;
}

/* The fewest new bytes that would do, by any means. */
static vrl_status count_missing(const quest *self, site in_place, uint64_t *out_bytes)
{
    uint64_t for_view = UINT64_MAX;
    vrl_status status =
        self->size_class == CLASS_LARGE ? view_count_missing(self, &for_view) : VRL_OK;
    *out_bytes = min_u64(in_place.bytes, round_up(for_view, self->heap->account.page_bytes));
    return status;
}

/* With as little growth as can be, if that stays under the bound. */
static vrl_status assemble(quest *self, bound which)
{
    vrl_status status = reuse(self);
    for (bool has_grown = true; has_grown && is_open(self, status);) {
        site in_place = arena_find_site(self);
        uint64_t missing_bytes;
        status = count_missing(self, in_place, &missing_bytes);
        if (status != VRL_OK || missing_bytes > room_under(self, which) ||
            missing_bytes >= self->refused_bytes)
            break;
        if (missing_bytes == in_place.bytes)
            return grow_in_place(self, in_place);
        if (missing_bytes == 0)
            return view_make(self);
        site anywhere = arena_find_room(quest_arena(self), missing_bytes);
        if (!anywhere.gap)
            break;
        status = grow(self, anywhere, &has_grown);
        if (status == VRL_OK)
            status = reuse(self);
    }
    return status;
}

static vrl_status move_from(quest *self, lane *donor, size_class of, uint64_t *missing_bytes)
{
    for (block *hole = bins_from(&donor->holes[of], bin_of(self->heap->account.page_bytes)), *next;
         hole && *missing_bytes; hole = next) {
        next = bins_after(&donor->holes[of], hole);
        span segments = arena_last_segments_in(hole, *missing_bytes);
        if (segments.start == segments.end)
            continue;
        views_forget(donor->pool);
        vrl_status status = arena_move_in(self, hole, segments);
        if (status != VRL_OK)
            return status == VRL_E_DEVICE_OOM ? VRL_OK : status;
        *missing_bytes = sub_or_zero(*missing_bytes, segments.end - segments.start);
    }
    return VRL_OK;
}

/* A graph may be launched on any stream, so a pool takes only what no stream is using. */
static vrl_status move_missing(quest *self)
{
    vrl_heap *heap = self->heap;
    lane *donor = self->lane->pool->id ? &heap->general.common : self->lane;
    uint64_t missing_bytes;
    vrl_status status = count_missing(self, arena_find_site(self), &missing_bytes);
    for (size_class of = CLASS_COUNT; of-- > 0 && status == VRL_OK && missing_bytes;) {
        if (&heap->general.arenas[of] == quest_arena(self))
            continue;
        status = lanes_gather(heap, donor, of, self->may_ask);
        if (status == VRL_OK)
            status = move_from(self, donor, of, &missing_bytes);
    }
    return status;
}

/* With the other arenas' free segments too. The small arena's are only joined into a view: if they
 * moved both ways, a workload with two phases would keep them moving for ever. */
static vrl_status assemble_from_all(quest *self, bound which)
{
    self->may_join_small = true;
    if (quest_arena(self) == &self->heap->general.arenas[CLASS_LARGE]) {
        vrl_status status = lanes_gather(self->heap, self->lane, CLASS_SMALL, self->may_ask);
        return status == VRL_OK ? assemble(self, which) : status;
    }
    /* Segments may not land where they were missing, and then more are needed. */
    vrl_status status = reuse(self);
    for (bool has_moved = true; has_moved && is_open(self, status);) {
        uint64_t held_bytes = quest_arena(self)->held_bytes;
        status = move_missing(self);
        has_moved = quest_arena(self)->held_bytes > held_bytes;
        if (status == VRL_OK)
            status = assemble(self, has_moved ? BOUND_PROMISE : which);
    }
    return status;
}

static vrl_status take_what_is_idle(quest *self)
{
    vrl_heap *heap = self->heap;
    vrl_status status = self->may_ask ? heap_tidy(heap) : VRL_OK;
    lane_take_clean(heap, self->lane, &self->lane->pool->common, self->size_class);
    /* Streams that take turns pass everything on, and so get the layout of a single stream. Those
     * that work side by side would take it straight back. */
    bool takes_all = !self->lane->pool->id && lanes_take_turns(heap, self->lane);
    for (size_class of = 0; takes_all && of < CLASS_COUNT && status == VRL_OK; of++)
        status = lanes_gather(heap, self->lane, of, self->may_ask);
    if (status == VRL_OK)
        status = reuse(self);
    if (!is_open(self, status))
        return status;
    site in_place = arena_find_site(self);
    return in_place.bytes <= room_under(self, BOUND_PLAIN) ? grow_in_place(self, in_place) : VRL_OK;
}

static vrl_status borrow(quest *self)
{
    bool has_lent;
    vrl_status status = lanes_lend(self, &has_lent);
    if (status == VRL_OK && !has_lent)
        status = lanes_gather(self->heap, self->lane, self->size_class, self->may_ask);
    return status;
}

static vrl_status reclaim_pools(quest *self)
{
    uint64_t held_bytes = self->heap->account.held_bytes;
    vrl_status status = heap_reclaim_pools(self->heap);
    if (self->heap->account.held_bytes < held_bytes)
        self->refused_bytes = UINT64_MAX;
    return status;
}

static vrl_status wait_for_others(quest *self)
{
    vrl_status status = VRL_OK;
    for (bool is_last = false; is_open(self, status) && !is_last;) {
        status = lanes_take_by_waiting(self, &is_last);
        if (status == VRL_OK && !is_last)
            status = assemble_from_all(self, BOUND_PENDING);
    }
    return status;
}

/* The last resort: the calling thread waits for memory that no stream could be made to wait for. */
static vrl_status wait_for_device(quest *self)
{
    vrl_heap *heap = self->heap;
    vrl_device *device = heap->account.device;
    if (!device->streams ||
        (!self->lane->pool->id && !heap_has_leaving_memory(heap) && !pools_any_released(heap)))
        return VRL_OK;
    vrl_status status = device->streams->finish_all(device);
    if (status == VRL_OK)
        status = heap_tidy(heap);
    if (status == VRL_OK)
        status = heap_reclaim_pools(heap);
    self->refused_bytes = UINT64_MAX;
    return status == VRL_OK ? assemble_from_all(self, BOUND_NONE) : status;
}

static vrl_status supply_in_class(quest *self)
{
    bool is_general = !self->lane->pool->id;
    vrl_status status = arena_open(self->heap, self->lane->pool, self->size_class);
    if (status == VRL_OK)
        status = take_what_is_idle(self);
    if (is_open(self, status) && is_general)
        status = borrow(self);
    if (is_open(self, status))
        status = assemble(self, BOUND_PROMISE);
    if (is_open(self, status) && self->may_ask)
        status = reclaim_pools(self);
    if (is_open(self, status))
        status = assemble_from_all(self, BOUND_PENDING);
    if (is_open(self, status) && self->may_ask && is_general)
        status = wait_for_others(self);
    if (is_open(self, status))
        status = assemble(self, BOUND_NONE);
    if (is_open(self, status) && self->may_ask)
        status = wait_for_device(self);
    return status;
}

static vrl_status search(quest *self)
{
    vrl_status status =
        self->heap->captures ? VRL_E_BUSY : timeline_check_not_capturing(self->lane->timeline);
    if (status != VRL_OK && status != VRL_E_BUSY)
        return status;
    self->may_ask = status == VRL_OK;
    self->refused_bytes = UINT64_MAX;
    status = supply_in_class(self);
    if (is_open(self, status) && self->size_class == CLASS_SMALL) {
        self->size_class = CLASS_LARGE;
        status = supply_in_class(self);
    }
    return status;
}

vrl_status supply(quest *self)
{
    self->heap->turn++;
    vrl_status status = reuse(self);
    if (!is_open(self, status))
        return status;
    char cause[ERROR_MESSAGE_BYTES];
    cause[0] = '\0';
    self->cause = cause;
    self->lane->users++; /* or it could be tidied away */
    status = search(self);
    self->lane->users--;
    self->cause = NULL;
    if (!is_open(self, status))
        return status;
    return FAIL(VRL_E_DEVICE_OOM, "%s", cause[0] ? cause : "the heap has run out of addresses");
}

vrl_status supply_at(quest *self, device_address address)
{
    vrl_status status = self->heap->captures ? VRL_OK : lanes_resolve_claims(self->heap);
    for (size_class of = 0; of < CLASS_COUNT && is_open(self, status); of++) {
        self->size_class = of;
        EACH_HOLE (hole, quest_holes(self), self->bytes)
            if (address - hole->start < hole->bytes && self->bytes <= block_end(hole) - address)
                return take_hole(self, hole, address);
    }
    if (status == VRL_OK)
        status = views_reuse(self, address);
    if (!is_open(self, status))
        return status;
    return FAIL(VRL_E_NOT_FOUND, "the pool has no %s free at 0x%" PRIx64 " on that stream",
                SIZE_TEXT(self->bytes), address);
}
