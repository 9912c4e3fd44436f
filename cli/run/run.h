/* What `submit` and a supervisor with no `run` use of it. */
#ifndef VRL_CLI_RUN_RUN_H
#define VRL_CLI_RUN_RUN_H

#include "run/options.h"
#include "submit/submission.h"

/* 0 if the job could run some day. Else it says why not, and returns the exit code of `run`. */
int run_check(const run_options *options, bool checks_command);

/* Keeps `out` up to date until it has the job's end, which the caller puts in the history. */
void run_submitted(const run_options *options, submission *job, job_progress *out);

/* Supervises the processes of attach/members.h. If it fails, they have not been answered. */
vrl_status run_attached(const run_options *options, pid_t first, const char *uuid);

#endif
