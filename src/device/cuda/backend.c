/* The cuda back end. */
#include "device/cuda/backend.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "device/host/system.h"

#include <stdatomic.h>
#include <stdlib.h>

#define NO_ORDINAL (-1)
#define LANE_BYTES_PER_SECOND UINT64_C(125000000) /* in the first generation */

vrl_status cuda_start(cuda_device *self)
{
    if (self->ordinal != NO_ORDINAL)
        return VRL_OK;
    const cuda_api *cuda;
    cu_device ordinal;
    vrl_status status = cuda_load(&cuda);
    if (status == VRL_OK)
        status = card_ordinal(cuda, self->base.uuid, &ordinal);
    if (status != VRL_OK)
        return status;
    self->cuda = cuda;
    self->share_as = cuda_share_kind(cuda, ordinal);
    self->ordinal = ordinal;
    return VRL_OK;
}

int cuda_relax(const cuda_api *cuda)
{
    int mode = CU_CAPTURE_MODE_RELAXED;
    cuda->cuThreadExchangeStreamCaptureMode(&mode);
    return mode;
}

vrl_status cuda_restore(const cuda_api *cuda, int mode, vrl_status status)
{
    cuda->cuThreadExchangeStreamCaptureMode(&mode);
    return status;
}

static vrl_status query_memory(const cuda_device *self, ml_memory_v2 *out)
{
    *out = (ml_memory_v2){.version = ML_MEMORY_V2};
    ml_result result = NVML_RESULT(self->nvml, nvmlDeviceGetMemoryInfo_v2, self->monitor, out);
    if (result == ML_E_FUNCTION_NOT_FOUND) {
        ml_memory older = {0};
        result = NVML_RESULT(self->nvml, nvmlDeviceGetMemoryInfo, self->monitor, &older);
        *out = (ml_memory_v2){.total = older.total, .free = older.free};
    }
    return nvml_check(self->nvml, result, "nvmlDeviceGetMemoryInfo");
}

static vrl_status cuda_free_bytes(vrl_device *device, uint64_t *out)
{
    if (device->is_unified)
        return system_memory_bytes("MemAvailable:", out);
    if (!as_cuda(device)->monitor)
        return FAIL(VRL_E_UNSUPPORTED, "free memory is unknown without " NVML_LIBRARY);
    ml_memory_v2 memory;
    vrl_status status = query_memory(as_cuda(device), &memory);
    if (status == VRL_OK)
        *out = memory.free;
    return status;
}

static vrl_status cuda_list_processes(vrl_device *device, device_processes *out)
{
    cuda_device *self = as_cuda(device);
    if (!self->monitor)
        return FAIL(VRL_E_UNSUPPORTED, "processes are unknown without " NVML_LIBRARY);
    return card_processes(self->nvml, self->monitor, true, out);
}

/* About half of PCIe's nominal rate. A card on NVLink to its host reports a single lane. */
static uint64_t cuda_link_bytes_per_second(vrl_device *device)
{
    const cuda_device *self = as_cuda(device);
    unsigned generation = 0;
    unsigned lanes = 0;
    if (self->monitor) {
        (void)NVML_RESULT(self->nvml, nvmlDeviceGetMaxPcieLinkGeneration, self->monitor,
                          &generation);
        (void)NVML_RESULT(self->nvml, nvmlDeviceGetCurrPcieLinkWidth, self->monitor, &lanes);
    }
    return generation && lanes > 1 ? (LANE_BYTES_PER_SECOND << min_u64(generation - 1, 8)) * lanes
                                   : 0;
}

static cu_segment_options segment_options(const cuda_device *self)
{
    return (cu_segment_options){.type = CU_ALLOCATION_PINNED,
                                .share_as = self->share_as,
                                .location = {.type = CU_LOCATION_DEVICE, .id = self->ordinal}};
}

static vrl_status cuda_granularity(vrl_device *device, uint64_t *out_bytes)
{
    cuda_device *self = as_cuda(device);
    int supported = 0;
    vrl_status status = cuda_start(self);
    if (status == VRL_OK)
        status = CUDA_CALL(self->cuda, cuDeviceGetAttribute, &supported,
                           CU_ATTRIBUTE_VIRTUAL_MEMORY, self->ordinal);
    if (status != VRL_OK)
        return status;
    if (!supported)
        return FAIL(VRL_E_UNSUPPORTED, "%s has no virtual memory management", device->name);
    cu_segment_options options = segment_options(self);
    return CUDA_CALL(self->cuda, cuMemGetAllocationGranularity, out_bytes, &options, 0);
}

static vrl_status cuda_reserve(vrl_device *device, uint64_t bytes, device_address *out)
{
    cuda_device *self = as_cuda(device);
    vrl_status status = cuda_start(self);
    return status == VRL_OK ? CUDA_CALL(self->cuda, cuMemAddressReserve, out, bytes, 0, 0, 0)
                            : status;
}

static vrl_status cuda_unreserve(vrl_device *device, device_address address, uint64_t bytes)
{
    return CUDA_CALL(as_cuda(device)->cuda, cuMemAddressFree, address, bytes);
}

static vrl_status cuda_create(vrl_device *device, uint64_t bytes, device_segment *out)
{
    cuda_device *self = as_cuda(device);
    vrl_status status = cuda_start(self);
    if (status != VRL_OK)
        return status;
    cu_segment_options options = segment_options(self);
    out->bytes = bytes;
    int mode = cuda_relax(self->cuda);
    status = CUDA_CALL(self->cuda, cuMemCreate, &out->handle, bytes, &options, 0);
    return cuda_restore(self->cuda, mode, status);
}

static vrl_status cuda_destroy(vrl_device *device, device_segment segment)
{
    const cuda_api *cuda = as_cuda(device)->cuda;
    int mode = cuda_relax(cuda);
    return cuda_restore(cuda, mode, CUDA_CALL(cuda, cuMemRelease, segment.handle));
}

static vrl_status cuda_allow(vrl_device *device, device_address address, uint64_t bytes,
                             vrl_device *peer)
{
    const cuda_api *cuda = as_cuda(device)->cuda;
    cu_access access = {segment_options(as_cuda(peer)).location, CU_ACCESS_READ_WRITE};
    int mode = cuda_relax(cuda);
    return cuda_restore(cuda, mode, CUDA_CALL(cuda, cuMemSetAccess, address, bytes, &access, 1));
}

static vrl_status cuda_map(vrl_device *device, device_address address, device_segment segment)
{
    const cuda_api *cuda = as_cuda(device)->cuda;
    int mode = cuda_relax(cuda);
    vrl_status status = CUDA_CALL(cuda, cuMemMap, address, segment.bytes, 0, segment.handle, 0);
    if (status == VRL_OK) {
        status = cuda_allow(device, address, segment.bytes, device);
        if (status != VRL_OK)
            cuda->cuMemUnmap(address, segment.bytes);
    }
    return cuda_restore(cuda, mode, status);
}

static vrl_status cuda_unmap(vrl_device *device, device_address address, uint64_t bytes)
{
    const cuda_api *cuda = as_cuda(device)->cuda;
    int mode = cuda_relax(cuda);
    return cuda_restore(cuda, mode, CUDA_CALL(cuda, cuMemUnmap, address, bytes));
}

static vrl_status cuda_index(vrl_device *device, int *out)
{
    vrl_status status = cuda_start(as_cuda(device));
    *out = as_cuda(device)->ordinal;
    return status;
}

static vrl_status cuda_check_peer(vrl_device *device, vrl_device *peer)
{
    int ours;
    int theirs;
    int can_reach = 0;
    vrl_status status = cuda_index(device, &ours);
    if (status == VRL_OK)
        status = cuda_index(peer, &theirs);
    if (status == VRL_OK)
        status = CUDA_CALL(as_cuda(device)->cuda, cuDeviceCanAccessPeer, &can_reach, theirs, ours);
    if (status == VRL_OK && !can_reach)
        return FAIL(VRL_E_UNSUPPORTED, "%s cannot reach the memory of %s", peer->uuid,
                    device->uuid);
    return status;
}

vrl_status cuda_enter_context(cuda_device *self)
{
    vrl_status status = cuda_start(self);
    if (status != VRL_OK)
        return status;
    if (!self->context) {
        cu_context context = NULL;
        cu_context none = NULL;
        status = CUDA_CALL(self->cuda, cuDevicePrimaryCtxRetain, &context, self->ordinal);
        if (status != VRL_OK)
            return status;
        if (!atomic_compare_exchange_strong(&self->context, &none, context))
            self->cuda->cuDevicePrimaryCtxRelease_v2(self->ordinal);
    }
    return CUDA_CALL(self->cuda, cuCtxPushCurrent_v2, self->context);
}

vrl_status cuda_leave_context(cuda_device *self, vrl_status status)
{
    cu_context ours;
    self->cuda->cuCtxPopCurrent_v2(&ours);
    return status;
}

static vrl_status cuda_write(vrl_device *device, device_address to, const void *from,
                             uint64_t bytes)
{
    cuda_device *self = as_cuda(device);
    vrl_status status = cuda_enter_context(self);
    if (status != VRL_OK)
        return status;
    status = CUDA_CALL(self->cuda, cuMemcpyHtoD_v2, to, from, bytes);
    /* From pageable memory the copy returns once it is staged, before it has landed. */
    if (status == VRL_OK)
        status = CUDA_CALL(self->cuda, cuStreamSynchronize, NULL);
    return cuda_leave_context(self, status);
}

static vrl_status cuda_read(vrl_device *device, void *to, device_address from, uint64_t bytes)
{
    cuda_device *self = as_cuda(device);
    vrl_status status = cuda_enter_context(self);
    if (status != VRL_OK)
        return status;
    return cuda_leave_context(self, CUDA_CALL(self->cuda, cuMemcpyDtoH_v2, to, from, bytes));
}

static void cuda_close(vrl_device *device)
{
    cuda_device *self = as_cuda(device);
    if (self->context)
        self->cuda->cuDevicePrimaryCtxRelease_v2(self->ordinal);
    free(self);
}

static const device_ops cuda_ops = {
    .free_bytes = cuda_free_bytes,
    .list_processes = cuda_list_processes,
    .link_bytes_per_second = cuda_link_bytes_per_second,
    .granularity = cuda_granularity,
    .reserve = cuda_reserve,
    .unreserve = cuda_unreserve,
    .create = cuda_create,
    .destroy = cuda_destroy,
    .map = cuda_map,
    .unmap = cuda_unmap,
    .allow = cuda_allow,
    .check_peer = cuda_check_peer,
    .cuda_index = cuda_index,
    .write = cuda_write,
    .read = cuda_read,
    .close = cuda_close,
};

static vrl_status measure_by_nvml(cuda_device *self)
{
    ml_memory_v2 memory = {0};
    vrl_status status = nvml_load(&self->nvml);
    if (status == VRL_OK)
        status = query_memory(self, &memory);
    self->base.total_bytes = memory.total;
    self->base.driver_bytes = memory.reserved;
    self->base.is_unified = status == VRL_E_UNSUPPORTED;
    return self->base.is_unified ? VRL_OK : status;
}

static vrl_status measure_by_cuda(cuda_device *self)
{
    int integrated = 0;
    vrl_status status = cuda_start(self);
    if (status == VRL_OK)
        status = CUDA_CALL(self->cuda, cuDeviceGetAttribute, &integrated, CU_ATTRIBUTE_INTEGRATED,
                           self->ordinal);
    if (status == VRL_OK)
        status = CUDA_CALL(self->cuda, cuDeviceTotalMem_v2, &self->base.total_bytes, self->ordinal);
    self->base.is_unified = integrated;
    return status;
}

vrl_status cuda_device_open(const card *found, vrl_device **out)
{
    cuda_device *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    self->base.ops = &cuda_ops;
    self->base.memory = &cuda_memory_ops;
    self->base.streams = &cuda_stream_ops;
    self->monitor = found->monitor;
    self->ordinal = NO_ORDINAL;
    text_copy(self->base.uuid, sizeof self->base.uuid, found->uuid);
    text_copy(self->base.name, sizeof self->base.name, found->name);

    vrl_status status = self->monitor ? measure_by_nvml(self) : measure_by_cuda(self);
    if (status == VRL_OK && self->base.is_unified)
        status = system_memory_bytes("MemTotal:", &self->base.total_bytes);
    if (status != VRL_OK) {
        free(self);
        return status;
    }
    *out = &self->base;
    return VRL_OK;
}
