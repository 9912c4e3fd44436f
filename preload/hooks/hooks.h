/* The calls that the preload replaces, and the way to the real ones. */
#ifndef VRL_PRELOAD_HOOKS_H
#define VRL_PRELOAD_HOOKS_H

#include "device/cuda/load.h"

#ifdef PARKABLE /* the gate exports the driver's names */
#define X(symbol, name, since, flavour, parameters)                                                \
    cu_result symbol parameters __asm__("capped_" #symbol);
#else
#define X(symbol, name, since, flavour, parameters) VRL_API cu_result symbol parameters;
#endif
CUDA_HOOKED_CALLS(X)
#undef X
#define X(symbol, parameters) VRL_API ml_result symbol parameters;
NVML_HOOKED_CALLS(X)
#undef X

/* A framework pushes us out of the caches between two calls. So what runs for each of its warm
 * allocations is kept together, and the rest is kept out of it. */
#define HOT __attribute__((hot))
#define COLD __attribute__((cold, noinline))

/* Every call is NULL until the program has loaded the driver. The first use may take the loader's
 * lock, so it must not be made with the accounts locked. */
const cuda_api *real_cuda(void);
/* The same, without the table of segments and parking, which lie between the hooks and the driver.
 */
const cuda_api *bare_cuda(void);
/* For a process that has come into a job since it loaded the driver. */
void real_cuda_begin_job(void);

/* The hook for a symbol of the driver's, or NULL. */
void *hook_named(const char *symbol);
/* What the program gets for one: the hook or `real`, behind the gate if there is one. */
void *replacement_for(const char *symbol, void *real);
/* The library finds this by its name: see real_dlsym(). */
VRL_API void *vramlet_real_dlsym(void *library, const char *name);
/* NULL also if the program has not loaded that library. */
void *real_address(const char *library_name, const char *symbol);

#define REAL(call, ...) (real_cuda()->call ? real_cuda()->call(__VA_ARGS__) : CU_E_NOT_INITIALIZED)
#define BARE(call, ...) (bare_cuda()->call ? bare_cuda()->call(__VA_ARGS__) : CU_E_NOT_INITIALIZED)

/* Replaces a call in a table, unless the driver lacks it. */
#define INTERPOSE(api, call, ours) ((api)->call = (api)->call ? (ours) : NULL)

/* Even a query can invalidate a graph capture that is under way, in this thread or in another. Our
 * own calls go between these two, which lift that check. */
int capture_relax(void);
void capture_restore(int mode);

/* The stream that a _ptsz call means, named so that the legacy calls understand it. */
static inline cu_stream per_thread(cu_stream stream)
{
    return stream ? stream : CU_STREAM_OF_THREAD;
}

#endif
