#include "native.h"

static int to_region(PyObject *handle, void *out)
{
    return (*(void **)out = PyCapsule_GetPointer(handle, "vrl_region")) != NULL;
}

static void destroy_region(void *region)
{
    vrl_region_destroy(region);
}

FUNCTION(region_create)
{
    vrl_device *device;
    vrl_region *region;
    vrl_region_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&", to_device, &device, to_u64,
                          &options.size_bytes, to_u64, &options.segment_bytes, to_u64,
                          &options.limit_bytes, to_ledger, &options.ledger, to_u64, &options.lease))
        return NULL;
    vrl_status status = vrl_region_create(device, &options, &region);
    if (status != VRL_OK)
        return raise_status(status);
    void *address = vrl_region_address(region);
    unsigned long long segment_bytes = vrl_region_segment_bytes(region);
    return Py_BuildValue("NKK", handle_make("vrl_region", region, destroy_region, arguments),
                         (unsigned long long)(uintptr_t)address, segment_bytes);
}

FUNCTION(region_back)
{
    vrl_region *region;
    uint64_t offset;
    uint64_t bytes;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_region, &region, to_u64, &offset, to_u64, &bytes))
        return NULL;
    WITHOUT_GIL(status = vrl_region_back(region, offset, bytes));
    return none_or_raise(status);
}

FUNCTION(region_release)
{
    vrl_region *region;
    uint64_t offset;
    uint64_t bytes;
    vrl_stream stream;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&", to_region, &region, to_u64, &offset, to_u64,
                          &bytes, to_pointer, &stream))
        return NULL;
    WITHOUT_GIL(status = vrl_region_release(region, offset, bytes, stream));
    return none_or_raise(status);
}

FUNCTION(region_move)
{
    vrl_region *region;
    uint64_t from;
    uint64_t to;
    uint64_t bytes;
    vrl_stream stream;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", to_region, &region, to_u64, &from, to_u64, &to,
                          to_u64, &bytes, to_pointer, &stream))
        return NULL;
    WITHOUT_GIL(status = vrl_region_move(region, from, to, bytes, stream));
    return none_or_raise(status);
}

FUNCTION(region_settle)
{
    vrl_region *region;
    uint64_t timeout_ns;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_region, &region, to_u64, &timeout_ns))
        return NULL;
    WITHOUT_GIL(status = vrl_region_settle(region, timeout_ns));
    return none_or_raise(status);
}

FUNCTION(region_is_backed)
{
    vrl_region *region;
    uint64_t offset;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_region, &region, to_u64, &offset))
        return NULL;
    return PyBool_FromLong(vrl_region_is_backed(region, offset));
}

FUNCTION(region_allow_peer)
{
    PyObject *handle;
    PyObject *peer_handle;
    vrl_region *region;
    vrl_device *peer;
    if (!PyArg_ParseTuple(arguments, "OO", &handle, &peer_handle) || !to_region(handle, &region) ||
        !to_device(peer_handle, &peer) || !handle_keep(handle, peer_handle))
        return NULL;
    return none_or_raise(vrl_region_allow_peer(region, peer));
}

FUNCTION(region_stats)
{
    vrl_region *region;
    vrl_region_stats stats = {.struct_size = sizeof stats};
    if (!PyArg_ParseTuple(arguments, "O&", to_region, &region))
        return NULL;
    vrl_status status = vrl_region_read_stats(region, &stats);
    if (status != VRL_OK)
        return raise_status(status);
    return Py_BuildValue("{sKsKsKsKsKsK}", FIELD(stats, size_bytes), FIELD(stats, backed_bytes),
                         FIELD(stats, held_bytes), FIELD(stats, peak_held_bytes),
                         FIELD(stats, segment_maps), FIELD(stats, segment_unmaps));
}

PyMethodDef region_functions[] = {
    ENTRY(region_create),     ENTRY(region_back),   ENTRY(region_release),
    ENTRY(region_move),       ENTRY(region_settle), ENTRY(region_is_backed),
    ENTRY(region_allow_peer), ENTRY(region_stats),  {0}};
