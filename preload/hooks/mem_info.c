/* Showing the budget as the card, to programs that size themselves. The figures come from the job's
 * own charges, so a neighbour changes them only by taking room that the job was promised. */
#include "account.h"
#include "auto/join.h"
#include "hooks.h"
#include "shortage.h"

#include "base/arith.h"

/* `card_free_bytes` may be DEVICE_UNKNOWN_BYTES. */
static bool view_card(const char *uuid, uint64_t card_free_bytes, budget_view *out)
{
    accounts_lock();
    account *own = account_find(uuid);
    if (own)
        account_reconcile(own);
    bool is_capped = jobs_view(uuid, own ? account_headroom(own) : (headroom){0}, out);
    accounts_unlock();
    card_free_bytes = add_or_max(card_free_bytes, out->giving_way_bytes);
    out->is_short = !out->is_parked && card_free_bytes < out->free_bytes;
    if (out->is_short)
        out->free_bytes = card_free_bytes;
    /* The driver rounds a large request up, and asking for all that is free must work. */
    if (own)
        out->free_bytes -= out->free_bytes % (2 * MIB);
    return is_capped;
}

cu_result cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes)
{
    auto_job_join_for_context();
    cu_result result = REAL(cuMemGetInfo_v2, free_bytes, total_bytes);
    const account *own = result == CU_OK ? account_of_context() : NULL;
    budget_view view;
    if (own && view_card(own->uuid, observer_free_bytes(&own->observer), &view)) {
        if (view.is_short)
            shortage_explain(own);
        if (free_bytes)
            *free_bytes = view.free_bytes;
        if (total_bytes && !view.is_whole_card)
            *total_bytes = view.total_bytes;
    }
    return result;
}

cu_result cuDeviceTotalMem_v2(size_t *total_bytes, cu_device device)
{
    cu_result result = REAL(cuDeviceTotalMem_v2, total_bytes, device);
    const account *own = result == CU_OK ? account_of(device) : NULL;
    budget_view view;
    if (own && view_card(own->uuid, DEVICE_UNKNOWN_BYTES, &view) && !view.is_whole_card)
        *total_bytes = view.total_bytes;
    return result;
}

/* Where memory is unified, NVML has no figures, but the job still has its budget. */
static bool view_monitor(const nvml_api *nvml, ml_device monitor, ml_result result,
                         const uint64_t *card_free_bytes, budget_view *out)
{
    char uuid[DEVICE_UUID_BYTES];
    return (result == ML_OK || result == ML_E_NOT_SUPPORTED) && accounts_are_kept() &&
           NVML_RESULT(nvml, nvmlDeviceGetUUID, monitor, uuid, sizeof uuid) == ML_OK &&
           view_card(uuid, result == ML_OK ? *card_free_bytes : DEVICE_UNKNOWN_BYTES, out);
}

ml_result nvmlDeviceGetMemoryInfo(ml_device monitor, ml_memory *memory)
{
    const nvml_api *nvml;
    if (nvml_load(&nvml) != VRL_OK)
        return ML_E_UNINITIALIZED;
    ml_result result = NVML_RESULT(nvml, nvmlDeviceGetMemoryInfo, monitor, memory);
    budget_view view;
    if (!memory || !view_monitor(nvml, monitor, result, &memory->free, &view))
        return result;
    *memory = (ml_memory){.total = view.total_bytes,
                          .free = view.free_bytes,
                          .used = view.total_bytes - view.free_bytes};
    return ML_OK;
}

ml_result nvmlDeviceGetMemoryInfo_v2(ml_device monitor, ml_memory_v2 *memory)
{
    const nvml_api *nvml;
    if (nvml_load(&nvml) != VRL_OK)
        return ML_E_UNINITIALIZED;
    ml_result result = NVML_RESULT(nvml, nvmlDeviceGetMemoryInfo_v2, monitor, memory);
    budget_view view;
    if (!memory || !view_monitor(nvml, monitor, result, &memory->free, &view))
        return result;
    memory->total = view.total_bytes;
    memory->free = view.free_bytes;
    memory->used = min_u64(view.used_bytes, memory->total - memory->free);
    memory->reserved = memory->total - memory->free - memory->used;
    return ML_OK;
}
