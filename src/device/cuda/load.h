/* Loading the driver and NVML. Neither is ever unloaded. */
#ifndef VRL_DEVICE_CUDA_LOAD_H
#define VRL_DEVICE_CUDA_LOAD_H

#include "device/cuda/api.h"
#include "device/cuda/nvml_api.h"

#include <vramlet/base.h>

/* The first version of dlsym, which every later glibc still has. */
#if defined(__x86_64__)
#define DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define DLSYM_VERSION "GLIBC_2.17"
#else
#error "vramlet runs on x86-64 and aarch64"
#endif

typedef void *(*symbol_lookup)(void *library, const char *name);

/* libc's own dlsym, also where the preload has replaced it. */
symbol_lookup libc_dlsym(void);

void cuda_api_fill(cuda_api *api, void *library, symbol_lookup lookup);

/* Each loads and initialises its library. Figures come from the real driver, while allocations go
 * through the preload if there is one, so that it alone charges them.
 * VRL_E_NO_DEVICE: the library, the kernel module or a visible card is missing. */
vrl_status cuda_load(const cuda_api **out);
vrl_status nvml_load(const nvml_api **out);

/* Makes cuda_load() give this table, which must last, with no call to the loader. */
void cuda_adopt(cuda_api *api);

vrl_status cuda_fail(const cuda_api *api, cu_result result, const char *call);

/* VRL_OK for success, else a failure that names `call`. */
static inline vrl_status cuda_check(const cuda_api *api, cu_result result, const char *call)
{
    return result == CU_OK ? VRL_OK : cuda_fail(api, result, call);
}

/* For a segment's `share_as`: by descriptor, where the card can. That costs nothing until then. */
static inline int cuda_share_kind(const cuda_api *api, cu_device ordinal)
{
    int can_export = 0;
    (void)api->cuDeviceGetAttribute(&can_export, CU_ATTRIBUTE_SHARES_DESCRIPTORS, ordinal);
    return can_export ? CU_SHARE_AS_DESCRIPTOR : 0;
}

vrl_status nvml_check(const nvml_api *api, ml_result result, const char *call);

#define CUDA_CALL(api, call, ...)                                                                  \
    cuda_check((api), (api)->call ? (api)->call(__VA_ARGS__) : CU_E_NOT_SUPPORTED, #call)
#define NVML_RESULT(api, call, ...)                                                                \
    ((api)->call ? (api)->call(__VA_ARGS__) : ML_E_FUNCTION_NOT_FOUND)
#define NVML_CALL(api, call, ...) nvml_check((api), NVML_RESULT(api, call, __VA_ARGS__), #call)

#endif
