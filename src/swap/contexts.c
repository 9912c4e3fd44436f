#include "swap/contexts.h"

#include "base/array.h"
#include "base/clock.h"
#include "base/error.h"
#include "device/cuda/load.h"
#include "swap/captures.h"
#include "vmm/process.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

typedef struct known_context {
    cu_context context;
    cu_device device;
} known_context;

typedef struct green_context {
    cu_context context;
    cu_context primary;
} green_context;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static ARRAY(known_context) contexts; /* other than the primary ones */
static ARRAY(green_context) greens;
static atomic_bool has_greens;      /* it spares most programs the lock */
static _Atomic uint64_t dead_cards; /* a bit each */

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

bool contexts_add_green(cu_context green, cu_context primary)
{
    pthread_mutex_lock(&mutex);
    bool is_added = ARRAY_PUSH(&greens, (green_context){green, primary});
    has_greens = true;
    pthread_mutex_unlock(&mutex);
    return is_added;
}

cu_context contexts_owner(cu_context context)
{
    if (!has_greens)
        return context;
    pthread_mutex_lock(&mutex);
    for (size_t i = 0; i < greens.count; i++)
        if (greens.items[i].context == context)
            context = greens.items[i].primary;
    pthread_mutex_unlock(&mutex);
    return context;
}

void contexts_remove(cu_context context)
{
    pthread_mutex_lock(&mutex);
    for (size_t i = greens.count; i-- > 0;)
        if (greens.items[i].context == context)
            greens.items[i] = greens.items[--greens.count];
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

/* The driver cannot wait with a time-out, so a thread does the waiting, and is left behind if it
 * takes too long. No capture begins until it is done. */
static struct {
    atomic_uint is_running; /* a futex */
    bool is_current;        /* it began after the latest contexts_wait() did */
    cu_result result;
} waiter;

typedef struct findings {
    cu_result result; /* the first failure that is not sticky */
    uint64_t live_cards;
    uint64_t dead_cards;
} findings;

/* A NULL context is the primary one. */
static void synchronize(known_context which, findings *found)
{
    cu_context context = which.context;
    cu_result result = context ? CU_OK : DRIVER(cuDevicePrimaryCtxRetain, &context, which.device);
    bool is_retained = !which.context && result == CU_OK;
    if (result == CU_OK && (result = DRIVER(cuCtxPushCurrent_v2, context)) == CU_OK) {
        result = DRIVER(cuCtxSynchronize, );
        (void)DRIVER(cuCtxPopCurrent_v2, &context);
    }
    if (is_retained)
        (void)DRIVER(cuDevicePrimaryCtxRelease_v2, which.device);
    uint64_t card = UINT64_C(1) << which.device % MAX_ORDINALS;
    if (is_sticky(result)) {
        found->dead_cards |= card;
        return;
    }
    found->live_cards |= card;
    found->result = found->result == CU_OK ? result : found->result;
}

static void *synchronize_all(void *unused)
{
    (void)unused;
    findings found = {.dead_cards = dead_cards};
    int count = 0;
    found.result = DRIVER(cuDeviceGetCount, &count);
    if (found.result == CU_E_NOT_INITIALIZED)
        found.result = CU_OK;
    for (cu_device device = 0; device < count && found.result == CU_OK; device++) {
        unsigned flags;
        int is_active = 0;
        found.result = DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &is_active);
        if (found.result == CU_OK && is_active)
            synchronize((known_context){NULL, device}, &found);
    }
    known_context each;
    for (size_t i = 0; found.result == CU_OK && (each = context_at(i)).context; i++)
        synchronize(each, &found);
    captures_unblock();
    if (found.result == CU_OK)
        dead_cards = found.dead_cards & ~found.live_cards;
    waiter.result = found.result;
    waiter.is_running = false;
    syscall(SYS_futex, &waiter.is_running, FUTEX_WAKE_PRIVATE, INT_MAX);
    return NULL;
}

static vrl_status start_waiter(void)
{
    pthread_t thread;
    if (!captures_block())
        return FAIL(VRL_E_TIMEOUT, "a graph capture did not end");
    waiter.is_running = true;
    if ((errno = pthread_create(&thread, NULL, synchronize_all, NULL)) != 0) {
        waiter.is_running = false;
        captures_unblock();
        return FAIL_ERRNO("cannot start a thread");
    }
    pthread_detach(thread);
    waiter.is_current = true;
    return VRL_OK;
}

static bool join_waiter(uint64_t deadline_ns)
{
    for (uint64_t now_ns; waiter.is_running && (now_ns = clock_now_ns()) < deadline_ns;) {
        struct timespec timeout = clock_timespec(min_u64(deadline_ns - now_ns, SECOND));
        syscall(SYS_futex, &waiter.is_running, FUTEX_WAIT_PRIVATE, true, &timeout);
    }
    return !waiter.is_running;
}

vrl_status contexts_resume_wait(uint64_t deadline_ns)
{
    while (join_waiter(deadline_ns)) {
        if (waiter.is_current)
            return cuda_check(vmm_driver, waiter.result, "waiting for the card");
        vrl_status status = start_waiter();
        if (status != VRL_OK)
            return status;
    }
    return FAIL(VRL_E_TIMEOUT, "its work on the card did not end");
}

vrl_status contexts_wait(uint64_t deadline_ns)
{
    waiter.is_current = false;
    return contexts_resume_wait(deadline_ns);
}

void contexts_await_waiter(void)
{
    join_waiter(UINT64_MAX);
}

bool contexts_is_dead(cu_device card)
{
    return (unsigned)card < MAX_ORDINALS && dead_cards >> card & 1;
}

void contexts_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    contexts.count = greens.count = 0;
    dead_cards = 0;
    waiter.is_running = waiter.is_current = false;
}
