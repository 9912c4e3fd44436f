/* Finds records by an address inside them, or by a handle, which is a range of one. */
#ifndef VRL_PRELOAD_RANGES_H
#define VRL_PRELOAD_RANGES_H

#include <stdbool.h>
#include <stdint.h>

/* The first member of each record. */
typedef struct range {
    uint64_t start;
    uint64_t length;
} range;

/* Zero it to start. It does not own its records, and they must not overlap. */
typedef struct range_map {
    void *root;
} range_map;

/* Some record that overlaps, or NULL. */
void *ranges_find(const range_map *map, uint64_t start, uint64_t length);
/* False when memory ran out, or it overlaps another. */
bool ranges_add(range_map *map, range *record);
void ranges_remove(range_map *map, const range *record);

/* `visit` must not change the map. */
void ranges_each(const range_map *map, void (*visit)(void *context, void *record), void *context);

#endif
