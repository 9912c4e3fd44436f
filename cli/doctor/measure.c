/* The rates of copies, and the cost of an allocation. */
#include "doctor/doctor.h"

#include "base/arith.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/median.h"
#include "device/device.h"
#include "device/host/system.h"

#include <vramlet/vramlet.h>

#include <stdlib.h>
#include <string.h>

#define COPY_BYTES (256 * MIB)
#define LEASE_BYTES (1536 * MIB) /* a context too */
#define ALLOCATION_BYTES (2 * MIB)
#define COPY_ROUNDS 5
#define ALLOCATION_ROUNDS 101
#define HEAP_PAIRS 100000

typedef struct bench {
    vrl_device *device;
    vrl_ledger *ledger;
    vrl_lease_id lease;
    vrl_copier *staging;
    vrl_copier *plain;
    vrl_pinned_pool *pool;
    vrl_unified *unified; /* NULL where it has no meaning */
    void *on_device;
    void *pinned;
    void *ordinary;
} bench;

static vrl_status take_lease(bench *self)
{
    vrl_request request = {
        .struct_size = sizeof request, .budget_bytes = LEASE_BYTES, .task = "vramlet doctor"};
    vrl_status status = vrl_ledger_open(self->device, NULL, &self->ledger);
    return status == VRL_OK ? vrl_ledger_try_reserve(self->ledger, &request, &self->lease) : status;
}

static vrl_status set_up(bench *self)
{
    vrl_device *device = self->device;
    vrl_copier_options alone = {.struct_size = sizeof alone, .flags = VRL_COPIER_NO_WORKERS};
    vrl_status status = take_lease(self);
    if (status == VRL_OK)
        status = system_check_room(4 * COPY_BYTES);
    if (status == VRL_OK)
        status = vrl_copier_create(device, NULL, &self->staging);
    if (status == VRL_OK)
        status = vrl_copier_create(device, &alone, &self->plain);
    vrl_pinned_options pinning = {sizeof pinning, COPY_BYTES, self->staging, VRL_PINNED_NO_MLOCK};
    if (status == VRL_OK)
        status = vrl_pinned_pool_create(device, &pinning, &self->pool);
    if (status == VRL_OK)
        status = vrl_pinned_alloc(self->pool, COPY_BYTES, &self->pinned);
    if (status == VRL_OK)
        status = device->memory->allocate(device, VRL_MEMORY_DEVICE, COPY_BYTES, &self->on_device);
    if (status == VRL_OK && !(self->ordinary = malloc(COPY_BYTES)))
        status = FAIL_HOST_OOM();
    if (status != VRL_OK)
        return status;
    memset(self->pinned, 0x5a, COPY_BYTES);
    memset(self->ordinary, 0x5a, COPY_BYTES);
    if (device->is_host || device->is_unified)
        return VRL_OK;
    vrl_unified_options both = {sizeof both, COPY_BYTES, self->ledger, self->lease};
    status = vrl_unified_create(device, &both, &self->unified);
    if (status == VRL_OK)
        memset(vrl_unified_address(self->unified), 0x5a, COPY_BYTES);
    return status == VRL_E_UNSUPPORTED ? VRL_OK : status;
}

static void tear_down(bench *self)
{
    vrl_unified_destroy(self->unified);
    free(self->ordinary);
    if (self->on_device)
        self->device->memory->deallocate(self->device, VRL_MEMORY_DEVICE, self->on_device,
                                         COPY_BYTES);
    vrl_pinned_pool_destroy(self->pool);
    vrl_copier_destroy(self->plain);
    vrl_copier_destroy(self->staging);
    vrl_ledger_close(self->ledger);
}

/* With no copier it moves the unified memory's pages. */
static vrl_status move(const bench *self, vrl_copier *copier, void *host, vrl_direction direction)
{
    if (copier)
        return direction == VRL_TO_DEVICE
                   ? vrl_copy_to_device(copier, self->on_device, host, COPY_BYTES, NULL)
                   : vrl_copy_to_host(copier, host, self->on_device, COPY_BYTES, NULL);
    vrl_status status = vrl_unified_prefetch(self->unified, 0, COPY_BYTES, direction, NULL);
    return status == VRL_OK ? self->device->streams->finish(self->device, NULL) : status;
}

static vrl_status add_rates(const bench *self, const char *name, vrl_copier *copier, void *host,
                            json_t *rates)
{
    uint64_t times_ns[2][COPY_ROUNDS];
    for (size_t turn = 0; turn < 2UL * COPY_ROUNDS; turn++) {
        uint64_t began_ns = clock_now_ns();
        vrl_status status = move(self, copier, host, turn % 2 ? VRL_TO_HOST : VRL_TO_DEVICE);
        if (status != VRL_OK)
            return status;
        times_ns[turn % 2][turn / 2] = clock_now_ns() - began_ns + 1;
    }
    json_t *pair =
        json_pack("{so so}", "to_device",
                  json_bytes(COPY_BYTES * SECOND / median_u64(times_ns[0], COPY_ROUNDS)), "to_host",
                  json_bytes(COPY_BYTES * SECOND / median_u64(times_ns[1], COPY_ROUNDS)));
    return json_object_set_new(rates, name, pair) == 0 ? VRL_OK : FAIL_HOST_OOM();
}

static vrl_status time_driver(vrl_device *device, uint64_t *out_ns)
{
    uint64_t times_ns[ALLOCATION_ROUNDS];
    for (size_t i = 0; i < ALLOCATION_ROUNDS; i++) {
        void *block;
        uint64_t began_ns = clock_now_ns();
        vrl_status status =
            device->memory->allocate(device, VRL_MEMORY_DEVICE, ALLOCATION_BYTES, &block);
        if (status != VRL_OK)
            return status;
        device->memory->deallocate(device, VRL_MEMORY_DEVICE, block, ALLOCATION_BYTES);
        times_ns[i] = clock_now_ns() - began_ns;
    }
    *out_ns = median_u64(times_ns, ALLOCATION_ROUNDS);
    return VRL_OK;
}

/* It leaves *out_ns alone on a card that cannot have a heap. */
static vrl_status time_heap(vrl_device *device, uint64_t *out_ns)
{
    vrl_heap *heap;
    vrl_status status = vrl_heap_create(device, NULL, &heap);
    uint64_t began_ns = 0;
    for (size_t i = 0; i <= HEAP_PAIRS && status == VRL_OK; i++) {
        void *block;
        status = vrl_heap_alloc(heap, ALLOCATION_BYTES, NULL, &block);
        if (status == VRL_OK)
            status = vrl_heap_free(heap, block, NULL);
        began_ns = i ? began_ns : clock_now_ns();
    }
    if (status == VRL_OK)
        *out_ns = (clock_now_ns() - began_ns) / HEAP_PAIRS;
    vrl_heap_destroy(heap);
    return status == VRL_E_UNSUPPORTED ? VRL_OK : status;
}

vrl_status measure(vrl_device *device, json_t **out)
{
    bench self = {.device = device};
    uint64_t driver_ns = 0;
    uint64_t heap_ns = DEVICE_UNKNOWN_BYTES;
    json_t *rates = json_object();
    vrl_status status = set_up(&self);
    if (status == VRL_OK)
        status = add_rates(&self, "pinned", self.staging, self.pinned, rates);
    if (status == VRL_OK)
        status = add_rates(&self, "pageable", self.plain, self.ordinary, rates);
    if (status == VRL_OK)
        status = add_rates(&self, "staged", self.staging, self.ordinary, rates);
    if (status == VRL_OK && self.unified)
        status = add_rates(&self, "unified", NULL, NULL, rates);
    else
        json_object_set_new(rates, "unified", json_null());
    if (status == VRL_OK)
        status = time_driver(device, &driver_ns);
    if (status == VRL_OK)
        status = time_heap(device, &heap_ns);
    tear_down(&self);
    json_t *disk = NULL;
    if (status == VRL_OK)
        status = measure_swap_disk(&disk);
    *out = status != VRL_OK
               ? NULL
               : json_pack("{ss sO so so so}", "uuid", device->uuid, "bytes_per_second", rates,
                           "driver_allocation_ns", json_bytes(driver_ns), "heap_allocation_ns",
                           json_bytes(heap_ns), "disk_bytes_per_second", disk);
    json_decref(rates);
    return status == VRL_OK && !*out ? FAIL_HOST_OOM() : status;
}
