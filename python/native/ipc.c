#include "native.h"

#include <string.h>

FUNCTION(heap_share)
{
    PyObject *heap_handle;
    void *address;
    vrl_ipc_handle handle;
    if (!PyArg_ParseTuple(arguments, "OO&", &heap_handle, to_pointer, &address))
        return NULL;
    vrl_heap *heap = PyCapsule_GetPointer(heap_handle, "vrl_heap");
    if (!heap)
        return NULL;
    vrl_status status;
    WITHOUT_GIL(status = vrl_heap_share(heap, address, &handle));
    return status == VRL_OK ? PyBytes_FromStringAndSize((char *)handle.bytes, sizeof handle)
                            : raise_status(status);
}

FUNCTION(ipc_open)
{
    vrl_device *device;
    const char *bytes;
    Py_ssize_t length;
    vrl_ipc_handle handle;
    if (!PyArg_ParseTuple(arguments, "O&y#", to_device, &device, &bytes, &length))
        return NULL;
    if (length != (Py_ssize_t)sizeof handle)
        return PyErr_Format(PyExc_ValueError, "a CUDA IPC handle has 64 bytes, not %zd", length);
    memcpy(&handle, bytes, sizeof handle);
    void *address;
    vrl_status status;
    WITHOUT_GIL(status = vrl_ipc_open(device, &handle, &address));
    return status == VRL_OK ? PyLong_FromVoidPtr(address) : raise_status(status);
}

FUNCTION(ipc_close)
{
    vrl_device *device;
    void *address;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_device, &device, to_pointer, &address))
        return NULL;
    WITHOUT_GIL(status = vrl_ipc_close(device, address));
    return none_or_raise(status);
}

FUNCTION(ipc_warning)
{
    (void)arguments;
    return Py_BuildValue("z", vrl_ipc_warning());
}

PyMethodDef ipc_functions[] = {
    ENTRY(heap_share), ENTRY(ipc_open), ENTRY(ipc_close), ENTRY(ipc_warning), {0}};
