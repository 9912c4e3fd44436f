#include "swap/contexts.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "device/cuda/load.h"
#include "swap/captures.h"
#include "vmm/process.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define POLL_NS (100 * MICROSECOND)

typedef struct known_context {
    cu_context context;
    cu_device device;
} known_context;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(known_context) contexts; /* other than the primary ones */
static _Atomic uint64_t dead_cards;   /* a bit each */

static cu_result note_context(cu_result result, const cu_context *context, cu_device device)
{
    if (result != CU_OK)
        return result;
    pthread_mutex_lock(&mutex);
    bool is_noted = ARRAY_PUSH(&contexts, (known_context){*context, device});
    pthread_mutex_unlock(&mutex);
    if (!is_noted)
        (void)DRIVER(cuCtxDestroy_v2, *context);
    return is_noted ? CU_OK : CU_E_OUT_OF_MEMORY;
}

cu_result contexts_create_v2(cu_context *context, unsigned flags, cu_device device)
{
    return note_context(DRIVER(cuCtxCreate_v2, context, flags, device), context, device);
}

cu_result contexts_create_v3(cu_context *context, void *affinity, int count, unsigned flags,
                             cu_device device)
{
    return note_context(DRIVER(cuCtxCreate_v3, context, affinity, count, flags, device), context,
                        device);
}

cu_result contexts_create_v4(cu_context *context, void *options, unsigned flags, cu_device device)
{
    return note_context(DRIVER(cuCtxCreate_v4, context, options, flags, device), context, device);
}

void contexts_remove(cu_context context)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = contexts.count; i-- > 0;)
        if (contexts.items[i].context == context)
            contexts.items[i] = contexts.items[--contexts.count];
    pthread_mutex_unlock(&mutex);
}

/* Its context is NULL past the end. */
static known_context context_at(size_t index)
{
    pthread_mutex_lock(&mutex);
    known_context found = index < contexts.count ? contexts.items[index] : (known_context){0};
    pthread_mutex_unlock(&mutex);
    return found;
}

cu_context contexts_find_on(cu_device device)
{
    known_context each;
    for (size_t i = 0; (each = context_at(i)).context && each.device != device;)
        i++;
    return each.context;
}

/* The driver cannot wait with a time-out, so a thread does the waiting, and is left behind if it
 * takes too long. No capture begins until it is done. */
typedef struct waiter {
    cu_context context; /* NULL: the primary one */
    cu_device device;
    cu_result result;
    atomic_bool is_done;
    atomic_uint holders;
} waiter;

static void waiter_drop(waiter *self)
{
    if (--self->holders == 0)
        free(self);
}

static void *synchronize(void *argument)
{
    waiter *self = argument;
    cu_context context = self->context;
    cu_result result = context ? CU_OK : DRIVER(cuDevicePrimaryCtxRetain, &context, self->device);
    if (result == CU_OK && (result = DRIVER(cuCtxPushCurrent_v2, context)) == CU_OK) {
        result = DRIVER(cuCtxSynchronize, );
        (void)DRIVER(cuCtxPopCurrent_v2, &context);
    }
    if (context && !self->context)
        (void)DRIVER(cuDevicePrimaryCtxRelease_v2, self->device);
    captures_unblock();
    self->result = result;
    self->is_done = true;
    waiter_drop(self);
    return NULL;
}

/* The errors after which, as cuda.h says, any further work returns the same one. */
static bool is_sticky(cu_result result)
{
    static const cu_result sticky[] = {226, 700, 702, 710, 714, 715, 716,
                                       717, 718, 719, 721, 810, 911};
    for (size_t i = 0; i < COUNT_OF(sticky); i++)
        if (result == sticky[i])
            return true;
    return false;
}

/* `cards` has a bit for each card with a live context, and then for each with a dead one. */
static vrl_status wait_for_context(known_context which, uint64_t deadline_ns, uint64_t cards[2])
{
    waiter *self = malloc(sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    *self = (waiter){.context = which.context, .device = which.device, .holders = 2};
    pthread_t thread;
    captures_block();
    if ((errno = pthread_create(&thread, NULL, synchronize, self)) != 0) {
        captures_unblock();
        free(self);
        return FAIL_ERRNO("cannot start a thread");
    }
    pthread_detach(thread);
    while (!self->is_done && clock_now_ns() < deadline_ns)
        clock_sleep(POLL_NS);
    bool is_done = self->is_done;
    bool is_dead = is_done && is_sticky(self->result);
    cards[is_dead] |= UINT64_C(1) << which.device % MAX_ORDINALS;
    vrl_status status = is_dead   ? VRL_OK
                        : is_done ? cuda_check(vmm_driver, self->result, "waiting for the card")
                                  : FAIL(VRL_E_TIMEOUT, "its work on the card did not end");
    waiter_drop(self);
    return status;
}

vrl_status contexts_wait(uint64_t deadline_ns)
{
    vrl_status status = VRL_OK;
    uint64_t cards[2] = {0};
    int count = 0;
    (void)DRIVER(cuDeviceGetCount, &count);
    for (cu_device device = 0; device < count && status == VRL_OK; device++) {
        unsigned flags;
        int is_active = 0;
        if (DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &is_active) == CU_OK && is_active)
            status = wait_for_context((known_context){NULL, device}, deadline_ns, cards);
    }
    known_context each;
    for (size_t i = 0; status == VRL_OK && (each = context_at(i)).context; i++)
        status = wait_for_context(each, deadline_ns, cards);
    dead_cards = status == VRL_OK ? cards[true] & ~cards[false] : 0;
    return status;
}

bool contexts_is_dead(cu_device card)
{
    return (unsigned)card < MAX_ORDINALS && dead_cards >> card & 1;
}

void contexts_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    contexts.count = 0;
    dead_cards = 0;
}
