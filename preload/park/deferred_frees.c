/* cuMemFreeAsync of cuMemAlloc's memory. As with the driver the call does not wait, and the memory
 * stays charged until a later call finds that the stream has come that far. */
#include "hooks/alloc.h"
#include "hooks/hooks.h"
#include "movable_pools.h"
#include "pools.h"

#include "swap/linear.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct deferred_free {
    cu_address address;
    uint64_t buffer_id; /* its context may go first, and the address be another's by then */
    device_event event;
    STAILQ_ENTRY(deferred_free) link;
} deferred_free;

/* The accounts' lock guards it. Oldest first. */
static STAILQ_HEAD(free_queue, deferred_free) queue = STAILQ_HEAD_INITIALIZER(queue);
static atomic_size_t queue_length;

static void discard(deferred_free *self)
{
    if (self->event)
        mempool_stream_ops.event_destroy(NULL, self->event);
    free(self);
}

static deferred_free *take_oldest(void)
{
    deferred_free *self = STAILQ_FIRST(&queue);
    STAILQ_REMOVE_HEAD(&queue, link);
    queue_length--;
    return self;
}

static bool is_allocated(const deferred_free *self)
{
    allocation_info info;
    return linear_find(self->address, &info) && info.buffer_id == self->buffer_id;
}

/* Looks at the oldest few, and puts those that are still pending last. */
static void sweep(size_t count)
{
    int mode = capture_relax();
    for (count = min_u64(count, queue_length); count > 0; count--) {
        deferred_free *self = take_oldest();
        bool is_done = false;
        (void)mempool_stream_ops.has_happened(NULL, self->event, &is_done);
        if (!is_done) {
            STAILQ_INSERT_TAIL(&queue, self, link);
            queue_length++;
            continue;
        }
        if (is_allocated(self)) {
            linear_free_now(self->address);
            blocks_drop(self->address);
        }
        discard(self);
    }
    capture_restore(mode);
}

void deferred_frees_sweep(void)
{
    sweep(SIZE_MAX);
}

bool deferred_frees_exist(void)
{
    return queue_length > 0;
}

bool deferred_frees_add(cu_address address, cu_stream stream)
{
    allocation_info info;
    deferred_free *self =
        linear_find(address, &info) && info.start == address ? malloc(sizeof *self) : NULL;
    if (!self)
        return false;
    *self = (deferred_free){.address = address, .buffer_id = info.buffer_id};
    vrl_stream key = mempool_enter_stream(stream, (reuse_rules){0});
    bool is_recorded = key && mempool_stream_ops.record(NULL, key, &self->event) == VRL_OK;
    if (key)
        mempool_leave_stream();
    if (!is_recorded) {
        discard(self);
        return false;
    }
    accounts_lock();
    sweep(2); /* so that the queue stays short in a program that never waits */
    STAILQ_INSERT_TAIL(&queue, self, link);
    queue_length++;
    accounts_add_refresher(pools_refresh);
    accounts_unlock();
    return true;
}

void deferred_frees_finish(void)
{
    for (size_t count = queue_length; count > 0 && queue_length > 0; count--) {
        deferred_free *self = take_oldest();
        accounts_unlock();
        if (is_allocated(self))
            (void)cuMemFree_v2(self->address);
        discard(self);
        accounts_lock();
    }
}

void deferred_frees_reset_in_child(void)
{
    STAILQ_INIT(&queue);
    queue_length = 0;
}
