#include "first_use.h"

#include "auto/join.h"
#include "hooks/hooks.h"

#include "base/arith.h"

/* The calls that make a context, with the place of their card. */
static const struct {
    void *hook;
    unsigned place;
} context_makers[] = {{(void *)cuDevicePrimaryCtxRetain, 1},
                      {(void *)cuCtxCreate_v2, 2},
                      {(void *)cuCtxCreate_v3, 4},
                      {(void *)cuCtxCreate_v4, 3},
                      {(void *)cuGreenCtxCreate, 2}};

/* For the two calls that take memory with no context. NULL for any other. */
static const cu_location *location_of(const driver_call *call)
{
    if (call->function == (void *)cuMemCreate && call->words[2])
        return &((const cu_segment_options *)call->words[2])->location;
    if (call->function == (void *)cuMemPoolCreate && call->words[1])
        return &((const cu_pool_options *)call->words[1])->location;
    return NULL;
}

bool first_use_join(const driver_call *call)
{
    for (size_t i = 0; i < COUNT_OF(context_makers); i++)
        if (call->function == context_makers[i].hook)
            auto_job_join((cu_device)call->words[context_makers[i].place]);
    const cu_location *location = location_of(call);
    if (location && location->type == CU_LOCATION_DEVICE)
        auto_job_join(location->id);
    auto_job_join_for_context(); /* the runtime can make one by a private route */
    return !auto_job_is_pending();
}
