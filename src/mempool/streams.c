#include "mempool/streams.h"

#include "base/error.h"
#include "device/cuda/backend.h"
#include "vmm/process.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct event {
    cu_event handle; /* NULL once its context has gone, and all of that context's work with it */
    cu_context context;
    unsigned suspensions;
    bool is_unused; /* the heap is done with it, and it goes once it is not suspended */
    LIST_ENTRY(event) link;
} event;

/* Taken after a heap's lock. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, event) events;

static _Thread_local struct {
    bool is_entered;
    cu_stream stream;
    reuse_rules rules;
    int capture_mode;
} current;

vrl_stream mempool_enter_stream(cu_stream stream, reuse_rules rules)
{
    int mode = cuda_relax(vmm_driver);
    int capture = 0;
    unsigned long long id = 0;
    if (DRIVER(cuStreamIsCapturing, stream, &capture) != CU_OK || capture ||
        DRIVER(cuStreamGetId, stream, &id) != CU_OK) {
        cuda_restore(vmm_driver, mode, VRL_OK);
        return NULL;
    }
    current.is_entered = true;
    current.stream = stream;
    current.rules = rules;
    current.capture_mode = mode;
    return (vrl_stream)(uintptr_t)(id + (uintptr_t)VRL_STREAM_PER_THREAD + 1);
}

void mempool_leave_stream(void)
{
    current.is_entered = false;
    cuda_restore(vmm_driver, current.capture_mode, VRL_OK);
}

static vrl_status answer_no(vrl_device *device, vrl_stream key, bool *out)
{
    (void)device;
    (void)key;
    *out = false;
    return VRL_OK;
}

static vrl_status identify(vrl_device *device, vrl_stream key, stream_identity *out)
{
    (void)device;
    *out = (stream_identity){.id = (uintptr_t)key};
    return VRL_OK;
}

static vrl_status create_handle(event *self)
{
    cu_context context = NULL;
    cu_event handle = NULL;
    vrl_status status = CUDA_CALL(vmm_driver, cuStreamGetCtx, current.stream, &context);
    if (status == VRL_OK)
        status = CUDA_CALL(vmm_driver, cuCtxPushCurrent_v2, context);
    if (status != VRL_OK)
        return status;
    status = CUDA_CALL(vmm_driver, cuEventCreate, &handle, CU_EVENT_NO_TIMING);
    (void)DRIVER(cuCtxPopCurrent_v2, &(cu_context){0});
    pthread_mutex_lock(&mutex);
    self->handle = status == VRL_OK ? handle : NULL;
    self->context = context;
    pthread_mutex_unlock(&mutex);
    return status;
}

/* It needs no lock, since the program does not destroy the context of a stream that it passes. */
static vrl_status record(vrl_device *device, vrl_stream key, device_event *slot)
{
    (void)device;
    (void)key;
    event *self = *slot;
    if (!self) {
        *slot = self = calloc(1, sizeof *self);
        if (!self)
            return FAIL_HOST_OOM();
        pthread_mutex_lock(&mutex);
        LIST_INSERT_HEAD(&events, self, link);
        pthread_mutex_unlock(&mutex);
    }
    vrl_status status = self->handle ? VRL_OK : create_handle(self);
    return status == VRL_OK ? CUDA_CALL(vmm_driver, cuEventRecord, self->handle, current.stream)
                            : status;
}

static vrl_status has_happened(vrl_device *device, device_event which, bool *out)
{
    (void)device;
    const event *self = which;
    cu_result result = CU_E_NOT_READY;
    pthread_mutex_lock(&mutex);
    if (!self->suspensions && (!current.is_entered || current.rules.may_query))
        result = self->handle ? DRIVER(cuEventQuery, self->handle) : CU_OK;
    pthread_mutex_unlock(&mutex);
    /* After an error the memory stays with its stream. Another context's fault must not fail this
     * call. */
    *out = result == CU_OK;
    return VRL_OK;
}

static vrl_status order_after(vrl_device *device, vrl_stream key, device_event which)
{
    (void)device;
    (void)key;
    const event *self = which;
    pthread_mutex_lock(&mutex);
    bool is_ordered =
        current.rules.may_wait && !self->suspensions &&
        (!self->handle || DRIVER(cuStreamWaitEvent, current.stream, self->handle, 0) == CU_OK);
    pthread_mutex_unlock(&mutex);
    return is_ordered ? VRL_OK : FAIL(VRL_E_BUSY, "the stream may not wait for another");
}

static void free_if_unused(event *self)
{
    if (!self->is_unused || self->suspensions)
        return;
    if (self->handle)
        (void)DRIVER(cuEventDestroy_v2, self->handle);
    LIST_REMOVE(self, link);
    free(self);
}

static void event_destroy(vrl_device *device, device_event which)
{
    (void)device;
    event *self = which;
    pthread_mutex_lock(&mutex);
    self->is_unused = true;
    free_if_unused(self);
    pthread_mutex_unlock(&mutex);
}

/* That would end the program's captures, and a pool has no one context. */
static vrl_status finish_all(vrl_device *device)
{
    (void)device;
    return FAIL(VRL_E_BUSY, "a pool does not wait for a whole context");
}

static vrl_status record_all(vrl_device *device, device_event *slot)
{
    (void)slot;
    return finish_all(device);
}

const stream_ops mempool_stream_ops = {
    .is_capturing = answer_no,
    .identify = identify,
    .is_idle = answer_no,
    .record = record,
    .has_happened = has_happened,
    .order_after = order_after,
    .event_destroy = event_destroy,
    .record_all = record_all,
    .finish_all = finish_all,
};

static void for_events_of(cu_context context, void (*change)(event *each))
{
    pthread_mutex_lock(&mutex);
    for (event *each = LIST_FIRST(&events), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->context == context)
            change(each);
    }
    pthread_mutex_unlock(&mutex);
}

static void suspend(event *self)
{
    self->suspensions++;
}

static void resume(event *self)
{
    self->suspensions -= self->suspensions > 0; /* it may be newer than the suspension */
    free_if_unused(self);
}

static void drop(event *self)
{
    self->handle = NULL;
}

void mempool_suspend_context(cu_context context)
{
    for_events_of(context, suspend);
}

void mempool_resume_context(cu_context context)
{
    for_events_of(context, resume);
}

void mempool_drop_context(cu_context context)
{
    for_events_of(context, drop);
}

void mempool_streams_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    LIST_INIT(&events);
}
