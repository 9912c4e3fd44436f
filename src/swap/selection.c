#include "swap/selection.h"

#include "swap/contexts.h"
#include "swap/fingerprint.h"
#include "swap/host_space.h"
#include "swap/swap.h"

#include <stdlib.h>

/* Eight bytes for each small page. */
#define PINNED_BYTES_PER_TABLE_BYTE 512

selection swap_selection;

/* Roughly the time for each byte to go and come back. Having RAM counts for something even if the
 * piece has changed, so the same pieces go each time, and nothing is pinned anew. */
static unsigned cost_of(const piece *self)
{
    if (self->print.is_zero)
        return 0;
    if (self->is_copied)
        return self->ram ? 1 : 3;
    return self->ram ? 2 : 4;
}

static double cost_per_byte(const segment *self)
{
    if (self->state == SEGMENT_IN_TRANSIT)
        return -1;
    uint64_t sum = 0;
    EACH_PIECE (each, self->pieces)
        sum += cost_of(each) * each->bytes;
    return (double)sum / (double)self->memory.bytes;
}

/* Large segments move at the link's rate, and small ones are bound by the driver's calls. */
static int by_cost(const void *a, const void *b)
{
    const segment *first = ((const window *)a)->segment;
    const segment *second = ((const window *)b)->segment;
    double difference = cost_per_byte(first) - cost_per_byte(second);
    if (difference != 0)
        return difference < 0 ? -1 : 1;
    uint64_t first_bytes = min_u64(first->memory.bytes, PIECE_BYTES);
    uint64_t second_bytes = min_u64(second->memory.bytes, PIECE_BYTES);
    return (first_bytes < second_bytes) - (first_bytes > second_bytes);
}

/* A program's own segment may be huge, so one is passed over if it is more than a piece larger than
 * what is still needed, and those after it are enough. */
static void keep_cheapest(window_list *self, uint64_t bytes)
{
    qsort(self->items, self->count, sizeof self->items[0], by_cost);
    uint64_t later_bytes = 0;
    EACH_WINDOW (each, self)
        later_bytes += each->segment->memory.bytes;
    size_t count = 0;
    EACH_WINDOW (each, self) {
        uint64_t size = each->segment->memory.bytes;
        later_bytes -= size;
        if (!bytes || (sub_or_zero(size, bytes) > PIECE_BYTES && later_bytes >= bytes))
            continue;
        bytes = sub_or_zero(bytes, size);
        self->items[count++] = *each;
    }
    self->count = count;
}

static bool is_on_card(const segment *self)
{
    return self->state != SEGMENT_SWAPPED;
}

/* A dead context's memory can never be read again, so all of it goes, with no copy. */
static vrl_status choose(cu_device card, uint64_t bytes, bool has_run, window_list *out)
{
    vrl_status status = windows_list(card, is_on_card, out);
    if (status != VRL_OK || !out->count || contexts_is_dead(card))
        return status;
    card_link link;
    status = card_link_open(card, &link);
    if (status == VRL_OK && has_run)
        fingerprints_update(&link, out);
    keep_cheapest(out, bytes);
    if (status == VRL_OK && !has_run)
        fingerprints_update(&link, out);
    card_link_close(&link);
    return status;
}

static void mark_chosen(const window_list *self, bool is_chosen)
{
    EACH_WINDOW (each, self)
        each->segment->pieces->is_chosen = is_chosen;
}

static uint64_t new_copies_bytes(cu_device card)
{
    uint64_t bytes = 0;
    EACH_WINDOW (each, &swap_selection.of_card[card])
        EACH_PIECE (one, each->segment->pieces)
            bytes += piece_needs_room(one) ? one->bytes : 0;
    return contexts_is_dead(card) ? 0 : bytes;
}

uint64_t swap_prepared_overhead_bytes(cu_device card)
{
    return round_up(new_copies_bytes(card) / PINNED_BYTES_PER_TABLE_BYTE, 2 * MIB);
}

vrl_status swap_prepare(const uint64_t bytes[MAX_ORDINALS], bool has_run)
{
    swap_cancel();
    vrl_status status = VRL_OK;
    uint64_t needed_bytes = 0;
    for (cu_device card = 0; card < MAX_ORDINALS && status == VRL_OK; card++) {
        window_list *chosen = &swap_selection.of_card[card];
        if (bytes[card])
            status = choose(card, bytes[card], has_run, chosen);
        mark_chosen(chosen, !contexts_is_dead(card));
        needed_bytes += new_copies_bytes(card);
    }
    if (status == VRL_OK)
        status = host_space_claim(needed_bytes, &swap_selection.ram_bytes);
    if (status != VRL_OK)
        swap_cancel();
    return status;
}

void swap_cancel(void)
{
    for (cu_device card = 0; card < MAX_ORDINALS; card++) {
        mark_chosen(&swap_selection.of_card[card], false);
        free(swap_selection.of_card[card].items);
    }
    swap_selection = (selection){0};
    host_space_end_claim();
}

void selection_reset_in_child(void)
{
    swap_selection = (selection){0};
}
