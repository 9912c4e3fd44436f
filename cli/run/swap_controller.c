#include "run/swap_steps.h"

#include "cli.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/internal.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#define TICK_NS (100 * MILLISECOND)
#define RETRY_NS (250 * MILLISECOND)
/* A dead job's memory shows as outside use while it is on its way back. That parks nobody. */
#define OUTSIDE_PATIENCE_NS (2 * SECOND)
/* A job whose memory would not come back stays out of the queue for this long. */
#define REQUEUE_NS (5 * SECOND)
/* A wait with no end in sight is told after this, when others have stopped moving. */
#define QUIET_WAIT_NS (3 * SECOND)

static void answer(swap_controller *self, control_kind question, const char *verb, bool has_moved)
{
    char text[CONTROL_TEXT_BYTES] = "";
    text_append(text, sizeof text, "%s", verb);
    if (has_moved)
        text_append(text, sizeof text, " in %.0f ms",
                    (double)(clock_now_ns() - self->moving_since_ns) / (double)MILLISECOND);
    if (question == CONTROL_ASK_PARK) {
        char details[CONTROL_TEXT_BYTES];
        parking_describe(self, details);
        text_append(text, sizeof text, ": %s", details);
    }
    clients_answer(&self->clients, question, VRL_HINDRANCE_NONE, text);
}

/* Returns its hindrance. The caller publishes. */
static vrl_hindrance try_to_park(swap_controller *self, const uint64_t *target_bytes,
                                 bool must_be_idle)
{
    vrl_hindrance before = self->hindrance;
    if (must_be_idle && !self->turns.slept_since_ns)
        self->turns.slept_since_ns = clock_now_ns();
    vrl_hindrance hindrance = parking_park(self, target_bytes, must_be_idle);
    if (hindrance == VRL_HINDRANCE_BUSY && must_be_idle && self->state == LEASE_RESIDENT &&
        !parking_idle_since_ns(self))
        return hindrance; /* it was not idle after all */
    if (hindrance && !target_bytes)
        clients_answer(&self->clients, CONTROL_ASK_PARK, hindrance, vrl_error_message());
    else if (hindrance && hindrance != before && !self->clients.must_stop)
        say("the job's room is needed, but it cannot park: %s", vrl_error_message());
    self->hindrance = hindrance;
    self->hindered_ns = clock_now_ns();
    return hindrance;
}

/* False if there was none to ask for. */
static bool drop_caches(swap_controller *self)
{
    if (!cache_drops_order(&self->drops, &self->clients, self->ledger, self->lease))
        return false;
    self->must_look = true;
    parking_publish(self, true);
    return true;
}

static void park_by_hand(swap_controller *self)
{
    bool moves = self->state == LEASE_RESIDENT || self->is_moving || parking_has_remainder(self);
    /* Only the earlier orders to wake: one that comes while the job parks must stand. */
    clients_answer(&self->clients, CONTROL_ASK_WAKE, VRL_HINDRANCE_BUSY,
                   "it was parked again by hand");
    if (self->state == LEASE_RESIDENT && !self->is_waking) {
        parking_publish(self, false); /* it may have filled a cache since the last tick */
        (void)drop_caches(self);
    }
    if (moves && try_to_park(self, NULL, false))
        return;
    promise_request_end(&self->wake);
    self->state = LEASE_SWAPPED_BY_HAND;
    self->must_wake = false;
    self->place_ns = 0;
    parking_publish(self, true);
    answer(self, CONTROL_ASK_PARK, moves ? "parked" : "is parked", moves);
}

/* Whether it is time to look at the ledger again. */
static bool take_look(swap_controller *self, bool is_forced)
{
    if (!is_forced && !self->must_look && !folder_watch_is_due(&self->watch))
        return false;
    folder_watch_rearm(&self->watch, self->ledger->folder);
    self->watch.looks++;
    self->must_look = false;
    return true;
}

static bool differ(uint64_t a, uint64_t b)
{
    return max_u64(a, b) - min_u64(a, b) > EXCESS_TOLERANCE_BYTES;
}

/* Only the lowest reading of a period has lasted for all of it. */
static void note_outside_use(lasting_use *self, uint64_t bytes, uint64_t now_ns)
{
    self->lowest_bytes = min_u64(self->lowest_bytes, bytes);
    if (self->differs_ns && now_ns - self->differs_ns >= OUTSIDE_PATIENCE_NS)
        *self = (lasting_use){.bytes = self->lowest_bytes};
    if (!differ(bytes, self->bytes))
        *self = (lasting_use){.bytes = bytes};
    else if (!self->differs_ns)
        *self = (lasting_use){self->bytes, now_ns, bytes};
}

/* Each reading of outside use counts only as far as it has lasted. */
static void drop_passing_outside_use(swap_controller *self, ledger_reading *view)
{
    for (unsigned i = 0; i < view->outside_count; i++) {
        uint64_t *bytes = &view->outside[i].bytes;
        if (*bytes == OUTSIDE_UNKNOWN)
            continue;
        note_outside_use(&self->outside[i], *bytes, view->scan.now_ns);
        *bytes = min_u64(*bytes, self->outside[i].bytes);
    }
}

/* Outside use may also be why a waiter cannot start, so the plan must ask for the room with all of
 * it too. */
static bool is_room_needed(swap_controller *self)
{
    holder_plan *planned = &self->planned;
    ledger_reading view = reading_make(self->ledger);
    bool is_read = reading_take(&view, SCAN_RECORDS) == VRL_OK;
    bool is_asked = is_read && reading_plan_holder(&view, &self->rank, planned) == VRL_OK &&
                    (planned->must_swap || planned->must_drop);
    bool is_needed = is_asked && planned->must_swap;
    drop_passing_outside_use(self, &view);
    if (is_asked)
        is_needed &=
            reading_plan_holder(&view, &self->rank, planned) == VRL_OK && planned->must_swap;
    if (is_read && self->takes_turns)
        turn_keeper_weigh_host(&self->turns, &view, self->lease->record);
    reading_free(&view);
    return is_needed;
}

/* A job that yields while it is busy keeps its place, and queues again at once. So does one that
 * has failed half-way. */
static void park_if_needed(swap_controller *self, bool was_idle)
{
    bool is_idle = parking_idle_since_ns(self);
    if (is_idle != was_idle)
        parking_publish(self, false);
    if (!take_look(self, is_idle != was_idle))
        return;
    bool is_needed = is_room_needed(self);
    /* After a drop it looks again, since it may no longer have to move. */
    if ((is_needed || self->planned.must_drop) && drop_caches(self))
        return;
    if (!is_needed || self->planned.awaits_caches)
        return;
    self->must_wake = false;
    bool has_failed = try_to_park(self, self->planned.target_bytes, is_idle);
    if (self->state == LEASE_RESIDENT)
        return;
    self->must_wake = !is_idle || has_failed;
    if (self->turns.slept_since_ns) /* the time to leave was not idleness gained */
        self->turns.slept_since_ns = clock_now_ns();
    self->must_look = true;
    ledger_lock(self->ledger);
    /* A request with the very rank of its lease would pass for that lease's first. */
    self->place_ns = self->must_wake ? self->lease->record->queued_ns + 1 : 0;
    ledger_unlock(self->ledger);
    parking_publish(self, true);
}

static void shrink_remainder(swap_controller *self)
{
    if (self->is_moving || !(self->takes_turns || parking_has_remainder(self)) ||
        !is_room_needed(self) || self->planned.awaits_caches || !parking_has_remainder(self))
        return;
    (void)try_to_park(self, self->planned.target_bytes, false);
    parking_publish(self, true);
}

static void tell_failed_wake(swap_controller *self, const char *cause)
{
    if (!self->has_told_failed_wake)
        say("the job cannot wake yet, and will go on trying: %s", cause);
    clients_tell_news(&self->clients, CONTROL_ASK_WAKE, cause);
    self->has_told_failed_wake = true;
    self->retry_ns = clock_now_ns() + RETRY_NS;
}

static void explain_wait(swap_controller *self)
{
    const charge_op *wake = &self->wake.charge;
    bool is_news = wake->hopeless_since_ns &&
                   clock_now_ns() - wake->hopeless_since_ns > QUIET_WAIT_NS &&
                   !self->has_told_failed_wake;
    if (!is_news && !clients_lack_news(&self->clients, CONTROL_ASK_WAKE))
        return;
    char reason[EXPLANATION_BYTES];
    explain(&wake->view, wake->request.record, &wake->answer, true, reason);
    if (is_news)
        tell_failed_wake(self, reason);
    else
        clients_tell_news(&self->clients, CONTROL_ASK_WAKE, reason);
}

static void ask_to_wake(swap_controller *self)
{
    if (clock_now_ns() < self->retry_ns)
        return;
    if (parking_ask_to_wake(self) != VRL_OK) {
        tell_failed_wake(self, vrl_error_message());
    } else if (self->wake.is_queued) {
        explain_wait(self);
        if (self->wake.charge.answer.chosen && !self->is_moving &&
            clock_now_ns() >= self->fill_retry_ns) {
            self->fill_retry_ns = clock_now_ns() + RETRY_NS;
            parking_fill(self);
        }
    }
}

/* A job that cannot run must not keep its room from those that can. */
static void park_after_failed_wake(swap_controller *self)
{
    uint64_t as_it_is[MAX_CARDS];
    memset(as_it_is, 0xff, sizeof as_it_is);
    self->failing_since_ns = 0;
    (void)parking_park(self, as_it_is, false);
    if (self->state == LEASE_RESIDENT)
        return;
    self->must_wake = true;
    self->place_ns = 0;
    self->retry_ns = clock_now_ns() + REQUEUE_NS;
    parking_publish(self, true);
}

/* A new process has nothing to move, and one that has prepared in vain is told to move nothing. */
static void keep_all_parked(swap_controller *self)
{
    EACH_CLIENT (each, &self->clients) {
        if (!client_is_process(each))
            continue;
        if (each->order == CONTROL_PREPARE) {
            client_order(each, (control_message){.kind = CONTROL_PREPARE});
            client_order(each, (control_message){.kind = CONTROL_MOVE});
        } else if (each->order != CONTROL_PARK && each->order != CONTROL_MOVE &&
                   each->order != CONTROL_FILL) {
            client_order(each, (control_message){.kind = CONTROL_PARK});
        }
    }
}

static void tend_parked(swap_controller *self)
{
    keep_all_parked(self);
    self->must_look |= self->is_moving && !clients_owe_answers(&self->clients);
    parking_note_answers(self);
    if (clients_are_asking(&self->clients, CONTROL_ASK_WAKE)) {
        self->state = LEASE_SWAPPED;
        self->must_wake = true;
    }
    bool wants_to_wake = parking_wants_to_wake(self);
    /* A job with no size keeps its place, even if the process whose call waited has ended. */
    self->must_wake |= self->takes_turns && wants_to_wake;
    if (!wants_to_wake) {
        promise_request_end(&self->wake);
        self->place_ns = 0;
    }
    bool is_imminent = wants_to_wake && (!self->wake.is_queued || self->wake.charge.answer.chosen);
    if (!take_look(self, is_imminent))
        return;
    parking_publish(self, false);
    if (wants_to_wake)
        ask_to_wake(self);
    shrink_remainder(self);
}

/* Opens each process that is not open, again and again if need be. True once all are. */
static bool open_all(swap_controller *self)
{
    bool may_retry = clock_now_ns() >= self->retry_ns;
    bool are_open = true;
    EACH_CLIENT (each, &self->clients) {
        if (!client_is_process(each))
            continue;
        bool has_failed =
            each->order == CONTROL_OPEN && client_has_answered(each) && each->said.hindrance;
        if (has_failed && !self->failing_since_ns)
            self->failing_since_ns = clock_now_ns();
        if (has_failed && may_retry)
            tell_failed_wake(self, each->said.text);
        if (each->order != CONTROL_OPEN || (has_failed && may_retry))
            client_order(each, (control_message){.kind = CONTROL_OPEN});
        are_open &= client_has_answered(each) && !each->said.hindrance;
    }
    if (are_open)
        self->failing_since_ns = 0;
    return are_open;
}

/* Not while an attempt is under way, since that may be the one that works. */
static bool has_wake_failed(const swap_controller *self)
{
    return self->state == LEASE_RESIDENT && self->failing_since_ns &&
           clock_now_ns() - self->failing_since_ns >= OUTSIDE_PATIENCE_NS &&
           !clients_owe_answers(&self->clients) && clients_sum(&self->clients).hindrance;
}

/* Another job may be waiting for the moment when this one becomes idle. */
static uint64_t time_to_tick_ns(const swap_controller *self)
{
    uint64_t left_ns = sub_or_zero(self->clients.worked_ns + self->idle_ns, clock_now_ns());
    return left_ns ? min_u64(left_ns, TICK_NS) : TICK_NS;
}

static void *watch(void *argument)
{
    swap_controller *self = argument;
    while (!self->clients.must_stop) {
        if (self->state != LEASE_RESIDENT)
            tend_parked(self);
        bool is_open = self->state == LEASE_RESIDENT && open_all(self);
        if (is_open || self->state != LEASE_RESIDENT)
            self->settled_ns = clock_now_ns();
        bool has_woken = is_open && self->is_waking;
        if (has_woken) {
            self->clients.worked_ns = clock_now_ns(); /* so that it is not idle at once */
            self->is_waking = false;
            self->has_woken = true;
        }
        parking_publish(self, has_woken);
        hold_up_review(&self->hold_up, self->ledger, &self->rank, self->has_told_failed_wake);
        if (is_open) {
            answer(self, CONTROL_ASK_WAKE, has_woken ? "woke" : "is awake", has_woken);
            self->has_told_failed_wake = false;
        }
        ledger_lock(self->ledger);
        bool was_idle = self->lease->record->idle_since_ns;
        ledger_unlock(self->ledger);

        bool heeds_plan = is_open || self->state != LEASE_RESIDENT;
        clients_hear(&self->clients, heeds_plan ? self->watch.poll_fd : -1,
                     self->must_look && heeds_plan ? 0 : time_to_tick_ns(self));
        (void)clients_listen(&self->clients, self->ledger->folder, self->rank.id);
        if (clients_are_asking(&self->clients, CONTROL_ASK_PARK))
            park_by_hand(self);
        else if (is_open)
            park_if_needed(self, was_idle);
        else if (has_wake_failed(self))
            park_after_failed_wake(self);
    }
    return NULL;
}

vrl_status swap_controller_open(vrl_ledger *ledger, lease_file *lease, const device_list *devices,
                                swap_options options, swap_controller **out)
{
    swap_controller *self = *out = malloc(sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    *self = (swap_controller){
        .ledger = ledger,
        .lease = lease,
        .rank = lease->name.rank,
        .idle_ns = options.idle_ns,
        .state = lease->record->state,
        .takes_turns = lease_takes_turns(lease->record),
        .turns = {.least_idle_ns = options.idle_ns, .is_asleep = true},
        .hold_up = {.timeout_ns = options.timeout_ns},
        .settled_ns = clock_now_ns(),
        .is_unified = devices->items[0]->is_unified,
        .meter = meter_make(devices, lease->record),
        .clients = {.listening_fd = -1, .nudge_fd = -1, .worked_ns = clock_now_ns()},
        .watch = FOLDER_WATCH_CLOSED};
    ledger_narrow(ledger, lease->record);
    vrl_status status = clients_listen(&self->clients, ledger->folder, self->rank.id);
    return status == VRL_OK ? folder_watch_open(&self->watch) : status;
}

vrl_status swap_controller_start(swap_controller *self)
{
    errno = pthread_create(&self->thread, NULL, watch, self);
    self->has_thread = errno == 0;
    return self->has_thread ? VRL_OK : FAIL_ERRNO("cannot start a thread");
}

void swap_controller_note_signal(swap_controller *self, bool is_interrupt)
{
    if (!self)
        return;
    self->hold_up.signalled_ns = clock_now_ns();
    if (is_interrupt)
        self->hold_up.interrupted_ns = clock_now_ns();
    eventfd_write(self->clients.nudge_fd, 1);
}

swap_verdict swap_controller_verdict(const swap_controller *self)
{
    return self ? self->hold_up.verdict : VERDICT_NONE;
}

uint64_t swap_controller_close(swap_controller *self)
{
    if (!self)
        return 0;
    self->clients.must_stop = true;
    if (self->has_thread) {
        eventfd_write(self->clients.nudge_fd, 1);
        pthread_join(self->thread, NULL);
    }
    promise_request_end(&self->wake);
    control_unlist(self->ledger->folder, self->rank.id);
    clients_close(&self->clients);
    folder_watch_close(&self->watch);
    hold_up_note(&self->hold_up, (hold_up_state){0});
    uint64_t paused_ns = self->hold_up.paused_ns;
    free(self);
    return paused_ns;
}
