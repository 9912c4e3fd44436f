#include "orders.h"

#include "account.h"
#include "caches.h"
#include "dispatch/gate/gate.h"
#include "moves.h"
#include "quiesce.h"
#include "reclaim.h"
#include "sharing.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "swap/host_space.h"
#include "swap/linear.h"
#include "swap/swap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* A job that has called nothing for a while has either ended its work, or is in a long kernel. */
#define IDLE_REST_NS (250 * MILLISECOND)
#define EXIT_PATIENCE_NS (2 * SECOND)

static pthread_mutex_t order_mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_exiting;
/* Whether the program may have written since the pieces were last looked at. */
static bool has_run;
/* Nobody waits for the room that the prepared move frees. */
static bool moves_all;

static control_card *card_in(control_message *report, const account *which)
{
    int index = member_card(jobs_parkable(), which->uuid);
    return index >= 0 ? &report->cards[index] : NULL;
}

static void describe_staying(const account *each, control_card *card, control_message *report)
{
    vmm_usage usage = vmm_usage_of(each->ordinal);
    uint64_t shared_bytes = each->segment_bytes[CHARGE_UNLISTED];
    uint64_t managed_bytes = sub_or_zero(each->tracked_bytes[CHARGE_UNLISTED], shared_bytes);
    uint64_t drivers_bytes = sub_or_zero(
        each->tracked_bytes[CHARGE_LISTED] + linear_unused_bytes(each->ordinal),
        usage.movable_bytes + usage.swapped_bytes + usage.lost_bytes + usage.staying_bytes);
    card->staying_bytes = usage.staying_bytes + shared_bytes + managed_bytes + drivers_bytes;
    report->stays |= usage.stays | (shared_bytes ? STAYS_SHARED : 0) |
                     (managed_bytes ? STAYS_MANAGED : 0) | (drivers_bytes ? STAYS_WITH_DRIVER : 0);
}

static void settle_account(account *each, void *closure)
{
    control_card *card = card_in(closure, each);
    if (!card)
        return;
    account_trim(each);
    account_reconcile(each);
    card->is_charged = account_publish(each) > 0;
}

void orders_note_work(control_message *report)
{
    if (gate_take_work())
        report->worked_ns = clock_now_ns();
}

static vrl_status shut(uint64_t idle_since_ns, control_message *report)
{
    if (is_exiting && gate_read() == GATE_OPEN)
        return FAIL(VRL_E_TIMEOUT, "one of its processes is ending");
    vrl_status status = gate_read() == GATE_SHUT
                            ? VRL_OK
                            : quiesce_process(idle_since_ns ? IDLE_REST_NS : CONTROL_REST_NS);
    orders_note_work(report);
    if (status == VRL_E_TIMEOUT)
        report->worked_ns = clock_now_ns();
    if (status != VRL_OK)
        return status;
    if (idle_since_ns && (report->worked_ns > idle_since_ns || gate_is_blocking()))
        return FAIL(VRL_E_TIMEOUT, "it has new work");
    vmm_keep_rdma_on_card();
    report->stays = 0;
    accounts_lock();
    accounts_each(settle_account, report);
    accounts_unlock();
    return VRL_OK;
}

typedef struct amounts {
    const control_message *order; /* NULL for all */
    uint64_t bytes[MAX_ORDINALS];
} amounts;

static void find_amount(account *each, void *closure)
{
    amounts *self = closure;
    int index = member_card(jobs_parkable(), each->uuid);
    if (index >= 0)
        self->bytes[each->ordinal] =
            self->order ? self->order->cards[index].movable_bytes : SWAP_ALL;
}

static vrl_status prepare(const control_message *order, control_message *report)
{
    vrl_status status = VRL_OK;
    if (gate_read() == GATE_PARKED)
        quiesce_parked();
    else if (gate_read() != GATE_SHUT)
        status = shut(0, report);
    if (status == VRL_OK)
        status = ipc_suspend_imports();
    if (status != VRL_OK)
        return status;
    amounts wanted = {.order = order};
    accounts_lock();
    accounts_each(find_amount, &wanted);
    accounts_unlock();
    status = moves_prepare(wanted.bytes, has_run);
    has_run = false;
    moves_all = !order || order->cards[0].movable_bytes == SWAP_ALL;
    return status;
}

/* One that has joined since the job came to rest has nothing prepared. */
static vrl_status move(control_message *report)
{
    vrl_status status = gate_read() == GATE_SHUT ? VRL_OK : prepare(&(control_message){0}, report);
    if (status != VRL_OK)
        return status;
    host_space_note_running(false);
    status = moves_out();
    /* It is to hold no more than has moved. Unpinning is slow, so a waiter's answer goes first. */
    if (moves_all)
        host_space_free_spare((host_usage){UINT64_MAX, UINT64_MAX});
    else
        reclaim_all_spare();
    gate_set(GATE_PARKED);
    return status;
}

static vrl_status park_all(control_message *report)
{
    vrl_status status = prepare(NULL, report);
    vrl_status moved = gate_read() == GATE_SHUT ? move(report) : VRL_OK;
    return status != VRL_OK ? status : moved;
}

static vrl_status fill(int stop_fd)
{
    if (gate_read() != GATE_PARKED)
        return VRL_OK;
    quiesce_parked();
    vrl_status status = moves_fill(stop_fd);
    gate_set(GATE_PARKED);
    return status;
}

static vrl_status reopen(void)
{
    if (gate_read() == GATE_PARKED)
        quiesce_parked();
    bool is_shut = gate_read() == GATE_SHUT;
    vrl_status status = is_shut ? moves_in() : VRL_OK;
    has_run = true;
    if (status == VRL_OK && is_shut)
        status = ipc_resume_imports();
    if (status == VRL_OK && is_shut)
        host_space_note_running(true);
    gate_set(status == VRL_OK ? GATE_OPEN : GATE_PARKED);
    return status;
}

static vrl_status obey(const control_message *order, control_message *report, int stop_fd)
{
    if (order->kind != CONTROL_MOVE)
        moves_cancel();
    switch (order->kind) {
    case CONTROL_OPEN:
        return reopen();
    case CONTROL_PREPARE:
        return prepare(order, report);
    case CONTROL_MOVE:
        return move(report);
    case CONTROL_PARK:
        return park_all(report);
    case CONTROL_FILL:
        return fill(stop_fd);
    case CONTROL_DROP:
        if (!is_exiting && gate_read() == GATE_OPEN)
            caches_drop(order->round_ns);
        return VRL_OK;
    case CONTROL_REST:
        return is_exiting && gate_read() == GATE_OPEN ? VRL_OK : quiesce_round(order);
    default:
        return gate_read() == GATE_PARKED ? VRL_OK : shut(order->worked_ns, report);
    }
}

/* The driver is being shut down in another thread, and the exit frees the memory anyway. So an
 * order waits, unless an exit handler needs the card or is slow. */
static void await_own_exit(void)
{
    static uint64_t deadline_ns;
    if (!is_exiting || gate_read() != GATE_PARKED)
        return;
    deadline_ns = deadline_ns ? deadline_ns : clock_now_ns() + EXIT_PATIENCE_NS;
    while (!gate_is_blocking() && clock_now_ns() < deadline_ns)
        clock_sleep(MILLISECOND);
}

void orders_carry_out(const control_message *order, control_message *report, int stop_fd)
{
    pthread_mutex_lock(&order_mutex);
    await_own_exit();
    vrl_status status = obey(order, report, stop_fd);
    pthread_mutex_unlock(&order_mutex);

    report->serial = order->serial;
    report->hindrance = status == VRL_OK           ? VRL_HINDRANCE_NONE
                        : status == VRL_E_TIMEOUT  ? VRL_HINDRANCE_BUSY
                        : status == VRL_E_HOST_OOM ? VRL_HINDRANCE_HOST_RAM
                                                   : VRL_HINDRANCE_FAILED;
    memset(report->text, 0, sizeof report->text);
    if (status != VRL_OK)
        text_copy(report->text, sizeof report->text, vrl_error_message());
}

static void describe_card(account *each, void *closure)
{
    control_message *report = closure;
    control_card *card = card_in(report, each);
    if (!card)
        return;
    vmm_usage usage = vmm_usage_of(each->ordinal);
    host_usage copies = pieces_usage_of(each->ordinal);
    card->movable_bytes = usage.movable_bytes;
    card->swapped_bytes = usage.swapped_bytes;
    report->copies[card - report->cards] =
        (control_copies){(uint32_t)(copies.ram_bytes / MIB), (uint32_t)(copies.disk_bytes / MIB)};
    if (!each->in_flight) /* else a charge may be ahead of its memory */
        describe_staying(each, card, report);
}

void orders_describe(control_message *report)
{
    report->kind = CONTROL_REPORT;
    report->is_blocked = gate_read() != GATE_OPEN && gate_is_blocking();
    report->waits_for_room = gate_is_waiting_for_room();
    report->has_cache = caches_exist();
    orders_note_work(report);
    accounts_lock();
    accounts_each(describe_card, report);
    accounts_unlock();
    bool has_staying = false;
    for (unsigned i = 0; i < MAX_CARDS; i++)
        has_staying |= report->cards[i].staying_bytes > 0;
    report->stays = has_staying ? report->stays : 0;
}

bool orders_reclaim(const control_message *report)
{
    pthread_mutex_lock(&order_mutex);
    bool has_worked = !is_exiting && reclaim_host_space(report->worked_ns);
    pthread_mutex_unlock(&order_mutex);
    return has_worked;
}

void orders_end(void)
{
    pthread_mutex_lock(&order_mutex);
    is_exiting = true;
    /* Between two orders of a park. The next one must not call the driver while that shuts down,
     * and exit handlers must be able to free. */
    if (gate_holds_all(gate_read())) {
        moves_cancel();
        gate_set(gate_read() == GATE_SHUT ? GATE_PARKED : GATE_OPEN);
    }
    pthread_mutex_unlock(&order_mutex);
}

void orders_reset_in_child(void)
{
    pthread_mutex_init(&order_mutex, NULL);
    moves_reset_in_child();
}
