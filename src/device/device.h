/* The one table of platform operations. Nothing above it talks to a driver. */
#ifndef VRL_DEVICE_DEVICE_H
#define VRL_DEVICE_DEVICE_H

#include "base/array.h"

#include <vramlet/device.h>
#include <vramlet/transfer.h>

#define DEVICE_UUID_BYTES 64
#define DEVICE_NAME_BYTES 96
#define DEVICE_UNKNOWN_BYTES UINT64_MAX

typedef uint64_t device_address;

/* Physical memory, which may be mapped at several addresses at once, always whole. */
typedef struct device_segment {
    uint64_t handle;
    uint64_t bytes;
} device_segment;

typedef struct device_process {
    uint32_t pid;        /* with some drivers, in the host's PID namespace */
    uint64_t used_bytes; /* or DEVICE_UNKNOWN_BYTES */
    bool is_graphics_only;
} device_process;

typedef ARRAY(device_process) device_processes;

/* All are thread-safe, and one that fails holds nothing. Sizes and addresses are multiples of the
 * granularity. */
typedef struct device_ops {
    /* These two need no context. VRL_E_UNSUPPORTED: this device cannot tell. */
    vrl_status (*free_bytes)(vrl_device *device, uint64_t *out);
    vrl_status (*list_processes)(vrl_device *device, device_processes *out);
    /* Cards only. Its rate each way while both are in use, or 0 if that is unknown. */
    uint64_t (*link_bytes_per_second)(vrl_device *device);

    vrl_status (*granularity)(vrl_device *device, uint64_t *out_bytes);
    vrl_status (*reserve)(vrl_device *device, uint64_t bytes, device_address *out);
    vrl_status (*unreserve)(vrl_device *device, device_address address, uint64_t bytes);
    vrl_status (*create)(vrl_device *device, uint64_t bytes, device_segment *out);
    /* The memory returns once the segment is also unmapped everywhere. */
    vrl_status (*destroy)(vrl_device *device, device_segment segment);
    vrl_status (*map)(vrl_device *device, device_address address, device_segment segment);
    /* It does not wait for work that still uses the addresses. */
    vrl_status (*unmap)(vrl_device *device, device_address address, uint64_t bytes);

    /* Cards only. The first lets `peer` use mapped addresses; the second says if it could. */
    vrl_status (*allow)(vrl_device *device, device_address address, uint64_t bytes,
                        vrl_device *peer);
    vrl_status (*check_peer)(vrl_device *device, vrl_device *peer);
    vrl_status (*cuda_index)(vrl_device *device, int *out);

    /* Blocking copies. On a card they create the primary context. */
    vrl_status (*write)(vrl_device *device, device_address to, const void *from, uint64_t bytes);
    vrl_status (*read)(vrl_device *device, void *to, device_address from, uint64_t bytes);

    void (*close)(vrl_device *device);
} device_ops;

/* A range of one kind of memory. Both ends are 0 for pageable memory, whose bounds are unknown. */
typedef struct memory_extent {
    vrl_memory_kind kind;
    device_address start;
    device_address end;
} memory_extent;

/* All are thread-safe, and do not disturb a capture. Those that give memory back may wait for the
 * device. */
typedef struct memory_ops {
    vrl_status (*describe)(vrl_device *device, const void *pointer, memory_extent *out);
    /* One plain allocation of any size, and of any kind but pageable. */
    vrl_status (*allocate)(vrl_device *device, vrl_memory_kind kind, uint64_t bytes, void **out);
    void (*deallocate)(vrl_device *device, vrl_memory_kind kind, void *start, uint64_t bytes);
    /* For the caller's own pages. */
    vrl_status (*pin)(vrl_device *device, void *start, uint64_t bytes);
    /* False if they may still be pinned. */
    bool (*unpin)(vrl_device *device, void *start);
    /* The nearest NUMA node, or a negative number. */
    int (*node)(vrl_device *device);

    /* Cards only. */
    vrl_status (*address_on_card)(vrl_device *device, void *pinned, device_address *out);
    vrl_status (*prefetch)(vrl_device *device, void *start, uint64_t bytes, vrl_direction direction,
                           vrl_stream stream);
    vrl_status (*advise)(vrl_device *device, void *start, uint64_t bytes, vrl_advice advice);
} memory_ops;

typedef void *device_event;

typedef struct stream_identity {
    bool is_capturing;
    uint64_t id; /* unique to the stream; 0 during a capture, and before CUDA 12 */
} stream_identity;

/* All are thread-safe, leave the current context alone, and do not disturb another stream's
 * capture. A stream that is being captured may be given only to is_capturing, identify and copy. */
typedef struct stream_ops {
    vrl_status (*create)(vrl_device *device, vrl_stream *out);
    void (*destroy)(vrl_device *device, vrl_stream stream);
    vrl_status (*is_capturing)(vrl_device *device, vrl_stream stream, bool *out);
    vrl_status (*identify)(vrl_device *device, vrl_stream stream, stream_identity *out);
    vrl_status (*is_idle)(vrl_device *device, vrl_stream stream, bool *out);

    /* It makes the event if *event is NULL. That is the caller's to destroy, also on failure. */
    vrl_status (*record)(vrl_device *device, vrl_stream stream, device_event *event);
    vrl_status (*has_happened)(vrl_device *device, device_event event, bool *out);
    /* The stream's later work waits for the event. The caller does not. */
    vrl_status (*order_after)(vrl_device *device, vrl_stream stream, device_event event);
    void (*event_destroy)(vrl_device *device, device_event event);

    /* Around several calls of one thread, so that each need not prepare the thread again. They do
     * not nest, and the second comes only if the first succeeded. */
    vrl_status (*begin_calls)(vrl_device *device);
    void (*end_calls)(vrl_device *device);

    /* In any order among themselves. None may be empty, and ordinary memory must come alone. */
    vrl_status (*copy)(vrl_device *device, const vrl_copy *copies, size_t count, vrl_stream stream);
    /* One copy, and the wait for it. With `reads_at_once` the stream's earlier work ends first. It
     * does nothing during a capture. */
    vrl_status (*copy_and_finish)(vrl_device *device, const vrl_copy *copy, bool reads_at_once,
                                  vrl_stream stream, bool *out_is_capturing);
    /* The stream stores to a word of pinned memory, or waits until one has counted up to `value`.
     * Counts may wrap around. VRL_E_UNSUPPORTED: the driver cannot. */
    vrl_status (*signal)(vrl_device *device, vrl_stream stream, device_address word,
                         uint32_t value);
    vrl_status (*await)(vrl_device *device, vrl_stream stream, device_address word, uint32_t value);
    vrl_status (*finish)(vrl_device *device, vrl_stream stream);

    /* These are for every stream of the primary context, so not during any capture. The first is
     * as `record`, and needs CUDA 12.5. */
    vrl_status (*record_all)(vrl_device *device, device_event *event);
    vrl_status (*finish_all)(vrl_device *device);
} stream_ops;

/* A back end's own struct starts with this. */
struct vrl_device {
    const device_ops *ops;
    const memory_ops *memory;
    const stream_ops *streams; /* NULL where no work is ever pending */
    char uuid[DEVICE_UUID_BYTES];
    char name[DEVICE_NAME_BYTES];
    uint64_t total_bytes;
    uint64_t driver_bytes; /* the part of the total that the driver keeps for itself */
    bool is_host;
    bool is_unified;
};

/* Device memory to device memory, in any order. None may be empty. */
vrl_status device_copy_within(vrl_device *device, const vrl_copy *copies, size_t count,
                              vrl_stream stream);

/* VRL_E_BUSY if it is. */
vrl_status device_check_not_capturing(vrl_device *device, vrl_stream stream);

/* It owns its devices. */
typedef ARRAY(vrl_device *) device_list;

/* Takes over `device`, also on failure. */
vrl_status device_list_add(device_list *list, vrl_device *device);
void device_list_close(device_list *list);
/* For a list of all cards. VRL_E_NO_DEVICE if it lacks that one, as it does a MIG instance. */
vrl_status device_list_find_card(const device_list *list, const char *uuid, size_t *out_index);

/* `selector`, else VRAMLET_DEVICE, else "any". */
const char *device_selector(const char *selector);
bool device_selector_is_any(const char *selector);

/* A card that does not answer, or the driver as a whole. */
typedef struct device_fault {
    char uuid[DEVICE_UUID_BYTES]; /* empty if it is unknown */
    char message[256];
} device_fault;

typedef ARRAY(device_fault) device_faults;

/* Opens what a selector names, which here may be a list such as "0,2". "any" is every visible card
 * that answers, or with `only_first` the first in CUDA's order, which can cost a cuInit. On failure
 * *out is empty. */
vrl_status device_select(const char *selector, bool only_first, device_list *out);

/* Every card of the machine that answers, also those that CUDA_VISIBLE_DEVICES hides. */
vrl_status device_list_cards(device_list *out);

/* For a report. These append to `faults` in place of failing with VRL_E_DRIVER, so *out may be
 * empty. The caller frees its items. */
vrl_status device_select_with_faults(const char *selector, device_list *out, device_faults *faults);
vrl_status device_list_cards_with_faults(device_list *out, device_faults *faults);

#endif
