/* A job's row in the history. */
#ifndef VRL_CLI_HISTORY_JOBS_H
#define VRL_CLI_HISTORY_JOBS_H

#include "history/database.h"

#include "base/error.h"
#include "ledger/internal.h"

/* These values are stored. */
typedef enum job_state {
    JOB_WAITING,
    JOB_RUNNING,
    JOB_SUCCEEDED,
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_DROPPED, /* a job that it was to follow did not succeed */
    JOB_CUT_OFF  /* its process went without a word */
} job_state;

#define SQL_IS_UNFINISHED "state < 2"
/* A job that was cut off has no end. */
#define SQL_LAST_SEEN "coalesce(end_ns, start_ns, submit_ns)"

static inline bool job_state_is_end(job_state state)
{
    return state > JOB_RUNNING;
}

/* What is known from the start. */
typedef struct job_description {
    vrl_lease_id id;
    const char *task;
    const char *folder;
    words command;
    words options; /* those of `run` */
    words environment;
    int32_t priority;
    int64_t submit_unix_ns;
    uint64_t queue; /* the same for submitted jobs that start in order; 0 for `run` */
} job_description;

/* How far it has come. */
typedef struct job_progress {
    job_state state;
    int64_t start_unix_ns; /* or 0 */
    int64_t end_unix_ns;   /* or 0 */
    bool has_wait_status;
    bool is_end_unknown; /* it has run, but that status is made up */
    int wait_status;
    int wait_code; /* what `run` exits with */
    uint64_t peak_bytes;
    uint64_t paused_ns;
    char cards[MAX_CARDS * DEVICE_UUID_BYTES]; /* with commas between */
    char reason[ERROR_MESSAGE_BYTES];          /* why it waits, or why it ended so */
} job_progress;

/* Ends it now, for that reason. */
__attribute__((format(printf, 4, 5))) void job_progress_end(job_progress *self, job_state state,
                                                            int wait_code, const char *format, ...);

void history_insert(database *db, const job_description *job);
void history_update(database *db, vrl_lease_id id, const job_progress *progress);

/* By its id, or else the latest of that name. 0, and the handle fails, if there is none. */
vrl_lease_id history_find(database *db, const char *id_or_name);

/* The last peak of that command in that folder, or 0. */
uint64_t history_estimate_bytes(database *db, const char *folder, words command);

/* Marks the unfinished jobs whose processes have gone as cut off. */
void history_settle(database *db);

/* To follow "it" or an id. */
const char *job_state_phrase(job_state state);

#endif
