#include "native.h"

#include <stdlib.h>

/* Part of the stable ABI for good, though newer headers hide it. Its successor needs Python 3.11.
 */
int read_buffer(PyObject *object, const void **start,
                Py_ssize_t *bytes) __asm__("PyObject_AsReadBuffer");

int to_copier(PyObject *handle, void *out)
{
    return to_optional(handle, "vrl_copier", out);
}

static void destroy_copier(void *copier)
{
    vrl_copier_destroy(copier);
}

FUNCTION(view_address)
{
    PyObject *view;
    const void *start;
    Py_ssize_t bytes;
    if (!PyArg_ParseTuple(arguments, "O!", &PyMemoryView_Type, &view) ||
        read_buffer(view, &start, &bytes) != 0)
        return NULL;
    return PyLong_FromVoidPtr((void *)start);
}

FUNCTION(pointer_kind)
{
    vrl_device *device;
    void *pointer;
    vrl_memory_kind kind;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_device, &device, to_pointer, &pointer))
        return NULL;
    vrl_status status = vrl_pointer_kind(device, pointer, &kind);
    return status == VRL_OK ? PyLong_FromLong(kind) : raise_status(status);
}

/* The last argument lives until the copier's copies are done. */
FUNCTION(copier_create)
{
    vrl_device *device;
    vrl_copier *copier;
    PyObject *in_use;
    vrl_copier_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "O&IIO", to_device, &device, &options.workers, &options.flags,
                          &in_use))
        return NULL;
    vrl_status status = vrl_copier_create(device, &options, &copier);
    return status == VRL_OK ? handle_make("vrl_copier", copier, destroy_copier, arguments)
                            : raise_status(status);
}

static bool read_copies(PyObject *list, vrl_copy *copies, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = PyList_GetItem(list, i);
        if (!item || !PyArg_ParseTuple(item, "O&O&O&", to_pointer, &copies[i].to, to_pointer,
                                       &copies[i].from, to_u64, &copies[i].bytes))
            return false;
    }
    return true;
}

FUNCTION(copier_start)
{
    vrl_copier *copier;
    int direction;
    PyObject *list;
    vrl_stream stream;
    int waits;
    if (!PyArg_ParseTuple(arguments, "O&iO!O&p", to_copier, &copier, &direction, &PyList_Type,
                          &list, to_pointer, &stream, &waits))
        return NULL;
    Py_ssize_t count = PyList_Size(list);
    vrl_copy *copies = calloc((size_t)count + 1, sizeof *copies);
    if (!copies)
        return PyErr_NoMemory();
    vrl_ticket ticket = 0;
    vrl_status status = VRL_E_INVALID;
    if (read_copies(list, copies, count))
        WITHOUT_GIL(status = waits
                                 ? vrl_copy_batch(copier, direction, copies, (size_t)count, stream)
                                 : vrl_copy_start(copier, direction, copies, (size_t)count, stream,
                                                  &ticket));
    free(copies);
    return status == VRL_OK ? PyLong_FromUnsignedLongLong(ticket) : raise_status(status);
}

FUNCTION(copier_wait)
{
    vrl_copier *copier;
    vrl_ticket ticket;
    uint64_t timeout_ns;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_copier, &copier, to_u64, &ticket, to_u64,
                          &timeout_ns))
        return NULL;
    WITHOUT_GIL(status = vrl_copy_wait(copier, ticket, timeout_ns));
    return none_or_raise(status);
}

FUNCTION(copier_stats)
{
    vrl_copier *copier;
    vrl_copier_stats stats = {.struct_size = sizeof stats};
    if (!PyArg_ParseTuple(arguments, "O&", to_copier, &copier))
        return NULL;
    vrl_status status = vrl_copier_read_stats(copier, &stats);
    if (status != VRL_OK)
        return raise_status(status);
    return Py_BuildValue("{sKsKsKsKsK}", FIELD(stats, workers), FIELD(stats, staging_bytes),
                         FIELD(stats, direct_bytes), FIELD(stats, staged_bytes),
                         FIELD(stats, plain_bytes));
}

PyMethodDef copier_functions[] = {ENTRY(view_address),
                                  ENTRY(pointer_kind),
                                  ENTRY(copier_create),
                                  ENTRY(copier_start),
                                  ENTRY(copier_wait),
                                  ENTRY(copier_stats),
                                  {0}};
