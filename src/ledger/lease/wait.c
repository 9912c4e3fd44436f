/* A charge that is not ready waits in the queue. */
#include "ledger/lease/charge.h"

#include "base/arith.h"
#include "base/error.h"
#include "ledger/lease/refusal.h"
#include "ledger/lease/wait_order.h"
#include "ledger/lease/wakeup.h"
#include "ledger/store/folder.h"
#include "ledger/store/record.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#define HEARTBEAT_NS SECOND
/* Looks that nothing prompted, for what has no event: an expiry, a stopped waiter, outside use. */
#define WATCHER_POLL_NS SECOND
#define FOLLOWER_POLL_NS (5 * SECOND)
#define UNWATCHED_POLL_NS (50 * MILLISECOND)
/* In a long queue they are rarer still, so that they take this small a part of a core. */
#define IDLE_PER_BUSY 2500

typedef struct waiter {
    charge_op *charge;
    wakeup wakeup;
    size_t place;
    lease_name leader; /* its count is 0 when there is none */
    uint64_t deadline_ns;
    uint64_t next_look_ns;
    uint64_t eager_since_ns; /* since when a change is expected that will have no event */
    char summary[EXPLANATION_BYTES];
} waiter;

void wait_hooks_sleep(const wait_hooks *self, uint64_t ns)
{
    if (self->before_sleep)
        self->before_sleep(self->context);
    clock_sleep_up_to(ns);
    if (self->after_sleep)
        self->after_sleep(self->context);
}

static vrl_status check_mail(const charge_op *self)
{
    if (self->request.fd < 0 || record_read_mail(self->request.fd) == MAIL_NONE)
        return VRL_OK;
    return FAIL(VRL_E_CANCELLED, "%" PRIu64 " was cancelled while it waited",
                self->request.record->rank.id);
}

static vrl_status beat(charge_op *self)
{
    profile *times = &self->view.ledger->profile;
    uint64_t began = profile_begin(times);
    self->request.record->heartbeat_ns = clock_now_ns();
    vrl_status status = lease_file_publish(&self->request, self->view.folder_fd);
    profile_end(times, VRL_PHASE_WRITE, began);
    return status;
}

/* Returns whether others' plans depend on what changed. */
static bool note_standing(charge_op *self)
{
    lease_record *own = self->request.record;
    uint64_t now = self->view.scan.now_ns;
    bool is_news = self->answer.is_crowded_out != (own->crowded_since_ns != 0);
    if (is_news)
        own->crowded_since_ns = self->answer.is_crowded_out ? now : 0;
    if (self->answer.is_first && !own->first_since_ns) {
        own->first_since_ns = now;
        is_news = true;
    }
    for (unsigned i = 0; i < own->count; i++)
        own->cards[i].outside_bytes = reading_outside_bytes(&self->view, own->cards[i].key);
    return is_news;
}

/* A holder whose record was deleted counts as fixed until it has written the record again. */
static bool awaits_lost_record(const charge_op *self)
{
    const scan *records = &self->view.scan;
    bool is_lost = false;
    for (size_t i = 0; i < records->holders.count; i++)
        is_lost |= records->holders.items[i]->is_damaged;
    return is_lost && self->chosen_ns && records->now_ns < self->chosen_ns + SILENCE_NS;
}

static bool may_wait(const charge_op *self)
{
    if (self->mode == CHARGE_WHILE_CHOSEN && self->answer.may_wait)
        return !self->hopeless_since_ns ||
               self->view.scan.now_ns - self->hopeless_since_ns < self->hopeless_grace_ns;
    if (self->mode == CHARGE_WHILE_CHOSEN)
        return self->answer.chosen || self->answer.awaits_overdue || awaits_lost_record(self);
    return self->mode == CHARGE_IN_QUEUE && !self->answer.figures.can_never_fit;
}

static vrl_status stay_in_queue(charge_op *self)
{
    lease_file *request = &self->request;
    if (request->fd < 0)
        *request = lease_file_make(request->record, ROLE_WAITER); /* it has its id now */
    bool is_due = note_standing(self) || self->method->update_want ||
                  clock_now_ns() >= request->record->heartbeat_ns + HEARTBEAT_NS ||
                  !lease_file_is_published(request, self->view.folder_fd);
    vrl_status status = is_due ? beat(self) : VRL_OK;
    /* The next look makes a removed folder anew. One that stays unusable is a failure. */
    self->removals = status == VRL_E_SYSTEM && errno == ENOENT ? self->removals + 1 : 0;
    return self->removals > 0 && self->removals <= MAX_REMOVALS ? VRL_OK : status;
}

static vrl_status attempt_or_refuse(charge_op *self)
{
    vrl_status status = charge_attempt(self);
    if (self->answer.chosen)
        self->chosen_ns = self->view.scan.now_ns;
    clock_track_since(&self->hopeless_since_ns, self->answer.is_hopeless, self->view.scan.now_ns);
    return status != VRL_OK || self->is_granted || may_wait(self)
               ? status
               : explain_refusal(&self->view, self->request.record, &self->answer);
}

vrl_status charge_poll(charge_op *self)
{
    vrl_status status = attempt_or_refuse(self);
    return status != VRL_OK || self->is_granted ? status : stay_in_queue(self);
}

/* Sets the wakeup, and returns how long to sleep if it stays quiet. */
static uint64_t set_wakeup(waiter *self, uint64_t look_cost_ns)
{
    wait_order post = wait_order_find(&self->charge->view.scan, self->charge->request.record);
    self->place = post.place;
    bool is_new_leader = post.leader && post.leader->name.rank.id != self->leader.rank.id;
    self->leader = post.leader ? post.leader->name : (lease_name){0};
    wakeup_state state = post.leader ? wakeup_follow(&self->wakeup, self->charge->view.folder_fd,
                                                     self->leader.rank.id)
                                     : wakeup_watch_folder(&self->wakeup);
    if (state == WAKEUP_JUST_SET)
        return 0;
    if (state == WAKEUP_BROKEN && !post.leader)
        return UNWATCHED_POLL_NS;

    uint64_t now = clock_now_ns();
    if (state == WAKEUP_BROKEN && (is_new_leader || !self->eager_since_ns))
        self->eager_since_ns = now; /* the leader is just arriving or leaving */
    bool is_sure = post.leader && !post.must_poll && state == WAKEUP_SET;
    uint64_t idle =
        max_u64(is_sure ? FOLLOWER_POLL_NS : WATCHER_POLL_NS, IDLE_PER_BUSY * look_cost_ns);
    if (is_sure || !self->eager_since_ns)
        return idle;
    /* Memory on its way back is worth close watching. A lock on its way out takes microseconds. */
    uint64_t elapsed = now - self->eager_since_ns;
    if (self->charge->answer.figures.obstacle == VRL_OBSTACLE_OUTSIDE)
        elapsed /= 8;
    return min_u64(idle, max_u64(elapsed, max_u64(MILLISECOND, 2 * look_cost_ns)));
}

/* Nobody gives way to a request while its job is parked or stopped, so that time does not count
 * against a wait for them. Call it before a heartbeat. */
static void leave_out_pause(waiter *self)
{
    const lease_file *request = &self->charge->request;
    uint64_t late_ns = sub_or_zero(clock_now_ns(), request->record->heartbeat_ns + HEARTBEAT_NS);
    if (self->charge->mode == CHARGE_WHILE_CHOSEN && request->fd >= 0 && late_ns > HEARTBEAT_NS)
        self->deadline_ns = add_or_max(self->deadline_ns, late_ns);
}

static vrl_status look(waiter *self)
{
    charge_op *own = self->charge;
    uint64_t cpu_before_ns = clock_thread_cpu_ns();
    vrl_obstacle earlier = own->answer.figures.obstacle;
    vrl_status status = attempt_or_refuse(own);
    if (status != VRL_OK || own->is_granted)
        return status;
    leave_out_pause(self);
    if (clock_now_ns() >= self->deadline_ns)
        return explain_timeout(&own->view, own->request.record, &own->answer);
    uint64_t cost_ns = clock_thread_cpu_ns() - cpu_before_ns;

    status = stay_in_queue(own);
    if (own->answer.figures.obstacle == VRL_OBSTACLE_OUTSIDE && earlier != VRL_OBSTACLE_OUTSIDE)
        self->eager_since_ns = clock_now_ns();
    self->next_look_ns = clock_now_ns() + set_wakeup(self, min_u64(cost_ns, 10 * MILLISECOND));
    if (own->removals > 0)
        self->next_look_ns = clock_now_ns() + MILLISECOND;
    if (own->hooks.on_wait)
        explain(&own->view, own->request.record, &own->answer, true, self->summary);
    return status;
}

static vrl_status report(const waiter *self)
{
    const lease_record *own = self->charge->request.record;
    vrl_wait_progress progress = {.id = own->rank.id,
                                  .place = self->place,
                                  .waited_ns = clock_now_ns() - own->rank.arrival_ns,
                                  .shortfall = &self->charge->answer.figures,
                                  .summary = self->summary};
    if (!self->charge->hooks.on_wait ||
        self->charge->hooks.on_wait(self->charge->hooks.context, &progress))
        return VRL_OK;
    return FAIL(VRL_E_CANCELLED, "the wait was given up");
}

static bool has_leader_gone_quiet(const waiter *self)
{
    lease_record *leader = NULL;
    uint64_t now = clock_now_ns();
    if (self->leader.count == 0)
        return false;
    (void)scan_read_record(self->charge->view.folder_fd, &self->leader, &leader);
    bool is_quiet = !leader || lease_is_silent(leader, now);
    free(leader);
    return is_quiet;
}

/* Keeps the heartbeat going until there is a reason to look again. */
static vrl_status sleep_until_look(waiter *self)
{
    profile *times = &self->charge->view.ledger->profile;
    vrl_status status = report(self);
    for (bool is_time = false; status == VRL_OK && !is_time;) {
        uint64_t beat_ns = self->charge->request.record->heartbeat_ns + HEARTBEAT_NS;
        uint64_t look_ns = min_u64(self->next_look_ns, self->deadline_ns);
        const wait_hooks *hooks = &self->charge->hooks;
        uint64_t began = profile_begin(times);
        if (hooks->before_sleep)
            hooks->before_sleep(hooks->context);
        wakeup_event event = wakeup_sleep(&self->wakeup, self->charge->request.fifo_fd,
                                          sub_or_zero(min_u64(beat_ns, look_ns), clock_now_ns()));
        if (hooks->after_sleep)
            hooks->after_sleep(hooks->context);
        profile_end(times, VRL_PHASE_WAITING, began);

        uint64_t now = clock_now_ns();
        leave_out_pause(self);
        if (event == WAKEUP_CLOSING ||
            (event == WAKEUP_CHANGE &&
             self->charge->answer.figures.obstacle == VRL_OBSTACLE_OUTSIDE))
            self->eager_since_ns = now;
        is_time = event == WAKEUP_CHANGE || event == WAKEUP_CLOSING || now >= look_ns;
        if (now >= beat_ns || is_time)
            status = check_mail(self->charge);
        /* If the folder was removed, the next look makes it anew and reports what still fails. */
        if (now >= beat_ns && status == VRL_OK)
            is_time |= beat(self->charge) != VRL_OK || has_leader_gone_quiet(self);
        if (status == VRL_OK && !is_time && (now >= beat_ns || event == WAKEUP_SIGNAL))
            status = report(self);
    }
    return status;
}

vrl_status lease_charge(charge_op *self, uint64_t timeout_ns)
{
    const lease_record *request = self->request.record;
    bool is_first = !(request->flags & LEASE_IS_HELD);
    waiter waiting = {.charge = self,
                      .wakeup = wakeup_make(self->view.ledger),
                      .deadline_ns = add_or_max(request->rank.arrival_ns, timeout_ns)};
    vrl_status status = look(&waiting);
    while (status == VRL_OK && !self->is_granted) {
        status = sleep_until_look(&waiting);
        if (status == VRL_OK)
            status = look(&waiting);
    }
    /* A cancel that crossed a first grant has already been told that it worked. */
    if (status == VRL_OK && is_first) {
        status = check_mail(self);
        if (status != VRL_OK)
            charge_revoke(self);
    }
    wakeup_free(&waiting.wakeup);
    return status;
}
