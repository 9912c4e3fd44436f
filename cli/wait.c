/* vramlet wait. */
#include "cli.h"
#include "history/job_pipe.h"
#include "history/jobs.h"
#include "live_jobs.h"

#include <inttypes.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: vramlet wait [--timeout TIME] ID|NAME...\n"
    "       vramlet wait [--timeout TIME] --all\n"
    "Waits for your jobs to end, unless they have. It exits as the first that failed did, with "
    "128\n"
    "more than a signal's number, or with 125 for one that never ran or was cut off.\n"
    "\n"
    "  --all           every submitted job that no wait has reported yet\n"
    "  --timeout TIME  stop waiting after this long, and exit with 124; the jobs go on\n";

typedef struct waiter {
    state_folder folder;
    bool is_for_all;
    uint64_t deadline_ns;
    ARRAY(const char *) names;
    id_list ids;
    int code;
} waiter;

/* A job may submit others and wait for them, but not for itself. */
static void add_unreported(waiter *self, database *db)
{
    const char *own_id = getenv("VRAMLET_LEASE_ID");
    sqlite3_stmt *row = database_query(
        db, "SELECT id FROM jobs WHERE queue AND is_waited_for IS NULL AND id != ? ORDER BY number",
        SQL_VALUES(SQL_TEXT(own_id ? own_id : "")));
    while (database_next(db, row))
        if (!ARRAY_PUSH(&self->ids, (vrl_lease_id)sqlite3_column_int64(row, 0)))
            db->status = FAIL_HOST_OOM();
}

static vrl_status find_jobs(waiter *self)
{
    database db = database_open(&self->folder);
    self->ids.count = 0;
    for (size_t i = 0; i < self->names.count; i++) {
        vrl_lease_id id = history_find(&db, self->names.items[i]);
        if (!id)
            break;
        if (!ARRAY_PUSH(&self->ids, id))
            db.status = FAIL_HOST_OOM();
    }
    if (self->is_for_all)
        add_unreported(self, &db);
    vrl_status status = database_close(&db);
    return self->is_for_all && status == VRL_E_NOT_FOUND ? VRL_OK : status;
}

static void report(waiter *self, vrl_lease_id id, sqlite3_stmt *row)
{
    job_state state = (job_state)sqlite3_column_int(row, 0);
    int code = sqlite3_column_int(row, 1);
    const char *reason = column_text(row, 3);
    self->code = self->code ? self->code : code;
    if (*reason)
        say("%" PRIu64 " (%s) %s: %s", id, column_text(row, 2), job_state_phrase(state), reason);
    else if (state != JOB_SUCCEEDED)
        say("%" PRIu64 " (%s) %s, with code %d", id, column_text(row, 2), job_state_phrase(state),
            code);
}

static vrl_status report_all(waiter *self)
{
    database db = database_open(&self->folder);
    history_settle(&db);
    for (const vrl_lease_id *id = self->ids.items; id < self->ids.items + self->ids.count; id++) {
        sqlite3_stmt *row =
            database_query(&db, "SELECT state, wait_code, task, reason FROM jobs WHERE id = ?",
                           SQL_VALUES(SQL_NUMBER(*id)));
        while (database_next(&db, row))
            report(self, *id, row);
    }
    return database_close(&db);
}

static vrl_status mark_reported(const waiter *self)
{
    database db = database_open(&self->folder);
    database_begin(&db);
    for (size_t i = 0; i < self->ids.count; i++)
        database_run(&db, "UPDATE jobs SET is_waited_for = 1 WHERE id = ?",
                     SQL_VALUES(SQL_NUMBER(self->ids.items[i])));
    return database_close(&db);
}

static vrl_status await_each(const waiter *self)
{
    for (size_t i = 0; i < self->ids.count; i++) {
        vrl_lease_id id = self->ids.items[i];
        if (job_await_end(&self->folder, id, sub_or_zero(self->deadline_ns, clock_now_ns())))
            continue;
        return clock_now_ns() >= self->deadline_ns
                   ? FAIL(VRL_E_TIMEOUT, "%" PRIu64 " has not ended in time", id)
                   : FAIL_ERRNO("cannot watch %" PRIu64, id);
    }
    return VRL_OK;
}

/* With --all it goes on until none is left, since jobs may submit more. On a full disk they cannot
 * be marked, and none can be submitted. */
static vrl_status wait_for_jobs(waiter *self)
{
    vrl_status status = state_folder_find(&self->folder);
    while (status == VRL_OK && (status = find_jobs(self)) == VRL_OK && self->ids.count > 0) {
        status = await_each(self);
        if (status == VRL_OK)
            status = report_all(self);
        if (status != VRL_OK || mark_reported(self) != VRL_OK || !self->is_for_all)
            break;
    }
    return status;
}

/* Returns whether to go on. */
static bool read_arguments(int argc, char **argv, waiter *self)
{
    static const struct option options[] = {{"all", no_argument, NULL, 'a'},
                                            {"timeout", required_argument, NULL, 't'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    uint64_t timeout_ns = VRL_WAIT_FOREVER;
    self->code = EXIT_USAGE;
    for (int option; (option = next_option_or_word(argc, argv, options)) != -1;) {
        self->is_for_all |= option == 'a';
        if (option == 'h')
            self->code = print_and_finish(usage);
        if (option == 'h' || option == OPTION_BAD ||
            (option == 't' && !read_time_option("--timeout", 0, MAX_DURATION_NS, &timeout_ns)) ||
            (option == OPTION_WORD && !ARRAY_PUSH(&self->names, optarg)))
            return false;
    }
    if (self->is_for_all == (self->names.count > 0)) {
        say("wait takes jobs' ids or names, or else --all");
        return false;
    }
    self->deadline_ns = add_or_max(clock_now_ns(), timeout_ns);
    self->code = EXIT_SUCCESS;
    return true;
}

int command_wait(int argc, char **argv)
{
    waiter self = {0};
    vrl_status status = read_arguments(argc, argv, &self) ? wait_for_jobs(&self) : VRL_OK;
    free(self.names.items);
    free(self.ids.items);
    return status == VRL_OK ? self.code
                            : say_error(status == VRL_E_TIMEOUT ? EXIT_NO_ROOM : EXIT_FAILURE);
}
