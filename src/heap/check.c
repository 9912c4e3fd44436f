/* The validator, for tests. */
#include "heap/pool.h"
#include "heap/view.h"

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return "not so: " #condition;                                                          \
    } while (0)
#define REQUIRE_SOUND(call)                                                                        \
    do {                                                                                           \
        const char *fault = (call);                                                                \
        if (fault)                                                                                 \
            return fault;                                                                          \
    } while (0)

typedef struct tally {
    size_t binned; /* holes and gaps */
    size_t live;
    uint64_t live_bytes;
    uint64_t pending_bytes;
    uint64_t piece_bytes;
    uint64_t tenant_bytes;
} tally;

static const char *check_bins(const bins *self, block_kind kind, const lane *owner, size_t *count)
{
    for (unsigned bin = 0; bin < BIN_COUNT; bin++) {
        REQUIRE(!self->first[bin] == !(self->used[bin / 64] >> bin % 64 & 1));
        REQUIRE(!self->used[bin / 64] == !(self->used_words >> bin / 64 & 1));
        for (const block *each = self->first[bin]; each; each = each->next, ++*count)
            REQUIRE(each->kind == kind && each->lane == owner && *each->link == each &&
                    each->bin == bin && bin_of(each->bytes) == bin);
    }
    return NULL;
}

static const char *check_backed(const range *where, device_address start, device_address end)
{
    for (size_t at = range_search(where, start); start < end; at++) {
        REQUIRE(at < where->mappings.count);
        REQUIRE(where->mappings.items[at].start <= start && !where->mappings.items[at].is_leaving);
        start = where->mappings.items[at].end;
    }
    return NULL;
}

/* All that may be there is what a rollback could not unmap. */
static const char *check_unbacked(const range *where, device_address start, device_address end)
{
    for (size_t at = range_search(where, start);
         at < where->mappings.count && where->mappings.items[at].start < end; at++)
        REQUIRE(where->mappings.items[at].is_leaving && !where->mappings.items[at].timeline);
    return NULL;
}

static const char *count_block(const vrl_heap *heap, const block *each, tally *sums)
{
    if (each->kind == BLOCK_LIVE) {
        REQUIRE(*records_find_live(&heap->records, each->start) == each);
        sums->live++;
        sums->live_bytes += each->bytes - each->slack_bytes;
    }
    sums->binned += each->kind == BLOCK_HOLE || each->kind == BLOCK_GAP;
    sums->pending_bytes += each->kind == BLOCK_PENDING ? each->bytes : 0;
    sums->piece_bytes += each->kind == BLOCK_PIECE ? each->bytes : 0;
    return NULL;
}

static const char *check_arena(const vrl_heap *heap, const arena *self, tally *sums)
{
    device_address at = self->range->start;
    uint64_t held_bytes = 0;
    for (const block *each = self->edge.after; each != &self->edge; each = each->after) {
        REQUIRE(each->start == at && each->after->before == each && !each->view);
        REQUIRE(each->bytes && each->bytes % VRL_HEAP_ALIGNMENT == 0);
        at = block_end(each);
        if (each->kind == BLOCK_HOLE || each->kind == BLOCK_GAP)
            REQUIRE(each->after->kind != each->kind || each->after->lane != each->lane);
        if (each->kind == BLOCK_GAP)
            REQUIRE_SOUND(check_unbacked(self->range, each->start, at));
        if (each->kind != BLOCK_GAP && each->kind != BLOCK_LEAVING) {
            REQUIRE_SOUND(check_backed(self->range, each->start, at));
            held_bytes += each->bytes;
        }
        REQUIRE_SOUND(count_block(heap, each, sums));
    }
    REQUIRE(at == self->range->end && held_bytes == self->held_bytes);
    return NULL;
}

static const char *check_views(const vrl_heap *heap, const pool *self, tally *sums)
{
    for (const view *each = self->views; each; each = each->next) {
        for (size_t i = 0; i < each->extent_count && !each->is_cut; i++)
            REQUIRE_SOUND(
                check_backed(each->extents[i].range, each->extents[i].start, each->extents[i].end));
        if (!each->pieces)
            continue;
        REQUIRE(each->tenant->view == each);
        REQUIRE_SOUND(check_backed(each->range, each->tenant->start, block_end(each->tenant)));
        REQUIRE_SOUND(count_block(heap, each->tenant, sums));
        sums->tenant_bytes += each->tenant->bytes;
    }
    return NULL;
}

__attribute__((nonnull)) static const char *check_heap(const vrl_heap *self)
{
    tally sums = {0};
    size_t binned = 0;
    uint64_t held_bytes = 0;
    for (size_class of = 0; of < CLASS_COUNT; of++) {
        for (const pool *each = &self->general; each; each = each->next) {
            REQUIRE_SOUND(each->arenas[of].range ? check_arena(self, &each->arenas[of], &sums)
                                                 : NULL);
            REQUIRE_SOUND(check_bins(&each->arenas[of].gaps, BLOCK_GAP, NULL, &binned));
            REQUIRE_SOUND(check_bins(&each->common.holes[of], BLOCK_HOLE, &each->common, &binned));
            held_bytes += each->arenas[of].held_bytes;
        }
        for (const lane *each = self->lanes; each; each = each->next)
            REQUIRE_SOUND(check_bins(&each->holes[of], BLOCK_HOLE, each, &binned));
    }
    for (const pool *each = &self->general; each; each = each->next)
        REQUIRE_SOUND(check_views(self, each, &sums));
    for (const range *each = self->account.ranges; each && self->account.is_tidy; each = each->next)
        REQUIRE(!each->leaving_count && !each->is_closed);
    REQUIRE(binned == sums.binned && sums.piece_bytes == sums.tenant_bytes);
    REQUIRE(sums.live == self->allocations - self->frees && sums.live_bytes == self->live_bytes);
    REQUIRE(sums.pending_bytes == self->pending_bytes && held_bytes <= self->account.held_bytes);
    return NULL;
}

const char *heap_find_fault(vrl_heap *self)
{
    latch_take(&self->latch);
    const char *fault = check_heap(self);
    latch_give(&self->latch);
    return fault;
}
