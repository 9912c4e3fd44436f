/* Memory from cuMemCreate. Below these hooks the process's table records the segments, and after
 * each call the charges are set to the table's sums. The lock is held across both, so that no
 * reconciliation sees one without the other. */
#include "vmm.h"

#include "account.h"
#include "hooks.h"

#include "ipc/importer.h"
#include "vmm/exports.h"

static void sweep_exports(const account *to_trim);

static void set_charge(account *owner, charge_kind kind, uint64_t bytes)
{
    account_correct(owner, kind, owner->segment_bytes[kind], bytes);
    owner->segment_bytes[kind] = bytes;
}

/* The exports come first, so that a segment that becomes one is never uncharged. */
static void follow_table(account *owner, void *unused)
{
    (void)unused;
    set_charge(owner, CHARGE_UNLISTED,
               exports_bytes(owner->ordinal) + ipc_orphaned_bytes(owner->ordinal));
    set_charge(owner, CHARGE_LISTED, vmm_usage_of(owner->ordinal).created_bytes);
    if (owner->segment_bytes[CHARGE_UNLISTED] > 0)
        accounts_add_refresher(sweep_exports);
}

static void sweep_exports(const account *to_trim)
{
    (void)to_trim;
    exports_sweep();
    accounts_each(follow_table, NULL);
}

void segments_follow(void)
{
    sweep_exports(NULL);
}

void segments_keep_following(void)
{
    accounts_add_refresher(sweep_exports);
}

/* False if the budget has no room; else *result is the driver's. */
static bool create(account *owner, cu_segment *handle, size_t bytes,
                   const cu_segment_options *options, uint64_t flags, cu_result *result)
{
    accounts_lock();
    bool is_taken = account_take_after_caches(owner, bytes, true);
    if (is_taken) {
        owner->segment_bytes[CHARGE_LISTED] += bytes;
        *result = REAL(cuMemCreate, handle, bytes, options, flags);
        if (*result == CU_OK)
            jobs_note_peak(owner->uuid);
        follow_table(owner, NULL);
    }
    accounts_unlock();
    return is_taken;
}

/* The card is the one in the options, whatever context is current, if any. */
cu_result cuMemCreate(cu_segment *handle, size_t bytes, const cu_segment_options *options,
                      uint64_t flags)
{
    bool is_on_card = options && options->location.type == CU_LOCATION_DEVICE;
    account *owner = is_on_card ? account_of(options->location.id) : NULL;
    if (!owner)
        return REAL(cuMemCreate, handle, bytes, options, flags);
    cu_result result = CU_E_OUT_OF_MEMORY;
    uint64_t began_ns = 0;
    while (create(owner, handle, bytes, options, flags, &result)) {
        if (result != CU_E_OUT_OF_MEMORY || !account_wait_for_card(owner, bytes, &began_ns))
            break;
    }
    return result;
}

static cu_result follow_and_unlock(cu_result result)
{
    accounts_each(follow_table, NULL);
    accounts_unlock();
    return result;
}

/* For a call that can end a segment. Finding the driver may not happen under the lock. */
#define RELEASE(...) (real_cuda(), accounts_lock(), follow_and_unlock(REAL(__VA_ARGS__)))

cu_result cuMemRelease(cu_segment handle)
{
    return RELEASE(cuMemRelease, handle);
}

cu_result cuMemUnmap(cu_address address, size_t bytes)
{
    return RELEASE(cuMemUnmap, address, bytes);
}

cu_result cuMemMap(cu_address address, size_t bytes, size_t offset, cu_segment handle,
                   uint64_t flags)
{
    return REAL(cuMemMap, address, bytes, offset, handle, flags);
}

cu_result cuMemRetainAllocationHandle(cu_segment *handle, void *address)
{
    return REAL(cuMemRetainAllocationHandle, handle, address);
}

cu_result cuMemExportToShareableHandle(void *shared, cu_segment handle, int kind, uint64_t flags)
{
    return REAL(cuMemExportToShareableHandle, shared, handle, kind, flags);
}
