/* The timers of a job with no size. Its owner keeps them in the record, and the plan orders such
 * jobs by them.
 *
 * switch   The time to exchange the capacity with the host. It is also a job's minimum stay.
 * turn     How long a job runs before it goes to the end of the rotation.
 * running  It has all of its memory and is not waiting for more. */
#ifndef VRL_LEDGER_POLICY_TURN_CLOCK_H
#define VRL_LEDGER_POLICY_TURN_CLOCK_H

#include "base/clock.h"

#include <stdbool.h>

#define SWITCHES_PER_TURN 20
#define SWITCHES_PER_SERVICE_TURN 2
/* A job that has grown this recently may well grow more. */
#define GROWTH_SETTLING_NS (5 * SECOND)

typedef struct turn_clock {
    uint64_t switch_ns;
    uint64_t turn_ns;
    uint64_t woke_ns;   /* when it first wanted the card, or last woke from idleness; 0 before */
    uint64_t was_idle;  /* 1 in the second case */
    uint64_t ticket_ns; /* its place in the rotation; 0 if it is owed a turn at once */
    uint64_t used_ns;   /* of its turn, before it last stopped running */
    uint64_t running_since_ns; /* or 0 */
    uint64_t grew_ns;          /* when its size last passed its peak */
} turn_clock;

/* `link_bytes_per_second` is each way while both are in use, or 0 if that is unknown. `turn_ns` is
 * the setting, or 0. */
turn_clock turn_clock_make(uint64_t capacity_bytes, uint64_t link_bytes_per_second,
                           uint64_t turn_ns);

/* It has work, for the first time or after idleness. It ranks as a new arrival. */
void turn_clock_wake(turn_clock *self, uint64_t now_ns);
/* Both do nothing if it is so already. */
void turn_clock_run(turn_clock *self, uint64_t now_ns);
void turn_clock_stop(turn_clock *self, bool has_used_turn, uint64_t now_ns);
/* Puts it first among its peers, so that it can act on a signal. */
void turn_clock_hurry(turn_clock *self, uint64_t now_ns);

/* It is running, and has stopped growing. Load control counts the others. */
static inline bool turn_clock_is_settled(const turn_clock *self, uint64_t now_ns)
{
    return self->running_since_ns && now_ns >= self->grew_ns + GROWTH_SETTLING_NS;
}

/* The idle time for a job that has work again, `slept_ns` after it gave way for being idle. It is
 * longer if that was hardly worth a switch. */
uint64_t turn_clock_back_off(const turn_clock *self, uint64_t idle_ns, uint64_t least_idle_ns,
                             uint64_t slept_ns);

#endif
