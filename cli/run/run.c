/* vramlet run: take a lease, start the job under it, and end as the job did. */
#include "cli.h"
#include "run/launch.h"
#include "run/options.h"
#include "run/relay.h"
#include "run/supervise.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "device/host/cgroup.h"
#include "device/host/system.h"
#include "ledger/internal.h"

#include <inttypes.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* A log should not fill up with news of a long wait. */
#define TERMINAL_NEWS_NS SECOND
#define LOG_NEWS_NS MINUTE

/* What a job with no size gets where it cannot be swapped. */
#define UNSWAPPED_FLOOR "1M"
#define UNSWAPPED_CEILING "100%"

typedef struct run {
    run_options options;
    launch launch;
    device_list devices;
    vrl_ledger *ledger;
    bool is_on_terminal;
    bool has_no_size;
    bool takes_turns;

    int command_fault;   /* an exit code */
    uint64_t told_place; /* 0 if it did not have to wait */
    uint64_t told_ns;
    char told_summary[EXPLANATION_BYTES];

    int fatal_signal;
} run;

/* Inside a parkable job it is swapped with that one. */
static void settle_no_size(run *self)
{
    run_options *options = &self->options;
    self->takes_turns = !self->launch.is_in_parkable_job;
    for (size_t i = 0; i < self->devices.count; i++)
        self->takes_turns &=
            !self->devices.items[i]->is_host && !self->devices.items[i]->is_unified;
    options->is_parkable = self->takes_turns;
    if (self->takes_turns)
        return;
    options->idle_ns = 0;
    text_copy(options->vram, sizeof options->vram, UNSWAPPED_FLOOR);
    text_copy(options->ceiling, sizeof options->ceiling, UNSWAPPED_CEILING);
}

static vrl_status prepare(run *self)
{
    /* The driver may start threads, and they must not take the signals meant for the job. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &self->launch.signal_mask);
    vrl_status status = device_select(self->options.selector, false, &self->devices);
    sigprocmask(SIG_SETMASK, &self->launch.signal_mask, NULL);
    if (status != VRL_OK)
        return status;
    if (self->options.cards > self->devices.count)
        return FAIL(VRL_E_INVALID, "--gpus asks for %u cards, but there %s only %zu to choose from",
                    self->options.cards, self->devices.count == 1 ? "is" : "are",
                    self->devices.count);

    const vrl_device *first = self->devices.items[0];
    if (first->is_host && *self->options.vram &&
        (self->options.is_parkable || *self->options.ceiling))
        return FAIL(VRL_E_UNSUPPORTED, "%s needs a card: jobs on the host device have no cap",
                    self->options.is_parkable ? "parking" : "a range");
    status = launch_find_enclosing(&self->launch);
    if (status != VRL_OK)
        return status;
    self->has_no_size = !*self->options.vram;
    if (self->has_no_size)
        settle_no_size(self);
    if (first->is_unified && self->options.is_parkable)
        say("this card's memory is the host's own, so parking frees nothing; the job will not "
            "park");

    vrl_ledger_options options = {.struct_size = sizeof options,
                                  .lease_ns = self->options.lease_ns};
    status = ledger_open_devices(self->devices.items, self->devices.count, &options, &self->ledger);
    self->launch.command = self->options.command;
    return status == VRL_OK ? launch_prepare(&self->launch, !first->is_host,
                                             self->options.is_parkable && !first->is_unified)
                            : status;
}

static bool tell_progress(void *context, const vrl_wait_progress *progress)
{
    run *self = context;
    if (self->told_place == 0) {
        /* A typo should not come to light only after hours in the queue. */
        self->command_fault = launch_check_command(&self->launch);
        if (self->command_fault)
            return false;
    } else if (progress->waited_ns - self->told_ns <
                   (self->is_on_terminal ? TERMINAL_NEWS_NS : LOG_NEWS_NS) ||
               (progress->place == self->told_place &&
                (progress->shortfall->obstacle == VRL_OBSTACLE_OUTSIDE ||
                 strcmp(progress->summary, self->told_summary) == 0))) {
        return true;
    }
    say("waiting as %" PRIu64 ", place %" PRIu64 " in the queue: %s", progress->id, progress->place,
        progress->summary);
    self->told_place = progress->place;
    self->told_ns = progress->waited_ns;
    text_copy(self->told_summary, sizeof self->told_summary, progress->summary);
    return true;
}

/* It is the same on every card, so a share is of the smallest. */
static vrl_status read_range(const run *self, lease_options *asked)
{
    uint64_t capacity_bytes = VRL_MAX_BYTES;
    for (unsigned i = 0; i < self->ledger->count; i++)
        capacity_bytes = min_u64(capacity_bytes, self->ledger->cards[i].capacity_bytes);
    vrl_status status =
        vrl_size_parse(self->options.ceiling, capacity_bytes, &asked->request.ceiling_bytes);
    for (unsigned i = 0; i < self->ledger->count && status == VRL_OK; i++)
        status = vrl_size_parse(self->options.vram, capacity_bytes, &asked->min_bytes[i]);
    return status;
}

/* By the slowest of its cards. */
static turn_clock make_clock(const run *self)
{
    turn_clock slowest = {0};
    for (size_t i = 0; i < self->devices.count; i++) {
        vrl_device *card = self->devices.items[i];
        turn_clock each =
            turn_clock_make(self->ledger->cards[i].capacity_bytes,
                            card->ops->link_bytes_per_second(card), self->ledger->settings.turn_ns);
        slowest = each.switch_ns > slowest.switch_ns ? each : slowest;
    }
    return slowest;
}

static gives_way way_of(const run *self)
{
    if (self->takes_turns)
        return GIVES_WAY_IN_TURNS;
    return self->options.idle_ns       ? GIVES_WAY_WHEN_IDLE
           : self->options.is_parkable ? GIVES_WAY_BY_SWAPPING
                                       : GIVES_WAY_NEVER;
}

static vrl_status take_lease(run *self, vrl_lease_id *out_id)
{
    const run_options *options = &self->options;
    lease_options asked = {.request = {.task = options->task,
                                       .priority = options->priority,
                                       .flags = options->is_service ? VRL_REQUEST_SERVICE : 0},
                           .has_no_limit = options->takes_all,
                           .gives_way = way_of(self),
                           .need = options->cards,
                           .lease_flags =
                               LEASE_SUPERVISED | (self->launch.is_capped ? LEASE_COUNTED : 0U),
                           .waits = options->waits,
                           .timeout_ns = options->timeout_ns,
                           .hooks = {.on_wait = tell_progress, .context = self}};
    if (asked.need == 0)
        asked.need = device_selector_is_any(options->selector) ? 1 : self->ledger->count;
    vrl_status status = VRL_OK;
    if (self->takes_turns)
        asked.clock = make_clock(self);
    for (unsigned i = 0; i < self->ledger->count && status == VRL_OK && *options->vram; i++)
        status = vrl_size_parse(options->vram, self->ledger->cards[i].capacity_bytes,
                                &asked.min_bytes[i]);
    if (status == VRL_OK && *options->ceiling)
        status = read_range(self, &asked);
    return status == VRL_OK ? ledger_reserve(self->ledger, &asked, out_id) : status;
}

static int say_refusal(const run *self)
{
    const vrl_shortfall *figures = vrl_error_shortfall();
    if (self->command_fault)
        return self->command_fault;
    if (!figures || !figures->can_never_fit)
        return say_error(figures ? EXIT_NO_ROOM : EXIT_RUN_FAILED);
    if (figures->obstacle != VRL_OBSTACLE_CAPACITY || self->ledger->cards[0].parent_id)
        return say_error(EXIT_RUN_FAILED);
    say("%s. Ask for less, take the whole card with --vram all, or raise reserve_factor in "
        "/etc/vramlet.conf",
        vrl_error_message());
    return EXIT_RUN_FAILED;
}

static void say_peak(const run *self, const job_outcome *outcome, uint64_t budget_bytes)
{
    char text[ERROR_MESSAGE_BYTES] = "";
    if (self->launch.is_capped)
        text_append(text, sizeof text, "%s", SIZE_TEXT(outcome->peak_bytes));
    else
        text_append(text, sizeof text, "%s (the RAM of its largest process)",
                    SIZE_TEXT(outcome->peak_resident_bytes));
    if (!self->has_no_size)
        text_append(text, sizeof text, ", of a budget of %s", SIZE_TEXT(budget_bytes));
    if (self->takes_turns || outcome->paused_ns)
        text_append(text, sizeof text, ", and it was paused for %.1f s",
                    (double)outcome->paused_ns / (double)SECOND);
    say("peak use was %s", text);
}

static bool was_ended(const job_outcome *outcome)
{
    return outcome->was_cancelled || outcome->has_overrun || outcome->verdict;
}

/* The kernel's log names the victim, but few users may read that. So this goes by its count. */
static void say_host_kills(const job_outcome *outcome, oom_kills before)
{
    int status = outcome->wait_status;
    if (status == 0 || was_ended(outcome))
        return;
    oom_kills now = system_count_oom_kills();
    uint64_t count = sub_or_zero(now.count, before.count);
    uint64_t usable_bytes;
    if (!count || system_usable_bytes(&usable_bytes) != VRL_OK)
        return;
    const char *bound = usable_bytes == cgroup_read_memory().limit_bytes ? "its cgroup's limit is"
                                                                         : "the machine has";
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL)
        say("the kernel killed the job for lack of host RAM, not VRAM: it had reached %s, and %s "
            "%s",
            SIZE_TEXT(outcome->peak_resident_bytes), bound, SIZE_TEXT(usable_bytes));
    else
        say("while the job ran, the kernel killed %" PRIu64
            " process%s %s for lack of host RAM; %s %s",
            count, count == 1 ? "" : "es", now.is_of_cgroup ? "in its cgroup" : "on this machine",
            bound, SIZE_TEXT(usable_bytes));
}

/* Only for a job that failed by itself, since frameworks recover from most refusals. */
static void say_refused_memory(const lease_file *lease, const job_outcome *outcome)
{
    int status = outcome->wait_status;
    int signal_number = WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status) - 128;
    char text[JOB_NOTE_TEXT_BYTES];
    uint64_t written_ns;
    if (status == 0 || was_ended(outcome) || signal_number == SIGINT || signal_number == SIGTERM ||
        signal_number == SIGHUP || !job_note_read_latest(lease->fd, text, &written_ns))
        return;
    uint64_t age_ns = sub_or_zero(clock_now_ns(), written_ns);
    if (age_ns < MINUTE)
        say("%s", text);
    else
        say("%s; that was %s before it failed", text, DURATION_TEXT(age_ns));
}

static swap_options swap_options_of(const run *self)
{
    const run_options *given = &self->options;
    return (swap_options){.idle_ns = self->takes_turns && !given->idle_ns
                                         ? self->ledger->settings.idle_ns
                                         : given->idle_ns,
                          .timeout_ns = given->waits ? given->timeout_ns : 0};
}

static int run_job(run *self)
{
    vrl_lease_id id;
    pid_t job;
    if (prepare(self) != VRL_OK)
        return say_error(EXIT_RUN_FAILED);
    if (take_lease(self, &id) != VRL_OK)
        return say_refusal(self);
    lease_file *lease = lease_find(self->ledger, id);
    if (self->told_place)
        say("starting after %s in the queue",
            DURATION_TEXT(clock_now_ns() - lease->record->rank.arrival_ns));
    swap_controller *controller = NULL;
    if ((self->options.is_parkable &&
         swap_controller_open(self->ledger, lease, &self->devices, swap_options_of(self),
                              &controller) != VRL_OK) ||
        launch_start(&self->launch, self->ledger, lease, &job) != VRL_OK) {
        swap_controller_close(controller);
        return say_error(EXIT_RUN_FAILED);
    }

    oom_kills kills = system_count_oom_kills(); /* here, where it does not delay the job */
    job_outcome outcome = supervise(self->ledger, lease, &self->devices, job, controller,
                                    self->launch.enclosing.count > 0);
    say_refused_memory(lease, &outcome);
    uint64_t budget_bytes = 0;
    for (unsigned i = 0; i < lease->record->count; i++)
        budget_bytes = max_u64(budget_bytes, card_size_bytes(&lease->record->cards[i]));
    bool lives_on = lease_leave(self->ledger, lease);

    if (outcome.was_cancelled)
        say("%" PRIu64 " was cancelled", id);
    say_host_kills(&outcome, kills);
    if (self->is_on_terminal && lives_on)
        say("processes that the job left behind use the card, and keep lease %" PRIu64, id);
    if (self->is_on_terminal || (self->takes_turns && outcome.peak_bytes))
        say_peak(self, &outcome, budget_bytes);
    if (outcome.verdict == VERDICT_TIMED_OUT)
        return EXIT_NO_ROOM;
    if (outcome.verdict == VERDICT_INTERRUPTED)
        return 128 + (self->fatal_signal = SIGINT);
    if (WIFEXITED(outcome.wait_status))
        return WEXITSTATUS(outcome.wait_status);
    self->fatal_signal = WTERMSIG(outcome.wait_status);
    return 128 + self->fatal_signal;
}

int command_run(int argc, char **argv)
{
    run self = {.is_on_terminal = isatty(STDERR_FILENO)};
    int code;
    if (!run_options_read(argc, argv, &self.options, &code))
        return code;
    code = run_job(&self);
    launch_free(&self.launch);
    vrl_ledger_close(self.ledger);
    device_list_close(&self.devices);
    /* A shell leaves a loop on Ctrl-C only if its child really died of the signal. */
    if (self.fatal_signal) {
        prctl(PR_SET_DUMPABLE, 0); /* a core of ours would replace the job's */
        raise_default(self.fatal_signal);
    }
    return code;
}
