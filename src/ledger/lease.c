#include "ledger/lease.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/file.h"
#include "base/units.h"
#include "ledger/admit.h"
#include "ledger/alarm.h"
#include "ledger/explain.h"
#include "ledger/folder.h"
#include "ledger/locks.h"

#include <inttypes.h>

vrl_status lease_check_budget(uint64_t budget_bytes)
{
    if (budget_bytes == 0)
        return FAIL(VRL_E_INVALID, "the budget is zero");
    if (budget_bytes > VRL_MAX_BYTES)
        return FAIL(VRL_E_INVALID, "a budget of %" PRIu64 " bytes is over the limit of 128 TiB",
                    budget_bytes);
    return VRL_OK;
}

holding *lease_find(vrl_ledger *ledger, vrl_lease_id id)
{
    for (size_t i = ledger->leases.count; i-- > 0;)
        if (ledger->leases.items[i].name.rank.id == id)
            return &ledger->leases.items[i];
    return NULL;
}

static void mark_if_keeper(vrl_ledger *ledger, int folder_fd, const holding *lease)
{
    if (lease->role == ROLE_KEEPER)
        ledger_mark(ledger, folder_fd, lease->claim);
}

vrl_status lease_publish(vrl_ledger *ledger, holding *lease, bool has_shrunk)
{
    uint64_t began = profile_begin(&ledger->profile);
    int folder_fd;
    vrl_status status = folder_open(ledger->folder, &folder_fd);
    if (status == VRL_OK && !holding_is_intact(lease, folder_fd)) {
        status = holding_publish(lease, folder_fd);
        if (status == VRL_OK)
            mark_if_keeper(ledger, folder_fd, lease);
    }
    if (status == VRL_OK && has_shrunk)
        alarm_ring(folder_fd, &lease->name);
    private_close(&folder_fd);
    profile_end(&ledger->profile, VRL_PHASE_WRITE, began);
    return status;
}

static void note_answer(holding *lease)
{
    const claim_card *card = &lease->claim->cards[0];
    if (max_u64(card->budget_bytes, card->reported_bytes) <= lease->gauge.target_bytes)
        lease->claim->asked_since_ns = 0;
}

/* Sets one of the claim's figures, and puts the old one back if that cannot be published. */
static vrl_status change(vrl_ledger *ledger, holding *lease, uint64_t *figure, uint64_t bytes)
{
    const claim *own = lease->claim;
    uint64_t now = clock_now_ns();
    uint64_t held_before = claim_held_bytes(own, &own->cards[0], now);
    uint64_t before = *figure;
    *figure = bytes;
    note_answer(lease);
    bool has_shrunk = claim_held_bytes(own, &own->cards[0], now) < held_before;
    vrl_status status = lease_publish(ledger, lease, has_shrunk);
    if (status != VRL_OK)
        *figure = before;
    return status;
}

vrl_status lease_report(vrl_ledger *ledger, holding *lease, uint64_t use_bytes)
{
    claim *own = lease->claim;
    uint64_t flags = own->flags;
    own->flags |= CLAIM_REPORTS_USE;
    vrl_status status = change(ledger, lease, &own->cards[0].reported_bytes, use_bytes);
    if (status != VRL_OK)
        own->flags = flags;
    return status;
}

void lease_give_back(vrl_ledger *ledger, holding *lease, uint64_t use_bytes)
{
    claim *own = lease->claim;
    claim_card *card = &own->cards[0];
    uint64_t now = clock_now_ns();
    uint64_t held_before = claim_held_bytes(own, card, now);
    card->reported_bytes = use_bytes;
    if (own->flags & CLAIM_ELASTIC)
        card->budget_bytes = min_u64(card->budget_bytes, max_u64(own->floor_bytes, use_bytes));
    note_answer(lease);
    (void)lease_publish(ledger, lease, claim_held_bytes(own, card, now) < held_before);
}

vrl_status lease_ask_for_more(vrl_ledger *ledger, holding *lease, uint64_t budget_bytes)
{
    survey view = survey_make(ledger);
    verdict result;
    vrl_status status = lease_publish(ledger, lease, false);
    if (status == VRL_OK)
        status = admit_more(&view, lease, budget_bytes, &result);
    if (status == VRL_OK && result.chosen)
        mark_if_keeper(ledger, view.folder_fd, lease);
    else if (status == VRL_OK)
        status = explain_refusal(&view, lease->claim, &result);
    survey_free(&view);
    return status;
}

vrl_status lease_renew(vrl_ledger *ledger, holding *lease)
{
    claim *own = lease->claim;
    uint64_t expiry_ns = own->expiry_ns;
    uint64_t expiry_unix_ns = own->expiry_unix_ns;
    bool is_parked = own->flags & CLAIM_PARKED; /* it has no promise to lose */
    if (is_parked || !claim_is_expired(own, clock_now_ns())) {
        claim_start_term(own);
        vrl_status status = lease_publish(ledger, lease, false);
        /* If it expired before the write landed, its room may have gone to another. */
        if (status == VRL_OK && (is_parked || clock_now_ns() < expiry_ns))
            return VRL_OK;
        own->expiry_ns = expiry_ns;
        own->expiry_unix_ns = expiry_unix_ns;
        if (status != VRL_OK)
            return status;
    }
    return lease_ask_for_more(ledger, lease, 0);
}

void lease_prepare_to_wake(holding *lease)
{
    claim *own = lease->claim;
    for (claim_card *card = own->cards; own->flags & CLAIM_RANGED && card < own->cards + own->count;
         card++)
        card->budget_bytes =
            max_u64(own->floor_bytes,
                    min_u64(card_use_bytes(card) + card->parked_bytes, own->ceiling_bytes));
}

static void forget(vrl_ledger *ledger, holding *lease)
{
    *lease = ledger->leases.items[--ledger->leases.count];
}

static void end(vrl_ledger *ledger, holding *lease)
{
    uint64_t began = profile_begin(&ledger->profile);
    ledger_unmark(ledger, lease->claim);
    holding_withdraw(lease, ledger->folder);
    forget(ledger, lease);
    profile_end(&ledger->profile, VRL_PHASE_WRITE, began);
}

bool lease_leave(vrl_ledger *ledger, holding *lease)
{
    if (!seats_any_member(lease->fd)) {
        end(ledger, lease);
        return false;
    }
    ledger_unmark(ledger, lease->claim);
    holding_close(lease);
    forget(ledger, lease);
    return true;
}

vrl_status lease_lock(vrl_ledger *ledger, vrl_lease_id id, holding **out)
{
    if (!ledger)
        return FAIL(VRL_E_INVALID, "the ledger is NULL");
    ledger_lock(ledger);
    *out = lease_find(ledger, id);
    if (*out)
        return VRL_OK;
    ledger_unlock(ledger);
    return FAIL(VRL_E_NOT_FOUND, "this process holds no lease %" PRIu64 " through this handle", id);
}

vrl_status vrl_ledger_resize(vrl_ledger *ledger, vrl_lease_id id, uint64_t budget_bytes)
{
    holding *lease;
    vrl_status status = lease_check_budget(budget_bytes);
    if (status == VRL_OK)
        status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    const claim *own = lease->claim;
    claim_card *card = &lease->claim->cards[0];
    if (own->flags & CLAIM_ELASTIC &&
        (budget_bytes < own->floor_bytes || budget_bytes > own->ceiling_bytes))
        status = FAIL(VRL_E_INVALID, "%s is not from the lease's floor of %s to its ceiling of %s",
                      SIZE_TEXT(budget_bytes), SIZE_TEXT(own->floor_bytes),
                      SIZE_TEXT(own->ceiling_bytes));
    else
        status = budget_bytes <= card->budget_bytes
                     ? change(ledger, lease, &card->budget_bytes, budget_bytes)
                     : lease_ask_for_more(ledger, lease, budget_bytes);
    ledger_unlock(ledger);
    return status;
}

vrl_status vrl_ledger_report_use(vrl_ledger *ledger, vrl_lease_id id, uint64_t actual_bytes)
{
    if (actual_bytes > VRL_MAX_BYTES)
        return FAIL(VRL_E_INVALID, "a use of %" PRIu64 " bytes is over the limit of 128 TiB",
                    actual_bytes);
    holding *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    status =
        lease_report(ledger, lease, min_u64(actual_bytes + lease->region_bytes, VRL_MAX_BYTES));
    ledger_unlock(ledger);
    return status;
}

vrl_status vrl_ledger_renew(vrl_ledger *ledger, vrl_lease_id id)
{
    holding *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    status = lease_renew(ledger, lease);
    ledger_unlock(ledger);
    return status;
}

vrl_status vrl_ledger_release(vrl_ledger *ledger, vrl_lease_id id)
{
    holding *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    end(ledger, lease);
    ledger_unlock(ledger);
    return VRL_OK;
}
