/* Finding the driver, and putting the table of segments between it and the hooks. */
#include "account.h"
#include "hooks/hooks.h"
#include "parking.h"

#include "vmm/process.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdlib.h>

/* `vmm_driver` points to the first member of the one in use, so one store publishes both. */
typedef struct tables {
    cuda_api bare;
    cuda_api real;
} tables;

static const tables no_driver;

static void interpose(cuda_api *api)
{
    INTERPOSE(api, cuMemCreate, vmm_create);
    INTERPOSE(api, cuMemMap, vmm_map);
    INTERPOSE(api, cuMemUnmap, vmm_unmap);
    INTERPOSE(api, cuMemRetainAllocationHandle, vmm_retain);
    INTERPOSE(api, cuMemExportToShareableHandle, vmm_export);
    INTERPOSE(api, cuMemRelease, vmm_release);
    parking_interpose(api);
}

/* No lock, for the reason given in load.c. */
COLD static const cuda_api *find_driver(void)
{
    void *library = dlopen(CUDA_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
    tables *found = library ? malloc(sizeof *found) : NULL;
    if (!found) {
        dlerror();
        return &no_driver.bare;
    }
    cuda_api_fill(&found->bare, library, vramlet_real_dlsym);
    found->real = found->bare;
    if (accounts_are_kept())
        interpose(&found->real);
    const cuda_api *earlier = NULL;
    if (atomic_compare_exchange_strong(&vmm_driver, &earlier, &found->bare)) {
        cuda_adopt(&found->bare); /* our own copy of the library must not come back through us */
        return &found->bare;
    }
    free(found);
    return earlier;
}

/* Other threads may still be reading the earlier tables, so those stay. */
void real_cuda_begin_job(void)
{
    static tables for_job;
    const cuda_api *earlier = vmm_driver;
    if (!earlier)
        return;
    for_job.real = for_job.bare = *earlier;
    interpose(&for_job.real);
    vmm_driver = &for_job.bare;
}

HOT const cuda_api *bare_cuda(void)
{
    const cuda_api *found = vmm_driver;
    return found ? found : find_driver();
}

HOT const cuda_api *real_cuda(void)
{
    return &((const tables *)bare_cuda())->real;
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
