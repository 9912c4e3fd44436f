#include "run/history_entry.h"

#include "history/environment.h"
#include "history/job_pipe.h"
#include "process.h"

#include <stdlib.h>
#include <unistd.h>

/* How long one attempt waits for the lock, where another attempt follows. */
#define ATTEMPT_NS (200 * MILLISECOND)

void history_entry_open(history_entry *self, const run_options *options, vrl_lease_id submitted_id)
{
    self->job = (job_description){.id = submitted_id,
                                  .task = options->task,
                                  .folder = self->directory,
                                  .options = options->given,
                                  .priority = options->priority,
                                  .submit_unix_ns = clock_unix_ns()};
    self->has_row = self->is_submitted = submitted_id != 0;
    self->life_fd = -1;
    if (!getcwd(self->directory, sizeof self->directory))
        *self->directory = '\0';
    self->is_usable =
        state_folder_find(&self->folder) == VRL_OK && environment_save(&self->job.environment) &&
        argz_create(options->command, &self->job.command.bytes, &self->job.command.length) == 0;
}

uint64_t history_entry_estimate_bytes(const history_entry *self)
{
    if (!self->is_usable)
        return 0;
    database db = database_open_within(&self->folder, DATABASE_SHORT_WAIT_NS);
    uint64_t bytes = history_estimate_bytes(&db, self->job.folder, self->job.command);
    (void)database_close(&db);
    return bytes;
}

static vrl_status write_row(history_entry *self, const job_progress *progress, uint64_t wait_ns)
{
    if (!self->is_usable)
        return FAIL(VRL_E_INVALID, "there is no folder for the history; set XDG_STATE_HOME");
    database db = self->is_submitted ? database_open_within(&self->folder, wait_ns)
                                     : database_create(&self->folder, wait_ns);
    if (db.status == VRL_OK && !self->is_submitted && self->life_fd < 0 &&
        !job_state_is_end(progress->state))
        self->life_fd = job_pipe_create(&self->folder, self->job.id, PIPE_OF_LIFE);
    database_begin(&db);
    if (!self->has_row)
        history_insert(&db, &self->job);
    history_update(&db, self->job.id, progress);
    vrl_status status = database_close(&db);
    self->has_row |= status == VRL_OK;
    self->was_locked_out = db.is_locked;
    return status;
}

void history_entry_write(history_entry *self, const job_progress *progress)
{
    (void)write_row(self, progress, ATTEMPT_NS);
}

static void *write_copy(void *argument)
{
    history_entry *self = argument;
    do
        history_entry_write(self, &self->in_thread);
    while (self->was_locked_out && !self->thread_must_end);
    return NULL;
}

void history_entry_write_in_thread(history_entry *self, const job_progress *progress)
{
    self->in_thread = *progress;
    self->has_thread = pthread_create(&self->thread, NULL, write_copy, self) == 0;
}

void history_entry_end_thread(history_entry *self)
{
    self->thread_must_end = true;
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
}

static _Noreturn void write_when_unlocked(history_entry *self, const job_progress *progress)
{
    process_become_keeper();
    (void)process_close_inherited();
    while (write_row(self, progress, DATABASE_WAIT_NS) != VRL_OK && self->was_locked_out)
        clock_sleep(SECOND);
    history_entry_close(self);
    _exit(EXIT_SUCCESS);
}

vrl_status history_entry_write_end(history_entry *self, const job_progress *progress)
{
    history_entry_end_thread(self);
    vrl_status status = write_row(self, progress, DATABASE_SHORT_WAIT_NS);
    pid_t writer = self->was_locked_out ? fork() : -1;
    if (writer < 0)
        return status;
    if (writer == 0)
        write_when_unlocked(self, progress);
    /* The writer keeps the pipe, so that the job is not taken for one that was cut off. */
    if (self->life_fd >= 0)
        close(self->life_fd);
    self->life_fd = -1;
    return VRL_OK;
}

void history_entry_close(history_entry *self)
{
    history_entry_end_thread(self);
    if (self->life_fd >= 0)
        job_pipe_close(&self->folder, self->job.id, PIPE_OF_LIFE, &self->life_fd);
    free(self->job.command.bytes);
    free(self->job.environment.bytes);
}
