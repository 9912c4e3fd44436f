/* Parking, waking and cancelling the chosen job. Each call leaves its message in the view. */
#ifndef VRL_CLI_TOP_ACTIONS_H
#define VRL_CLI_TOP_ACTIONS_H

#include "job_action.h"
#include "top/view.h"

/* Those that are under way. */
typedef struct actions {
    view *view;
    job_action items[MAX_JOB_ACTIONS];
    size_t count;
} actions;

/* It does not ask first, since each undoes the other. */
void actions_park_or_wake(actions *self, job_verb verb);

/* The next key is the answer. */
void actions_ask_to_cancel(actions *self);
void actions_take_answer(actions *self, int key);

/* Once that one's descriptor is readable. If it has ended, the last takes its place. */
void actions_hear_from(actions *self, job_action *action);

#endif
