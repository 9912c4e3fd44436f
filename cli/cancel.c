/* vramlet cancel. The request is left in the lease's own record, which only its owner and root can
 * write, and which reaches into any PID namespace. The PID in a record is never signalled: anyone
 * can write any number there. */
#include "cli.h"
#include "history/job_pipe.h"
#include "live_jobs.h"
#include "process.h"

#include "base/error.h"
#include "base/file.h"
#include "base/units.h"

#include <inttypes.h>
#include <signal.h>
#include <stdlib.h>

#define ANSWER_NS SECOND
/* For a job to go after SIGKILL. */
#define PATIENCE_NS (5 * SECOND)
/* For one that was not in the ledger to write its end, perhaps after a thousand others. */
#define WRITING_NS (30 * SECOND)

static const char usage[] =
    "Usage: vramlet cancel [--grace TIME] ID|NAME...\n"
    "       vramlet cancel [--grace TIME] --all [NAME...]\n"
    "Drops a job that waits, or ends one that runs: SIGTERM to all of its processes, and SIGKILL "
    "10\n"
    "seconds later. It returns when they have ended. Only the owner and root may cancel. vramlet\n"
    "status shows the ids.\n"
    "\n"
    "  --all         all of your own jobs, or all that have one of those names\n"
    "  --grace TIME  how long until SIGKILL, for a job that saves its state on SIGTERM\n";

typedef struct target {
    const struct cancellation *all;
    vrl_lease_id id;
    bool is_in_history; /* as alive */
    bool is_in_ledger;
    int holder_fd; /* -1 unless it holds a lease */
    bool answers;  /* `vramlet run` keeps the lease, and will end the job itself */
    bool has_answered;
    int sent_signal;
} target;

typedef struct cancellation {
    live_jobs jobs;
    bool is_for_all;
    uint64_t grace_ns;
    ARRAY(const char *) names;
    id_list ids;
    int code;
} cancellation;

static vrl_status leave_mail(void *context, open_record *found)
{
    target *self = context;
    if (!found->is_waiter && self->holder_fd >= 0)
        return VRL_OK;
    if (!record_write_grace(found->fd, self->all->grace_ns) ||
        !record_write_mail(found->fd, MAIL_CANCEL))
        return FAIL_ERRNO("cannot write to the record of %" PRIu64, self->id);
    self->is_in_ledger = true;
    if (found->is_waiter) {
        if (!wakeup_waiter(self->all->jobs.ledger_fd, self->id))
            say("%" PRIu64 " will notice within a second", self->id);
    } else {
        self->holder_fd = found->fd;
        found->fd = -1;
        self->answers = found->record->is_damaged || found->record->flags & LEASE_SUPERVISED;
    }
    return VRL_OK;
}

static void signal_lock_holders(const target *self, int signal_number)
{
    struct stat record;
    char id[RECORD_NAME_BYTES];
    pid_list holders = {0};
    if (fstat(self->holder_fd, &record) == 0)
        process_find_lockers(&record, record_side_name(RECORD_HOLDER_PREFIX, self->id, id),
                             &holders);
    process_signal_trees(&holders, signal_number);
    free(holders.items);
}

/* Sends what is due. False once its lease has ended, or never will. */
static bool see_job_out(cancellation *all, target *self, uint64_t waited_ns)
{
    uint64_t kill_ns = all->grace_ns + ANSWER_NS;
    bool is_alive = self->holder_fd >= 0 && record_is_alive(self->holder_fd);
    if (is_alive && waited_ns > kill_ns + PATIENCE_NS) {
        say("%" PRIu64
            " has not ended: its processes are stuck in the kernel, or cannot be reached "
            "from this container",
            self->id);
        all->code = EXIT_FAILURE;
        is_alive = self->is_in_history = false;
    }
    if (!is_alive) {
        private_close(&self->holder_fd);
        return false;
    }
    self->has_answered |= record_read_mail(self->holder_fd) != MAIL_CANCEL;
    bool is_unanswered = !self->answers || (waited_ns > ANSWER_NS && !self->has_answered);
    int due = waited_ns > kill_ns ? SIGKILL : self->sent_signal;
    if (due == 0 && is_unanswered)
        due = SIGTERM;
    if (due != self->sent_signal)
        signal_lock_holders(self, self->sent_signal = due);
    return true;
}

/* So that the history has its end when we return. */
static void await_record_of_end(cancellation *all, const target *self)
{
    if (!self->is_in_history ||
        job_await_end(&all->jobs.history, self->id, self->is_in_ledger ? ANSWER_NS : WRITING_NS) ||
        self->is_in_ledger)
        return;
    say("%" PRIu64 " has not ended: it is stopped, or runs under another VRAMLET_DIR", self->id);
    all->code = EXIT_FAILURE;
}

static void cancel_targets(cancellation *self, target *first, target *end)
{
    /* The last first, and all before any lease ends, so that none starts in another's place. */
    for (target *each = end; each-- > first;) {
        each->is_in_history = self->jobs.has_history && job_is_alive(&self->jobs.history, each->id);
        if (each->is_in_history)
            job_pipe_send(&self->jobs.history, each->id, (job_order){.is_cancel = true});
    }
    for (target *each = end; each-- > first;) {
        vrl_status status =
            live_jobs_each_record(&self->jobs, each->id, "cancel", leave_mail, each);
        if (status == VRL_OK && !each->is_in_ledger && !each->is_in_history && !self->is_for_all)
            status = live_jobs_fail_for_id(each->id);
        if (status != VRL_OK)
            self->code = say_error(EXIT_FAILURE);
    }
    uint64_t began_ns = clock_now_ns();
    for (bool has_more = true; has_more;) {
        has_more = false;
        for (target *each = first; each < end; each++)
            has_more |= see_job_out(self, each, clock_now_ns() - began_ns);
        if (has_more)
            clock_sleep(5 * MILLISECOND);
    }
    for (const target *each = first; each < end; each++)
        await_record_of_end(self, each);
}

static vrl_status find_named(cancellation *self, const char *name)
{
    vrl_lease_id id;
    if (self->is_for_all)
        return live_jobs_find_all(&self->jobs, name, &self->ids);
    vrl_status status = live_jobs_find_one(&self->jobs, name, &id);
    if (status == VRL_E_INVALID)
        error_set("%s, or --all", vrl_error_message());
    return status != VRL_OK || ARRAY_PUSH(&self->ids, id) ? status : FAIL_HOST_OOM();
}

static vrl_status cancel(cancellation *self)
{
    vrl_status status = live_jobs_open(&self->jobs);
    if (status == VRL_OK && self->names.count == 0)
        status = find_named(self, NULL);
    for (size_t i = 0; status == VRL_OK && i < self->names.count; i++)
        if (find_named(self, self->names.items[i]) != VRL_OK)
            self->code = say_error(EXIT_FAILURE);
    target *targets = calloc(self->ids.count + 1, sizeof *targets);
    for (size_t i = 0; targets && i < self->ids.count; i++)
        targets[i] = (target){.all = self, .id = self->ids.items[i], .holder_fd = -1};
    if (status == VRL_OK && !targets)
        status = FAIL_HOST_OOM();
    if (status == VRL_OK)
        cancel_targets(self, targets, targets + self->ids.count);
    free(targets);
    live_jobs_close(&self->jobs);
    return status;
}

/* Returns whether to go on. */
static bool read_arguments(int argc, char **argv, cancellation *self)
{
    static const struct option options[] = {{"all", no_argument, NULL, 'a'},
                                            {"grace", required_argument, NULL, 'g'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    self->code = EXIT_USAGE;
    for (int option; (option = next_option_or_word(argc, argv, options)) != -1;) {
        self->is_for_all |= option == 'a';
        if (option == 'h')
            self->code = print_and_finish(usage);
        if (option == 'h' || option == OPTION_BAD ||
            (option == 'g' && !read_time_option("--grace", 0, DAY, &self->grace_ns)) ||
            (option == OPTION_WORD && !ARRAY_PUSH(&self->names, optarg)))
            return false;
    }
    if (self->names.count == 0 && !self->is_for_all) {
        say("cancel needs an id, a name or --all; vramlet status shows the jobs");
        return false;
    }
    self->code = EXIT_SUCCESS;
    return true;
}

int command_cancel(int argc, char **argv)
{
    cancellation self = {.grace_ns = CANCEL_GRACE_NS};
    if (read_arguments(argc, argv, &self) && cancel(&self) != VRL_OK)
        self.code = say_error(EXIT_FAILURE);
    free(self.names.items);
    free(self.ids.items);
    return self.code;
}
