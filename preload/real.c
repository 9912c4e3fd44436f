#include "hooks.h"
#include "parking.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct tables {
    cuda_api bare;
    cuda_api real;
} tables;

static const tables no_driver;
static const tables *_Atomic driver;

/* No lock, for the reason given in load.c. */
COLD static const tables *find_driver(void)
{
    void *library = dlopen(CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    tables *found = library ? malloc(sizeof *found) : NULL;
    if (!found) {
        dlerror();
        return &no_driver;
    }
    cuda_api_fill(&found->bare, library, libc_dlsym());
    found->real = found->bare;
    parking_interpose(&found->real);
    const tables *earlier = NULL;
    if (atomic_compare_exchange_strong(&driver, &earlier, found)) {
        cuda_adopt(&found->bare); /* our own copy of the library must not come back through us */
        return found;
    }
    free(found);
    return earlier;
}

HOT const cuda_api *real_cuda(void)
{
    const tables *found = driver;
    return &(found ? found : find_driver())->real;
}

const cuda_api *bare_cuda(void)
{
    const tables *found = driver;
    return &(found ? found : find_driver())->bare;
}

HOT int capture_relax(void)
{
    int mode = CU_CAPTURE_MODE_RELAXED;
    (void)REAL(cuThreadExchangeStreamCaptureMode, &mode);
    return mode;
}

HOT void capture_restore(int mode)
{
    (void)REAL(cuThreadExchangeStreamCaptureMode, &mode);
}
