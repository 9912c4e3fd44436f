#include "history/jobs.h"

#include "cli.h"
#include "history/job_pipe.h"
#include "history/log.h"
#include "history/prune.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#define BOOT_ID_BYTES 37
#define BOOT_ID() boot_id((char[BOOT_ID_BYTES]){0})

static const char *boot_id(char out[BOOT_ID_BYTES])
{
    return file_read_text("/proc/sys/kernel/random/boot_id", out, BOOT_ID_BYTES) > 0 ? out : "";
}

static uint64_t command_key(const char *folder, words command)
{
    return hash_bytes(command.bytes, command.length, hash_bytes(folder, strlen(folder), 0));
}

void job_progress_end(job_progress *self, job_state state, int wait_code, const char *format, ...)
{
    self->state = state;
    self->wait_code = wait_code;
    self->end_unix_ns = clock_unix_ns();
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(self->reason, sizeof self->reason, format, arguments);
    va_end(arguments);
}

void history_insert(database *db, const job_description *job)
{
    uint64_t environment = hash_bytes(job->environment.bytes, job->environment.length, 0);
    database_run(db, "INSERT OR IGNORE INTO environments VALUES (?, ?)",
                 SQL_VALUES(SQL_NUMBER(environment), SQL_WORDS(job->environment)));
    /* Ids are random, so once in a million jobs an old one has the same. */
    database_run(db,
                 "REPLACE INTO jobs (id, state, queue, priority, command_key, environment,"
                 " submit_ns, boot, task, folder, options, command)"
                 " VALUES (?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                 SQL_VALUES(SQL_NUMBER(job->id), SQL_NUMBER(job->queue), SQL_NUMBER(job->priority),
                            SQL_NUMBER(command_key(job->folder, job->command)),
                            SQL_NUMBER(environment), SQL_NUMBER(job->submit_unix_ns),
                            SQL_TEXT(BOOT_ID()), SQL_TEXT(job->task), SQL_TEXT(job->folder),
                            SQL_WORDS(job->options), SQL_WORDS(job->command)));
}

void history_update(database *db, vrl_lease_id id, const job_progress *progress)
{
    int status = progress->wait_status;
    bool is_end = job_state_is_end(progress->state);
    bool has_run = progress->has_wait_status;
    uint64_t log_bytes = is_end ? log_stored_bytes(db->folder, id) : 0;
    database_run(db,
                 "UPDATE jobs SET state = ?, start_ns = ?, end_ns = ?, paused_ns = ?,"
                 " exit_code = ?, signal = ?, wait_code = ?, peak_bytes = ?, log_bytes = ?,"
                 " cards = ?, reason = ? WHERE id = ?",
                 SQL_VALUES(SQL_NUMBER(progress->state),
                            SQL_NUMBER_IF(progress->start_unix_ns, progress->start_unix_ns),
                            SQL_NUMBER_IF(progress->end_unix_ns, progress->end_unix_ns),
                            SQL_NUMBER_IF(has_run, progress->paused_ns),
                            SQL_NUMBER_IF(has_run && WIFEXITED(status) && !progress->is_end_unknown,
                                          WEXITSTATUS(status)),
                            SQL_NUMBER_IF(has_run && WIFSIGNALED(status), WTERMSIG(status)),
                            SQL_NUMBER_IF(is_end, progress->wait_code),
                            SQL_NUMBER_IF(has_run, progress->peak_bytes), SQL_NUMBER(log_bytes),
                            SQL_TEXT(progress->cards), SQL_TEXT(progress->reason), SQL_NUMBER(id)));
    if (is_end)
        history_prune_if_due(db, id, log_bytes);
}

vrl_lease_id history_find(database *db, const char *id_or_name)
{
    const sql_value *word = SQL_VALUES(SQL_TEXT(id_or_name));
    int64_t id = database_run(db, "SELECT id FROM jobs WHERE id = ?", word);
    if (!id)
        id = database_run(db, "SELECT id FROM jobs WHERE task = ? ORDER BY number DESC LIMIT 1",
                          word);
    if (!id && (db->status == VRL_OK || db->status == VRL_E_NOT_FOUND))
        db->status = FAIL(VRL_E_NOT_FOUND,
                          "no job of yours has the id or name \"%.64s\"; vramlet history and "
                          "vramlet status show them",
                          id_or_name);
    return (vrl_lease_id)id;
}

/* A run that failed may not have come as far as its peak. */
uint64_t history_estimate_bytes(database *db, const char *folder, words command)
{
    int64_t bytes = database_run(
        db,
        "SELECT peak_bytes FROM jobs WHERE command_key = ? AND peak_bytes > 0"
        " ORDER BY state = ? DESC, number DESC LIMIT 1",
        SQL_VALUES(SQL_NUMBER(command_key(folder, command)), SQL_NUMBER(JOB_SUCCEEDED)));
    return min_u64((uint64_t)bytes, VRL_MAX_BYTES);
}

/* It may have ended since it was read, so the state is checked again. */
static void cut_off(database *db, vrl_lease_id id)
{
    database_run(
        db,
        "UPDATE jobs SET state = ?, wait_code = ?, log_bytes = ?, reason = CASE WHEN boot = ?"
        " THEN 'its vramlet process was killed' ELSE 'the machine was restarted' END"
        " WHERE id = ? AND " SQL_IS_UNFINISHED,
        SQL_VALUES(SQL_NUMBER(JOB_CUT_OFF), SQL_NUMBER(EXIT_RUN_FAILED),
                   SQL_NUMBER(log_stored_bytes(db->folder, id)), SQL_TEXT(BOOT_ID()),
                   SQL_NUMBER(id)));
    job_pipe_close(db->folder, id, PIPE_OF_LIFE, &(int){-1});
    job_pipe_close(db->folder, id, PIPE_OF_QUEUE, &(int){-1});
}

void history_settle(database *db)
{
    ARRAY(vrl_lease_id) gone = {0};
    sqlite3_stmt *row = database_query(db, "SELECT id FROM jobs WHERE " SQL_IS_UNFINISHED, NULL);
    while (database_next(db, row)) {
        vrl_lease_id id = (vrl_lease_id)sqlite3_column_int64(row, 0);
        if (!job_is_alive(db->folder, id) && !ARRAY_PUSH(&gone, id))
            db->status = FAIL_HOST_OOM();
    }
    for (size_t i = 0; i < gone.count; i++)
        cut_off(db, gone.items[i]);
    free(gone.items);
}

const char *job_state_phrase(job_state state)
{
    switch (state) {
    case JOB_SUCCEEDED:
        return "succeeded";
    case JOB_FAILED:
        return "failed";
    case JOB_CANCELLED:
        return "was cancelled";
    case JOB_DROPPED:
        return "was dropped";
    default:
        return "was cut off";
    }
}
