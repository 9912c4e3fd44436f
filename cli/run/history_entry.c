#include "run/history_entry.h"

#include "history/environment.h"
#include "history/job_pipe.h"

#include <stdlib.h>
#include <unistd.h>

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

static vrl_status write_row(history_entry *self, const job_progress *progress)
{
    if (!self->is_usable)
        return FAIL(VRL_E_INVALID, "there is no folder for the history; set XDG_STATE_HOME");
    database db =
        self->is_submitted ? database_open(&self->folder) : database_create(&self->folder);
    if (db.status == VRL_OK && !self->is_submitted && self->life_fd < 0 &&
        !job_state_is_end(progress->state))
        self->life_fd = job_pipe_create(&self->folder, self->job.id, PIPE_OF_LIFE);
    database_begin(&db);
    if (!self->has_row)
        history_insert(&db, &self->job);
    history_update(&db, self->job.id, progress);
    vrl_status status = database_close(&db);
    self->has_row |= status == VRL_OK;
    return status;
}

static void await_thread(history_entry *self)
{
    if (self->has_thread)
        pthread_join(self->thread, NULL);
    self->has_thread = false;
}

vrl_status history_entry_write(history_entry *self, const job_progress *progress)
{
    await_thread(self);
    return write_row(self, progress);
}

static void *write_copy(void *argument)
{
    history_entry *self = argument;
    (void)write_row(self, &self->in_thread);
    return NULL;
}

void history_entry_write_in_thread(history_entry *self, const job_progress *progress)
{
    await_thread(self);
    self->in_thread = *progress;
    self->has_thread = pthread_create(&self->thread, NULL, write_copy, self) == 0;
}

void history_entry_close(history_entry *self)
{
    await_thread(self);
    if (self->life_fd >= 0)
        job_pipe_close(&self->folder, self->job.id, PIPE_OF_LIFE, &self->life_fd);
    free(self->job.command.bytes);
    free(self->job.environment.bytes);
}
