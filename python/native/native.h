/* vramlet._native: the C library, call for call. The package checks arguments and adds the classes.
 *
 * A handle is a capsule, which closes its object with its last reference and keeps alive what that
 * object needs. So no thread can close one under another. Addresses and streams are integers. */
#ifndef VRL_PYTHON_NATIVE_H
#define VRL_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <vramlet/vramlet.h>

#define FUNCTION(name) static PyObject *name(PyObject *Py_UNUSED(module), PyObject *arguments)
#define ENTRY(name) {#name, name, METH_VARARGS, NULL}
#define FIELD(from, name) #name, (unsigned long long)(from).name

/* For a call that may wait. */
#define WITHOUT_GIL(statement)                                                                     \
    do {                                                                                           \
        PyThreadState *saved = PyEval_SaveThread();                                                \
        statement;                                                                                 \
        PyEval_RestoreThread(saved);                                                               \
    } while (0)

/* Raises the library's latest error, and returns NULL. */
PyObject *raise_status(vrl_status status);
PyObject *none_or_raise(vrl_status status);

/* Takes over `object`, also on failure. `close` and `needed` may be NULL. */
PyObject *handle_make(const char *kind, void *object, void (*close)(void *), PyObject *needed);
/* Keeps `needed` alive for as long as the handle's object. False with an exception set. */
bool handle_keep(PyObject *handle, PyObject *needed);

/* NULL for None. */
int to_optional(PyObject *handle, const char *kind, void **out);

/* For "O&". The handles may be None. */
int to_copier(PyObject *handle, void *out);
int to_device(PyObject *handle, void *out);
int to_ledger(PyObject *handle, void *out);
int to_pointer(PyObject *number, void *out);
int to_u64(PyObject *number, void *out);

extern PyMethodDef device_functions[];
extern PyMethodDef ledger_functions[];
extern PyMethodDef region_functions[];
extern PyMethodDef heap_functions[];
extern PyMethodDef ipc_functions[];
extern PyMethodDef copier_functions[];
extern PyMethodDef pinned_functions[];
extern PyMethodDef slots_functions[];
extern PyMethodDef blocks_functions[];
extern PyMethodDef kv_functions[];
extern PyMethodDef dlpack_functions[];
extern PyMethodDef checksum_functions[];

#endif
