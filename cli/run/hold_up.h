/* A job is held up while it has work that vramlet does not let it do. This counts that time, tells
 * the user of it, and gives up where the user has asked for that. */
#ifndef VRL_CLI_RUN_HOLD_UP_H
#define VRL_CLI_RUN_HOLD_UP_H

#include "run/swap_controller.h"

#include <stdatomic.h>

typedef struct hold_up_state {
    bool is_held;
    bool is_ending;    /* room is being made for it, or its memory is on its way back */
    bool wants_memory; /* that it has not had yet: its first context, or an allocation */
    bool is_by_hand;
} hold_up_state;

typedef struct hold_up {
    uint64_t timeout_ns; /* for a wait for memory */
    hold_up_state state;
    uint64_t noted_ns;
    /* Each is 0 if that does not hold. */
    uint64_t stuck_since_ns;
    uint64_t wanting_since_ns;
    uint64_t next_news_ns;
    uint32_t told_causes; /* a bit for each obstacle */

    uint64_t paused_ns;
    uint64_t switching_ns;

    /* Shared with the supervisor's thread. */
    _Atomic uint64_t signalled_ns;   /* when the job was last asked to end, or 0 */
    _Atomic uint64_t interrupted_ns; /* likewise, by Ctrl-C */
    _Atomic swap_verdict verdict;
} hold_up;

void hold_up_note(hold_up *self, hold_up_state now);
/* Whether the job should run soon, to act on a signal. */
bool hold_up_is_hurried(const hold_up *self);
/* Says what is due, and sets the verdict. With `is_told` the user knows the cause already. The
 * ledger must be unlocked. */
void hold_up_review(hold_up *self, vrl_ledger *ledger, const lease_rank *job, bool is_told);

#endif
