/* The type sluice._native.Model. */
#include "native.h"

static void release_model(void *model) {
    sl_model_release(model);
}

PyObject *model_create(const module_state *state, sl_model *model, PyObject *bytes) {
    return handle_create(state->model_type, model, release_model, bytes);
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
    return Py_BuildValue("NiN", decode_text(port->name), (int)port->dtype, shape);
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
    PyObject *description =
        Py_BuildValue("NNN", make_tuple(info->inputs, info->input_count, describe_port),
                      make_tuple(info->outputs, info->output_count, describe_port),
                      make_tuple(info->metadata, info->metadata_count, describe_property));
    handle_leave(self);
    return description;
}

/* What the library is given for one run. The three arrays are one allocation. */
typedef struct request {
    size_t input_count, output_count;
    operand *operands; /* the inputs, then the outputs; an output that the run makes holds none */
    sl_input *inputs;  /* names are borrowed from the caller's tuple */
    sl_value **outputs;
} request;

static bool request_allocate(request *run, size_t input_count, size_t output_count) {
    size_t operand_count = input_count + output_count;
    operand *operands = PyMem_Calloc(operand_count, sizeof(operand) + sizeof(sl_input));
    if (!operands) {
        PyErr_NoMemory();
        return false;
    }
    sl_input *inputs = (sl_input *)(operands + operand_count);
    *run = (request){.input_count = input_count,
                     .output_count = output_count,
                     .operands = operands,
                     .inputs = inputs,
                     .outputs = (sl_value **)(inputs + input_count)};
    return true;
}

static void request_release(request *run) {
    for (size_t i = 0; i < run->output_count; i++) {
        if (!run->operands[run->input_count + i].value) {
            sl_value_release(run->outputs[i]);
        }
    }
    for (size_t i = 0; i < run->input_count + run->output_count; i++) {
        operand_release(&run->operands[i]);
    }
    PyMem_Free(run->operands);
}

static bool hold_inputs(const module_state *state, request *run, PyObject *inputs) {
    for (size_t i = 0; i < run->input_count; i++) {
        PyObject *array = NULL;
        int dtype = 0;
        if (!PyArg_ParseTuple(PyTuple_GetItem(inputs, (Py_ssize_t)i), "yOi", &run->inputs[i].name,
                              &array, &dtype) ||
            !operand_hold(state, array, dtype, false, &run->operands[i])) {
            return false;
        }
        run->inputs[i].value = run->operands[i].value;
    }
    return true;
}

static bool hold_outputs(const module_state *state, request *run, PyObject *outputs) {
    for (size_t i = 0; outputs != Py_None && i < run->output_count; i++) {
        PyObject *item = PyTuple_GetItem(outputs, (Py_ssize_t)i);
        if (item == Py_None) {
            continue;
        }
        operand *held = &run->operands[run->input_count + i];
        PyObject *array = NULL;
        int dtype = 0;
        if (!item || !PyArg_ParseTuple(item, "Oi", &array, &dtype) ||
            !operand_hold(state, array, dtype, true, held)) {
            return false;
        }
        run->outputs[i] = held->value;
    }
    return true;
}

static PyObject *take_results(const module_state *state, request *run) {
    PyObject *results = PyTuple_New((Py_ssize_t)run->output_count);
    for (size_t i = 0; results && i < run->output_count; i++) {
        bool given = run->operands[run->input_count + i].value != NULL;
        PyObject *result = given ? Py_NewRef(Py_None) : elements_create(state, run->outputs[i]);
        run->outputs[i] = NULL;
        if (!result || PyTuple_SetItem(results, (Py_ssize_t)i, result) < 0) {
            Py_CLEAR(results);
        }
    }
    return results;
}

static PyObject *run_entered(const module_state *state, sl_model *model, PyObject *inputs,
                             PyObject *outputs, const sl_run_options *options) {
    request run;
    if (!request_allocate(&run, (size_t)PyTuple_Size(inputs),
                          sl_model_describe(model)->output_count)) {
        return NULL;
    }
    PyObject *results = NULL;
    if (hold_inputs(state, &run, inputs) && hold_outputs(state, &run, outputs)) {
        PyThreadState *thread = PyEval_SaveThread();
        sl_status status = sl_model_run(model, run.inputs, run.input_count, run.outputs, options);
        PyEval_RestoreThread(thread);
        results = status ? raise_status(state, status) : take_results(state, &run);
    }
    request_release(&run);
    return results;
}

static PyObject *model_run(PyObject *self, PyObject *arguments) {
    PyObject *inputs = NULL;
    PyObject *outputs = NULL;
    int warm = 0;
    if (!PyArg_ParseTuple(arguments, "O!Op", &PyTuple_Type, &inputs, &outputs, &warm)) {
        return NULL;
    }
    sl_model *model = handle_enter(self);
    if (!model) {
        return NULL;
    }
    sl_run_options options = {.size = sizeof options, .warm = warm};
    PyObject *results = run_entered(state_of(self), model, inputs, outputs, &options);
    handle_leave(self);
    return results;
}

static PyMethodDef methods[] = {
    {"describe", model_describe, METH_NOARGS, NULL},
    {"run", model_run, METH_VARARGS, NULL},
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
