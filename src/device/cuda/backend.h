/* Inside the cuda back end. */
#ifndef VRL_DEVICE_CUDA_BACKEND_H
#define VRL_DEVICE_CUDA_BACKEND_H

#include "device/cuda/cards.h"

typedef struct cuda_device {
    vrl_device base;
    const nvml_api *nvml; /* with `monitor`, NULL where there is no NVML */
    ml_device monitor;
    /* Set on first use, so that a caller that only keeps books never starts CUDA. */
    const cuda_api *_Atomic cuda;
    _Atomic int share_as; /* for its segments */
    _Atomic cu_device ordinal;
    _Atomic(cu_context) context;
} cuda_device;

static inline cuda_device *as_cuda(vrl_device *device)
{
    return (cuda_device *)device;
}

vrl_status cuda_start(cuda_device *self);

/* Makes the card's primary context current. The caller's own comes back with the second, which
 * returns `status`. */
vrl_status cuda_enter_context(cuda_device *self);
vrl_status cuda_leave_context(cuda_device *self, vrl_status status);

/* While any thread captures a graph, the driver refuses many calls in all threads, and ends the
 * capture. The first lifts that for this thread; the second restores it and returns `status`. */
int cuda_relax(const cuda_api *cuda);
vrl_status cuda_restore(const cuda_api *cuda, int mode, vrl_status status);

typedef struct cuda_scope {
    int mode;
    bool has_pushed;
    bool is_nested;
} cuda_scope;

/* Enters the context and relaxes the capture mode, as far as a call on `stream` needs that. */
vrl_status cuda_enter_stream(cuda_device *self, vrl_stream stream, cuda_scope *out);
vrl_status cuda_leave_stream(cuda_device *self, cuda_scope scope, vrl_status status);

vrl_status cuda_copy(vrl_device *device, const vrl_copy *copies, size_t count, vrl_stream stream);

extern const memory_ops cuda_memory_ops;
extern const stream_ops cuda_stream_ops;

#endif
