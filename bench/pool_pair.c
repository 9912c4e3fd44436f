/* cuMemAllocAsync and cuMemFreeAsync as a program sees them, under `vramlet run` or not.
 *
 * For each case it prints a name, and then the seconds that a pair took in each of some passes. */
#include "measure.h"

#include <dlfcn.h>

#define PASSES 9
#define LIVE_BLOCKS 10000

static void set_threshold(uint64_t bytes)
{
    cu_pool pool;
    cu_result (*set)(cu_pool, int, void *) =
        dlsym(dlopen(CUDA_LIBRARY, RTLD_NOW), "cuMemPoolSetAttribute");
    MUST(cuda->cuDeviceGetMemPool(&pool, 0));
    MUST(set(pool, CU_POOL_RELEASE_THRESHOLD, &bytes));
}

static void measure(const char *name, cu_stream on, uint64_t bytes, unsigned pairs)
{
    uint64_t times_ns[PASSES + 1];
    for (size_t pass = 0; pass <= PASSES; pass++) {
        uint64_t began_ns = clock_now_ns();
        for (unsigned i = 0; i < pairs; i++) {
            cu_address address;
            MUST(cuda->cuMemAllocAsync(&address, bytes >> i % 4, on));
            MUST(cuda->cuMemFreeAsync(address, on));
        }
        MUST(cuda->cuStreamSynchronize(on));
        times_ns[pass] = (clock_now_ns() - began_ns) / pairs;
    }
    printf("%s", name);
    print_samples(times_ns + 1, PASSES);
    printf("\n");
}

int main(void)
{
    static cu_address live[LIVE_BLOCKS];
    start_card();
    measure("cold_1MiB", stream, MIB, 1);
    measure("cold_1GiB", stream, GIB, 1);
    set_threshold(UINT64_MAX);
    measure("warm", stream, 4 * MIB, 20000);
    measure("warm_on_the_legacy_stream", NULL, 4 * MIB, 20000);
    for (size_t i = 0; i < LIVE_BLOCKS; i++)
        MUST(cuda->cuMemAllocAsync(&live[i], 1000 + i, stream));
    measure("warm_beside_10000_blocks", stream, 4 * MIB, 20000);
    return 0;
}
