#include "swap/fingerprint.h"

#include "swap/fingerprint_kernel.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

_Static_assert(PIECE_TILES *TILE_BYTES == PIECE_BYTES, "the key must cover a piece");

typedef struct kernel {
    cu_context context; /* NULL until it is loaded */
    cu_function function;
    cu_address tasks;
} kernel;

/* Loading takes 70 ms and 2 MiB of the card, so each is kept. */
static kernel kernels[MAX_ORDINALS];
static fingerprint_key *key;

typedef struct batch {
    const card_link *link;
    size_t count;
    piece *pieces[MAX_KERNEL_TASKS];
    kernel_task tasks[MAX_KERNEL_TASKS];
} batch;

static bool draw_key(void)
{
    fingerprint_key *fresh = key ? NULL : malloc(sizeof *fresh);
    if (fresh && getrandom(fresh, sizeof *fresh, 0) == (ssize_t)sizeof *fresh)
        key = fresh;
    else
        free(fresh);
    return key;
}

static bool load(const card_link *link)
{
    kernel *self = &kernels[link->card];
    if (self->context == link->context)
        return true;
    cu_module module;
    if (!draw_key() || DRIVER(cuModuleLoadData, &module, KERNEL_PTX) != CU_OK)
        return false;
    vrl_status status = VRL_OK;
    cu_address key_address = 0;
    (void)TRY(&status, cuModuleGetFunction, &self->function, module, KERNEL_NAME);
    (void)TRY(&status, cuModuleGetGlobal_v2, &self->tasks, NULL, module, KERNEL_TASKS_NAME);
    (void)TRY(&status, cuModuleGetGlobal_v2, &key_address, NULL, module, KERNEL_KEY_NAME);
    (void)TRY(&status, cuMemcpyAsync, key_address, (uintptr_t)key, sizeof *key, link->stream);
    (void)TRY(&status, cuStreamSynchronize, link->stream);
    if (status != VRL_OK)
        (void)DRIVER(cuModuleUnload, module);
    self->context = status == VRL_OK ? link->context : NULL;
    return self->context;
}

/* If the kernel has not seen every tile, its sums say nothing. */
static fingerprint print_of(const kernel_task *task)
{
    __extension__ unsigned __int128 sum = 0;
    for (size_t i = COUNT_OF(task->limbs); i-- > 0;)
        sum = (sum << 32) + task->limbs[i];
    bool is_known = task->done_tiles == task->tiles;
    return (fingerprint){.words = {(uint64_t)sum, (uint64_t)(sum >> 64)},
                         .is_known = is_known,
                         .is_zero = is_known && task->nonzero_tiles == 0};
}

static void run(batch *self)
{
    if (!self->count)
        return;
    const kernel *loaded = &kernels[self->link->card];
    cu_stream stream = self->link->stream;
    size_t bytes = self->count * sizeof self->tasks[0];
    vrl_status status = VRL_OK;
    (void)TRY(&status, cuMemcpyAsync, loaded->tasks, (uintptr_t)self->tasks, bytes, stream);
    (void)TRY(&status, cuLaunchKernel, loaded->function, PIECE_TILES / BLOCK_TILES,
              (unsigned)self->count, 1, BLOCK_TILES * TILE_LANES, 1, 1, 0, stream, NULL, NULL);
    (void)TRY(&status, cuMemcpyAsync, (uintptr_t)self->tasks, loaded->tasks, bytes, stream);
    bool has_run = DRIVER(cuStreamSynchronize, stream) == CU_OK && status == VRL_OK;
    for (size_t i = 0; i < self->count; i++)
        piece_set_print(self->pieces[i], has_run ? print_of(&self->tasks[i]) : (fingerprint){0});
    self->count = 0;
}

static void add(batch *self, window *shown)
{
    bool is_readable = self && window_open(shown) == VRL_OK;
    EACH_PIECE (each, shown->segment->pieces) {
        if (!is_readable || each->bytes % TILE_BYTES) {
            piece_set_print(each, (fingerprint){0});
            continue;
        }
        self->pieces[self->count] = each;
        self->tasks[self->count++] =
            (kernel_task){.address = shown->start + piece_offset(shown->segment, each),
                          .tiles = each->bytes / TILE_BYTES};
        if (self->count == MAX_KERNEL_TASKS)
            run(self);
    }
}

void fingerprints_update(card_link *link, window_list *segments)
{
    batch *self = load(link) ? calloc(1, sizeof *self) : NULL;
    if (self)
        self->link = link;
    EACH_WINDOW (each, segments)
        if (each->segment->state == SEGMENT_RESIDENT)
            add(self, each);
    if (self)
        run(self);
    EACH_WINDOW (each, segments)
        window_close(each);
    free(self);
}

void fingerprints_drop_context(cu_context context)
{
    vmm_lock(); /* threads may destroy several at once */
    for (kernel *each = kernels; each < kernels + MAX_ORDINALS; each++)
        if (each->context == context)
            each->context = NULL;
    vmm_unlock();
}

void fingerprints_reset_in_child(void)
{
    memset(kernels, 0, sizeof kernels);
    key = NULL;
}
