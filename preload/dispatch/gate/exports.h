/* The calls that are gated also for a program that links the driver, beside the hooks: all that
 * touch device memory, and those that parking has to know about. A call that is looked up by name
 * needs no entry here. */
#ifndef VRL_PARK_EXPORTS_H
#define VRL_PARK_EXPORTS_H

#define WITH_PTSZ(X, name) X(name, ) X(name##_ptsz, )
#define WITH_PTDS(X, name) X(name, ) X(name##_ptds, )
#define WITH_V2(X, name) X(name, ) X(name##_v2, )
#define WITH_V2_PTSZ(X, name) WITH_PTSZ(X, name) WITH_PTSZ(X, name##_v2)
#define COPY(X, shape) WITH_PTDS(X, cuMemcpy##shape##_v2)
#define COPY_AND_ASYNC(X, shape) COPY(X, shape) WITH_PTSZ(X, cuMemcpy##shape##Async_v2)
#define FILL(X, shape) WITH_PTDS(X, cuMemset##shape##_v2) WITH_PTSZ(X, cuMemset##shape##Async)

/* clang-format off */
#define GATED_EXPORTS(X) \
    X(cuInit, ) \
    X(cuLaunch, ) X(cuLaunchGrid, ) X(cuLaunchGridAsync, ) \
    WITH_PTSZ(X, cuLaunchKernel) WITH_PTSZ(X, cuLaunchKernelEx) WITH_V2_PTSZ(X, cuLaunchHostFunc) \
    WITH_PTSZ(X, cuLaunchCooperativeKernel) X(cuLaunchCooperativeKernelMultiDevice, ) \
    WITH_PTDS(X, cuMemcpy) WITH_PTSZ(X, cuMemcpyAsync) \
    WITH_PTDS(X, cuMemcpyPeer) WITH_PTSZ(X, cuMemcpyPeerAsync) \
    WITH_PTDS(X, cuMemcpy3DPeer) WITH_PTSZ(X, cuMemcpy3DPeerAsync) \
    WITH_V2_PTSZ(X, cuMemcpyBatchAsync) WITH_V2_PTSZ(X, cuMemcpy3DBatchAsync) \
    WITH_PTSZ(X, cuMemcpyWithAttributesAsync) WITH_PTSZ(X, cuMemcpy3DWithAttributesAsync) \
    COPY_AND_ASYNC(X, HtoD) COPY_AND_ASYNC(X, DtoH) COPY_AND_ASYNC(X, DtoD) \
    COPY_AND_ASYNC(X, HtoA) COPY_AND_ASYNC(X, AtoH) COPY_AND_ASYNC(X, 2D) COPY_AND_ASYNC(X, 3D) \
    COPY(X, DtoA) COPY(X, AtoD) COPY(X, AtoA) COPY(X, 2DUnaligned) \
    FILL(X, D8) FILL(X, D16) FILL(X, D32) FILL(X, D2D8) FILL(X, D2D16) FILL(X, D2D32) \
    WITH_PTSZ(X, cuMemBatchDecompressAsync) WITH_PTSZ(X, cuFabricCpyBatchAsync) \
    WITH_V2_PTSZ(X, cuStreamWaitValue32) WITH_V2_PTSZ(X, cuStreamWaitValue64) \
    WITH_V2_PTSZ(X, cuStreamWriteValue32) WITH_V2_PTSZ(X, cuStreamWriteValue64) \
    WITH_V2_PTSZ(X, cuStreamBatchMemOp) \
    WITH_V2_PTSZ(X, cuStreamBeginCapture) WITH_PTSZ(X, cuStreamBeginCaptureToGraph) \
    WITH_PTSZ(X, cuStreamBeginCaptureToCig) WITH_PTSZ(X, cuStreamBeginRecaptureToGraph) \
    WITH_PTSZ(X, cuStreamEndCaptureToCig) WITH_PTSZ(X, cuStreamEndCapture) WITH_V2(X, cuStreamDestroy) \
    WITH_V2(X, cuGraphAddNode) X(cuGraphAddNode_v3, ) WITH_V2(X, cuGraphNodeSetParams) \
    X(cuGraphExecNodeSetParams, ) \
    X(cuGraphAddMemcpyNode, ) X(cuGraphMemcpyNodeSetParams, ) X(cuGraphExecMemcpyNodeSetParams, ) \
    X(cuGraphAddMemsetNode, ) X(cuGraphMemsetNodeSetParams, ) X(cuGraphExecMemsetNodeSetParams, ) \
    X(cuGraphAddBatchMemOpNode, ) X(cuGraphBatchMemOpNodeSetParams, ) \
    X(cuGraphExecBatchMemOpNodeSetParams, ) WITH_V2(X, cuGraphExecUpdate) \
    X(cuPointerGetAttribute, ) X(cuPointerGetAttributes, ) X(cuPointerSetAttribute, ) \
    X(cuMemGetAddressRange_v2, ) X(cuMemGetHandleForAddressRange, ) \
    X(cuMemSetAccess, ) X(cuMemGetAccess, ) X(cuMemAddressFree, ) \
    X(cuMemGetAllocationPropertiesFromHandle, ) WITH_PTSZ(X, cuMemMapArrayAsync) \
    WITH_V2(X, cuMulticastBindMem) WITH_V2(X, cuMulticastBindAddr) \
    X(cuLogicalEndpointBindMem, ) X(cuLogicalEndpointBindAddr, ) \
    X(cuMemPoolGetAttribute, ) X(cuMemPoolSetAttribute, ) X(cuMemPoolSetAccess, ) \
    X(cuTexObjectCreate, ) X(cuTexRefSetAddress_v2, ) X(cuTexRefSetAddress2D_v3, ) \
    X(cuTensorMapEncodeTiled, ) X(cuTensorMapEncodeIm2col, ) X(cuTensorMapEncodeIm2colWide, ) \
    X(cuTensorMapReplaceAddress, )
/* clang-format on */

#endif
