/* Contexts, modules and limits take memory with no size in the call. So the call goes ahead, its
 * cost is measured, and it is undone if that does not fit. */
#include "alloc.h"
#include "auto/join.h"
#include "hooks.h"
#include "movable_pools.h"
#include "shortage.h"

#include "swap/contexts.h"

static bool fits(account *owner, cu_result result)
{
    if (result == CU_E_OUT_OF_MEMORY)
        shortage_explain(owner);
    if (!owner || result != CU_OK)
        return true;
    accounts_lock();
    bool is_taken = account_take_overhead(owner);
    accounts_unlock();
    return is_taken;
}

/* The making of a context. It is tried again if the card was short of room for a while. */
typedef struct creation {
    account *owner;
    bool is_primary;
    uint64_t charged_bytes;
    uint64_t waiting_since_ns;
    bool is_done;
    cu_result result;
} creation;

static creation creation_make(account *owner, bool is_primary)
{
    /* A job with no size may have filled the card, so it waits for the room beforehand. */
    return (creation){.owner = owner,
                      .is_primary = is_primary,
                      .charged_bytes = jobs_have_no_size() ? ASSUMED_CONTEXT_BYTES : 1,
                      .result = CU_E_OUT_OF_MEMORY};
}

/* Refuses a job that has no lease on the card, or nothing left of it. The process is charged at
 * least one byte until end_creation(): on a busy card NVML lists it for seconds before the call
 * returns, and with no charge it would be taken for one that has escaped. */
static bool begin_creation(const creation *self)
{
    if (self->is_done || !self->owner)
        return !self->is_done;
    accounts_lock();
    bool has_room = account_take(self->owner, CHARGE_UNLISTED, self->charged_bytes);
    accounts_unlock();
    return has_room;
}

static void end_creation(creation *self, cu_result result)
{
    if (self->owner) {
        accounts_lock();
        account_correct(self->owner, CHARGE_UNLISTED, self->charged_bytes, 0);
        self->owner->contexts += result == CU_OK && !self->is_primary;
        accounts_unlock();
    }
    self->result = result;
    self->is_done =
        result != CU_E_OUT_OF_MEMORY ||
        !account_wait_for_card(self->owner, ASSUMED_CONTEXT_BYTES, &self->waiting_since_ns);
}

static cu_result after_release(account *owner, cu_result result, unsigned gone_contexts)
{
    if (owner && result == CU_OK) {
        accounts_lock();
        owner->contexts -= gone_contexts <= owner->contexts ? gone_contexts : 0;
        account_reconcile(owner);
        accounts_unlock();
    }
    return result;
}

static bool is_primary_active(cu_device device)
{
    unsigned flags;
    int is_active = 0;
    return REAL(cuDevicePrimaryCtxGetState, device, &flags, &is_active) == CU_OK && is_active;
}

cu_result cuDevicePrimaryCtxRetain(cu_context *context, cu_device device)
{
    auto_job_join(device); /* with no gate, only to say what is wrong */
    account *owner = accounts_are_kept() && !is_primary_active(device) ? account_of(device) : NULL;
    creation made = creation_make(owner, true);
    while (begin_creation(&made))
        end_creation(&made, REAL(cuDevicePrimaryCtxRetain, context, device));
    if (made.result != CU_OK || fits(owner, CU_OK))
        return made.result;
    (void)REAL(cuDevicePrimaryCtxRelease_v2, device);
    return CU_E_OUT_OF_MEMORY;
}

static cu_result end_primary(cu_result (*call)(cu_device), cu_device device)
{
    if (!call)
        return CU_E_NOT_INITIALIZED;
    /* Retaining is the only way to learn its handle. */
    cu_context primary = NULL;
    if (!accounts_are_kept() || !is_primary_active(device) ||
        REAL(cuDevicePrimaryCtxRetain, &primary, device) != CU_OK)
        return call(device);
    (void)REAL(cuDevicePrimaryCtxRelease_v2, device);
    mempool_suspend_context(primary);
    cu_result result = call(device);
    bool has_gone = !is_primary_active(device);
    if (has_gone)
        blocks_drop_context(primary);
    mempool_resume_context(primary);
    return has_gone ? after_release(account_of(device), result, 0) : result;
}

cu_result cuDevicePrimaryCtxRelease(cu_device device)
{
    return end_primary(real_cuda()->cuDevicePrimaryCtxRelease, device);
}

cu_result cuDevicePrimaryCtxRelease_v2(cu_device device)
{
    return end_primary(real_cuda()->cuDevicePrimaryCtxRelease_v2, device);
}

cu_result cuDevicePrimaryCtxReset(cu_device device)
{
    return end_primary(real_cuda()->cuDevicePrimaryCtxReset, device);
}

cu_result cuDevicePrimaryCtxReset_v2(cu_device device)
{
    return end_primary(real_cuda()->cuDevicePrimaryCtxReset_v2, device);
}

static cu_result keep_context(const creation *made, const cu_context *context)
{
    if (made->result != CU_OK || fits(made->owner, CU_OK))
        return made->result;
    after_release(made->owner, REAL(cuCtxDestroy_v2, *context), 1);
    return CU_E_OUT_OF_MEMORY;
}

cu_result cuCtxCreate_v2(cu_context *context, unsigned flags, cu_device device)
{
    creation made = creation_make(account_of(device), false);
    while (begin_creation(&made))
        end_creation(&made, REAL(cuCtxCreate_v2, context, flags, device));
    return keep_context(&made, context);
}

cu_result cuCtxCreate_v3(cu_context *context, void *affinity, int count, unsigned flags,
                         cu_device device)
{
    creation made = creation_make(account_of(device), false);
    while (begin_creation(&made))
        end_creation(&made, REAL(cuCtxCreate_v3, context, affinity, count, flags, device));
    return keep_context(&made, context);
}

cu_result cuCtxCreate_v4(cu_context *context, void *options, unsigned flags, cu_device device)
{
    creation made = creation_make(account_of(device), false);
    while (begin_creation(&made))
        end_creation(&made, REAL(cuCtxCreate_v4, context, options, flags, device));
    return keep_context(&made, context);
}

cu_result cuCtxDestroy_v2(cu_context context)
{
    account *owner = NULL;
    if (accounts_are_kept() && context && REAL(cuCtxPushCurrent_v2, context) == CU_OK) {
        cu_context pushed;
        owner = account_of_context();
        (void)REAL(cuCtxPopCurrent_v2, &pushed);
    }
    mempool_suspend_context(context);
    cu_result result = REAL(cuCtxDestroy_v2, context);
    if (owner && result == CU_OK)
        blocks_drop_context(context);
    mempool_resume_context(context);
    return after_release(owner, result, 1);
}

/* A green context holds the primary one, and so may begin or end it. Our own hold around each of
 * these two calls makes that happen in the hooks above. */
cu_result cuGreenCtxCreate(cu_green_context *green, void *resources, cu_device device,
                           unsigned flags)
{
    if (!accounts_are_kept())
        return REAL(cuGreenCtxCreate, green, resources, device, flags);
    cu_context primary = NULL;
    cu_context context = NULL;
    cu_result result = cuDevicePrimaryCtxRetain(&primary, device);
    if (result != CU_OK)
        return result;
    result = REAL(cuGreenCtxCreate, green, resources, device, flags);
    if (result == CU_OK &&
        !(fits(account_of(device), result) && REAL(cuCtxFromGreenCtx, &context, *green) == CU_OK &&
          contexts_add_green(context, primary))) {
        after_release(account_of(device), REAL(cuGreenCtxDestroy, *green), 0);
        result = CU_E_OUT_OF_MEMORY;
    }
    (void)cuDevicePrimaryCtxRelease_v2(device);
    return result;
}

static bool find_device(cu_context context, cu_device *out)
{
    if (REAL(cuCtxPushCurrent_v2, context) != CU_OK)
        return false;
    bool is_found = REAL(cuCtxGetDevice, out) == CU_OK;
    (void)REAL(cuCtxPopCurrent_v2, &context);
    return is_found;
}

cu_result cuGreenCtxDestroy(cu_green_context green)
{
    cu_context primary = NULL;
    cu_context context = NULL;
    cu_device device = 0;
    if (!accounts_are_kept() || REAL(cuCtxFromGreenCtx, &context, green) != CU_OK)
        return REAL(cuGreenCtxDestroy, green);
    bool is_held = find_device(context, &device) && is_primary_active(device) &&
                   REAL(cuDevicePrimaryCtxRetain, &primary, device) == CU_OK;
    contexts_remove(context); /* first, since another may get its handle at once */
    cu_result result = REAL(cuGreenCtxDestroy, green);
    if (!is_held)
        return result;
    (void)cuDevicePrimaryCtxRelease_v2(device);
    return after_release(account_of(device), result, 0);
}

cu_result cuCtxSetLimit(int limit, size_t value)
{
    size_t before;
    account *owner = account_of_context();
    if (!owner || REAL(cuCtxGetLimit, &before, limit) != CU_OK)
        return REAL(cuCtxSetLimit, limit, value);
    cu_result result = REAL(cuCtxSetLimit, limit, value);
    if (value <= before)
        return after_release(owner, result, 0);
    if (fits(owner, result))
        return result;
    after_release(owner, REAL(cuCtxSetLimit, limit, before), 0);
    return CU_E_OUT_OF_MEMORY;
}

static cu_result keep_module(cu_result result, const cu_module *module)
{
    account *owner = account_of_context();
    if (fits(owner, result))
        return result;
    after_release(owner, REAL(cuModuleUnload, *module), 0);
    return CU_E_OUT_OF_MEMORY;
}

cu_result cuModuleLoad(cu_module *module, const char *path)
{
    return keep_module(REAL(cuModuleLoad, module, path), module);
}

cu_result cuModuleLoadData(cu_module *module, const void *image)
{
    return keep_module(REAL(cuModuleLoadData, module, image), module);
}

cu_result cuModuleLoadDataEx(cu_module *module, const void *image, unsigned count, int *options,
                             void **values)
{
    return keep_module(REAL(cuModuleLoadDataEx, module, image, count, options, values), module);
}

cu_result cuModuleLoadFatBinary(cu_module *module, const void *image)
{
    return keep_module(REAL(cuModuleLoadFatBinary, module, image), module);
}

cu_result cuModuleUnload(cu_module module)
{
    return after_release(account_of_context(), REAL(cuModuleUnload, module), 0);
}
