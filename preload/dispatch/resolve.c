/* Handing out our hooks where a program looks up the driver's calls by name. */
#include "deepbind.h"
#include "hooks/hooks.h"
#include "parking.h"

#include "base/arith.h"

#include <dlfcn.h>
#include <string.h>

typedef struct hook {
    const char *symbol;
    void *replacement;
    const char *library;
    const char *resolver_name;
    int since;
    bool is_per_thread;
    size_t real_offset; /* in cuda_api */
} hook;

static const hook hooks[] = {
#define X(symbol, name, since, flavour, parameters)                                                \
    {#symbol,                                                                                      \
     (void *)symbol,                                                                               \
     CUDA_LIBRARY,                                                                                 \
     #name,                                                                                        \
     since,                                                                                        \
     sizeof "" #flavour > 1,                                                                       \
     offsetof(cuda_api, symbol)},
    CUDA_HOOKED_CALLS(X)
#undef X
#define X(symbol, parameters) {#symbol, (void *)symbol, NVML_LIBRARY, "", 0, false, 0},
        NVML_HOOKED_CALLS(X)
#undef X
};

static const hook *find_hook(const char *symbol)
{
    for (const hook *entry = hooks; entry < hooks + COUNT_OF(hooks); entry++)
        if (strcmp(entry->symbol, symbol) == 0)
            return entry;
    return NULL;
}

void *hook_named(const char *symbol)
{
    const hook *entry = find_hook(symbol);
    return entry ? entry->replacement : NULL;
}

void *replacement_for(const char *symbol, void *real)
{
    void *hooked = hook_named(symbol);
    return parking_gate(symbol, hooked ? hooked : real, 0, 0);
}

void *real_address(const char *library_name, const char *symbol)
{
    void *library = dlopen(library_name, RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        return NULL;
    void *address = vramlet_real_dlsym(library, symbol);
    dlclose(library);
    return address;
}

/* The lookup that the program asked for comes last, so that dlerror() tells of that one. */
static bool answer_lookup(void *library, const char *name, symbol_lookup lookup, void **answer)
{
    const hook *entry = find_hook(name);
    if (!entry && !parking_may_gate(name))
        return false;
    void *exported = parking_export(name);
    if (entry && !exported)
        exported = entry->replacement;
    void *real = real_address(entry ? entry->library : CUDA_LIBRARY, name);
    *answer = lookup(library, name);
    if (real && *answer == real)
        *answer = replacement_for(name, real);
    else if (!real && exported && *answer == exported)
        *answer =
            lookup(RTLD_NEXT, name); /* a program that probes for CUDA must not find it here */
    else if (!exported)
        return false; /* what it finds may depend on who asks */
    return true;
}

/* These are called by trampolines.S, perhaps while an allocator or a sanitizer is still starting.
 * So until a call concerns us, they call nothing that those might have replaced. */
#define EARLY __attribute__((visibility("hidden"), no_sanitize("address", "thread", "undefined")))

EARLY symbol_lookup preload_dlsym(void *library, const char *name, void **answer);
EARLY void *preload_dlopen(const char *path, int flags);

__attribute__((no_sanitize("address", "thread", "undefined"))) static symbol_lookup find_dlsym(void)
{
    static symbol_lookup cached;
    symbol_lookup lookup = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (!lookup) {
        lookup = (symbol_lookup)dlvsym(RTLD_DEFAULT, "dlsym", DLSYM_VERSION);
        __atomic_store_n(&cached, lookup, __ATOMIC_RELAXED);
    }
    return lookup;
}

void *preload_dlopen(const char *path, int flags)
{
    static void *cached;
    void *next = __atomic_load_n(&cached, __ATOMIC_RELAXED);
    if (!next) {
        next = find_dlsym()(RTLD_NEXT, "dlopen");
        if (!next) /* libc was preloaded ahead of us, and the call is our own */
            next = find_dlsym()(RTLD_DEFAULT, "dlopen");
        __atomic_store_n(&cached, next, __ATOMIC_RELAXED);
    }
    if (path && flags & RTLD_DEEPBIND)
        deepbind_prepare();
    return next;
}

symbol_lookup preload_dlsym(void *library, const char *name, void **answer)
{
    symbol_lookup lookup = find_dlsym();
    bool may_be_ours = library != RTLD_NEXT && name &&
                       ((name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v'));
    return may_be_ours && answer_lookup(library, name, lookup, answer) ? NULL : lookup;
}

/* One name can stand for several prototypes, and a later driver may add another. So a hook is used
 * only for the very function that it wraps: the exported one, or the one that the resolver gives
 * for the hook's own version. */
static bool wraps(const hook *entry, void *function, bool ask_resolver)
{
    void *wrapped = NULL;
    if (!ask_resolver)
        memcpy(&wrapped, (const char *)bare_cuda() + entry->real_offset, sizeof wrapped);
    else
        (void)REAL(cuGetProcAddress, entry->resolver_name, &wrapped, entry->since,
                   entry->is_per_thread ? CU_RESOLVE_PER_THREAD_STREAM : CU_RESOLVE_LEGACY_STREAM);
    return wrapped == function;
}

static void *hook_for(const char *name, void *function)
{
    for (int ask_resolver = 0; ask_resolver <= 1; ask_resolver++)
        for (const hook *entry = hooks; entry < hooks + COUNT_OF(hooks); entry++)
            if (strcmp(entry->resolver_name, name) == 0 && wraps(entry, function, ask_resolver))
                return entry->replacement;
    return function;
}

static cu_result substitute(cu_result result, const char *name, void **function, int version,
                            uint64_t flags)
{
    if (result == CU_OK && *function)
        *function = parking_gate(name, hook_for(name, *function), version, flags);
    return result;
}

cu_result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    return substitute(REAL(cuGetProcAddress, name, function, version, flags), name, function,
                      version, flags);
}

cu_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                              int *outcome)
{
    return substitute(REAL(cuGetProcAddress_v2, name, function, version, flags, outcome), name,
                      function, version, flags);
}
