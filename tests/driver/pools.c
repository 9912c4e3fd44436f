/* Stream-ordered pools. Their addresses cannot be copied to. */
#include "fake.h"

#include <stdlib.h>

/* Freed on a stream, where the host has not yet seen that happen. */
typedef struct pending {
    cu_stream stream;
    uint64_t sequence;
    uint64_t bytes;
    struct pending *next;
} pending;

struct cu_pool_object {
    int card;
    uint64_t reserved_bytes;
    uint64_t used_bytes;
    uint64_t threshold_bytes;
    bool is_reuse_off[CU_POOL_RELEASE_THRESHOLD]; /* by attribute; it is only stored */
    int access[FAKE_MAX_CARDS];                   /* likewise */
    pending *pendings;
    cu_pool next;
};

typedef struct piece {
    cu_pool pool;
    uint64_t bytes;
    struct piece *next;
} piece;

static cu_pool pools;
static piece *pieces;
static cu_pool default_pools[FAKE_MAX_CARDS];
static cu_pool current_pools[FAKE_MAX_CARDS];

static cu_pool add_pool(int card)
{
    cu_pool self = fake_new(sizeof *self);
    *self = (struct cu_pool_object){.card = card, .next = pools};
    return pools = self;
}

static cu_pool default_pool(int card)
{
    if (!default_pools[card])
        default_pools[card] = add_pool(card);
    return default_pools[card];
}

static cu_pool current_pool(int card)
{
    return current_pools[card] ? current_pools[card] : default_pool(card);
}

static void trim(cu_pool self, uint64_t keep_bytes)
{
    uint64_t needed = self->used_bytes;
    for (const pending *each = self->pendings; each; each = each->next)
        needed += each->bytes;
    uint64_t kept =
        min_u64(self->reserved_bytes, round_up(max_u64(needed, keep_bytes), POOL_STEP_BYTES));
    hardware_release(self->card, LISTED, self->reserved_bytes - kept);
    self->reserved_bytes = kept;
}

void pools_note_finished(cu_stream stream)
{
    for (cu_pool self = pools; self; self = self->next) {
        for (pending *each = self->pendings; each; each = each->next)
            if (each->stream == stream)
                each->bytes = 0;
        trim(self, self->threshold_bytes);
    }
}

static bool is_reusable(const pending *freed, cu_stream stream)
{
    return freed->stream == stream || freed->stream->completed >= freed->sequence;
}

static cu_result allocate(cu_address *address, size_t bytes, cu_pool self, cu_stream stream)
{
    ENTER_STREAM(stream);
    if (!address)
        return CU_E_INVALID_VALUE;
    *address = 0;
    if (bytes && stream->capture)
        *address = graph_allocate(stream->capture, stream->context->device, bytes);
    if (!bytes || stream->capture)
        return CU_OK;
    self = self ? self : current_pool(stream->context->card);
    uint64_t needed = add_or_max(self->used_bytes, bytes);
    for (const pending *each = self->pendings; each; each = each->next)
        needed += is_reusable(each, stream) ? 0 : each->bytes;
    uint64_t growth = sub_or_zero(round_up(needed, POOL_STEP_BYTES), self->reserved_bytes);
    if (growth && !hardware_allocate(self->card, LISTED, growth))
        return CU_E_OUT_OF_MEMORY;
    self->reserved_bytes += growth;
    self->used_bytes += bytes;

    uint64_t unfilled = bytes;
    for (pending *each = self->pendings; each; each = each->next) {
        uint64_t reused = is_reusable(each, stream) ? min_u64(unfilled, each->bytes) : 0;
        each->bytes -= reused;
        unfilled -= reused;
    }
    piece *taken = fake_new(sizeof *taken);
    *taken = (piece){self, bytes, pieces};
    pieces = taken;
    *address = (uintptr_t)taken;
    return CU_OK;
}

static void add_pending(cu_pool self, cu_stream stream, uint64_t bytes)
{
    pending *freed = self->pendings;
    while (freed && freed->stream != stream)
        freed = freed->next;
    if (!freed) {
        freed = fake_new(sizeof *freed);
        *freed = (pending){.stream = stream, .next = self->pendings};
        self->pendings = freed;
    }
    freed->sequence = stream->submitted;
    freed->bytes += bytes;
}

bool pools_free(cu_address address, cu_stream stream)
{
    piece **link = &pieces;
    while (*link && (uintptr_t)*link != address)
        link = &(*link)->next;
    piece *freed = *link;
    if (!freed)
        return false;
    *link = freed->next;
    freed->pool->used_bytes -= freed->bytes;
    if (stream)
        add_pending(freed->pool, stream, freed->bytes);
    else
        trim(freed->pool, freed->pool->threshold_bytes);
    free(freed);
    return true;
}

cu_result cuMemAllocAsync(cu_address *address, size_t bytes, cu_stream stream)
{
    return allocate(address, bytes, NULL, stream);
}

cu_result cuMemAllocAsync_ptsz(cu_address *address, size_t bytes, cu_stream stream)
{
    return allocate(address, bytes, NULL, or_of_thread(stream));
}

cu_result cuMemAllocFromPoolAsync(cu_address *address, size_t bytes, cu_pool pool, cu_stream stream)
{
    return pool ? allocate(address, bytes, pool, stream) : CU_E_INVALID_VALUE;
}

cu_result cuMemAllocFromPoolAsync_ptsz(cu_address *address, size_t bytes, cu_pool pool,
                                       cu_stream stream)
{
    return cuMemAllocFromPoolAsync(address, bytes, pool, or_of_thread(stream));
}

cu_result cuMemFreeAsync(cu_address address, cu_stream stream)
{
    ENTER_STREAM(stream);
    bool is_freed = stream->capture ? graph_free(stream->capture, address)
                                    : pools_free(address, stream) || linear_free(address);
    return is_freed || !address ? CU_OK : CU_E_INVALID_VALUE;
}

cu_result cuMemFreeAsync_ptsz(cu_address address, cu_stream stream)
{
    return cuMemFreeAsync(address, or_of_thread(stream));
}

cu_result cuDeviceGetDefaultMemPool(cu_pool *pool, cu_device device)
{
    ENTER_DEVICE(device);
    *pool = default_pool(card);
    return CU_OK;
}

cu_result cuDeviceGetMemPool(cu_pool *pool, cu_device device)
{
    ENTER_DEVICE(device);
    *pool = current_pool(card);
    return CU_OK;
}

cu_result cuDeviceSetMemPool(cu_device device, cu_pool pool)
{
    ENTER_DEVICE(device);
    current_pools[card] = pool;
    return CU_OK;
}

cu_result cuMemPoolCreate(cu_pool *pool, const cu_pool_options *options)
{
    ENTER_DEVICE(options->location.id);
    if (options->type != CU_ALLOCATION_PINNED || options->location.type != CU_LOCATION_DEVICE)
        return CU_E_NOT_SUPPORTED;
    *pool = add_pool(card);
    return CU_OK;
}

/* The pool remains, with nothing cached, for the allocations that are not yet freed. */
cu_result cuMemPoolDestroy(cu_pool pool)
{
    ENTER(NEEDS_INIT);
    if (!pool || pool == default_pools[pool->card])
        return CU_E_INVALID_VALUE;
    if (current_pools[pool->card] == pool)
        current_pools[pool->card] = NULL;
    pool->threshold_bytes = 0;
    trim(pool, 0);
    return CU_OK;
}

cu_result cuMemPoolTrimTo(cu_pool pool, size_t keep_bytes)
{
    ENTER(UNSAFE_IN_CAPTURE);
    trim(pool, keep_bytes);
    return CU_OK;
}

cu_result cuMemPoolGetAttribute(cu_pool pool, int attribute, void *value)
{
    ENTER(UNSAFE_IN_CAPTURE);
    if (!pool || !value || attribute < 1 || attribute > CU_POOL_USED_HIGH)
        return CU_E_INVALID_VALUE;
    if (attribute < CU_POOL_RELEASE_THRESHOLD)
        *(int *)value = !pool->is_reuse_off[attribute];
    else if (attribute == CU_POOL_RELEASE_THRESHOLD)
        *(uint64_t *)value = pool->threshold_bytes;
    else /* it keeps no high-water marks */
        *(uint64_t *)value =
            attribute >= CU_POOL_USED_BYTES ? pool->used_bytes : pool->reserved_bytes;
    return CU_OK;
}

cu_result cuMemPoolSetAttribute(cu_pool pool, int attribute, void *value)
{
    ENTER(UNSAFE_IN_CAPTURE);
    if (!pool || !value || attribute < 1)
        return CU_E_INVALID_VALUE;
    if (attribute < CU_POOL_RELEASE_THRESHOLD)
        pool->is_reuse_off[attribute] = !*(const int *)value;
    else if (attribute == CU_POOL_RELEASE_THRESHOLD)
        pool->threshold_bytes = *(const uint64_t *)value;
    else if ((attribute != CU_POOL_RESERVED_HIGH && attribute != CU_POOL_USED_HIGH) ||
             *(const uint64_t *)value)
        return CU_E_INVALID_VALUE;
    return CU_OK;
}

cu_result cuMemPoolSetAccess(cu_pool pool, const cu_access *access, size_t count)
{
    if (count != 1)
        return CU_E_NOT_SUPPORTED; /* a limit of the stand-in */
    ENTER_DEVICE(access->location.id);
    if (card == pool->card)
        return access->flags == CU_ACCESS_READ_WRITE ? CU_OK : CU_E_INVALID_DEVICE;
    pool->access[card] = access->flags;
    return CU_OK;
}

cu_result cuMemPoolGetAccess(int *flags, cu_pool pool, cu_location *location)
{
    ENTER_DEVICE(location->id);
    *flags = card == pool->card ? CU_ACCESS_READ_WRITE : pool->access[card];
    return CU_OK;
}
