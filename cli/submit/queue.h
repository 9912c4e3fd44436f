/* A submitted job's wait for the user's other jobs. It takes no CPU, and writes nothing. */
#ifndef VRL_CLI_SUBMIT_QUEUE_H
#define VRL_CLI_SUBMIT_QUEUE_H

#include "run/options.h"
#include "submit/submission.h"

/* Jobs have the same key, which is never 0, if the ledger would give them the same answer. */
uint64_t queue_key(const run_options *options);

/* `ahead_fd` watches a job that is known to go first, or is -1; it is closed. True when the job may
 * ask for room, or its time for that is up. Else `out` has its end, unless its row has gone. */
bool queue_wait(submission *self, int ahead_fd, uint64_t timeout_ns, job_progress *out);

#endif
