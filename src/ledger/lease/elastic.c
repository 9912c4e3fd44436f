#include "ledger/lease/elastic.h"

#include "base/error.h"
#include "ledger/lease/held.h"
#include "ledger/lease/reading.h"

#include <inttypes.h>

#define HEARTBEAT_NS (500 * MILLISECOND)

/* What is stored of our own lease may be stale or gone. */
static vrl_status work_out(ledger_reading *view, const lease_record *own, uint64_t *out_bytes)
{
    vrl_status status = reading_take(view, SCAN_RECORDS);
    if (status != VRL_OK)
        return status;
    lease_record *copy = lease_copy(own, ALL_CARDS);
    if (!copy)
        return FAIL_HOST_OOM();
    copy->heartbeat_ns = view->scan.now_ns;
    holder_plan planned = {0};
    status = scan_replace_holder(&view->scan, copy);
    if (status == VRL_OK)
        status = reading_plan_holder(view, &own->rank, &planned);
    *out_bytes = planned.target_bytes[0];
    return status;
}

static vrl_status find_target(vrl_ledger *ledger, lease_file *lease, uint64_t held_bytes,
                              uint64_t *out_bytes)
{
    ledger_reading view = reading_make(ledger);
    vrl_status status = work_out(&view, lease->record, out_bytes);
    /* A reading counts twice what is allocated or handed over while it is taken, and our own lease
     * if its record is gone. That is the safe side for a grant, but would empty a cache for
     * nothing. */
    if (status == VRL_OK && *out_bytes < held_bytes) {
        uint64_t again_bytes = 0;
        (void)lease_publish(ledger, lease, false);
        if (work_out(&view, lease->record, &again_bytes) == VRL_OK)
            *out_bytes = max_u64(*out_bytes, again_bytes);
    }
    reading_free(&view);
    return status;
}

/* Tells the others that we look, and since when we have been asked. If that cannot be written they
 * take us for rigid, which is safe. */
static void answer(vrl_ledger *ledger, lease_file *lease, bool is_asked, uint64_t now_ns)
{
    lease_record *own = lease->record;
    if (is_asked)
        lease->last_asked_ns = now_ns;
    else if (own->asked_since_ns &&
             lease->last_asked_ns - own->asked_since_ns > SILENCE_NS - HEARTBEAT_NS)
        is_asked = now_ns - lease->last_asked_ns < STAYS_OVERDUE_NS;
    if (is_asked == (own->asked_since_ns != 0) && now_ns - own->heartbeat_ns < HEARTBEAT_NS)
        return;
    bool was_silent = lease_is_silent(own, now_ns);
    own->heartbeat_ns = now_ns;
    own->asked_since_ns = !is_asked ? 0 : own->asked_since_ns ? own->asked_since_ns : now_ns;
    (void)lease_publish(ledger, lease, was_silent);
    if (sub_or_zero(own->expiry_ns, now_ns) < own->lease_ns - own->lease_ns / 8)
        (void)lease_renew(ledger, lease);
}

vrl_status elastic_refresh(vrl_ledger *ledger, lease_file *lease)
{
    folder_watch *watch = &lease->watch;
    vrl_status status = folder_watch_open(watch);
    if (status != VRL_OK || !folder_watch_is_due(watch))
        return status;
    folder_watch_rearm(watch, ledger->folder);
    const lease_record *own = lease->record;
    uint64_t held_bytes = lease_held_bytes(own, &own->cards[0], clock_now_ns());
    uint64_t bytes = 0;
    status = find_target(ledger, lease, held_bytes, &bytes);
    if (status != VRL_OK)
        return status;
    uint64_t now_ns = clock_now_ns();
    watch->target_bytes = target_delay_apply(&watch->delay, bytes, held_bytes, now_ns);
    watch->looks++;
    answer(ledger, lease, bytes < held_bytes, now_ns);
    return VRL_OK;
}

vrl_status vrl_ledger_target(vrl_ledger *ledger, vrl_lease_id id, uint64_t *out_bytes)
{
    lease_file *lease;
    vrl_status status = out_bytes ? lease_lock(ledger, id, &lease) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    bool is_elastic = lease_shrinks(lease->record);
    if (is_elastic)
        status = elastic_refresh(ledger, lease);
    if (status == VRL_OK)
        *out_bytes = is_elastic ? lease->watch.target_bytes : lease->record->cards[0].charge_bytes;
    ledger_unlock(ledger);
    return status;
}

vrl_status vrl_ledger_target_fd(vrl_ledger *ledger, vrl_lease_id id, int *out_fd)
{
    lease_file *lease;
    vrl_status status = out_fd ? lease_lock(ledger, id, &lease) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    status = lease_shrinks(lease->record)
                 ? folder_watch_open(&lease->watch)
                 : FAIL(VRL_E_INVALID, "lease %" PRIu64 " is not elastic: it has no ceiling", id);
    *out_fd = lease->watch.poll_fd;
    ledger_unlock(ledger);
    return status;
}
