/* Finding jobs that wait or run, for the subcommands that change one. */
#ifndef VRL_CLI_LIVE_JOBS_H
#define VRL_CLI_LIVE_JOBS_H

#include "history/state_folder.h"

#include "ledger/internal.h"

typedef ARRAY(vrl_lease_id) id_list;

/* Where they are: in the ledger, or for submitted ones that wait, only in the user's history. */
typedef struct live_jobs {
    int ledger_fd;
    bool has_history;
    state_folder history;
} live_jobs;

/* Call live_jobs_close() also after a failure. */
vrl_status live_jobs_open(live_jobs *out);
void live_jobs_close(live_jobs *self);

/* Appends the user's own jobs of that name, or with NULL all that are not inside another. */
vrl_status live_jobs_find_all(const live_jobs *self, const char *name, id_list *out);

/* A number is taken for an id, whether or not a job has it. A name must be that of one job of the
 * user's own. */
vrl_status live_jobs_find_one(const live_jobs *self, const char *id_or_name, vrl_lease_id *out_id);

/* A job's record in the ledger, open for writing its orders. */
typedef struct open_record {
    int fd;
    bool is_waiter;
    lease_record *record;
} open_record;

/* Calls `visit` for the job's first request and its lease, as far as they exist, and perhaps twice.
 * It may take the descriptor, by setting it to -1. `verb` is for a refusal. */
vrl_status live_jobs_each_record(const live_jobs *self, vrl_lease_id id, const char *verb,
                                 vrl_status (*visit)(void *context, open_record *found),
                                 void *context);

vrl_status live_jobs_fail_for_id(vrl_lease_id id);

#endif
