#include "native.h"

static void close_device(void *device)
{
    vrl_device_close(device);
}

FUNCTION(device_open)
{
    const char *selector;
    vrl_device *device;
    if (!PyArg_ParseTuple(arguments, "z", &selector))
        return NULL;
    vrl_status status =
        vrl_device_open(selector, &device); /* with the GIL, which guards the environment */
    return status == VRL_OK ? handle_make("vrl_device", device, close_device, NULL)
                            : raise_status(status);
}

FUNCTION(device_describe)
{
    vrl_device *device;
    if (!PyArg_ParseTuple(arguments, "O&", to_device, &device))
        return NULL;
    return Py_BuildValue("ssKO", vrl_device_uuid(device), vrl_device_name(device),
                         (unsigned long long)vrl_device_total_bytes(device),
                         vrl_device_is_unified(device) ? Py_True : Py_False);
}

static PyObject *ask_for_bytes(PyObject *arguments, vrl_status (*ask)(vrl_device *, uint64_t *))
{
    vrl_device *device;
    uint64_t bytes;
    if (!PyArg_ParseTuple(arguments, "O&", to_device, &device))
        return NULL;
    vrl_status status = ask(device, &bytes);
    return status == VRL_OK ? PyLong_FromUnsignedLongLong(bytes) : raise_status(status);
}

FUNCTION(device_free_bytes)
{
    return ask_for_bytes(arguments, vrl_device_free_bytes);
}

FUNCTION(device_own_bytes)
{
    return ask_for_bytes(arguments, vrl_device_own_bytes);
}

FUNCTION(device_cuda_index)
{
    vrl_device *device;
    int index;
    if (!PyArg_ParseTuple(arguments, "O&", to_device, &device))
        return NULL;
    vrl_status status = vrl_device_cuda_index(device, &index);
    return status == VRL_OK ? PyLong_FromLong(index) : raise_status(status);
}

FUNCTION(device_order_streams)
{
    vrl_device *device;
    vrl_stream earlier;
    vrl_stream later;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_device, &device, to_pointer, &earlier, to_pointer,
                          &later))
        return NULL;
    return none_or_raise(vrl_device_order_streams(device, earlier, later));
}

FUNCTION(device_write)
{
    vrl_device *device;
    void *address;
    const char *data;
    Py_ssize_t bytes;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&y#", to_device, &device, to_pointer, &address, &data,
                          &bytes))
        return NULL;
    WITHOUT_GIL(status = vrl_device_write(device, address, data, (uint64_t)bytes));
    return none_or_raise(status);
}

FUNCTION(device_read)
{
    vrl_device *device;
    void *address;
    Py_ssize_t bytes;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&n", to_device, &device, to_pointer, &address, &bytes))
        return NULL;
    PyObject *data = PyBytes_FromStringAndSize(NULL, bytes);
    if (!data)
        return NULL;
    char *to = PyBytes_AsString(data);
    WITHOUT_GIL(status = vrl_device_read(device, to, address, (uint64_t)bytes));
    if (status == VRL_OK)
        return data;
    Py_DECREF(data);
    return raise_status(status);
}

PyMethodDef device_functions[] = {
    ENTRY(device_open),       ENTRY(device_describe),      ENTRY(device_free_bytes),
    ENTRY(device_cuda_index), ENTRY(device_order_streams), ENTRY(device_write),
    ENTRY(device_read),       ENTRY(device_own_bytes),     {0}};
