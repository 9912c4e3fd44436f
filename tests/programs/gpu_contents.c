/* Memory with known contents, for telling whether any byte of it was lost. */
#include "gpu_client.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define WRONG_BYTES (-2)
#define CLOSE_RANGE_CALL 436 /* glibc 2.28 has no name for it */

typedef struct vault {
    uint64_t bytes;
    cu_address address; /* where it is written */
    cu_address alias;   /* where it is read */
    cu_segment segment; /* or 0 */
    bool is_sealed;     /* it is mapped only while it is used */
    cu_context context; /* or NULL for the primary one */
    uint64_t stamp;
} vault;

static vault vaults[8192];
static size_t vault_count;
static uint64_t latest_stamp;

static struct {
    pthread_t thread;
    cu_context context;
    atomic_bool must_stop;
    atomic_int rounds;
    cu_result result;
} spinner;

static cu_result map_at(const vault *self, cu_address address, int flags)
{
    TRY(cu.cuMemMap(address, self->bytes, 0, self->segment, 0));
    return cu.cuMemSetAccess(address, self->bytes,
                             &(cu_access){{CU_LOCATION_DEVICE, device}, flags}, 1);
}

static unsigned char byte_at(const vault *self, uint64_t offset)
{
    return (unsigned char)((self->stamp * 1000003 + offset / 61) * UINT64_C(0x9e3779b97f4a7c15) >>
                           56);
}

static cu_result transfer(vault *self, bool writes)
{
    unsigned char *bytes = malloc(self->bytes);
    self->stamp = writes ? ++latest_stamp : self->stamp;
    for (uint64_t i = 0; writes && i < self->bytes; i++)
        bytes[i] = byte_at(self, i);
    cu_result result = writes ? cu.cuMemcpyHtoD_v2(self->address, bytes, self->bytes)
                              : cu.cuMemcpyDtoH_v2(bytes, self->alias, self->bytes);
    for (uint64_t i = 0; !writes && i < self->bytes && result == CU_OK; i++)
        result = bytes[i] == byte_at(self, i) ? CU_OK : WRONG_BYTES;
    free(bytes);
    return result;
}

static cu_result visit(vault *self, bool writes)
{
    if (self->context)
        TRY(cu.cuCtxPushCurrent_v2(self->context));
    if (self->is_sealed)
        TRY(map_at(self, self->address, CU_ACCESS_READ_WRITE));
    TRY(transfer(self, writes));
    if (self->is_sealed) {
        TRY(cu.cuStreamSynchronize(NULL));
        TRY(cu.cuMemUnmap(self->address, self->bytes));
    }
    return self->context ? cu.cuCtxPopCurrent_v2(&self->context) : CU_OK;
}

static cu_result make_mapped(vault *self, const char *kind)
{
    cu_segment_options options = {.type = CU_ALLOCATION_PINNED,
                                  .share_as = CU_SHARE_AS_DESCRIPTOR,
                                  .location = {CU_LOCATION_DEVICE, device}};
    TRY(cu.cuMemCreate(&self->segment, self->bytes, &options, 0));
    TRY(cu.cuMemAddressReserve(&self->address, 2 * self->bytes, 0, 0, 0));
    self->is_sealed = strcmp(kind, "sealed") == 0;
    if (self->is_sealed)
        return CU_OK;
    self->alias = self->address + self->bytes;
    TRY(map_at(self, self->address, CU_ACCESS_READ_WRITE));
    TRY(map_at(self, self->alias, CU_ACCESS_READ_WRITE));
    int fd;
    return strcmp(kind, "shared") == 0
               ? cu.cuMemExportToShareableHandle(&fd, self->segment, CU_SHARE_AS_DESCRIPTOR, 0)
               : CU_OK;
}

static cu_result make(vault *self, const char *kind)
{
    size_t pitch;
    if (strcmp(kind, "alloc") == 0)
        return cu.cuMemAlloc_v2(&self->address, self->bytes);
    if (strcmp(kind, "pitch") == 0)
        return cu.cuMemAllocPitch_v2(&self->address, &pitch, 1000, self->bytes / 1000 + 1, 4);
    if (strcmp(kind, "async") == 0 || strcmp(kind, "destroyed_pool") == 0)
        return pools_make(&self->address, self->bytes, kind[0] == 'd');
    if (strcmp(kind, "managed") == 0)
        return cu.cuMemAllocManaged(&self->address, self->bytes, CU_ATTACH_GLOBAL);
    if (strcmp(kind, "context") != 0)
        return make_mapped(self, kind);
    TRY(cu.cuCtxCreate_v2(&self->context, 0, device));
    TRY(cu.cuMemAlloc_v2(&self->address, self->bytes));
    return cu.cuCtxPopCurrent_v2(&self->context);
}

static cu_result keep(const char *kind, uint64_t bytes, uint64_t count)
{
    for (uint64_t i = 0; i < max_u64(count, 1); i++) {
        vault *self = &vaults[vault_count];
        *self = (vault){.bytes = bytes + i % 7 * 300};
        TRY(make(self, kind));
        vault_count++;
        self->alias = self->alias ? self->alias : self->address;
        TRY(visit(self, true));
    }
    return CU_OK;
}

static cu_result drop(const vault *self)
{
    if (self->context)
        return cu.cuCtxDestroy_v2(self->context);
    if (!self->segment)
        return cu.cuMemFree_v2(self->address);
    if (!self->is_sealed) {
        TRY(cu.cuCtxSynchronize());
        TRY(cu.cuMemUnmap(self->address, 2 * self->bytes));
    }
    TRY(cu.cuMemRelease(self->segment));
    return cu.cuMemAddressFree(self->address, 2 * self->bytes);
}

static cu_result drop_every(size_t step)
{
    size_t kept = 0;
    for (size_t i = 0; i < vault_count; i++) {
        if (i % step)
            vaults[kept++] = vaults[i];
        else
            TRY(drop(&vaults[i]));
    }
    vault_count = kept;
    return CU_OK;
}

/* It writes anew too, so that an old copy that came back would show. */
static cu_result check_all(void)
{
    for (size_t i = 0; i < vault_count; i++) {
        TRY(visit(&vaults[i], false));
        TRY(visit(&vaults[i], true));
    }
    return CU_OK;
}

static cu_result read_all(void)
{
    for (size_t i = 0; i < vault_count; i++)
        TRY(visit(&vaults[i], false));
    return CU_OK;
}

static cu_result spin_once(void)
{
    cu_address scratch;
    TRY(cu.cuMemAlloc_v2(&scratch, 1000));
    TRY(check_all());
    return cu.cuMemFree_v2(scratch);
}

static void *spin(void *unused)
{
    (void)unused;
    spinner.result = cu.cuCtxSetCurrent(spinner.context);
    while (spinner.result == CU_OK && !spinner.must_stop) {
        spinner.result = spin_once();
        spinner.rounds++;
    }
    return NULL;
}

static cu_result poll_card(void)
{
    size_t free_bytes;
    size_t total_bytes;
    cu_context primary;
    TRY(cu.cuDevicePrimaryCtxRetain(&primary, device));
    TRY(cu.cuDevicePrimaryCtxRelease_v2(device));
    TRY(cu.cuStreamQuery(streams[0]));
    TRY(cu.cuStreamSynchronize(streams[0]));
    return cu.cuMemGetInfo_v2(&free_bytes, &total_bytes);
}

static cu_result end_capture(void)
{
    cu_graph graph;
    TRY(cu.cuStreamEndCapture(streams[1], &graph));
    return cu.cuGraphDestroy(graph);
}

static void sleep_for(void *milliseconds)
{
    usleep((useconds_t)(uintptr_t)milliseconds * 1000);
}

static void *of_test_driver(const char *symbol)
{
    return dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), symbol);
}

int contents_act(const char *verb, const char *word, const uint64_t numbers[3])
{
    uint64_t number = strtoull(word, NULL, 10);
    if (strcmp(verb, "keep") == 0)
        return keep(word, numbers[0], numbers[1]);
    if (strcmp(verb, "check") == 0)
        return check_all();
    if (strcmp(verb, "verify") == 0)
        return read_all();
    if (strcmp(verb, "drop") == 0)
        return drop_every(max_u64(number, 1));
    if (strcmp(verb, "spin") == 0) {
        TRY(cu.cuCtxGetCurrent(&spinner.context));
        return pthread_create(&spinner.thread, NULL, spin, NULL);
    }
    if (strcmp(verb, "rounds") == 0)
        return spinner.rounds;
    if (strcmp(verb, "halt") == 0) {
        spinner.must_stop = true;
        pthread_join(spinner.thread, NULL);
        return spinner.result;
    }
    if (strcmp(verb, "poll") == 0)
        return poll_card();
    if (strcmp(verb, "capture") == 0)
        return cu.cuStreamBeginCapture_v2(streams[1], CU_CAPTURE_MODE_RELAXED);
    if (strcmp(verb, "end_capture") == 0)
        return end_capture();
    if (strcmp(verb, "work") == 0)
        return cu.cuLaunchHostFunc(streams[0], sleep_for, (void *)(uintptr_t)number);
    if (strcmp(verb, "close_descriptors") == 0)
        return (int)syscall(CLOSE_RANGE_CALL, STDERR_FILENO + 1, ~0U, 0);
    if (strcmp(verb, "fail") == 0) {
        ((__typeof__(fake_fail_any_call) *)of_test_driver("fake_fail_any_call"))((unsigned)number);
        return 0;
    }
    if (strcmp(verb, "refuse") == 0) {
        ((__typeof__(fake_fail_call) *)of_test_driver("fake_fail_call"))((unsigned)number);
        return 0;
    }
    if (strcmp(verb, "calls") == 0)
        return (int)((__typeof__(fake_calls) *)of_test_driver("fake_calls"))();
    if (strcmp(verb, "failed_unmaps") == 0)
        return (int)((__typeof__(fake_failed_unmaps) *)of_test_driver("fake_failed_unmaps"))();
    return strcmp(verb, "fired") == 0 ? ((__typeof__(fake_disarm) *)of_test_driver("fake_disarm"))()
                                      : -1;
}
