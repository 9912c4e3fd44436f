/* Putting movable memory between the cap's hooks and the driver. */
#include "hooks/hooks.h"
#include "parking.h"
#include "thread.h"

#include "mempool/streams.h"
#include "swap/contexts.h"
#include "swap/linear.h"
#include "swap/swap.h"
#include "vmm/process.h"

void parking_interpose(cuda_api *api)
{
    if (!job_is_parkable())
        return;
    INTERPOSE(api, cuMemAlloc_v2, linear_alloc);
    INTERPOSE(api, cuMemAllocPitch_v2, linear_alloc_pitch);
    INTERPOSE(api, cuMemFree_v2, linear_free);
    INTERPOSE(api, cuMemFreeAsync, linear_free_async);
    INTERPOSE(api, cuMemCreate, vmm_create_movable);
    INTERPOSE(api, cuCtxCreate_v2, contexts_create_v2);
    INTERPOSE(api, cuCtxCreate_v3, contexts_create_v3);
    INTERPOSE(api, cuCtxCreate_v4, contexts_create_v4);
}

void parking_drop_context(cu_context context)
{
    linear_drop_context(context);
    swap_drop_context(context);
    mempool_drop_context(context);
    contexts_remove(context);
}
