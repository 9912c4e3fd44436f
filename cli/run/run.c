/* vramlet run: take a lease, start the job under it, and end as the job did. */
#include "run/run.h"

#include "attach/members.h"
#include "cli.h"
#include "run/relay.h"
#include "run/state.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

#include <inttypes.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static swap_options swap_options_of(const run *self)
{
    const run_options *given = &self->options;
    return (swap_options){.idle_ns = self->takes_turns && !given->idle_ns
                                         ? self->ledger->settings.idle_ns
                                         : given->idle_ns,
                          .timeout_ns = given->waits ? given->timeout_ns : 0};
}

/* A submitted job's log is for its own output, and the history has the cause. */
static void end_unstarted(run *self, vrl_status status)
{
    if (self->command_fault) {
        job_progress_end(self->progress, JOB_FAILED, self->command_fault,
                         "its command cannot be run");
        return;
    }
    int code = run_explain_refusal(self, status);
    if (!self->submitted)
        say("%s", vrl_error_message());
    if (status == VRL_E_CANCELLED)
        submission_end_cancelled(self->progress);
    else
        job_progress_end(self->progress, JOB_FAILED, code, "%s", vrl_error_message());
}

static void note_cards(job_progress *progress, const lease_record *own, uint32_t used_cards)
{
    *progress->cards = '\0';
    for (unsigned i = 0; i < own->count; i++)
        if (i == 0 || !(own->flags & LEASE_ON_DEMAND) || used_cards >> i & 1)
            text_append(progress->cards, sizeof progress->cards, "%s%s", i ? "," : "",
                        own->cards[i].uuid);
}

static void record_start(void *context)
{
    run *self = context;
    history_entry_write_in_thread(&self->entry, self->progress);
}

/* A stopped thread would keep the history locked. */
static void finish_record(void *context)
{
    history_entry_end_thread(&((run *)context)->entry);
}

static void note_end(run *self, const job_outcome *outcome)
{
    job_progress *progress = self->progress;
    int status = outcome->wait_status;
    const char *reason = outcome->has_overrun ? "it was ended for taking a neighbour's room" : "";
    self->fatal_signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
    if (outcome->verdict == VERDICT_INTERRUPTED)
        self->fatal_signal = SIGINT;
    progress->wait_code = self->fatal_signal ? 128 + self->fatal_signal : WEXITSTATUS(status);
    if (outcome->verdict == VERDICT_TIMED_OUT) {
        self->fatal_signal = 0;
        progress->wait_code = EXIT_NO_ROOM;
        reason = "it was ended, since no room came in time";
    }
    if (outcome->is_end_unknown && !*reason && !*progress->reason && !outcome->was_cancelled)
        reason = "it gave no exit code, as when a signal kills it";
    text_append(progress->reason, sizeof progress->reason, "%s", reason);
    progress->end_unix_ns = clock_unix_ns();
    progress->has_wait_status = true;
    progress->is_end_unknown = outcome->is_end_unknown;
    progress->wait_status = status;
    progress->paused_ns = outcome->paused_ns;
    progress->peak_bytes =
        self->launch.is_capped ? outcome->peak_bytes : outcome->peak_resident_bytes;
    progress->state = outcome->was_cancelled                        ? JOB_CANCELLED
                      : progress->wait_code || outcome->has_overrun ? JOB_FAILED
                                                                    : JOB_SUCCEEDED;
}

static void see_job_through(run *self, lease_file *lease, pid_t job, swap_controller *controller)
{
    vrl_lease_id id = lease->record->rank.id;
    *self->progress = (job_progress){.state = JOB_RUNNING, .start_unix_ns = clock_unix_ns()};
    note_cards(self->progress, lease->record, 0);
    oom_kills kills = system_count_oom_kills(); /* here, where it does not delay the job */
    job_outcome outcome = supervise(&(supervision){.ledger = self->ledger,
                                                   .lease = lease,
                                                   .devices = &self->devices,
                                                   .job = job,
                                                   .controller = controller,
                                                   .is_nested = self->launch.enclosing.count > 0,
                                                   .on_first_tick = record_start,
                                                   .before_stop = finish_record,
                                                   .context = self});
    note_cards(self->progress, lease->record, outcome.used_cards);
    say_refused_memory(lease, &outcome, self->progress->reason);
    uint64_t budget_bytes = 0;
    for (unsigned i = 0; i < lease->record->count; i++)
        budget_bytes = max_u64(budget_bytes, card_size_bytes(&lease->record->cards[i]));
    bool lives_on = lease_leave(self->ledger, lease);

    if (outcome.was_cancelled)
        say("%" PRIu64 " was cancelled", id);
    say_host_kills(&outcome, kills, self->progress->reason);
    if (self->is_on_terminal && lives_on)
        say("processes that the job left behind use the card, and keep lease %" PRIu64, id);
    if (self->is_on_terminal || (self->takes_turns && outcome.peak_bytes && !self->submitted))
        say_peak(self, &outcome, budget_bytes);
    note_end(self, &outcome);
}

static vrl_status welcome_members(run *self, lease_file *lease)
{
    char *job;
    lease->record->pid = (uint64_t)self->attached_pid;
    (void)lease_file_store(lease); /* the first tick tries again */
    vrl_status status = launch_describe_job(&self->launch, self->ledger, lease->record, &job);
    if (status == VRL_OK)
        members_welcome(job);
    return status;
}

static vrl_status start_job(run *self)
{
    vrl_lease_id id = 0;
    vrl_status status = run_prepare(self);
    if (status == VRL_OK)
        status = run_take_lease(self, &id);
    if (status != VRL_OK)
        return status;
    self->entry.job.id = id;
    lease_file *lease = lease_find(self->ledger, id);
    if (self->told_place)
        say("starting after %s in the queue",
            DURATION_TEXT(clock_now_ns() - lease->record->rank.arrival_ns));
    swap_controller *controller = NULL;
    pid_t job = 0;
    if (self->options.is_parkable)
        status = swap_controller_open(self->ledger, lease, &self->devices, swap_options_of(self),
                                      &controller);
    if (status == VRL_OK)
        status = self->attached_pid ? welcome_members(self, lease)
                                    : launch_start(&self->launch, self->ledger, lease, &job);
    if (status == VRL_OK)
        see_job_through(self, lease, job, controller);
    else
        swap_controller_close(controller);
    return status;
}

static void close_run(run *self)
{
    launch_free(&self->launch);
    vrl_ledger_close(self->ledger);
    device_list_close(&self->devices);
}

/* A request that was turned down at once is a mistake to correct, and no job for the history. */
static vrl_status run_job(run *self)
{
    history_entry_open(&self->entry, &self->options, self->submitted ? self->submitted->id : 0);
    vrl_status status = start_job(self);
    if (status != VRL_OK)
        end_unstarted(self, status);
    close_run(self);
    if (!self->submitted && self->entry.job.id &&
        history_entry_write_end(&self->entry, self->progress) != VRL_OK && self->is_on_terminal)
        say("the job is not in the history: %s", vrl_error_message());
    history_entry_close(&self->entry);
    return status;
}

int run_check(const run_options *options, bool checks_command)
{
    run self = {.options = *options};
    vrl_status status = run_prepare(&self);
    if (status == VRL_OK)
        status = run_check_request(&self);
    int code = status != VRL_OK ? say_error(run_explain_refusal(&self, status))
               : checks_command ? launch_check_command(&self.launch)
                                : 0;
    close_run(&self);
    return code;
}

void run_submitted(const run_options *options, submission *job, job_progress *out)
{
    (void)run_job(&(run){.options = *options, .submitted = job, .progress = out});
}

vrl_status run_attached(const run_options *options, pid_t first, const char *uuid)
{
    job_progress progress = {0};
    vrl_status status = run_job(&(run){
        .options = *options, .attached_pid = first, .attached_uuid = uuid, .progress = &progress});
    return status == VRL_OK ? VRL_OK : FAIL(status, "%s", progress.reason);
}

int command_run(int argc, char **argv)
{
    job_progress progress = {0};
    run self = {.is_on_terminal = isatty(STDERR_FILENO), .progress = &progress};
    if (run_options_read(argc, argv, &self.options, &progress.wait_code))
        (void)run_job(&self);
    run_options_free(&self.options);
    /* A shell leaves a loop on Ctrl-C only if its child really died of the signal. */
    if (self.fatal_signal) {
        prctl(PR_SET_DUMPABLE, 0); /* a core of ours would replace the job's */
        raise_default(self.fatal_signal);
    }
    return progress.wait_code;
}
