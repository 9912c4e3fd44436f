/* What vramlet relies on in the driver and NVML. It runs on the test driver and on a real card, so
 * that the first cannot drift from the second. The card must be otherwise idle. */
#include "support.h"

#include "device/cuda/cards.h"
#include "driver/calls.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define assert_cu(call) assert_int_equal(call, CU_OK)
#define STEP (32 * MIB)

static const cu_segment_options on_card = {.type = CU_ALLOCATION_PINNED,
                                           .share_as = CU_SHARE_AS_DESCRIPTOR,
                                           .location = {CU_LOCATION_DEVICE, 0}};
static const nvml_api *nvml;
static ml_device monitor;
static cu_context context;
static cu_stream stream;
static cu_stream other_stream;
static cu_pool pool;

/* DEVICE_UNKNOWN_BYTES if NVML does not list this process. */
static uint64_t listed_bytes(void)
{
    device_processes all = {0};
    uint64_t bytes = DEVICE_UNKNOWN_BYTES;
    assert_ok(card_processes(nvml, monitor, false, &all));
    for (size_t i = 0; i < all.count; i++)
        if (all.items[i].pid == (uint32_t)getpid())
            bytes = all.items[i].used_bytes;
    free(all.items);
    return bytes;
}

static uint64_t card_free_bytes(void)
{
    ml_memory_v2 memory = {.version = ML_MEMORY_V2};
    assert_int_equal(nvml->nvmlDeviceGetMemoryInfo_v2(monitor, &memory), ML_OK);
    assert_in_range(memory.reserved + memory.used + memory.free, memory.total - MIB, memory.total);
    return memory.free;
}

static uint64_t pool_bytes(int attribute)
{
    uint64_t bytes;
    assert_cu(cuMemPoolGetAttribute(pool, attribute, &bytes));
    return bytes;
}

static void *resolve(const char *name, int version, uint64_t flags)
{
    void *function;
    assert_cu(cuGetProcAddress_v2(name, &function, version, flags, NULL));
    return function;
}

static void the_resolver_works_before_init_and_picks_by_version_and_flag(void **state)
{
    (void)state;
    cu_address address;
    assert_int_equal(cuMemAlloc_v2(&address, 1), CU_E_NOT_INITIALIZED);
    void *library = dlopen(CUDA_LIBRARY, RTLD_NOW);
#define X(symbol, name, since, flavour, parameters)                                                \
    assert_ptr_equal(resolve(#name, since, sizeof "" #flavour > 1 ? 2 : 1),                        \
                     dlsym(library, #symbol));
    CUDA_HOOKED_CALLS(X)
#undef X
    assert_null(resolve("", 12000, 0));
    assert_null(resolve("cuMemAllocAsync", 11000, 0));
    void *function;
    assert_int_equal(cuGetProcAddress_v2("cuInit", &function, 99000, 0, NULL), CU_E_INVALID_VALUE);
}

static void nvml_lists_a_process_only_once_it_has_a_context(void **state)
{
    (void)state;
    const cuda_api *cuda;
    char uuid[DEVICE_UUID_BYTES];
    assert_ok(cuda_load(&cuda));
    assert_ok(nvml_load(&nvml));
    assert_ok(card_uuid(cuda, 0, uuid));
    assert_int_equal(nvml->nvmlDeviceGetHandleByUUID(uuid, &monitor), ML_OK);

    cu_address address;
    cu_segment segment;
    assert_int_equal(cuMemAlloc_v2(&address, 1), CU_E_INVALID_CONTEXT);
    assert_cu(cuMemCreate(&segment, 64 * MIB, &on_card, 0));
    assert_int_equal(listed_bytes(), DEVICE_UNKNOWN_BYTES);

    assert_cu(cuDevicePrimaryCtxRetain(&context, 0));
    assert_cu(cuCtxSetCurrent(context));
    uint64_t with_segment = listed_bytes();
    assert_cu(cuMemRelease(segment));
    assert_int_equal(with_segment - listed_bytes(), 64 * MIB);
    assert_in_range(listed_bytes(), 32 * MIB, GIB);
    assert_cu(cuStreamCreate(&stream, CU_STREAM_IS_NON_BLOCKING));
    assert_cu(cuStreamCreate(&other_stream, CU_STREAM_IS_NON_BLOCKING));
    assert_cu(cuDeviceGetMemPool(&pool, 0));
}

static void linear_memory_rounds_to_pages_and_bad_requests_are_refused(void **state)
{
    (void)state;
    cu_address address;
    uint64_t before = listed_bytes();
    assert_cu(cuMemAlloc_v2(&address, 101 * MIB));
    assert_int_equal(listed_bytes() - before, 102 * MIB);
    assert_cu(cuMemFree_v2(address));
    assert_int_equal(listed_bytes(), before);
    assert_int_equal(cuMemFree_v2(address), CU_E_INVALID_VALUE);
    assert_cu(cuMemFree_v2(0));
    assert_int_equal(cuMemAlloc_v2(&address, 0), CU_E_INVALID_VALUE);
    assert_int_equal(cuMemAlloc_v2(&address, 1024 * GIB), CU_E_OUT_OF_MEMORY);
}

static void managed_memory_is_not_listed_against_the_process(void **state)
{
    (void)state;
    cu_address address;
    uint64_t before = listed_bytes();
    assert_cu(cuMemAllocManaged(&address, 64 * MIB, 1));
    assert_in_range(listed_bytes(), before, before + 4 * MIB);
    assert_cu(cuMemFree_v2(address));
}

static void segments_map_whole_and_need_access(void **state)
{
    (void)state;
    cu_address base;
    cu_segment segment;
    uint64_t word = 7;
    assert_int_equal(cuMemCreate(&segment, MIB, &on_card, 0), CU_E_INVALID_VALUE);
    assert_cu(cuMemCreate(&segment, 8 * MIB, &on_card, 0));
    assert_cu(cuMemAddressReserve(&base, 32 * MIB, 0, 0, 0));
    assert_int_equal(cuMemMap(base, 2 * MIB, 0, segment, 0), CU_E_NOT_SUPPORTED);
    assert_cu(cuMemMap(base, 8 * MIB, 0, segment, 0));
    assert_int_equal(cuMemMap(base, 8 * MIB, 0, segment, 0), CU_E_INVALID_VALUE);
    assert_int_equal(cuMemcpyHtoD_v2(base, &word, sizeof word), CU_E_INVALID_VALUE);
    assert_int_equal(cuMemUnmap(base, 2 * MIB), CU_E_INVALID_VALUE);
    assert_int_equal(cuMemAddressFree(base, 32 * MIB), CU_E_INVALID_VALUE);
    assert_cu(cuMemUnmap(base, 32 * MIB));
    assert_cu(cuMemAddressFree(base, 32 * MIB));
    assert_cu(cuMemRelease(segment));
}

static bool is_locked(int probe_fd)
{
    struct flock probe = {.l_type = F_WRLCK, .l_start = 1 << 30, .l_len = 1};
    assert_int_equal(fcntl(probe_fd, F_OFD_GETLK, &probe), 0);
    return probe.l_type != F_UNLCK;
}

static void a_segment_returns_with_its_last_mapping_or_descriptor(void **state)
{
    (void)state;
    cu_address base;
    cu_segment segment;
    int fd;
    uint64_t listed = listed_bytes();
    uint64_t free_bytes = card_free_bytes();
    assert_cu(cuMemCreate(&segment, 64 * MIB, &on_card, 0));
    assert_cu(cuMemAddressReserve(&base, 64 * MIB, 0, 0, 0));
    assert_cu(cuMemMap(base, 64 * MIB, 0, segment, 0));
    assert_cu(cuMemExportToShareableHandle(&fd, segment, CU_SHARE_AS_DESCRIPTOR, 0));
    assert_cu(cuMemRelease(segment));
    assert_int_equal(listed_bytes() - listed, 64 * MIB);
    assert_cu(cuMemUnmap(base, 64 * MIB));
    assert_cu(cuMemAddressFree(base, 64 * MIB));
    assert_int_equal(listed_bytes(), listed);
    assert_in_range(free_bytes - card_free_bytes(), 62 * MIB, 66 * MIB);

    char path[64];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int probe_fd = open(path, O_RDONLY | O_CLOEXEC);
    struct flock tag = {.l_type = F_RDLCK, .l_start = 1 << 30, .l_len = 1};
    assert_int_equal(fcntl(fd, F_OFD_SETLK, &tag), 0);
    assert_true(is_locked(probe_fd));
    close(fd);
    assert_false(is_locked(probe_fd));
    assert_in_range(card_free_bytes(), free_bytes - 2 * MIB, free_bytes + 2 * MIB);
    close(probe_fd);
}

static void wait_at_gate(void *gate)
{
    while (sem_wait(gate) != 0)
        continue;
}

static void held_work_keeps_its_stream_and_events_pending(void **state)
{
    (void)state;
    static sem_t gate;
    cu_event event;
    sem_init(&gate, 0, 0);
    assert_cu(cuEventCreate(&event, 0));
    assert_cu(cuLaunchHostFunc(stream, wait_at_gate, &gate));
    assert_cu(cuEventRecord(event, stream));
    cu_result results[] = {cuStreamQuery(stream), cuEventQuery(event), cuStreamQuery(other_stream)};
    sem_post(&gate);
    assert_memory_equal(results, ((cu_result[]){CU_E_NOT_READY, CU_E_NOT_READY, CU_OK}),
                        sizeof results);
    assert_cu(cuEventSynchronize(event));
    assert_cu(cuEventQuery(event));
    assert_cu(cuEventDestroy_v2(event));
}

static void pause_briefly(void *unused)
{
    (void)unused;
    clock_sleep(300 * MILLISECOND);
}

static void a_pool_reuses_on_one_stream_grows_for_another_and_shrinks_at_a_wait(void **state)
{
    (void)state;
    cu_address address;
    uint64_t before = listed_bytes();
    assert_cu(cuMemAllocAsync(&address, 250 * MIB, stream));
    assert_int_equal(pool_bytes(CU_POOL_RESERVED_BYTES), 8 * STEP);
    assert_in_range(listed_bytes() - before, 8 * STEP, 8 * STEP + 4 * MIB);
    assert_cu(cuLaunchHostFunc(stream, pause_briefly, NULL));
    assert_cu(cuMemFreeAsync(address, stream));
    assert_int_equal(pool_bytes(CU_POOL_USED_BYTES), 0);
    assert_cu(cuMemPoolTrimTo(pool, 0));
    assert_cu(cuMemAllocAsync(&address, 250 * MIB, stream));
    assert_int_equal(pool_bytes(CU_POOL_RESERVED_BYTES), 8 * STEP);
    assert_cu(cuMemFreeAsync(address, stream));
    assert_cu(cuMemAllocAsync(&address, 250 * MIB, other_stream));
    assert_int_equal(pool_bytes(CU_POOL_RESERVED_BYTES), 16 * STEP);
    assert_cu(cuMemFreeAsync(address, other_stream));
    assert_cu(cuCtxSynchronize());
    assert_int_equal(pool_bytes(CU_POOL_RESERVED_BYTES), 0);
}

static void a_pool_query_breaks_a_capture_unless_the_mode_is_relaxed(void **state)
{
    (void)state;
    cu_graph graph;
    uint64_t bytes;
    int mode = CU_CAPTURE_MODE_RELAXED;
    assert_cu(cuStreamBeginCapture_v2(stream, CU_CAPTURE_MODE_GLOBAL));
    assert_int_equal(cuMemPoolGetAttribute(pool, CU_POOL_RESERVED_BYTES, &bytes),
                     CU_E_CAPTURE_UNSUPPORTED);
    assert_int_equal(cuStreamEndCapture(stream, &graph), CU_E_CAPTURE_INVALIDATED);

    unsigned flags;
    int is_active;
    assert_cu(cuStreamBeginCapture_v2(stream, CU_CAPTURE_MODE_GLOBAL));
    assert_cu(cuDevicePrimaryCtxGetState(0, &flags, &is_active));
    assert_cu(cuThreadExchangeStreamCaptureMode(&mode));
    assert_cu(cuMemPoolGetAttribute(pool, CU_POOL_RESERVED_BYTES, &bytes));
    assert_cu(cuMemPoolTrimTo(pool, 0));
    assert_cu(cuDeviceGraphMemTrim(0));
    assert_cu(cuThreadExchangeStreamCaptureMode(&mode));
    assert_cu(cuStreamEndCapture(stream, &graph));
    assert_cu(cuGraphDestroy(graph));
}

static uint64_t graph_bytes(void)
{
    uint64_t bytes;
    assert_cu(cuDeviceGetGraphMemAttribute(0, CU_GRAPH_RESERVED_BYTES, &bytes));
    return bytes;
}

static void a_graph_takes_its_memory_at_launch_and_keeps_it_until_a_trim(void **state)
{
    (void)state;
    cu_address addresses[2];
    cu_graph graph;
    cu_exec exec;
    assert_cu(cuStreamBeginCapture_v2(stream, CU_CAPTURE_MODE_GLOBAL));
    for (int i = 0; i < 2; i++) {
        assert_cu(cuMemAllocAsync(&addresses[i], 8 * STEP, stream));
        assert_cu(cuMemFreeAsync(addresses[i], stream));
    }
    assert_cu(cuStreamEndCapture(stream, &graph));
    assert_int_equal(addresses[0], addresses[1]);
    assert_cu(cuGraphInstantiateWithFlags(&exec, graph, 0));
    assert_int_equal(graph_bytes(), 0);
    uint64_t before = listed_bytes();
    assert_cu(cuGraphLaunch(exec, stream));
    assert_int_equal(graph_bytes(), 8 * STEP);
    assert_in_range(listed_bytes() - before, 8 * STEP, 9 * STEP);
    assert_cu(cuStreamSynchronize(stream));
    assert_cu(cuGraphExecDestroy(exec));
    assert_cu(cuGraphDestroy(graph));
    assert_int_equal(graph_bytes(), 8 * STEP);
    assert_cu(cuDeviceGraphMemTrim(0));
    assert_int_equal(graph_bytes(), 0);
}

static void a_reset_frees_linear_memory_but_not_segments(void **state)
{
    (void)state;
    cu_address address;
    cu_segment segment;
    assert_cu(cuMemCreate(&segment, 64 * MIB, &on_card, 0));
    assert_cu(cuMemAlloc_v2(&address, 128 * MIB));
    uint64_t listed = listed_bytes();
    uint64_t free_bytes = card_free_bytes();
    assert_cu(cuDevicePrimaryCtxReset_v2(0));
    assert_int_equal(listed_bytes(), DEVICE_UNKNOWN_BYTES);
    assert_in_range(card_free_bytes() - free_bytes, listed - 80 * MIB, listed - 48 * MIB);
    assert_cu(cuMemRelease(segment));
}

int main(void)
{
    /* In this order: the first two bring the driver up, and the last takes its context down. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_resolver_works_before_init_and_picks_by_version_and_flag),
        cmocka_unit_test(nvml_lists_a_process_only_once_it_has_a_context),
        cmocka_unit_test(linear_memory_rounds_to_pages_and_bad_requests_are_refused),
        cmocka_unit_test(managed_memory_is_not_listed_against_the_process),
        cmocka_unit_test(segments_map_whole_and_need_access),
        cmocka_unit_test(a_segment_returns_with_its_last_mapping_or_descriptor),
        cmocka_unit_test(held_work_keeps_its_stream_and_events_pending),
        cmocka_unit_test(a_pool_reuses_on_one_stream_grows_for_another_and_shrinks_at_a_wait),
        cmocka_unit_test(a_pool_query_breaks_a_capture_unless_the_mode_is_relaxed),
        cmocka_unit_test(a_graph_takes_its_memory_at_launch_and_keeps_it_until_a_trim),
        cmocka_unit_test(a_reset_frees_linear_memory_but_not_segments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
