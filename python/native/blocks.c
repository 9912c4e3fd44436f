/* Lists of ids are passed as an address and a count. */
#include "native.h"

static int to_blocks(PyObject *handle, void *out)
{
    return (*(void **)out = PyCapsule_GetPointer(handle, "vrl_blocks")) != NULL;
}

static void destroy_blocks(void *pool)
{
    vrl_blocks_destroy(pool);
}

FUNCTION(blocks_create)
{
    vrl_device *device;
    vrl_blocks *pool;
    vrl_blocks_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&", to_device, &device, to_u64,
                          &options.size_bytes, to_u64, &options.block_bytes, to_u64, &options.flags,
                          to_ledger, &options.ledger, to_u64, &options.lease))
        return NULL;
    vrl_status status = vrl_blocks_create(device, &options, &pool);
    if (status != VRL_OK)
        return raise_status(status);
    unsigned long long address = (uintptr_t)vrl_blocks_address(pool, 0);
    return Py_BuildValue("NK", handle_make("vrl_blocks", pool, destroy_blocks, arguments), address);
}

/* The action is 't' to take, 's' to share or 'f' to free. */
FUNCTION(blocks_change)
{
    vrl_blocks *pool;
    int action;
    uint32_t *ids;
    uint64_t count;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&CO&O&", to_blocks, &pool, &action, to_pointer, &ids, to_u64,
                          &count))
        return NULL;
    WITHOUT_GIL(status = action == 't'   ? vrl_blocks_take(pool, count, ids)
                         : action == 's' ? vrl_blocks_share(pool, ids, count)
                                         : vrl_blocks_free(pool, ids, count));
    return none_or_raise(status);
}

FUNCTION(blocks_references)
{
    vrl_blocks *pool;
    uint32_t id;
    uint32_t count;
    if (!PyArg_ParseTuple(arguments, "O&I", to_blocks, &pool, &id))
        return NULL;
    WITHOUT_GIL(count = vrl_blocks_references(pool, id));
    return PyLong_FromUnsignedLong(count);
}

FUNCTION(blocks_stats)
{
    vrl_blocks *pool;
    vrl_status status;
    vrl_blocks_stats stats = {.struct_size = sizeof stats};
    if (!PyArg_ParseTuple(arguments, "O&", to_blocks, &pool))
        return NULL;
    WITHOUT_GIL(status = vrl_blocks_read_stats(pool, &stats));
    if (status != VRL_OK)
        return raise_status(status);
    return Py_BuildValue("{sKsKsKsKsKsK}", FIELD(stats, blocks), FIELD(stats, block_bytes),
                         FIELD(stats, used_blocks), FIELD(stats, peak_used_blocks),
                         FIELD(stats, shared_blocks), FIELD(stats, held_bytes));
}

PyMethodDef blocks_functions[] = {
    ENTRY(blocks_create), ENTRY(blocks_change), ENTRY(blocks_references), ENTRY(blocks_stats), {0}};
