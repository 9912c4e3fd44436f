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
    ML_E_NO_PERMISSION = 4,
    ML_E_NOT_FOUND = 6,
    ML_E_INSUFFICIENT_SIZE = 7,
    ML_E_DRIVER_NOT_LOADED = 9,
    ML_E_FUNCTION_NOT_FOUND = 13,
    ML_E_MEMORY = 20,
    ML_E_VERSION_MISMATCH = 25,
    ML_MEMORY_V2 = 0x02000028,
    ML_PROCESS_DETAILS_V1 = 0x01000018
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

typedef struct ml_process_v1 {
    unsigned pid;
    uint64_t used_bytes;
} ml_process_v1;

typedef struct ml_process_detail {
    ml_process process;
    uint64_t protected_bytes;
} ml_process_detail;

typedef struct ml_process_details {
    unsigned version;
    unsigned mode;
    unsigned count;
    ml_process_detail *entries;
} ml_process_details;

/* The undocumented table that nvidia-smi uses, as in driver 580. An entry of its three process
 * lists is an ml_process_detail and a name. */
#define ML_PRIVATE_TABLE_ID "\xc4\xfe\x3e\x6c\xc9\x8f\x6c\x4e\xa3\x27\xee\x69\x6e\x12\xf7\xc4"
#define ML_PRIVATE_FIRST_LIST 213
#define ML_PRIVATE_PROCESS_BYTES 4128

typedef ml_result (*ml_private_list)(ml_device, unsigned *, void *);

/* X(symbol, parameters) */
/* clang-format off */
#define NVML_PROCESS_LISTS(X, kind) \
    X(nvmlDeviceGet##kind##RunningProcesses, (ml_device, unsigned *, ml_process_v1 *)) \
    X(nvmlDeviceGet##kind##RunningProcesses_v2, (ml_device, unsigned *, ml_process *)) \
    X(nvmlDeviceGet##kind##RunningProcesses_v3, (ml_device, unsigned *, ml_process *))

#define NVML_HOOKED_CALLS(X) \
    NVML_PROCESS_LISTS(X, Compute) \
    NVML_PROCESS_LISTS(X, Graphics) \
    NVML_PROCESS_LISTS(X, MPSCompute) \
    X(nvmlDeviceGetRunningProcessDetailList, (ml_device, ml_process_details *)) \
    X(nvmlInternalGetExportTable, (const void **, const void *)) \
    X(nvmlDeviceGetMemoryInfo, (ml_device, ml_memory *)) \
    X(nvmlDeviceGetMemoryInfo_v2, (ml_device, ml_memory_v2 *))

#define NVML_OTHER_CALLS(X) \
    X(nvmlInit_v2, (void)) \
    X(nvmlDeviceGetCount_v2, (unsigned *)) \
    X(nvmlDeviceGetHandleByIndex_v2, (unsigned, ml_device *)) \
    X(nvmlDeviceGetHandleByUUID, (const char *, ml_device *)) \
    X(nvmlDeviceGetUUID, (ml_device, char *, unsigned)) \
    X(nvmlDeviceGetName, (ml_device, char *, unsigned)) \
    X(nvmlDeviceGetMaxPcieLinkGeneration, (ml_device, unsigned *)) \
    X(nvmlDeviceGetCurrPcieLinkWidth, (ml_device, unsigned *)) \
    X(nvmlDeviceGetMigMode, (ml_device, unsigned *, unsigned *))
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
