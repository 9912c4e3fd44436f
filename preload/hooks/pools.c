#include "pools.h"

#include "alloc.h"
#include "base/arith.h"
#include "driver_cache.h"
#include "hooks.h"
#include "movable_pools.h"

#include <stdatomic.h>

/* A pool grows in steps of this size. A request within one is checked only afterwards, which keeps
 * the warm path to one query. */
#define POOL_STEP_BYTES (32 * MIB)
#define SEVERAL_STREAMS UINTPTR_MAX

/* The stream that memory has been freed on since we last waited for them all. A pool reuses such
 * memory on that stream, but grows for a request on another. */
static _Atomic uintptr_t freeing_stream;

/* Until the program makes a pool, a card's current one is its default pool. That never ends, so the
 * warm path finds it without the driver or the lock. */
static driver_cache *_Atomic default_pools[MAX_ORDINALS];
static atomic_bool has_made_pool;

static uintptr_t identify(cu_stream stream)
{
    static _Thread_local char this_thread;
    if (stream == CU_STREAM_OF_THREAD)
        return (uintptr_t)&this_thread;
    return stream ? (uintptr_t)stream : 1; /* 1 is the legacy stream's other name */
}

static bool is_all_freed_on(cu_stream stream)
{
    uintptr_t freeing = freeing_stream;
    return freeing == 0 || freeing == identify(stream);
}

static void note_free(cu_stream stream)
{
    uintptr_t seen = freeing_stream;
    uintptr_t ours = identify(stream);
    if (seen != ours && seen != SEVERAL_STREAMS &&
        (seen != 0 || !atomic_compare_exchange_strong(&freeing_stream, &seen, ours)))
        freeing_stream = SEVERAL_STREAMS;
}

COLD void pools_reclaim(const account *owner, cu_stream stream)
{
    int mode = capture_relax();
    (void)REAL(cuStreamSynchronize, stream);
    if (!is_all_freed_on(stream)) {
        freeing_stream = 0;
        (void)REAL(cuCtxSynchronize, );
    }
    accounts_lock();
    account_trim(owner);
    accounts_unlock();
    capture_restore(mode);
}

typedef struct pool_request {
    cu_address *address;
    size_t bytes;
    cu_pool pool; /* NULL: the current pool of the stream's card */
    cu_stream stream;
} pool_request;

static cu_result pass_on(const pool_request *request)
{
    if (request->pool)
        return REAL(cuMemAllocFromPoolAsync, request->address, request->bytes, request->pool,
                    request->stream);
    return REAL(cuMemAllocAsync, request->address, request->bytes, request->stream);
}

static int count_devices(void)
{
    static atomic_int known;
    int count = known;
    if (count == 0 && REAL(cuDeviceGetCount, &count) == CU_OK)
        known = count;
    return count;
}

COLD static bool ask_for_device(cu_stream stream, cu_device *out)
{
    int mode = capture_relax();
    cu_context context;
    bool is_found = REAL(cuStreamGetCtx, stream, &context) == CU_OK &&
                    REAL(cuCtxPushCurrent_v2, context) == CU_OK;
    if (is_found) {
        is_found = REAL(cuCtxGetDevice, out) == CU_OK;
        (void)REAL(cuCtxPopCurrent_v2, &context);
    }
    capture_restore(mode);
    return is_found;
}

/* NULL when memory ran out. */
static driver_cache *open_pool(account *owner, cu_pool pool, const cu_pool_options *options)
{
    charge_kind kind = options->type == CU_ALLOCATION_MANAGED ? CHARGE_UNLISTED : CHARGE_LISTED;
    accounts_lock();
    driver_cache *self = driver_cache_find(NULL, pool);
    if (!self && (self = driver_cache_open(owner, pool, kind)))
        self->movable = movable_pool_open(pool, options);
    accounts_unlock();
    return self;
}

/* A pool that we did not see created is a card's default pool, or else not on a card. */
static driver_cache *open_default_pool(cu_pool pool)
{
    for (cu_device device = 0; device < count_devices(); device++) {
        cu_pool candidate;
        if (REAL(cuDeviceGetDefaultMemPool, &candidate, device) != CU_OK || candidate != pool)
            continue;
        account *owner = account_of(device);
        cu_pool_options options = {.type = CU_ALLOCATION_PINNED,
                                   .location = {CU_LOCATION_DEVICE, device}};
        driver_cache *self = owner ? open_pool(owner, pool, &options) : NULL;
        if (self)
            default_pools[device] = self;
        return self;
    }
    return NULL;
}

COLD driver_cache *pools_look_up(cu_pool pool, cu_device device)
{
    int mode = capture_relax();
    driver_cache *self = NULL;
    if (pool || REAL(cuDeviceGetMemPool, &pool, device) == CU_OK) {
        accounts_lock();
        self = driver_cache_find(NULL, pool);
        accounts_unlock();
        self = self ? self : open_default_pool(pool);
    }
    capture_restore(mode);
    return self;
}

/* NULL if the request is not to be charged. */
static driver_cache *find_driver_cache(const pool_request *request)
{
    cu_device device = 0;
    if (!accounts_are_kept() ||
        (!request->pool && count_devices() != 1 && !ask_for_device(request->stream, &device)))
        return NULL;
    bool is_default = !request->pool && !has_made_pool && device < MAX_ORDINALS;
    driver_cache *self = is_default ? default_pools[device] : NULL;
    return self ? self : pools_look_up(request->pool, device);
}

static bool is_capturing(cu_stream stream)
{
    int capture = 0;
    return REAL(cuStreamIsCapturing, stream, &capture) != CU_OK || capture != 0;
}

/* UINT64_MAX if the driver does not say. */
HOT static uint64_t read_bytes(const driver_cache *self, int attribute)
{
    uint64_t bytes;
    int mode = capture_relax();
    cu_result result = REAL(cuMemPoolGetAttribute, self->pool, attribute, &bytes);
    capture_restore(mode);
    return result == CU_OK ? bytes : UINT64_MAX;
}

/* What the request cannot take from `held_bytes` of the pool. */
static uint64_t lacking_bytes(const driver_cache *self, const pool_request *request,
                              uint64_t held_bytes)
{
    if (!is_all_freed_on(request->stream))
        return request->bytes;
    return sub_or_zero(request->bytes,
                       sub_or_zero(held_bytes, read_bytes(self, CU_POOL_USED_BYTES)));
}

/* Charges what a large request will add to the pool. False if that does not fit. */
COLD static bool begin_growth(driver_cache *self, const pool_request *request, uint64_t *growth)
{
    bool fits = true;
    int mode = capture_relax();
    if (!is_capturing(request->stream)) {
        accounts_lock();
        driver_cache_refresh(self);
        *growth = round_up(lacking_bytes(self, request, self->reserved_bytes), POOL_STEP_BYTES);
        fits = *growth == 0 || driver_cache_begin_growth(self, *growth, false);
        accounts_unlock();
    }
    capture_restore(mode);
    return fits;
}

/* Charges what the pool has now. If that does not fit, it undoes the request and returns false. */
COLD static bool end_growth(driver_cache *self, const pool_request *request, uint64_t growth,
                            cu_result result)
{
    int mode = capture_relax();
    accounts_lock();
    if (growth > 0)
        driver_cache_end_growth(self, growth);
    else
        driver_cache_refresh(self);
    /* A captured request takes nothing until its graph is launched. */
    bool fits = result != CU_OK || driver_cache_check(self) || is_capturing(request->stream);
    accounts_unlock();
    if (!fits)
        (void)REAL(cuMemFreeAsync, *request->address, request->stream);
    capture_restore(mode);
    return fits;
}

/* False if the request does not fit the budget; else *result is the driver's. */
static bool attempt(driver_cache *self, const pool_request *request, cu_result *result)
{
    uint64_t growth = 0;
    if (request->bytes > POOL_STEP_BYTES && lacking_bytes(self, request, self->checked_bytes) > 0 &&
        !begin_growth(self, request, &growth))
        return false;
    *result = pass_on(request);
    return (growth == 0 && read_bytes(self, CU_POOL_RESERVED_BYTES) == self->checked_bytes) ||
           end_growth(self, request, growth, *result);
}

/* The last attempt, which may wait for room. The pool has been trimmed and the request still did
 * not fit, so all of it is charged as growth. */
COLD static bool attempt_or_wait(driver_cache *self, const pool_request *request, cu_result *result)
{
    uint64_t growth = round_up(request->bytes, POOL_STEP_BYTES);
    int mode = capture_relax();
    accounts_lock();
    bool fits = growth > 0 && driver_cache_begin_growth(self, growth, true);
    accounts_unlock();
    capture_restore(mode);
    if (!fits)
        return false;
    *result = pass_on(request);
    if (end_growth(self, request, growth, *result))
        return true;
    pools_reclaim(self->account, request->stream);
    return false;
}

COLD static cu_result refuse(const driver_cache *self, const pool_request *request)
{
    if (request->address)
        *request->address = 0;
    int mode = capture_relax();
    accounts_lock();
    jobs_note_refusal(self->account->uuid, request->bytes);
    accounts_unlock();
    capture_restore(mode);
    return CU_E_OUT_OF_MEMORY;
}

HOT __attribute__((flatten)) static cu_result allocate(pool_request request)
{
    driver_cache *self = find_driver_cache(&request);
    if (!self)
        return pass_on(&request);
    cu_result result = CU_OK;
    if (self->movable &&
        movable_pool_alloc(self, request.address, request.bytes, request.stream, &result))
        return result;
    uint64_t began_ns = 0;
    for (int refusals = 0;;) {
        if (refusals < 2 && !attempt(self, &request, &result)) {
            pools_reclaim(self->account, request.stream);
            refusals++;
            continue;
        }
        if (refusals == 2 && !attempt_or_wait(self, &request, &result))
            return refuse(self, &request);
        if (result != CU_E_OUT_OF_MEMORY ||
            !account_wait_for_card(self->account, request.bytes, &began_ns))
            return result;
    }
}

HOT cu_result cuMemAllocAsync(cu_address *address, size_t bytes, cu_stream stream)
{
    return allocate((pool_request){address, bytes, NULL, stream});
}

HOT cu_result cuMemAllocAsync_ptsz(cu_address *address, size_t bytes, cu_stream stream)
{
    return cuMemAllocAsync(address, bytes, per_thread(stream));
}

cu_result cuMemAllocFromPoolAsync(cu_address *address, size_t bytes, cu_pool pool, cu_stream stream)
{
    if (!pool)
        return REAL(cuMemAllocFromPoolAsync, address, bytes, pool, stream);
    return allocate((pool_request){address, bytes, pool, stream});
}

cu_result cuMemAllocFromPoolAsync_ptsz(cu_address *address, size_t bytes, cu_pool pool,
                                       cu_stream stream)
{
    return cuMemAllocFromPoolAsync(address, bytes, pool, per_thread(stream));
}

/* It also takes memory from cuMemAlloc. */
HOT cu_result cuMemFreeAsync(cu_address address, cu_stream stream)
{
    cu_result result = CU_OK;
    note_free(stream);
    if (movable_pools_free_async(address, stream, &result))
        return result;
    block *freed = blocks_begin_free(address);
    return blocks_end_free(freed, REAL(cuMemFreeAsync, address, stream));
}

HOT cu_result cuMemFreeAsync_ptsz(cu_address address, cu_stream stream)
{
    return cuMemFreeAsync(address, per_thread(stream));
}

cu_result cuMemPoolCreate(cu_pool *pool, const cu_pool_options *options)
{
    cu_result result = REAL(cuMemPoolCreate, pool, options);
    if (result != CU_OK)
        return result;
    has_made_pool = true;
    bool is_managed = options->type == CU_ALLOCATION_MANAGED;
    account *owner = NULL;
    if (options->location.type == CU_LOCATION_DEVICE)
        owner = account_of(options->location.id);
    else if (is_managed)
        owner = account_of_context();
    if (!owner)
        return result;
    bool is_known = open_pool(owner, *pool, options);
    if (!is_known)
        (void)REAL(cuMemPoolDestroy, *pool);
    return is_known ? CU_OK : CU_E_OUT_OF_MEMORY;
}

/* The lock is held so that no refresh asks about a pool that has just gone. What is still
 * allocated from the pool outlives it. If the driver served that, it turns up as overhead. */
cu_result cuMemPoolDestroy(cu_pool pool)
{
    real_cuda();
    accounts_lock();
    driver_cache *self = pool ? driver_cache_find(NULL, pool) : NULL;
    cu_result result = REAL(cuMemPoolDestroy, pool);
    if (self && result == CU_OK) {
        account *owner = self->account;
        if (self->movable)
            movable_pool_close(self->movable);
        driver_cache_close(self);
        account_reconcile(owner);
    }
    accounts_unlock();
    return result;
}

cu_result cuMemPoolTrimTo(cu_pool pool, size_t keep_bytes)
{
    cu_result result = REAL(cuMemPoolTrimTo, pool, keep_bytes);
    accounts_lock();
    const driver_cache *self = result == CU_OK && pool ? driver_cache_find(NULL, pool) : NULL;
    if (self && self->movable)
        movable_pool_trim(self->movable, keep_bytes);
    accounts_unlock();
    accounts_refresh();
    return result;
}
