#include "run/parking.h"

#include "cli.h"

#include "base/arith.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/survey.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define TICK_NS (100 * MILLISECOND)
#define RETRY_NS (250 * MILLISECOND)
/* A dead job's memory shows as outside use while it is on its way back. That parks nobody. */
#define OUTSIDE_PATIENCE_NS (2 * SECOND)

static void answer(warden *self, parley_kind question, const char *verb, bool has_moved)
{
    char text[PARLEY_TEXT_BYTES] = "";
    text_append(text, sizeof text, "%s", verb);
    if (has_moved)
        text_append(text, sizeof text, " in %.0f ms",
                    (double)(clock_now_ns() - self->moving_since_ns) / (double)MILLISECOND);
    if (question == PARLEY_ASK_PARK) {
        char details[PARLEY_TEXT_BYTES];
        parking_describe(self, details);
        text_append(text, sizeof text, ": %s", details);
    }
    wards_answer(&self->wards, question, VRL_HINDRANCE_NONE, text);
}

/* Returns its hindrance. The caller publishes. */
static vrl_hindrance try_to_park(warden *self, bool must_be_idle, bool is_asked)
{
    vrl_hindrance hindrance = parking_park(self, must_be_idle);
    if (hindrance == VRL_HINDRANCE_BUSY && must_be_idle && !parking_idle_since_ns(self))
        return hindrance; /* it was not idle after all */
    if (hindrance && is_asked)
        wards_answer(&self->wards, PARLEY_ASK_PARK, hindrance, vrl_error_message());
    else if (hindrance && hindrance != self->hindrance && !self->wards.must_stop)
        say("the job's room is needed, but it cannot park: %s", vrl_error_message());
    self->hindrance = hindrance;
    self->hindered_ns = clock_now_ns();
    self->place_ns = 0;
    self->must_wake = false;
    return hindrance;
}

static void park_by_hand(warden *self)
{
    bool was_parked = self->is_parked;
    if (!was_parked && try_to_park(self, false, true))
        return;
    ticket_return(&self->ticket);
    self->is_by_hand = true;
    self->must_wake = false;
    parking_publish(self, true);
    wards_answer(&self->wards, PARLEY_ASK_WAKE, VRL_HINDRANCE_BUSY, "it was parked again by hand");
    answer(self, PARLEY_ASK_PARK, was_parked ? "is parked" : "parked", !was_parked);
}

static bool is_due_in(const books *in, vrl_lease_id id)
{
    bool is_due = false;
    for (size_t i = 0; i < in->holder_count; i++)
        if (in->holders[i]->rank.id == id)
            (void)policy_must_park(in, in->holders[i], &is_due);
    return is_due;
}

static bool is_room_needed(warden *self)
{
    gauge_rewind(&self->gauge, self->own_ledger->folder);
    self->gauge.looks++;
    survey view = survey_make(self->own_ledger);
    bool is_surveyed = survey_take(&view, SCAN_RECORDS) == VRL_OK;
    books in = survey_books(&view);
    bool is_needed = is_surveyed && is_due_in(&in, self->id);
    if (!is_needed || !self->crowded_since_ns)
        self->crowded_since_ns = is_needed ? in.now_ns : 0;
    for (unsigned i = 0; i < view.outside_count; i++)
        view.outside[i].bytes = 0;
    is_needed = is_needed && (is_due_in(&in, self->id) ||
                              in.now_ns - self->crowded_since_ns >= OUTSIDE_PATIENCE_NS);
    survey_free(&view);
    return is_needed;
}

/* A job that yields while it is busy keeps its place, and queues again at once. */
static void park_if_needed(warden *self, bool was_idle)
{
    bool is_idle = parking_idle_since_ns(self);
    if (is_idle != was_idle)
        parking_publish(self, false);
    if ((is_idle == was_idle && !gauge_is_due(&self->gauge)) || !is_room_needed(self))
        return;
    self->crowded_since_ns = 0;
    if (try_to_park(self, is_idle, false))
        return;
    self->must_wake = !is_idle;
    ledger_lock(self->ledger);
    self->place_ns = is_idle ? 0 : self->lease->name.rank.arrival_ns;
    ledger_unlock(self->ledger);
    parking_publish(self, true);
}

static void tell_failed_wake(warden *self, const char *cause)
{
    if (!self->has_told_failed_wake)
        say("the job cannot wake yet, and will go on trying: %s", cause);
    wards_tell_news(&self->wards, PARLEY_ASK_WAKE, cause);
    self->has_told_failed_wake = true;
    self->retry_ns = clock_now_ns() + RETRY_NS;
}

static void end_ticket(warden *self)
{
    ticket *own = &self->ticket;
    if (own->status == VRL_OK) {
        self->moving_since_ns = clock_now_ns();
        if (parking_redeem(self) != VRL_OK)
            self->place_ns = own->asked.arrival_ns;
        return;
    }
    ticket_return(own);
    if (own->status != VRL_E_CANCELLED) {
        tell_failed_wake(self, own->cause);
        return;
    }
    say("the job's wake was cancelled; it stays parked until vramlet wake");
    wards_answer(&self->wards, PARLEY_ASK_WAKE, VRL_HINDRANCE_BUSY, "its wake was cancelled");
    self->is_by_hand = true;
    self->must_wake = false;
}

static void tend_parked(warden *self)
{
    EACH_WARD (each, &self->wards)
        if (ward_is_process(each) && each->order != PARLEY_PARK)
            ward_order(each, (parley){.kind = PARLEY_PARK});
    if (wards_are_asking(&self->wards, PARLEY_ASK_WAKE)) {
        self->is_by_hand = false;
        self->must_wake = true;
    }
    ticket *own = &self->ticket;
    if (self->is_by_hand || !(self->must_wake || wards_sum(&self->wards).is_blocked)) {
        ticket_return(own);
    } else if (!own->is_out) {
        if (clock_now_ns() >= self->retry_ns && parking_queue(self) != VRL_OK)
            tell_failed_wake(self, vrl_error_message());
    } else if (own->is_done) {
        end_ticket(self);
    } else if (own->waiter_id) {
        wards_tell_news(&self->wards, PARLEY_ASK_WAKE, own->first_reason);
    }
}

/* Opens each process that is not open, again and again if need be. True once all are. */
static bool open_all(warden *self)
{
    bool may_retry = clock_now_ns() >= self->retry_ns;
    bool are_open = true;
    EACH_WARD (each, &self->wards) {
        if (!ward_is_process(each))
            continue;
        bool has_failed =
            each->order == PARLEY_OPEN && ward_has_answered(each) && each->said.hindrance;
        if (has_failed && may_retry)
            tell_failed_wake(self, each->said.text);
        if (each->order != PARLEY_OPEN || (has_failed && may_retry))
            ward_order(each, (parley){.kind = PARLEY_OPEN});
        are_open &= ward_has_answered(each) && !each->said.hindrance;
    }
    return are_open;
}

static void *watch(void *argument)
{
    warden *self = argument;
    bool is_waking = false;
    while (!self->wards.must_stop) {
        if (self->is_parked) {
            tend_parked(self);
            is_waking = !self->is_parked;
        }
        bool is_open = !self->is_parked && open_all(self);
        if (is_open && is_waking)
            self->wards.worked_ns = clock_now_ns(); /* so that it keeps its turn for a while */
        parking_publish(self, is_open && is_waking);
        if (is_open) {
            answer(self, PARLEY_ASK_WAKE, is_waking ? "woke" : "is awake", is_waking);
            is_waking = self->has_told_failed_wake = false;
        }
        ledger_lock(self->ledger);
        bool was_idle = self->lease->claim->idle_since_ns;
        ledger_unlock(self->ledger);

        wards_hear(&self->wards, is_open ? self->gauge.poll_fd : -1, TICK_NS);
        (void)wards_listen(&self->wards, self->own_ledger->folder, self->id);
        if (wards_are_asking(&self->wards, PARLEY_ASK_PARK))
            park_by_hand(self);
        else if (is_open)
            park_if_needed(self, was_idle);
    }
    return NULL;
}

vrl_status warden_open(vrl_ledger *ledger, holding *lease, const device_list *devices,
                       uint64_t idle_ns, warden **out)
{
    warden *self = *out = malloc(sizeof *self);
    if (!self)
        return FAIL_HOST_OOM();
    *self = (warden){.ledger = ledger,
                     .lease = lease,
                     .id = lease->name.rank.id,
                     .idle_ns = idle_ns,
                     .is_unified = devices->items[0]->is_unified,
                     .meter = meter_make(devices, lease->claim),
                     .wards = {.listening_fd = -1, .nudge_fd = -1, .worked_ns = clock_now_ns()},
                     .gauge = GAUGE_CLOSED};
    vrl_status status = ledger_open_part(ledger, lease->claim, &self->own_ledger);
    if (status == VRL_OK)
        status = wards_listen(&self->wards, ledger->folder, self->id);
    self->ticket.ledger = self->own_ledger;
    self->ticket.done_fd = self->wards.nudge_fd;
    return status == VRL_OK ? gauge_open(&self->gauge) : status;
}

vrl_status warden_start(warden *self)
{
    errno = pthread_create(&self->thread, NULL, watch, self);
    self->has_thread = errno == 0;
    return self->has_thread ? VRL_OK : FAIL_ERRNO("cannot start a thread");
}

void warden_close(warden *self)
{
    if (!self)
        return;
    self->wards.must_stop = true;
    if (self->has_thread) {
        eventfd_write(self->wards.nudge_fd, 1);
        pthread_join(self->thread, NULL);
    }
    ticket_return(&self->ticket);
    parley_unlist(self->ledger->folder, self->id);
    wards_close(&self->wards);
    gauge_close(&self->gauge);
    vrl_ledger_close(self->own_ledger);
    free(self);
}
