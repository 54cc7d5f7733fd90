/* The type sluice._native.Model. */
#include "native.h"

#include <stdatomic.h>

static void release_model(void *model) {
    sl_model_release(model);
}

PyObject *model_create(const module_state *state, sl_runtime *runtime, sl_model *model,
                       PyObject *bytes) {
    return handle_create(state->model_type, runtime, model, release_model, bytes);
}

static PyObject *describe_dimension(const void *items, size_t axis) {
    const sl_port *port = items;
    if (port->dims[axis] >= 0) {
        return PyLong_FromLongLong(port->dims[axis]);
    }
    return decode_text(port->dim_names ? port->dim_names[axis] : NULL);
}

static PyObject *describe_port(const void *items, size_t index) {
    const sl_port *port = (const sl_port *)items + index;
    PyObject *shape = port->rank < 0 ? Py_NewRef(Py_None)
                                     : make_tuple(port, (size_t)port->rank, describe_dimension);
    return Py_BuildValue("NiNii", decode_text(port->name), (int)port->dtype, shape, (int)port->kind,
                         (int)port->optional);
}

PyObject *describe_ports(const sl_port *ports, size_t count) {
    return make_tuple(ports, count, describe_port);
}

static PyObject *describe_property(const void *items, size_t index) {
    const sl_property *property = (const sl_property *)items + index;
    return Py_BuildValue("NN", decode_text(property->key), decode_text(property->value));
}

static PyObject *model_describe(PyObject *self, PyObject *unused) {
    (void)unused;
    const sl_model *model = handle_enter(self);
    if (!model) {
        return NULL;
    }
    const sl_model_info *info = sl_model_describe(model);
    PyObject *description = Py_BuildValue(
        "NNNN(NNNNNNL)", make_tuple(info->inputs, info->input_count, describe_port),
        make_tuple(info->outputs, info->output_count, describe_port),
        make_tuple(info->overridable, info->overridable_count, describe_port),
        make_tuple(info->metadata, info->metadata_count, describe_property),
        decode_text(info->producer_name), decode_text(info->producer_version),
        decode_text(info->domain), decode_text(info->description), decode_text(info->graph_name),
        decode_text(info->graph_description), (long long)info->version);
    handle_leave(self);
    return description;
}

/* What may end a blocking run early. */
typedef struct interruptions {
    const atomic_char *stop; /* which any thread may set; or NULL */
    bool handles_signals;
    signal_watch signals;
} interruptions;

static bool is_interrupted(void *context) {
    interruptions *self = context;
    return (self->stop && atomic_load(self->stop)) ||
           (self->handles_signals && signals_raise(&self->signals));
}

static PyObject *run_and_finish(const module_state *state, sl_model *model, request *run,
                                interruptions *watch) {
    sl_run_options options = run->options;
    options.interrupted = watch->stop || watch->handles_signals ? is_interrupted : NULL;
    options.interrupted_context = watch;
    watch->signals.thread = PyEval_SaveThread();
    sl_status status = sl_model_run(model, run->inputs, run->input_count, run->outputs, &options);
    PyEval_RestoreThread(watch->signals.thread);
    PyObject *results = watch->signals.raised ? NULL : request_finish(state, run, status);
    sl_status_release(status);
    return results;
}

static PyObject *model_run(PyObject *self, PyObject *arguments) {
    PyObject *description = NULL;
    int warm = 0;
    int handles_signals = 0;
    Py_buffer stop = {0};
    if (!PyArg_ParseTuple(arguments, "Opp|y*", &description, &warm, &handles_signals, &stop)) {
        return NULL;
    }
    PyObject *results = NULL;
    sl_model *model = handle_enter(self);
    if (model) {
        request run = {.options.warm = warm};
        interruptions watch = {.stop = stop.len > 0 ? stop.buf : NULL,
                               .handles_signals = handles_signals};
        if (request_open(&run, self, description)) {
            results = run_and_finish(state_of(self), model, &run, &watch);
        }
        request_close(&run);
        handle_leave(self);
    }
    PyBuffer_Release(&stop);
    return results;
}

static PyObject *model_submit(PyObject *self, PyObject *arguments) {
    PyObject *description = NULL;
    PyObject *on_end = NULL;
    if (!PyArg_ParseTuple(arguments, "OO", &description, &on_end) || !handle_enter(self)) {
        return NULL;
    }
    PyObject *submission = submission_create(self, description, on_end);
    handle_leave(self);
    return submission;
}

static PyObject *describe_stretch(const void *stretches, size_t index) {
    const sl_stretch *stretch = (const sl_stretch *)stretches + index;
    return Py_BuildValue("NnNN", decode_text(stretch->device_name), (Py_ssize_t)stretch->node_count,
                         decode_text(stretch->first_node), decode_text(stretch->last_node));
}

/* Asks again for as long as there are more than it has made room for. */
static PyObject *list_stretches(const module_state *state, sl_model *model, const request *run) {
    sl_split split = {.stretch_count = 16};
    sl_status status = SL_OK;
    while (!status && split.stretch_count > split.capacity) {
        PyMem_Free(split.stretches);
        split.capacity = split.stretch_count;
        split.stretches = PyMem_Malloc(split.capacity * sizeof *split.stretches);
        if (!split.stretches) {
            return PyErr_NoMemory();
        }
        PyThreadState *thread = PyEval_SaveThread();
        status = sl_model_split(model, run->inputs, run->input_count, &split);
        PyEval_RestoreThread(thread);
    }
    PyObject *stretches = status
                              ? raise_status(state, status)
                              : make_tuple(split.stretches, split.stretch_count, describe_stretch);
    PyMem_Free(split.stretches);
    return stretches;
}

static PyObject *model_split(PyObject *self, PyObject *description) {
    sl_model *model = handle_enter(self);
    if (!model) {
        return NULL;
    }
    request run = {0};
    PyObject *stretches =
        request_open(&run, self, description) ? list_stretches(state_of(self), model, &run) : NULL;
    request_close(&run);
    handle_leave(self);
    return stretches;
}

static PyObject *model_trim(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_model *model = handle_enter(self);
    if (!model) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_model_trim(model);
    PyEval_RestoreThread(thread);
    handle_leave(self);
    return Py_NewRef(Py_None);
}

static PyMethodDef methods[] = {
    {"describe", model_describe, METH_NOARGS, NULL},
    {"run", model_run, METH_VARARGS, NULL},
    {"submit", model_submit, METH_VARARGS, NULL},
    {"split", model_split, METH_O, NULL},
    {"trim", model_trim, METH_NOARGS, NULL},
    {"close", handle_close, METH_NOARGS, NULL},
    {"is_closed", handle_is_closed, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)handle_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec model_spec = {
    .name = "sluice._native.Model",
    .basicsize = sizeof(handle),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
