/* Growing arrays. */
#ifndef VRL_BASE_ARRAY_H
#define VRL_BASE_ARRAY_H

#include <stdbool.h>
#include <stddef.h>

/* Zero it to start; free() its `items` at the end. */
#define ARRAY(type)                                                                                \
    struct {                                                                                       \
        type *items;                                                                               \
        size_t count;                                                                              \
        size_t capacity;                                                                           \
    }

/* Appends a value. False when memory ran out, and the array is then unchanged. */
#define ARRAY_PUSH(array, ...)                                                                     \
    (array_make_room(&(array)->items, &(array)->capacity, (array)->count,                          \
                     sizeof(__typeof__(*(array)->items)))                                          \
         ? ((array)->items[(array)->count++] = (__VA_ARGS__), true)                                \
         : false)

bool array_make_room(void *items_address, size_t *capacity, size_t count, size_t item_bytes);

#endif
