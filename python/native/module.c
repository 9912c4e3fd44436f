/* The module, its errors and its handles. */
#include "native.h"

#include <stdlib.h>

static PyObject *error_maker;

PyObject *raise_status(vrl_status status)
{
    if (PyErr_Occurred()) /* from a callback, or Ctrl-C */
        return NULL;
    const vrl_shortfall *figures = vrl_error_shortfall();
    /* Both are read before any Python code runs, since that could call the library. */
    vrl_shortfall copy = figures ? *figures : (vrl_shortfall){0};
    PyObject *message = PyUnicode_DecodeFSDefault(vrl_error_message());
    PyObject *shortfall =
        !figures ? Py_NewRef(Py_None)
                 : Py_BuildValue("{sKsKsKsKsKsKsO}", FIELD(copy, budget_bytes),
                                 FIELD(copy, reserved_bytes), FIELD(copy, capacity_bytes),
                                 FIELD(copy, available_bytes), FIELD(copy, outside_bytes),
                                 FIELD(copy, obstacle), "can_never_fit",
                                 copy.can_never_fit ? Py_True : Py_False);
    PyObject *error = PyObject_CallFunction(error_maker, "iNN", (int)status, message, shortfall);
    if (error)
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return NULL;
}

PyObject *none_or_raise(vrl_status status)
{
    return status == VRL_OK ? Py_NewRef(Py_None) : raise_status(status);
}

typedef struct handle_context {
    void (*close)(void *);
    PyObject *needed; /* a list */
} handle_context;

static void handle_end(PyObject *handle)
{
    handle_context *context = PyCapsule_GetContext(handle);
    void *object = PyCapsule_GetPointer(handle, PyCapsule_GetName(handle));
    if (context->close) { /* else the object is leaked, and so must be what it needs */
        WITHOUT_GIL(context->close(object));
        Py_DECREF(context->needed);
    }
    free(context);
}

PyObject *handle_make(const char *kind, void *object, void (*close)(void *), PyObject *needed)
{
    handle_context *context = malloc(sizeof *context);
    PyObject *list = context ? Py_BuildValue("[O]", needed ? needed : Py_None) : PyErr_NoMemory();
    PyObject *handle = context && list ? PyCapsule_New(object, kind, handle_end) : NULL;
    if (!handle) {
        if (close)
            close(object);
        Py_XDECREF(list);
        free(context);
        return NULL;
    }
    *context = (handle_context){close, list};
    PyCapsule_SetContext(handle, context);
    return handle;
}

bool handle_keep(PyObject *handle, PyObject *needed)
{
    PyObject *list = ((handle_context *)PyCapsule_GetContext(handle))->needed;
    int is_kept = PySequence_Contains(list, needed);
    return is_kept > 0 || (is_kept == 0 && PyList_Append(list, needed) == 0);
}

int to_optional(PyObject *handle, const char *kind, void **out)
{
    *out = handle == Py_None ? NULL : PyCapsule_GetPointer(handle, kind);
    return handle == Py_None || *out;
}

int to_device(PyObject *handle, void *out)
{
    return to_optional(handle, "vrl_device", out);
}

int to_ledger(PyObject *handle, void *out)
{
    return to_optional(handle, "vrl_ledger", out);
}

int to_pointer(PyObject *number, void *out)
{
    *(void **)out = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

int to_u64(PyObject *number, void *out)
{
    *(uint64_t *)out = PyLong_AsUnsignedLongLong(number);
    return !PyErr_Occurred();
}

FUNCTION(set_error_maker)
{
    PyObject *maker;
    if (!PyArg_ParseTuple(arguments, "O", &maker))
        return NULL;
    Py_XDECREF(error_maker);
    error_maker = Py_NewRef(maker);
    return none_or_raise(VRL_OK);
}

FUNCTION(version)
{
    return PyArg_ParseTuple(arguments, "") ? PyUnicode_FromString(vrl_version()) : NULL;
}

FUNCTION(size_parse)
{
    const char *text;
    uint64_t whole_bytes;
    uint64_t bytes;
    if (!PyArg_ParseTuple(arguments, "sO&", &text, to_u64, &whole_bytes))
        return NULL;
    vrl_status status = vrl_size_parse(text, whole_bytes, &bytes);
    return status == VRL_OK ? PyLong_FromUnsignedLongLong(bytes) : raise_status(status);
}

FUNCTION(size_format)
{
    uint64_t bytes;
    char text[VRL_SIZE_TEXT_BYTES];
    if (!PyArg_ParseTuple(arguments, "O&", to_u64, &bytes))
        return NULL;
    return PyUnicode_FromString(vrl_size_format(bytes, text));
}

FUNCTION(duration_parse)
{
    const char *text;
    uint64_t ns;
    if (!PyArg_ParseTuple(arguments, "s", &text))
        return NULL;
    vrl_status status = vrl_duration_parse(text, &ns);
    return status == VRL_OK ? PyLong_FromUnsignedLongLong(ns) : raise_status(status);
}

static PyMethodDef base_functions[] = {ENTRY(set_error_maker), ENTRY(version),
                                       ENTRY(size_parse),      ENTRY(size_format),
                                       ENTRY(duration_parse),  {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "vramlet._native", .m_size = -1,
                                 .m_methods = base_functions};

PyMODINIT_FUNC PyInit__native(void); /* NOLINT(bugprone-reserved-identifier) */

PyMODINIT_FUNC PyInit__native(void)
{
    PyMethodDef *parts[] = {device_functions, ledger_functions,   region_functions,
                            heap_functions,   copier_functions,   pinned_functions,
                            slots_functions,  blocks_functions,   kv_functions,
                            dlpack_functions, checksum_functions, ipc_functions};
    PyObject *module = PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof parts / sizeof(PyMethodDef *); i++)
        if (PyModule_AddFunctions(module, parts[i]) != 0)
            Py_CLEAR(module);
    return module;
}
