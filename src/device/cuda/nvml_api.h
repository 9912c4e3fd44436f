/* The part of NVML's binary interface that vramlet uses, under our own names.
 * tests/abi_check.cpp compares it with NVIDIA's header where that is installed. */
#ifndef VRL_DEVICE_CUDA_NVML_API_H
#define VRL_DEVICE_CUDA_NVML_API_H

#include <stdint.h>

#define NVML_LIBRARY "libnvidia-ml.so.1"

typedef int ml_result;
typedef struct ml_device_object *ml_device;

enum {
    ML_OK = 0,
    ML_E_UNINITIALIZED = 1,
    ML_E_INVALID_ARGUMENT = 2,
    ML_E_NOT_SUPPORTED = 3,
    ML_E_NOT_FOUND = 6,
    ML_E_INSUFFICIENT_SIZE = 7,
    ML_E_DRIVER_NOT_LOADED = 9,
    ML_E_FUNCTION_NOT_FOUND = 13,
    ML_E_VERSION_MISMATCH = 25,
    ML_MEMORY_V2 = 0x02000028
};

#define ML_UNKNOWN_BYTES UINT64_MAX

typedef struct ml_memory {
    uint64_t total;
    uint64_t free;
    uint64_t used;
} ml_memory;

typedef struct ml_memory_v2 {
    unsigned version;
    uint64_t total;
    uint64_t reserved;
    uint64_t free;
    uint64_t used;
} ml_memory_v2;

typedef struct ml_process {
    unsigned pid;
    uint64_t used_bytes;
    unsigned unused[2];
} ml_process;

/* X(symbol, parameters) */
/* clang-format off */
#define NVML_HOOKED_CALLS(X) \
    X(nvmlDeviceGetMemoryInfo, (ml_device, ml_memory *)) \
    X(nvmlDeviceGetMemoryInfo_v2, (ml_device, ml_memory_v2 *))

#define NVML_OTHER_CALLS(X) \
    X(nvmlInit_v2, (void)) \
    X(nvmlDeviceGetCount_v2, (unsigned *)) \
    X(nvmlDeviceGetHandleByIndex_v2, (unsigned, ml_device *)) \
    X(nvmlDeviceGetHandleByUUID, (const char *, ml_device *)) \
    X(nvmlDeviceGetUUID, (ml_device, char *, unsigned)) \
    X(nvmlDeviceGetName, (ml_device, char *, unsigned)) \
    X(nvmlDeviceGetComputeRunningProcesses_v2, (ml_device, unsigned *, ml_process *)) \
    X(nvmlDeviceGetGraphicsRunningProcesses_v2, (ml_device, unsigned *, ml_process *))
/* clang-format on */

/* A call that the installed library lacks is NULL. */
typedef struct nvml_api {
#define X(symbol, parameters) ml_result(*symbol) parameters;
    NVML_HOOKED_CALLS(X)
    NVML_OTHER_CALLS(X)
#undef X
    const char *(*nvmlErrorString)(ml_result);
} nvml_api;

#endif
