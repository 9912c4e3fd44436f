/* In 1,024 MiB: take 300 MiB three times, free the first and the third, then ask for 500 MiB twice.
 * With no GPU, set VRAMLET_DEVICE=host:8G. */
#include <vramlet/vramlet.h>

#include <stdio.h>
#include <string.h>

#define MIB (UINT64_C(1) << 20)

enum {
    POOL_MIB = 1024,
    BLOCK_MIB = 2,
    REQUESTS = 5
};

static const int request_mib[REQUESTS] = {300, 300, 300, 500, 500};

/* A plain pool gives the first stretch that is long enough, and can never move one. */
static char owner_of_mib[POOL_MIB];

static bool take_stretch(int request)
{
    for (int at = 0, length = 0; at < POOL_MIB; at++) {
        length = owner_of_mib[at] ? 0 : length + 1;
        if (length == request_mib[request]) {
            memset(owner_of_mib + at + 1 - length, request + 1, length);
            return true;
        }
    }
    return false;
}

static bool free_stretch(int request)
{
    char *start = memchr(owner_of_mib, request + 1, POOL_MIB);
    return start && memset(start, 0, request_mib[request]);
}

static vrl_blocks *pool;
static uint32_t ids[REQUESTS][POOL_MIB / BLOCK_MIB];

static bool take_blocks(int request)
{
    return vrl_blocks_take(pool, request_mib[request] / BLOCK_MIB, ids[request]) == VRL_OK;
}

static bool free_blocks(int request)
{
    return vrl_blocks_free(pool, ids[request], request_mib[request] / BLOCK_MIB) == VRL_OK;
}

static vrl_heap *heap;
static void *addresses[REQUESTS];

static bool take_from_heap(int request)
{
    return vrl_heap_alloc(heap, request_mib[request] * MIB, NULL, &addresses[request]) == VRL_OK;
}

static bool free_to_heap(int request)
{
    return vrl_heap_free(heap, addresses[request], NULL) == VRL_OK;
}

static bool play(const char *name, bool (*take)(int), bool (*give)(int))
{
    if (!take(0) || !take(1) || !take(2) || !give(0) || !give(2))
        return false;
    printf("%-17s 724 MiB free: 500 MiB %s", name, take(3) ? "succeeds" : "fails");
    printf(", another 500 MiB %s\n", take(4) ? "succeeds" : "fails");
    return true;
}

int main(void)
{
    vrl_device *device = NULL;
    vrl_blocks_options blocks = {
        .struct_size = sizeof blocks, .size_bytes = POOL_MIB * MIB, .block_bytes = BLOCK_MIB * MIB};
    vrl_heap_options limited = {.struct_size = sizeof limited, .limit_bytes = POOL_MIB * MIB};
    bool worked = vrl_device_open(NULL, &device) == VRL_OK &&
                  vrl_blocks_create(device, &blocks, &pool) == VRL_OK &&
                  vrl_heap_create(device, &limited, &heap) == VRL_OK &&
                  play("contiguous pool,", take_stretch, free_stretch) &&
                  play("block pool,", take_blocks, free_blocks) &&
                  play("heap,", take_from_heap, free_to_heap);
    if (!worked)
        puts(vrl_error_message());
    vrl_heap_destroy(heap);
    vrl_blocks_destroy(pool);
    vrl_device_close(device);
    return worked ? 0 : 1;
}
