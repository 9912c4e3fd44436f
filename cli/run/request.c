/* The part of `run` before the job starts: asking for its lease. */
#include "run/state.h"

#include "cli.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

/* A log should not fill up with news of a long wait. */
#define TERMINAL_NEWS_NS SECOND
#define LOG_NEWS_NS MINUTE
/* A job ceases to count as load with no event. */
#define BATCH_POLL_NS (500 * MILLISECOND)

/* What a job with no size gets where it cannot be swapped. */
#define UNSWAPPED_FLOOR "1M"
#define UNSWAPPED_CEILING "100%"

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

/* Its processes choose their own cards, each perhaps another. So it gets all, with the one that it
 * is about to use first. */
static vrl_status select_all_cards(run *self)
{
    device_list *all = &self->devices;
    vrl_status status = device_list_cards(all);
    size_t first = 0;
    if (status == VRL_OK)
        status = device_list_find_card(all, self->attached_uuid, &first);
    if (status != VRL_OK)
        return status;
    vrl_device *used = all->items[first];
    all->items[first] = all->items[0];
    all->items[0] = used;
    /* Only a lease that takes turns can leave cards alone. */
    while (all->count > (used->is_unified ? 1 : MAX_CARDS))
        vrl_device_close(all->items[--all->count]);
    self->options.cards = (unsigned)all->count;
    return VRL_OK;
}

vrl_status run_prepare(run *self)
{
    /* The driver may start threads, and they must not take the signals meant for the job. */
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &self->launch.signal_mask);
    vrl_status status = self->attached_pid
                            ? select_all_cards(self)
                            : device_select(self->options.selector, false, &self->devices);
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
    if (first->is_unified && self->options.is_parkable && !self->submitted)
        say("this card's memory is the host's own, so parking frees nothing; the job will not "
            "park");

    vrl_ledger_options options = {.struct_size = sizeof options,
                                  .lease_ns = self->options.lease_ns};
    status = ledger_open_devices(self->devices.items, self->devices.count, &options, &self->ledger);
    self->launch.command = self->options.command;
    if (self->attached_pid) {
        self->launch.is_capped = true; /* it has its preload */
        return status;
    }
    return status == VRL_OK ? launch_prepare(&self->launch, !first->is_host,
                                             self->options.is_parkable && !first->is_unified)
                            : status;
}

static bool tell_progress(void *context, const vrl_wait_progress *progress)
{
    run *self = context;
    if (self->submitted)
        return !submission_take_orders(self->submitted);
    if (self->attached_pid)
        return true;
    if (self->entry.was_locked_out)
        history_entry_write(&self->entry, self->progress);
    if (self->told_place == 0) {
        /* A typo should not come to light only after hours in the queue. */
        self->command_fault = launch_check_command(&self->launch);
        if (self->command_fault)
            return false;
        /* Whoever reads the id may ask the history for it. */
        self->entry.job.id = progress->id;
        history_entry_write(&self->entry, self->progress);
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

static vrl_status make_request(run *self, lease_options *out)
{
    const run_options *options = &self->options;
    *out = (lease_options){.request = {.task = options->task,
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
    if (out->need == 0)
        out->need = device_selector_is_any(options->selector) ? 1 : self->ledger->count;
    vrl_status status = VRL_OK;
    if (self->takes_turns)
        out->clock = make_clock(self);
    for (unsigned i = 0; i < self->ledger->count && status == VRL_OK && *options->vram; i++)
        status = vrl_size_parse(options->vram, self->ledger->cards[i].capacity_bytes,
                                &out->min_bytes[i]);
    return status == VRL_OK && *options->ceiling ? read_range(self, out) : status;
}

vrl_status run_check_request(run *self)
{
    lease_options asked;
    vrl_status status = make_request(self, &asked);
    return status == VRL_OK ? ledger_check_request(self->ledger, &asked) : status;
}

/* For after a batch job has been turned away. It has no record, so the history says why it waits.
 */
static vrl_status sleep_before_retry(run *self, wakeup *alarm)
{
    uint64_t timeout_ns = self->options.waits ? self->options.timeout_ns : 0;
    uint64_t left_ns =
        sub_or_zero(add_or_max(self->submitted->ready_ns, timeout_ns), clock_now_ns());
    if (left_ns == 0)
        return FAIL(VRL_E_TIMEOUT, "no room came in time: %s", vrl_error_message());
    if (self->entry.was_locked_out || strcmp(self->progress->reason, vrl_error_message()) != 0) {
        text_copy(self->progress->reason, sizeof self->progress->reason, vrl_error_message());
        history_entry_write(&self->entry, self->progress);
    }
    if (wakeup_watch_folder(alarm) != WAKEUP_JUST_SET)
        wakeup_sleep(alarm, -1, min_u64(left_ns, BATCH_POLL_NS));
    return VRL_OK;
}

/* An order ends a wait in the ledger. After a new priority it asks again, with the same arrival. */
static vrl_status reserve_as_submitted(run *self, lease_options *asked, vrl_lease_id *out_id)
{
    submission *job = self->submitted;
    bool is_batch = asked->lease_flags & LEASE_BATCH;
    asked->id = job->id;
    asked->arrival_ns = is_batch ? clock_now_ns() : job->ready_ns;
    wakeup alarm = wakeup_make(self->ledger);
    vrl_status status = VRL_OK;
    for (bool must_ask = true; must_ask && !job->is_cancelled;) {
        asked->request.priority = job->priority;
        status = ledger_reserve(self->ledger, asked, out_id);
        if (status == VRL_E_BUSY && is_batch)
            must_ask = (status = sleep_before_retry(self, &alarm)) == VRL_OK;
        else
            must_ask = status == VRL_E_CANCELLED && job->priority != asked->request.priority;
        submission_take_orders(job);
    }
    wakeup_free(&alarm);
    submission_leave_queue(job);
    lease_file *lease = lease_find(self->ledger, job->id);
    if (lease && job->is_cancelled)
        lease_leave(self->ledger, lease);
    else if (lease && job->priority != asked->request.priority)
        record_write_priority(lease->fd, job->priority);
    return job->is_cancelled ? VRL_E_CANCELLED : status;
}

vrl_status run_take_lease(run *self, vrl_lease_id *out_id)
{
    lease_options asked;
    vrl_status status = make_request(self, &asked);
    if (status != VRL_OK)
        return status;
    /* A service never ends, so the batch jobs after it in rank would never run. */
    bool is_batch = self->submitted && self->has_no_size && !self->options.is_service;
    asked.lease_flags |= is_batch ? LEASE_BATCH : 0U;
    asked.lease_flags |= self->attached_pid && asked.need > 1 ? LEASE_ON_DEMAND : 0U;
    if (is_batch || (self->takes_turns && asked.need < self->ledger->count))
        asked.estimate_bytes = history_entry_estimate_bytes(&self->entry);
    return self->submitted ? reserve_as_submitted(self, &asked, out_id)
                           : ledger_reserve(self->ledger, &asked, out_id);
}

int run_explain_refusal(const run *self, vrl_status status)
{
    const vrl_shortfall *figures = vrl_error_shortfall();
    if (!figures || !figures->can_never_fit)
        return figures || status == VRL_E_TIMEOUT ? EXIT_NO_ROOM : EXIT_RUN_FAILED;
    if (figures->obstacle == VRL_OBSTACLE_CAPACITY && !self->ledger->cards[0].parent_id)
        error_set(
            "%s. Ask for less, take the whole card with --vram all, or raise reserve_factor in "
            "/etc/vramlet.conf",
            vrl_error_message());
    return EXIT_RUN_FAILED;
}
