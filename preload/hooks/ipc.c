/* Legacy IPC. Memory that we serve from segments gets a ticket, and the rest the driver's handle.
 *
 * Shared memory is charged to its owner, also after a free while others have it open. Once the
 * owner has ended, each importer is charged for what it keeps alive. */
#include "ipc.h"

#include "account.h"
#include "hooks.h"
#include "parking.h"
#include "tell.h"
#include "vmm.h"

#include "base/error.h"
#include "ipc/importer.h"

#include <stdatomic.h>

static uint64_t parkable_job(void)
{
    const member *own = accounts_are_kept() && parking_has_gate() ? jobs_parkable() : NULL;
    return own ? own->job->record->rank.id : 0;
}

/* The driver's codes cannot give the cause, so the first failure is told. */
static cu_result as_result(vrl_status status)
{
    static atomic_bool has_told;
    if (status == VRL_OK)
        return CU_OK;
    if (!atomic_exchange(&has_told, true))
        tell_user(vrl_error_message());
    return status == VRL_E_HOST_OOM || status == VRL_E_DEVICE_OOM ? CU_E_OUT_OF_MEMORY
           : status == VRL_E_INVALID || status == VRL_E_NOT_FOUND ? CU_E_INVALID_VALUE
           : status == VRL_E_UNSUPPORTED                          ? CU_E_NOT_SUPPORTED
                                                                  : CU_E_MAP_FAILED;
}

__attribute__((destructor)) static void warn_if_unopened(void)
{
    static atomic_bool has_told;
    const char *warning = ipc_warning();
    if (warning && !atomic_exchange(&has_told, true))
        tell_user(warning);
}

/* Unlike vmm_export(), it does not keep the segment on its card for good. */
static cu_result export_segment(void *shared, cu_segment handle, int kind, uint64_t flags)
{
    return BARE(cuMemExportToShareableHandle, shared, vmm_driver_handle(handle, 0), kind, flags);
}

static void reconcile(account *each, void *unused)
{
    (void)unused;
    account_reconcile(each);
}

static void update_charges(void)
{
    accounts_lock();
    segments_follow();
    accounts_each(reconcile, NULL);
    accounts_unlock();
}

static vrl_status share(cu_address address, uint64_t bytes, cu_ipc_handle *out, const char **cause)
{
    ipc_source source = {.cuda = bare_cuda(),
                         .job = parkable_job(),
                         .retain = vmm_retain,
                         .export = export_segment,
                         .release = vmm_release,
                         .pin = vmm_pin,
                         .after_release = update_charges,
                         .ask_to_wake = parking_ask_to_wake,
                         .warn = warn_if_unopened};
    ipc_layout layout;
    vrl_status status = ipc_read_layout(vmm_lock(), address, bytes, &layout);
    vmm_unlock();
    if (status == VRL_OK)
        status = ipc_issue(&source, layout, out);
    *cause = vrl_error_message();
    return status;
}

const ipc_preload_calls *vramlet_ipc_calls(void)
{
    static const ipc_preload_calls calls = {share, ipc_revoke};
    return accounts_are_kept() ? &calls : NULL;
}

cu_result cuIpcGetMemHandle(cu_ipc_handle *handle, cu_address address)
{
    allocation_info found;
    if (!handle || !parking_find_linear(address, &found))
        return REAL(cuIpcGetMemHandle, handle, address);
    if (!cuda_share_kind(bare_cuda(), found.device))
        return as_result(FAIL(VRL_E_UNSUPPORTED, "this card cannot share a parkable job's memory "
                                                 "by CUDA IPC; run it without --parkable"));
    return as_result(share(found.start, found.bytes, handle, &(const char *){NULL}));
}

static cu_result open_ticket(cu_address *address, const cu_ipc_handle *handle, unsigned flags)
{
    cu_device device;
    cu_result result = REAL(cuCtxGetDevice, &device);
    if (result != CU_OK)
        return result;
    if (!address || flags & ~CU_IPC_ENABLE_PEERS)
        return CU_E_INVALID_VALUE;
    if (account_of(device)) {
        accounts_lock();
        segments_keep_following();
        accounts_unlock();
    }
    ipc_opener opener = {bare_cuda(), parkable_job(), IPC_PATIENCE_NS, parking_sleep};
    return as_result(ipc_open(&opener, handle, address));
}

cu_result cuIpcOpenMemHandle(cu_address *address, cu_ipc_handle handle, unsigned flags)
{
    return ipc_is_ticket(&handle) ? open_ticket(address, &handle, flags)
                                  : REAL(cuIpcOpenMemHandle, address, handle, flags);
}

cu_result cuIpcOpenMemHandle_v2(cu_address *address, cu_ipc_handle handle, unsigned flags)
{
    return ipc_is_ticket(&handle) ? open_ticket(address, &handle, flags)
                                  : REAL(cuIpcOpenMemHandle_v2, address, handle, flags);
}

cu_result cuIpcCloseMemHandle(cu_address address)
{
    if (!ipc_find_import(address, &(ipc_import_info){0}))
        return REAL(cuIpcCloseMemHandle, address);
    cu_result result = as_result(ipc_close(address));
    if (accounts_are_kept())
        accounts_refresh();
    return result;
}
