/* Legacy IPC. As a limit of the stand-in, an opened handle gives memory with no shared contents. */
#include "fake.h"

#include <string.h>

#define MAGIC "fake handle"

cu_result cuIpcGetMemHandle(cu_ipc_handle *handle, cu_address address)
{
    ENTER(NEEDS_CONTEXT);
    if (!handle || !linear_contains(address, 1))
        return CU_E_INVALID_VALUE;
    *handle = (cu_ipc_handle){MAGIC};
    return CU_OK;
}

cu_result cuIpcOpenMemHandle_v2(cu_address *address, cu_ipc_handle handle, unsigned flags)
{
    if (memcmp(handle.bytes, MAGIC, sizeof MAGIC) != 0 || flags > CU_IPC_ENABLE_PEERS)
        return CU_E_INVALID_VALUE;
    return cuMemAlloc_v2(address, 1);
}

cu_result cuIpcOpenMemHandle(cu_address *address, cu_ipc_handle handle, unsigned flags)
{
    return cuIpcOpenMemHandle_v2(address, handle, flags);
}

cu_result cuIpcCloseMemHandle(cu_address address)
{
    return address ? cuMemFree_v2(address) : CU_E_INVALID_VALUE;
}
