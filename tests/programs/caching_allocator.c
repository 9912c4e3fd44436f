/* The one call that a stand-in for PyTorch makes from a library of PyTorch's name. */
#include "device/cuda/api.h"

#include <dlfcn.h>

#define EXPORTED __attribute__((visibility("default")))

EXPORTED cu_address allocate(size_t bytes);

/* 0 if it is refused. */
cu_address allocate(size_t bytes)
{
    cu_result (*call)(cu_address *, size_t) =
        dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), "cuMemAlloc_v2");
    cu_address address = 0;
    return call(&address, bytes) == CU_OK ? address : 0;
}
