/* Copies, and waits and stores on memory words, in a stream's order. */
#include "fake.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

typedef struct move {
    void *to;
    const void *from;
    size_t bytes;
    char kept[]; /* an ordinary source, as it was at the call */
} move;

static void run_move(void *argument)
{
    move *self = argument;
    bool may_stall = self->bytes >= MIB; /* not the fingerprint's tables */
    if (may_stall && hardware_has_fault('s'))
        hardware_note_fault('S');
    while (may_stall && hardware_has_fault('s'))
        nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
    memcpy(self->to, self->from, self->bytes);
    free(self);
}

static bool is_whole(cu_address address, size_t bytes)
{
    fake_extent found = fake_describe(address);
    if (found.type == CU_MEMORY_HOST)
        return address + bytes <= found.start + found.bytes;
    return !found.type || linear_contains(address, bytes) || mapped_contains(address, bytes);
}

/* As on a card, an ordinary source is read at once and an ordinary destination makes it wait. */
static cu_result queue_move(cu_address to, cu_address from, size_t bytes, cu_stream stream)
{
    if (!is_whole(to, bytes) || !is_whole(from, bytes))
        return CU_E_INVALID_VALUE;
    if (stream->capture)
        return CU_OK; /* graphs here run nothing */
    bool is_kept = !fake_describe(from).type;
    move *self = fake_new(sizeof *self + (is_kept ? bytes : 0));
    *self = (move){(void *)(uintptr_t)to, (const void *)(uintptr_t)from, bytes};
    if (is_kept)
        self->from = memcpy(self->kept, self->from, bytes);
    stream_submit(stream, run_move, self);
    if (!fake_describe(to).type)
        stream_finish(stream);
    return CU_OK;
}

cu_result cuMemcpyAsync(cu_address to, cu_address from, size_t bytes, cu_stream stream)
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED);
    return queue_move(to, from, bytes, fake_stream(stream));
}

/* In reverse, since the driver promises no order within a batch. */
cu_result cuMemcpyBatchAsync_v2(cu_address *to, cu_address *from, size_t *bytes, size_t count,
                                cu_copy_options *options, size_t *firsts, size_t option_count,
                                cu_stream stream)
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED);
    if ((uintptr_t)stream < (uintptr_t)CU_STREAM_OF_THREAD || !count || option_count != 1 ||
        *firsts || !options->source_order)
        return CU_E_INVALID_VALUE;
    stream = fake_stream(stream);
    if (stream->capture) {
        graph_invalidate(stream->capture);
        return CU_E_CAPTURE_UNSUPPORTED;
    }
    cu_result result = CU_OK;
    while (count-- > 0 && result == CU_OK)
        result = queue_move(to[count], from[count], bytes[count], stream);
    return result;
}

cu_result cuMemcpyBatchAsync(cu_address *to, cu_address *from, size_t *bytes, size_t count,
                             cu_copy_options *options, size_t *firsts, size_t option_count,
                             size_t *failed, cu_stream stream)
{
    *failed = SIZE_MAX;
    return cuMemcpyBatchAsync_v2(to, from, bytes, count, options, firsts, option_count, stream);
}

typedef struct count {
    _Atomic uint32_t *word;
    uint32_t value;
} count;

static void store_count(void *argument)
{
    count *self = argument;
    *self->word = self->value;
    free(self);
}

static void await_count(void *argument)
{
    count *self = argument;
    while ((int32_t)(*self->word - self->value) < 0)
        nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
    free(self);
}

static cu_result queue_count(cu_stream stream, cu_address word, uint32_t value, unsigned flags,
                             void (*run)(void *))
{
    ENTER(NEEDS_CONTEXT | MAY_BE_FAILED);
    if (flags || word % sizeof value || !fake_describe(word).type)
        return CU_E_INVALID_VALUE;
    count *self = fake_new(sizeof *self);
    *self = (count){(_Atomic uint32_t *)(uintptr_t)word, value};
    return stream_submit(fake_stream(stream), run, self);
}

cu_result cuStreamWriteValue32_v2(cu_stream stream, cu_address word, uint32_t value, unsigned flags)
{
    return queue_count(stream, word, value, flags, store_count);
}

cu_result cuStreamWaitValue32_v2(cu_stream stream, cu_address word, uint32_t value, unsigned flags)
{
    return queue_count(stream, word, value, flags, await_count);
}
