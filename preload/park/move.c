#include "move.h"

#include "account.h"
#include "hooks.h"
#include "movable.h"
#include "rest.h"

#include "base/error.h"
#include "base/units.h"
#include "device/cuda/backend.h"
#include "device/host/pages.h"
#include "device/host/system.h"

#include <stdlib.h>
#include <sys/mman.h>

/* Others take RAM too, so the room is checked again after each batch. */
#define BATCH_BYTES GIB
#define FORGET_STEP_BYTES (64 * MIB)

/* The move of one card's segments. Each step does nothing once one has failed. */
typedef struct move {
    cu_device ordinal;
    vrl_direction direction;
    vrl_status status;
    vrl_device *device;
    vrl_copier *copier;
    vrl_stream stream;
    ARRAY(vrl_copy) batch;
    uint64_t batch_bytes;
    uint64_t left_bytes; /* to go to the host */
} move;

#define TRY(self, call, ...)                                                                       \
    ((self)->status == VRL_OK &&                                                                   \
     ((self)->status = CUDA_CALL(bare_cuda(), call, __VA_ARGS__)) == VRL_OK)

static bool is_to_be_copied(const move *self, const segment *one)
{
    return self->status == VRL_OK && one->options.location.id == self->ordinal && !one->stays &&
           one->is_only_host == (self->direction == VRL_TO_DEVICE);
}

static void offer_window(void *closure, void *record)
{
    const move *self = closure;
    const mapping *one = record;
    if (!is_to_be_copied(self, one->segment) || !one->is_mapped ||
        one->addresses.length != one->segment->bytes)
        return;
    for (size_t i = 0; i < one->access.count; i++) {
        cu_access access = one->access.items[i];
        if (access.location.type == CU_LOCATION_DEVICE && access.location.id == self->ordinal &&
            access.flags == CU_ACCESS_READ_WRITE)
            one->segment->window = one->addresses.start;
    }
}

/* For a segment that the program has not mapped, or may not write. */
static void open_window(move *self, segment *one)
{
    cu_access access = {one->options.location, CU_ACCESS_READ_WRITE};
    one->owns_window = TRY(self, cuMemAddressReserve, &one->window, one->bytes, 0, 0, 0);
    if (TRY(self, cuMemMap, one->window, one->bytes, 0, one->real, 0))
        (void)TRY(self, cuMemSetAccess, one->window, one->bytes, &access, 1);
}

static void close_window(void *unused, void *record)
{
    (void)unused;
    segment *one = record;
    if (one->owns_window) {
        (void)BARE(cuMemUnmap, one->window, one->bytes);
        (void)BARE(cuMemAddressFree, one->window, one->bytes);
    }
    one->window = 0;
    one->owns_window = false;
}

static void send_batch(move *self)
{
    if (self->status == VRL_OK && self->direction == VRL_TO_HOST && self->batch.count) {
        self->status = system_check_room(self->left_bytes);
        self->left_bytes -= self->batch_bytes;
    }
    if (self->status == VRL_OK)
        self->status = vrl_copy_batch(self->copier, self->direction, self->batch.items,
                                      self->batch.count, self->stream);
    self->batch.count = self->batch_bytes = 0;
}

static void copy_segment(void *closure, void *record)
{
    move *self = closure;
    segment *one = record;
    if (!is_to_be_copied(self, one))
        return;
    if (!one->host &&
        !(one->host = pages_map(one->bytes, true, self->device->memory->node(self->device)))) {
        error_set_errno("the kernel would not give %s of RAM", SIZE_TEXT(one->bytes));
        self->status = VRL_E_HOST_OOM;
    }
    if (!one->window)
        open_window(self, one);
    for (uint64_t at = 0, bytes; at < one->bytes && self->status == VRL_OK; at += bytes) {
        bytes = min_u64(one->bytes - at, BATCH_BYTES - self->batch_bytes);
        void *on_host = (char *)one->host + at;
        void *on_card = (void *)(uintptr_t)(one->window + at);
        if (!ARRAY_PUSH(&self->batch, self->direction == VRL_TO_HOST
                                          ? (vrl_copy){on_host, on_card, bytes}
                                          : (vrl_copy){on_card, on_host, bytes}))
            self->status = FAIL_HOST_OOM();
        self->batch_bytes += bytes;
        if (self->batch_bytes == BATCH_BYTES)
            send_batch(self);
    }
}

/* The copier lasts only for the move, so that a job keeps neither its threads nor its pinned RAM.
 * It works in a context of the program's, since another would take half a gigabyte. */
static vrl_status copy_card(cu_device ordinal, vrl_direction direction, uint64_t bytes)
{
    move self = {.ordinal = ordinal, .direction = direction, .left_bytes = bytes};
    card found = {0};
    vrl_status status = card_uuid(bare_cuda(), ordinal, found.uuid);
    if (status == VRL_OK)
        status = cuda_device_open(&found, &self.device);
    if (status != VRL_OK)
        return status;
    cu_context borrowed = as_cuda(self.device)->context = rest_context_on(ordinal);
    self.status = vrl_copier_create(self.device, NULL, &self.copier);
    if (self.status == VRL_OK)
        self.status = self.device->streams->create(self.device, &self.stream);
    ranges_each(movable_mappings(), offer_window, &self);
    ranges_each(movable_segments(), copy_segment, &self);
    send_batch(&self);

    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    vrl_copier_destroy(self.copier);
    if (self.stream)
        self.device->streams->destroy(self.device, self.stream);
    ranges_each(movable_segments(), close_window, NULL);
    if (borrowed)
        as_cuda(self.device)->context = NULL;
    vrl_device_close(self.device);
    free(self.batch.items);
    error_restore(cause);
    return self.status;
}

static void trust_host(void *unused, void *record)
{
    (void)unused;
    segment *one = record;
    one->is_only_host = !one->stays;
}

static void trust_card(void *unused, void *record)
{
    (void)unused;
    ((segment *)record)->is_only_host = false;
}

static void unmap_if_on_host(void *closure, void *record)
{
    move *self = closure;
    mapping *one = record;
    if (one->segment->is_only_host && one->is_mapped)
        one->is_mapped = !TRY(self, cuMemUnmap, one->addresses.start, one->addresses.length);
}

static void release_if_on_host(void *closure, void *record)
{
    move *self = closure;
    segment *one = record;
    if (one->is_only_host && one->is_on_card && TRY(self, cuMemRelease, one->real))
        segment_set_on_card(one, false);
}

static vrl_status leave_cards(void)
{
    move self = {.direction = VRL_TO_HOST};
    ranges_each(movable_mappings(), unmap_if_on_host, &self);
    ranges_each(movable_segments(), release_if_on_host, &self);
    return self.status;
}

static void add_bytes_to_copy(void *closure, void *record)
{
    move *self = closure;
    const segment *one = record;
    self->left_bytes += is_to_be_copied(self, one) ? one->bytes : 0;
}

static vrl_status copy_cards(vrl_direction direction)
{
    vrl_status status = VRL_OK;
    for (cu_device ordinal = 0; ordinal < MAX_ORDINALS && status == VRL_OK; ordinal++) {
        move count = {.ordinal = ordinal, .direction = direction};
        if (movable_sums_of(ordinal).movable_bytes)
            ranges_each(movable_segments(), add_bytes_to_copy, &count);
        if (count.left_bytes)
            status = copy_card(ordinal, direction, count.left_bytes);
    }
    return status;
}

vrl_status move_out(void)
{
    movable_lock();
    vrl_status status = copy_cards(VRL_TO_HOST);
    if (status == VRL_OK) {
        ranges_each(movable_segments(), trust_host, NULL);
        status = leave_cards();
    }
    movable_unlock();
    return status;
}

static void create_if_away(void *closure, void *record)
{
    move *self = closure;
    segment *one = record;
    if (!one->is_on_card && TRY(self, cuMemCreate, &one->real, one->bytes, &one->options, 0))
        segment_set_on_card(one, true);
}

static void map_again(void *closure, void *record)
{
    move *self = closure;
    mapping *one = record;
    if (!one->segment->is_only_host)
        return;
    if (!one->is_mapped)
        one->is_mapped = TRY(self, cuMemMap, one->addresses.start, one->addresses.length,
                             one->offset, one->segment->real, 0);
    for (size_t i = 0; i < one->access.count; i++)
        (void)TRY(self, cuMemSetAccess, one->addresses.start, one->addresses.length,
                  &one->access.items[i], 1);
}

vrl_status move_in(void)
{
    move self = {.direction = VRL_TO_DEVICE};
    movable_lock();
    ranges_each(movable_segments(), create_if_away, &self);
    ranges_each(movable_mappings(), map_again, &self);
    if (self.status == VRL_OK)
        self.status = copy_cards(VRL_TO_DEVICE);
    if (self.status == VRL_OK) {
        ranges_each(movable_segments(), trust_card, NULL);
    } else {
        /* Or two jobs could each hold half of what either needs. */
        char cause[ERROR_MESSAGE_BYTES];
        error_save(cause);
        (void)leave_cards();
        error_restore(cause);
    }
    movable_unlock();
    return self.status;
}

typedef ARRAY(range) host_copies;

static void take_host_copy(void *closure, void *record)
{
    segment *one = record;
    if (!one->host || one->is_only_host)
        return;
    if (!ARRAY_PUSH((host_copies *)closure, (range){(uintptr_t)one->host, one->bytes}))
        munmap(one->host, one->bytes);
    one->host = NULL;
}

/* The program is running again, so it goes in steps: munmap holds up its other mappings. */
void move_forget(void)
{
    host_copies copies = {0};
    movable_lock();
    ranges_each(movable_segments(), take_host_copy, &copies);
    movable_unlock();
    for (size_t i = 0; i < copies.count; i++) {
        char *start = (char *)(uintptr_t)copies.items[i].start;
        for (uint64_t at = 0; at < copies.items[i].length; at += FORGET_STEP_BYTES)
            munmap(start + at, min_u64(copies.items[i].length - at, FORGET_STEP_BYTES));
    }
    free(copies.items);
}
