/* vramlet priority. */
#include "cli.h"
#include "history/job_pipe.h"
#include "history/jobs.h"
#include "live_jobs.h"

#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>

#define ANSWER_NS (5 * SECOND)

static const char usage[] = "Usage: vramlet priority ID|NAME N\n"
                            "Changes the priority of a job that waits or runs. Higher goes first, "
                            "and the default is 0. Only\n"
                            "the owner and root may change it.\n";

typedef struct change {
    live_jobs jobs;
    vrl_lease_id id;
    int32_t priority;
    /* Of the latest look at the ledger. */
    bool is_in_ledger;
    bool is_pending;
} change;

/* Returns whether it is a submitted job of the user's that has not ended. */
static bool tell_submitted_job(const change *self)
{
    const state_folder *folder = &self->jobs.history;
    if (!self->jobs.has_history || !job_is_alive(folder, self->id))
        return false;
    database db = database_open(folder);
    database_begin(&db);
    bool is_submitted = database_run(&db, "SELECT queue != 0 FROM jobs WHERE id = ?",
                                     SQL_VALUES(SQL_NUMBER(self->id)));
    database_run(&db, "UPDATE jobs SET priority = ? WHERE id = ?",
                 SQL_VALUES(SQL_NUMBER(self->priority), SQL_NUMBER(self->id)));
    if (database_close(&db) != VRL_OK || !is_submitted)
        return false;
    job_pipe_send(folder, self->id, (job_order){.priority = self->priority});
    return true;
}

static vrl_status leave_order(void *context, open_record *found)
{
    change *self = context;
    const lease_record *job = found->record;
    if (!found->is_waiter && !job->is_damaged && !(job->flags & LEASE_SUPERVISED))
        return FAIL(VRL_E_UNSUPPORTED,
                    "%" PRIu64
                    " took its lease by itself, and only vramlet run can change a lease's priority",
                    self->id);
    self->is_in_ledger = true;
    /* An earlier order must not stand, even if the job has yet to act on it. */
    if (!record_write_priority(found->fd, self->priority))
        return FAIL_ERRNO("cannot write to the record of %" PRIu64, self->id);
    self->is_pending |= job->rank.priority != self->priority;
    if (found->is_waiter && self->is_pending)
        wakeup_waiter(self->jobs.ledger_fd, self->id);
    return VRL_OK;
}

/* A waiter may get its lease, and so a new record, before it has read the order. */
static vrl_status change_priority(change *self)
{
    bool is_known = tell_submitted_job(self);
    for (uint64_t began_ns = clock_now_ns();; clock_sleep(10 * MILLISECOND)) {
        self->is_in_ledger = self->is_pending = false;
        vrl_status status =
            live_jobs_each_record(&self->jobs, self->id, "change it", leave_order, self);
        is_known |= self->is_in_ledger;
        if (status != VRL_OK || !self->is_pending)
            return status == VRL_OK && !is_known ? live_jobs_fail_for_id(self->id) : status;
        if (clock_now_ns() - began_ns > ANSWER_NS)
            return FAIL(VRL_E_TIMEOUT,
                        "%" PRIu64
                        " does not answer: it is stopped, its vramlet run has gone, or an "
                        "earlier release started it",
                        self->id);
    }
}

static int carry_out(const char *name, int32_t priority)
{
    settings given;
    change self = {.priority = priority};
    vrl_status status = live_jobs_open(&self.jobs);
    if (status == VRL_OK)
        status = settings_load(&given);
    if (status == VRL_OK)
        status = ledger_check_priority(&given, priority);
    if (status == VRL_OK)
        status = live_jobs_find_one(&self.jobs, name, &self.id);
    if (status == VRL_OK)
        status = change_priority(&self);
    live_jobs_close(&self.jobs);
    return status == VRL_OK ? EXIT_SUCCESS : say_error(EXIT_FAILURE);
}

int command_priority(int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = next_option(argc, argv, options);
    if (option != -1)
        return option == 'h' ? print_and_finish(usage) : EXIT_USAGE;
    int64_t priority;
    if (optind + 2 != argc) {
        say("priority takes a job's id or name, and a number, as in: vramlet priority eval 1");
        return EXIT_USAGE;
    }
    if (integer_parse(argv[optind + 1], -VRL_MAX_PRIORITY, VRL_MAX_PRIORITY, &priority) != VRL_OK)
        return say_error(EXIT_USAGE);
    return carry_out(argv[optind], (int32_t)priority);
}
