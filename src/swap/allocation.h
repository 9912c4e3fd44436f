/* The allocations that we serve from mapped memory. The driver knows only their segments. */
#ifndef VRL_SWAP_ALLOCATION_H
#define VRL_SWAP_ALLOCATION_H

#include "device/cuda/api.h"

#include <stdbool.h>

typedef struct allocation_info {
    cu_address start;
    uint64_t bytes; /* as asked for */
    cu_device device;
    cu_context context;
    uint64_t buffer_id; /* from allocation_new_id() */
    cu_pool pool;       /* NULL for cuMemAlloc's memory */
} allocation_info;

/* False if none of ours contains the address. Thread-safe. It takes the locks of the sources that
 * allocation.c lists, so the caller may hold neither those nor the table's. */
bool allocation_find(cu_address address, allocation_info *out);

/* The pools are a later layer, so they set this. */
extern bool (*_Atomic allocation_find_in_pools)(cu_address address, allocation_info *out);

/* Never the same twice, and none that the driver gives to its own memory. Thread-safe. */
uint64_t allocation_new_id(void);

#endif
