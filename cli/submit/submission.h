/* A submitted job, as its own processes know it.
 *
 * Its keeper sleeps until the jobs that it follows have succeeded, and no earlier one of its queue
 * is waiting. So the ledger sees only the first of a sweep. The keeper then forks a child that does
 * all that `run` does, and itself writes the log and the end. */
#ifndef VRL_CLI_SUBMIT_SUBMISSION_H
#define VRL_CLI_SUBMIT_SUBMISSION_H

#include "history/job_pipe.h"
#include "history/jobs.h"

typedef struct submission {
    const state_folder *folder;
    vrl_lease_id id;
    int life_fd;
    int queue_fd; /* -1 once it has left the queue */
    int32_t priority;
    bool is_cancelled;
    uint64_t ready_ns; /* since when it has waited for nothing but room */
} submission;

/* Reads the orders that have come. True if they changed anything. */
bool submission_take_orders(submission *self);

/* Lets the next job of its queue go on. */
void submission_leave_queue(submission *self);

/* Ends `progress` as cancelled. */
void submission_end_cancelled(job_progress *progress);

#endif
