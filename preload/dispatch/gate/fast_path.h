/* The gate's state, and the way through it that nearly every launch takes. That is inline, since a
 * framework pushes each line of it out of the cache between two launches.
 *
 * A call sets its "inside" flag and then reads the state; the control thread sets the state and
 * then reads the flags. With a fence between the two steps on each side, one always sees the other.
 * But a fence after a launch waits for its writes to the card. So each thread has a flag of its own
 * and no fence, and the control thread has the kernel run one on every CPU. */
#ifndef VRL_GATE_FAST_PATH_H
#define VRL_GATE_FAST_PATH_H

#include "gate.h"

#include <stdatomic.h>

typedef struct inside_flag {
    _Alignas(64) atomic_bool is_inside;
    atomic_bool is_taken;
} inside_flag;

typedef struct gate_shared {
    _Alignas(8) _Atomic gate_state state;
    atomic_bool has_worked;
} gate_shared;

typedef struct gate_thread {
    /* A call from within a call, as from a profiler's callback, is inside already. */
    unsigned depth;
    bool has_sought_flag;
    bool is_ignored;
    int cancel_state;  /* from before its wait for room */
    inside_flag *flag; /* NULL: it uses a shared counter */
} gate_thread;

extern gate_shared gate __attribute__((visibility("hidden")));
extern _Thread_local gate_thread this_thread_gate
    __attribute__((visibility("hidden"), tls_model("initial-exec")));

static inline void flag_set(inside_flag *self, bool is_inside)
{
    atomic_store_explicit(&self->is_inside, is_inside, memory_order_release);
    atomic_signal_fence(memory_order_seq_cst);
}

/* For CALL_WORK. If it returns false, nothing has changed: use gate_enter(). */
static inline bool gate_try_enter_fast(void)
{
    inside_flag *own = this_thread_gate.flag;
    if (!own || this_thread_gate.depth)
        return false;
    this_thread_gate.depth = 1;
    flag_set(own, true);
    if (gate.state == GATE_OPEN && gate.has_worked)
        return true;
    flag_set(own, false);
    this_thread_gate.depth = 0;
    return false;
}

static inline void gate_leave_fast(void)
{
    if (this_thread_gate.flag) {
        this_thread_gate.depth = 0;
        flag_set(this_thread_gate.flag, false);
    } else { /* the call has forked, and this is the child */
        gate_leave();
    }
}

#endif
