#include "run/supervise.h"

#include "attach/members.h"
#include "cli.h"
#include "process.h"
#include "run/job_processes.h"
#include "run/meter.h"
#include "run/overrun.h"
#include "run/relay.h"

#include "base/arith.h"
#include "base/file.h"
#include "ledger/internal.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* A job that ends before the first tick pays for none of what follows. */
#define FIRST_TICK_NS (10 * MILLISECOND)
#define TICK_NS (250 * MILLISECOND)
#define TICKS_PER_READING 2
#define LONGEST_RENEWAL_GAP_NS MINUTE
/* A job that is ended for being held up could do little with more time. */
#define HELD_GRACE_NS SECOND
/* A process that outlasts SIGKILL by this much is stuck in the kernel. */
#define KILL_PATIENCE_NS (5 * SECOND)

typedef struct supervisor {
    const supervision *given;
    vrl_ledger *ledger;
    lease_file *lease;
    swap_controller *controller; /* or NULL */
    relay relay;
    meter meter;
    overrun overrun;
    bool is_nested;
    bool is_attached; /* then the relay is not used */
    unsigned ticks;
    uint64_t kill_ns; /* when the time is up for a job that is being ended, or 0 */
    bool is_troubled;
    job_outcome outcome;
} supervisor;

static void begin_ending(supervisor *self, uint64_t grace_ns)
{
    self->kill_ns = clock_now_ns() + grace_ns;
    job_signal(SIGTERM);
}

static void answer_mail(supervisor *self)
{
    if (self->kill_ns && clock_now_ns() >= self->kill_ns)
        job_signal(SIGKILL);
    if (record_read_mail(self->lease->fd) != MAIL_CANCEL)
        return;
    record_write_mail(self->lease->fd, MAIL_CANCEL_SEEN);
    uint64_t grace_ns = record_read_grace_ns(self->lease->fd, CANCEL_GRACE_NS);
    if (self->kill_ns) { /* a second SIGTERM could spoil the checkpoint that the first began */
        self->kill_ns = min_u64(self->kill_ns, clock_now_ns() + grace_ns);
        return;
    }
    self->outcome.was_cancelled = true;
    swap_controller_note_signal(self->controller, false);
    begin_ending(self, grace_ns);
}

static void keep_lease(supervisor *self)
{
    lease_record *own = self->lease->record;
    if (lease_swaps(own)) /* others count on it to park only while it is heard */
        own->heartbeat_ns = clock_now_ns();
    bool has_shrunk = own->flags & LEASE_COUNTED && self->ticks % TICKS_PER_READING == 0 &&
                      meter_read(&self->meter, self->ledger, self->lease);
    int32_t priority = record_read_priority(self->lease->fd, own->rank.priority);
    bool is_news = has_shrunk || priority != own->rank.priority;
    lease_set_priority(own, priority);
    uint64_t age_ns = clock_now_ns() + own->lease_ns - own->expiry_ns;
    vrl_status status = age_ns >= min_u64(own->lease_ns / 8, LONGEST_RENEWAL_GAP_NS)
                            ? lease_renew(self->ledger, self->lease)
                            : lease_publish(self->ledger, self->lease, is_news);
    if (status != VRL_OK && !self->is_troubled)
        say("cannot keep up the lease, and will go on trying: %s", vrl_error_message());
    self->is_troubled = status != VRL_OK;
}

static void tick(supervisor *self)
{
    /* If the job closes its input or output, the other end of the pipe must see that. */
    if (self->ticks == 0)
        process_null_streams(STDIN_FILENO, STDOUT_FILENO);
    else /* by now the kernel has wound up the watch, and closing is quick */
        private_close(&self->ledger->spare_watch_fd);
    self->ticks++;
    if (!self->is_attached)
        relay_tick(&self->relay);
    ledger_lock(self->ledger);
    answer_mail(self);
    keep_lease(self);
    if (!self->kill_ns && (self->outcome.verdict = swap_controller_verdict(self->controller)))
        begin_ending(self, HELD_GRACE_NS);
    if (!self->kill_ns && self->ticks % TICKS_PER_READING == 0 &&
        overrun_check(&self->overrun, self->lease->record, self->is_nested)) {
        self->outcome.has_overrun = true;
        begin_ending(self, CANCEL_GRACE_NS);
    }
    ledger_unlock(self->ledger);
}

/* The process with the excess, or the one that was held up, may outlive the job's first, and cannot
 * keep the lease itself. */
static void outlast_descendants(supervisor *self)
{
    for (pid_t reaped; (reaped = waitpid(-1, NULL, WNOHANG)) >= 0 &&
                       clock_now_ns() < self->kill_ns + KILL_PATIENCE_NS;) {
        if (reaped > 0)
            continue;
        if (clock_now_ns() >= self->kill_ns)
            job_signal(SIGKILL);
        clock_sleep(FIRST_TICK_NS);
    }
}

static void note_signal(const supervisor *self, int number)
{
    struct sigaction action; /* as the job inherited it */
    if ((number == SIGINT || number == SIGTERM || number == SIGHUP) &&
        sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
        swap_controller_note_signal(self->controller, number == SIGINT);
}

/* True once the job's first process has ended. */
static bool reap(supervisor *self)
{
    int wait_status;
    struct rusage usage;
    for (pid_t pid;
         (pid = wait4(-1, &wait_status, WNOHANG | WUNTRACED | WCONTINUED, &usage)) > 0;) {
        relay_note_child(&self->relay, pid, wait_status);
        if (pid == self->relay.job && (WIFEXITED(wait_status) || WIFSIGNALED(wait_status))) {
            self->outcome.wait_status = wait_status;
            self->outcome.peak_resident_bytes = (uint64_t)usage.ru_maxrss * KIB;
            return true;
        }
    }
    return false;
}

/* `received` has the signal 0 after a timeout. True once the job has ended. */
static bool follow_child(supervisor *self, const siginfo_t *received)
{
    int number = received->si_signo;
    if (number == SIGCHLD && reap(self))
        return true;
    if (number > 0 && number != SIGCHLD) {
        relay_pass_on(&self->relay, received);
        note_signal(self, number);
    }
    int stop_signal = relay_take_stop(&self->relay);
    if (stop_signal) {
        self->given->before_stop(self->given->context);
        raise_unless_continued(stop_signal);
    }
    return false;
}

static bool follow_members(supervisor *self, const siginfo_t *received)
{
    note_signal(self, received->si_signo);
    if (members_tend())
        return false;
    self->outcome.is_end_unknown = members_exit_code() < 0;
    self->outcome.wait_status =
        W_EXITCODE(self->outcome.is_end_unknown ? EXIT_RUN_FAILED : members_exit_code(), 0);
    return true;
}

job_outcome supervise(const supervision *given)
{
    lease_file *lease = given->lease;
    swap_controller *controller = given->controller;
    supervisor self = {.given = given,
                       .ledger = given->ledger,
                       .lease = lease,
                       .controller = controller,
                       .is_nested = given->is_nested,
                       .is_attached = !given->job,
                       .relay = relay_make(given->job),
                       .meter = meter_make(given->devices, lease->record)};
    if (controller && swap_controller_start(controller) != VRL_OK) {
        say("the job cannot be parked: %s", vrl_error_message());
        swap_controller_close(controller);
        self.controller = NULL;
    }

    sigset_t all;
    sigfillset(&all);
    uint64_t tick_ns = clock_now_ns() + FIRST_TICK_NS;
    for (;;) {
        siginfo_t received;
        struct timespec timeout = clock_timespec(sub_or_zero(tick_ns, clock_now_ns()));
        if (sigtimedwait(&all, &received, &timeout) < 0)
            received.si_signo = 0;
        if ((self.is_attached ? follow_members : follow_child)(&self, &received))
            break;
        if (clock_now_ns() >= tick_ns) {
            tick(&self);
            if (self.ticks == 1)
                given->on_first_tick(given->context);
            tick_ns = clock_now_ns() + TICK_NS;
        }
    }
    self.outcome.paused_ns = swap_controller_close(self.controller);
    relay_free(&self.relay);
    overrun_free(&self.overrun);
    if (!self.is_attached && (self.outcome.has_overrun || self.outcome.verdict))
        outlast_descendants(&self);
    for (unsigned i = 0; i < lease->record->count; i++) {
        uint64_t bytes = meter_peak_bytes(&self.meter, lease, i);
        self.outcome.peak_bytes = max_u64(self.outcome.peak_bytes, bytes);
        self.outcome.used_cards |= bytes ? 1U << i : 0;
    }
    return self.outcome;
}
