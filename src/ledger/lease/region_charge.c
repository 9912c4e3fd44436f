#include "ledger/lease/region_charge.h"

#include "base/arith.h"
#include "base/error.h"
#include "base/text.h"
#include "base/units.h"
#include "ledger/lease/elastic.h"
#include "ledger/lease/env_lease.h"
#include "ledger/lease/held.h"

#include <inttypes.h>
#include <string.h>

vrl_status charge_check_lease(vrl_ledger *ledger, vrl_lease_id id, const vrl_device *device)
{
    lease_file *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    const char *uuid = lease->record->cards[0].uuid;
    if (strcmp(uuid, device->uuid) != 0)
        status = FAIL(VRL_E_INVALID, "lease %" PRIu64 " is for %s, not %s", id, uuid, device->uuid);
    ledger_unlock(ledger);
    return status;
}

static uint64_t room_of(const lease_record *own)
{
    const lease_card *card = &own->cards[0];
    return lease_is_expired(own, clock_now_ns())
               ? 0
               : sub_or_zero(card->charge_bytes, card->reported_bytes);
}

uint64_t charge_room_bytes(vrl_ledger *ledger, vrl_lease_id id)
{
    ledger_lock(ledger);
    const lease_file *lease = lease_find(ledger, id);
    uint64_t bytes = lease ? room_of(lease->record) : 0;
    if (lease && lease_shrinks(lease->record))
        bytes = max_u64(bytes, sub_or_zero(lease->watch.looks ? lease->watch.target_bytes
                                                              : lease->record->cards[0].max_bytes,
                                           lease->record->cards[0].reported_bytes));
    ledger_unlock(ledger);
    return bytes;
}

vrl_status charge_read_share(vrl_ledger *ledger, vrl_lease_id id, uint64_t own_bytes,
                             charge_share *out)
{
    lease_file *lease;
    vrl_status status = lease_lock(ledger, id, &lease);
    if (status != VRL_OK)
        return status;
    bool is_elastic = lease_shrinks(lease->record);
    if (is_elastic)
        status = elastic_refresh(ledger, lease);
    const lease_card *card = &lease->record->cards[0];
    uint64_t target_bytes = is_elastic ? lease->watch.target_bytes : card->charge_bytes;
    *out = (charge_share){sub_or_zero(target_bytes + own_bytes, card->reported_bytes),
                          lease->watch.looks};
    ledger_unlock(ledger);
    return status;
}

static vrl_status borrow(vrl_ledger *ledger, lease_file *lease, uint64_t bytes)
{
    uint64_t use_bytes = lease->record->cards[0].reported_bytes;
    if (use_bytes + bytes > lease->record->cards[0].max_bytes)
        return FAIL(VRL_E_DEVICE_OOM, "the lease's ceiling of %s has %s left",
                    SIZE_TEXT(lease->record->cards[0].max_bytes),
                    SIZE_TEXT(sub_or_zero(lease->record->cards[0].max_bytes, use_bytes)));
    vrl_status status = lease_charge_at_once(ledger, lease, use_bytes + bytes);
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
    lease_file *lease = lease_find(ledger, id);
    vrl_status status;
    if (!lease || lease_is_expired(lease->record, clock_now_ns()))
        status =
            FAIL(VRL_E_DEVICE_OOM, "lease %" PRIu64 " has %s", id, lease ? "expired" : "ended");
    else if (bytes > room_of(lease->record) && lease_shrinks(lease->record))
        status = borrow(ledger, lease, bytes);
    else if (bytes > room_of(lease->record))
        status = FAIL(VRL_E_DEVICE_OOM, "the lease of %s has %s left",
                      SIZE_TEXT(lease->record->cards[0].charge_bytes),
                      SIZE_TEXT(room_of(lease->record)));
    else
        status = lease_report(ledger, lease, lease->record->cards[0].reported_bytes + bytes);
    if (status == VRL_OK)
        lease->region_bytes += bytes;
    ledger_unlock(ledger);
    return status;
}

void charge_refund(vrl_ledger *ledger, vrl_lease_id id, uint64_t bytes)
{
    ledger_lock(ledger);
    lease_file *lease = lease_find(ledger, id);
    if (lease) {
        lease->region_bytes -= bytes;
        lease_give_back(ledger, lease, lease->record->cards[0].reported_bytes - bytes);
    }
    ledger_unlock(ledger);
}

/* A share is taken of the whole card here, which errs upwards. */
static uint64_t env_lease_limit_bytes(const vrl_device *device)
{
    env_lease env_job;
    if (device->is_host || !env_lease_read_enforced(&env_job))
        return UINT64_MAX;
    lease_card whole = {.capacity_bytes = device->total_bytes};
    text_copy(whole.uuid, sizeof whole.uuid, device->uuid);
    uint64_t bytes = env_lease_size_on(&env_job, &whole).bytes;
    return bytes ? bytes : UINT64_MAX;
}

vrl_status charge_ceiling_bytes(const vrl_device *device, uint64_t *out)
{
    *out = device->total_bytes;
    job_chain jobs;
    vrl_status status = job_chain_load_live(device, &jobs);
    for (size_t level = 0; level < jobs.count && status == VRL_OK; level++) {
        const lease_record *held = jobs.items[level].record;
        for (unsigned i = 0; i < held->count; i++)
            if (strcmp(held->cards[i].uuid, device->uuid) == 0)
                *out = min_u64(*out, held->cards[i].max_bytes);
    }
    job_chain_free(&jobs);
    *out = min_u64(*out, env_lease_limit_bytes(device));
    return status;
}
