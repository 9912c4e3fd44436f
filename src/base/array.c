#include "base/array.h"

#include <stdlib.h>
#include <string.h>

bool array_make_room(void *items_address, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count < *capacity)
        return true;
    void *items;
    memcpy(&items, items_address, sizeof items);
    size_t grown = *capacity ? 2 * *capacity : 16;
    items = reallocarray(items, grown, item_bytes);
    if (!items)
        return false;
    memcpy(items_address, &items, sizeof items);
    *capacity = grown;
    return true;
}
