/* Arrays are passed as their addresses. */
#include "native.h"

static int to_kv(PyObject *handle, void *out)
{
    return (*(void **)out = PyCapsule_GetPointer(handle, "vrl_kv")) != NULL;
}

static void destroy_kv(void *kv)
{
    vrl_kv_destroy(kv);
}

/* The last argument lives until the cache has gone. */
FUNCTION(kv_create)
{
    vrl_device *device;
    vrl_kv *kv;
    PyObject *needed;
    vrl_kv_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "O&(IIIII)IO&O&O&O&O&O&O&O", to_device, &device,
                          &options.layers, &options.heads, &options.head_size,
                          &options.element_bytes, &options.block_tokens, &options.flags, to_u64,
                          &options.blocks, to_u64, &options.size_bytes, to_u64, &options.host_bytes,
                          to_copier, &options.copier, to_pointer, &options.stream, to_ledger,
                          &options.ledger, to_u64, &options.lease, &needed))
        return NULL;
    vrl_status status = vrl_kv_create(device, &options, &kv);
    return status == VRL_OK ? handle_make("vrl_kv", kv, destroy_kv, arguments)
                            : raise_status(status);
}

FUNCTION(kv_layout)
{
    vrl_kv *kv;
    vrl_kv_layout layout = {.struct_size = sizeof layout};
    if (!PyArg_ParseTuple(arguments, "O&", to_kv, &kv))
        return NULL;
    vrl_status status = vrl_kv_read_layout(kv, &layout);
    if (status != VRL_OK)
        return raise_status(status);
    return Py_BuildValue(
        "{sKsKsKsKsKsKsKsKsK}", "address", (unsigned long long)(uintptr_t)layout.address,
        FIELD(layout, layer_stride), FIELD(layout, block_stride), FIELD(layout, token_stride),
        FIELD(layout, value_offset), FIELD(layout, head_stride), FIELD(layout, block_ids),
        FIELD(layout, block_tokens), FIELD(layout, step_bytes));
}

static PyObject *number_or_raise(vrl_status status, uint64_t number)
{
    return status == VRL_OK ? PyLong_FromUnsignedLongLong(number) : raise_status(status);
}

FUNCTION(kv_open)
{
    vrl_kv *kv;
    vrl_sequence id = 0;
    vrl_status status;
    vrl_kv_prompt prompt = {.struct_size = sizeof prompt};
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", to_kv, &kv, to_pointer, &prompt.tokens, to_u64,
                          &prompt.count, to_u64, &prompt.salt, to_u64, &prompt.adapter))
        return NULL;
    WITHOUT_GIL(status = vrl_kv_open(kv, &prompt, &id, NULL));
    return number_or_raise(status, id);
}

FUNCTION(kv_commit)
{
    vrl_kv *kv;
    vrl_sequence id;
    const int32_t *tokens;
    uint64_t count;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&", to_kv, &kv, to_u64, &id, to_pointer, &tokens,
                          to_u64, &count))
        return NULL;
    WITHOUT_GIL(status = vrl_kv_commit(kv, id, tokens, count));
    return none_or_raise(status);
}

static PyObject *call_with_one(PyObject *arguments, vrl_status (*call)(vrl_kv *, uint64_t))
{
    vrl_kv *kv;
    uint64_t number;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_kv, &kv, to_u64, &number))
        return NULL;
    WITHOUT_GIL(status = call(kv, number));
    return none_or_raise(status);
}

static PyObject *call_with_two(PyObject *arguments,
                               vrl_status (*call)(vrl_kv *, vrl_sequence, uint64_t))
{
    vrl_kv *kv;
    vrl_sequence id;
    uint64_t number;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_kv, &kv, to_u64, &id, to_u64, &number))
        return NULL;
    WITHOUT_GIL(status = call(kv, id, number));
    return none_or_raise(status);
}

static PyObject *call_for_number(PyObject *arguments,
                                 vrl_status (*call)(vrl_kv *, vrl_sequence, uint64_t *))
{
    vrl_kv *kv;
    vrl_sequence id;
    uint64_t number = 0;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_kv, &kv, to_u64, &id))
        return NULL;
    WITHOUT_GIL(status = call(kv, id, &number));
    return number_or_raise(status, number);
}

#define FORWARD(name, caller)                                                                      \
    FUNCTION(name)                                                                                 \
    {                                                                                              \
        return caller(arguments, vrl_##name);                                                      \
    }

FORWARD(kv_close, call_with_one)
FORWARD(kv_swap_out, call_with_one)
FORWARD(kv_swap_in, call_with_one)
FORWARD(kv_step_done, call_with_one)
FORWARD(kv_shrink, call_with_one)
FORWARD(kv_grow, call_with_one)
FORWARD(kv_append, call_with_two)
FORWARD(kv_truncate, call_with_two)
FORWARD(kv_fork, call_for_number)
FORWARD(kv_length, call_for_number)

FUNCTION(kv_export)
{
    vrl_kv *kv;
    vrl_step step = 0;
    vrl_status status;
    vrl_kv_batch batch = {.struct_size = sizeof batch};
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&O&O&", to_kv, &kv, to_u64, &batch.count, to_u64,
                          &batch.width, to_pointer, &batch.sequences, to_pointer, &batch.new_tokens,
                          to_pointer, &batch.tables, to_pointer, &batch.lengths, to_pointer,
                          &batch.slots))
        return NULL;
    WITHOUT_GIL(status = vrl_kv_export(kv, &batch, &step));
    return number_or_raise(status, step);
}

FUNCTION(kv_follow)
{
    vrl_kv *kv;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&", to_kv, &kv))
        return NULL;
    WITHOUT_GIL(status = vrl_kv_follow(kv));
    return none_or_raise(status);
}

FUNCTION(kv_stats)
{
    vrl_kv *kv;
    vrl_status status;
    vrl_kv_stats stats = {.struct_size = sizeof stats};
    if (!PyArg_ParseTuple(arguments, "O&", to_kv, &kv))
        return NULL;
    WITHOUT_GIL(status = vrl_kv_read_stats(kv, &stats));
    if (status != VRL_OK)
        return raise_status(status);
    return Py_BuildValue(
        "{sKsKsKsKsKsKsKsKsKsKsKsKsK}", FIELD(stats, blocks), FIELD(stats, free_blocks),
        FIELD(stats, cached_blocks), FIELD(stats, host_blocks), FIELD(stats, host_free_blocks),
        FIELD(stats, host_cached_blocks), FIELD(stats, held_bytes), FIELD(stats, target_bytes),
        FIELD(stats, metadata_bytes), FIELD(stats, sequences), FIELD(stats, prompt_tokens),
        FIELD(stats, hit_tokens), FIELD(stats, evictions));
}

PyMethodDef kv_functions[] = {ENTRY(kv_create),  ENTRY(kv_layout),    ENTRY(kv_open),
                              ENTRY(kv_commit),  ENTRY(kv_close),     ENTRY(kv_swap_out),
                              ENTRY(kv_swap_in), ENTRY(kv_step_done), ENTRY(kv_shrink),
                              ENTRY(kv_grow),    ENTRY(kv_append),    ENTRY(kv_truncate),
                              ENTRY(kv_fork),    ENTRY(kv_length),    ENTRY(kv_export),
                              ENTRY(kv_follow),  ENTRY(kv_stats),     {0}};
