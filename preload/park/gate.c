#include "gate.h"

#include "control.h"

#include "base/clock.h"

#include <pthread.h>
#include <stdatomic.h>

/* A call counts itself and then reads the state; the control thread sets the state and then reads
 * the count. So one of them always sees the other. */
static _Atomic gate_state state;
static atomic_uint calls_inside;
static atomic_bool has_worked;
static atomic_uint blocked_calls;
/* A call from within a call, as from a profiler's callback, is already inside. */
static _Thread_local unsigned depth __attribute__((tls_model("initial-exec")));

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static bool may_pass(call_kind kind)
{
    gate_state now = state;
    return now == GATE_OPEN || (kind == CALL_RELEASE && now != GATE_SHUT);
}

static void wait_to_pass(call_kind kind)
{
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    if (kind == CALL_WORK) {
        blocked_calls++;
        control_start();
        control_nudge();
    }
    pthread_mutex_lock(&mutex);
    while (!may_pass(kind))
        pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    blocked_calls -= kind == CALL_WORK;
    pthread_setcancelstate(cancelling, &cancelling);
}

void gate_enter(call_kind kind)
{
    if (depth++)
        return;
    for (calls_inside++; !may_pass(kind); calls_inside++) {
        calls_inside--;
        wait_to_pass(kind);
    }
    if (kind == CALL_WORK && !has_worked)
        has_worked = true;
}

void gate_leave(void)
{
    if (--depth == 0)
        calls_inside--;
}

gate_state gate_read(void)
{
    return state;
}

void gate_set(gate_state next)
{
    pthread_mutex_lock(&mutex);
    state = next;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

bool gate_drain(uint64_t deadline_ns)
{
    while (calls_inside) {
        if (clock_now_ns() >= deadline_ns)
            return false;
        clock_sleep(50 * MICROSECOND);
    }
    return true;
}

bool gate_take_work(void)
{
    return atomic_exchange(&has_worked, false);
}

bool gate_is_blocking(void)
{
    return blocked_calls > 0;
}

void gate_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&changed, NULL);
    state = GATE_NEW;
    calls_inside = depth > 0;
    blocked_calls = 0;
}
