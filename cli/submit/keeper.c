#include "submit/keeper.h"

#include "cli.h"
#include "history/log.h"
#include "process.h"
#include "run/run.h"
#include "submit/queue.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHUNK_BYTES (64 * KIB)

typedef struct keeper {
    submission *job;
    job_progress *progress; /* shared with the child */
    log_writer log;
    int output_fd; /* -1 once all have closed it */
} keeper;

/* Returns how many bytes it has copied. */
static size_t copy_output(keeper *self)
{
    static char chunk[CHUNK_BYTES];
    ssize_t length = read(self->output_fd, chunk, sizeof chunk);
    if (length > 0) {
        log_write(&self->log, chunk, (size_t)length);
        return (size_t)length;
    }
    close(self->output_fd);
    self->output_fd = -1;
    return 0;
}

static void copy_until_exit(keeper *self, pid_t child, int signal_fd)
{
    int wait_status = 0;
    for (bool has_exited = false; !has_exited;) {
        struct pollfd sources[] = {{.fd = self->output_fd, .events = POLLIN},
                                   {.fd = signal_fd, .events = POLLIN}};
        poll(sources, COUNT_OF(sources), -1);
        if (sources[0].revents)
            copy_output(self);
        struct signalfd_siginfo received;
        has_exited = sources[1].revents && read(signal_fd, &received, sizeof received) > 0 &&
                     waitpid(child, &wait_status, WNOHANG) != 0;
    }
    /* Only what is there now, since a process that the job left behind may never stop. */
    int left = 0;
    ioctl(self->output_fd, FIONREAD, &left);
    while (left > 0 && self->output_fd >= 0)
        left -= (int)copy_output(self);
    if (!job_state_is_end(self->progress->state))
        job_progress_end(self->progress, JOB_CUT_OFF, EXIT_RUN_FAILED,
                         "its vramlet process was killed");
}

/* A session of its own, so that a job which signals its whole group does not hit the keeper. */
_Noreturn static void become_run(const keeper *self, const run_options *options, int output_fd)
{
    process_become_keeper();
    prctl(PR_SET_NAME, "vramlet");
    dup2(output_fd, STDOUT_FILENO);
    dup2(output_fd, STDERR_FILENO);
    close(output_fd);
    close(self->output_fd);
    /* Python would hold its output back for hours, and lose it if it were killed. */
    setenv("PYTHONUNBUFFERED", "1", 0);
    run_submitted(options, self->job, self->progress);
    _exit(EXIT_SUCCESS);
}

/* From here on it outlives a SIGTERM for all, as at a shutdown, to record the job's last words. */
static void run_child(keeper *self, const run_options *options)
{
    sigset_t signals;
    sigfillset(&signals);
    sigprocmask(SIG_SETMASK, &signals, NULL);
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    int signal_fd = signalfd(-1, &signals, SFD_CLOEXEC);
    int ends[2] = {-1, -1};
    job_progress *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t child =
        signal_fd >= 0 && shared != MAP_FAILED && pipe2(ends, O_CLOEXEC) == 0 ? fork() : -1;
    if (child < 0) {
        job_progress_end(self->progress, JOB_FAILED, EXIT_RUN_FAILED, "cannot start the job: %s",
                         strerror(errno));
        return;
    }
    self->progress = shared;
    self->output_fd = ends[0];
    if (child == 0)
        become_run(self, options, ends[1]);
    close(ends[1]);
    close(self->job->queue_fd);
    self->job->queue_fd = -1;
    copy_until_exit(self, child, signal_fd);
}

/* Others go by this row, so it is worth waiting for a full disk to get room. */
static void record_end(keeper *self)
{
    for (;; clock_sleep(SECOND)) {
        log_write(&self->log, "", 0); /* in case a loss is yet to be noted */
        database db = database_open(self->job->folder);
        database_begin(&db);
        history_update(&db, self->job->id, self->progress);
        if (database_close(&db) == VRL_OK || !db.may_recover)
            return;
    }
}

void keeper_run(submission *job, const run_options *options, int ahead_fd)
{
    job_progress progress = {0};
    keeper self = {.job = job,
                   .progress = &progress,
                   .log = {.folder = job->folder, .id = job->id},
                   .output_fd = -1};
    if (queue_wait(job, ahead_fd, options->waits ? options->timeout_ns : 0, &progress))
        run_child(&self, options);
    submission_leave_queue(job);
    if (job_state_is_end(self.progress->state))
        record_end(&self);
    job_pipe_close(job->folder, job->id, PIPE_OF_LIFE, &job->life_fd);

    sigset_t fatal;
    sigemptyset(&fatal);
    sigaddset(&fatal, SIGTERM);
    sigprocmask(SIG_UNBLOCK, &fatal, NULL);
    while (self.output_fd >= 0)
        copy_output(&self);
}
