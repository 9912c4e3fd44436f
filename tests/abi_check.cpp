// Compiles only if our declarations of the driver's and NVML's interfaces agree with NVIDIA's.
#include <cstddef>
#include <type_traits>

template <class T> constexpr size_t width()
{
    if constexpr (std::is_void_v<T>)
        return 0;
    else
        return sizeof(T);
}

// What a parameter is to the calling convention, and how wide a number it points to.
template <class T> constexpr size_t shape()
{
    using target = std::remove_cv_t<std::remove_pointer_t<T>>;
    constexpr bool is_number = std::is_arithmetic_v<target> || std::is_enum_v<target>;
    if constexpr (std::is_pointer_v<T> && is_number)
        return 100 + width<target>();
    else
        return std::is_pointer_v<T> ? 100 : sizeof(T);
}

template <class R, class... A, class S, class... B> constexpr bool agree(R (*)(A...), S (*)(B...))
{
    if constexpr (sizeof...(A) != sizeof...(B))
        return false;
    else
        return sizeof(R) == sizeof(S) && ((shape<A>() == shape<B>()) && ...);
}

#define SAME(ours, theirs) static_assert((long)(ours) == (long)(theirs), #ours)
#define SAME_SIZE(ours, theirs) SAME(sizeof(ours), sizeof(theirs))
#define SAME_FIELD(ours, field, theirs, their_field)                                               \
    SAME(offsetof(ours, field), offsetof(theirs, their_field));                                    \
    SAME_SIZE(ours::field, theirs::their_field)

#ifdef CHECK_CUDA
#define __CUDA_API_VERSION_INTERNAL // for the older versions of each call
#include <cudaTypedefs.h>

#include "driver/calls.h"

#if CUDA_VERSION < 13000
#error "the check needs the headers of CUDA 13 or later"
#endif

#define X(symbol, name, since, flavour, parameters)                                                \
    static_assert(                                                                                 \
        agree((cu_result(*) parameters) nullptr, (PFN_##name##_v##since##flavour) nullptr),        \
        #symbol);
CUDA_ALL_CALLS(X)

SAME(CU_E_INVALID_VALUE, CUDA_ERROR_INVALID_VALUE);
SAME(CU_E_OUT_OF_MEMORY, CUDA_ERROR_OUT_OF_MEMORY);
SAME(CU_E_NOT_INITIALIZED, CUDA_ERROR_NOT_INITIALIZED);
SAME(CU_E_NO_DEVICE, CUDA_ERROR_NO_DEVICE);
SAME(CU_E_INVALID_DEVICE, CUDA_ERROR_INVALID_DEVICE);
SAME(CU_E_INVALID_CONTEXT, CUDA_ERROR_INVALID_CONTEXT);
SAME(CU_E_NOT_FOUND, CUDA_ERROR_NOT_FOUND);
SAME(CU_E_NOT_READY, CUDA_ERROR_NOT_READY);
SAME(CU_E_NOT_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
SAME(CU_E_NOT_SUPPORTED, CUDA_ERROR_NOT_SUPPORTED);
SAME(CU_E_CAPTURE_UNSUPPORTED, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
SAME(CU_E_CAPTURE_INVALIDATED, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
SAME(CU_E_CAPTURE_IMPLICIT, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT);
SAME(CU_STREAM_IS_NON_BLOCKING, CU_STREAM_NON_BLOCKING);
SAME(CU_EVENT_NO_TIMING, CU_EVENT_DISABLE_TIMING);
SAME(CU_ATTRIBUTE_INTEGRATED, CU_DEVICE_ATTRIBUTE_INTEGRATED);
SAME(CU_ATTRIBUTE_VIRTUAL_MEMORY, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
SAME(CU_ATTRIBUTE_SHARES_DESCRIPTORS,
     CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
SAME(CU_ALLOCATION_PINNED, CU_MEM_ALLOCATION_TYPE_PINNED);
SAME(CU_ALLOCATION_MANAGED, CU_MEM_ALLOCATION_TYPE_MANAGED);
SAME(CU_LOCATION_DEVICE, CU_MEM_LOCATION_TYPE_DEVICE);
SAME(CU_LOCATION_HOST_NUMA, CU_MEM_LOCATION_TYPE_HOST_NUMA);
SAME(CU_SHARE_AS_DESCRIPTOR, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
SAME(CU_IPC_ENABLE_PEERS, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
SAME(CU_E_MAP_FAILED, CUDA_ERROR_MAP_FAILED);
SAME_SIZE(cu_ipc_handle, CUipcMemHandle);
SAME(CU_ACCESS_READ_WRITE, CU_MEM_ACCESS_FLAGS_PROT_READWRITE);
SAME(CU_POOL_RELEASE_THRESHOLD, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
SAME(CU_POOL_RESERVED_BYTES, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT);
SAME(CU_POOL_USED_BYTES, CU_MEMPOOL_ATTR_USED_MEM_CURRENT);
SAME(CU_POOL_REUSE_OPPORTUNISTIC, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC);
SAME(CU_POOL_REUSE_BY_WAITING, CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES);
SAME(CU_POOL_RESERVED_HIGH, CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH);
SAME(CU_POOL_USED_HIGH, CU_MEMPOOL_ATTR_USED_MEM_HIGH);
SAME(CU_GRAPH_RESERVED_BYTES, CU_GRAPH_MEM_ATTR_RESERVED_MEM_CURRENT);
SAME(CU_NODE_ALLOCATION, CU_GRAPH_NODE_TYPE_MEM_ALLOC);
SAME(CU_NODE_CHILD_GRAPH, CU_GRAPH_NODE_TYPE_GRAPH);
SAME(CU_INSTANTIATE_UPLOAD, CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD);
SAME(CU_CAPTURE_MODE_GLOBAL, CU_STREAM_CAPTURE_MODE_GLOBAL);
SAME(CU_CAPTURE_MODE_RELAXED, CU_STREAM_CAPTURE_MODE_RELAXED);
SAME(CU_RESOLVE_LEGACY_STREAM, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
SAME(CU_RESOLVE_PER_THREAD_STREAM, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
SAME(CU_LIMIT_STACK_BYTES, CU_LIMIT_STACK_SIZE);
SAME(CU_ARRAY_LAYERED, CUDA_ARRAY3D_LAYERED);
SAME(CU_ARRAY_CUBEMAP, CUDA_ARRAY3D_CUBEMAP);
SAME(CU_ARRAY_SPARSE, CUDA_ARRAY3D_SPARSE);
SAME(CU_ARRAY_DEFERRED, CUDA_ARRAY3D_DEFERRED_MAPPING);
SAME(CU_FORMAT_UINT16, CU_AD_FORMAT_UNSIGNED_INT16);
SAME(CU_FORMAT_UINT32, CU_AD_FORMAT_UNSIGNED_INT32);
SAME(CU_FORMAT_INT16, CU_AD_FORMAT_SIGNED_INT16);
SAME(CU_FORMAT_INT32, CU_AD_FORMAT_SIGNED_INT32);
SAME(CU_FORMAT_HALF, CU_AD_FORMAT_HALF);
SAME(CU_FORMAT_FLOAT, CU_AD_FORMAT_FLOAT);
SAME(CU_POINTER_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_MEMORY_TYPE);
SAME(CU_POINTER_IS_MANAGED, CU_POINTER_ATTRIBUTE_IS_MANAGED);
SAME(CU_POINTER_RANGE_START, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR);
SAME(CU_POINTER_RANGE_BYTES, CU_POINTER_ATTRIBUTE_RANGE_SIZE);
SAME(CU_POINTER_CONTEXT, CU_POINTER_ATTRIBUTE_CONTEXT);
SAME(CU_POINTER_ON_HOST, CU_POINTER_ATTRIBUTE_HOST_POINTER);
SAME(CU_POINTER_SYNCS_COPIES, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
SAME(CU_POINTER_BUFFER_ID, CU_POINTER_ATTRIBUTE_BUFFER_ID);
SAME(CU_POINTER_ORDINAL, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL);
SAME(CU_POINTER_HAS_LEGACY_IPC, CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE);
SAME(CU_POINTER_SHARES_AS, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES);
SAME(CU_POINTER_ACCESS, CU_POINTER_ATTRIBUTE_ACCESS_FLAGS);
SAME(CU_POINTER_POOL, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE);
SAME(CU_POINTER_MAPPING_BYTES, CU_POINTER_ATTRIBUTE_MAPPING_SIZE);
SAME(CU_POINTER_MAPPING_START, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR);
SAME(CU_POINTER_MAPPING_ID, CU_POINTER_ATTRIBUTE_MEMORY_BLOCK_ID);
SAME(CU_CONTEXT_MAPS_HOST, CU_CTX_MAP_HOST);
SAME(CU_CONTEXT_SYNCS_COPIES, CU_CTX_SYNC_MEMOPS);
SAME(CU_OPERAND_POINTER, CU_MEMCPY_OPERAND_TYPE_POINTER);
SAME(CU_MEMORY_UNIFIED, CU_MEMORYTYPE_UNIFIED);
SAME(CU_MEMORY_HOST, CU_MEMORYTYPE_HOST);
SAME(CU_MEMORY_DEVICE, CU_MEMORYTYPE_DEVICE);
SAME(CU_PIN_FOR_ALL_CARDS, CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
SAME(CU_PIN_FOR_ALL_CARDS, CU_MEMHOSTREGISTER_PORTABLE | CU_MEMHOSTREGISTER_DEVICEMAP);
SAME(CU_ATTACH_GLOBAL, CU_MEM_ATTACH_GLOBAL);
SAME(CU_THE_HOST, CU_DEVICE_CPU);
SAME(CU_ADVISE_READ_MOSTLY, CU_MEM_ADVISE_SET_READ_MOSTLY);
SAME(CU_ADVISE_NOT_READ_MOSTLY, CU_MEM_ADVISE_UNSET_READ_MOSTLY);
SAME(CU_ADVISE_PLACE, CU_MEM_ADVISE_SET_PREFERRED_LOCATION);
SAME(CU_ADVISE_NO_PLACE, CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION);
SAME(CU_ADVISE_USED_BY, CU_MEM_ADVISE_SET_ACCESSED_BY);
SAME(CU_ADVISE_NOT_USED_BY, CU_MEM_ADVISE_UNSET_ACCESSED_BY);
SAME(CU_SOURCE_IN_STREAM_ORDER, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM);
SAME(CU_WAIT_AT_LEAST, CU_STREAM_WAIT_VALUE_GEQ);

SAME_SIZE(cu_copy_options, CUmemcpyAttributes);
SAME_FIELD(cu_copy_options, source_order, CUmemcpyAttributes, srcAccessOrder);
SAME_FIELD(cu_copy_options, flags, CUmemcpyAttributes, flags);
SAME_SIZE(cu_copy_2d, CUDA_MEMCPY2D_v2);
SAME(offsetof(cu_copy_2d, to.address), offsetof(CUDA_MEMCPY2D_v2, dstDevice));
SAME(offsetof(cu_copy_2d, to.pitch), offsetof(CUDA_MEMCPY2D_v2, dstPitch));
SAME_SIZE(cu_copy_3d, CUDA_MEMCPY3D_v2);
SAME_SIZE(cu_copy_3d, CUDA_MEMCPY3D_PEER);
SAME(offsetof(cu_copy_3d, to.address), offsetof(CUDA_MEMCPY3D_v2, dstDevice));
SAME(offsetof(cu_copy_3d, to.pitch), offsetof(CUDA_MEMCPY3D_v2, dstPitch));
SAME(offsetof(cu_copy_3d, to.context), offsetof(CUDA_MEMCPY3D_PEER, dstContext));
SAME_SIZE(cu_batch_copy_3d, CUDA_MEMCPY3D_BATCH_OP);
SAME(offsetof(cu_batch_copy_3d, to.height),
     offsetof(CUDA_MEMCPY3D_BATCH_OP, dst.op.ptr.layerHeight));
SAME(offsetof(cu_batch_copy_3d, depth), offsetof(CUDA_MEMCPY3D_BATCH_OP, extent.depth));
SAME_SIZE(cu_resource, CUdevResource);
SAME_SIZE(cu_uuid, CUuuid);
SAME_FIELD(cu_location, id, CUmemLocation, id);
SAME_SIZE(cu_segment_options, CUmemAllocationProp);
SAME_FIELD(cu_segment_options, share_as, CUmemAllocationProp, requestedHandleTypes);
SAME_FIELD(cu_segment_options, location, CUmemAllocationProp, location);
SAME_FIELD(cu_segment_options, is_for_rdma, CUmemAllocationProp, allocFlags.gpuDirectRDMACapable);
SAME_SIZE(cu_access, CUmemAccessDesc);
SAME_FIELD(cu_access, flags, CUmemAccessDesc, flags);
SAME_SIZE(cu_pool_options, CUmemPoolProps);
SAME_FIELD(cu_pool_options, location, CUmemPoolProps, location);
SAME_FIELD(cu_pool_options, max_bytes, CUmemPoolProps, maxSize);
SAME_FIELD(cu_pool_options, usage, CUmemPoolProps, usage);
SAME_SIZE(cu_allocation_node, CUDA_MEM_ALLOC_NODE_PARAMS);
SAME_FIELD(cu_allocation_node, bytes, CUDA_MEM_ALLOC_NODE_PARAMS, bytesize);
SAME_FIELD(cu_allocation_node, address, CUDA_MEM_ALLOC_NODE_PARAMS, dptr);
SAME_SIZE(cu_instantiate_options, CUDA_GRAPH_INSTANTIATE_PARAMS);
SAME_FIELD(cu_instantiate_options, upload_stream, CUDA_GRAPH_INSTANTIATE_PARAMS, hUploadStream);
SAME_SIZE(cu_shape_2d, CUDA_ARRAY_DESCRIPTOR);
SAME_FIELD(cu_shape_2d, channels, CUDA_ARRAY_DESCRIPTOR, NumChannels);
SAME_SIZE(cu_shape_3d, CUDA_ARRAY3D_DESCRIPTOR);
SAME_FIELD(cu_shape_3d, format, CUDA_ARRAY3D_DESCRIPTOR, Format);
SAME_FIELD(cu_shape_3d, flags, CUDA_ARRAY3D_DESCRIPTOR, Flags);
#endif

#ifdef CHECK_NVML
#define NVML_NO_UNVERSIONED_FUNC_DEFS // for the older versions of each call
#include <nvml.h>

// No header declares this one.
extern "C" nvmlReturn_t nvmlInternalGetExportTable(const void **, const void *);

#include "device/cuda/nvml_api.h"

#define X(symbol, parameters)                                                                      \
    static_assert(agree((ml_result(*) parameters) nullptr, &symbol), #symbol);
NVML_HOOKED_CALLS(X)
NVML_OTHER_CALLS(X)

SAME(ML_E_UNINITIALIZED, NVML_ERROR_UNINITIALIZED);
SAME(ML_E_INVALID_ARGUMENT, NVML_ERROR_INVALID_ARGUMENT);
SAME(ML_E_NOT_SUPPORTED, NVML_ERROR_NOT_SUPPORTED);
SAME(ML_E_NO_PERMISSION, NVML_ERROR_NO_PERMISSION);
SAME(ML_E_NOT_FOUND, NVML_ERROR_NOT_FOUND);
SAME(ML_E_INSUFFICIENT_SIZE, NVML_ERROR_INSUFFICIENT_SIZE);
SAME(ML_E_DRIVER_NOT_LOADED, NVML_ERROR_DRIVER_NOT_LOADED);
SAME(ML_E_FUNCTION_NOT_FOUND, NVML_ERROR_FUNCTION_NOT_FOUND);
SAME(ML_E_VERSION_MISMATCH, NVML_ERROR_ARGUMENT_VERSION_MISMATCH);
SAME(ML_E_MEMORY, NVML_ERROR_MEMORY);
SAME(ML_MEMORY_V2, nvmlMemory_v2);
SAME(ML_PROCESS_DETAILS_V1, nvmlProcessDetailList_v1);

SAME_SIZE(ml_memory, nvmlMemory_t);
SAME_FIELD(ml_memory, free, nvmlMemory_t, free);
SAME_SIZE(ml_memory_v2, nvmlMemory_v2_t);
SAME_FIELD(ml_memory_v2, reserved, nvmlMemory_v2_t, reserved);
SAME_FIELD(ml_memory_v2, free, nvmlMemory_v2_t, free);
SAME_SIZE(ml_process_v1, nvmlProcessInfo_v1_t);
SAME_SIZE(ml_process_detail, nvmlProcessDetail_v1_t);
SAME_FIELD(ml_process_details, count, nvmlProcessDetailList_t, numProcArrayEntries);
SAME_FIELD(ml_process_details, entries, nvmlProcessDetailList_t, procArray);
SAME_SIZE(ml_process, nvmlProcessInfo_t);
SAME_SIZE(ml_process, nvmlProcessInfo_v2_t);
SAME_FIELD(ml_process, used_bytes, nvmlProcessInfo_v2_t, usedGpuMemory);
#endif
