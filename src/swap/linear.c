#include "swap/linear.h"

#include "base/arith.h"
#include "device/cuda/backend.h"
#include "ipc/exporter.h"
#include "swap/captures.h"
#include "swap/contexts.h"
#include "vmm/process.h"

#include <pthread.h>
#include <stdlib.h>

#define PAGE_BYTES (2 * MIB)
#define UNIT_BYTES 512
#define PAGE_UNITS (PAGE_BYTES / UNIT_BYTES)

/* One reservation and its segments: a large allocation, or a page of small ones. */
typedef struct chunk {
    cu_address start;
    uint64_t bytes;
    uint64_t mapped_bytes;
    uint64_t id;
    cu_context context;
    cu_device device;
    bool is_shared;
    unsigned used_units;
    unsigned refused_units; /* no gap holds this many */
    struct chunk *next_shared;
    uint16_t units[]; /* if it is shared: the length of the allocation that starts at each, or 0 */
} chunk;

typedef struct block {
    tree_node node;
    allocation_info info;
    chunk *chunk;
    bool syncs_copies;
} block;

/* Taken before the table's. It is not held while waiting for the card. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static tree blocks; /* by end */
static chunk *shared_chunks;
/* Freed during a capture, when nobody may wait for the work that still uses them. */
static ARRAY(cu_address) postponed;

static cu_segment_options options_for(cu_device device)
{
    int can_export = 0;
    (void)DRIVER(cuDeviceGetAttribute, &can_export, CU_ATTRIBUTE_SHARES_DESCRIPTORS, device);
    return (cu_segment_options){.type = CU_ALLOCATION_PINNED,
                                .share_as = can_export ? CU_SHARE_AS_DESCRIPTOR : 0,
                                .location = {CU_LOCATION_DEVICE, device}};
}

static bool can_map(cu_device device)
{
    int is_supported = 0;
    size_t granularity = 0;
    cu_segment_options options = options_for(device);
    return DRIVER(cuDeviceGetAttribute, &is_supported, CU_ATTRIBUTE_VIRTUAL_MEMORY, device) ==
               CU_OK &&
           is_supported &&
           DRIVER(cuMemGetAllocationGranularity, &granularity, &options, 0) == CU_OK &&
           granularity && PAGE_BYTES % granularity == 0;
}

static cu_result allow(const chunk *self, cu_device device)
{
    cu_access access = {{CU_LOCATION_DEVICE, device}, CU_ACCESS_READ_WRITE};
    cu_result result = DRIVER(cuMemSetAccess, self->start, self->bytes, &access, 1);
    return result == CU_OK ? vmm_note_access(self->start, self->bytes, &access, 1) : result;
}

/* Enabling peer access opens the driver's own allocations to a card, but not mapped memory. */
static cu_result allow_with_peers(const chunk *self)
{
    cu_device device = self->device;
    int count = 0;
    cu_result result = allow(self, device);
    (void)DRIVER(cuDeviceGetCount, &count);
    for (cu_device peer = 0; peer < count && result == CU_OK; peer++) {
        int can_reach = 0;
        if (peer != device && DRIVER(cuDeviceCanAccessPeer, &can_reach, peer, device) == CU_OK &&
            can_reach)
            result = allow(self, peer);
    }
    return result;
}

static cu_result add_segment(chunk *self)
{
    cu_segment_options options = options_for(self->device);
    uint64_t bytes = min_u64(self->bytes - self->mapped_bytes, PIECE_BYTES);
    cu_segment handle;
    cu_result result = vmm_create_internal(&handle, bytes, &options);
    if (result != CU_OK)
        return result;
    result = vmm_map(self->start + self->mapped_bytes, bytes, 0, handle, 0);
    self->mapped_bytes += result == CU_OK ? bytes : 0;
    (void)vmm_release(handle);
    return result;
}

/* In segments of one piece each, so that a part of a large allocation can be swapped. */
static cu_result back(chunk *self)
{
    cu_result result = CU_OK;
    while (result == CU_OK && self->mapped_bytes < self->bytes)
        result = add_segment(self);
    return result == CU_OK ? allow_with_peers(self) : result;
}

static void close_chunk(chunk *self)
{
    chunk **link = &shared_chunks;
    while (self->is_shared && *link != self)
        link = &(*link)->next_shared;
    if (self->is_shared)
        *link = self->next_shared;
    if (self->mapped_bytes)
        (void)vmm_unmap(self->start, self->mapped_bytes);
    (void)DRIVER(cuMemAddressFree, self->start, self->bytes);
    free(self);
}

static cu_result open_chunk(cu_context context, cu_device device, uint64_t bytes, chunk **out)
{
    bool is_shared = bytes < PAGE_BYTES;
    chunk *self = calloc(1, sizeof *self + (is_shared ? PAGE_UNITS * sizeof self->units[0] : 0));
    if (!self)
        return CU_E_OUT_OF_MEMORY;
    self->id = allocation_new_id();
    self->context = context;
    self->device = device;
    self->bytes = round_up(bytes, PAGE_BYTES);
    cu_result result = DRIVER(cuMemAddressReserve, &self->start, self->bytes, 0, 0, 0);
    if (result != CU_OK) {
        free(self);
        return result;
    }
    result = back(self);
    if (result != CU_OK) {
        close_chunk(self);
        return result;
    }
    if (is_shared) {
        self->is_shared = true;
        self->next_shared = shared_chunks;
        shared_chunks = self;
    }
    *out = self;
    return CU_OK;
}

/* The first gap that fits, or 0. */
static cu_address place_in(chunk *self, unsigned units)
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
            return self->start + (uint64_t)gap * UNIT_BYTES;
        }
    }
    self->refused_units = units;
    return 0;
}

/* Sets its start and its chunk. */
static cu_result place(block *self)
{
    allocation_info *info = &self->info;
    unsigned units =
        info->bytes < PAGE_BYTES ? (unsigned)(round_up(info->bytes, UNIT_BYTES) / UNIT_BYTES) : 0;
    for (self->chunk = shared_chunks; units && self->chunk; self->chunk = self->chunk->next_shared)
        if (self->chunk->context == info->context && (info->start = place_in(self->chunk, units)))
            return CU_OK;
    cu_result result = open_chunk(info->context, info->device, info->bytes, &self->chunk);
    if (result == CU_OK)
        info->start = units ? place_in(self->chunk, units) : self->chunk->start;
    return result;
}

/* The first one that ends after the address, or NULL. */
static block *block_from(cu_address address)
{
    return (block *)tree_from(&blocks, (tree_key){address, 1});
}

/* NULL unless one starts there. */
static block *block_at(cu_address address)
{
    block *self = block_from(address);
    return self && self->info.start == address ? self : NULL;
}

static void free_block(block *self)
{
    chunk *home = self->chunk;
    ipc_revoke(self->info.start);
    if (home->is_shared) {
        uint16_t *units = &home->units[(self->info.start - home->start) / UNIT_BYTES];
        home->used_units -= *units;
        home->refused_units = *units = 0;
    }
    if (!home->used_units)
        close_chunk(home);
    tree_remove(&blocks, &self->node);
    free(self);
}

/* As the driver's own free does, it first waits for the context's work. */
static cu_result wait_and_free(cu_address address)
{
    pthread_mutex_lock(&mutex);
    const block *self = block_at(address);
    cu_context context = self ? self->info.context : NULL;
    pthread_mutex_unlock(&mutex);
    cu_result result = context ? DRIVER(cuCtxPushCurrent_v2, context) : CU_E_INVALID_VALUE;
    if (result != CU_OK)
        return result;
    result = DRIVER(cuCtxSynchronize, );
    (void)DRIVER(cuCtxPopCurrent_v2, &context);
    pthread_mutex_lock(&mutex);
    if (result == CU_OK && block_at(address))
        free_block(block_at(address));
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
    if (!address || !bytes || bytes > VRL_MAX_BYTES || DRIVER(cuCtxGetCurrent, &context) != CU_OK ||
        DRIVER(cuCtxGetDevice, &device) != CU_OK || !can_map(device))
        return DRIVER(cuMemAlloc_v2, address, bytes);
    block *added = malloc(sizeof *added);
    if (!added)
        return CU_E_OUT_OF_MEMORY;
    *added =
        (block){.info = {0, bytes, device, contexts_owner(context), allocation_new_id(), NULL}};
    int mode = cuda_relax(vmm_driver);
    pthread_mutex_lock(&mutex);
    cu_result result = place(added);
    *address = added->info.start;
    if (result == CU_OK)
        tree_add(&blocks, &added->node, (tree_key){*address + bytes, 0});
    else
        free(added);
    pthread_mutex_unlock(&mutex);
    cuda_restore(vmm_driver, mode, VRL_OK);
    return result;
}

cu_result linear_alloc_pitch(cu_address *address, size_t *pitch, size_t width_bytes, size_t height,
                             unsigned element_bytes)
{
    if (!pitch || !width_bytes || !height ||
        (element_bytes != 4 && element_bytes != 8 && element_bytes != 16))
        return DRIVER(cuMemAllocPitch_v2, address, pitch, width_bytes, height, element_bytes);
    *pitch = round_up(width_bytes, UNIT_BYTES);
    return linear_alloc(address, mul_or_max(*pitch, height));
}

bool linear_find(cu_address address, allocation_info *out)
{
    pthread_mutex_lock(&mutex);
    const block *found = block_from(address);
    bool is_found = found && found->info.start <= address;
    if (is_found)
        *out = found->info;
    pthread_mutex_unlock(&mutex);
    return is_found;
}

static bool is_in_chunk_of(const block *self, cu_address address)
{
    return self && address - self->chunk->start < self->chunk->bytes;
}

bool linear_locate(cu_address address, linear_place *out)
{
    pthread_mutex_lock(&mutex);
    const block *near = block_from(address);
    if (!is_in_chunk_of(near, address))
        near = (const block *)tree_before(&blocks, (tree_key){address, 1});
    bool is_found = is_in_chunk_of(near, address);
    if (is_found)
        *out = (linear_place){near->chunk->start, near->chunk->bytes, near->chunk->id,
                              near->syncs_copies};
    pthread_mutex_unlock(&mutex);
    return is_found;
}

static cu_result sync_copies_of(cu_context context)
{
    unsigned flags;
    cu_result result = DRIVER(cuCtxPushCurrent_v2, context);
    if (result != CU_OK)
        return result;
    result = DRIVER(cuCtxGetFlags, &flags);
    if (result == CU_OK && !(flags & CU_CONTEXT_SYNCS_COPIES))
        result = DRIVER(cuCtxSetFlags, (flags & ~CU_CONTEXT_MAPS_HOST) | CU_CONTEXT_SYNCS_COPIES);
    (void)DRIVER(cuCtxPopCurrent_v2, &context);
    return result == CU_E_NOT_INITIALIZED ? CU_E_NOT_SUPPORTED : result; /* before CUDA 12.1 */
}

cu_result linear_sync_copies(cu_address address, bool must_sync)
{
    allocation_info found;
    if (!linear_find(address, &found))
        return CU_E_INVALID_VALUE;
    cu_result result = must_sync ? sync_copies_of(found.context) : CU_OK;
    pthread_mutex_lock(&mutex);
    block *self = block_at(found.start);
    if (self && result == CU_OK)
        self->syncs_copies = must_sync;
    pthread_mutex_unlock(&mutex);
    return result;
}

static bool is_ours(cu_address address)
{
    return linear_find(address, &(allocation_info){0});
}

static cu_result postpone(cu_address address)
{
    pthread_mutex_lock(&mutex);
    cu_result result = !block_at(address)                ? CU_E_INVALID_VALUE
                       : ARRAY_PUSH(&postponed, address) ? CU_OK
                                                         : CU_E_OUT_OF_MEMORY;
    pthread_mutex_unlock(&mutex);
    return result;
}

void linear_free_postponed(void)
{
    if (!captures_block())
        return;
    for (cu_address address; (address = take_postponed());)
        (void)wait_and_free(address);
    captures_unblock();
}

cu_result linear_free(cu_address address)
{
    if (!is_ours(address))
        return DRIVER(cuMemFree_v2, address);
    if (!captures_block())
        return postpone(address);
    cu_result result = wait_and_free(address);
    captures_unblock();
    return result;
}

cu_result linear_free_async(cu_address address, cu_stream stream)
{
    return is_ours(address) ? linear_free(address) : DRIVER(cuMemFreeAsync, address, stream);
}

void linear_free_now(cu_address address)
{
    pthread_mutex_lock(&mutex);
    if (block_at(address))
        free_block(block_at(address));
    pthread_mutex_unlock(&mutex);
}

uint64_t linear_unused_bytes(cu_device device)
{
    uint64_t bytes = 0;
    pthread_mutex_lock(&mutex);
    for (const chunk *each = shared_chunks; each; each = each->next_shared)
        bytes += each->device == device ? (PAGE_UNITS - each->used_units) * UNIT_BYTES : 0;
    pthread_mutex_unlock(&mutex);
    return bytes;
}

void linear_drop_context(cu_context context)
{
    pthread_mutex_lock(&mutex);
    for (block *each = block_from(0), *next; each; each = next) {
        next = block_from(each->info.start + each->info.bytes);
        if (each->info.context == context)
            free_block(each);
    }
    for (size_t i = postponed.count; i-- > 0;)
        if (!block_at(postponed.items[i]))
            postponed.items[i] = postponed.items[--postponed.count];
    pthread_mutex_unlock(&mutex);
}

void linear_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    blocks = (tree){0};
    shared_chunks = NULL;
    postponed.count = 0;
}
