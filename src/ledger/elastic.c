#include "ledger/elastic.h"

#include "base/error.h"
#include "ledger/lease.h"
#include "ledger/survey.h"

#include <inttypes.h>

#define HEARTBEAT_NS (500 * MILLISECOND)

static vrl_status work_out(survey *view, const claim *own, uint64_t *out_bytes)
{
    vrl_status status = survey_take(view, SCAN_RECORDS);
    books in = survey_books(view);
    return status == VRL_OK ? policy_target(&in, own, out_bytes) : status;
}

static vrl_status find_target(vrl_ledger *ledger, holding *lease, uint64_t held_bytes,
                              uint64_t *out_bytes)
{
    survey view = survey_make(ledger);
    vrl_status status = work_out(&view, lease->claim, out_bytes);
    /* A survey counts twice what is allocated or handed over while it is taken, and our own lease
     * if its record is gone. That is the safe side for a grant, but would empty a cache for
     * nothing. */
    if (status == VRL_OK && *out_bytes < held_bytes) {
        uint64_t again_bytes = 0;
        (void)lease_publish(ledger, lease, false);
        if (work_out(&view, lease->claim, &again_bytes) == VRL_OK)
            *out_bytes = max_u64(*out_bytes, again_bytes);
    }
    survey_free(&view);
    return status;
}

/* Tells the others that we look, and since when we have been asked. If that cannot be written they
 * take us for rigid, which is safe. */
static void answer(vrl_ledger *ledger, holding *lease, bool is_asked, uint64_t now_ns)
{
    claim *own = lease->claim;
    if (is_asked == (own->asked_since_ns != 0) && now_ns - own->heartbeat_ns < HEARTBEAT_NS)
        return;
    bool was_silent = claim_is_silent(own, now_ns);
    own->heartbeat_ns = now_ns;
    own->asked_since_ns = !is_asked ? 0 : own->asked_since_ns ? own->asked_since_ns : now_ns;
    (void)lease_publish(ledger, lease, was_silent);
    if (sub_or_zero(own->expiry_ns, now_ns) < own->lease_ns - own->lease_ns / 8)
        (void)lease_renew(ledger, lease);
}

vrl_status elastic_refresh(vrl_ledger *ledger, holding *lease)
{
    gauge *watch = &lease->gauge;
    vrl_status status = gauge_open(watch);
    if (status != VRL_OK || !gauge_is_due(watch))
        return status;
    gauge_rewind(watch, ledger->folder);
    const claim *own = lease->claim;
    uint64_t held_bytes = claim_held_bytes(own, &own->cards[0], clock_now_ns());
    uint64_t bytes = 0;
    status = find_target(ledger, lease, held_bytes, &bytes);
    if (status != VRL_OK)
        return status;
    uint64_t now_ns = clock_now_ns();
    watch->target_bytes = damper_pass(&watch->damper, bytes, held_bytes, now_ns);
    watch->looks++;
    answer(ledger, lease, bytes < held_bytes, now_ns);
    return VRL_OK;
}

vrl_status vrl_ledger_target(vrl_ledger *ledger, vrl_lease_id id, uint64_t *out_bytes)
{
    holding *lease;
    vrl_status status = out_bytes ? lease_lock(ledger, id, &lease) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    bool is_elastic = lease->claim->flags & CLAIM_ELASTIC;
    if (is_elastic)
        status = elastic_refresh(ledger, lease);
    if (status == VRL_OK)
        *out_bytes = is_elastic ? lease->gauge.target_bytes : lease->claim->cards[0].budget_bytes;
    ledger_unlock(ledger);
    return status;
}

vrl_status vrl_ledger_target_fd(vrl_ledger *ledger, vrl_lease_id id, int *out_fd)
{
    holding *lease;
    vrl_status status = out_fd ? lease_lock(ledger, id, &lease) : FAIL_NULL();
    if (status != VRL_OK)
        return status;
    status = lease->claim->flags & CLAIM_ELASTIC
                 ? gauge_open(&lease->gauge)
                 : FAIL(VRL_E_INVALID, "lease %" PRIu64 " is not elastic: it has no ceiling", id);
    *out_fd = lease->gauge.poll_fd;
    ledger_unlock(ledger);
    return status;
}
