#include "blocks.h"

#include "base/arith.h"
#include "hooks.h"
#include "parking.h"
#include "ranges.h"

#include <stdlib.h>

#define SMALL_ALIGNMENT 512
#define PAGE_BYTES (2 * MIB)

struct block {
    range key; /* its address, or its array's handle */
    range_map *table;
    account *account;
    cu_context context;
    charge_kind kind;
    uint64_t bytes;
};

static range_map linear_blocks;
static range_map array_blocks;
/* Of all linear blocks so far. A pool's addresses mostly lie outside, and its frees take no lock.
 */
static _Atomic cu_address lowest_address = UINT64_MAX;
static _Atomic cu_address highest_address;

/* Small blocks share pages, and what they leave unused turns up as overhead. */
static uint64_t as_the_driver_rounds(uint64_t bytes)
{
    return round_up(bytes, bytes < PAGE_BYTES ? SMALL_ALIGNMENT : PAGE_BYTES);
}

static void discard(block *self)
{
    account_correct(self->account, self->kind, self->bytes, 0);
    free(self);
}

/* False if it is refused. *out stays NULL where there is nothing to charge. */
static bool begin_alloc(range_map *table, charge_kind kind, uint64_t bytes, block **out)
{
    *out = NULL;
    account *owner = bytes > 0 ? account_of_context() : NULL;
    if (!owner)
        return true;
    block *self = malloc(sizeof *self);
    if (!self)
        return false;
    *self = (block){
        .table = table, .account = owner, .kind = kind, .bytes = as_the_driver_rounds(bytes)};
    (void)REAL(cuCtxGetCurrent, &self->context);
    accounts_lock();
    bool is_taken = account_take(owner, kind, self->bytes);
    owner->in_flight += is_taken;
    accounts_unlock();
    if (is_taken)
        *out = self;
    else
        free(self);
    return is_taken;
}

static void enter(block *self)
{
    /* Its context went by a route that we do not see, and the driver has reused the address. */
    block *stale = ranges_find(self->table, self->key.start, 1);
    if (stale) {
        ranges_remove(stale->table, &stale->key);
        discard(stale);
    }
    if (self->table == &linear_blocks) {
        lowest_address = min_u64(lowest_address, self->key.start);
        highest_address = max_u64(highest_address, self->key.start);
    }
    if (!ranges_add(self->table, &self->key))
        discard(self); /* NVML's figure still finds it */
}

static cu_result end_alloc(block *self, cu_result result, uint64_t key)
{
    if (!self)
        return result;
    accounts_lock();
    self->account->in_flight--;
    if (result == CU_OK) {
        jobs_note_peak(self->account->uuid);
        self->key = (range){key, 1};
        enter(self);
    } else {
        discard(self);
    }
    accounts_unlock();
    return result;
}

static block *begin_free(range_map *table, uint64_t key)
{
    if (!accounts_are_kept())
        return NULL;
    accounts_lock();
    block *self = ranges_find(table, key, 1);
    if (self) {
        ranges_remove(table, &self->key);
        self->account->in_flight++;
    }
    accounts_unlock();
    return self;
}

HOT block *blocks_begin_free(cu_address address)
{
    if (address < lowest_address || address > highest_address)
        return NULL;
    return begin_free(&linear_blocks, address);
}

HOT cu_result blocks_end_free(block *freed, cu_result result)
{
    if (!freed)
        return result;
    accounts_lock();
    freed->account->in_flight--;
    if (result == CU_OK)
        discard(freed);
    else
        enter(freed);
    accounts_unlock();
    return result;
}

typedef struct context_search {
    cu_context context;
    ARRAY(block *) found;
} context_search;

static void collect_if_in_context(void *closure, void *record)
{
    context_search *search = closure;
    block *candidate = record;
    if (candidate->context == search->context)
        (void)ARRAY_PUSH(&search->found, candidate);
}

void blocks_drop_context(cu_context context)
{
    context_search search = {.context = context};
    parking_drop_context(context);
    accounts_lock();
    ranges_each(&linear_blocks, collect_if_in_context, &search);
    ranges_each(&array_blocks, collect_if_in_context, &search);
    for (size_t i = 0; i < search.found.count; i++) {
        ranges_remove(search.found.items[i]->table, &search.found.items[i]->key);
        discard(search.found.items[i]);
    }
    accounts_unlock();
    free(search.found.items);
}

static cu_result end_linear(block *self, cu_result result, const cu_address *address)
{
    return end_alloc(self, result, result == CU_OK && self ? *address : 0);
}

cu_result cuMemAlloc_v2(cu_address *address, size_t bytes)
{
    block *self;
    if (!begin_alloc(&linear_blocks, CHARGE_LISTED, bytes, &self))
        return CU_E_OUT_OF_MEMORY;
    return end_linear(self, REAL(cuMemAlloc_v2, address, bytes), address);
}

cu_result cuMemAllocPitch_v2(cu_address *address, size_t *pitch, size_t width_bytes, size_t height,
                             unsigned element_bytes)
{
    block *self;
    uint64_t bytes = mul_or_max(round_up(width_bytes, SMALL_ALIGNMENT), height);
    if (!begin_alloc(&linear_blocks, CHARGE_LISTED, bytes, &self))
        return CU_E_OUT_OF_MEMORY;
    return end_linear(self,
                      REAL(cuMemAllocPitch_v2, address, pitch, width_bytes, height, element_bytes),
                      address);
}

/* In full, wherever its pages are: any of them can move to the card with no call. */
cu_result cuMemAllocManaged(cu_address *address, size_t bytes, unsigned flags)
{
    block *self;
    if (!begin_alloc(&linear_blocks, CHARGE_UNLISTED, bytes, &self))
        return CU_E_OUT_OF_MEMORY;
    return end_linear(self, REAL(cuMemAllocManaged, address, bytes, flags), address);
}

cu_result cuMemFree_v2(cu_address address)
{
    block *freed = blocks_begin_free(address);
    cu_result result = blocks_end_free(freed, REAL(cuMemFree_v2, address));
    if (!freed)
        accounts_refresh(); /* it may have come from a pool */
    return result;
}

static uint64_t element_bytes(const cu_shape_3d *shape)
{
    switch (shape->format) {
    case CU_FORMAT_UINT32:
    case CU_FORMAT_INT32:
    case CU_FORMAT_FLOAT:
        return 4 * (uint64_t)shape->channels;
    case CU_FORMAT_UINT16:
    case CU_FORMAT_INT16:
    case CU_FORMAT_HALF:
        return 2 * (uint64_t)shape->channels;
    default:
        return shape->channels; /* for a packed format an estimate, which NVML's figure corrects */
    }
}

static uint64_t array_bytes(const cu_shape_3d *shape, unsigned levels)
{
    /* These get their memory from cuMemCreate. */
    if (!shape || shape->flags & (CU_ARRAY_SPARSE | CU_ARRAY_DEFERRED))
        return 0;
    bool depth_is_layers = shape->flags & (CU_ARRAY_LAYERED | CU_ARRAY_CUBEMAP);
    uint64_t elements = 0;
    for (unsigned level = 0; level < min_u64(max_u64(levels, 1), 32); level++) {
        uint64_t area =
            mul_or_max(max_u64(shape->width >> level, 1), max_u64(shape->height >> level, 1));
        uint64_t depth = max_u64(shape->depth >> (depth_is_layers ? 0 : level), 1);
        elements = add_or_max(elements, mul_or_max(area, depth));
    }
    return mul_or_max(elements, element_bytes(shape));
}

static cu_result end_array(block *self, cu_result result, const cu_array *array)
{
    return end_alloc(self, result, result == CU_OK && self ? (uintptr_t)*array : 0);
}

cu_result cuArrayCreate_v2(cu_array *array, const cu_shape_2d *shape)
{
    cu_shape_3d flat = {0};
    if (shape)
        flat = (cu_shape_3d){shape->width, shape->height, 0, shape->format, shape->channels, 0};
    block *self;
    if (!begin_alloc(&array_blocks, CHARGE_LISTED, array_bytes(&flat, 1), &self))
        return CU_E_OUT_OF_MEMORY;
    return end_array(self, REAL(cuArrayCreate_v2, array, shape), array);
}

cu_result cuArray3DCreate_v2(cu_array *array, const cu_shape_3d *shape)
{
    block *self;
    if (!begin_alloc(&array_blocks, CHARGE_LISTED, array_bytes(shape, 1), &self))
        return CU_E_OUT_OF_MEMORY;
    return end_array(self, REAL(cuArray3DCreate_v2, array, shape), array);
}

cu_result cuMipmappedArrayCreate(cu_array *array, const cu_shape_3d *shape, unsigned levels)
{
    block *self;
    if (!begin_alloc(&array_blocks, CHARGE_LISTED, array_bytes(shape, levels), &self))
        return CU_E_OUT_OF_MEMORY;
    return end_array(self, REAL(cuMipmappedArrayCreate, array, shape, levels), array);
}

cu_result cuArrayDestroy(cu_array array)
{
    block *freed = begin_free(&array_blocks, (uintptr_t)array);
    return blocks_end_free(freed, REAL(cuArrayDestroy, array));
}

cu_result cuMipmappedArrayDestroy(cu_array array)
{
    block *freed = begin_free(&array_blocks, (uintptr_t)array);
    return blocks_end_free(freed, REAL(cuMipmappedArrayDestroy, array));
}
