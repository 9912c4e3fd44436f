#include "quiesce.h"

#include "dispatch/gate/gate.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/units.h"
#include "swap/captures.h"
#include "swap/contexts.h"

#define POLL_NS (100 * MICROSECOND)

static bool is_capturing(void)
{
    if (!captures_block())
        return true;
    captures_unblock();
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

vrl_status quiesce_process(uint64_t timeout_ns)
{
    gate_state before = gate_read();
    uint64_t deadline_ns = clock_now_ns() + timeout_ns;
    vrl_status status = shut_between_captures(before, deadline_ns);
    if (status == VRL_OK)
        status = contexts_wait(deadline_ns);
    if (status == VRL_E_TIMEOUT)
        error_set("%s in %s", vrl_error_message(), DURATION_TEXT(timeout_ns));
    if (status != VRL_OK)
        gate_set(before);
    return status;
}
