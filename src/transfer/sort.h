/* Checks a batch's pointers, and sorts its copies by the kind of their host memory. */
#ifndef VRL_TRANSFER_SORT_H
#define VRL_TRANSFER_SORT_H

#include "device/device.h"

typedef struct copy_list {
    vrl_copy *items;
    size_t count;
    uint64_t bytes;
} copy_list;

/* Neither has an empty copy, and neighbours are joined where the driver can take them as one. */
typedef struct sorted_batch {
    copy_list direct;
    copy_list ordinary;
} sorted_batch;

/* The lists are kept in `room`, which has space for `count` copies. */
vrl_status sort_batch(vrl_device *device, vrl_direction direction, const vrl_copy *copies,
                      size_t count, vrl_copy *room, sorted_batch *out);

#endif
