#include "peer_copies.h"

#include "streams.h"

#include "swap/allocation.h"
#include "vmm/process.h"

#include <stdatomic.h>

static bool can_reach(cu_device device, cu_device peer)
{
    int can_access = device == peer;
    return can_access ||
           (DRIVER(cuDeviceCanAccessPeer, &can_access, device, peer) == CU_OK && can_access);
}

/* Whether all cards reach each other, as one alone does. Its copies then skip their handler. */
static bool is_never_needed(driver_call *call)
{
    static atomic_bool has_unreachable_pair;
    int count = 0;
    if (has_unreachable_pair || DRIVER(cuDeviceGetCount, &count) != CU_OK)
        return false;
    for (int pair = 0; pair < count * count; pair++)
        if (!can_reach(pair / count, pair % count))
            has_unreachable_pair = true;
    return call->needs_no_handler = !has_unreachable_pair;
}

/* False unless it is a card's memory with a context. */
static bool find_in_driver(cu_address address, allocation_info *out)
{
    unsigned type = 0;
    unsigned is_managed = 0;
    int names[] = {CU_POINTER_MEMORY_TYPE, CU_POINTER_IS_MANAGED, CU_POINTER_CONTEXT,
                   CU_POINTER_ORDINAL};
    void *answers[] = {&type, &is_managed, (void *)&out->context, &out->device};
    return DRIVER(cuPointerGetAttributes, COUNT_OF(names), names, answers, address) == CU_OK &&
           type == CU_MEMORY_DEVICE && !is_managed;
}

/* Sets the contexts if the copy needs them. */
static bool needs_contexts(cu_copy_3d *copy)
{
    allocation_info from = {0};
    allocation_info to = {0};
    if ((copy->from.type != CU_MEMORY_DEVICE && copy->from.type != CU_MEMORY_UNIFIED) ||
        (copy->to.type != CU_MEMORY_DEVICE && copy->to.type != CU_MEMORY_UNIFIED))
        return false;
    bool is_from_ours = allocation_find(copy->from.address, &from);
    bool is_to_ours = allocation_find(copy->to.address, &to);
    if ((!is_from_ours && (!is_to_ours || !find_in_driver(copy->from.address, &from))) ||
        (!is_to_ours && !find_in_driver(copy->to.address, &to)) || !from.context || !to.context ||
        (can_reach(from.device, to.device) && can_reach(to.device, from.device)))
        return false;
    copy->from.type = copy->to.type = CU_MEMORY_DEVICE;
    copy->from.context = from.context;
    copy->to.context = to.context;
    return true;
}

static cu_copy_3d describe_1d(cu_address to, cu_address from, size_t bytes)
{
    return (cu_copy_3d){.from = {.type = CU_MEMORY_DEVICE, .address = from},
                        .to = {.type = CU_MEMORY_DEVICE, .address = to},
                        .width_bytes = bytes};
}

/* With no stream it is synchronous. */
static cu_result send_1d(const cu_copy_3d *copy, cu_stream stream)
{
    return stream ? DRIVER(cuMemcpyPeerAsync, copy->to.address, copy->to.context,
                           copy->from.address, copy->from.context, copy->width_bytes, stream)
                  : DRIVER(cuMemcpyPeer, copy->to.address, copy->to.context, copy->from.address,
                           copy->from.context, copy->width_bytes);
}

static cu_result send_3d(const cu_copy_3d *copy, cu_stream stream)
{
    return stream ? DRIVER(cuMemcpy3DPeerAsync, copy, stream) : DRIVER(cuMemcpy3DPeer, copy);
}

static cu_result copy_1d(driver_call *call)
{
    cu_copy_3d copy = describe_1d(call->words[0], call->words[1], call->words[2]);
    return !is_never_needed(call) && needs_contexts(&copy) ? send_1d(&copy, call->stream)
                                                           : call_forward(call);
}

static cu_copy_end_3d deepen(cu_copy_end_2d end, size_t height)
{
    return (cu_copy_end_3d){.x_bytes = end.x_bytes,
                            .y = end.y,
                            .type = end.type,
                            .address = end.address,
                            .pitch = end.pitch,
                            .height = end.y + height};
}

static cu_result copy_2d(driver_call *call)
{
    const cu_copy_2d *flat = (const cu_copy_2d *)call->words[0];
    if (is_never_needed(call) || !flat)
        return call_forward(call);
    cu_copy_3d copy = {deepen(flat->from, flat->height), deepen(flat->to, flat->height),
                       flat->width_bytes, flat->height, 1};
    return needs_contexts(&copy) ? send_3d(&copy, call->stream) : call_forward(call);
}

static cu_result copy_3d(driver_call *call)
{
    if (is_never_needed(call) || !call->words[0])
        return call_forward(call);
    cu_copy_3d copy = *(const cu_copy_3d *)call->words[0];
    return needs_contexts(&copy) ? send_3d(&copy, call->stream) : call_forward(call);
}

/* A batch promises no order among its copies. So if one needs contexts, each goes by itself.
 * `narrow` makes `one` a batch of only that copy, and describes it. */
typedef struct batch_kind {
    size_t count_word;
    size_t failed_word; /* before CUDA 13 */
    size_t stream_word; /* since CUDA 13, and before it the next one */
    cu_copy_3d (*narrow)(driver_call *one, size_t index);
    cu_result (*send)(const cu_copy_3d *copy, cu_stream stream);
} batch_kind;

static cu_result copy_batch(const driver_call *call, batch_kind kind)
{
    size_t count = call->words[kind.count_word];
    bool is_old = !(call->variant & VARIANT_OF_CUDA_13);
    cu_stream stream = call_stream(call, (int)kind.stream_word + is_old);
    bool must_split = false;
    for (size_t i = 0; i < count && !must_split; i++) {
        driver_call one = *call;
        cu_copy_3d copy = kind.narrow(&one, i);
        must_split = needs_contexts(&copy);
    }
    if (!must_split || stream == CU_LEGACY_STREAM) /* the driver refuses that one */
        return call_forward(call);
    size_t *failed = is_old ? (size_t *)call->words[kind.failed_word] : NULL;
    cu_result result = CU_OK;
    for (size_t i = 0; i < count && result == CU_OK; i++) {
        driver_call one = *call;
        cu_copy_3d copy = kind.narrow(&one, i);
        one.words[kind.count_word] = 1;
        result = needs_contexts(&copy) ? kind.send(&copy, stream) : call_forward(&one);
        if (failed)
            *failed = result == CU_OK ? SIZE_MAX : i;
    }
    return result;
}

/* The words: targets, sources, sizes, count, options, the first copy of each, their count. */
static cu_copy_3d narrow_1d(driver_call *one, size_t index)
{
    static const size_t from_the_first;
    const size_t *firsts = (const size_t *)one->words[5];
    for (size_t i = 1; i < one->words[6] && firsts[i] <= index; i++)
        one->words[4] += sizeof(cu_copy_options);
    one->words[5] = (uintptr_t)&from_the_first;
    one->words[6] = 1;
    for (size_t i = 0; i < 3; i++)
        one->words[i] += index * sizeof(uint64_t);
    return describe_1d(*(const cu_address *)one->words[0], *(const cu_address *)one->words[1],
                       *(const size_t *)one->words[2]);
}

static cu_result copy_batch_1d(driver_call *call)
{
    const uint64_t *words = call->words;
    bool is_valid = words[0] && words[1] && words[2] && words[4] && words[5] && words[6];
    return is_never_needed(call) || !is_valid
               ? call_forward(call)
               : copy_batch(call, (batch_kind){3, 7, 7, narrow_1d, send_1d});
}

static cu_copy_end_3d describe_operand(cu_batch_operand operand, const cu_batch_copy_3d *copy)
{
    return (cu_copy_end_3d){.type = operand.type == CU_OPERAND_POINTER ? CU_MEMORY_DEVICE : 0,
                            .address = operand.address,
                            .pitch = operand.pitch ? operand.pitch : copy->width_bytes,
                            .height = operand.height ? operand.height : copy->height};
}

static cu_copy_3d narrow_3d(driver_call *one, size_t index)
{
    one->words[1] += index * sizeof(cu_batch_copy_3d);
    const cu_batch_copy_3d *copy = (const cu_batch_copy_3d *)one->words[1];
    return (cu_copy_3d){describe_operand(copy->from, copy), describe_operand(copy->to, copy),
                        copy->width_bytes, copy->height, copy->depth};
}

static cu_result copy_batch_3d(driver_call *call)
{
    return is_never_needed(call) || !call->words[1]
               ? call_forward(call)
               : copy_batch(call, (batch_kind){0, 2, 3, narrow_3d, send_3d});
}

call_handler peer_copies_handler(const char *name)
{
    static const named_handler handlers[] = {{"cuMemcpy", copy_1d},
                                             {"cuMemcpyAsync", copy_1d},
                                             {"cuMemcpyDtoD", copy_1d},
                                             {"cuMemcpyDtoDAsync", copy_1d},
                                             {"cuMemcpy2D", copy_2d},
                                             {"cuMemcpy2DAsync", copy_2d},
                                             {"cuMemcpy2DUnaligned", copy_2d},
                                             {"cuMemcpy3D", copy_3d},
                                             {"cuMemcpy3DAsync", copy_3d},
                                             {"cuMemcpyBatchAsync", copy_batch_1d},
                                             {"cuMemcpy3DBatchAsync", copy_batch_3d}};
    return call_find_handler(name, handlers, COUNT_OF(handlers));
}
