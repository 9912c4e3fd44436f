#include "device/device.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

vrl_status device_list_add(device_list *list, vrl_device *device)
{
    if (ARRAY_PUSH(list, device))
        return VRL_OK;
    vrl_device_close(device);
    return FAIL_HOST_OOM();
}

void device_list_close(device_list *list)
{
    for (size_t i = 0; i < list->count; i++)
        vrl_device_close(list->items[i]);
    free(list->items);
    *list = (device_list){0};
}

vrl_status device_list_find_card(const device_list *list, const char *uuid, size_t *out_index)
{
    for (*out_index = 0; *out_index < list->count; ++*out_index)
        if (strcmp(list->items[*out_index]->uuid, uuid) == 0)
            return VRL_OK;
    return FAIL(VRL_E_NO_DEVICE, "%.64s is not a whole card that the driver lists", uuid);
}

vrl_status vrl_device_open(const char *selector, vrl_device **out)
{
    if (!out)
        return FAIL_NULL();
    *out = NULL;
    selector = device_selector(selector);
    device_list list;
    vrl_status status = device_select(selector, true, &list);
    if (status != VRL_OK)
        return status;
    if (list.count > 1) {
        status = FAIL(VRL_E_INVALID, "\"%.128s\" names several devices; name one", selector);
    } else {
        *out = list.items[0];
        list.items[0] = NULL;
    }
    device_list_close(&list);
    return status;
}

void vrl_device_close(vrl_device *device)
{
    if (device)
        device->ops->close(device);
}

const char *vrl_device_uuid(const vrl_device *device)
{
    return device ? device->uuid : "";
}

const char *vrl_device_name(const vrl_device *device)
{
    return device ? device->name : "";
}

uint64_t vrl_device_total_bytes(const vrl_device *device)
{
    return device ? device->total_bytes : 0;
}

bool vrl_device_is_unified(const vrl_device *device)
{
    return device && device->is_unified;
}

vrl_status vrl_device_free_bytes(vrl_device *device, uint64_t *out_bytes)
{
    if (!device || !out_bytes)
        return FAIL_NULL();
    return device->ops->free_bytes(device, out_bytes);
}

vrl_status vrl_device_own_bytes(vrl_device *device, uint64_t *out_bytes)
{
    if (!device || !out_bytes)
        return FAIL_NULL();
    device_processes all = {0};
    /* Any call on the default stream makes the context. */
    vrl_status status =
        device->streams ? device->streams->is_capturing(device, NULL, &(bool){0}) : VRL_OK;
    if (status == VRL_OK)
        status = device->ops->list_processes(device, &all);
    uint64_t bytes = DEVICE_UNKNOWN_BYTES;
    for (size_t i = 0; i < all.count; i++)
        bytes = all.items[i].pid == (uint32_t)getpid() ? all.items[i].used_bytes : bytes;
    free(all.items);
    if (status == VRL_OK && bytes == DEVICE_UNKNOWN_BYTES)
        return FAIL(VRL_E_UNSUPPORTED, "the driver does not show this process's use of the card");
    if (status == VRL_OK)
        *out_bytes = bytes;
    return status;
}

vrl_status device_copy_within(vrl_device *device, const vrl_copy *copies, size_t count,
                              vrl_stream stream)
{
    if (device->streams)
        return device->streams->copy(device, copies, count, stream);
    for (size_t i = 0; i < count; i++)
        memcpy(copies[i].to, copies[i].from, copies[i].bytes);
    return VRL_OK;
}

vrl_status device_check_not_capturing(vrl_device *device, vrl_stream stream)
{
    bool is_capturing = false;
    vrl_status status =
        device->streams ? device->streams->is_capturing(device, stream, &is_capturing) : VRL_OK;
    return is_capturing ? FAIL(VRL_E_BUSY, "the stream is being captured into a graph") : status;
}

vrl_status vrl_device_write(vrl_device *device, void *to, const void *from, uint64_t bytes)
{
    if (!device || (bytes && (!to || !from)))
        return FAIL_NULL();
    return bytes ? device->ops->write(device, (uintptr_t)to, from, bytes) : VRL_OK;
}

vrl_status vrl_device_read(vrl_device *device, void *to, const void *from, uint64_t bytes)
{
    if (!device || (bytes && (!to || !from)))
        return FAIL_NULL();
    return bytes ? device->ops->read(device, to, (uintptr_t)from, bytes) : VRL_OK;
}

vrl_status vrl_device_cuda_index(vrl_device *device, int *out_index)
{
    if (!device || !out_index)
        return FAIL_NULL();
    if (device->is_host)
        return FAIL(VRL_E_UNSUPPORTED, "%s is not a CUDA device", device->uuid);
    return device->ops->cuda_index(device, out_index);
}

vrl_status vrl_device_order_streams(vrl_device *device, vrl_stream earlier, vrl_stream later)
{
    if (!device)
        return FAIL_NULL();
    const stream_ops *ops = device->streams;
    if (!ops || earlier == later)
        return VRL_OK;
    device_event event = NULL;
    vrl_status status = ops->record(device, earlier, &event);
    if (status == VRL_OK)
        status = ops->order_after(device, later, event);
    if (event)
        ops->event_destroy(device, event);
    return status;
}
