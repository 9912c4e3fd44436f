/* Runs `vramlet cancel`, `park` or `wake` as a child process. Each can take many seconds, during
 * which `top` and `serve` must go on, and it must finish even if they end first. */
#ifndef VRL_CLI_JOB_ACTION_H
#define VRL_CLI_JOB_ACTION_H

#include "base/error.h"

#include <vramlet/ledger.h>

#include <sys/types.h>

/* The most that run at once for one `top` or `serve`. */
#define MAX_JOB_ACTIONS 16

typedef enum job_verb {
    VERB_CANCEL,
    VERB_PARK,
    VERB_WAKE
} job_verb;

typedef struct job_action {
    job_verb verb;
    vrl_lease_id id;
    pid_t pid;
    int fd;                         /* its output; readable also when it has ended */
    char line[ERROR_MESSAGE_BYTES]; /* the latest of that */
    size_t length;                  /* 0 once the line is whole */
} job_action;

const char *job_verb_name(job_verb verb);

vrl_status job_action_start(job_action *self, job_verb verb, vrl_lease_id id);

/* Once `fd` is readable. False when the command has ended. */
bool job_action_read(job_action *self);

/* What the command said last, which may be empty. */
const char *job_action_news(const job_action *self);

/* After it has ended. On failure, the error message is the command's. */
vrl_status job_action_finish(job_action *self);

#endif
