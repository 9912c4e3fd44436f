#include "swap/captures.h"

#include "base/array.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t unblocked = PTHREAD_COND_INITIALIZER;
static unsigned blockers;
static ARRAY(const void *) streams;

/* Of the default streams only a thread's own can be captured. */
static const void *identify(cu_stream stream)
{
    static _Thread_local char this_thread;
    return (uintptr_t)stream <= (uintptr_t)CU_STREAM_OF_THREAD ? (void *)&this_thread : stream;
}

bool captures_add(cu_stream stream)
{
    pthread_mutex_lock(&mutex);
    while (blockers)
        pthread_cond_wait(&unblocked, &mutex);
    bool is_added = ARRAY_PUSH(&streams, identify(stream));
    pthread_mutex_unlock(&mutex);
    return is_added;
}

void captures_drop(cu_stream stream)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < streams.count; i++) {
        if (streams.items[i] == identify(stream)) {
            streams.items[i] = streams.items[--streams.count];
            break;
        }
    }
    pthread_mutex_unlock(&mutex);
}

bool captures_are_under_way(void)
{
    pthread_mutex_lock(&mutex);
    bool has_any = streams.count > 0;
    pthread_mutex_unlock(&mutex);
    return has_any;
}

bool captures_block(void)
{
    pthread_mutex_lock(&mutex);
    bool is_blocked = streams.count == 0;
    blockers += is_blocked;
    pthread_mutex_unlock(&mutex);
    return is_blocked;
}

void captures_unblock(void)
{
    pthread_mutex_lock(&mutex);
    if (--blockers == 0)
        pthread_cond_broadcast(&unblocked);
    pthread_mutex_unlock(&mutex);
}

void captures_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&unblocked, NULL);
    blockers = 0;
    streams.count = 0;
}
