#include "heap/share.h"

#include "base/error.h"
#include "device/cuda/backend.h"
#include "heap/heap.h"
#include "ipc/library.h"

#include <vramlet/ipc.h>

#include <string.h>

static vrl_status check_can_share(vrl_device *device)
{
    if (device->is_host || !as_cuda(device)->share_as)
        return FAIL(VRL_E_UNSUPPORTED, "%s cannot share memory with other processes", device->name);
    return ipc_library_start();
}

vrl_status vrl_heap_share(vrl_heap *heap, const void *address, vrl_ipc_handle *out)
{
    vrl_block_info info = {.struct_size = sizeof info};
    vrl_status status = out ? vrl_heap_find(heap, address, &info) : FAIL_NULL();
    if (status == VRL_OK)
        status = check_can_share(heap->account.device);
    if (status == VRL_OK)
        status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    block *live = *records_find_live(&heap->records, (uintptr_t)info.address);
    if (!live)
        return heap_unlock(heap, FAIL(VRL_E_NOT_FOUND, "the block at %p was freed", info.address));
    cu_ipc_handle handle;
    status = ipc_library_share(&heap->account.table, as_cuda(heap->account.device)->ordinal,
                               live->start, live->bytes, &handle);
    if (status == VRL_OK) {
        live->is_shared = true;
        memcpy(out, &handle, sizeof *out);
    }
    return heap_unlock(heap, status);
}

void share_end(block *live)
{
    if (live->is_shared)
        ipc_library_revoke(live->start);
    live->is_shared = false;
}
