/* The number by which --gpu knows each card of a report. */
#include "report.h"

#include "json.h"

#include "base/median.h"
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

typedef struct sorted_device {
    uint64_t key; /* first, for compare_u64() */
    json_t *device;
} sorted_device;

/* Devices with no index come last, in the order that they had. */
void report_sort_by_index(json_t *report)
{
    json_t *devices = json_object_get(report, "devices");
    size_t count = json_array_size(devices);
    sorted_device *sorted = count > 1 ? calloc(count, sizeof *sorted) : NULL;
    if (!sorted)
        return;
    for (size_t i = 0; i < count; i++) {
        json_t *each = json_incref(json_array_get(devices, i));
        sorted[i] = (sorted_device){
            has_number(each, "index") ? number_of(each, "index") : UINT32_MAX + i, each};
    }
    qsort(sorted, count, sizeof *sorted, compare_u64);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(devices, i, sorted[i].device);
    free(sorted);
}
