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

/* Between cards that cannot reach each other, mapped memory can be copied only by the calls that
 * name contexts. PyTorch and llama.cpp work round that. It has not been checked on two cards. */
static bool has_route(cu_address to, cu_address from)
{
    fake_owner target = fake_find_owner(to);
    fake_owner source = fake_find_owner(from);
    return !target.id || !source.id ||
           (target.allowed_devices & 1U << source.device &&
            source.allowed_devices & 1U << target.device);
}

static bool is_on_card_of(cu_context context, cu_address address)
{
    return context && context->is_active && context->device == fake_find_owner(address).device;
}

/* As on a card, an ordinary source is read at once and an ordinary destination makes it wait. */
static cu_result queue_any_move(cu_address to, cu_address from, size_t bytes, cu_stream stream)
{
    if (!is_whole(to, bytes) || !is_whole(from, bytes))
        return CU_E_INVALID_VALUE;
    if (stream->capture)
        return CU_OK; /* graphs here run nothing */
    bool is_kept = !fake_describe(from).type && !kernel_has_global_at(from);
    move *self = fake_new(sizeof *self + (is_kept ? bytes : 0));
    *self = (move){(void *)(uintptr_t)to, (const void *)(uintptr_t)from, bytes};
    if (is_kept)
        self->from = memcpy(self->kept, self->from, bytes);
    stream_submit(stream, run_move, self);
    if (!fake_describe(to).type)
        stream_finish(stream);
    return CU_OK;
}

static cu_result queue_move(cu_address to, cu_address from, size_t bytes, cu_stream stream)
{
    return has_route(to, from) ? queue_any_move(to, from, bytes, stream) : CU_E_INVALID_VALUE;
}

static cu_address row_of(cu_copy_end_3d end, size_t y, size_t z)
{
    return end.address + ((end.z + z) * end.height + end.y + y) * end.pitch + end.x_bytes;
}

static cu_result queue_box(const cu_copy_3d *copy, cu_stream stream, bool names_contexts)
{
    ENTER_STREAM(stream);
    cu_copy_end_3d to = copy->to;
    cu_copy_end_3d from = copy->from;
    if (names_contexts
            ? !is_on_card_of(to.context, to.address) || !is_on_card_of(from.context, from.address)
            : to.context || from.context || !has_route(to.address, from.address))
        return CU_E_INVALID_VALUE;
    cu_result result = CU_OK;
    for (size_t row = 0; row < copy->height * copy->depth && result == CU_OK; row++) {
        size_t y = row % copy->height;
        size_t z = row / copy->height;
        result = queue_any_move(row_of(to, y, z), row_of(from, y, z), copy->width_bytes, stream);
    }
    return result;
}

cu_result cuMemcpy3DAsync_v2(const cu_copy_3d *copy, cu_stream stream)
{
    return queue_box(copy, stream, false);
}

cu_result cuMemcpy3DPeerAsync(const cu_copy_3d *copy, cu_stream stream)
{
    return queue_box(copy, stream, true);
}

static cu_copy_end_3d deepen(cu_copy_end_2d end)
{
    return (cu_copy_end_3d){
        .x_bytes = end.x_bytes, .y = end.y, .address = end.address, .pitch = end.pitch};
}

cu_result cuMemcpy2DAsync_v2(const cu_copy_2d *copy, cu_stream stream)
{
    cu_copy_3d deep = {deepen(copy->from), deepen(copy->to), copy->width_bytes, copy->height, 1};
    return queue_box(&deep, stream, false);
}

cu_result cuMemcpyPeerAsync(cu_address to, cu_context to_context, cu_address from,
                            cu_context from_context, size_t bytes, cu_stream stream)
{
    cu_copy_3d copy = {{.address = from, .context = from_context},
                       {.address = to, .context = to_context},
                       bytes,
                       1,
                       1};
    return queue_box(&copy, stream, true);
}

static cu_copy_end_3d unpack(cu_batch_operand end, const cu_batch_copy_3d *copy)
{
    return (cu_copy_end_3d){.address = end.address,
                            .pitch = max_u64(end.pitch, copy->width_bytes),
                            .height = max_u64(end.height, copy->height)};
}

cu_result cuMemcpy3DBatchAsync_v2(size_t count, cu_batch_copy_3d *copies, unsigned long long flags,
                                  cu_stream stream)
{
    cu_result result = flags || !count ? CU_E_INVALID_VALUE : CU_OK;
    for (const cu_batch_copy_3d *each = copies; each < copies + count && result == CU_OK; each++) {
        cu_copy_3d copy = {unpack(each->from, each), unpack(each->to, each), each->width_bytes,
                           each->height, each->depth};
        result = queue_box(&copy, stream, false);
    }
    return result;
}

/* Within the cards' memory, a synchronous copy does not make the host wait. */
cu_result cuMemcpy(cu_address to, cu_address from, size_t bytes)
{
    return cuMemcpyAsync(to, from, bytes, NULL);
}

cu_result cuMemcpyDtoD_v2(cu_address to, cu_address from, size_t bytes)
{
    return cuMemcpyAsync(to, from, bytes, NULL);
}

cu_result cuMemcpyDtoDAsync_v2(cu_address to, cu_address from, size_t bytes, cu_stream stream)
{
    return cuMemcpyAsync(to, from, bytes, stream);
}

cu_result cuMemcpyPeer(cu_address to, cu_context to_context, cu_address from,
                       cu_context from_context, size_t bytes)
{
    return cuMemcpyPeerAsync(to, to_context, from, from_context, bytes, NULL);
}

cu_result cuMemcpy2D_v2(const cu_copy_2d *copy)
{
    return cuMemcpy2DAsync_v2(copy, NULL);
}

cu_result cuMemcpy3D_v2(const cu_copy_3d *copy)
{
    return queue_box(copy, NULL, false);
}

cu_result cuMemcpy3DPeer(const cu_copy_3d *copy)
{
    return queue_box(copy, NULL, true);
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
