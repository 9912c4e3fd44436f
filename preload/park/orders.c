#include "orders.h"

#include "account.h"
#include "dispatch/gate/gate.h"
#include "parking.h"
#include "quiesce.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "swap/linear.h"
#include "swap/swap.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* A job that has called nothing for a while has either ended its work, or is in a long kernel. */
#define IDLE_REST_NS (250 * MILLISECOND)

static pthread_mutex_t order_mutex = PTHREAD_MUTEX_INITIALIZER;
static bool is_exiting;
/* Swapped memory is charged meanwhile: before it comes back, and until it has gone. */
static atomic_bool is_swapping;

uint64_t parking_swapped_bytes(cu_device ordinal)
{
    return is_swapping ? 0 : vmm_usage_of(ordinal).swapped_bytes;
}

static void begin_swap(account *each, void *unused)
{
    (void)unused;
    each->in_flight++;
    account_publish(each);
}

static void end_swap(account *each, void *unused)
{
    (void)unused;
    each->in_flight--;
    account_reconcile(each);
    account_publish(each);
}

static vrl_status swap_with_accounts(vrl_direction direction)
{
    char cause[ERROR_MESSAGE_BYTES];
    accounts_lock();
    is_swapping = true;
    accounts_each(begin_swap, NULL);
    accounts_unlock();
    vrl_status status = direction == VRL_TO_HOST ? swap_out(SWAP_ALL) : swap_in();
    error_save(cause);
    accounts_lock();
    is_swapping = false;
    accounts_each(end_swap, NULL);
    accounts_unlock();
    error_restore(cause);
    return status;
}

static control_card *card_in(control_message *report, const account *which)
{
    int index = member_card(jobs_parkable(), which->uuid);
    return index >= 0 ? &report->cards[index] : NULL;
}

static void measure_staying(account *each, void *closure)
{
    control_message *report = closure;
    control_card *card = card_in(report, each);
    if (!card)
        return;
    account_trim(each);
    account_reconcile(each);
    vmm_usage usage = vmm_usage_of(each->ordinal);
    uint64_t managed_bytes = each->tracked_bytes[CHARGE_UNLISTED];
    uint64_t drivers_bytes =
        sub_or_zero(each->tracked_bytes[CHARGE_LISTED] + linear_unused_bytes(each->ordinal),
                    usage.movable_bytes + usage.swapped_bytes + usage.staying_bytes);
    card->staying_bytes = usage.staying_bytes + managed_bytes + drivers_bytes;
    card->is_charged = account_publish(each) > 0;
    report->stays |=
        usage.stays | (managed_bytes ? STAYS_MANAGED : 0) | (drivers_bytes ? STAYS_WITH_DRIVER : 0);
}

static void note_work(control_message *report)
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
    note_work(report);
    if (status == VRL_E_TIMEOUT)
        report->worked_ns = clock_now_ns();
    if (status != VRL_OK)
        return status;
    if (idle_since_ns && (report->worked_ns > idle_since_ns || gate_is_blocking()))
        return FAIL(VRL_E_TIMEOUT, "it has new work");
    vmm_keep_rdma_on_card();
    report->stays = 0;
    accounts_lock();
    accounts_each(measure_staying, report);
    accounts_unlock();
    return VRL_OK;
}

static vrl_status park(control_message *report)
{
    vrl_status status = shut(0, report);
    if (status != VRL_OK)
        return status;
    status = swap_with_accounts(VRL_TO_HOST);
    gate_set(GATE_PARKED);
    return status;
}

static vrl_status reopen(void)
{
    vrl_status status = VRL_OK;
    if (gate_read() == GATE_PARKED) {
        gate_set(GATE_SHUT);
        gate_drain(UINT64_MAX); /* only releases are inside */
        status = swap_with_accounts(VRL_TO_DEVICE);
    }
    gate_set(status == VRL_OK ? GATE_OPEN : GATE_PARKED);
    return status;
}

void orders_carry_out(const control_message *order, control_message *report)
{
    pthread_mutex_lock(&order_mutex);
    vrl_status status = VRL_OK;
    if (order->kind == CONTROL_OPEN)
        status = reopen();
    else if (order->kind == CONTROL_PARK)
        status = park(report);
    else if (gate_read() != GATE_PARKED)
        status = shut(order->worked_ns, report);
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
    control_card *card = card_in(closure, each);
    vmm_usage usage = vmm_usage_of(each->ordinal);
    if (card) {
        card->movable_bytes = usage.movable_bytes;
        card->parked_bytes = usage.swapped_bytes;
    }
}

void orders_describe(control_message *report)
{
    report->kind = CONTROL_REPORT;
    report->is_blocked = gate_read() != GATE_OPEN && gate_is_blocking();
    note_work(report);
    accounts_lock();
    accounts_each(describe_card, report);
    accounts_unlock();
}

void orders_end(void)
{
    pthread_mutex_lock(&order_mutex);
    is_exiting = true;
    pthread_mutex_unlock(&order_mutex);
}

void orders_reset_in_child(void)
{
    pthread_mutex_init(&order_mutex, NULL);
    is_swapping = false;
}
