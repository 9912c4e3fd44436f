#include "gate.h"

#include "control.h"
#include "lane.h"

#include "base/clock.h"

#include <linux/membarrier.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#define LANE_COUNT 1024

gate_signs gate;
_Thread_local traveller gate_own __attribute__((tls_model("initial-exec")));

static lane lanes[LANE_COUNT];
static atomic_bool has_lanes;
static pthread_key_t lane_key;
static atomic_uint calls_without_lane;
static atomic_uint blocked_calls;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static bool may_pass(call_kind kind)
{
    gate_state now = gate.state;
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

static void give_up_lane(void *taken)
{
    gate_own.lane = NULL;
    ((lane *)taken)->is_inside = false;
    ((lane *)taken)->is_taken = false;
}

static void choose_lane(void)
{
    gate_own.has_chosen = true;
    for (lane *each = lanes; each < lanes + LANE_COUNT && !gate_own.lane; each++)
        if (!each->is_taken && !atomic_exchange(&each->is_taken, true))
            gate_own.lane = each;
    if (gate_own.lane && pthread_setspecific(lane_key, gate_own.lane) != 0)
        give_up_lane(gate_own.lane);
}

static inline void set_inside(bool is_inside)
{
    if (gate_own.lane)
        lane_set_inside(gate_own.lane, is_inside);
    else
        calls_without_lane += is_inside ? 1U : -1U;
}

void gate_enter(call_kind kind)
{
    if (gate_own.depth++)
        return;
    if (!gate_own.has_chosen && has_lanes)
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
    if (--gate_own.depth == 0)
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
    has_lanes = gate_own.has_chosen = false;
    gate_own.lane = NULL;
    for (lane *each = lanes; each < lanes + LANE_COUNT; each++)
        each->is_inside = each->is_taken = false;
    calls_without_lane = gate_own.depth > 0;
    blocked_calls = 0;
}
