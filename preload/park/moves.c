#include "moves.h"

#include "account.h"
#include "parking.h"

#include "base/error.h"
#include "swap/swap.h"

#include <poll.h>
#include <string.h>

#define FILL_POLL_MS 1

/* The accounts' lock guards these. */
static bool is_moving;
static bool has_paid_ahead[MAX_ORDINALS];
static uint64_t unpaid_bytes[MAX_ORDINALS]; /* then: how much of the swapped is not charged */

static int fill_stop_fd;

bool parking_is_moving(void)
{
    return is_moving;
}

uint64_t parking_swapped_bytes(cu_device ordinal)
{
    vmm_usage usage = vmm_usage_of(ordinal);
    return usage.lost_bytes +
           (has_paid_ahead[ordinal] ? unpaid_bytes[ordinal] : usage.swapped_bytes);
}

static void forget_move(void)
{
    is_moving = false;
    memset(has_paid_ahead, 0, sizeof has_paid_ahead);
}

static void begin_move(void)
{
    accounts_lock();
    is_moving = true;
    accounts_unlock();
}

static void settle(account *each, void *unused)
{
    (void)unused;
    account_reconcile(each);
    account_publish(each);
}

static vrl_status end_move(vrl_status status)
{
    char cause[ERROR_MESSAGE_BYTES];
    error_save(cause);
    accounts_lock();
    forget_move();
    accounts_each(settle, NULL);
    accounts_unlock();
    error_restore(cause);
    return status;
}

static void publish(cu_device ordinal)
{
    const account *self = account_of(ordinal);
    accounts_lock();
    if (self)
        account_publish(self);
    accounts_unlock();
}

static void charge_overhead(account *each, void *unused)
{
    (void)unused;
    each->overhead_bytes += swap_prepared_overhead_bytes(each->ordinal);
    account_publish(each);
}

vrl_status moves_prepare(const uint64_t bytes[MAX_ORDINALS], bool has_run)
{
    vrl_status status = swap_prepare(bytes, has_run);
    if (status != VRL_OK)
        return status;
    accounts_lock();
    accounts_each(settle, NULL); /* the fingerprint's kernel may be new */
    is_moving = true;
    accounts_each(charge_overhead, NULL);
    accounts_unlock();
    return VRL_OK;
}

void moves_cancel(void)
{
    swap_cancel();
    if (is_moving)
        (void)end_move(VRL_OK);
}

vrl_status moves_out(void)
{
    begin_move();
    return end_move(swap_out(publish));
}

static bool charge_all(cu_device ordinal, uint64_t bytes)
{
    (void)bytes;
    if (has_paid_ahead[ordinal])
        return true;
    accounts_lock();
    has_paid_ahead[ordinal] = true;
    unpaid_bytes[ordinal] = 0;
    accounts_unlock();
    publish(ordinal);
    return true;
}

vrl_status moves_in(void)
{
    begin_move();
    return end_move(swap_in(charge_all));
}

/* False if the wake is no longer chosen. */
static bool charge_what_fits(const account *self)
{
    accounts_lock();
    uint64_t *unpaid = &unpaid_bytes[self->ordinal];
    if (!has_paid_ahead[self->ordinal])
        *unpaid = vmm_usage_of(self->ordinal).swapped_bytes;
    has_paid_ahead[self->ordinal] = true;
    uint64_t added_bytes = 0;
    int card = member_card(jobs_parkable(), self->uuid);
    bool is_chosen =
        card >= 0 && member_fill(jobs_parkable(), (unsigned)card, *unpaid, &added_bytes);
    *unpaid -= added_bytes;
    account_publish(self);
    accounts_unlock();
    return is_chosen;
}

static bool is_paid(cu_device ordinal, uint64_t bytes)
{
    return has_paid_ahead[ordinal] &&
           unpaid_bytes[ordinal] + bytes <= vmm_usage_of(ordinal).swapped_bytes;
}

static bool wait_for_room(cu_device ordinal, uint64_t bytes)
{
    const account *self = account_of(ordinal);
    struct pollfd stop = {.fd = fill_stop_fd, .events = POLLIN};
    while (!is_paid(ordinal, bytes))
        if (!self || !charge_what_fits(self) ||
            (!is_paid(ordinal, bytes) && poll(&stop, 1, FILL_POLL_MS) != 0))
            return false;
    return true;
}

vrl_status moves_fill(int stop_fd)
{
    fill_stop_fd = stop_fd;
    begin_move();
    return end_move(swap_in(wait_for_room));
}

void moves_reset_in_child(void)
{
    forget_move();
}
