#include "mempool/mempool.h"

#include "device/cuda/backend.h"
#include "heap/marked_free.h"
#include "mempool/segments.h"
#include "mempool/streams.h"
#include "swap/allocation.h"
#include "vmm/process.h"

#include <stdlib.h>
#include <string.h>

struct mempool {
    mempool_device device;
    cu_pool handle;
    uint64_t max_bytes; /* or 0 */
    _Atomic uint64_t threshold_bytes;
    atomic_bool may_query;
    atomic_bool may_wait;
    /* The heap resets its two peaks together, so the other one is kept here. */
    _Atomic uint64_t earlier_reserved_high;
    _Atomic uint64_t earlier_used_high;
    /* At the latest trim that had nothing to wait for. Another would find no more until a change.
     */
    uint64_t trimmed_changes;
    uint64_t trimmed_keep_bytes;
    bool is_closed;
    struct mempool *next;
};

typedef struct live_block {
    tree_node node;
    allocation_info info;
    mempool *pool;
} live_block;

static mempool *pools;
static atomic_size_t pool_count;
/* No other lock is taken with it. */
static spinlock blocks_lock;
static tree blocks; /* by end */

static void add_block(live_block *self)
{
    spinlock_lock(&blocks_lock);
    tree_add(&blocks, &self->node, (tree_key){self->info.start + self->info.bytes, 0});
    spinlock_unlock(&blocks_lock);
}

static live_block *block_containing(cu_address address)
{
    live_block *self = (live_block *)tree_from(&blocks, (tree_key){address, 1});
    return self && self->info.start <= address ? self : NULL;
}

/* NULL unless one starts there. */
static live_block *remove_block(cu_address address)
{
    spinlock_lock(&blocks_lock);
    live_block *self = block_containing(address);
    if (self && self->info.start == address)
        tree_remove(&blocks, &self->node);
    else
        self = NULL;
    spinlock_unlock(&blocks_lock);
    return self;
}

static bool find_allocation(cu_address address, allocation_info *out)
{
    spinlock_lock(&blocks_lock);
    const live_block *self = block_containing(address);
    if (self)
        *out = self->info;
    spinlock_unlock(&blocks_lock);
    return self;
}

bool mempool_alloc(mempool *self, cu_address *address, size_t bytes, cu_stream stream,
                   mempool_growth *growth, cu_result *out_result)
{
    reuse_rules rules = {self->may_query, self->may_wait};
    vrl_stream key = address && bytes ? mempool_enter_stream(stream, rules) : NULL;
    if (!key)
        return false;
    void *start = NULL;
    live_block *added = malloc(sizeof *added);
    vrl_status status =
        added ? mempool_device_alloc(&self->device, bytes, key, growth, &start) : VRL_E_HOST_OOM;
    mempool_leave_stream();
    *address = (uintptr_t)start;
    *out_result = status == VRL_OK ? CU_OK : CU_E_OUT_OF_MEMORY;
    if (status != VRL_OK) {
        free(added);
        return true;
    }
    added->pool = self;
    added->info = (allocation_info){.start = *address,
                                    .bytes = bytes,
                                    .device = self->device.options.location.id,
                                    .buffer_id = allocation_new_id(),
                                    .pool = self->handle};
    add_block(added);
    return true;
}

static bool free_block(live_block *self, vrl_stream key)
{
    void *start = (void *)(uintptr_t)self->info.start;
    bool is_freed = key && heap_free_marked(self->pool->device.heap, start, key) == VRL_OK;
    if (is_freed)
        free(self);
    else
        add_block(self);
    return is_freed;
}

bool mempool_free_async(cu_address address, cu_stream stream, cu_result *out_result)
{
    live_block *freed = remove_block(address);
    if (!freed)
        return false;
    vrl_stream key = mempool_enter_stream(stream, (reuse_rules){0});
    bool is_freed = free_block(freed, key);
    if (!key)
        return false;
    mempool_leave_stream();
    *out_result = is_freed ? CU_OK : CU_E_OUT_OF_MEMORY;
    return true;
}

bool mempool_free(cu_address address)
{
    live_block *freed = remove_block(address);
    return freed && free_block(freed, VRL_STREAM_OF_BLOCK);
}

static vrl_heap_stats read_stats(mempool *self)
{
    vrl_heap *heap = self->device.heap;
    spinlock_lock(&heap->lock);
    vrl_heap_stats stats = {
        .live_bytes = heap->live_bytes,
        .peak_live_bytes = max_u64(heap->peak_live_bytes, self->earlier_used_high),
        .held_bytes = heap_held_bytes(heap),
        .peak_held_bytes = max_u64(heap->account.peak_held_bytes, self->earlier_reserved_high)};
    spinlock_unlock(&heap->lock);
    return stats;
}

bool mempool_is_full(mempool *self, uint64_t bytes)
{
    return self->max_bytes && add_or_max(read_stats(self).held_bytes, bytes) > self->max_bytes;
}

void mempool_get_attribute(mempool *self, int attribute, void *value)
{
    vrl_heap_stats stats = read_stats(self);
    const uint64_t *figure = attribute == CU_POOL_RESERVED_BYTES  ? &stats.held_bytes
                             : attribute == CU_POOL_RESERVED_HIGH ? &stats.peak_held_bytes
                             : attribute == CU_POOL_USED_BYTES    ? &stats.live_bytes
                             : attribute == CU_POOL_USED_HIGH     ? &stats.peak_live_bytes
                                                                  : NULL;
    if (figure)
        memcpy(value, figure, sizeof *figure);
}

static void reset_high(mempool *self, int attribute)
{
    vrl_heap_stats stats = read_stats(self);
    self->earlier_reserved_high = attribute == CU_POOL_RESERVED_HIGH ? 0 : stats.peak_held_bytes;
    self->earlier_used_high = attribute == CU_POOL_USED_HIGH ? 0 : stats.peak_live_bytes;
    vrl_heap_reset_peaks(self->device.heap);
}

/* The heap does not follow the program's events, so that rule has nothing to turn off. */
void mempool_set_attribute(mempool *self, int attribute, const void *value)
{
    if (attribute == CU_POOL_RELEASE_THRESHOLD)
        self->threshold_bytes = *(const uint64_t *)value;
    else if (attribute == CU_POOL_REUSE_OPPORTUNISTIC)
        self->may_query = *(const int *)value;
    else if (attribute == CU_POOL_REUSE_BY_WAITING)
        self->may_wait = *(const int *)value;
    else if (attribute == CU_POOL_RESERVED_HIGH || attribute == CU_POOL_USED_HIGH)
        reset_high(self, attribute);
}

cu_result mempool_set_access(mempool *self, const cu_access *access, size_t count)
{
    cu_result result = CU_OK;
    int mode = cuda_relax(vmm_driver);
    for (size_t i = 0; i < count && result == CU_OK; i++)
        result = mempool_device_set_access(&self->device, access[i]);
    cuda_restore(vmm_driver, mode, VRL_OK);
    return result;
}

/* Only the driver can export a pool, or give its memory a special use. Streams have had ids since
 * CUDA 12. */
static bool can_serve(const cu_pool_options *options)
{
    return options->type == CU_ALLOCATION_PINNED && !options->share_as && !options->usage &&
           options->location.type == CU_LOCATION_DEVICE &&
           (unsigned)options->location.id < MAX_ORDINALS && vmm_driver->cuStreamGetId;
}

mempool *mempool_open(cu_pool handle, const cu_pool_options *options)
{
    mempool *self = can_serve(options) ? malloc(sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (mempool){.handle = handle,
                      .max_bytes = round_up(options->max_bytes, MEMPOOL_STEP_BYTES),
                      .may_query = true,
                      .may_wait = true,
                      .next = pools};
    if (!mempool_device_open(&self->device, options->location.id, self->max_bytes)) {
        free(self);
        return NULL;
    }
    allocation_find_in_pools = find_allocation;
    pool_count++;
    return pools = self;
}

bool mempools_exist(void)
{
    return pool_count > 0;
}

void mempool_close(mempool *self)
{
    self->is_closed = true;
    self->threshold_bytes = 0;
}

void mempool_trim(mempool *self, uint64_t keep_bytes)
{
    vrl_heap *heap = self->device.heap;
    uint64_t page_bytes = heap->account.page_bytes;
    if (keep_bytes) /* the heap may release nearly a segment more than it has to */
        keep_bytes = add_or_max(round_up(keep_bytes, page_bytes),
                                sub_or_zero(self->device.largest_segment_bytes, page_bytes));
    spinlock_lock(&heap->lock);
    uint64_t changes = heap->allocations + heap->frees + heap->account.counts.creates;
    bool has_surplus = heap_held_bytes(heap) > keep_bytes;
    spinlock_unlock(&heap->lock);
    if (!has_surplus ||
        (changes == self->trimmed_changes && keep_bytes >= self->trimmed_keep_bytes))
        return;
    int mode = cuda_relax(vmm_driver);
    if (vrl_heap_trim(heap, keep_bytes, 0) == VRL_OK) {
        self->trimmed_changes = changes;
        self->trimmed_keep_bytes = keep_bytes;
    }
    cuda_restore(vmm_driver, mode, VRL_OK);
}

static void free_closed_pools(void)
{
    for (mempool **link = &pools; *link;) {
        mempool *each = *link;
        if (!each->is_closed || read_stats(each).held_bytes) {
            link = &each->next;
            continue;
        }
        *link = each->next;
        pool_count--;
        int mode = cuda_relax(vmm_driver);
        mempool_device_close(&each->device);
        cuda_restore(vmm_driver, mode, VRL_OK);
        free(each);
    }
}

void mempools_trim(cu_device ordinal)
{
    for (mempool *each = pools; each; each = each->next)
        if (each->device.options.location.id == ordinal)
            mempool_trim(each, 0);
    free_closed_pools();
}

/* For a pool whose allocations may not find out by themselves which frees are done. */
static void poll_streams(vrl_heap *heap)
{
    int mode = cuda_relax(vmm_driver);
    spinlock_lock(&heap->lock);
    for (const stream_cache *each = heap->caches; each; each = each->next)
        (void)timeline_poll(each->timeline);
    spinlock_unlock(&heap->lock);
    cuda_restore(vmm_driver, mode, VRL_OK);
}

void mempools_trim_to_thresholds(void)
{
    for (mempool *each = pools; each; each = each->next) {
        if (!each->may_query)
            poll_streams(each->device.heap);
        mempool_trim(each, each->threshold_bytes);
    }
    free_closed_pools();
}

void mempools_reset_in_child(void)
{
    pools = NULL;
    pool_count = 0;
    blocks = (tree){0};
    spinlock_unlock(&blocks_lock);
    for (cu_device ordinal = 0; ordinal < MAX_ORDINALS; ordinal++)
        (void)mempools_take_released_bytes(ordinal);
    mempool_streams_reset_in_child();
}
