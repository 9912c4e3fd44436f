/* Puts a job of `vramlet run` in the history. Nothing here fails the job or holds it up for long,
 * even while another process keeps the history locked. */
#ifndef VRL_CLI_RUN_HISTORY_ENTRY_H
#define VRL_CLI_RUN_HISTORY_ENTRY_H

#include "history/jobs.h"
#include "run/options.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct history_entry {
    state_folder folder;
    job_description job; /* its id is 0 until the ledger has given one */
    char directory[PATH_MAX];
    bool is_usable;
    bool is_submitted; /* then the row is there already, and its keeper writes the end */
    bool has_row;
    bool was_locked_out; /* of its last write */
    int life_fd;

    bool has_thread;
    pthread_t thread;
    atomic_bool thread_must_end;
    job_progress in_thread;
} history_entry;

/* Call it before the environment is changed for the job. `submitted_id` is 0 for `run`. */
void history_entry_open(history_entry *self, const run_options *options, vrl_lease_id submitted_id);

/* The last peak of the same command, or 0. */
uint64_t history_entry_estimate_bytes(const history_entry *self);

/* For a job that waits. If `was_locked_out` is set afterwards, call it again later. */
void history_entry_write(history_entry *self, const job_progress *progress);

/* For while the job runs, when a slow disk must not hold up the caller. Every signal must be
 * blocked. */
void history_entry_write_in_thread(history_entry *self, const job_progress *progress);
/* Lets the thread finish the attempt that it has begun. */
void history_entry_end_thread(history_entry *self);

/* If the history stays locked, a process is left behind to write the row when it can. Sets the
 * error's message if it fails. */
vrl_status history_entry_write_end(history_entry *self, const job_progress *progress);

void history_entry_close(history_entry *self);

#endif
