/* Streams and events. Work is host functions, which a busy stream's own thread runs in order. */
#include "fake.h"

#include <stdio.h>
#include <stdlib.h>

#define MAX_STREAMS 4096
#define CU_E_INVALID_HANDLE 400
#define CU_E_CAPTURED_EVENT 907

struct cu_event_object {
    cu_context context;
    cu_stream stream;
    uint64_t sequence;
    bool is_captured;
};

typedef struct work {
    void (*function)(void *);
    void *argument;
    struct work *next;
} work;

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static cu_stream streams; /* never freed: events and pools may still name them */
/* A handle points in here. As on a card, a destroyed stream's handle is soon another's. */
static cu_stream handles[MAX_STREAMS];

static cu_stream add_stream(void)
{
    cu_stream self = fake_new(sizeof *self);
    *self = (struct cu_stream_object){.context = fake_context(), .next = streams};
    return streams = self;
}

cu_stream fake_stream(cu_stream stream)
{
    static _Thread_local cu_stream of_thread[FAKE_MAX_CARDS];
    if ((uintptr_t)stream > (uintptr_t)CU_STREAM_OF_THREAD) {
        if (!*(cu_stream *)stream) {
            fputs("test driver: a destroyed stream was used\n", stderr);
            abort(); /* the real driver may crash too, so an error code would hide the fault */
        }
        return *(cu_stream *)stream;
    }
    cu_context context = fake_context();
    if (!context)
        return NULL;
    cu_stream *slot =
        stream == CU_STREAM_OF_THREAD ? &of_thread[context->card] : &context->legacy_stream;
    if (!*slot)
        *slot = add_stream();
    return *slot;
}

static void wait_for(cu_stream stream, uint64_t sequence)
{
    while (stream->completed < sequence)
        pthread_cond_wait(&progress, &fake_mutex);
}

void stream_finish(cu_stream stream)
{
    wait_for(stream, stream->submitted);
    pools_note_finished(stream);
}

cu_result cuStreamCreate(cu_stream *stream, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    size_t slot = 0;
    while (handles[slot])
        if (++slot == MAX_STREAMS)
            return CU_E_OUT_OF_MEMORY;
    handles[slot] = add_stream();
    *stream = (cu_stream)&handles[slot];
    return flags <= CU_STREAM_IS_NON_BLOCKING ? CU_OK : CU_E_INVALID_VALUE;
}

cu_result cuGreenCtxStreamCreate(cu_stream *stream, cu_green_context green, unsigned flags,
                                 int priority)
{
    cu_context context = (cu_context)green;
    if (flags != CU_STREAM_IS_NON_BLOCKING || priority || cuCtxPushCurrent_v2(context) != CU_OK)
        return CU_E_INVALID_VALUE;
    cu_result result = cuStreamCreate(stream, flags);
    cuCtxPopCurrent_v2(&context);
    return result;
}

cu_result cuStreamDestroy_v2(cu_stream stream)
{
    ENTER(NEEDS_INIT);
    if ((uintptr_t)stream <= (uintptr_t)CU_STREAM_OF_THREAD || !fake_stream(stream))
        return CU_E_INVALID_VALUE;
    *(cu_stream *)stream = NULL;
    return CU_OK;
}

cu_result cuStreamGetId(cu_stream stream, unsigned long long *id)
{
    ENTER_STREAM(stream);
    if (stream->capture) {
        graph_invalidate(stream->capture);
        return CU_E_CAPTURE_UNSUPPORTED;
    }
    *id = (uintptr_t)stream; /* the object's address, which unlike the handle is never reused */
    return CU_OK;
}

cu_result cuStreamGetCtx(cu_stream stream, cu_context *context)
{
    ENTER_STREAM(stream);
    *context = stream->context;
    return CU_OK;
}

static void *perform(void *argument)
{
    cu_stream stream = argument;
    pthread_mutex_lock(&fake_mutex);
    for (work *next; (next = stream->first_work); free(next)) {
        pthread_mutex_unlock(&fake_mutex);
        next->function(next->argument);
        pthread_mutex_lock(&fake_mutex);
        stream->first_work = next->next;
        stream->completed++;
        pthread_cond_broadcast(&progress);
    }
    pthread_mutex_unlock(&fake_mutex);
    return NULL;
}

cu_result stream_submit(cu_stream stream, void (*function)(void *), void *argument)
{
    work *self = fake_new(sizeof *self);
    *self = (work){function, argument, NULL};
    stream->submitted++;
    if (stream->first_work) {
        stream->last_work->next = self;
        stream->last_work = self;
        return CU_OK;
    }
    stream->first_work = stream->last_work = self;
    pthread_t thread;
    if (pthread_create(&thread, NULL, perform, stream) != 0)
        abort();
    pthread_detach(thread);
    return CU_OK;
}

cu_result cuLaunchHostFunc(cu_stream stream, void (*function)(void *), void *argument)
{
    ENTER_STREAM(stream);
    return stream_submit(stream, function, argument);
}

static void await_event(void *argument)
{
    cu_event copy = argument;
    pthread_mutex_lock(&fake_mutex);
    wait_for(copy->stream, copy->sequence);
    pthread_mutex_unlock(&fake_mutex);
    free(copy);
}

cu_result cuStreamWaitEvent(cu_stream stream, cu_event event, unsigned flags)
{
    ENTER_STREAM(stream);
    if (stream->capture && !event->is_captured) {
        graph_invalidate(stream->capture);
        return CU_E_CAPTURE_UNSUPPORTED;
    }
    if (flags || !event->stream || event->stream->completed >= event->sequence)
        return flags ? CU_E_INVALID_VALUE : CU_OK;
    cu_event copy = fake_new(sizeof *copy);
    *copy = *event;
    return stream_submit(stream, await_event, copy);
}

cu_result cuStreamQuery(cu_stream stream)
{
    ENTER_STREAM(stream);
    if (stream->capture) {
        graph_invalidate(stream->capture);
        return CU_E_CAPTURE_UNSUPPORTED;
    }
    return stream->completed == stream->submitted ? CU_OK : CU_E_NOT_READY;
}

cu_result cuStreamSynchronize(cu_stream stream)
{
    ENTER_STREAM(stream);
    if (stream->capture) {
        graph_invalidate(stream->capture);
        return CU_E_CAPTURE_UNSUPPORTED;
    }
    stream_finish(stream);
    return CU_OK;
}

cu_result cuStreamSynchronize_ptsz(cu_stream stream)
{
    return cuStreamSynchronize(or_of_thread(stream));
}

cu_result cuCtxSynchronize_v2(cu_context context)
{
    ENTER((context ? NEEDS_INIT : NEEDS_CONTEXT) | UNSAFE_IN_CAPTURE);
    context = context ? context : fake_context();
    for (cu_stream each = streams; each; each = each->next)
        if (each->context == context || each->context->primary == context)
            stream_finish(each);
    return CU_OK;
}

cu_result cuCtxSynchronize(void)
{
    return cuCtxSynchronize_v2(NULL);
}

cu_result cuEventCreate(cu_event *event, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    (void)flags;
    *event = fake_new(sizeof **event);
    cu_context context = (*event)->context = fake_context();
    context->events = reallocarray(context->events, context->event_count + 1, sizeof(uintptr_t));
    if (!context->events)
        abort();
    context->events[context->event_count++] = ~(uintptr_t)*event;
    return CU_OK;
}

void events_drop_context(cu_context context)
{
    while (context->event_count)
        free((void *)~context->events[--context->event_count]);
    free(context->events);
    context->events = NULL;
}

cu_result cuEventRecord(cu_event event, cu_stream stream)
{
    ENTER_STREAM(stream);
    if (event->context != stream->context)
        return CU_E_INVALID_HANDLE;
    *event = (struct cu_event_object){event->context, stream, stream->submitted, stream->capture};
    return CU_OK;
}

/* It uses a stream of its own, which waits for all others. */
cu_result cuCtxRecordEvent(cu_context context, cu_event event)
{
    ENTER(NEEDS_CONTEXT);
    cu_stream joiner = add_stream();
    cu_result result = CU_OK;
    for (cu_stream each = joiner->next; each; each = each->next) {
        if (each->capture) {
            graph_invalidate(each->capture);
            result = CU_E_CAPTURE_UNSUPPORTED;
        } else if (each->context == context && each->completed < each->submitted) {
            cu_event latest = fake_new(sizeof *latest);
            *latest = (struct cu_event_object){context, each, each->submitted, false};
            stream_submit(joiner, await_event, latest);
        }
    }
    *event = (struct cu_event_object){context, joiner, joiner->submitted, false};
    return result;
}

cu_result cuEventQuery(cu_event event)
{
    ENTER(UNSAFE_IN_CAPTURE);
    if (event->is_captured)
        return CU_E_CAPTURED_EVENT;
    return !event->stream || event->stream->completed >= event->sequence ? CU_OK : CU_E_NOT_READY;
}

cu_result cuEventSynchronize(cu_event event)
{
    ENTER(UNSAFE_IN_CAPTURE);
    if (event->stream)
        wait_for(event->stream, event->sequence);
    if (event->stream && event->stream->submitted == event->sequence)
        pools_note_finished(event->stream);
    return CU_OK;
}

cu_result cuEventDestroy_v2(cu_event event)
{
    ENTER(NEEDS_INIT);
    uintptr_t *known = event->context->events;
    size_t *count = &event->context->event_count;
    for (size_t i = 0; i < *count; i++)
        if (known[i] == ~(uintptr_t)event)
            known[i] = known[--*count];
    free(event);
    return CU_OK;
}
