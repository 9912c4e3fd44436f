#include "rest.h"

#include "captures.h"
#include "gate.h"
#include "hooks.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"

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

static cu_result note_context(cu_result result, const cu_context *context, cu_device device)
{
    if (result != CU_OK)
        return result;
    pthread_mutex_lock(&mutex);
    bool is_noted = ARRAY_PUSH(&contexts, (known_context){*context, device});
    pthread_mutex_unlock(&mutex);
    if (!is_noted)
        (void)BARE(cuCtxDestroy_v2, *context);
    return is_noted ? CU_OK : CU_E_OUT_OF_MEMORY;
}

cu_result rest_create_context_v2(cu_context *context, unsigned flags, cu_device device)
{
    return note_context(BARE(cuCtxCreate_v2, context, flags, device), context, device);
}

cu_result rest_create_context_v3(cu_context *context, void *affinity, int count, unsigned flags,
                                 cu_device device)
{
    return note_context(BARE(cuCtxCreate_v3, context, affinity, count, flags, device), context,
                        device);
}

cu_result rest_create_context_v4(cu_context *context, void *options, unsigned flags,
                                 cu_device device)
{
    return note_context(BARE(cuCtxCreate_v4, context, options, flags, device), context, device);
}

void rest_drop_context(cu_context context)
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

cu_context rest_context_on(cu_device device)
{
    known_context each;
    for (size_t i = 0; (each = context_at(i)).context && each.device != device;)
        i++;
    return each.context;
}

/* The driver cannot wait with a time-out, so a thread does the waiting, and is left behind if it
 * takes too long. It holds off captures until it is done. */
typedef struct vigil {
    cu_context context; /* NULL: the primary one */
    cu_device device;
    cu_result result;
    atomic_bool is_done;
    atomic_uint holders;
} vigil;

static void vigil_drop(vigil *self)
{
    if (--self->holders == 0)
        free(self);
}

static void *keep_vigil(void *argument)
{
    vigil *self = argument;
    cu_context context = self->context;
    cu_result result = context ? CU_OK : BARE(cuDevicePrimaryCtxRetain, &context, self->device);
    if (result == CU_OK && (result = BARE(cuCtxPushCurrent_v2, context)) == CU_OK) {
        result = BARE(cuCtxSynchronize, );
        (void)BARE(cuCtxPopCurrent_v2, &context);
    }
    if (context && !self->context)
        (void)BARE(cuDevicePrimaryCtxRelease_v2, self->device);
    captures_allow();
    self->result = result;
    self->is_done = true;
    vigil_drop(self);
    return NULL;
}

static vrl_status await_context(known_context which, uint64_t deadline_ns)
{
    vigil *self = malloc(sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    *self = (vigil){.context = which.context, .device = which.device, .holders = 2};
    pthread_t thread;
    captures_hold_off();
    if ((errno = pthread_create(&thread, NULL, keep_vigil, self)) != 0) {
        captures_allow();
        free(self);
        return FAIL_ERRNO("cannot start a thread");
    }
    pthread_detach(thread);
    while (!self->is_done && clock_now_ns() < deadline_ns)
        clock_sleep(POLL_NS);
    vrl_status status = self->is_done
                            ? cuda_check(bare_cuda(), self->result, "waiting for the card")
                            : FAIL(VRL_E_TIMEOUT, "its work on the card did not end");
    vigil_drop(self);
    return status;
}

static vrl_status await_cards(uint64_t deadline_ns)
{
    vrl_status status = VRL_OK;
    int count = 0;
    (void)BARE(cuDeviceGetCount, &count);
    for (cu_device device = 0; device < count && status == VRL_OK; device++) {
        unsigned flags;
        int is_active = 0;
        if (BARE(cuDevicePrimaryCtxGetState, device, &flags, &is_active) == CU_OK && is_active)
            status = await_context((known_context){NULL, device}, deadline_ns);
    }
    known_context each;
    for (size_t i = 0; status == VRL_OK && (each = context_at(i)).context; i++)
        status = await_context(each, deadline_ns);
    return status;
}

static bool is_capturing(void)
{
    if (!captures_hold_off())
        return true;
    captures_allow();
    return false;
}

static vrl_status shut_between_captures(gate_state before, uint64_t deadline_ns)
{
    for (; clock_now_ns() < deadline_ns; clock_sleep(POLL_NS)) {
        if (is_capturing())
            continue;
        gate_set(GATE_SHUT);
        if (!gate_drain(deadline_ns))
            return FAIL(VRL_E_TIMEOUT, "a call to the driver did not return");
        if (!is_capturing())
            return VRL_OK;
        gate_set(before);
    }
    return FAIL(VRL_E_TIMEOUT, "a graph capture did not end");
}

vrl_status rest_come(uint64_t timeout_ns)
{
    gate_state before = gate_read();
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    vrl_status status = shut_between_captures(before, deadline_ns);
    if (status == VRL_OK)
        status = await_cards(deadline_ns);
    if (status == VRL_E_TIMEOUT)
        error_set("%s in %s", vrl_error_message(), DURATION_TEXT(timeout_ns));
    if (status != VRL_OK)
        gate_set(before);
    return status;
}

void rest_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    contexts.count = 0;
}
