#include "alloc.h"

#include "hooks.h"
#include "movable_pools.h"
#include "parking.h"

#include "base/arith.h"
#include "base/tree.h"
#include "ipc/exporter.h"
#include "ipc/importer.h"
#include "swap/contexts.h"

#include <stdlib.h>
#include <string.h>

#define SMALL_ALIGNMENT 512
#define PAGE_BYTES (2 * MIB)

struct block {
    tree_node node; /* the major key is its address, or its array's handle */
    tree *table;
    account *account;
    cu_context context;
    charge_kind kind;
    uint64_t bytes;
};

static tree linear_blocks;
static tree array_blocks;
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

/* One call of the program's. It is made again if the card was short of room for a while. */
typedef struct request {
    tree *table;
    charge_kind kind;
    uint64_t bytes;
    const void *key; /* where the driver puts the address or the handle */
    block *charged;  /* NULL where there is nothing to charge */
    uint64_t waiting_since_ns;
    bool is_done;
    cu_result result;
} request;

static request request_make(tree *table, charge_kind kind, uint64_t bytes, const void *key)
{
    return (request){
        .table = table, .kind = kind, .bytes = bytes, .key = key, .result = CU_E_OUT_OF_MEMORY};
}

/* Whether the driver is to be asked. */
static bool begin_alloc(request *asked)
{
    account *owner = !asked->is_done && asked->bytes > 0 ? account_of_context() : NULL;
    asked->charged = NULL;
    if (!owner)
        return !asked->is_done;
    block *self = malloc(sizeof *self);
    if (!self)
        return false;
    *self = (block){.table = asked->table,
                    .account = owner,
                    .kind = asked->kind,
                    .bytes = as_the_driver_rounds(asked->bytes)};
    (void)REAL(cuCtxGetCurrent, &self->context);
    self->context = contexts_owner(self->context);
    accounts_lock();
    bool is_taken = self->kind == CHARGE_LISTED
                        ? account_take_after_caches(owner, self->bytes, false)
                        : account_take(owner, self->kind, self->bytes);
    owner->in_flight += is_taken;
    accounts_unlock();
    if (is_taken)
        asked->charged = self;
    else
        free(self);
    return is_taken;
}

/* The first one with this key or a higher one, or NULL. */
static block *block_from(const tree *table, uint64_t key)
{
    return (block *)tree_from(table, (tree_key){key, 0});
}

static block *find_block(const tree *table, uint64_t key)
{
    block *found = block_from(table, key);
    return found && found->node.key.major == key ? found : NULL;
}

static void add_block(block *self, uint64_t key)
{
    /* Its context went by a route that we do not see, and the driver has reused the address. */
    block *stale = find_block(self->table, key);
    if (stale) {
        tree_remove(stale->table, &stale->node);
        discard(stale);
    }
    if (self->table == &linear_blocks) {
        lowest_address = min_u64(lowest_address, key);
        highest_address = max_u64(highest_address, key);
    }
    tree_add(self->table, &self->node, (tree_key){key, 0});
}

static void end_alloc(request *asked, cu_result result)
{
    block *self = asked->charged;
    asked->result = result;
    asked->is_done = true;
    if (!self)
        return;
    account *owner = self->account;
    accounts_lock();
    owner->in_flight--;
    if (result == CU_OK) {
        jobs_note_peak(owner->uuid);
        uint64_t key;
        memcpy(&key, asked->key, sizeof key);
        add_block(self, key);
    } else {
        discard(self);
    }
    accounts_unlock();
    if (result == CU_E_OUT_OF_MEMORY)
        asked->is_done = !account_wait_for_card(owner, asked->bytes, &asked->waiting_since_ns);
}

static block *begin_free(tree *table, uint64_t key)
{
    if (!accounts_are_kept())
        return NULL;
    accounts_lock();
    block *self = find_block(table, key);
    if (self) {
        tree_remove(table, &self->node);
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
    account *owner = freed->account;
    owner->in_flight--;
    if (result == CU_OK)
        discard(freed);
    else
        add_block(freed, freed->node.key.major);
    if (ipc_has_loans()) /* another process may keep its segments alive */
        account_reconcile(owner);
    accounts_unlock();
    return result;
}

void blocks_drop(cu_address address)
{
    block *self = find_block(&linear_blocks, address);
    if (self) {
        tree_remove(&linear_blocks, &self->node);
        discard(self);
    }
}

static void drop_from(tree *table, cu_context context)
{
    for (block *each = block_from(table, 0), *next; each; each = next) {
        next = (block *)tree_from(table, (tree_key){each->node.key.major, 1});
        if (each->context == context) {
            tree_remove(table, &each->node);
            discard(each);
        }
    }
}

void blocks_drop_context(cu_context context)
{
    ipc_drop_context(context);
    parking_drop_context(context);
    accounts_lock();
    drop_from(&linear_blocks, context);
    drop_from(&array_blocks, context);
    accounts_unlock();
}

cu_result cuMemAlloc_v2(cu_address *address, size_t bytes)
{
    request asked = request_make(&linear_blocks, CHARGE_LISTED, bytes, address);
    while (begin_alloc(&asked))
        end_alloc(&asked, REAL(cuMemAlloc_v2, address, bytes));
    return asked.result;
}

cu_result cuMemAllocPitch_v2(cu_address *address, size_t *pitch, size_t width_bytes, size_t height,
                             unsigned element_bytes)
{
    uint64_t bytes = mul_or_max(round_up(width_bytes, SMALL_ALIGNMENT), height);
    request asked = request_make(&linear_blocks, CHARGE_LISTED, bytes, address);
    while (begin_alloc(&asked))
        end_alloc(&asked,
                  REAL(cuMemAllocPitch_v2, address, pitch, width_bytes, height, element_bytes));
    return asked.result;
}

/* In full, wherever its pages are: any of them can move to the card with no call. */
cu_result cuMemAllocManaged(cu_address *address, size_t bytes, unsigned flags)
{
    request asked = request_make(&linear_blocks, CHARGE_UNLISTED, bytes, address);
    while (begin_alloc(&asked))
        end_alloc(&asked, REAL(cuMemAllocManaged, address, bytes, flags));
    return asked.result;
}

cu_result cuMemFree_v2(cu_address address)
{
    if (movable_pools_free(address))
        return CU_OK;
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

cu_result cuArrayCreate_v2(cu_array *array, const cu_shape_2d *shape)
{
    cu_shape_3d flat = {0};
    if (shape)
        flat = (cu_shape_3d){shape->width, shape->height, 0, shape->format, shape->channels, 0};
    request asked =
        request_make(&array_blocks, CHARGE_LISTED, array_bytes(&flat, 1), (void *)array);
    while (begin_alloc(&asked))
        end_alloc(&asked, REAL(cuArrayCreate_v2, array, shape));
    return asked.result;
}

cu_result cuArray3DCreate_v2(cu_array *array, const cu_shape_3d *shape)
{
    request asked =
        request_make(&array_blocks, CHARGE_LISTED, array_bytes(shape, 1), (void *)array);
    while (begin_alloc(&asked))
        end_alloc(&asked, REAL(cuArray3DCreate_v2, array, shape));
    return asked.result;
}

cu_result cuMipmappedArrayCreate(cu_array *array, const cu_shape_3d *shape, unsigned levels)
{
    request asked =
        request_make(&array_blocks, CHARGE_LISTED, array_bytes(shape, levels), (void *)array);
    while (begin_alloc(&asked))
        end_alloc(&asked, REAL(cuMipmappedArrayCreate, array, shape, levels));
    return asked.result;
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
