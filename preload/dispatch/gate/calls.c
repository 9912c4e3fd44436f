/* What each of the driver's calls means for parking. */
#include "entries.h"
#include "hooks/hooks.h"
#include "park/caches.h"
#include "park/pools.h"
#include "park/thread.h"
#include "peer_copies.h"
#include "pointers.h"

#include "base/arith.h"
#include "swap/captures.h"
#include "swap/contexts.h"
#include "swap/linear.h"
#include "vmm/process.h"

#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#define BINDING_WORDS 5

static const char *const query_prefixes[] = {"cuCoredump",
                                             "cuCtxGet",
                                             "cuCtxPopCurrent",
                                             "cuCtxPushCurrent",
                                             "cuCtxSetCurrent",
                                             "cuCtxSynchronize",
                                             "cuDeviceCanAccessPeer",
                                             "cuDeviceComputeCapability",
                                             "cuDeviceGet",
                                             "cuDevicePrimaryCtxGetState",
                                             "cuDeviceTotalMem",
                                             "cuDriverGet",
                                             "cuEventElapsedTime",
                                             "cuEventQuery",
                                             "cuEventSynchronize",
                                             "cuFuncGetName",
                                             "cuGet",
                                             "cuInit",
                                             "cuKernelGetName",
                                             "cuLogs",
                                             "cuMemGetAllocationGranularity",
                                             "cuMemGetInfo",
                                             "cuMemPoolGet",
                                             "cuModuleGetLoadingMode",
                                             "cuProfilerStop",
                                             "cuStreamGet",
                                             "cuStreamIsCapturing",
                                             "cuStreamQuery",
                                             "cuStreamSynchronize",
                                             "cuThreadExchange"};

static const char *const release_words[] = {"AddressFree", "Close",      "CtxReset", "Destroy",
                                            "cuMemFree",   "cuMemUnmap", "Release",  "Trim",
                                            "Unload",      "Unregister"};

static bool is_query(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(query_prefixes); i++)
        if (strncmp(name, query_prefixes[i], strlen(query_prefixes[i])) == 0)
            return true;
    return false;
}

static bool is_release(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(release_words); i++)
        if (strstr(name, release_words[i]))
            return true;
    return false;
}

static void tell_once(atomic_bool *has_told, const char *line)
{
    if (atomic_exchange(has_told, true))
        return;
    ssize_t ignored = write(STDERR_FILENO, line, strlen(line));
    (void)ignored;
}

/* The runtime can make a context by a private route, so the supervisor must know of us first. */
static cu_result initialise(driver_call *call)
{
    cu_result result = call_forward(call);
    if (result == CU_OK)
        control_thread_start();
    return result;
}

/* A thread that only polls may first take its own hold on a context that exists. */
static cu_result retain_primary(driver_call *call)
{
    unsigned flags;
    int is_active = 0;
    (void)BARE(cuDevicePrimaryCtxGetState, (cu_device)call->words[1], &flags, &is_active);
    gate_enter(is_active ? CALL_RELEASE : CALL_WORK);
    cu_result result = call_forward(call);
    gate_leave();
    return result;
}

/* A wait that has timed out may still be using the context. */
static cu_result end_context(driver_call *call)
{
    contexts_await_waiter();
    return call_forward(call);
}

static cu_result begin_capture(driver_call *call)
{
    cu_stream stream = (cu_stream)call->words[0];
    caches_note_capture();
    if (!captures_add(stream))
        return CU_E_OUT_OF_MEMORY;
    cu_result result = call_forward(call);
    if (result != CU_OK)
        captures_drop(stream);
    return result;
}

/* Whether a capture has ended does not follow from the result. */
static cu_result end_capture(driver_call *call)
{
    cu_stream stream = (cu_stream)call->words[0];
    cu_result result = call_forward(call);
    int capture = 0;
    if (BARE(cuStreamIsCapturing, per_thread(stream), &capture) != CU_OK || !capture)
        captures_drop(stream);
    linear_free_postponed();
    return result;
}

static cu_result destroy_stream(driver_call *call)
{
    captures_drop((cu_stream)call->words[0]);
    return call_forward(call);
}

static cu_result set_access(driver_call *call)
{
    cu_result result = call_forward(call);
    if (result != CU_OK)
        return result;
    return vmm_note_access(call->words[0], call->words[1], (const cu_access *)call->words[2],
                           call->words[3]);
}

static cu_result describe_handle(driver_call *call)
{
    call->words[1] = vmm_driver_handle(call->words[1], 0);
    return call_forward(call);
}

/* These calls have the handle or the address at different places, with the size after an address.
 */
static cu_result bind_for_peers(driver_call *call)
{
    for (size_t i = 1; i < BINDING_WORDS; i++) {
        vmm_keep_on_card(call->words[i], call->words[i + 1], STAYS_SHARED);
        call->words[i] = vmm_driver_handle(call->words[i], STAYS_SHARED);
    }
    return call_forward(call);
}

static cu_result export_range(driver_call *call)
{
    cu_result result = call_forward(call);
    if (result == CU_OK)
        vmm_keep_on_card(call->words[1], call->words[2], STAYS_FOR_RDMA);
    return result;
}

/* The handles are inside the program's own structures. */
static cu_result map_array(driver_call *call)
{
    static atomic_bool has_told;
    if (!job_is_parkable())
        return call_forward(call);
    tell_once(&has_told,
              "vramlet: a parkable job cannot map sparse arrays; run it without --parkable\n");
    return CU_E_NOT_SUPPORTED;
}

static const struct {
    const char *prefix;
    call_handler handler;
} handlers[] = {{"cuInit", initialise},
                {"cuDevicePrimaryCtxRetain", retain_primary},
                {"cuDevicePrimaryCtxReset", end_context},
                {"cuCtxDestroy", end_context},
                {"cuGreenCtxDestroy", end_context},
                {"cuStreamBegin", begin_capture},
                {"cuStreamEndCapture", end_capture},
                {"cuStreamDestroy", destroy_stream},
                {"cuMemPoolGetAttribute", pools_get_attribute},
                {"cuMemPoolSetAttribute", pools_set_attribute},
                {"cuMemPoolSetAccess", pools_set_access},
                {"cuMemSetAccess", set_access},
                {"cuMemGetAllocationPropertiesFromHandle", describe_handle},
                {"cuMulticastBind", bind_for_peers},
                {"cuLogicalEndpointBind", bind_for_peers},
                {"cuMemGetHandleForAddressRange", export_range},
                {"cuMemMapArrayAsync", map_array}};

call_kind calls_classify(const char *name, call_handler *out_handler)
{
    *out_handler = pointers_handler(name);
    if (!*out_handler)
        *out_handler = peer_copies_handler(name);
    for (size_t i = 0; i < COUNT_OF(handlers); i++)
        if (strncmp(name, handlers[i].prefix, strlen(handlers[i].prefix)) == 0)
            *out_handler = handlers[i].handler;
    if (is_query(name) || *out_handler == retain_primary)
        return CALL_QUERY;
    return is_release(name) ? CALL_RELEASE : CALL_WORK;
}
