/* Each segment is released as soon as its copy is complete, while the next ones are being copied,
 * so another job can fill the room at the same time. */
#include "swap/swap.h"

#include "base/error.h"
#include "swap/contexts.h"
#include "swap/host_space.h"
#include "swap/prefault.h"
#include "swap/selection.h"

/* Enough to keep the link busy while this thread pins and releases. */
#define MAX_IN_FLIGHT 8

typedef struct eviction {
    card_link link;
    prefault fresh;
    window_list *chosen;
    size_t queued_count;
    size_t released_count;
    cu_event copied[MAX_IN_FLIGHT]; /* by the segment's index */
    void (*on_release)(cu_device card);
} eviction;

static vrl_status map_new_ram(eviction *self)
{
    vrl_status status = VRL_OK;
    uint64_t *left_bytes = &swap_selection.ram_bytes;
    int node = *left_bytes ? card_link_node(&self->link) : 0;
    EACH_WINDOW (each, self->chosen) {
        EACH_PIECE (one, each->segment->pieces) {
            if (status != VRL_OK || !piece_needs_room(one) || one->bytes > *left_bytes)
                continue;
            status = prefault_add(&self->fresh, one, node);
            *left_bytes -= one->bytes;
        }
    }
    if (status == VRL_OK)
        prefault_start(&self->fresh);
    return status;
}

static vrl_status save(eviction *self, window *shown, piece *saved)
{
    prefault_wait(&self->fresh, saved);
    vrl_status status = saved->ram ? VRL_OK : host_space_take_disk(saved->bytes);
    if (status == VRL_OK)
        status = window_open(shown);
    if (status != VRL_OK)
        return status;
    return card_link_save(&self->link, saved, shown->start + piece_offset(shown->segment, saved));
}

static bool is_saved(const segment *self)
{
    EACH_PIECE (each, self->pieces)
        if (!piece_is_saved(each))
            return false;
    return true;
}

static vrl_status queue_next(eviction *self)
{
    window *shown = &self->chosen->items[self->queued_count];
    cu_event *event = &self->copied[self->queued_count++ % MAX_IN_FLIGHT];
    if (is_saved(shown->segment))
        return VRL_OK;
    vrl_status status = VRL_OK;
    if (!*event)
        (void)TRY(&status, cuEventCreate, event, CU_EVENT_NO_TIMING);
    EACH_PIECE (each, shown->segment->pieces)
        if (status == VRL_OK && !piece_is_saved(each))
            status = save(self, shown, each);
    (void)TRY(&status, cuEventRecord, *event, self->link.stream);
    return status;
}

static bool is_oldest_copied(const eviction *self)
{
    return is_saved(self->chosen->items[self->released_count].segment) ||
           DRIVER(cuEventQuery, self->copied[self->released_count % MAX_IN_FLIGHT]) == CU_OK;
}

static vrl_status release_oldest(eviction *self)
{
    window *shown = &self->chosen->items[self->released_count];
    cu_event event = self->copied[self->released_count++ % MAX_IN_FLIGHT];
    vrl_status status = VRL_OK;
    if (!is_saved(shown->segment) && !TRY(&status, cuEventSynchronize, event))
        return status;
    EACH_PIECE (each, shown->segment->pieces)
        each->is_copied = !each->print.is_zero;
    window_close(shown);
    status = swap_evict(shown->segment);
    self->on_release(self->link.card);
    return status;
}

static vrl_status evict_card(cu_device card, window_list *chosen, void (*on_release)(cu_device))
{
    eviction self = {.chosen = chosen, .on_release = on_release};
    vrl_status status = card_link_open(card, &self.link);
    if (status == VRL_OK)
        status = map_new_ram(&self);
    while (status == VRL_OK && self.released_count < chosen->count) {
        size_t in_flight = self.queued_count - self.released_count;
        bool may_queue = self.queued_count < chosen->count && in_flight < MAX_IN_FLIGHT;
        /* With few in flight, the link could run dry during a release. */
        status = may_queue && (in_flight < 3 || !is_oldest_copied(&self)) ? queue_next(&self)
                                                                          : release_oldest(&self);
    }
    prefault_end(&self.fresh);
    for (size_t i = 0; i < MAX_IN_FLIGHT; i++)
        if (self.copied[i])
            (void)DRIVER(cuEventDestroy_v2, self.copied[i]);
    card_link_close(&self.link);
    EACH_WINDOW (each, chosen)
        window_close(each);
    return status;
}

static vrl_status discard_card(cu_device card, window_list *chosen, void (*on_release)(cu_device))
{
    vrl_status status = VRL_OK;
    EACH_WINDOW (each, chosen)
        if (status == VRL_OK && (status = swap_evict(each->segment)) == VRL_OK)
            vmm_set_lost(each->segment);
    on_release(card);
    return status;
}

vrl_status swap_out(void (*on_release)(cu_device card))
{
    vrl_status status = VRL_OK;
    for (cu_device card = 0; card < MAX_ORDINALS && status == VRL_OK; card++) {
        window_list *chosen = &swap_selection.of_card[card];
        if (chosen->count)
            status = (contexts_is_dead(card) ? discard_card : evict_card)(card, chosen, on_release);
    }
    swap_cancel();
    return status;
}
