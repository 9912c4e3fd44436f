/* The one kernel that the test driver can run: the fingerprint's, written again in C. */
#include "fake.h"

#include "base/arith.h"
#include "swap/fingerprint_kernel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

__extension__ typedef unsigned __int128 wide;

/* One thread swaps, and gives every module the same key, so all of them can share these. */
static fingerprint_key key;
static kernel_task tasks[MAX_KERNEL_TASKS];
static unsigned launched_tasks;

bool kernel_has_global_at(cu_address address)
{
    return address == (uintptr_t)tasks;
}

cu_result cuModuleGetFunction(cu_function *function, cu_module module, const char *name)
{
    ENTER(NEEDS_CONTEXT);
    *function = (cu_function)module;
    return strcmp(name, KERNEL_NAME) == 0 ? CU_OK : CU_E_NOT_FOUND;
}

cu_result cuModuleGetGlobal_v2(cu_address *address, size_t *bytes, cu_module module,
                               const char *name)
{
    ENTER(NEEDS_CONTEXT);
    bool is_key = strcmp(name, KERNEL_KEY_NAME) == 0;
    *address = is_key ? (uintptr_t)&key : (uintptr_t)tasks;
    if (bytes)
        *bytes = is_key ? sizeof key : sizeof tasks;
    return module && (is_key || strcmp(name, KERNEL_TASKS_NAME) == 0) ? CU_OK : CU_E_NOT_FOUND;
}

static wide nh(uint64_t a, uint64_t b, const uint64_t pair[2])
{
    return (wide)(a + pair[0]) * (b + pair[1]);
}

/* Reading would give RAM to gigabytes that a test has only allocated. */
static bool is_untouched(const void *tile)
{
    unsigned char pages[TILE_BYTES / 4096] = {0};
    mincore((void *)tile, TILE_BYTES, pages);
    return !memchr(pages, 1, sizeof pages);
}

__attribute__((no_sanitize("address", "thread", "undefined"))) static bool
hash_lanes(const uint64_t *words, wide lanes[TILE_LANES])
{
    uint64_t set_bits = 0;
    memset(lanes, 0, TILE_LANES * sizeof *lanes);
    for (size_t pair = 0; pair < LANE_PAIRS; pair++) {
        for (size_t lane = 0; lane < TILE_LANES; lane++, words += 2) {
            lanes[lane] +=
                (wide)(words[0] + key.of_pair[pair][0]) * (words[1] + key.of_pair[pair][1]);
            set_bits |= words[0] | words[1];
        }
    }
    return set_bits;
}

static void run_task(kernel_task *task, wide of_zeros)
{
    for (uint64_t tile = 0; tile < task->tiles; tile++, task->done_tiles++) {
        const uint64_t *words = (const uint64_t *)(uintptr_t)(task->address + tile * TILE_BYTES);
        wide lanes[TILE_LANES];
        bool is_zero = is_untouched(words) || !hash_lanes(words, lanes);
        wide sum = 0;
        for (size_t lane = 0; lane < TILE_LANES; lane++) {
            wide value = is_zero ? of_zeros : lanes[lane];
            sum +=
                nh((uint64_t)value, (uint64_t)(value >> 64), key.of_lane[tile * TILE_LANES + lane]);
        }
        for (size_t i = 0; i < COUNT_OF(task->limbs); i++)
            task->limbs[i] += (uint32_t)(sum >> 32 * i);
        task->nonzero_tiles += !is_zero;
    }
}

static void run_tasks(void *unused)
{
    (void)unused;
    wide of_zeros = 0;
    for (size_t pair = 0; pair < LANE_PAIRS; pair++)
        of_zeros += nh(0, 0, key.of_pair[pair]);
    for (unsigned i = 0; i < launched_tasks; i++)
        run_task(&tasks[i], of_zeros);
}

cu_result cuLaunchKernel(cu_function function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                         unsigned block_x, unsigned block_y, unsigned block_z,
                         unsigned shared_bytes, cu_stream stream, void **arguments, void **extra)
{
    ENTER(NEEDS_CONTEXT);
    if (!function || grid_x * block_x != PIECE_TILES * TILE_LANES || grid_y > MAX_KERNEL_TASKS ||
        grid_z * block_y * block_z != 1 || shared_bytes || arguments || extra)
        return CU_E_INVALID_VALUE;
    launched_tasks = grid_y;
    return stream_submit(fake_stream(stream), run_tasks, NULL);
}

typedef struct fill {
    char *start;
    size_t bytes;
    unsigned char value;
} fill;

static void run_fill(void *argument)
{
    fill *self = argument;
    if (self->value || self->bytes % PAGE_BYTES ||
        madvise(self->start, self->bytes, MADV_REMOVE) != 0)
        memset(self->start, self->value, self->bytes);
    free(self);
}

cu_result cuMemsetD8Async(cu_address address, unsigned char value, size_t bytes, cu_stream stream)
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED);
    if (!linear_contains(address, bytes) && !mapped_contains(address, bytes))
        return CU_E_INVALID_VALUE;
    fill *self = fake_new(sizeof *self);
    *self = (fill){(char *)(uintptr_t)address, bytes, value};
    return stream_submit(fake_stream(stream), run_fill, self);
}
