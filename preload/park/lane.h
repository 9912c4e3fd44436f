/* The gate's state, and the way through it that nearly every launch takes. That is inline, since a
 * framework pushes each line of it out of the cache between two launches.
 *
 * A call notes that it is inside and then reads the state; the control thread sets the state and
 * then reads the notes. With a fence between the two steps on each side, one always sees the other.
 * But a fence after a launch waits for its writes to the card. So each thread has a lane of its own
 * and no fence, and the control thread has the kernel run one on every CPU. */
#ifndef VRL_PARK_LANE_H
#define VRL_PARK_LANE_H

#include "gate.h"

#include <stdatomic.h>

typedef struct lane {
    _Alignas(64) atomic_bool is_inside;
    atomic_bool is_taken;
} lane;

typedef struct gate_signs {
    _Alignas(8) _Atomic gate_state state;
    atomic_bool has_worked;
} gate_signs;

typedef struct traveller {
    unsigned
        depth; /* a call from within a call, as from a profiler's callback, is inside already */
    bool has_chosen;
    lane *lane; /* or NULL */
} traveller;

extern gate_signs gate __attribute__((visibility("hidden")));
extern _Thread_local traveller gate_own
    __attribute__((visibility("hidden"), tls_model("initial-exec")));

static inline void lane_set_inside(lane *self, bool is_inside)
{
    atomic_store_explicit(&self->is_inside, is_inside, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
}

/* For work. If it is false, nothing has changed, and gate_enter() has more to do. */
static inline bool lane_try_enter(void)
{
    lane *own = gate_own.lane;
    if (!own || gate_own.depth)
        return false;
    gate_own.depth = 1;
    lane_set_inside(own, true);
    if (gate.state == GATE_OPEN && gate.has_worked)
        return true;
    lane_set_inside(own, false);
    gate_own.depth = 0;
    return false;
}

static inline void lane_leave(void)
{
    if (gate_own.lane) {
        gate_own.depth = 0;
        lane_set_inside(gate_own.lane, false);
    } else { /* the call has forked, and this is the child */
        gate_leave();
    }
}

#endif
