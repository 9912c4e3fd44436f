#include "quiesce.h"

#include "dispatch/gate/gate.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "swap/captures.h"
#include "swap/contexts.h"

#define POLL_NS (100 * MICROSECOND)

/* A call may have passed since the wait for the cards began. */
static bool has_new_work;

static vrl_status hold_between_captures(uint64_t deadline_ns)
{
    for (;; clock_sleep(POLL_NS)) {
        if (!captures_are_under_way()) {
            has_new_work |= gate_read() != GATE_STEPPING;
            gate_set(GATE_STEPPING);
            if (!gate_drain(deadline_ns))
                return FAIL(VRL_E_TIMEOUT, "a call to the driver did not return");
            if (!captures_are_under_way())
                return VRL_OK;
        }
        if (gate_read() == GATE_STEPPING)
            gate_set(GATE_OPEN);
        if (clock_now_ns() >= deadline_ns)
            return FAIL(VRL_E_TIMEOUT, "a graph capture did not end");
    }
}

static vrl_status rest(uint64_t deadline_ns)
{
    vrl_status status = hold_between_captures(deadline_ns);
    if (status != VRL_OK)
        return status;
    status = has_new_work ? contexts_wait(deadline_ns) : contexts_resume_wait(deadline_ns);
    has_new_work = false;
    if (status == VRL_OK)
        gate_set(GATE_SHUT);
    return status;
}

vrl_status quiesce_process(uint64_t timeout_ns)
{
    gate_state before = gate_read();
    vrl_status status = rest(clock_now_ns() + timeout_ns);
    if (status == VRL_E_TIMEOUT)
        error_set("%s in %s", vrl_error_message(), DURATION_TEXT(timeout_ns));
    if (status != VRL_OK)
        gate_set(before);
    return status;
}

void quiesce_parked(void)
{
    gate_set(GATE_SHUT);
    gate_drain(UINT64_MAX);
}

vrl_status quiesce_round(const control_message *order)
{
    gate_state before = gate_read();
    if (before == GATE_PARKED)
        return VRL_OK;
    /* One that has only now come to rest takes no step: the others may have come to rest too. */
    if (before == GATE_STEPPING && rest(0) == VRL_OK)
        return VRL_OK;
    if (order->step_after_ns && gate_holds_all(gate_read()) && gate_step(order->step_after_ns))
        has_new_work = true;
    return gate_read() == GATE_SHUT ? VRL_OK : rest(clock_now_ns() + order->round_ns);
}
