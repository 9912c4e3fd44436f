/* Each segment's copy is queued as soon as it is mapped, so the next ones are created meanwhile. */
#include "swap/swap.h"

#include "base/error.h"
#include "swap/card_link.h"
#include "swap/contexts.h"

#include <stdlib.h>

static bool is_away(const segment *self)
{
    return self->state != SEGMENT_RESIDENT;
}

/* Room may come slowly, so it goes first to what keeps the link busy. */
static int by_need_of_link(const void *a, const void *b)
{
    const piece *first = ((const window *)a)->segment->pieces->items;
    const piece *second = ((const window *)b)->segment->pieces->items;
    return (first->print.is_zero + !first->ram) - (second->print.is_zero + !second->ram);
}

/* Gives the segment memory if it has none, and maps it as it was. */
static vrl_status remap(segment *self)
{
    vrl_status status = VRL_OK;
    vmm_lock();
    if (self->state == SEGMENT_SWAPPED &&
        TRY(&status, cuMemCreate, &self->memory.handle, self->memory.bytes, &self->options, 0))
        vmm_set_state(self, SEGMENT_IN_TRANSIT);
    for (mapping *each = LIST_FIRST(&self->mappings); each; each = LIST_NEXT(each, aliases)) {
        uint64_t bytes = each->end - each->start;
        if (each->state == MAPPING_SUSPENDED &&
            TRY(&status, cuMemMap, each->start, bytes, each->offset, self->memory.handle, 0))
            each->state = MAPPING_ACTIVE;
        for (size_t i = 0; i < each->access.count; i++)
            (void)TRY(&status, cuMemSetAccess, each->start, bytes, &each->access.items[i], 1);
    }
    vmm_unlock();
    return status;
}

static vrl_status queue_restore(card_link *link, window *shown)
{
    vrl_status status = remap(shown->segment);
    if (status == VRL_OK)
        status = window_open(shown);
    EACH_PIECE (each, shown->segment->pieces)
        if (status == VRL_OK)
            status =
                card_link_restore(link, each, shown->start + piece_offset(shown->segment, each));
    return status;
}

/* A failure gives back what it took, or two jobs could each hold half of what either needs. */
static void settle(window_list *away, size_t restored_count, vrl_status status)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    EACH_WINDOW (each, away) {
        window_close(each);
        if (status != VRL_OK && each->segment->state == SEGMENT_IN_TRANSIT)
            (void)swap_evict(each->segment);
    }
    vmm_lock();
    for (size_t i = 0; status == VRL_OK && i < restored_count; i++)
        vmm_set_state(away->items[i].segment, SEGMENT_RESIDENT);
    vmm_unlock();
    error_restore(cause);
}

static vrl_status restore_card(cu_device card, window_list *away,
                               bool (*may_create)(cu_device, uint64_t), bool *out_is_whole)
{
    qsort(away->items, away->count, sizeof away->items[0], by_need_of_link);
    card_link link;
    vrl_status status = card_link_open(card, &link);
    size_t count = 0;
    for (; status == VRL_OK && count < away->count; count++) {
        const segment *next = away->items[count].segment;
        if (next->state == SEGMENT_SWAPPED && !may_create(card, next->memory.bytes))
            break;
        status = queue_restore(&link, &away->items[count]);
    }
    (void)TRY(&status, cuStreamSynchronize, link.stream);
    card_link_close(&link);
    settle(away, count, status);
    *out_is_whole = count == away->count;
    return status;
}

vrl_status swap_in(bool (*may_create)(cu_device card, uint64_t bytes))
{
    vrl_status status = VRL_OK;
    bool is_whole = true;
    for (cu_device card = 0; card < MAX_ORDINALS && status == VRL_OK && is_whole; card++) {
        vmm_usage usage = vmm_usage_of(card);
        window_list away = {0};
        if ((usage.swapped_bytes || usage.movable_bytes) && !contexts_is_dead(card))
            status = windows_list(card, is_away, &away);
        if (status == VRL_OK && away.count)
            status = restore_card(card, &away, may_create, &is_whole);
        free(away.items);
    }
    return status;
}
