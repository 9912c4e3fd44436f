#include "swap/card_link.h"

#include "base/error.h"
#include "device/host/system.h"
#include "swap/contexts.h"
#include "swap/swap.h"

vrl_status card_link_open(cu_device card, card_link *out)
{
    *out = (card_link){.card = card,
                       .context = contexts_find_on(card),
                       .buffer = {.bytes = PART_BYTES, .card = card}};
    vrl_status status = VRL_OK;
    int is_active = 0;
    if (!out->context &&
        TRY(&status, cuDevicePrimaryCtxGetState, card, &(unsigned){0}, &is_active)) {
        out->is_primary = TRY(&status, cuDevicePrimaryCtxRetain, &out->context, card);
        out->is_temporary = out->is_primary && !is_active;
    }
    out->is_current = TRY(&status, cuCtxPushCurrent_v2, out->context);
    (void)TRY(&status, cuStreamCreate, &out->stream, CU_STREAM_IS_NON_BLOCKING);
    return status;
}

void card_link_close(card_link *self)
{
    if (self->stream) {
        (void)DRIVER(cuStreamSynchronize, self->stream);
        (void)DRIVER(cuStreamDestroy_v2, self->stream);
    }
    piece_free_ram(&self->buffer);
    if (self->is_current)
        (void)DRIVER(cuCtxPopCurrent_v2, &(cu_context){NULL});
    if (self->is_primary)
        (void)DRIVER(cuDevicePrimaryCtxRelease_v2, self->card);
    if (self->is_temporary)
        swap_drop_context(self->context);
}

int card_link_node(const card_link *self)
{
    char bus_id[32];
    return DRIVER(cuDeviceGetPCIBusId, bus_id, sizeof bus_id, self->card) == CU_OK
               ? system_node_of(bus_id)
               : SYSTEM_NO_NODE;
}

static vrl_status open_buffer(card_link *self)
{
    vrl_status status = self->buffer.ram ? VRL_OK : piece_map_ram(&self->buffer, SYSTEM_NO_NODE);
    if (status == VRL_OK)
        piece_pin(&self->buffer, self->context);
    return status;
}

static vrl_status copy_and_wait(const card_link *self, cu_address to, cu_address from,
                                uint64_t bytes)
{
    vrl_status status = CUDA_CALL(vmm_driver, cuMemcpyAsync, to, from, bytes, self->stream);
    (void)TRY(&status, cuStreamSynchronize, self->stream);
    return status;
}

vrl_status card_link_save(card_link *self, piece *saved, cu_address address)
{
    if (saved->ram) {
        piece_pin(saved, self->context);
        return CUDA_CALL(vmm_driver, cuMemcpyAsync, (uintptr_t)saved->ram, address, saved->bytes,
                         self->stream);
    }
    vrl_status status = open_buffer(self);
    for (uint64_t at = 0; at < saved->bytes && status == VRL_OK; at += PART_BYTES) {
        status = copy_and_wait(self, (uintptr_t)self->buffer.ram, address + at,
                               piece_part_bytes(saved, at));
        if (status == VRL_OK)
            status = piece_write_part(saved, at, self->buffer.ram);
    }
    if (status != VRL_OK)
        piece_free_disk(saved);
    return status;
}

/* The driver does not promise that new memory is zero. */
vrl_status card_link_restore(card_link *self, piece *restored, cu_address address)
{
    if (restored->print.is_zero)
        return CUDA_CALL(vmm_driver, cuMemsetD8Async, address, 0, restored->bytes, self->stream);
    if (restored->ram) {
        piece_pin(restored, self->context);
        return CUDA_CALL(vmm_driver, cuMemcpyAsync, address, (uintptr_t)restored->ram,
                         restored->bytes, self->stream);
    }
    vrl_status status = open_buffer(self);
    for (uint64_t at = 0; at < restored->bytes && status == VRL_OK; at += PART_BYTES) {
        status = piece_read_part(restored, at, self->buffer.ram);
        if (status == VRL_OK)
            status = copy_and_wait(self, address + at, (uintptr_t)self->buffer.ram,
                                   piece_part_bytes(restored, at));
    }
    return status;
}

static bool is_whole_and_writable(const mapping *self)
{
    bool is_writable = false;
    for (size_t i = 0; i < self->access.count; i++) {
        cu_access access = self->access.items[i];
        is_writable |= access.location.type == CU_LOCATION_DEVICE &&
                       access.location.id == segment_card(self->segment) &&
                       access.flags == CU_ACCESS_READ_WRITE;
    }
    return is_writable && self->state == MAPPING_ACTIVE &&
           self->end - self->start == self->segment->memory.bytes;
}

vrl_status window_open(window *self)
{
    const segment *shown = self->segment;
    for (const mapping *each = LIST_FIRST(&shown->mappings); each && !self->start;
         each = LIST_NEXT(each, aliases))
        self->start = is_whole_and_writable(each) ? each->start : 0;
    if (self->start)
        return VRL_OK;
    device_segment memory = shown->memory;
    cu_access access = {shown->options.location, CU_ACCESS_READ_WRITE};
    vrl_status status = VRL_OK;
    self->is_own = TRY(&status, cuMemAddressReserve, &self->start, memory.bytes, 0, 0, 0);
    if (TRY(&status, cuMemMap, self->start, memory.bytes, 0, memory.handle, 0))
        (void)TRY(&status, cuMemSetAccess, self->start, memory.bytes, &access, 1);
    return status;
}

void window_close(window *self)
{
    if (self->is_own) {
        (void)DRIVER(cuMemUnmap, self->start, self->segment->memory.bytes);
        (void)DRIVER(cuMemAddressFree, self->start, self->segment->memory.bytes);
    }
    *self = (window){.segment = self->segment};
}

vrl_status windows_list(cu_device card, bool (*is_wanted)(const segment *), window_list *out)
{
    bool has_room = true;
    const segment_table *table = vmm_lock();
    for (segment *each = NULL; has_room && (each = table_next_segment(table, each));)
        if (each->is_movable && !each->stays && !each->is_lost && segment_card(each) == card &&
            is_wanted(each))
            has_room = pieces_attach(each) && ARRAY_PUSH(out, (window){.segment = each});
    vmm_unlock();
    return has_room ? VRL_OK : FAIL_HOST_OOM();
}
