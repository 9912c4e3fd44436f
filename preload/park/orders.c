#include "orders.h"

#include "account.h"
#include "gate.h"
#include "linear.h"
#include "movable.h"
#include "move.h"
#include "parking.h"
#include "rest.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

/* A job that has called nothing for a while has either ended its work, or is in a long kernel. */
#define IDLE_REST_NS (250 * MILLISECOND)

static pthread_mutex_t ordering = PTHREAD_MUTEX_INITIALIZER;
static bool is_exiting;
/* Memory is charged before it comes back, and until it has gone. */
static atomic_bool is_moving;

uint64_t parking_away_bytes(cu_device ordinal)
{
    return is_moving ? 0 : movable_sums_of(ordinal).away_bytes;
}

static void begin_move(account *each, void *unused)
{
    (void)unused;
    each->in_flight++;
    account_restate(each);
}

static void end_move(account *each, void *unused)
{
    (void)unused;
    each->in_flight--;
    account_reconcile(each);
    account_restate(each);
}

static vrl_status move_with_accounts(vrl_status (*move)(void))
{
    char cause[ERROR_MESSAGE_BYTES];
    accounts_lock();
    is_moving = true;
    accounts_each(begin_move, NULL);
    accounts_unlock();
    vrl_status status = move();
    error_save(cause);
    accounts_lock();
    is_moving = false;
    accounts_each(end_move, NULL);
    accounts_unlock();
    error_restore(cause);
    return status;
}

static parley_card *card_in(parley *report, const account *which)
{
    int index = member_card(jobs_parkable(), which->uuid);
    return index >= 0 ? &report->cards[index] : NULL;
}

static void take_stock(account *each, void *closure)
{
    parley *report = closure;
    parley_card *card = card_in(report, each);
    if (!card)
        return;
    account_trim(each);
    account_reconcile(each);
    movable_sums sums = movable_sums_of(each->ordinal);
    uint64_t managed_bytes = each->tracked_bytes[CHARGE_UNLISTED];
    uint64_t drivers_bytes =
        sub_or_zero(each->tracked_bytes[CHARGE_LISTED] + linear_unused_bytes(each->ordinal),
                    sums.movable_bytes + sums.away_bytes + sums.fixed_bytes);
    card->staying_bytes = sums.fixed_bytes + managed_bytes + drivers_bytes;
    card->is_charged = account_restate(each) > 0;
    report->stays |=
        sums.stays | (managed_bytes ? STAYS_MANAGED : 0) | (drivers_bytes ? STAYS_WITH_DRIVER : 0);
}

static void note_work(parley *report)
{
    if (gate_take_work())
        report->worked_ns = clock_now_ns();
}

static vrl_status shut(uint64_t idle_since_ns, parley *report)
{
    if (is_exiting && gate_read() == GATE_OPEN)
        return FAIL(VRL_E_TIMEOUT, "one of its processes is ending");
    vrl_status status = gate_read() == GATE_SHUT
                            ? VRL_OK
                            : rest_come(idle_since_ns ? IDLE_REST_NS : PARLEY_REST_NS);
    note_work(report);
    if (status == VRL_E_TIMEOUT)
        report->worked_ns = clock_now_ns();
    if (status != VRL_OK)
        return status;
    if (idle_since_ns && (report->worked_ns > idle_since_ns || gate_is_blocking()))
        return FAIL(VRL_E_TIMEOUT, "it has new work");
    movable_fix_for_rdma();
    report->stays = 0;
    accounts_lock();
    accounts_each(take_stock, report);
    accounts_unlock();
    return VRL_OK;
}

static vrl_status park(parley *report)
{
    vrl_status status = shut(0, report);
    if (status != VRL_OK)
        return status;
    status = move_with_accounts(move_out);
    gate_set(GATE_PARKED);
    return status;
}

static vrl_status reopen(void)
{
    vrl_status status = VRL_OK;
    if (gate_read() == GATE_PARKED) {
        gate_set(GATE_SHUT);
        gate_drain(UINT64_MAX); /* only releases are inside */
        status = move_with_accounts(move_in);
    }
    gate_set(status == VRL_OK ? GATE_OPEN : GATE_PARKED);
    return status;
}

void orders_carry_out(const parley *order, parley *report)
{
    pthread_mutex_lock(&ordering);
    vrl_status status = VRL_OK;
    if (order->kind == PARLEY_OPEN)
        status = reopen();
    else if (order->kind == PARLEY_PARK)
        status = park(report);
    else if (gate_read() != GATE_PARKED)
        status = shut(order->worked_ns, report);
    pthread_mutex_unlock(&ordering);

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
    parley_card *card = card_in(closure, each);
    movable_sums sums = movable_sums_of(each->ordinal);
    if (card) {
        card->movable_bytes = sums.movable_bytes;
        card->parked_bytes = sums.away_bytes;
    }
}

void orders_describe(parley *report)
{
    report->kind = PARLEY_REPORT;
    report->is_blocked = gate_read() != GATE_OPEN && gate_is_blocking();
    note_work(report);
    accounts_lock();
    accounts_each(describe_card, report);
    accounts_unlock();
}

void orders_end(void)
{
    pthread_mutex_lock(&ordering);
    is_exiting = true;
    pthread_mutex_unlock(&ordering);
}

void orders_reset_in_child(void)
{
    pthread_mutex_init(&ordering, NULL);
    is_moving = false;
}
