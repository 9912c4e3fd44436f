#include "captures.h"

#include "base/array.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t allowed = PTHREAD_COND_INITIALIZER;
static unsigned holds;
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
    while (holds)
        pthread_cond_wait(&allowed, &mutex);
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

bool captures_hold_off(void)
{
    pthread_mutex_lock(&mutex);
    bool is_held = streams.count == 0;
    holds += is_held;
    pthread_mutex_unlock(&mutex);
    return is_held;
}

void captures_allow(void)
{
    pthread_mutex_lock(&mutex);
    if (--holds == 0)
        pthread_cond_broadcast(&allowed);
    pthread_mutex_unlock(&mutex);
}

void captures_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&allowed, NULL);
    holds = 0;
    streams.count = 0;
}
