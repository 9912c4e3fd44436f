#include "native.h"

#include <string.h>

static void close_ledger(void *ledger)
{
    vrl_ledger_close(ledger);
}

FUNCTION(ledger_open)
{
    PyObject *device_handle;
    vrl_device *device;
    vrl_ledger *ledger;
    const char *folder;
    vrl_ledger_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "OyO&dO&", &device_handle, &folder, to_u64, &options.lease_ns,
                          &options.reserve_factor, to_u64, &options.flags) ||
        !to_device(device_handle, &device))
        return NULL;
    options.folder = *folder ? folder : NULL;
    vrl_status status = vrl_ledger_open(device, &options, &ledger);
    return status == VRL_OK ? handle_make("vrl_ledger", ledger, close_ledger, device_handle)
                            : raise_status(status);
}

FUNCTION(ledger_usage)
{
    vrl_ledger *ledger;
    vrl_status status;
    vrl_usage usage = {.struct_size = sizeof usage};
    if (!PyArg_ParseTuple(arguments, "O&", to_ledger, &ledger))
        return NULL;
    WITHOUT_GIL(status = vrl_ledger_usage(ledger, &usage));
    if (status != VRL_OK)
        return raise_status(status);
    return Py_BuildValue(
        "{sKsKsKsKsKsKsKsLsK}", FIELD(usage, total_bytes), FIELD(usage, capacity_bytes),
        FIELD(usage, reserved_bytes), FIELD(usage, available_bytes), FIELD(usage, free_bytes),
        FIELD(usage, outside_bytes), FIELD(usage, keep_free_bytes), "keep_free_uid",
        (long long)usage.keep_free_uid, FIELD(usage, deficit_bytes));
}

/* Other users' text may be any bytes. */
static PyObject *decode(const char *text)
{
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *describe(const vrl_reservation *each)
{
    return Py_BuildValue(
        "{sKsNsNsLsLsKsKsLsLsisKsKsKsKsKsKsKsKsKsKsKsKsKsKsKsKsKsKsK}", FIELD(*each, id), "task",
        decode(each->task), "user", decode(each->user), "uid", (long long)each->uid, "pid",
        (long long)each->pid, FIELD(*each, budget_bytes), FIELD(*each, actual_bytes),
        "start_unix_ns", (long long)each->start_unix_ns, "expiry_unix_ns",
        (long long)each->expiry_unix_ns, "priority", (int)each->priority, FIELD(*each, state),
        FIELD(*each, obstacle), FIELD(*each, flags), FIELD(*each, floor_bytes),
        FIELD(*each, ceiling_bytes), FIELD(*each, target_bytes), FIELD(*each, held_bytes),
        FIELD(*each, allocator_bytes), FIELD(*each, live_bytes), FIELD(*each, cache_bytes),
        FIELD(*each, cache_hits), FIELD(*each, cache_misses), FIELD(*each, parked_bytes),
        FIELD(*each, deficit_bytes), FIELD(*each, swapped_bytes), FIELD(*each, disk_bytes),
        FIELD(*each, immovable_bytes), FIELD(*each, paused_ns), FIELD(*each, switching_ns));
}

FUNCTION(ledger_list)
{
    vrl_ledger *ledger;
    int is_queue;
    vrl_listing *listing;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&p", to_ledger, &ledger, &is_queue))
        return NULL;
    WITHOUT_GIL(status = (is_queue ? vrl_ledger_list_queue : vrl_ledger_list)(ledger, &listing));
    if (status != VRL_OK)
        return raise_status(status);
    PyObject *all = PyList_New((Py_ssize_t)vrl_listing_count(listing));
    for (size_t i = 0; all && i < vrl_listing_count(listing); i++) {
        PyObject *each = describe(vrl_listing_at(listing, i));
        if (!each || PyList_SetItem(all, (Py_ssize_t)i, each) != 0)
            Py_CLEAR(all);
    }
    vrl_listing_free(listing);
    return all;
}

typedef struct waiter {
    PyThreadState *thread;
    PyObject *callback;
} waiter;

/* An exception ends the wait, and stays set. */
static bool on_wait(void *context, const vrl_wait_progress *progress)
{
    waiter *self = context;
    PyEval_RestoreThread(self->thread);
    if (PyErr_CheckSignals() == 0 && self->callback != Py_None)
        Py_DecRef(PyObject_CallFunction(self->callback, "KKKN", (unsigned long long)progress->id,
                                        (unsigned long long)progress->place,
                                        (unsigned long long)progress->waited_ns,
                                        decode(progress->summary)));
    bool goes_on = !PyErr_Occurred();
    self->thread = PyEval_SaveThread();
    return goes_on;
}

FUNCTION(ledger_reserve)
{
    vrl_ledger *ledger;
    uint64_t timeout_ns;
    vrl_lease_id id;
    waiter self;
    vrl_request request = {
        .struct_size = sizeof request, .on_wait = on_wait, .on_wait_context = &self};
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&yiIO&O", to_ledger, &ledger, to_u64,
                          &request.budget_bytes, to_u64, &request.ceiling_bytes, to_u64,
                          &request.step_bytes, &request.task, &request.priority, &request.flags,
                          to_u64, &timeout_ns, &self.callback))
        return NULL;
    self.thread = PyEval_SaveThread();
    vrl_status status = timeout_ns ? vrl_ledger_reserve(ledger, &request, timeout_ns, &id)
                                   : vrl_ledger_try_reserve(ledger, &request, &id);
    PyEval_RestoreThread(self.thread);
    if (status == VRL_OK && PyErr_Occurred())
        vrl_ledger_release(ledger, id);
    return status == VRL_OK && !PyErr_Occurred() ? PyLong_FromUnsignedLongLong(id)
                                                 : raise_status(status);
}

static PyObject *set_figure(PyObject *arguments,
                            vrl_status (*set)(vrl_ledger *, vrl_lease_id, uint64_t))
{
    vrl_ledger *ledger;
    vrl_lease_id id;
    uint64_t bytes;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&O&", to_ledger, &ledger, to_u64, &id, to_u64, &bytes))
        return NULL;
    WITHOUT_GIL(status = set(ledger, id, bytes));
    return none_or_raise(status);
}

FUNCTION(ledger_keep_free)
{
    return set_figure(arguments, vrl_ledger_keep_free); /* its two numbers are bytes and a time */
}

FUNCTION(ledger_target)
{
    vrl_ledger *ledger;
    vrl_lease_id id;
    uint64_t bytes;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_ledger, &ledger, to_u64, &id))
        return NULL;
    WITHOUT_GIL(status = vrl_ledger_target(ledger, id, &bytes));
    return status == VRL_OK ? PyLong_FromUnsignedLongLong(bytes) : raise_status(status);
}

FUNCTION(ledger_target_fd)
{
    vrl_ledger *ledger;
    vrl_lease_id id;
    int fd;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_ledger, &ledger, to_u64, &id))
        return NULL;
    vrl_status status = vrl_ledger_target_fd(ledger, id, &fd);
    return status == VRL_OK ? PyLong_FromLong(fd) : raise_status(status);
}

static PyObject *act_on_lease(PyObject *arguments, vrl_status (*act)(vrl_ledger *, vrl_lease_id))
{
    vrl_ledger *ledger;
    vrl_lease_id id;
    vrl_status status;
    if (!PyArg_ParseTuple(arguments, "O&O&", to_ledger, &ledger, to_u64, &id))
        return NULL;
    WITHOUT_GIL(status = act(ledger, id));
    return none_or_raise(status);
}

FUNCTION(ledger_resize)
{
    return set_figure(arguments, vrl_ledger_resize);
}

FUNCTION(ledger_report_use)
{
    return set_figure(arguments, vrl_ledger_report_use);
}

FUNCTION(ledger_renew)
{
    return act_on_lease(arguments, vrl_ledger_renew);
}

FUNCTION(ledger_release)
{
    return act_on_lease(arguments, vrl_ledger_release);
}

PyMethodDef ledger_functions[] = {
    ENTRY(ledger_open),    ENTRY(ledger_usage),     ENTRY(ledger_list),
    ENTRY(ledger_reserve), ENTRY(ledger_resize),    ENTRY(ledger_report_use),
    ENTRY(ledger_renew),   ENTRY(ledger_release),   ENTRY(ledger_keep_free),
    ENTRY(ledger_target),  ENTRY(ledger_target_fd), {0}};
