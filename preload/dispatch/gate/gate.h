/* Holds the program's driver calls back while its memory is being swapped, or is on the host. */
#ifndef VRL_PARK_GATE_H
#define VRL_PARK_GATE_H

#include "device/cuda/api.h"

#include <stdbool.h>

typedef enum gate_state {
    GATE_NEW, /* the supervisor has not been asked yet */
    GATE_OPEN,
    GATE_STEPPING, /* calls pass only by gate_step(), and work may be in flight */
    GATE_SHUT,
    GATE_PARKED
} gate_state;

typedef enum call_kind {
    CALL_QUERY,   /* it touches no memory and adds no work, so it always passes */
    CALL_RELEASE, /* it passes while parked, so that a program can end without waking */
    CALL_WORK
} call_kind;

/* Around each call but a query. */
void gate_enter(call_kind kind);
void gate_enter_for_stream(call_kind kind, cu_stream stream); /* NULL: it has none */
void gate_leave(void);

/* Its calls no longer count as the program's work. */
void gate_ignore_this_thread(void);

static inline bool gate_holds_all(gate_state state)
{
    return state == GATE_STEPPING || state == GATE_SHUT;
}

/* The rest is for the control thread. */

/* Call once. It has an effect only where the kernel has membarrier. */
void gate_enable_fast_path(void);

gate_state gate_read(void);
void gate_set(gate_state next);

/* In GATE_STEPPING or GATE_SHUT: lets each waiting call through whose stream is idle, or that has
 * waited for `after_ns`. True if any has passed, and then the state is GATE_STEPPING. */
bool gate_step(uint64_t after_ns);

/* In those two states: false if some call is still under way at the deadline. */
bool gate_drain(uint64_t deadline_ns);

/* Whether there has been work since the last time that this was asked. Waiting for room is work,
 * and so is a call or a wait for the card that goes on and on. */
bool gate_take_work(void);
/* Whether a call waits, at the gate or for room. */
bool gate_is_blocking(void);
bool gate_is_waiting_for_room(void);

void gate_reset_in_child(void);

#endif
