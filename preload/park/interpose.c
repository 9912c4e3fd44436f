/* Putting movable memory between the cap's hooks and the driver. */
#include "control.h"
#include "linear.h"
#include "movable.h"
#include "parking.h"
#include "rest.h"

void parking_interpose(cuda_api *api)
{
    if (!control_is_parkable())
        return;
#define REPLACE(call, ours) (api->call = api->call ? (ours) : NULL)
    REPLACE(cuMemAlloc_v2, linear_alloc);
    REPLACE(cuMemAllocPitch_v2, linear_alloc_pitch);
    REPLACE(cuMemFree_v2, linear_free);
    REPLACE(cuMemFreeAsync, linear_free_async);
    REPLACE(cuMemCreate, movable_create);
    REPLACE(cuMemRelease, movable_release);
    REPLACE(cuMemMap, movable_map);
    REPLACE(cuMemUnmap, movable_unmap);
    REPLACE(cuMemRetainAllocationHandle, movable_retain);
    REPLACE(cuMemExportToShareableHandle, movable_export);
    REPLACE(cuCtxCreate_v2, rest_create_context_v2);
    REPLACE(cuCtxCreate_v3, rest_create_context_v3);
    REPLACE(cuCtxCreate_v4, rest_create_context_v4);
}

void parking_drop_context(cu_context context)
{
    linear_drop_context(context);
    rest_drop_context(context);
}
