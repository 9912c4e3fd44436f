#include "streams.h"

#include "base/arith.h"

enum {
    NO_STREAM = -1,
    IN_LAUNCH_OPTIONS = -2
};

typedef struct launch_options {
    unsigned sizes[7];
    cu_stream stream;
} launch_options;

/* clang-format off */
static const struct {
    const char *name;
    int place;
} places[] = {
    {"cuLaunchKernel", 8}, {"cuLaunchCooperativeKernel", 8}, {"cuLaunchKernelEx", IN_LAUNCH_OPTIONS},
    {"cuLaunchHostFunc", 0}, {"cuGraphLaunch", 1}, {"cuStreamBatchMemOp", 0},
    {"cuStreamWaitValue32", 0}, {"cuStreamWaitValue64", 0},
    {"cuStreamWriteValue32", 0}, {"cuStreamWriteValue64", 0},
    {"cuMemcpyAsync", 3}, {"cuMemcpyPeerAsync", 5},
    {"cuMemcpyHtoDAsync", 3}, {"cuMemcpyDtoHAsync", 3}, {"cuMemcpyDtoDAsync", 3},
    {"cuMemcpy2DAsync", 1}, {"cuMemcpy3DAsync", 1}, {"cuMemcpy3DPeerAsync", 1},
    {"cuMemsetD8Async", 3}, {"cuMemsetD16Async", 3}, {"cuMemsetD32Async", 3},
    {"cuMemsetD2D8Async", 5}, {"cuMemsetD2D16Async", 5}, {"cuMemsetD2D32Async", 5}};
/* clang-format on */

int call_stream_place(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(places); i++)
        if (call_is_named(name, places[i].name))
            return places[i].place;
    return NO_STREAM;
}

cu_stream call_stream(const driver_call *call, int place)
{
    if (place == NO_STREAM || (place == IN_LAUNCH_OPTIONS && !call->words[0]))
        return NULL;
    cu_stream stream = place == IN_LAUNCH_OPTIONS ? ((const launch_options *)call->words[0])->stream
                                                  : (cu_stream)call->words[place];
    if (stream)
        return stream;
    return call->variant & VARIANT_PER_THREAD ? CU_STREAM_OF_THREAD : CU_LEGACY_STREAM;
}
