/* Sharing a heap's blocks with other processes, as CUDA's legacy IPC does for cuMemAlloc.
 *
 * Caveats:
 * - The driver refuses these handles. A process opens one with vrl_ipc_open(), or with CUDA's own
 *   call if it runs under `vramlet run`.
 * - It must be of the same user or root, and in the same network namespace.
 * - It gets the whole of each segment that the block touches, and so could reach its neighbours.
 * - As with CUDA's own handles, free a block only when every other process has closed it. Else
 *   they keep its segments alive, and see whatever the heap puts there next.
 *
 * Every call is thread-safe, and works whichever context is current. Those with a status may return
 * VRL_E_INVALID for a bad argument, VRL_E_UNSUPPORTED on the host device, VRL_E_HOST_OOM,
 * VRL_E_SYSTEM and VRL_E_DRIVER. */
#ifndef VRAMLET_IPC_H
#define VRAMLET_IPC_H

#include <vramlet/base.h>
#include <vramlet/device.h>
#include <vramlet/heap.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The size of a cudaIpcMemHandle_t. It is a secret: whoever has it can use the memory. */
typedef struct vrl_ipc_handle {
    unsigned char bytes[64];
} vrl_ipc_handle;

/* A handle for the live block that holds `address`. It is the same each time, and valid until the
 * block is freed. The first call starts a thread, which answers other processes until this one
 * ends. VRL_E_NOT_FOUND: there is no such block. */
VRL_API VRL_NODISCARD vrl_status vrl_heap_share(vrl_heap *heap, const void *address,
                                                vrl_ipc_handle *out);

/* Maps the block for the primary context of `device`, and gives its start; on failure NULL. It
 * takes the driver's own handles too. A handle that is open gives the same address, and needs one
 * more close. It waits up to 30 s for an owner that is stopped or parked: then VRL_E_TIMEOUT.
 * VRL_E_NOT_FOUND: the block has been freed, or its owner has ended or cannot be reached. Under
 * `vramlet run` both are VRL_E_DRIVER. */
VRL_API VRL_NODISCARD vrl_status vrl_ipc_open(vrl_device *device, const vrl_ipc_handle *handle,
                                              void **out);

/* The last close waits for the device's work, so not during a capture. NULL is ignored. */
VRL_API vrl_status vrl_ipc_close(vrl_device *device, void *address);

/* A lasting text for the user, if this process has given out handles and no process has come for
 * one; else NULL. That is the only sign here of one that has tried without vramlet. Under
 * `vramlet run` it is NULL, since that says so itself. */
VRL_API const char *vrl_ipc_warning(void);

#ifdef __cplusplus
}
#endif
#endif
