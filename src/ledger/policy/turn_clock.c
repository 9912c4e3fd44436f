#include "ledger/policy/turn_clock.h"

#include "base/arith.h"

/* That of PCIe 5 x16. */
#define ASSUMED_LINK_BYTES_PER_SECOND UINT64_C(32000000000)
/* Coming to rest takes time too, however little moves. */
#define SHORTEST_SWITCH_NS SECOND

turn_clock turn_clock_make(uint64_t capacity_bytes, uint64_t link_bytes_per_second,
                           uint64_t turn_ns)
{
    uint64_t rate = link_bytes_per_second ? link_bytes_per_second : ASSUMED_LINK_BYTES_PER_SECOND;
    uint64_t switch_ns = max_u64(capacity_bytes * 1000 / rate * MILLISECOND, SHORTEST_SWITCH_NS);
    if (!turn_ns)
        turn_ns = SWITCHES_PER_TURN * switch_ns;
    return (turn_clock){.switch_ns = min_u64(switch_ns, turn_ns / SWITCHES_PER_SERVICE_TURN),
                        .turn_ns = turn_ns};
}

void turn_clock_wake(turn_clock *self, uint64_t now_ns)
{
    self->was_idle = self->woke_ns != 0;
    self->woke_ns = self->ticket_ns = now_ns;
    self->used_ns = 0;
    if (self->running_since_ns)
        self->running_since_ns = now_ns;
}

void turn_clock_run(turn_clock *self, uint64_t now_ns)
{
    if (!self->running_since_ns)
        self->running_since_ns = now_ns;
}

void turn_clock_stop(turn_clock *self, bool has_used_turn, uint64_t now_ns)
{
    if (!self->running_since_ns)
        return;
    self->used_ns += sub_or_zero(now_ns, self->running_since_ns);
    self->running_since_ns = 0;
    if (has_used_turn || self->used_ns >= self->turn_ns) {
        self->ticket_ns = now_ns;
        self->used_ns = 0;
    }
}

void turn_clock_hurry(turn_clock *self, uint64_t now_ns)
{
    self->ticket_ns = self->used_ns = 0;
    if (self->running_since_ns)
        self->running_since_ns = now_ns;
}

uint64_t turn_clock_back_off(const turn_clock *self, uint64_t idle_ns, uint64_t least_idle_ns,
                             uint64_t slept_ns)
{
    return slept_ns >= self->switch_ns / 2
               ? least_idle_ns
               : max_u64(least_idle_ns, min_u64(2 * idle_ns, 2 * self->switch_ns));
}
