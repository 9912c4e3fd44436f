/* The driver's calls that tests make and the product does not, and the test driver's own. */
#ifndef VRL_TESTS_DRIVER_CALLS_H
#define VRL_TESTS_DRIVER_CALLS_H

#include "device/cuda/api.h"

#include <stdbool.h>

typedef struct cu_resource {
    uint64_t words[18];
} cu_resource;

/* clang-format off */
#define CUDA_TEST_CALLS(X) \
    X(cuDeviceGetDevResource, cuDeviceGetDevResource, 12040, , (cu_device, cu_resource *, int)) \
    X(cuDevSmResourceSplitByCount, cuDevSmResourceSplitByCount, 12040, , (cu_resource *, unsigned *, const cu_resource *, cu_resource *, unsigned, unsigned)) \
    X(cuDevResourceGenerateDesc, cuDevResourceGenerateDesc, 12040, , (void **, cu_resource *, unsigned)) \
    X(cuGreenCtxStreamCreate, cuGreenCtxStreamCreate, 12050, , (cu_stream *, cu_green_context, unsigned, int)) \
    X(cuPointerGetAttribute, cuPointerGetAttribute, 4000, , (void *, int, cu_address)) \
    X(cuPointerSetAttribute, cuPointerSetAttribute, 6000, , (const void *, int, cu_address)) \
    X(cuMemGetAddressRange_v2, cuMemGetAddressRange, 3020, , (cu_address *, size_t *, cu_address)) \
    X(cuMemcpy, cuMemcpy, 4000, , (cu_address, cu_address, size_t)) \
    X(cuMemcpyDtoD_v2, cuMemcpyDtoD, 3020, , (cu_address, cu_address, size_t)) \
    X(cuMemcpyDtoDAsync_v2, cuMemcpyDtoDAsync, 3020, , (cu_address, cu_address, size_t, cu_stream)) \
    X(cuMemcpy2D_v2, cuMemcpy2D, 3020, , (const cu_copy_2d *)) \
    X(cuMemcpy2DAsync_v2, cuMemcpy2DAsync, 3020, , (const cu_copy_2d *, cu_stream)) \
    X(cuMemcpy3D_v2, cuMemcpy3D, 3020, , (const cu_copy_3d *)) \
    X(cuMemcpy3DAsync_v2, cuMemcpy3DAsync, 3020, , (const cu_copy_3d *, cu_stream)) \
    X(cuMemcpy3DBatchAsync_v2, cuMemcpy3DBatchAsync, 13000, , (size_t, cu_batch_copy_3d *, unsigned long long, cu_stream)) \
    X(cuCtxSetCurrent, cuCtxSetCurrent, 4000, , (cu_context)) \
    X(cuLaunchHostFunc, cuLaunchHostFunc, 10000, , (cu_stream, void (*)(void *), void *)) \
    X(cuStreamBeginCapture_v2, cuStreamBeginCapture, 10010, , (cu_stream, int)) \
    X(cuStreamEndCapture, cuStreamEndCapture, 10000, , (cu_stream, cu_graph *)) \
    X(cuGraphDestroy, cuGraphDestroy, 10000, , (cu_graph)) \
    X(cuMemPoolSetAttribute, cuMemPoolSetAttribute, 11020, , (cu_pool, int, void *)) \
    X(cuMemPoolSetAccess, cuMemPoolSetAccess, 11020, , (cu_pool, const cu_access *, size_t)) \
    X(cuMemPoolGetAccess, cuMemPoolGetAccess, 11020, , (int *, cu_pool, cu_location *)) \
    X(cuMemRangeGetAttribute, cuMemRangeGetAttribute, 8000, , (void *, size_t, int, cu_address, size_t)) \
    X(cuDeviceSetMemPool, cuDeviceSetMemPool, 11020, , (cu_device, cu_pool))
/* clang-format on */

enum {
    CU_RESOURCE_SM = 1,
    CU_GREEN_HAS_DEFAULT_STREAM = 1,
    CU_RANGE_READ_MOSTLY = 1,
    CU_RANGE_PLACE = 2,
    CU_RANGE_USED_BY = 3,
    CU_RANGE_PREFETCHED_TO = 4,
    CU_NOWHERE = -2
};

#define CUDA_ALL_CALLS(X) CUDA_HOOKED_CALLS(X) CUDA_OTHER_CALLS(X) CUDA_TEST_CALLS(X)

#ifndef __cplusplus
#pragma GCC visibility push(default)
#define X(symbol, name, since, flavour, parameters) cu_result symbol parameters;
CUDA_ALL_CALLS(X)
#undef X

/* The Nth call from now that takes memory or addresses, or queues a copy, fails with out-of-memory.
 * fake_disarm() says whether it did. To hold a stream's work pending, block in cuLaunchHostFunc. */
void fake_fail_call(unsigned n);
bool fake_disarm(void);
/* The same for calls of every kind, but only those that other threads make. */
void fake_fail_any_call(unsigned n);
/* How many of the calls that it has failed so far were cuMemUnmap. */
unsigned fake_failed_unmaps(void);
/* How many calls have taken the driver's lock so far. */
unsigned fake_calls(void);

/* As an illegal address in a kernel does, to all contexts on the current one's card. */
void fake_kill_context(void);

uint64_t fake_pinned_bytes(void);

/* Whether `device` could read and write these mapped addresses. */
bool fake_can_access(cu_device device, cu_address address, size_t bytes);
#pragma GCC visibility pop
#endif

#endif
