#include "heap/lending.h"

#include "heap/holes.h"
#include "heap/lane.h"

#define LEAST_FREES_IN_TURN 16

static void hand_over(vrl_heap *heap, block *hole, lane *into, uint64_t tick)
{
    bins_remove(&hole->lane->holes[hole->size_class], hole);
    hole_give(&heap->records, hole, into, tick);
}

void lane_take_clean(vrl_heap *heap, lane *into, lane *from, size_class of)
{
    for (block *hole = bins_from(&from->holes[of], 0), *next; hole; hole = next) {
        next = bins_after(&from->holes[of], hole);
        if (hole_is_clean(hole))
            hand_over(heap, hole, into, 0);
    }
}

vrl_status lanes_gather(vrl_heap *heap, lane *into, size_class of, bool may_ask)
{
    if (into != &into->pool->common)
        lane_take_clean(heap, into, &into->pool->common, of);
    for (lane *each = heap->lanes; each; each = each->next) {
        if (each == into || each->pool != into->pool || !each->holes[of].used_words)
            continue;
        vrl_status status = may_ask ? timeline_poll(each->timeline) : VRL_OK;
        if (status != VRL_OK)
            return status;
        lane_take_clean(heap, into, each, of);
    }
    return VRL_OK;
}

bool lanes_take_turns(vrl_heap *heap, const lane *asker)
{
    const lane *active = NULL;
    size_t active_count = 0;
    uint64_t frees = 0;
    for (const lane *each = heap->lanes; each; each = each->next) {
        if (each->timeline->now == each->seen_tick)
            continue;
        active = each;
        active_count++;
        frees += each->timeline->now - each->seen_tick;
    }
    bool is_same_turn = active_count == 1 && active == asker;
    for (lane *each = heap->lanes; each && !is_same_turn; each = each->next)
        each->seen_tick = each->timeline->now;
    return active_count == 1 && frees >= LEAST_FREES_IN_TURN;
}

static block *first_fit(const quest *self, lane *donor, bool must_be_clean)
{
    EACH_HOLE (hole, &donor->holes[self->size_class], self->bytes)
        if (hole_fits(hole, self->bytes, self->alignment) &&
            (!must_be_clean || hole_is_clean(hole)))
            return hole;
    return NULL;
}

vrl_status lanes_lend(const quest *self, bool *out_has_lent)
{
    *out_has_lent = false;
    for (lane *donor = self->heap->lanes; donor; donor = donor->next) {
        block *hole =
            donor != self->lane && !donor->pool->id ? first_fit(self, donor, false) : NULL;
        if (hole && !hole_is_clean(hole)) {
            vrl_status status = self->may_ask ? timeline_poll(donor->timeline) : VRL_OK;
            if (status != VRL_OK)
                return status;
            hole = first_fit(self, donor, true);
        }
        if (!hole)
            continue;
        hand_over(self->heap, hole, self->lane, 0);
        *out_has_lent = true;
        break;
    }
    return VRL_OK;
}

static uint64_t bytes_kept_by(lane *self, const lane *waiter)
{
    uint64_t bytes = 0;
    for (size_class of = 0; self != waiter && of < CLASS_COUNT; of++)
        EACH_HOLE (hole, &self->holes[of], 0)
            bytes += hole->bytes;
    for (const use *claim = self->first_claim; claim; claim = claim->next)
        bytes += claim->block->lane->pool->id ? 0 : claim->block->bytes;
    return bytes;
}

/* The claimed block becomes the waiter's, so the waiter must also be behind its free. */
static vrl_status take_claim(vrl_heap *heap, use **link, lane *waiter)
{
    use *claim = *link;
    block *freed = claim->block;
    vrl_status status = freed->lane == waiter
                            ? VRL_OK
                            : timeline_order_before(freed->lane->timeline, waiter->timeline);
    if (status != VRL_OK)
        return status;
    freed->lane->users--;
    freed->lane = waiter;
    freed->tick = timeline_tick(waiter->timeline);
    waiter->users++;
    *link = claim->next;
    claim_resolve(heap, claim);
    return VRL_OK;
}

static vrl_status take_all(vrl_heap *heap, lane *donor, lane *waiter)
{
    vrl_status status = VRL_OK;
    if (donor != waiter) {
        status = timeline_order_before(donor->timeline, waiter->timeline);
        uint64_t tick = timeline_tick(waiter->timeline);
        for (size_class of = 0; status == VRL_OK && of < CLASS_COUNT; of++)
            for (block *hole; (hole = bins_from(&donor->holes[of], 0));)
                hand_over(heap, hole, waiter, tick);
    }
    for (use **link = &donor->first_claim; *link;) {
        use *claim = *link;
        if (status == VRL_OK && !claim->block->lane->pool->id &&
            (status = take_claim(heap, link, waiter)) == VRL_OK)
            continue;
        donor->last_claim = claim;
        link = &claim->next;
    }
    return status;
}

vrl_status lanes_take_by_waiting(const quest *self, bool *out_is_last)
{
    vrl_heap *heap = self->heap;
    lane *donor = NULL;
    uint64_t most_bytes = 0;
    for (lane *each = heap->lanes; each; each = each->next) {
        uint64_t bytes =
            each->pool->id || each->waited_turn == heap->turn ? 0 : bytes_kept_by(each, self->lane);
        donor = bytes > most_bytes ? each : donor;
        most_bytes = max_u64(bytes, most_bytes);
    }
    *out_is_last = !donor;
    if (!donor)
        return VRL_OK;
    donor->waited_turn = heap->turn;
    vrl_status status = take_all(heap, donor, self->lane);
    if (self->lane->timeline->thread)
        lane_mark_soon(heap, self->lane);
    return status == VRL_E_BUSY ? VRL_OK : status;
}
