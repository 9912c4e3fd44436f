#include "mempool/segments.h"

#include "base/error.h"
#include "device/cuda/cards.h"
#include "heap/caches.h"
#include "mempool/streams.h"
#include "vmm/process.h"

#include <stdlib.h>

static _Atomic uint64_t released_bytes[MAX_ORDINALS];

static _Thread_local struct {
    mempool_growth *growth;
    uint64_t left_bytes; /* of the growth that is under way */
} current;

static mempool_device *as_mempool(vrl_device *device)
{
    return (mempool_device *)device;
}

static vrl_status granularity(vrl_device *device, uint64_t *out_bytes)
{
    return CUDA_CALL(vmm_driver, cuMemGetAllocationGranularity, out_bytes,
                     &as_mempool(device)->options, 0);
}

static vrl_status reserve(vrl_device *device, uint64_t bytes, device_address *out)
{
    (void)device;
    return CUDA_CALL(vmm_driver, cuMemAddressReserve, out, bytes, 0, 0, 0);
}

static vrl_status unreserve(vrl_device *device, device_address address, uint64_t bytes)
{
    (void)device;
    return CUDA_CALL(vmm_driver, cuMemAddressFree, address, bytes);
}

static bool begin_growth(uint64_t bytes)
{
    mempool_growth *growth = current.growth;
    if (bytes > growth->credit_bytes && !growth->charge(growth, bytes - growth->credit_bytes)) {
        growth->refused_bytes =
            growth->refused_bytes ? min_u64(growth->refused_bytes, bytes) : bytes;
        return false;
    }
    current.left_bytes = bytes;
    return true;
}

/* The heap calls this without its lock, and from one thread at a time. */
static vrl_status create(vrl_device *device, uint64_t bytes, device_segment *out)
{
    mempool_device *self = as_mempool(device);
    if (!current.left_bytes && !begin_growth(self->heap->growing_bytes))
        return FAIL(VRL_E_DEVICE_OOM, "the job's budget has no room");
    out->bytes = bytes;
    cu_result result = vmm_create_internal(&out->handle, bytes, &self->options);
    current.left_bytes = result == CU_OK ? current.left_bytes - bytes : 0;
    current.growth->credit_bytes -= result == CU_OK ? bytes : 0;
    current.growth->is_card_short |= result == CU_E_OUT_OF_MEMORY;
    self->largest_segment_bytes = max_u64(self->largest_segment_bytes, bytes);
    return cuda_check(vmm_driver, result, "cuMemCreate");
}

static vrl_status destroy(vrl_device *device, device_segment memory)
{
    cu_result result = vmm_release(memory.handle);
    released_bytes[as_mempool(device)->options.location.id] += memory.bytes;
    return cuda_check(vmm_driver, result, "cuMemRelease");
}

static cu_result allow(cu_address address, uint64_t bytes, cu_access access)
{
    cu_result result = DRIVER(cuMemSetAccess, address, bytes, &access, 1);
    return result == CU_OK ? vmm_note_access(address, bytes, &access, 1) : result;
}

static vrl_status map(vrl_device *device, device_address address, device_segment memory)
{
    const mempool_device *self = as_mempool(device);
    cu_result result = vmm_map(address, memory.bytes, 0, memory.handle, 0);
    if (result != CU_OK)
        return cuda_fail(vmm_driver, result, "cuMemMap");
    for (size_t i = 0; i < self->access.count && result == CU_OK; i++)
        result = allow(address, memory.bytes, self->access.items[i]);
    if (result != CU_OK)
        (void)vmm_unmap(address, memory.bytes);
    return cuda_check(vmm_driver, result, "cuMemSetAccess");
}

static vrl_status unmap(vrl_device *device, device_address address, uint64_t bytes)
{
    (void)device;
    return cuda_check(vmm_driver, vmm_unmap(address, bytes), "cuMemUnmap");
}

/* The heap asks these two only for a refusal's message, which the program never sees. */
static vrl_status free_bytes(vrl_device *device, uint64_t *out)
{
    (void)device;
    *out = 0;
    return VRL_E_UNSUPPORTED;
}

static vrl_status list_processes(vrl_device *device, device_processes *out)
{
    (void)device;
    (void)out;
    return VRL_E_UNSUPPORTED;
}

static const device_ops segment_ops = {
    .free_bytes = free_bytes,
    .list_processes = list_processes,
    .granularity = granularity,
    .reserve = reserve,
    .unreserve = unreserve,
    .create = create,
    .destroy = destroy,
    .map = map,
    .unmap = unmap,
};

bool mempool_device_open(mempool_device *self, cu_device ordinal, uint64_t max_bytes)
{
    *self = (mempool_device){
        .base = {.ops = &segment_ops, .streams = &mempool_stream_ops},
        .options = {.type = CU_ALLOCATION_PINNED, .location = {CU_LOCATION_DEVICE, ordinal}}};
    vrl_device *base = &self->base;
    int can_map = 0;
    if (DRIVER(cuDeviceGetAttribute, &can_map, CU_ATTRIBUTE_VIRTUAL_MEMORY, ordinal) != CU_OK ||
        !can_map || DRIVER(cuDeviceTotalMem_v2, &base->total_bytes, ordinal) != CU_OK ||
        card_uuid(vmm_driver, ordinal, base->uuid) != VRL_OK)
        return false;
    /* The total also bounds the addresses that the heap reserves. */
    if (max_bytes)
        base->total_bytes = min_u64(base->total_bytes, max_bytes);
    if (!ARRAY_PUSH(&self->access, (cu_access){self->options.location, CU_ACCESS_READ_WRITE}) ||
        heap_create_unlisted(base, NULL, &self->heap) != VRL_OK) {
        free(self->access.items);
        return false;
    }
    /* By default a pool releases its memory at each wait, and the driver's time is per segment. */
    self->heap->max_segment_bytes = MEMPOOL_STEP_BYTES;
    /* A job's status shows only the allocators that its program has made. */
    self->heap->account.stats =
        (stats_export){.steady_span_bytes = UINT64_MAX, .has_no_lease = true};
    return true;
}

void mempool_device_close(mempool_device *self)
{
    vrl_heap_destroy(self->heap);
    free(self->access.items);
}

vrl_status mempool_device_alloc(mempool_device *self, uint64_t bytes, vrl_stream key,
                                mempool_growth *growth, void **out)
{
    vrl_block_request request = {.struct_size = sizeof request,
                                 .bytes = bytes,
                                 .stream = key,
                                 .flags = VRL_BLOCK_FOREIGN_STREAM};
    current.growth = growth;
    current.left_bytes = 0;
    return vrl_heap_alloc_with(self->heap, &request, out);
}

cu_result mempool_device_set_access(mempool_device *self, cu_access access)
{
    const segment_table *table = &self->heap->account.table;
    spinlock_lock(&self->heap->lock);
    cu_result result = access_list_set(&self->access, access) ? CU_OK : CU_E_OUT_OF_MEMORY;
    for (const mapping *each = table_find_mapping(table, 0, UINT64_MAX); each && result == CU_OK;
         each = table_find_mapping(table, each->end, UINT64_MAX))
        result = allow(each->start, each->end - each->start, access);
    spinlock_unlock(&self->heap->lock);
    return result;
}

uint64_t mempools_take_released_bytes(cu_device ordinal)
{
    return released_bytes[ordinal] ? atomic_exchange(&released_bytes[ordinal], 0) : 0;
}
