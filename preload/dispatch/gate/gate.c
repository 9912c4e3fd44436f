#include "gate.h"

#include "fast_path.h"
#include "park/thread.h"
#include "parking.h"

#include "base/clock.h"
#include "swap/captures.h"
#include "vmm/process.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FLAG_COUNT 1024
#define POLL_NS (20 * MICROSECOND)
/* A thread that takes longer misses its step. */
#define STEP_PATIENCE_NS (50 * MILLISECOND)
#define LONG_SYNC_NS (50 * MILLISECOND)

gate_shared gate;
_Thread_local gate_thread this_thread_gate __attribute__((tls_model("initial-exec")));

static inside_flag flags[FLAG_COUNT];
static atomic_bool has_fast_path;
static pthread_key_t flag_key;
static atomic_uint calls_without_flag;
static atomic_uint blocked_calls;
static atomic_uint calls_waiting_for_room;
/* The waits for the card that have begun, and that have ended. */
static struct {
    _Alignas(64) atomic_uint begun;
    atomic_uint ended;
} syncs;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
/* These are written with the mutex. */
static unsigned held_calls;
static struct {
    uint64_t number; /* odd while one is under way */
    uint64_t after_ns;
    atomic_uint undecided_calls;
    bool has_passed;
} step;

static bool may_pass(call_kind kind)
{
    gate_state now = gate.state;
    return now == GATE_OPEN || (kind == CALL_RELEASE && !gate_holds_all(now));
}

static inline void set_inside(bool is_inside)
{
    if (this_thread_gate.flag)
        flag_set(this_thread_gate.flag, is_inside);
    else
        calls_without_flag += is_inside ? 1U : -1U;
}

/* Asking would break a capture. */
static bool is_busy(cu_stream stream)
{
    if (!stream || !captures_block())
        return false;
    cu_result result = DRIVER(cuStreamQuery, stream);
    captures_unblock();
    return result == CU_E_NOT_READY;
}

/* With the mutex, which it unlocks meanwhile. If it returns true, the thread is inside. */
static bool take_step(cu_stream stream, uint64_t held_since_ns)
{
    uint64_t number = step.number;
    bool is_overdue = clock_now_ns() - held_since_ns >= step.after_ns;
    pthread_mutex_unlock(&mutex);
    bool may_step = is_overdue || !is_busy(stream);
    pthread_mutex_lock(&mutex);
    if (number != step.number)
        return false;
    if (may_step) {
        set_inside(true);
        step.has_passed = true;
        gate.state = GATE_STEPPING;
    }
    step.undecided_calls--;
    return may_step;
}

/* True if it has passed by a step. */
static bool wait_to_pass(call_kind kind, cu_stream stream)
{
    uint64_t held_since_ns = clock_now_ns();
    bool has_stepped = false;
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    if (kind == CALL_WORK) {
        blocked_calls++;
        control_thread_start();
        control_thread_wake();
    }
    pthread_mutex_lock(&mutex);
    held_calls++;
    for (uint64_t seen = step.number; !has_stepped && !may_pass(kind);) {
        bool is_new_step = step.number != seen && step.number % 2;
        seen = step.number;
        if (is_new_step)
            has_stepped = take_step(stream, held_since_ns);
        else
            pthread_cond_wait(&changed, &mutex);
    }
    held_calls--;
    pthread_mutex_unlock(&mutex);
    blocked_calls -= kind == CALL_WORK;
    pthread_setcancelstate(cancelling, &cancelling);
    return has_stepped;
}

static void release_flag(void *taken)
{
    this_thread_gate.flag = NULL;
    ((inside_flag *)taken)->is_inside = false;
    ((inside_flag *)taken)->is_taken = false;
}

static void claim_flag(void)
{
    this_thread_gate.has_sought_flag = true;
    for (inside_flag *each = flags; each < flags + FLAG_COUNT && !this_thread_gate.flag; each++)
        if (!each->is_taken && !atomic_exchange(&each->is_taken, true))
            this_thread_gate.flag = each;
    if (this_thread_gate.flag && pthread_setspecific(flag_key, this_thread_gate.flag) != 0)
        release_flag(this_thread_gate.flag);
}

void gate_enter_for_stream(call_kind kind, cu_stream stream)
{
    if (this_thread_gate.depth++)
        return;
    if (!this_thread_gate.has_sought_flag && has_fast_path)
        claim_flag();
    for (set_inside(true); !may_pass(kind); set_inside(true)) {
        set_inside(false);
        if (wait_to_pass(kind, stream))
            break;
    }
    if (kind == CALL_WORK && !gate.has_worked && !this_thread_gate.is_ignored)
        gate.has_worked = true;
}

void gate_enter(call_kind kind)
{
    gate_enter_for_stream(kind, NULL);
}

void gate_leave(void)
{
    if (--this_thread_gate.depth == 0)
        set_inside(false);
}

/* Within another driver call, as from a profiler's callback, the thread has to stay inside. */
void parking_begin_wait(void)
{
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &this_thread_gate.cancel_state);
    if (calls_waiting_for_room++ == 0)
        control_thread_wake();
    gate_leave();
}

bool parking_end_wait(void)
{
    bool is_held_back = this_thread_gate.depth == 0 && !may_pass(CALL_WORK);
    gate_enter(CALL_WORK);
    calls_waiting_for_room--;
    pthread_setcancelstate(this_thread_gate.cancel_state, &this_thread_gate.cancel_state);
    return is_held_back;
}

void parking_begin_sync(void)
{
    atomic_fetch_add_explicit(&syncs.begun, 1, memory_order_relaxed);
}

void parking_end_sync(void)
{
    atomic_fetch_add_explicit(&syncs.ended, 1, memory_order_relaxed);
}

void gate_ignore_this_thread(void)
{
    this_thread_gate.is_ignored = true;
}

void gate_enable_fast_path(void)
{
    has_fast_path = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
                    pthread_key_create(&flag_key, release_flag) == 0;
}

gate_state gate_read(void)
{
    return gate.state;
}

void gate_set(gate_state next)
{
    pthread_mutex_lock(&mutex);
    gate.state = next;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

bool gate_step(uint64_t after_ns)
{
    uint64_t deadline_ns = clock_now_ns() + STEP_PATIENCE_NS;
    pthread_mutex_lock(&mutex);
    step.number++;
    step.after_ns = after_ns;
    step.undecided_calls = held_calls;
    step.has_passed = false;
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
    while (step.undecided_calls && clock_now_ns() < deadline_ns)
        clock_sleep(POLL_NS);
    pthread_mutex_lock(&mutex);
    step.number++;
    bool has_passed = step.has_passed;
    pthread_mutex_unlock(&mutex);
    return has_passed;
}

static bool is_any_inside(void)
{
    for (const inside_flag *each = flags; each < flags + FLAG_COUNT; each++)
        if (each->is_inside)
            return true;
    return calls_without_flag > 0;
}

bool gate_drain(uint64_t deadline_ns)
{
    bool is_fenced = !has_fast_path;
    for (;; clock_sleep(POLL_NS)) {
        is_fenced =
            is_fenced || syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
        if (is_fenced && !is_any_inside())
            return true;
        if (clock_now_ns() >= deadline_ns)
            return false;
    }
}

/* Whether one that was under way a while ago still is. */
static bool has_long_sync(void)
{
    static unsigned earlier_begun;
    static uint64_t earlier_ns;
    if (clock_now_ns() - earlier_ns < LONG_SYNC_NS)
        return false;
    bool has_one = (int)(earlier_begun - syncs.ended) > 0;
    earlier_begun = syncs.begun;
    earlier_ns = clock_now_ns();
    return has_one;
}

bool gate_take_work(void)
{
    static bool was_working;
    bool goes_on = gate.state == GATE_OPEN && (has_long_sync() || (was_working && is_any_inside()));
    was_working = atomic_exchange(&gate.has_worked, false) || calls_waiting_for_room > 0 || goes_on;
    return was_working;
}

bool gate_is_waiting_for_room(void)
{
    return calls_waiting_for_room > 0;
}

bool gate_is_blocking(void)
{
    return blocked_calls > 0 || calls_waiting_for_room > 0;
}

void gate_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&changed, NULL);
    gate.state = GATE_NEW;
    if (has_fast_path)
        pthread_key_delete(flag_key);
    has_fast_path = this_thread_gate.has_sought_flag = false;
    this_thread_gate.flag = NULL;
    for (inside_flag *each = flags; each < flags + FLAG_COUNT; each++)
        each->is_inside = each->is_taken = false;
    calls_without_flag = this_thread_gate.depth > 0;
    blocked_calls = calls_waiting_for_room = held_calls = 0;
    syncs.ended = syncs.begun;
    step.number = 0;
}
