#include "heap/lane.h"

#include "base/error.h"
#include "heap/holes.h"
#include "heap/trace.h"
#include "heap/view.h"

#include <stdlib.h>

#define LEAST_FREES_IN_TURN 16

/* Numbers come round again, so that a trace with any number of brief streams can be read. */
static uint64_t unused_number(const vrl_heap *heap)
{
    bool is_used[TRACE_MAX_STREAMS] = {false};
    for (const lane *each = heap->lanes; each; each = each->next)
        is_used[each->number] = true;
    uint64_t number = 0;
    while (number < TRACE_MAX_STREAMS - 1 && is_used[number])
        number++;
    return number;
}

static vrl_status add_lane(vrl_heap *heap, pool *owner, vrl_device *device, vrl_stream stream)
{
    lane *self = calloc(1, sizeof *self);
    if (self)
        self->timeline = timeline_open(device, stream, &heap->account.counts);
    if (!self || !self->timeline) {
        free(self);
        return FAIL_HOST_OOM();
    }
    self->stream = stream;
    self->has_slow_free = self->timeline->thread != 0;
    self->pool = owner;
    self->number = unused_number(heap);
    self->next = heap->lanes;
    heap->lanes = self;
    return VRL_OK;
}

static void forget_cached(vrl_heap *heap, const lane *self)
{
    lane **slot = lane_cache_slot(heap, self->stream);
    *slot = *slot == self ? NULL : *slot;
}

vrl_status lane_for(vrl_heap *heap, pool *owner, vrl_device *device, vrl_stream stream, lane **out)
{
    if (stream == VRL_STREAM_OF_BLOCK)
        return FAIL(VRL_E_INVALID, "VRL_STREAM_OF_BLOCK is only for a free");
    lane *self = heap->lanes;
    while (self && (self->pool != owner || !timeline_is_of(self->timeline, device, stream)))
        self = self->next;
    vrl_status status = self ? VRL_OK : add_lane(heap, owner, device, stream);
    if (status != VRL_OK)
        return status;
    *out = self = self ? self : heap->lanes;
    if (!owner->id && device == heap->account.device && !self->has_slow_free && !heap->recorder) {
        forget_cached(heap, self);
        self->stream = stream; /* the legacy stream has two names */
        *lane_cache_slot(heap, stream) = self;
    }
    return VRL_OK;
}

static void make_hole(vrl_heap *heap, block *freed, lane *owner, uint64_t tick)
{
    if (freed->view)
        view_vacate(heap, freed, owner, tick);
    else
        hole_give(&heap->records, freed, owner, tick);
}

/* If the event cannot be recorded now, the next poll does it. */
static void mark_soon(const vrl_heap *heap, lane *self)
{
    if (!heap->captures)
        timeline_mark(self->timeline);
}

static bool is_same_stream(const lane *a, const lane *b)
{
    return a == b || (a->timeline->stream == b->timeline->stream &&
                      a->timeline->device == b->timeline->device &&
                      a->timeline->thread == b->timeline->thread && !a->timeline->is_retired &&
                      !b->timeline->is_retired);
}

static void add_claim(const vrl_heap *heap, use *claim)
{
    lane *user = claim->lane;
    claim->tick = timeline_tick(user->timeline);
    claim->next = NULL;
    *(user->first_claim ? &user->last_claim->next : &user->first_claim) = claim;
    user->last_claim = claim;
    mark_soon(heap, user);
}

void lane_take_back(vrl_heap *heap, block *freed, lane *owner)
{
    size_t claims = 0;
    for (use *each = freed->uses, *next; each; each = next) {
        next = each->next;
        if (is_same_stream(each->lane, owner)) {
            each->lane->users--;
            free(each);
        } else {
            add_claim(heap, each);
            claims++;
        }
    }
    uint64_t tick = timeline_tick(owner->timeline);
    /* Later, no other thread could record on this thread's own stream. */
    if (owner->timeline->thread)
        mark_soon(heap, owner);
    freed->lane->users--;
    if (!claims) {
        make_hole(heap, freed, owner, tick);
        return;
    }
    freed->kind = BLOCK_PENDING;
    freed->lane = owner;
    freed->claims = claims;
    freed->tick = tick;
    owner->users++;
    heap->pending_bytes += freed->bytes;
}

vrl_status lane_add_use(lane *user, block *used)
{
    bool is_known = is_same_stream(user, used->lane);
    for (const use *each = used->uses; each; each = each->next)
        is_known |= each->lane == user;
    if (is_known)
        return VRL_OK;
    use *added = malloc(sizeof *added);
    if (!added)
        return FAIL_HOST_OOM();
    *added = (use){.lane = user, .block = used, .next = used->uses};
    used->uses = added;
    user->users++;
    return VRL_OK;
}

vrl_status lanes_retire(vrl_heap *heap, vrl_stream stream)
{
    bool is_default = (uintptr_t)stream <= (uintptr_t)VRL_STREAM_PER_THREAD;
    for (lane *each = heap->lanes; each; each = each->next) {
        vrl_device *device = is_default ? heap->account.device : each->timeline->device;
        if (!timeline_is_of(each->timeline, device, stream))
            continue;
        vrl_status status = timeline_retire(each->timeline);
        if (status != VRL_OK)
            return status;
        each->has_slow_free = true;
        forget_cached(heap, each);
    }
    return VRL_OK;
}

static void resolve(vrl_heap *heap, use *claim)
{
    block *freed = claim->block;
    claim->lane->users--;
    free(claim);
    if (--freed->claims)
        return;
    heap->pending_bytes -= freed->bytes;
    freed->lane->users--;
    make_hole(heap, freed, freed->lane, freed->tick);
}

vrl_status lanes_resolve_claims(vrl_heap *heap)
{
    for (lane *each = heap->lanes; each && heap->pending_bytes; each = each->next) {
        vrl_status status = each->first_claim ? timeline_poll(each->timeline) : VRL_OK;
        if (status != VRL_OK)
            return status;
        while (each->first_claim && timeline_has_passed(each->timeline, each->first_claim->tick)) {
            use *claim = each->first_claim;
            each->first_claim = claim->next;
            resolve(heap, claim);
        }
    }
    return VRL_OK;
}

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

static bool has_holes(const lane *self)
{
    return self->holes[CLASS_SMALL].used_words || self->holes[CLASS_LARGE].used_words;
}

static void unlink_lane(vrl_heap *heap, lane **link)
{
    lane *self = *link;
    *link = self->next;
    forget_cached(heap, self);
    for (use *each = self->first_claim, *next; each; each = next) {
        next = each->next;
        free(each);
    }
    timeline_drop(self->timeline);
    free(self);
}

vrl_status lanes_clear_retired(vrl_heap *heap)
{
    for (lane **link = &heap->lanes; *link;) {
        lane *each = *link;
        bool is_over = each->timeline->is_retired && !each->pool->id;
        vrl_status status = is_over && has_holes(each) ? timeline_poll(each->timeline) : VRL_OK;
        if (status != VRL_OK)
            return status;
        for (size_class of = 0; is_over && of < CLASS_COUNT; of++)
            lane_take_clean(heap, &each->pool->common, each, of);
        /* Nothing says when a thread ends, so its lane goes whenever it is empty. */
        if (each->has_slow_free && !each->users && !has_holes(each))
            unlink_lane(heap, link);
        else
            link = &each->next;
    }
    return VRL_OK;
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
    resolve(heap, claim);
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
        mark_soon(heap, self->lane);
    return status == VRL_E_BUSY ? VRL_OK : status;
}

void lanes_free(vrl_heap *heap, const pool *owner)
{
    for (lane **link = &heap->lanes; *link;) {
        if (!owner || (*link)->pool == owner)
            unlink_lane(heap, link);
        else
            link = &(*link)->next;
    }
}
