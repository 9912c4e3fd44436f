#include "ledger/wait.h"

#include "base/arith.h"
#include "base/error.h"
#include "ledger/admit.h"
#include "ledger/alarm.h"
#include "ledger/explain.h"
#include "ledger/record.h"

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
    survey *view;
    const wait_terms *terms;
    holding own;
    waiter_alarm alarm;
    verdict result;
    claim_name leader; /* its count is 0 when there is none */
    uint64_t deadline_ns;
    uint64_t next_look_ns;
    uint64_t eager_since_ns; /* since when a change is expected that will have no event */
    char summary[EXPLANATION_BYTES];
} waiter;

static vrl_status check_mail(const waiter *self)
{
    if (self->own.fd < 0 || record_read_mail(self->own.fd) == MAIL_NONE)
        return VRL_OK;
    return FAIL(VRL_E_CANCELLED, "%" PRIu64 " was cancelled while it waited",
                self->own.claim->rank.id);
}

static vrl_status beat(waiter *self)
{
    profile *times = &self->view->ledger->profile;
    uint64_t began = profile_begin(times);
    self->own.claim->heartbeat_ns = clock_now_ns();
    vrl_status status = holding_publish(&self->own, self->view->folder_fd);
    profile_end(times, VRL_PHASE_WRITE, began);
    return status;
}

/* Returns whether others' decisions depend on what changed. */
static bool note_standing(waiter *self)
{
    claim *own = self->own.claim;
    uint64_t now = self->view->scan.now_ns;
    bool is_news = self->result.is_crowded_out != (own->crowded_since_ns != 0);
    if (is_news)
        own->crowded_since_ns = self->result.is_crowded_out ? now : 0;
    if (self->result.is_first && !own->first_since_ns) {
        own->first_since_ns = now;
        is_news = true;
    }
    for (unsigned i = 0; i < own->count; i++)
        own->cards[i].outside_bytes = survey_outside_bytes(self->view, own->cards[i].key);
    return is_news;
}

/* Sets the alarm, and returns how long to sleep if it stays quiet. */
static uint64_t take_post(waiter *self, uint64_t look_cost_ns)
{
    books in = survey_books(self->view);
    lookout post = policy_lookout(&in, self->own.claim);
    bool is_new_leader = post.leader && post.leader->name.rank.id != self->leader.rank.id;
    self->leader = post.leader ? post.leader->name : (claim_name){0};
    alarm_state state =
        post.leader ? alarm_follow(&self->alarm, self->view->folder_fd, self->leader.rank.id)
                    : alarm_watch_folder(&self->alarm);
    if (state == ALARM_JUST_SET)
        return 0;
    if (state == ALARM_BROKEN && !post.leader)
        return UNWATCHED_POLL_NS;

    uint64_t now = clock_now_ns();
    if (state == ALARM_BROKEN && (is_new_leader || !self->eager_since_ns))
        self->eager_since_ns = now; /* the leader is just arriving or leaving */
    bool is_sure = post.leader && !post.must_poll && state == ALARM_SET;
    uint64_t idle =
        max_u64(is_sure ? FOLLOWER_POLL_NS : WATCHER_POLL_NS, IDLE_PER_BUSY * look_cost_ns);
    if (is_sure || !self->eager_since_ns)
        return idle;
    /* Memory on its way back is worth close watching. A lock on its way out takes microseconds. */
    uint64_t elapsed = now - self->eager_since_ns;
    if (self->result.figures.obstacle == VRL_OBSTACLE_OUTSIDE)
        elapsed /= 8;
    return min_u64(idle, max_u64(elapsed, max_u64(MILLISECOND, 2 * look_cost_ns)));
}

/* On VRL_OK with no card chosen, we are in the queue. */
static vrl_status look(waiter *self, holding *lease)
{
    uint64_t cpu_before_ns = clock_thread_cpu_ns();
    vrl_obstacle earlier = self->result.figures.obstacle;
    vrl_status status = admit_new(self->view, self->own.claim, true, lease, &self->result);
    if (status != VRL_OK || self->result.chosen)
        return status;
    if (self->result.figures.can_never_fit)
        return explain_refusal(self->view, self->own.claim, &self->result);
    if (clock_now_ns() >= self->deadline_ns)
        return explain_timeout(self->view, self->own.claim, &self->result);
    uint64_t cost_ns = clock_thread_cpu_ns() - cpu_before_ns;

    if (self->own.fd < 0)
        self->own = holding_make(self->own.claim, ROLE_WAITER); /* it has its id now */
    if (note_standing(self) || !holding_is_published(&self->own, self->view->folder_fd))
        status = beat(self);
    if (self->result.figures.obstacle == VRL_OBSTACLE_OUTSIDE && earlier != VRL_OBSTACLE_OUTSIDE)
        self->eager_since_ns = clock_now_ns();
    self->next_look_ns = clock_now_ns() + take_post(self, min_u64(cost_ns, 10 * MILLISECOND));
    if (self->terms->on_wait)
        explain(self->view, self->own.claim, &self->result, true, self->summary);
    return status;
}

static vrl_status report(const waiter *self)
{
    const claim *own = self->own.claim;
    vrl_wait_progress progress = {.id = own->rank.id,
                                  .place = self->result.place,
                                  .waited_ns = clock_now_ns() - own->rank.arrival_ns,
                                  .shortfall = &self->result.figures,
                                  .summary = self->summary};
    if (!self->terms->on_wait || self->terms->on_wait(self->terms->context, &progress))
        return VRL_OK;
    return FAIL(VRL_E_CANCELLED, "the wait was given up");
}

static bool has_leader_gone_quiet(const waiter *self)
{
    claim *leader = NULL;
    uint64_t now = clock_now_ns();
    if (self->leader.count == 0)
        return false;
    (void)scan_read_claim(self->view->folder_fd, &self->leader, &leader);
    bool is_quiet = !leader || claim_is_silent(leader, now);
    free(leader);
    return is_quiet;
}

/* Keeps the heartbeat going until there is a reason to look again. */
static vrl_status doze(waiter *self)
{
    profile *times = &self->view->ledger->profile;
    vrl_status status = report(self);
    for (bool is_time = false; status == VRL_OK && !is_time;) {
        uint64_t beat_ns = self->own.claim->heartbeat_ns + HEARTBEAT_NS;
        uint64_t look_ns = min_u64(self->next_look_ns, self->deadline_ns);
        uint64_t began = profile_begin(times);
        alarm_event event = alarm_sleep(&self->alarm, self->own.bell_fd,
                                        sub_or_zero(min_u64(beat_ns, look_ns), clock_now_ns()));
        profile_end(times, VRL_PHASE_WAITING, began);

        uint64_t now = clock_now_ns();
        if (event == ALARM_CLOSING ||
            (event == ALARM_CHANGE && self->result.figures.obstacle == VRL_OBSTACLE_OUTSIDE))
            self->eager_since_ns = now;
        is_time = event == ALARM_CHANGE || event == ALARM_CLOSING || now >= look_ns;
        if (now >= beat_ns || is_time)
            status = check_mail(self);
        /* If the folder was removed, the next look makes it anew and reports what still fails. */
        if (now >= beat_ns && status == VRL_OK)
            is_time |= beat(self) != VRL_OK || has_leader_gone_quiet(self);
        if (status == VRL_OK && !is_time && (now >= beat_ns || event == ALARM_SIGNAL))
            status = report(self);
    }
    return status;
}

vrl_status wait_for_lease(survey *view, claim *wish, const wait_terms *terms, holding *lease)
{
    waiter self = {.view = view,
                   .terms = terms,
                   .own = holding_make(wish, ROLE_WAITER),
                   .alarm = alarm_make(view->ledger),
                   .deadline_ns = add_or_max(wish->rank.arrival_ns, terms->timeout_ns)};
    vrl_status status = look(&self, lease);
    while (status == VRL_OK && !self.result.chosen) {
        status = doze(&self);
        if (status == VRL_OK)
            status = look(&self, lease);
    }
    /* A cancel that crossed the grant has already been told that it worked. */
    if (status == VRL_OK) {
        status = check_mail(&self);
        if (status != VRL_OK)
            holding_withdraw(lease, view->ledger->folder);
    }
    holding_withdraw(&self.own, view->ledger->folder);
    alarm_free(&self.alarm);
    return status;
}
