/* The type sluice._native.Runtime. */
#include "native.h"

static void release_runtime(void *runtime) {
    sl_runtime_release(runtime);
}

static PyObject *runtime_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    sl_runtime_options options = {.size = sizeof options};
    Py_ssize_t memory = 0;
    Py_ssize_t device_memory = 0;
    int direct_io = 0;
    if (!PyArg_ParseTuple(arguments, "nIyypIIn", &memory, &options.threads, &options.device,
                          &options.spill, &direct_io, &options.max_active, &options.max_waiting,
                          &device_memory)) {
        return NULL;
    }
    options.memory = (size_t)memory;
    options.device_memory = (size_t)device_memory;
    options.direct_io = direct_io;
    options.device = text_or_null(options.device);
    options.spill = text_or_null(options.spill);

    sl_runtime *runtime = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_runtime_create(&options, &runtime);
    PyEval_RestoreThread(thread);
    if (status) {
        return raise_status(PyType_GetModuleState(type), status);
    }
    return handle_create(type, runtime, runtime, release_runtime, NULL);
}

static PyObject *runtime_load(PyObject *self, PyObject *arguments) {
    sl_model_options options = {.size = sizeof options};
    PyObject *source = NULL;
    int is_path = 0;
    char *bytes = NULL;
    Py_ssize_t count = 0;
    if (!PyArg_ParseTuple(arguments, "Spy", &source, &is_path, &options.device) ||
        PyBytes_AsStringAndSize(source, &bytes, &count) < 0) {
        return NULL;
    }
    sl_runtime *runtime = handle_enter(self);
    if (!runtime) {
        return NULL;
    }
    sl_model *model = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = is_path
                           ? sl_model_load(runtime, bytes, &options, &model)
                           : sl_model_load_memory(runtime, bytes, (size_t)count, &options, &model);
    PyEval_RestoreThread(thread);
    handle_leave(self);
    if (status) {
        return raise_status(state_of(self), status);
    }
    return model_create(state_of(self), runtime, model, is_path ? NULL : source);
}

static PyObject *runtime_set_memory(PyObject *self, PyObject *argument) {
    size_t memory = PyLong_AsSize_t(argument);
    sl_runtime *runtime = PyErr_Occurred() ? NULL : handle_enter(self);
    if (!runtime) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_runtime_set_memory(runtime, memory);
    PyEval_RestoreThread(thread);
    handle_leave(self);
    return status ? raise_status(state_of(self), status) : Py_NewRef(Py_None);
}

static PyObject *number(uint64_t value) {
    return PyLong_FromUnsignedLongLong(value);
}

static PyObject *number_if(bool known, uint64_t value) {
    return known ? number(value) : Py_NewRef(Py_None);
}

static PyObject *runtime_stats(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_runtime *runtime = handle_enter(self);
    if (!runtime) {
        return NULL;
    }
    sl_stats stats = {.size = sizeof stats};
    PyThreadState *thread = PyEval_SaveThread();
    sl_runtime_stats(runtime, &stats);
    PyEval_RestoreThread(thread);
    handle_leave(self);
    bool limited = stats.memory_limit != 0;
    /* clang-format off */
    return Py_BuildValue("{sN sN sN sN sN sN sN sN sN sN sN sN sN sN sN sN sN sN}",
                         "memory_limit", number_if(limited, stats.memory_limit),
                         "memory_used", number(stats.memory_used),
                         "memory_kept", number(stats.memory_kept),
                         "memory_peak", number(stats.memory_peak),
                         "memory_available", number_if(limited, stats.memory_available),
                         "weights_resident", number(stats.weights_resident),
                         "bytes_read", number(stats.bytes_read),
                         "bytes_spilled", number(stats.bytes_spilled),
                         "evictions", number(stats.evictions),
                         "swapped_out", number(stats.swapped_out),
                         "swapped_in", number(stats.swapped_in),
                         "dropped", number(stats.dropped),
                         "recomputed", number(stats.recomputed),
                         "runs", number(stats.runs),
                         "runs_active", number(stats.runs_active),
                         "runs_waiting", number(stats.runs_waiting),
                         "plans", number(stats.plans),
                         "threads", number(stats.threads));
    /* clang-format on */
}

static PyObject *describe_device(const void *runtime, size_t index) {
    const sl_device_info *device = sl_runtime_device((sl_runtime *)runtime, index);
    sl_memory_info memory = {0};
    sl_status_release(sl_runtime_device_memory((sl_runtime *)runtime, index, &memory));
    return Py_BuildValue("NNNNNN", decode_text(device->name), decode_text(device->description),
                         decode_text(device->kernels), number(device->memory), number(memory.used),
                         number(memory.peak));
}

static PyObject *runtime_devices(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_runtime *runtime = handle_enter(self);
    if (!runtime) {
        return NULL;
    }
    PyObject *devices = make_tuple(runtime, sl_runtime_device_count(runtime), describe_device);
    handle_leave(self);
    return devices;
}

static PyMethodDef methods[] = {
    {"load", runtime_load, METH_VARARGS, NULL},
    {"set_memory", runtime_set_memory, METH_O, NULL},
    {"stats", runtime_stats, METH_NOARGS, NULL},
    {"devices", runtime_devices, METH_NOARGS, NULL},
    {"cancel_runtime", handle_cancel_runtime, METH_NOARGS, NULL},
    {"close", handle_close, METH_NOARGS, NULL},
    {"is_closed", handle_is_closed, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)runtime_new},
    {Py_tp_dealloc, (void *)handle_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec runtime_spec = {
    .name = "sluice._native.Runtime",
    .basicsize = sizeof(handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = slots,
};
