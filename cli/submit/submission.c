#include "submit/submission.h"

#include "cli.h"

#include <unistd.h>

bool submission_take_orders(submission *self)
{
    int32_t before = self->priority;
    for (job_order order; job_pipe_receive(self->life_fd, &order);) {
        self->is_cancelled |= order.is_cancel;
        self->priority = order.is_cancel ? self->priority : order.priority;
    }
    /* Those that wait for it must look again. They would miss a pipe that was only reopened. */
    if (self->priority != before && self->queue_fd >= 0) {
        int old_fd = self->queue_fd;
        job_pipe_close(self->folder, self->id, PIPE_OF_QUEUE, &(int){-1});
        self->queue_fd = job_pipe_create(self->folder, self->id, PIPE_OF_QUEUE);
        close(old_fd);
    }
    return self->is_cancelled || self->priority != before;
}

void submission_leave_queue(submission *self)
{
    job_pipe_close(self->folder, self->id, PIPE_OF_QUEUE, &self->queue_fd);
}

void submission_end_cancelled(job_progress *progress)
{
    job_progress_end(progress, JOB_CANCELLED, EXIT_RUN_FAILED, "it was cancelled while it waited");
}
