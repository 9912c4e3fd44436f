#include "report_waiters.h"

#include "json.h"

#include "base/arith.h"
#include "base/error.h"

#include <stdlib.h>

/* A card whose jobs will end is a better reason than one that is a little short for good. */
enum {
    PROSPECT_FITS,
    PROSPECT_JOBS_END,
    PROSPECT_OUTSIDERS_LEAVE,
    PROSPECT_SERVICES_END,
    PROSPECT_CARD_RECOVERS,
    PROSPECT_NONE
};

static unsigned prospect_of(const listing_detail *detail)
{
    if (detail->is_passed_over)
        return PROSPECT_NONE;
    if (detail->is_obstacle_elsewhere)
        return PROSPECT_FITS;
    switch (detail->obstacle) {
    case VRL_OBSTACLE_OUTSIDE:
    case VRL_OBSTACLE_KEEP_FREE:
        return PROSPECT_OUTSIDERS_LEAVE;
    case VRL_OBSTACLE_SERVICES:
        return PROSPECT_SERVICES_END;
    case VRL_OBSTACLE_DRIVER:
        return PROSPECT_CARD_RECOVERS;
    case VRL_OBSTACLE_CAPACITY:
        return PROSPECT_NONE;
    default:
        return PROSPECT_JOBS_END;
    }
}

vrl_status waiter_places_add(waiter_places *self, const listing_detail *detail,
                             const json_t *device, json_t *list, const json_t *entry)
{
    if (detail->cards_needed >= detail->record->count)
        return VRL_OK;
    waiter_place next = {.list = list,
                         .entry = entry,
                         .id = detail->record->rank.id,
                         .cards_needed = detail->cards_needed,
                         .prospect = prospect_of(detail),
                         .missing_bytes = sub_or_zero(number_of(entry, "budget_bytes"),
                                                      number_of(device, "available_bytes")),
                         .order = self->count};
    return ARRAY_PUSH(self, next) ? VRL_OK : FAIL_HOST_OOM();
}

static int by_waiter_then_nearness(const void *first, const void *second)
{
    const waiter_place *a = first;
    const waiter_place *b = second;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    if (a->prospect != b->prospect)
        return a->prospect < b->prospect ? -1 : 1;
    if (a->missing_bytes != b->missing_bytes)
        return a->missing_bytes < b->missing_bytes ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static void remove_entry(const waiter_place *place)
{
    size_t index = 0;
    while (json_array_get(place->list, index) != place->entry)
        index++;
    json_array_remove(place->list, index);
}

void waiter_places_keep_nearest(waiter_places *self)
{
    if (self->count)
        qsort(self->items, self->count, sizeof(waiter_place), by_waiter_then_nearness);
    for (size_t i = 0, first = 0; i < self->count; i++) {
        if (self->items[i].id != self->items[first].id)
            first = i;
        if (i - first >= max_u64(self->items[i].cards_needed, 1))
            remove_entry(&self->items[i]);
    }
}
