#include "linear.h"

#include "captures.h"
#include "hooks.h"
#include "movable.h"

#include "base/arith.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define PAGE_BYTES (2 * MIB)
#define UNIT_BYTES 512
#define PAGE_UNITS (PAGE_BYTES / UNIT_BYTES)

/* One reservation with one segment in it: a large allocation, or a page of small ones. */
typedef struct plot {
    range addresses;
    cu_context context;
    cu_device device;
    bool is_shared;
    unsigned used_units;
    unsigned refused_units; /* no gap holds this many */
    struct plot *next_shared;
    uint16_t units[]; /* if it is shared: the length of the allocation that starts at each, or 0 */
} plot;

/* Taken before the movable memory's. It is not held while waiting for the card. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static range_map plots;
static plot *shared_plots;
/* Freed during a capture, when nobody may wait for the work that still uses them. */
static ARRAY(cu_address) postponed;

static cu_segment_options options_for(cu_device device)
{
    return (cu_segment_options){.type = CU_ALLOCATION_PINNED,
                                .location = {CU_LOCATION_DEVICE, device}};
}

static bool can_map(cu_device device)
{
    int is_supported = 0;
    size_t granularity = 0;
    cu_segment_options options = options_for(device);
    return BARE(cuDeviceGetAttribute, &is_supported, CU_ATTRIBUTE_VIRTUAL_MEMORY, device) ==
               CU_OK &&
           is_supported &&
           BARE(cuMemGetAllocationGranularity, &granularity, &options, 0) == CU_OK && granularity &&
           PAGE_BYTES % granularity == 0;
}

static cu_result allow(range addresses, cu_device device)
{
    cu_access access = {{CU_LOCATION_DEVICE, device}, CU_ACCESS_READ_WRITE};
    cu_result result = BARE(cuMemSetAccess, addresses.start, addresses.length, &access, 1);
    return result == CU_OK ? movable_note_access(addresses.start, addresses.length, &access, 1)
                           : result;
}

/* Enabling peer access opens the driver's own allocations to a card, but not mapped memory. */
static cu_result allow_with_peers(range addresses, cu_device device)
{
    int count = 0;
    cu_result result = allow(addresses, device);
    (void)BARE(cuDeviceGetCount, &count);
    for (cu_device peer = 0; peer < count && result == CU_OK; peer++) {
        int can_reach = 0;
        if (peer != device && BARE(cuDeviceCanAccessPeer, &can_reach, peer, device) == CU_OK &&
            can_reach)
            result = allow(addresses, peer);
    }
    return result;
}

static cu_result back(range addresses, cu_device device)
{
    cu_segment_options options = options_for(device);
    cu_segment handle;
    cu_result result = movable_create(&handle, addresses.length, &options, 0);
    if (result != CU_OK)
        return result;
    result = movable_map(addresses.start, addresses.length, 0, handle, 0);
    if (result == CU_OK && (result = allow_with_peers(addresses, device)) != CU_OK)
        (void)movable_unmap(addresses.start, addresses.length);
    (void)movable_release(handle);
    return result;
}

static void close_plot(plot *self)
{
    plot **link = &shared_plots;
    while (self->is_shared && *link != self)
        link = &(*link)->next_shared;
    if (self->is_shared)
        *link = self->next_shared;
    ranges_remove(&plots, &self->addresses);
    (void)movable_unmap(self->addresses.start, self->addresses.length);
    (void)BARE(cuMemAddressFree, self->addresses.start, self->addresses.length);
    free(self);
}

static cu_result open_plot(cu_context context, cu_device device, uint64_t bytes, plot **out)
{
    bool is_shared = bytes < PAGE_BYTES;
    plot *self = calloc(1, sizeof *self + (is_shared ? PAGE_UNITS * sizeof self->units[0] : 0));
    if (!self)
        return CU_E_OUT_OF_MEMORY;
    self->context = context;
    self->device = device;
    self->addresses.length = round_up(bytes, PAGE_BYTES);
    cu_result result =
        BARE(cuMemAddressReserve, &self->addresses.start, self->addresses.length, 0, 0, 0);
    if (result != CU_OK) {
        free(self);
        return result;
    }
    result =
        ranges_add(&plots, &self->addresses) ? back(self->addresses, device) : CU_E_OUT_OF_MEMORY;
    if (result != CU_OK) {
        close_plot(self);
        return result;
    }
    if (is_shared) {
        self->is_shared = true;
        self->next_shared = shared_plots;
        shared_plots = self;
    }
    *out = self;
    return CU_OK;
}

/* The first gap that fits, or 0. */
static cu_address place_in(plot *self, unsigned units)
{
    if (self->used_units + units > PAGE_UNITS ||
        (self->refused_units && units >= self->refused_units))
        return 0;
    for (unsigned gap = 0, at = 0; at < PAGE_UNITS;) {
        if (self->units[at]) {
            gap = at += self->units[at];
        } else if (++at - gap == units) {
            self->units[gap] = (uint16_t)units;
            self->used_units += units;
            return self->addresses.start + (uint64_t)gap * UNIT_BYTES;
        }
    }
    self->refused_units = units;
    return 0;
}

static cu_result place(cu_context context, cu_device device, uint64_t bytes, cu_address *out)
{
    unsigned units = bytes < PAGE_BYTES ? (unsigned)(round_up(bytes, UNIT_BYTES) / UNIT_BYTES) : 0;
    for (plot *each = shared_plots; units && each; each = each->next_shared)
        if (each->context == context && (*out = place_in(each, units)))
            return CU_OK;
    plot *fresh = NULL;
    cu_result result = open_plot(context, device, bytes, &fresh);
    *out = !fresh ? 0 : units ? place_in(fresh, units) : fresh->addresses.start;
    return result;
}

/* NULL unless an allocation starts there. */
static plot *plot_of(cu_address address)
{
    plot *self = ranges_find(&plots, address, 1);
    uint64_t offset = self ? address - self->addresses.start : 0;
    return self && (self->is_shared ? offset % UNIT_BYTES == 0 && self->units[offset / UNIT_BYTES]
                                    : offset == 0)
               ? self
               : NULL;
}

static void give_back(cu_address address)
{
    plot *self = plot_of(address);
    if (self && self->is_shared) {
        uint16_t *units = &self->units[(address - self->addresses.start) / UNIT_BYTES];
        self->used_units -= *units;
        self->refused_units = *units = 0;
    }
    if (self && !self->used_units)
        close_plot(self);
}

/* As the driver's own free does, it first waits for the context's work. */
static cu_result wait_and_give_back(cu_address address)
{
    pthread_mutex_lock(&mutex);
    const plot *self = plot_of(address);
    cu_context context = self ? self->context : NULL;
    pthread_mutex_unlock(&mutex);
    cu_result result = context ? BARE(cuCtxPushCurrent_v2, context) : CU_E_INVALID_VALUE;
    if (result != CU_OK)
        return result;
    result = BARE(cuCtxSynchronize, );
    (void)BARE(cuCtxPopCurrent_v2, &context);
    pthread_mutex_lock(&mutex);
    if (result == CU_OK)
        give_back(address);
    pthread_mutex_unlock(&mutex);
    return result;
}

static cu_address take_postponed(void)
{
    pthread_mutex_lock(&mutex);
    cu_address address = postponed.count ? postponed.items[--postponed.count] : 0;
    pthread_mutex_unlock(&mutex);
    return address;
}

cu_result linear_alloc(cu_address *address, size_t bytes)
{
    cu_context context = NULL;
    cu_device device;
    if (!address || !bytes || bytes > VRL_MAX_BYTES || BARE(cuCtxGetCurrent, &context) != CU_OK ||
        BARE(cuCtxGetDevice, &device) != CU_OK || !can_map(device))
        return BARE(cuMemAlloc_v2, address, bytes);
    int mode = capture_relax();
    pthread_mutex_lock(&mutex);
    cu_result result = place(context, device, bytes, address);
    pthread_mutex_unlock(&mutex);
    capture_restore(mode);
    return result;
}

cu_result linear_alloc_pitch(cu_address *address, size_t *pitch, size_t width_bytes, size_t height,
                             unsigned element_bytes)
{
    if (!pitch || !width_bytes || !height ||
        (element_bytes != 4 && element_bytes != 8 && element_bytes != 16))
        return BARE(cuMemAllocPitch_v2, address, pitch, width_bytes, height, element_bytes);
    *pitch = round_up(width_bytes, UNIT_BYTES);
    return linear_alloc(address, mul_or_max(*pitch, height));
}

static bool is_ours(cu_address address)
{
    pthread_mutex_lock(&mutex);
    bool is_found = ranges_find(&plots, address, 1);
    pthread_mutex_unlock(&mutex);
    return is_found;
}

static cu_result postpone(cu_address address)
{
    pthread_mutex_lock(&mutex);
    cu_result result = !plot_of(address)                 ? CU_E_INVALID_VALUE
                       : ARRAY_PUSH(&postponed, address) ? CU_OK
                                                         : CU_E_OUT_OF_MEMORY;
    pthread_mutex_unlock(&mutex);
    return result;
}

void linear_catch_up(void)
{
    if (!captures_hold_off())
        return;
    for (cu_address address; (address = take_postponed());)
        (void)wait_and_give_back(address);
    captures_allow();
}

cu_result linear_free(cu_address address)
{
    if (!is_ours(address))
        return BARE(cuMemFree_v2, address);
    if (!captures_hold_off())
        return postpone(address);
    cu_result result = wait_and_give_back(address);
    captures_allow();
    return result;
}

cu_result linear_free_async(cu_address address, cu_stream stream)
{
    return is_ours(address) ? linear_free(address) : BARE(cuMemFreeAsync, address, stream);
}

uint64_t linear_unused_bytes(cu_device device)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&mutex);
    for (const plot *each = shared_plots; each; each = each->next_shared)
        bytes += each->device == device ? (PAGE_UNITS - each->used_units) * UNIT_BYTES : 0;
    pthread_mutex_unlock(&mutex);
    return bytes;
}

typedef struct context_search {
    cu_context context;
    ARRAY(plot *) found;
} context_search;

static void collect_if_in_context(void *closure, void *record)
{
    context_search *search = closure;
    plot *candidate = record;
    if (candidate->context == search->context)
        (void)ARRAY_PUSH(&search->found, candidate);
}

void linear_drop_context(cu_context context)
{
    context_search search = {.context = context};
    pthread_mutex_lock(&mutex);
    ranges_each(&plots, collect_if_in_context, &search);
    for (size_t i = 0; i < search.found.count; i++)
        close_plot(search.found.items[i]);
    for (size_t i = postponed.count; i-- > 0;)
        if (!plot_of(postponed.items[i]))
            postponed.items[i] = postponed.items[--postponed.count];
    pthread_mutex_unlock(&mutex);
    free(search.found.items);
}

void linear_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    plots = (range_map){0};
    shared_plots = NULL;
    postponed.count = 0;
}
