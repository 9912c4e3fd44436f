#include "control.h"

#include "account.h"
#include "captures.h"
#include "gate.h"
#include "hooks.h"
#include "linear.h"
#include "movable.h"
#include "move.h"
#include "orders.h"
#include "rest.h"

#include "base/arith.h"
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define TICK_MS 100
/* A keeper whose socket was deleted makes it again well within this. */
#define KEEPER_RETURN_NS SECOND

static atomic_bool is_started;
static atomic_int nudge_fd = -1;

typedef struct link_state {
    int fd;
    uint64_t heard_ns; /* when the keeper last was there, or might have been */
    parley report;
    parley sent;
} link_state;

bool control_is_parkable(void)
{
    return accounts_are_kept() && jobs_parkable();
}

void control_nudge(void)
{
    int fd = nudge_fd;
    if (private_is_open(fd))
        eventfd_write(fd, 1);
}

static void connect_to_keeper(link_state *self)
{
    const job_link *job = jobs_parkable()->job;
    claim *found = NULL;
    int folder_fd = private_open(AT_FDCWD, job->folder, O_RDONLY | O_DIRECTORY, 0);
    if (folder_fd >= 0 && job_read_claim(job, &found) == VRL_OK && found)
        self->fd = parley_connect(folder_fd, job->claim->rank.id, (uid_t)found->uid);
    if (self->fd < 0 && (!found || errno == ECONNREFUSED || !(found->flags & CLAIM_PARKED)))
        self->heard_ns = 0;
    self->sent = (parley){0};
    self->report.serial = 0;
    free(found);
    private_close(&folder_fd);
}

/* With no keeper nobody can wake the job, so a call that waits wins the room back by itself. */
static void go_on_alone(link_state *self)
{
    if (gate_read() == GATE_OPEN || (gate_read() != GATE_SHUT && !gate_is_blocking()) ||
        clock_now_ns() < self->heard_ns + KEEPER_RETURN_NS)
        return;
    accounts_lock();
    bool has_room = member_wake_lease(jobs_parkable());
    accounts_unlock();
    if (has_room)
        orders_carry_out(&(parley){.kind = PARLEY_OPEN}, &self->report);
    move_forget();
}

static void send_report(link_state *self)
{
    orders_describe(&self->report);
    if (memcmp(&self->report, &self->sent, sizeof self->sent) != 0 && private_is_open(self->fd) &&
        parley_send(self->fd, self->report))
        self->sent = self->report;
}

static void hear_keeper(link_state *self)
{
    parley order;
    self->heard_ns = clock_now_ns();
    parley_heard heard = private_is_open(self->fd) ? parley_receive(self->fd, &order) : HEARD_END;
    if (heard == HEARD_END) {
        private_close(&self->fd);
        return;
    }
    if (heard == HEARD_MESSAGE)
        orders_carry_out(&order, &self->report);
    send_report(self);
    if (heard == HEARD_MESSAGE && order.kind == PARLEY_OPEN)
        move_forget();
}

/* The program may close our descriptors, so each is checked before it is used. */
static void *control(void *unused)
{
    (void)unused;
    link_state self = {.fd = -1, .heard_ns = clock_now_ns()};
    gate_open_lanes();
    for (;;) {
        eventfd_t ignored;
        if (private_is_open(nudge_fd))
            eventfd_read(nudge_fd, &ignored);
        else
            nudge_fd = private_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        if (self.fd < 0)
            connect_to_keeper(&self);
        if (self.fd >= 0)
            hear_keeper(&self);
        else
            go_on_alone(&self);
        struct pollfd sources[] = {{.fd = self.fd, .events = POLLIN},
                                   {.fd = nudge_fd, .events = POLLIN}};
        poll(sources, COUNT_OF(sources), TICK_MS);
    }
    return NULL;
}

/* A child cannot use what its parent allocated, and has none of its threads. */
static void start_afresh_in_child(void)
{
    is_started = false;
    nudge_fd = -1;
    gate_reset_in_child();
    captures_reset_in_child();
    movable_reset_in_child();
    linear_reset_in_child();
    rest_reset_in_child();
    orders_reset_in_child();
}

static void install_handlers(void)
{
    pthread_atfork(NULL, NULL, start_afresh_in_child);
    (void)atexit(orders_end);
}

static bool start_thread(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    real_cuda(); /* here, since the thread must never need the loader's lock */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    bool has_thread = pthread_create(&thread, NULL, control, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_thread) {
        pthread_setname_np(thread, "vramlet-park");
        pthread_detach(thread);
    }
    return has_thread;
}

/* A process with no thread is charged but does not report, so the keeper refuses to park its job.
 */
void control_start(void)
{
    if (!atomic_exchange(&is_started, true) && !(control_is_parkable() && start_thread()))
        gate_set(GATE_OPEN);
}
