#include "hooks.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

static const cuda_api no_driver;
static const cuda_api *_Atomic driver;

/* No lock, for the reason given in load.c. */
static const cuda_api *find_driver(void)
{
    void *library = dlopen(CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    cuda_api *api = library ? malloc(sizeof *api) : NULL;
    if (!api) {
        dlerror();
        return &no_driver;
    }
    cuda_api_fill(api, library, libc_dlsym());
    const cuda_api *earlier = NULL;
    if (atomic_compare_exchange_strong(&driver, &earlier, api))
        return api;
    free(api);
    return earlier;
}

const cuda_api *real_cuda(void)
{
    const cuda_api *api = driver;
    return api ? api : find_driver();
}

int capture_relax(void)
{
    int mode = CU_CAPTURE_MODE_RELAXED;
    (void)REAL(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

void capture_restore(int mode)
{
    (void)REAL(cuThreadExchangeStreamCaptureMode, &mode);
}
