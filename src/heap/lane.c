#include "heap/lane.h"

#include "base/error.h"
#include "heap/holes.h"
#include "heap/lending.h"
#include "heap/trace.h"
#include "heap/view.h"

#include <stdlib.h>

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

void lane_mark_soon(const vrl_heap *heap, lane *self)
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
    lane_mark_soon(heap, user);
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
        lane_mark_soon(heap, owner);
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

void claim_resolve(vrl_heap *heap, use *claim)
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
            claim_resolve(heap, claim);
        }
    }
    return VRL_OK;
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

void lanes_free(vrl_heap *heap, const pool *owner)
{
    for (lane **link = &heap->lanes; *link;) {
        if (!owner || (*link)->pool == owner)
            unlink_lane(heap, link);
        else
            link = &(*link)->next;
    }
}
