#include "gate.h"

#include "control.h"

#include "base/clock.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LANE_COUNT 1024

/* A call notes that it is inside and then reads the state; the control thread sets the state and
 * then reads the notes. With a fence between the two steps on each side, one always sees the other.
 * But a fence after a launch waits for its writes to the card. So each thread has a lane of its own
 * and no fence, and the control thread has the kernel run one on every CPU. */
typedef struct lane {
    _Alignas(64) atomic_bool is_inside;
    atomic_bool is_taken;
} lane;

/* Side by side, since each launch reads both and has pushed them out of the cache by the next. */
static _Alignas(8) struct {
    _Atomic gate_state state;
    atomic_bool has_worked;
} gate;
static lane lanes[LANE_COUNT];
static atomic_bool has_lanes;
static pthread_key_t lane_key;
static atomic_uint calls_without_lane;
static atomic_uint blocked_calls;

static _Thread_local struct {
    unsigned
        depth; /* a call from within a call, as from a profiler's callback, is inside already */
    bool has_chosen;
    lane *lane; /* or NULL */
} own __attribute__((tls_model("initial-exec")));

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static bool may_pass(call_kind kind)
{
    gate_state now = gate.state;
    return now == GATE_OPEN || (kind == CALL_RELEASE && now != GATE_SHUT);
}

__attribute__((cold, noinline)) static void wait_to_pass(call_kind kind)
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

static void give_up_lane(void *taken)
{
    own.lane = NULL;
    ((lane *)taken)->is_inside = false;
    ((lane *)taken)->is_taken = false;
}

__attribute__((cold, noinline)) static void choose_lane(void)
{
    own.has_chosen = true;
    for (lane *each = lanes; each < lanes + LANE_COUNT && !own.lane; each++)
        if (!each->is_taken && !atomic_exchange(&each->is_taken, true))
            own.lane = each;
    if (own.lane && pthread_setspecific(lane_key, own.lane) != 0)
        give_up_lane(own.lane);
}

static inline void set_inside(bool is_inside)
{
    if (own.lane)
        atomic_store_explicit(&own.lane->is_inside, is_inside, memory_order_release);
    else
        calls_without_lane += is_inside ? 1U : -1U;
    atomic_signal_fence(memory_order_seq_cst);
}

void gate_enter(call_kind kind)
{
    if (own.depth++)
        return;
    if (!own.has_chosen && has_lanes)
        choose_lane();
    for (set_inside(true); !may_pass(kind); set_inside(true)) {
        set_inside(false);
        wait_to_pass(kind);
    }
    if (kind == CALL_WORK && !gate.has_worked)
        gate.has_worked = true;
}

void gate_leave(void)
{
    if (--own.depth == 0)
        set_inside(false);
}

void gate_open_lanes(void)
{
    has_lanes = syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0) == 0 &&
                pthread_key_create(&lane_key, give_up_lane) == 0;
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

static bool is_any_inside(void)
{
    for (const lane *each = lanes; each < lanes + LANE_COUNT; each++)
        if (each->is_inside)
            return true;
    return calls_without_lane > 0;
}

bool gate_drain(uint64_t deadline_ns)
{
    bool is_fenced = !has_lanes;
    for (;; clock_sleep(50 * MICROSECOND)) {
        is_fenced =
            is_fenced || syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0) == 0;
        if (is_fenced && !is_any_inside())
            return true;
        if (clock_now_ns() >= deadline_ns)
            return false;
    }
}

bool gate_take_work(void)
{
    return atomic_exchange(&gate.has_worked, false);
}

bool gate_is_blocking(void)
{
    return blocked_calls > 0;
}

void gate_reset_in_child(void)
{
    pthread_mutex_init(&mutex, NULL);
    pthread_cond_init(&changed, NULL);
    gate.state = GATE_NEW;
    if (has_lanes)
        pthread_key_delete(lane_key);
    has_lanes = own.has_chosen = false;
    own.lane = NULL;
    for (lane *each = lanes; each < lanes + LANE_COUNT; each++)
        each->is_inside = each->is_taken = false;
    calls_without_lane = own.depth > 0;
    blocked_calls = 0;
}
