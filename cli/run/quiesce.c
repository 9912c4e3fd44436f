#include "run/quiesce.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/units.h"

#define SHORTEST_ROUND_NS (50 * MICROSECOND)
#define LONGEST_ROUND_FACTOR 512
#define FORCE_SLOWDOWN 32

/* When calls begin to pass: first to idle streams, and then by force to busy ones too, for a thread
 * whose later call on another stream is the one that is waited for. A long kernel looks the same as
 * one that waits, and steps only delay a job of long kernels. So each kind begins late, until the
 * job has needed it. */
typedef struct step_times {
    uint64_t step_ns;
    uint64_t force_ns;
} step_times;

static const step_times late = {SECOND, CONTROL_REST_NS - SECOND};
static const step_times early = {MILLISECOND, 50 * MILLISECOND};

/* Ranks need an unknown time to end a collective together. Each length gets an equal share of the
 * time, so most rounds are short. */
static uint64_t random_round_ns(void)
{
    return SHORTEST_ROUND_NS << __builtin_ctzll(random_u64() | LONGEST_ROUND_FACTOR);
}

static control_message plan_round(step_times times, uint64_t elapsed_ns)
{
    control_message order = {.kind = CONTROL_REST};
    if (elapsed_ns < times.step_ns) {
        order.round_ns = times.step_ns - elapsed_ns;
        return order;
    }
    /* Ranks that do not wait for each other could take turns at being busy for ever. So the last
     * quarter of each doubling of the time has no steps. */
    uint64_t stepped_ns = elapsed_ns - times.step_ns;
    uint64_t doubled_ns = UINT64_C(2) << (63 - __builtin_clzll(stepped_ns | 1));
    if (doubled_ns - stepped_ns <= doubled_ns / 8) {
        order.round_ns = min_u64(doubled_ns - stepped_ns, CONTROL_REST_NS - elapsed_ns);
        return order;
    }
    order.round_ns = random_round_ns();
    /* Ever more slowly, so that the streams can still run empty. */
    order.step_after_ns = elapsed_ns < times.force_ns
                              ? UINT64_MAX
                              : MILLISECOND + (elapsed_ns - times.force_ns) / FORCE_SLOWDOWN;
    return order;
}

static vrl_hindrance rest_in_rounds(client_list *clients)
{
    static bool has_needed_steps; /* a supervisor has one job */
    static bool has_needed_force;
    step_times times = {has_needed_steps ? early.step_ns : late.step_ns,
                        has_needed_force ? early.force_ns : late.force_ns};
    uint64_t began_ns = clock_now_ns();
    for (uint64_t elapsed_ns = 0; elapsed_ns < CONTROL_REST_NS;
         elapsed_ns = clock_now_ns() - began_ns) {
        vrl_hindrance hindrance =
            clients_order(clients, plan_round(times, elapsed_ns), CLIENT_PATIENCE_NS);
        if (hindrance == VRL_HINDRANCE_BUSY && !clients_owe_answers(clients))
            continue;
        has_needed_steps |= !hindrance && elapsed_ns >= times.step_ns;
        has_needed_force |= !hindrance && elapsed_ns >= times.force_ns;
        return hindrance;
    }
    has_needed_steps = has_needed_force = false;
    return FAIL(VRL_HINDRANCE_BUSY, "%s in %s", vrl_error_message(),
                DURATION_TEXT(CONTROL_REST_NS));
}

/* An idle job has no call to let through. */
vrl_hindrance quiesce_job(client_list *clients, bool must_be_idle)
{
    control_message order = {.kind = CONTROL_SHUT,
                             .worked_ns = must_be_idle ? clients->worked_ns : 0};
    vrl_hindrance hindrance = must_be_idle ? VRL_HINDRANCE_NONE : rest_in_rounds(clients);
    return hindrance ? hindrance : clients_order(clients, order, CLIENT_PATIENCE_NS);
}
