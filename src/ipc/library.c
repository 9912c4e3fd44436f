#include "ipc/library.h"

#include "base/error.h"
#include "device/cuda/backend.h"
#include "ipc/importer.h"

#include <vramlet/ipc.h>

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

static const cuda_api *_Atomic driver;
static const ipc_preload_calls *_Atomic preload;

vrl_status ipc_library_start(void)
{
    if (driver)
        return VRL_OK;
    const ipc_preload_calls *(*find)(void) = libc_dlsym()(RTLD_DEFAULT, IPC_PRELOAD_SYMBOL);
    dlerror();
    preload = find ? find() : NULL;
    const cuda_api *loaded;
    vrl_status status = cuda_load(&loaded);
    driver = status == VRL_OK ? loaded : NULL;
    return status;
}

vrl_status ipc_library_share(const segment_table *table, cu_device ordinal, cu_address address,
                             uint64_t bytes, cu_ipc_handle *out)
{
    if (preload) {
        const char *cause = "";
        vrl_status status = preload->share(address, bytes, out, &cause);
        return status == VRL_OK ? VRL_OK : FAIL(status, "%s", cause);
    }
    ipc_source source = {.cuda = driver,
                         .retain = driver->cuMemRetainAllocationHandle,
                         .export = driver->cuMemExportToShareableHandle,
                         .release = driver->cuMemRelease};
    ipc_layout layout;
    vrl_status status = ipc_read_layout(table, address, bytes, &layout);
    layout.card = ordinal;
    return status == VRL_OK ? ipc_issue(&source, layout, out) : status;
}

void ipc_library_revoke(cu_address address)
{
    (preload ? preload->revoke : ipc_revoke)(address);
}

static vrl_status enter(vrl_device *device)
{
    if (device->is_host)
        return FAIL(VRL_E_UNSUPPORTED, "CUDA IPC is between cards, and the host device is none");
    vrl_status status = ipc_library_start();
    return status == VRL_OK ? cuda_enter_context(as_cuda(device)) : status;
}

vrl_status vrl_ipc_open(vrl_device *device, const vrl_ipc_handle *handle, void **out)
{
    if (out)
        *out = NULL;
    vrl_status status = device && handle && out ? enter(device) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    cu_ipc_handle given;
    cu_address address = 0;
    memcpy(&given, handle, sizeof given);
    status = ipc_is_ticket(&given) && !preload
                 ? ipc_open(&(ipc_opener){driver, 0, IPC_PATIENCE_NS, NULL}, &given, &address)
                 : CUDA_CALL(driver, cuIpcOpenMemHandle_v2, &address, given, CU_IPC_ENABLE_PEERS);
    *out = status == VRL_OK ? (void *)(uintptr_t)address : NULL;
    return cuda_leave_context(as_cuda(device), status);
}

vrl_status vrl_ipc_close(vrl_device *device, void *address)
{
    vrl_status status = !device ? FAIL_NULL() : address ? enter(device) : VRL_OK;
    if (status != VRL_OK || !address)
        return status;
    status = ipc_find_import((uintptr_t)address, &(ipc_import_info){0})
                 ? ipc_close((uintptr_t)address)
                 : CUDA_CALL(driver, cuIpcCloseMemHandle, (uintptr_t)address);
    return cuda_leave_context(as_cuda(device), status);
}

const char *vrl_ipc_warning(void)
{
    return ipc_warning();
}
