#include "ledger/charge.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/allotment.h"
#include "ledger/elastic.h"
#include "ledger/lease.h"

#include <inttypes.h>
#include <string.h>

vrl_status charge_check_lease(vrl_ledger *ledger, vrl_lease_id id, const vrl_device *device)
{
    holding *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    const char *uuid = lease->claim->cards[0].uuid;
    if (strcmp(uuid, device->uuid) != 0)
        status = FAIL(VRL_E_INVALID, "lease %" PRIu64 " is for %s, not %s", id, uuid, device->uuid);
    ledger_unlock(ledger);
    return status;
}

static uint64_t room_of(const claim *own)
{
    const claim_card *card = &own->cards[0];
    return claim_is_expired(own, clock_now_ns())
               ? 0
               : sub_or_zero(card->budget_bytes, card->reported_bytes);
}

uint64_t charge_room_bytes(vrl_ledger *ledger, vrl_lease_id id)
{
    ledger_lock(ledger);
    const holding *lease = lease_find(ledger, id);
    uint64_t bytes = lease ? room_of(lease->claim) : 0;
    if (lease && lease->claim->flags & CLAIM_ELASTIC)
        bytes = max_u64(bytes, sub_or_zero(lease->gauge.looks ? lease->gauge.target_bytes
                                                              : lease->claim->ceiling_bytes,
                                           lease->claim->cards[0].reported_bytes));
    ledger_unlock(ledger);
    return bytes;
}

vrl_status charge_read_share(vrl_ledger *ledger, vrl_lease_id id, uint64_t own_bytes,
                             charge_share *out)
{
    holding *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    bool is_elastic = lease->claim->flags & CLAIM_ELASTIC;
    if (is_elastic)
        status = elastic_refresh(ledger, lease);
    const claim_card *card = &lease->claim->cards[0];
    uint64_t target_bytes = is_elastic ? lease->gauge.target_bytes : card->budget_bytes;
    *out = (charge_share){sub_or_zero(target_bytes + own_bytes, card->reported_bytes),
                          lease->gauge.looks};
    ledger_unlock(ledger);
    return status;
}

static vrl_status borrow(vrl_ledger *ledger, holding *lease, uint64_t bytes)
{
    uint64_t use_bytes = lease->claim->cards[0].reported_bytes;
    if (use_bytes + bytes > lease->claim->ceiling_bytes)
        return FAIL(VRL_E_DEVICE_OOM, "the lease's ceiling of %s has %s left",
                    SIZE_TEXT(lease->claim->ceiling_bytes),
                    SIZE_TEXT(sub_or_zero(lease->claim->ceiling_bytes, use_bytes)));
    vrl_status status = lease_ask_for_more(ledger, lease, use_bytes + bytes);
    if (status != VRL_OK)
        return vrl_error_shortfall()
                   ? FAIL(VRL_E_DEVICE_OOM, "the lease cannot borrow %s more now: %s",
                          SIZE_TEXT(bytes), vrl_error_message())
                   : status;
    status = lease_report(ledger, lease, use_bytes + bytes);
    if (status != VRL_OK)
        lease_give_back(ledger, lease, use_bytes);
    return status;
}

vrl_status charge_add(vrl_ledger *ledger, vrl_lease_id id, uint64_t bytes)
{
    ledger_lock(ledger);
    holding *lease = lease_find(ledger, id);
    vrl_status status;
    if (!lease || claim_is_expired(lease->claim, clock_now_ns()))
        status =
            FAIL(VRL_E_DEVICE_OOM, "lease %" PRIu64 " has %s", id, lease ? "expired" : "ended");
    else if (bytes > room_of(lease->claim) && lease->claim->flags & CLAIM_ELASTIC)
        status = borrow(ledger, lease, bytes);
    else if (bytes > room_of(lease->claim))
        status =
            FAIL(VRL_E_DEVICE_OOM, "the lease of %s has %s left",
                 SIZE_TEXT(lease->claim->cards[0].budget_bytes), SIZE_TEXT(room_of(lease->claim)));
    else
        status = lease_report(ledger, lease, lease->claim->cards[0].reported_bytes + bytes);
    if (status == VRL_OK)
        lease->region_bytes += bytes;
    ledger_unlock(ledger);
    return status;
}

void charge_refund(vrl_ledger *ledger, vrl_lease_id id, uint64_t bytes)
{
    ledger_lock(ledger);
    holding *lease = lease_find(ledger, id);
    if (lease) {
        lease->region_bytes -= bytes;
        lease_give_back(ledger, lease, lease->claim->cards[0].reported_bytes - bytes);
    }
    ledger_unlock(ledger);
}

/* A share is taken of the whole card here, which errs upwards. */
static uint64_t allotted_ceiling_bytes(const vrl_device *device)
{
    allotment allotted;
    if (device->is_host || !allotment_read_enforced(&allotted))
        return UINT64_MAX;
    claim_card whole = {.capacity_bytes = device->total_bytes};
    text_copy(whole.uuid, sizeof whole.uuid, device->uuid);
    uint64_t bytes = allotment_budget(&allotted, &whole).bytes;
    return bytes ? bytes : UINT64_MAX;
}

vrl_status charge_ceiling_bytes(const vrl_device *device, uint64_t *out)
{
    *out = device->total_bytes;
    job_chain jobs;
    vrl_status status = job_chain_load_live(&jobs);
    for (size_t level = 0; level < jobs.count && status == VRL_OK; level++) {
        const claim *held = jobs.items[level].claim;
        for (unsigned i = 0; i < held->count; i++)
            if (strcmp(held->cards[i].uuid, device->uuid) == 0)
                *out = min_u64(*out, held->cards[i].budget_bytes);
    }
    job_chain_free(&jobs);
    *out = min_u64(*out, allotted_ceiling_bytes(device));
    return status;
}
