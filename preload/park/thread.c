#include "thread.h"

#include "account.h"
#include "auto/join.h"
#include "caches.h"
#include "dispatch/gate/gate.h"
#include "frameworks.h"
#include "hooks/hooks.h"
#include "orders.h"
#include "parking.h"
#include "pools.h"
#include "reclaim.h"

#include "base/file.h"
#include "base/thread.h"
#include "control/client.h"
#include "swap/host_space.h"
#include "swap/swap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#define REPORT_INTERVAL_MS 100
#define LOOKS_PER_REPORT 5

static atomic_bool is_started;
static atomic_bool is_connected;
static atomic_int wake_fd = -1;

bool job_is_parkable(void)
{
    return accounts_are_kept() && jobs_parkable();
}

bool parking_has_supervisor(void)
{
    return is_connected;
}

void control_thread_wake(void)
{
    int fd = wake_fd;
    if (private_is_open(fd))
        eventfd_write(fd, 1);
}

/* With no supervisor nobody can wake the job, so it asks for its room itself once a call waits. */
typedef struct own_wake {
    promise_request request;
    uint64_t swapped_bytes[MAX_CARDS];
    bool must_note; /* those bytes are back, and the lease does not say so yet */
} own_wake;

static void open_without_supervisor(control_message *report, own_wake *wake)
{
    orders_describe(report);
    for (unsigned i = 0; i < MAX_CARDS; i++)
        wake->swapped_bytes[i] = report->cards[i].swapped_bytes;
    orders_carry_out(&(control_message){.kind = CONTROL_OPEN}, report, -1);
    wake->must_note = !report->hindrance;
    reclaim_all_spare(); /* it never parks again */
}

static void wake_without_supervisor(control_client *self, own_wake *wake)
{
    bool is_due = gate_holds_all(gate_read()) || (gate_read() != GATE_OPEN && gate_is_blocking());
    if (wake->request.is_queued || (is_due && control_client_is_orphaned(self))) {
        accounts_lock();
        bool has_room = member_wake_lease(jobs_parkable(), &wake->request);
        accounts_unlock();
        if (has_room)
            open_without_supervisor(&self->report, wake);
    }
    if (wake->must_note) {
        accounts_lock();
        wake->must_note = !member_note_swapped_in(jobs_parkable(), wake->swapped_bytes);
        accounts_unlock();
    }
}

static void serve_supervisor(control_client *self, own_wake *wake)
{
    if (wake->request.is_queued) { /* the supervisor was only out of reach */
        accounts_lock();
        promise_request_end(&wake->request);
        accounts_unlock();
    }
    control_message order;
    control_received received = control_client_receive(self, &order);
    if (received == RECEIVED_END)
        return;
    if (received == RECEIVED_MESSAGE)
        orders_carry_out(&order, &self->report, self->fd);
    orders_describe(&self->report);
    control_client_send_report(self);
}

/* While it works it looks more often than it reports, since another job may be waiting for the
 * moment when it stops. */
static void await_next_report(control_client *self)
{
    bool is_working = clock_now_ns() - self->report.worked_ns < REPORT_INTERVAL_MS * MILLISECOND;
    int looks = is_working ? LOOKS_PER_REPORT : 1;
    int gap_ms = REPORT_INTERVAL_MS / looks;
    int messages_fd = auto_job_pass_on_messages();
    while (!control_client_wait(self, wake_fd, messages_fd, gap_ms) && --looks)
        orders_note_work(&self->report);
}

static void *control(void *unused)
{
    (void)unused;
    control_client self = control_client_make(jobs_parkable()->job);
    own_wake wake = {0};
    gate_enable_fast_path();
    host_space_join(self.job->folder);
    for (;;) {
        eventfd_t ignored;
        if (private_is_open(wake_fd)) /* the program may have closed it */
            eventfd_read(wake_fd, &ignored);
        else
            wake_fd = private_adopt(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        is_connected = control_client_connect(&self);
        if (is_connected)
            serve_supervisor(&self, &wake);
        else
            wake_without_supervisor(&self, &wake);
        if (!orders_reclaim(&self.report))
            await_next_report(&self);
    }
    return NULL;
}

/* A child cannot use what its parent allocated, and has none of its threads. */
static void start_afresh_in_child(void)
{
    is_started = is_connected = false;
    wake_fd = -1;
    gate_reset_in_child();
    swap_reset_in_child();
    pools_reset_in_child();
    orders_reset_in_child();
    caches_reset_in_child();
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
    frameworks_find_python();
    return thread_start_detached("vramlet-park", control, NULL);
}

/* A process with no thread is charged but does not report, so its job is never parked. */
void control_thread_start(void)
{
    if (!atomic_exchange(&is_started, true) && !(job_is_parkable() && start_thread()))
        gate_set(GATE_OPEN);
}
