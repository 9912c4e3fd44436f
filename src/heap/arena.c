#include "heap/arena.h"

#include "base/error.h"
#include "heap/holes.h"

/* Of the 128 TiB that a process has. */
#define MOST_ARENA_BYTES (8192 * GIB)

/* A program may have hundreds of pools, so theirs are tighter. Small blocks that overflow go among
 * the large, and a large one that finds no gap is put together from several. */
static uint64_t address_bytes(const vrl_heap *heap, const pool *owner, size_class of)
{
    uint64_t bytes = heap->account.device->total_bytes;
    if (of == CLASS_LARGE)
        bytes += owner->id ? bytes / 8 : bytes;
    else if (owner->id)
        bytes = min_u64(bytes, GIB);
    return round_up(min_u64(bytes, MOST_ARENA_BYTES), heap->account.page_bytes);
}

vrl_status arena_open(vrl_heap *heap, pool *owner, size_class of)
{
    arena *self = &owner->arenas[of];
    if (self->range)
        return VRL_OK;
    vrl_status status = records_ensure(&heap->records, 1);
    if (status == VRL_OK)
        status = range_open(&heap->account, address_bytes(heap, owner, of), &self->range);
    if (status != VRL_OK)
        return status;
    block *gap = records_take(&heap->records);
    *gap = (block){.start = self->range->start,
                   .bytes = self->range->end - self->range->start,
                   .before = &self->edge,
                   .after = &self->edge,
                   .kind = BLOCK_GAP,
                   .size_class = (uint8_t)of};
    self->edge = (block){.before = gap, .after = gap, .kind = BLOCK_EDGE};
    bins_add(&self->gaps, gap);
    return VRL_OK;
}

void arena_close(vrl_heap *heap, arena *self)
{
    if (!self->range)
        return;
    while (self->edge.after != &self->edge)
        block_drop(&heap->records, self->edge.after);
    range_close(self->range, NULL, 0);
}

static bool is_hole_of(const block *each, const lane *owner)
{
    return each->kind == BLOCK_HOLE && each->lane == owner;
}

static site site_in(const quest *self, block *gap)
{
    uint64_t page_bytes = self->heap->account.page_bytes;
    const block *first = is_hole_of(gap->before, self->lane) ? gap->before : gap;
    const block *last = is_hole_of(gap->after, self->lane) ? gap->after : gap;
    device_address start = align_up(first->start, self->alignment);
    device_address end = start + self->bytes;
    if (end > block_end(last))
        return (site){0};
    start = max_u64(gap->start, align_down(start, page_bytes));
    end = min_u64(block_end(gap), align_up(end, page_bytes));
    return start < end ? (site){gap, start, end - start} : (site){0};
}

site arena_find_site(const quest *self)
{
    site best = {.bytes = UINT64_MAX};
    EACH_HOLE (gap, &quest_arena(self)->gaps, 0) {
        site each = site_in(self, gap);
        if (each.gap &&
            (each.bytes < best.bytes || (each.bytes == best.bytes && each.start < best.start)))
            best = each;
    }
    return best;
}

site arena_find_room(arena *self, uint64_t bytes)
{
    site best = {0};
    EACH_HOLE (gap, &self->gaps, 0) {
        site each = {gap, gap->start, min_u64(gap->bytes, bytes)};
        if (each.bytes > best.bytes || (each.bytes == best.bytes && each.start < best.start))
            best = each;
    }
    return best;
}

static void fill(const quest *self, site where, uint64_t tick)
{
    arena *own = quest_arena(self);
    records *spares = &self->heap->records;
    own->held_bytes += where.bytes;
    hole_give(spares, hole_take(spares, &own->gaps, where.gap, where.start, where.bytes),
              self->lane, tick);
}

vrl_status arena_grow(const quest *self, site where, uint64_t segment_bytes)
{
    span addresses = {quest_arena(self)->range, where.start, where.start + where.bytes};
    vrl_status status = records_ensure(&self->heap->records, 2);
    if (status == VRL_OK)
        status = span_back(addresses, segment_bytes);
    if (status == VRL_OK)
        fill(self, where, 0);
    return status;
}

span arena_segments_in(const block *hole)
{
    const arena *self = &hole->lane->pool->arenas[hole->size_class];
    const mapping *first = range_mapping_at(self->range, hole->start);
    const mapping *last = range_mapping_at(self->range, block_end(hole) - 1);
    device_address start = first->start == hole->start ? first->start : first->end;
    device_address end = last->end == block_end(hole) ? last->end : last->start;
    return (span){self->range, start, max_u64(start, end)};
}

span arena_last_segments_in(const block *hole, uint64_t bytes)
{
    span segments = arena_segments_in(hole);
    if (segments.end - segments.start > bytes)
        segments.start = range_mapping_at(segments.range, segments.end - bytes)->start;
    return segments;
}

void arena_release(vrl_heap *heap, block *hole, span segments)
{
    lane *owner = hole->lane;
    arena *self = &owner->pool->arenas[hole->size_class];
    span_release(segments, hole_is_clean(hole) ? NULL : owner->timeline, hole->tick);
    block *gone = hole_take(&heap->records, &owner->holes[hole->size_class], hole, segments.start,
                            segments.end - segments.start);
    gone->kind = BLOCK_LEAVING;
    gone->lane = NULL;
    gone->next = self->leaving;
    self->leaving = gone;
    self->held_bytes -= gone->bytes;
}

void arena_sweep(vrl_heap *heap, arena *self)
{
    for (block **link = &self->leaving; *link;) {
        block *each = *link;
        if (span_is_vacant((span){self->range, each->start, block_end(each)})) {
            *link = each->next;
            block_merge(&heap->records, &self->gaps, each, BLOCK_GAP, NULL, 0);
        } else {
            link = &each->next;
        }
    }
}

vrl_status arena_move_in(const quest *self, block *hole, span segments)
{
    uint64_t bytes = segments.end - segments.start;
    site where = arena_find_room(quest_arena(self), bytes);
    if (!where.gap || where.bytes < bytes)
        return FAIL(VRL_E_DEVICE_OOM, "the heap has run out of addresses");
    vrl_status status = records_ensure(&self->heap->records, 4);
    if (status == VRL_OK)
        status = range_alias(quest_arena(self)->range, where.start, &segments, 1);
    if (status != VRL_OK)
        return status;
    fill(self, where, hole_is_clean(hole) ? 0 : hole->tick);
    arena_release(self->heap, hole, segments);
    return VRL_OK;
}
