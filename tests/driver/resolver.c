/* cuGetProcAddress: the newest function of that name that the asked version knows. */
#include "fake.h"

#include <string.h>

enum {
    FOUND = 0,
    NAME_UNKNOWN = 1,
    VERSION_TOO_OLD = 2
};

static const struct {
    const char *name;
    int since;
    bool is_per_thread;
    void *function;
} calls[] = {
#define X(symbol, name, since, flavour, parameters)                                                \
    {#name, since, sizeof "" #flavour > 1, (void *)symbol},
    CUDA_ALL_CALLS(X)
#undef X
};

cu_result cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                              int *outcome)
{
    if (!name || !function || version > DRIVER_VERSION)
        return CU_E_INVALID_VALUE;
    *function = NULL;
    int found = NAME_UNKNOWN;
    int best = 0;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (strcmp(calls[i].name, name) != 0 ||
            (calls[i].is_per_thread && flags != CU_RESOLVE_PER_THREAD_STREAM))
            continue;
        int merit = 2 * calls[i].since + calls[i].is_per_thread;
        if (calls[i].since <= version && merit > best) {
            best = merit;
            *function = calls[i].function;
        }
        found = *function ? FOUND : VERSION_TOO_OLD;
    }
    if (outcome)
        *outcome = found;
    return CU_OK;
}

cu_result cuGetProcAddress(const char *name, void **function, int version, uint64_t flags)
{
    cu_result result = cuGetProcAddress_v2(name, function, version, flags, NULL);
    return result == CU_OK && !*function ? CU_E_NOT_FOUND : result;
}
