/* The type sluice._native.Channel. */
#include "channel.h"

/* Seconds between looks at Python's signals. */
#define SIGNAL_INTERVAL 0.05

/* An exit does not wait for what is queued: the library's own teardown cancels it. */
static void release_channel(void *object) {
    if (!interpreter_is_exiting()) {
        sl_channel_release(object);
    }
}

static sl_status open_channel(sl_runtime *runtime, sl_channel_options *options, sl_trace **trace,
                              sl_channel **made) {
    sl_status status = trace ? sl_trace_create(runtime, NULL, trace) : SL_OK;
    if (!status) {
        options->observer = trace ? sl_trace_observer(*trace) : NULL;
        status = sl_channel_create(runtime, options, made);
    }
    if (status && trace) {
        sl_trace_release(*trace);
        *trace = NULL;
    }
    return status;
}

static PyObject *channel_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    module_state *state = state_of_type(type);
    sl_channel_options options = {.size = sizeof options};
    PyObject *owner = NULL;
    PyObject *tensor_class = NULL;
    unsigned long long seed = 0;
    Py_ssize_t max_commands = 0;
    Py_ssize_t max_bytes = 0;
    int traced = 0;
    if (!PyArg_ParseTuple(arguments, "O!O!yyKnnp", state->runtime_type, &owner, &PyType_Type,
                          &tensor_class, &options.name, &options.device, &seed, &max_commands,
                          &max_bytes, &traced)) {
        return NULL;
    }
    options.name = text_or_null(options.name);
    options.device = text_or_null(options.device);
    options.seed = seed;
    options.max_commands = (size_t)max_commands;
    options.max_bytes = (size_t)max_bytes;

    channel *self = (channel *)PyType_GenericAlloc(type, 0);
    sl_runtime *runtime = self ? handle_enter(owner) : NULL;
    if (!runtime) {
        Py_XDECREF((PyObject *)self);
        return NULL;
    }
    sl_channel *made = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = open_channel(runtime, &options, traced ? &self->trace : NULL, &made);
    PyEval_RestoreThread(thread);
    handle_leave(owner);
    self->handle.runtime = runtime;
    self->handle.object = made;
    self->handle.release = release_channel;
    self->state = state;
    self->tensor_class = (PyTypeObject *)Py_NewRef(tensor_class);
    if (status) {
        Py_DECREF((PyObject *)self);
        return raise_status(state, status);
    }
    return (PyObject *)self;
}

bool channel_leave(channel *self, sl_status status) {
    handle_leave((PyObject *)self);
    if (status) {
        raise_status(self->state, status);
    }
    return !status;
}

bool channel_await(channel *self, sl_handle awaited) {
    for (;;) {
        PyThreadState *thread = PyEval_SaveThread();
        sl_status status = sl_channel_wait(self->handle.object, awaited, SIGNAL_INTERVAL);
        PyEval_RestoreThread(thread);
        bool is_busy = sl_status_code(status) == SL_CODE_BUSY;
        sl_status_release(status);
        if (!is_busy || PyErr_CheckSignals() < 0) {
            return !is_busy;
        }
    }
}

sl_channel *channel_enter_when_idle(channel *self) {
    sl_channel *entered = handle_enter((PyObject *)self);
    if (entered && !channel_await(self, 0)) {
        handle_leave((PyObject *)self);
        return NULL;
    }
    return entered;
}

/* Calls `finish` once the commands so far have ended. */
static PyObject *await_all(PyObject *self, sl_status (*finish)(sl_channel *)) {
    sl_channel *entered = channel_enter_when_idle((channel *)self);
    if (!entered) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = finish(entered);
    PyEval_RestoreThread(thread);
    return channel_leave((channel *)self, status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *channel_sync(PyObject *self, PyObject *unused) {
    (void)unused;
    return await_all(self, sl_channel_sync);
}

/* Closing fails on a thread that must not wait, and the worker then goes on. */
static bool has_ended(const channel *self) {
    sl_channel_settings settings = {.size = sizeof settings};
    sl_status status = sl_channel_get_settings(self->handle.object, &settings);
    sl_status_release(status);
    return status != SL_OK;
}

static void release_trace(channel *self) {
    sl_trace *trace = self->trace;
    self->trace = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sl_trace_release(trace);
    PyEval_RestoreThread(thread);
}

static PyObject *channel_close(PyObject *object, PyObject *unused) {
    channel *self = (channel *)object;
    if (self->handle.closed) {
        return Py_NewRef(Py_None);
    }
    PyObject *result = await_all(object, sl_channel_close);
    if (!self->handle.closed && has_ended(self)) {
        self->last_trace = trace_text(self->trace);
        Py_DECREF(handle_close(object, unused));
        release_trace(self);
        if (!self->last_trace) {
            Py_CLEAR(result);
        }
    }
    return result;
}

/* A trace that the worker may still write to is never freed. */
static void channel_dealloc(PyObject *object) {
    channel *self = (channel *)object;
    if (self->trace && !interpreter_is_exiting()) {
        PyThreadState *thread = PyEval_SaveThread();
        sl_status_release(sl_channel_close(self->handle.object));
        PyEval_RestoreThread(thread);
        if (has_ended(self)) {
            release_trace(self);
        }
    }
    Py_XDECREF(self->last_trace);
    Py_XDECREF((PyObject *)self->tensor_class);
    handle_dealloc(object);
}

static PyObject *channel_trace(PyObject *object, PyObject *unused) {
    (void)unused;
    const channel *self = (channel *)object;
    return self->last_trace ? Py_NewRef(self->last_trace) : trace_text(self->trace);
}

static PyObject *channel_get_settings(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_channel_settings settings = {.size = sizeof settings};
    sl_channel *entered = handle_enter(self);
    if (!entered || !channel_leave((channel *)self, sl_channel_get_settings(entered, &settings))) {
        return NULL;
    }
    return Py_BuildValue("iNNI", settings.async_level, PyBool_FromLong(settings.swap_enabled),
                         PyBool_FromLong(settings.drop_enabled), settings.max_recomputes);
}

/* The GIL is held throughout, so that two threads can each change one. */
static PyObject *channel_change_setting(PyObject *self, PyObject *arguments) {
    int index = 0;
    int value = 0;
    sl_channel *entered =
        PyArg_ParseTuple(arguments, "ii", &index, &value) ? handle_enter(self) : NULL;
    if (!entered) {
        return NULL;
    }
    sl_channel_settings settings = {.size = sizeof settings};
    sl_status status = sl_channel_get_settings(entered, &settings);
    switch (index) {
    case 0: settings.async_level = value; break;
    case 1: settings.swap_enabled = value; break;
    case 2: settings.drop_enabled = value; break;
    default: settings.max_recomputes = (unsigned)value; break;
    }
    status = status ? status : sl_channel_set_settings(entered, &settings);
    return channel_leave((channel *)self, status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *channel_put(PyObject *object, PyObject *arguments) {
    channel *self = (channel *)object;
    sl_put_options options = {.size = sizeof options};
    PyObject *array = NULL;
    int dtype = 0;
    int shared = 0;
    operand held = {0};
    if (!PyArg_ParseTuple(arguments, "Oiyp", &array, &dtype, &options.device, &shared) ||
        !operand_hold(self->state, array, dtype, false, &held)) {
        return NULL;
    }
    options.device = text_or_null(options.device);
    options.unshared = !shared;
    sl_handle made = 0;
    sl_channel *entered = handle_enter(object);
    if (entered) {
        PyThreadState *thread = PyEval_SaveThread();
        sl_status status = sl_channel_put(entered, held.value, &options, &made);
        PyEval_RestoreThread(thread);
        channel_leave(self, status);
    }
    operand_release(&held);
    return made ? tensor_create(self, made, (sl_dtype)dtype) : NULL;
}

static PyMethodDef methods[] = {
    {"_put", channel_put, METH_VARARGS, NULL},
    {"_wrap", channel_wrap, METH_O, NULL},
    {"_apply", channel_apply, METH_VARARGS, NULL},
    {"_load_module", channel_load_module, METH_VARARGS, NULL},
    {"_run_module", channel_run_module, METH_VARARGS, NULL},
    {"_save_module", channel_save_module, METH_VARARGS, NULL},
    {"_write_tensors", channel_write_tensors, METH_VARARGS, NULL},
    {"_read_tensors", channel_read_tensors, METH_VARARGS, NULL},
    {"_get_random", channel_get_random, METH_NOARGS, NULL},
    {"_set_random", channel_set_random, METH_VARARGS, NULL},
    {"_sync", channel_sync, METH_NOARGS, NULL},
    {"_cancel_runtime", handle_cancel_runtime, METH_NOARGS, NULL},
    {"_close", channel_close, METH_NOARGS, NULL},
    {"_is_closed", handle_is_closed, METH_NOARGS, NULL},
    {"_trace", channel_trace, METH_NOARGS, NULL},
    {"_get_settings", channel_get_settings, METH_NOARGS, NULL},
    {"_change_setting", channel_change_setting, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_new, (void *)channel_new},
    {Py_tp_dealloc, (void *)channel_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec channel_spec = {
    .name = "sluice._native.Channel",
    .basicsize = sizeof(channel),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_BASETYPE,
    .slots = slots,
};
