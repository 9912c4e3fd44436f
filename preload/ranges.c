#include "ranges.h"

#include <search.h>
#include <stddef.h>

static int compare(const void *left, const void *right)
{
    const range *a = left;
    const range *b = right;
    if (a->start < b->start)
        return b->start - a->start >= a->length ? -1 : 0;
    return a->start - b->start >= b->length ? 1 : 0;
}

void *ranges_find(const range_map *map, uint64_t start, uint64_t length)
{
    void **node = tfind(&(range){start, length}, &map->root, compare);
    return node ? *node : NULL;
}

bool ranges_add(range_map *map, range *record)
{
    void **node = tsearch(record, &map->root, compare);
    return node && *node == record;
}

void ranges_remove(range_map *map, const range *record)
{
    tdelete(record, &map->root, compare);
}

typedef struct visitor {
    void (*visit)(void *context, void *record);
    void *context;
} visitor;

static void visit_node(const void *node, VISIT when, void *closure)
{
    const visitor *self = closure;
    if (when == postorder || when == leaf)
        self->visit(self->context, *(void *const *)node);
}

void ranges_each(const range_map *map, void (*visit)(void *context, void *record), void *context)
{
    twalk_r(map->root, visit_node, &(visitor){visit, context});
}
