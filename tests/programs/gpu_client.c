/* A CUDA program that does what its standard input says, one line and one answer at a time. It
 * knows nothing of vramlet, and runs on the test driver and on a real card alike.
 *
 * Its argument says how it finds the driver's calls: linked, dlsym, default (RTLD_DEFAULT),
 * resolver, resolver_v2, or resolved_resolver (as the CUDA runtime does). */
#include "gpu_client.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

driver_calls cu;
cu_device device;
cu_stream streams[2];

static cu_context primary;
static holdings held;

static void *look_up(const char *way, const char *symbol, const char *name, int version,
                     bool is_per_thread)
{
    bool is_default = strcmp(way, "default") == 0;
    void *library = dlopen(CUDA_LIBRARY, RTLD_NOW | (is_default ? RTLD_GLOBAL : RTLD_LOCAL));
    if (is_default || strcmp(way, "dlsym") == 0)
        return dlsym(is_default ? RTLD_DEFAULT : library, symbol);
    void *function = NULL;
    uint64_t flags = is_per_thread ? CU_RESOLVE_PER_THREAD_STREAM : 0;
    __typeof__(cuGetProcAddress) *first = dlsym(library, "cuGetProcAddress");
    __typeof__(cuGetProcAddress_v2) *second = dlsym(library, "cuGetProcAddress_v2");
    if (strcmp(way, "resolved_resolver") == 0) {
        second("cuGetProcAddress", (void **)&first, 11030, 0, NULL);
        first("cuGetProcAddress", (void **)&second, 12000, 0);
        second("", &function, 12000, 0, NULL);
    }
    if (strcmp(way, "resolver") == 0)
        first(name, &function, version, flags);
    else
        second(name, &function, version, flags, NULL);
    return function;
}

static void load_driver(const char *way)
{
#define X(symbol, name, since, flavour, parameters)                                                \
    cu.symbol = look_up(way, #symbol, #name, since, sizeof "" #flavour > 1);
    if (strcmp(way, "linked") != 0) {
        CUDA_ALL_CALLS(X)
    }
#undef X
#ifdef LINKED
#define X(symbol, ...) cu.symbol = symbol;
    CUDA_ALL_CALLS(X)
#undef X
#endif
}

static cu_result open_context(void)
{
    cu_result result = cu.cuDevicePrimaryCtxRetain(&primary, device);
    if (result == CU_OK)
        result = cu.cuCtxSetCurrent(primary);
    for (size_t i = 0; i < COUNT_OF(streams) && result == CU_OK; i++)
        result = cu.cuStreamCreate(&streams[i], CU_STREAM_IS_NON_BLOCKING);
    return result;
}

static void print_nvml(const char *uuid)
{
    void *library = dlopen(NVML_LIBRARY, RTLD_NOW);
    nvml_api nvml;
#define X(symbol, parameters) nvml.symbol = dlsym(library, #symbol);
    NVML_HOOKED_CALLS(X)
    NVML_OTHER_CALLS(X)
#undef X
    ml_device monitor;
    ml_memory first = {0};
    ml_memory_v2 second = {.version = ML_MEMORY_V2};
    nvml.nvmlInit_v2();
    nvml.nvmlDeviceGetHandleByUUID(uuid, &monitor);
    int result = nvml.nvmlDeviceGetMemoryInfo(monitor, &first);
    result |= nvml.nvmlDeviceGetMemoryInfo_v2(monitor, &second);
    printf("%d %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu64 "\n", result, first.total,
           first.free, second.total, second.free, second.used + second.reserved);
}

static void print_info(void)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    size_t device_bytes = 0;
    int result = cu.cuMemGetInfo_v2(&free_bytes, &total_bytes);
    result |= cu.cuDeviceTotalMem_v2(&device_bytes, device);
    printf("%d %zu %zu %zu\n", result, free_bytes, total_bytes, device_bytes);
}

typedef struct churn {
    const char *route;
    uint64_t bytes;
    uint64_t rounds;
    cu_result result;
} churn;

static void *churn_on_thread(void *argument)
{
    churn *self = argument;
    holdings own = {0};
    cu.cuCtxSetCurrent(primary);
    for (uint64_t i = 0; i < self->rounds && self->result == CU_OK; i++) {
        self->result = take(&own, self->route, self->bytes / (1 + i % 4));
        if (self->result == CU_OK)
            self->result = give_back_all(&own);
    }
    return NULL;
}

static cu_result churn_on_threads(churn plan, uint64_t count)
{
    pthread_t threads[16];
    churn plans[16];
    cu_result result = CU_OK;
    for (uint64_t i = 0; i < count; i++) {
        plans[i] = plan;
        pthread_create(&threads[i], NULL, churn_on_thread, &plans[i]);
    }
    for (uint64_t i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        result = result ? result : plans[i].result;
    }
    return result;
}

/* One allocation on a thread of its own, so that commands go on while it waits. */
static struct {
    char route[64];
    uint64_t bytes;
    holdings held;
    atomic_int result; /* -1 until it has returned */
} background;

static void *take_in_background(void *unused)
{
    (void)unused;
    cu.cuCtxSetCurrent(primary);
    background.result = take(&background.held, background.route, background.bytes);
    return NULL;
}

static int begin_take(const char *route, uint64_t bytes)
{
    pthread_t thread;
    snprintf(background.route, sizeof background.route, "%s", route);
    background.bytes = bytes;
    background.result = -1;
    int error = pthread_create(&thread, NULL, take_in_background, NULL);
    return error ? error : pthread_detach(thread);
}

static void sleep_briefly(void *unused)
{
    (void)unused;
    usleep(300000);
}

static cu_result keep_pool_memory(void)
{
    cu_pool pool;
    uint64_t threshold = UINT64_MAX;
    cu_result result = cu.cuDeviceGetMemPool(&pool, device);
    return result ? result : cu.cuMemPoolSetAttribute(pool, CU_POOL_RELEASE_THRESHOLD, &threshold);
}

static int fork_idle_child(void)
{
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        pause();
    }
    return child;
}

static int act(const char *verb, const char *word, const uint64_t numbers[3])
{
    if (strcmp(verb, "device") == 0) {
        device = (cu_device)strtol(word, NULL, 10);
        return CU_OK;
    }
    if (strcmp(verb, "context") == 0)
        return open_context();
    if (strcmp(verb, "reset") == 0) {
        held.count = 0;
        return cu.cuDevicePrimaryCtxReset_v2(device);
    }
    if (strcmp(verb, "take") == 0)
        return take(&held, word, numbers[0]);
    if (strcmp(verb, "need") == 0 && take(&held, word, numbers[0]) != CU_OK)
        exit(1); /* as a program does that cannot go on without it */
    if (strcmp(verb, "need") == 0)
        return CU_OK;
    if (strcmp(verb, "begin_take") == 0)
        return begin_take(word, numbers[0]);
    if (strcmp(verb, "taken") == 0)
        return background.result;
    if (strcmp(verb, "free") == 0)
        return give_back_all(&held);
    if (strcmp(verb, "churn") == 0)
        return churn_on_threads((churn){word, numbers[0], numbers[1], CU_OK}, numbers[2]);
    if (strcmp(verb, "sync") == 0)
        return cu.cuCtxSynchronize();
    if (strcmp(verb, "stall") == 0)
        return cu.cuLaunchHostFunc(streams[0], sleep_briefly, NULL);
    if (strncmp(verb, "ipc_", 4) == 0)
        return ipc_act(verb + 4, word, numbers);
    if (strcmp(verb, "keep_pool") == 0)
        return keep_pool_memory();
    if (strcmp(verb, "pool") == 0)
        return pools_act(word, numbers[0]);
    if (strcmp(verb, "fork") == 0)
        return fork_idle_child();
    if (strcmp(verb, "exit") == 0)
        exit((int)strtol(word, NULL, 10));
    if (strcmp(verb, "_exit") == 0)
        _exit((int)strtol(word, NULL, 10));
    if (strcmp(verb, "abort") == 0)
        abort();
    if (strcmp(verb, "clear_environment") == 0)
        return clearenv();
    if (strcmp(verb, "setuid") == 0)
        return setuid((uid_t)strtoul(word, NULL, 10));
    return strcmp(verb, "pid") == 0 ? getpid() : kernels_act(verb, word, numbers);
}

int main(int argc, char **argv)
{
    load_driver(argc > 1 ? argv[1] : "resolved_resolver");
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%d\n", cu.cuInit(0));
    char line[256];
    while (fgets(line, sizeof line, stdin)) {
        char *rest = line;
        const char *verb = strsep(&rest, " \n");
        const char *word = rest ? strsep(&rest, " \n") : "";
        uint64_t numbers[3] = {0};
        for (size_t i = 0; rest && i < COUNT_OF(numbers); i++)
            numbers[i] = strtoull(rest, &rest, 10);
        if (strcmp(verb, "info") == 0)
            print_info();
        else if (strcmp(verb, "nvml") == 0)
            print_nvml(word);
        else
            printf("%d\n", act(verb, word, numbers));
    }
    return give_back_all(&held);
}
