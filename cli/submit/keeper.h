/* The process that stays with a submitted job from its submission to its end. */
#ifndef VRL_CLI_SUBMIT_KEEPER_H
#define VRL_CLI_SUBMIT_KEEPER_H

#include "run/options.h"
#include "submit/submission.h"

/* Call it once the job's row is in the history, or never will be. `ahead_fd` is as for
 * queue_wait(). */
void keeper_run(submission *job, const run_options *options, int ahead_fd);

#endif
