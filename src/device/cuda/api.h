/* The part of the CUDA driver's binary interface that vramlet uses, under our own names.
 * tests/abi_check.cpp compares it with NVIDIA's headers where those are installed. */
#ifndef VRL_DEVICE_CUDA_API_H
#define VRL_DEVICE_CUDA_API_H

#include <stddef.h>
#include <stdint.h>

#define CUDA_LIBRARY "libcuda.so.1"

typedef int cu_result;
typedef int cu_device;
typedef uint64_t cu_address;
typedef uint64_t cu_segment;
typedef struct cu_context_object *cu_context;
typedef struct cu_green_object *cu_green_context;
typedef struct cu_stream_object *cu_stream;
typedef struct cu_event_object *cu_event;
typedef struct cu_pool_object *cu_pool;
typedef struct cu_array_object *cu_array;
typedef struct cu_module_object *cu_module;
typedef struct cu_function_object *cu_function;
typedef struct cu_graph_object *cu_graph;
typedef struct cu_node_object *cu_node;
typedef struct cu_exec_object *cu_exec;

enum {
    CU_OK = 0,
    CU_E_INVALID_VALUE = 1,
    CU_E_OUT_OF_MEMORY = 2,
    CU_E_NOT_INITIALIZED = 3,
    CU_E_NO_DEVICE = 100,
    CU_E_INVALID_DEVICE = 101,
    CU_E_INVALID_CONTEXT = 201,
    CU_E_MAP_FAILED = 205,
    CU_E_NOT_FOUND = 500,
    CU_E_NOT_READY = 600,
    CU_E_NOT_REGISTERED = 713,
    CU_E_NOT_SUPPORTED = 801,
    CU_E_CAPTURE_UNSUPPORTED = 900,
    CU_E_CAPTURE_INVALIDATED = 901,
    CU_E_CAPTURE_IMPLICIT = 906
};

enum {
    CU_ATTRIBUTE_INTEGRATED = 18,
    CU_ATTRIBUTE_VIRTUAL_MEMORY = 102,
    CU_ATTRIBUTE_SHARES_DESCRIPTORS = 103,
    CU_ALLOCATION_PINNED = 1,
    CU_ALLOCATION_MANAGED = 2,
    CU_LOCATION_DEVICE = 1,
    CU_LOCATION_HOST_NUMA = 3,
    CU_SHARE_AS_DESCRIPTOR = 1,
    CU_IPC_ENABLE_PEERS = 1,
    CU_ACCESS_READ_WRITE = 3,
    CU_POOL_REUSE_OPPORTUNISTIC = 2,
    CU_POOL_REUSE_BY_WAITING = 3,
    CU_POOL_RELEASE_THRESHOLD = 4,
    CU_POOL_RESERVED_BYTES = 5,
    CU_POOL_RESERVED_HIGH = 6,
    CU_POOL_USED_BYTES = 7,
    CU_POOL_USED_HIGH = 8,
    CU_GRAPH_RESERVED_BYTES = 2,
    CU_NODE_ALLOCATION = 10,
    CU_NODE_CHILD_GRAPH = 4,
    CU_INSTANTIATE_UPLOAD = 2,
    CU_CAPTURE_MODE_GLOBAL = 0,
    CU_CAPTURE_MODE_RELAXED = 2,
    CU_STREAM_IS_NON_BLOCKING = 1,
    CU_EVENT_NO_TIMING = 2,
    CU_RESOLVE_LEGACY_STREAM = 1,
    CU_RESOLVE_PER_THREAD_STREAM = 2,
    CU_LIMIT_STACK_BYTES = 0,
    CU_ARRAY_LAYERED = 0x01,
    CU_ARRAY_CUBEMAP = 0x04,
    CU_ARRAY_SPARSE = 0x40,
    CU_ARRAY_DEFERRED = 0x80,
    CU_FORMAT_UINT16 = 0x02,
    CU_FORMAT_UINT32 = 0x03,
    CU_FORMAT_INT16 = 0x09,
    CU_FORMAT_INT32 = 0x0a,
    CU_FORMAT_HALF = 0x10,
    CU_FORMAT_FLOAT = 0x20,
    CU_POINTER_CONTEXT = 1,
    CU_POINTER_MEMORY_TYPE = 2,
    CU_POINTER_ON_HOST = 4,
    CU_POINTER_SYNCS_COPIES = 6,
    CU_POINTER_BUFFER_ID = 7,
    CU_POINTER_IS_MANAGED = 8,
    CU_POINTER_RANGE_START = 11,
    CU_POINTER_RANGE_BYTES = 12,
    CU_POINTER_ORDINAL = 9,
    CU_POINTER_HAS_LEGACY_IPC = 10,
    CU_POINTER_SHARES_AS = 14,
    CU_POINTER_ACCESS = 16,
    CU_POINTER_POOL = 17,
    CU_POINTER_MAPPING_BYTES = 18,
    CU_POINTER_MAPPING_START = 19,
    CU_POINTER_MAPPING_ID = 20,
    CU_CONTEXT_MAPS_HOST = 0x08,
    CU_CONTEXT_SYNCS_COPIES = 0x80,
    CU_OPERAND_POINTER = 1,
    CU_MEMORY_UNIFIED = 4,
    CU_MEMORY_HOST = 1,
    CU_MEMORY_DEVICE = 2,
    CU_PIN_FOR_ALL_CARDS = 3, /* portable and mapped */
    CU_ATTACH_GLOBAL = 1,
    CU_THE_HOST = -1,
    CU_ADVISE_READ_MOSTLY = 1,
    CU_ADVISE_NOT_READ_MOSTLY = 2,
    CU_ADVISE_PLACE = 3,
    CU_ADVISE_NO_PLACE = 4,
    CU_ADVISE_USED_BY = 5,
    CU_ADVISE_NOT_USED_BY = 6,
    CU_SOURCE_IN_STREAM_ORDER = 1,
    CU_WAIT_AT_LEAST = 0
};

/* The default stream of the whole context, and the calling thread's own. */
#define CU_LEGACY_STREAM ((cu_stream)0x1)
#define CU_STREAM_OF_THREAD ((cu_stream)0x2)

typedef struct cu_uuid {
    unsigned char bytes[16];
} cu_uuid;

typedef struct cu_ipc_handle {
    char bytes[64];
} cu_ipc_handle;

typedef struct cu_location {
    int type;
    int id;
} cu_location;

typedef struct cu_segment_options {
    int type;
    int share_as;
    cu_location location;
    void *unused;
    unsigned char compression;
    unsigned char is_for_rdma;
    unsigned char more[6];
} cu_segment_options;

typedef struct cu_access {
    cu_location location;
    int flags;
} cu_access;

typedef struct cu_pool_options {
    int type;
    int share_as;
    cu_location location;
    void *unused;
    size_t max_bytes;
    unsigned short usage;
    unsigned char more[54];
} cu_pool_options;

typedef struct cu_allocation_node {
    cu_pool_options pool;
    void *unused[2];
    size_t bytes;
    cu_address address;
} cu_allocation_node;

typedef struct cu_instantiate_options {
    uint64_t flags;
    cu_stream upload_stream;
    void *unused[2];
} cu_instantiate_options;

typedef struct cu_copy_options {
    int source_order;
    cu_location hints[2];
    unsigned flags;
} cu_copy_options;

typedef struct cu_copy_end_2d {
    size_t x_bytes;
    size_t y;
    int type;
    void *host;
    cu_address address;
    cu_array array;
    size_t pitch;
} cu_copy_end_2d;

typedef struct cu_copy_2d {
    cu_copy_end_2d from;
    cu_copy_end_2d to;
    size_t width_bytes;
    size_t height;
} cu_copy_2d;

typedef struct cu_copy_end_3d {
    size_t x_bytes;
    size_t y;
    size_t z;
    size_t level;
    int type;
    void *host;
    cu_address address;
    cu_array array;
    cu_context context; /* only for cuMemcpy3DPeer */
    size_t pitch;
    size_t height;
} cu_copy_end_3d;

typedef struct cu_copy_3d {
    cu_copy_end_3d from;
    cu_copy_end_3d to;
    size_t width_bytes;
    size_t height;
    size_t depth;
} cu_copy_3d;

typedef struct cu_batch_operand {
    int type;
    cu_address address;
    size_t pitch;
    size_t height;
    cu_location hint;
} cu_batch_operand;

typedef struct cu_batch_copy_3d {
    cu_batch_operand from;
    cu_batch_operand to;
    size_t width_bytes;
    size_t height;
    size_t depth;
    int source_order;
    unsigned flags;
} cu_batch_copy_3d;

typedef struct cu_shape_2d {
    size_t width;
    size_t height;
    int format;
    unsigned channels;
} cu_shape_2d;

typedef struct cu_shape_3d {
    size_t width;
    size_t height;
    size_t depth;
    int format;
    unsigned channels;
    unsigned flags;
} cu_shape_3d;

/* X(exported symbol, name for the resolver, CUDA version that brought it, stream flavour,
 *   parameters). The flavour is _ptsz for the per-thread default stream, and else empty. */
/* clang-format off */

/* The preload replaces these. */
#define CUDA_HOOKED_CALLS(X) \
    X(cuGetProcAddress, cuGetProcAddress, 11030, , (const char *, void **, int, uint64_t)) \
    X(cuGetProcAddress_v2, cuGetProcAddress, 12000, , (const char *, void **, int, uint64_t, int *)) \
    X(cuDeviceTotalMem_v2, cuDeviceTotalMem, 3020, , (size_t *, cu_device)) \
    X(cuMemGetInfo_v2, cuMemGetInfo, 3020, , (size_t *, size_t *)) \
    X(cuMemAlloc_v2, cuMemAlloc, 3020, , (cu_address *, size_t)) \
    X(cuMemAllocPitch_v2, cuMemAllocPitch, 3020, , (cu_address *, size_t *, size_t, size_t, unsigned)) \
    X(cuMemAllocManaged, cuMemAllocManaged, 6000, , (cu_address *, size_t, unsigned)) \
    X(cuMemFree_v2, cuMemFree, 3020, , (cu_address)) \
    X(cuArrayCreate_v2, cuArrayCreate, 3020, , (cu_array *, const cu_shape_2d *)) \
    X(cuArray3DCreate_v2, cuArray3DCreate, 3020, , (cu_array *, const cu_shape_3d *)) \
    X(cuArrayDestroy, cuArrayDestroy, 2000, , (cu_array)) \
    X(cuMipmappedArrayCreate, cuMipmappedArrayCreate, 5000, , (cu_array *, const cu_shape_3d *, unsigned)) \
    X(cuMipmappedArrayDestroy, cuMipmappedArrayDestroy, 5000, , (cu_array)) \
    X(cuMemCreate, cuMemCreate, 10020, , (cu_segment *, size_t, const cu_segment_options *, uint64_t)) \
    X(cuMemRelease, cuMemRelease, 10020, , (cu_segment)) \
    X(cuMemMap, cuMemMap, 10020, , (cu_address, size_t, size_t, cu_segment, uint64_t)) \
    X(cuMemUnmap, cuMemUnmap, 10020, , (cu_address, size_t)) \
    X(cuMemRetainAllocationHandle, cuMemRetainAllocationHandle, 11000, , (cu_segment *, void *)) \
    X(cuIpcGetMemHandle, cuIpcGetMemHandle, 4010, , (cu_ipc_handle *, cu_address)) \
    X(cuIpcOpenMemHandle, cuIpcOpenMemHandle, 4010, , (cu_address *, cu_ipc_handle, unsigned)) \
    X(cuIpcOpenMemHandle_v2, cuIpcOpenMemHandle, 11000, , (cu_address *, cu_ipc_handle, unsigned)) \
    X(cuIpcCloseMemHandle, cuIpcCloseMemHandle, 4010, , (cu_address)) \
    X(cuMemExportToShareableHandle, cuMemExportToShareableHandle, 10020, , (void *, cu_segment, int, uint64_t)) \
    X(cuMemAllocAsync, cuMemAllocAsync, 11020, , (cu_address *, size_t, cu_stream)) \
    X(cuMemAllocAsync_ptsz, cuMemAllocAsync, 11020, _ptsz, (cu_address *, size_t, cu_stream)) \
    X(cuMemAllocFromPoolAsync, cuMemAllocFromPoolAsync, 11020, , (cu_address *, size_t, cu_pool, cu_stream)) \
    X(cuMemAllocFromPoolAsync_ptsz, cuMemAllocFromPoolAsync, 11020, _ptsz, (cu_address *, size_t, cu_pool, cu_stream)) \
    X(cuMemFreeAsync, cuMemFreeAsync, 11020, , (cu_address, cu_stream)) \
    X(cuMemFreeAsync_ptsz, cuMemFreeAsync, 11020, _ptsz, (cu_address, cu_stream)) \
    X(cuMemPoolCreate, cuMemPoolCreate, 11020, , (cu_pool *, const cu_pool_options *)) \
    X(cuMemPoolDestroy, cuMemPoolDestroy, 11020, , (cu_pool)) \
    X(cuMemPoolTrimTo, cuMemPoolTrimTo, 11020, , (cu_pool, size_t)) \
    X(cuGraphInstantiate, cuGraphInstantiate, 10000, , (cu_exec *, cu_graph, cu_node *, char *, size_t)) \
    X(cuGraphInstantiate_v2, cuGraphInstantiate, 11000, , (cu_exec *, cu_graph, cu_node *, char *, size_t)) \
    X(cuGraphInstantiateWithFlags, cuGraphInstantiateWithFlags, 11040, , (cu_exec *, cu_graph, uint64_t)) \
    X(cuGraphInstantiateWithParams, cuGraphInstantiateWithParams, 12000, , (cu_exec *, cu_graph, cu_instantiate_options *)) \
    X(cuGraphInstantiateWithParams_ptsz, cuGraphInstantiateWithParams, 12000, _ptsz, (cu_exec *, cu_graph, cu_instantiate_options *)) \
    X(cuGraphUpload, cuGraphUpload, 11010, , (cu_exec, cu_stream)) \
    X(cuGraphUpload_ptsz, cuGraphUpload, 11010, _ptsz, (cu_exec, cu_stream)) \
    X(cuGraphLaunch, cuGraphLaunch, 10000, , (cu_exec, cu_stream)) \
    X(cuGraphLaunch_ptsz, cuGraphLaunch, 10000, _ptsz, (cu_exec, cu_stream)) \
    X(cuGraphExecDestroy, cuGraphExecDestroy, 10000, , (cu_exec)) \
    X(cuDeviceGraphMemTrim, cuDeviceGraphMemTrim, 11040, , (cu_device)) \
    X(cuDevicePrimaryCtxRetain, cuDevicePrimaryCtxRetain, 7000, , (cu_context *, cu_device)) \
    X(cuDevicePrimaryCtxRelease, cuDevicePrimaryCtxRelease, 7000, , (cu_device)) \
    X(cuDevicePrimaryCtxRelease_v2, cuDevicePrimaryCtxRelease, 11000, , (cu_device)) \
    X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, 7000, , (cu_device)) \
    X(cuDevicePrimaryCtxReset_v2, cuDevicePrimaryCtxReset, 11000, , (cu_device)) \
    X(cuCtxCreate_v2, cuCtxCreate, 3020, , (cu_context *, unsigned, cu_device)) \
    X(cuCtxCreate_v3, cuCtxCreate, 11040, , (cu_context *, void *, int, unsigned, cu_device)) \
    X(cuCtxCreate_v4, cuCtxCreate, 12050, , (cu_context *, void *, unsigned, cu_device)) \
    X(cuCtxDestroy_v2, cuCtxDestroy, 4000, , (cu_context)) \
    X(cuGreenCtxCreate, cuGreenCtxCreate, 12040, , (cu_green_context *, void *, cu_device, unsigned)) \
    X(cuGreenCtxDestroy, cuGreenCtxDestroy, 12040, , (cu_green_context)) \
    X(cuCtxSetLimit, cuCtxSetLimit, 3010, , (int, size_t)) \
    X(cuModuleLoad, cuModuleLoad, 2000, , (cu_module *, const char *)) \
    X(cuModuleLoadData, cuModuleLoadData, 2000, , (cu_module *, const void *)) \
    X(cuModuleLoadDataEx, cuModuleLoadDataEx, 2010, , (cu_module *, const void *, unsigned, int *, void **)) \
    X(cuModuleLoadFatBinary, cuModuleLoadFatBinary, 2000, , (cu_module *, const void *)) \
    X(cuModuleUnload, cuModuleUnload, 2000, , (cu_module)) \
    X(cuCtxSynchronize, cuCtxSynchronize, 2000, , (void)) \
    X(cuCtxSynchronize_v2, cuCtxSynchronize, 13000, , (cu_context)) \
    X(cuStreamSynchronize, cuStreamSynchronize, 2000, , (cu_stream)) \
    X(cuStreamSynchronize_ptsz, cuStreamSynchronize, 7000, _ptsz, (cu_stream)) \
    X(cuEventSynchronize, cuEventSynchronize, 2000, , (cu_event))

#define CUDA_OTHER_CALLS(X) \
    X(cuInit, cuInit, 2000, , (unsigned)) \
    X(cuGetErrorName, cuGetErrorName, 6000, , (cu_result, const char **)) \
    X(cuDeviceGetCount, cuDeviceGetCount, 2000, , (int *)) \
    X(cuDeviceGetUuid, cuDeviceGetUuid, 9020, , (cu_uuid *, cu_device)) \
    X(cuDeviceGetName, cuDeviceGetName, 2000, , (char *, int, cu_device)) \
    X(cuDeviceGetAttribute, cuDeviceGetAttribute, 2000, , (int *, int, cu_device)) \
    X(cuDevicePrimaryCtxGetState, cuDevicePrimaryCtxGetState, 7000, , (cu_device, unsigned *, int *)) \
    X(cuCtxGetCurrent, cuCtxGetCurrent, 4000, , (cu_context *)) \
    X(cuCtxGetDevice, cuCtxGetDevice, 2000, , (cu_device *)) \
    X(cuCtxFromGreenCtx, cuCtxFromGreenCtx, 12040, , (cu_context *, cu_green_context)) \
    X(cuCtxGetFlags, cuCtxGetFlags, 7000, , (unsigned *)) \
    X(cuCtxSetFlags, cuCtxSetFlags, 12010, , (unsigned)) \
    X(cuMemcpyPeer, cuMemcpyPeer, 4000, , (cu_address, cu_context, cu_address, cu_context, size_t)) \
    X(cuMemcpyPeerAsync, cuMemcpyPeerAsync, 4000, , (cu_address, cu_context, cu_address, cu_context, size_t, cu_stream)) \
    X(cuMemcpy3DPeer, cuMemcpy3DPeer, 4000, , (const cu_copy_3d *)) \
    X(cuMemcpy3DPeerAsync, cuMemcpy3DPeerAsync, 4000, , (const cu_copy_3d *, cu_stream)) \
    X(cuCtxGetLimit, cuCtxGetLimit, 3010, , (size_t *, int)) \
    X(cuCtxPushCurrent_v2, cuCtxPushCurrent, 4000, , (cu_context)) \
    X(cuCtxPopCurrent_v2, cuCtxPopCurrent, 4000, , (cu_context *)) \
    X(cuMemcpyHtoD_v2, cuMemcpyHtoD, 3020, , (cu_address, const void *, size_t)) \
    X(cuMemcpyDtoH_v2, cuMemcpyDtoH, 3020, , (void *, cu_address, size_t)) \
    X(cuMemcpyAsync, cuMemcpyAsync, 4000, , (cu_address, cu_address, size_t, cu_stream)) \
    X(cuMemcpyBatchAsync, cuMemcpyBatchAsync, 12080, , (cu_address *, cu_address *, size_t *, size_t, cu_copy_options *, size_t *, size_t, size_t *, cu_stream)) \
    X(cuMemcpyBatchAsync_v2, cuMemcpyBatchAsync, 13000, , (cu_address *, cu_address *, size_t *, size_t, cu_copy_options *, size_t *, size_t, cu_stream)) \
    X(cuMemsetD8Async, cuMemsetD8Async, 3020, , (cu_address, unsigned char, size_t, cu_stream)) \
    X(cuModuleGetFunction, cuModuleGetFunction, 2000, , (cu_function *, cu_module, const char *)) \
    X(cuModuleGetGlobal_v2, cuModuleGetGlobal, 3020, , (cu_address *, size_t *, cu_module, const char *)) \
    X(cuLaunchKernel, cuLaunchKernel, 4000, , (cu_function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, cu_stream, void **, void **)) \
    X(cuMemHostAlloc, cuMemHostAlloc, 2020, , (void **, size_t, unsigned)) \
    X(cuMemFreeHost, cuMemFreeHost, 2000, , (void *)) \
    X(cuMemHostRegister_v2, cuMemHostRegister, 6050, , (void *, size_t, unsigned)) \
    X(cuMemHostUnregister, cuMemHostUnregister, 4000, , (void *)) \
    X(cuMemHostGetDevicePointer_v2, cuMemHostGetDevicePointer, 3020, , (cu_address *, void *, unsigned)) \
    X(cuMemPrefetchAsync, cuMemPrefetchAsync, 8000, , (cu_address, size_t, cu_device, cu_stream)) \
    X(cuMemAdvise, cuMemAdvise, 8000, , (cu_address, size_t, int, cu_device)) \
    X(cuPointerGetAttributes, cuPointerGetAttributes, 7000, , (unsigned, int *, void **, cu_address)) \
    X(cuDeviceGetPCIBusId, cuDeviceGetPCIBusId, 4010, , (char *, int, cu_device)) \
    X(cuDriverGetVersion, cuDriverGetVersion, 2020, , (int *)) \
    X(cuStreamWriteValue32_v2, cuStreamWriteValue32, 11070, , (cu_stream, cu_address, uint32_t, unsigned)) \
    X(cuStreamWaitValue32_v2, cuStreamWaitValue32, 11070, , (cu_stream, cu_address, uint32_t, unsigned)) \
    X(cuCtxRecordEvent, cuCtxRecordEvent, 12050, , (cu_context, cu_event)) \
    X(cuMemAddressReserve, cuMemAddressReserve, 10020, , (cu_address *, size_t, size_t, cu_address, uint64_t)) \
    X(cuMemAddressFree, cuMemAddressFree, 10020, , (cu_address, size_t)) \
    X(cuMemImportFromShareableHandle, cuMemImportFromShareableHandle, 10020, , (cu_segment *, void *, int)) \
    X(cuMemSetAccess, cuMemSetAccess, 10020, , (cu_address, size_t, const cu_access *, size_t)) \
    X(cuMemGetAllocationGranularity, cuMemGetAllocationGranularity, 10020, , (size_t *, const cu_segment_options *, int)) \
    X(cuDeviceGetMemPool, cuDeviceGetMemPool, 11020, , (cu_pool *, cu_device)) \
    X(cuDeviceGetDefaultMemPool, cuDeviceGetDefaultMemPool, 11020, , (cu_pool *, cu_device)) \
    X(cuMemPoolGetAttribute, cuMemPoolGetAttribute, 11020, , (cu_pool, int, void *)) \
    X(cuStreamCreate, cuStreamCreate, 2000, , (cu_stream *, unsigned)) \
    X(cuStreamDestroy_v2, cuStreamDestroy, 4000, , (cu_stream)) \
    X(cuStreamQuery, cuStreamQuery, 2000, , (cu_stream)) \
    X(cuEventCreate, cuEventCreate, 2000, , (cu_event *, unsigned)) \
    X(cuEventRecord, cuEventRecord, 2000, , (cu_event, cu_stream)) \
    X(cuEventQuery, cuEventQuery, 2000, , (cu_event)) \
    X(cuEventDestroy_v2, cuEventDestroy, 4000, , (cu_event)) \
    X(cuStreamWaitEvent, cuStreamWaitEvent, 3020, , (cu_stream, cu_event, unsigned)) \
    X(cuDeviceCanAccessPeer, cuDeviceCanAccessPeer, 4000, , (int *, cu_device, cu_device)) \
    X(cuStreamGetCtx, cuStreamGetCtx, 9020, , (cu_stream, cu_context *)) \
    X(cuStreamGetId, cuStreamGetId, 12000, , (cu_stream, unsigned long long *)) \
    X(cuStreamIsCapturing, cuStreamIsCapturing, 10000, , (cu_stream, int *)) \
    X(cuThreadExchangeStreamCaptureMode, cuThreadExchangeStreamCaptureMode, 10010, , (int *)) \
    X(cuGraphGetNodes, cuGraphGetNodes, 10000, , (cu_graph, cu_node *, size_t *)) \
    X(cuGraphNodeGetType, cuGraphNodeGetType, 10000, , (cu_node, int *)) \
    X(cuGraphChildGraphNodeGetGraph, cuGraphChildGraphNodeGetGraph, 10000, , (cu_node, cu_graph *)) \
    X(cuGraphMemAllocNodeGetParams, cuGraphMemAllocNodeGetParams, 11040, , (cu_node, cu_allocation_node *)) \
    X(cuDeviceGetGraphMemAttribute, cuDeviceGetGraphMemAttribute, 11040, , (cu_device, int, void *))

/* clang-format on */

/* A call that the installed driver lacks is NULL. */
typedef struct cuda_api {
#define X(symbol, name, since, flavour, parameters) cu_result(*symbol) parameters;
    CUDA_HOOKED_CALLS(X)
    CUDA_OTHER_CALLS(X)
#undef X
} cuda_api;

#endif
