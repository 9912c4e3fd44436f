/* The number by which --gpu knows each card of a report. */
#include "report.h"

#include "json.h"

#include "device/cuda/cards.h"

#include <stdlib.h>
#include <string.h>

static void set_index(json_t *device, const card_list *visible)
{
    for (size_t i = 0; i < visible->count; i++) {
        const card *each = &visible->items[i];
        if (!each->has_moved_index && strcmp(each->uuid, text_of(device, "uuid")) == 0) {
            json_object_set_new(device, "index", json_integer((json_int_t)i));
            return;
        }
    }
}

void report_add_indexes(json_t *report)
{
    const json_t *devices = json_object_get(report, "devices");
    const char *first = text_of(json_array_get(devices, 0), "uuid");
    card_list visible;
    /* Cards come first, and a report of host devices alone must not load the driver. */
    if (strncmp(first, "GPU-", strlen("GPU-")) != 0 || cards_visible(true, &visible) != VRL_OK)
        return;
    for (size_t i = 0; i < json_array_size(devices); i++)
        set_index(json_array_get(devices, i), &visible);
    free(visible.items);
}

static uint64_t sort_key_of(const json_t *device)
{
    return has_number(device, "index") ? number_of(device, "index") : UINT64_MAX;
}

void report_sort_by_index(json_t *report)
{
    json_t *devices = json_object_get(report, "devices");
    for (size_t i = 1; i < json_array_size(devices); i++) {
        json_t *device = json_array_get(devices, i);
        size_t place = i;
        while (place > 0 && sort_key_of(json_array_get(devices, place - 1)) > sort_key_of(device))
            place--;
        if (place < i && json_array_insert(devices, place, device) == 0)
            json_array_remove(devices, i + 1);
    }
}
