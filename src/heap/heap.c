/* Creating, destroying, locking and configuring a heap. */
#include "heap/heap.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"
#include "device/cuda/load.h"
#include "heap/caches.h"
#include "heap/foreign.h"
#include "heap/recorder.h"
#include "heap/share.h"
#include "heap/stream_cache.h"
#include "heap/view.h"

#include <dlfcn.h>
#include <stdlib.h>

#define DROP_PATIENCE_NS (100 * MILLISECOND)

vrl_status heap_lock(vrl_heap *self)
{
    if (!self)
        return FAIL(VRL_E_INVALID, "the heap is NULL");
    if (account_is_inherited(&self->account))
        return FAIL_INHERITED();
    spinlock_lock(&self->lock);
    return VRL_OK;
}

vrl_status heap_unlock(vrl_heap *self, vrl_status status)
{
    account_post_use(&self->account, (account_use){.live_bytes = self->live_bytes});
    spinlock_unlock(&self->lock);
    return status;
}

vrl_status heap_create_unlisted(vrl_device *device, const vrl_heap_options *options, vrl_heap **out)
{
    if (out)
        *out = NULL;
    if (!device || !out)
        return FAIL_NULL();
    vrl_heap_options ours;
    vrl_status status = sized_read(options, &ours, sizeof ours, "vrl_heap_options");
    if (status != VRL_OK)
        return status;
    vrl_heap *self = calloc(1, sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    self->general.common.pool = &self->general;
    status = account_open(&self->account, device, ours.limit_bytes, ours.ledger, ours.lease);
    if (status == VRL_OK)
        status = records_ensure(&self->records, 1);
    if (status != VRL_OK) {
        records_free(&self->records);
        free(self);
        return status;
    }
    pthread_mutex_init(&self->growth_mutex, NULL);
    *out = self;
    return VRL_OK;
}

static void drop_cache(void *heap)
{
    vrl_status ignored = vrl_heap_trim(heap, 0, DROP_PATIENCE_NS);
    (void)ignored; /* what stays is copied */
}

vrl_status vrl_heap_create(vrl_device *device, const vrl_heap_options *options, vrl_heap **out)
{
    vrl_status status = heap_create_unlisted(device, options, out);
    if (status != VRL_OK || device->is_host)
        return status;
    const cache_preload_calls *(*find)(void) = libc_dlsym()(RTLD_DEFAULT, CACHE_PRELOAD_SYMBOL);
    dlerror();
    const cache_preload_calls *preload = find ? find() : NULL;
    if (preload && !preload->add(drop_cache, *out)) {
        vrl_heap_destroy(*out);
        *out = NULL;
        return FAIL_HOST_OOM();
    }
    (*out)->preload = preload;
    return VRL_OK;
}

static void end_live_blocks(const records *all)
{
    for (block *live = NULL; (live = records_next_live(all, live));) {
        share_end(live);
        for (use *each = live->uses, *next; each; each = next) {
            next = each->next;
            free(each);
        }
    }
}

void vrl_heap_destroy(vrl_heap *heap)
{
    if (!heap || account_is_inherited(&heap->account))
        return;
    if (heap->preload)
        heap->preload->remove(heap);
    recorder_close(heap->recorder);
    end_live_blocks(&heap->records);
    ranges_destroy(&heap->account);
    stream_caches_free(heap, NULL);
    stream_cache_close_bins(&heap->general.common);
    views_free(&heap->general);
    for (pool *each = heap->general.next, *next; each; each = next) {
        next = each->next;
        stream_cache_close_bins(&each->common);
        views_free(each);
        free(each);
    }
    records_free(&heap->records);
    pthread_mutex_destroy(&heap->growth_mutex);
    free(heap);
}

vrl_device *vrl_heap_device(const vrl_heap *heap)
{
    return heap ? heap->account.device : NULL;
}

vrl_status vrl_heap_retire_stream(vrl_heap *heap, vrl_stream stream)
{
    vrl_status status = heap_lock(heap);
    if (status != VRL_OK)
        return status;
    status = stream_caches_retire(heap, stream);
    return heap_unlock(heap, status == VRL_OK ? foreign_retire(heap, stream) : status);
}

vrl_status vrl_heap_set_limit(vrl_heap *heap, uint64_t limit_bytes)
{
    vrl_status status = heap_lock(heap);
    return status == VRL_OK ? heap_unlock(heap, account_set_limit(&heap->account, limit_bytes))
                            : status;
}

vrl_status vrl_heap_set_lease(vrl_heap *heap, vrl_ledger *ledger, vrl_lease_id lease)
{
    vrl_status status = heap_lock(heap);
    return status == VRL_OK ? heap_unlock(heap, account_set_lease(&heap->account, ledger, lease))
                            : status;
}

vrl_status vrl_heap_allow_peer(vrl_heap *heap, vrl_device *peer)
{
    vrl_status status = peer ? heap_lock(heap) : FAIL_NULL();
    return status == VRL_OK ? heap_unlock(heap, ranges_allow_peer(&heap->account, peer)) : status;
}
