/* The module sluice._native: its state, its free functions, and errors and text. */
#include "native.h"

void free_instance(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF((PyObject *)type);
}

PyObject *decode_text(const char *text) {
    if (!text) {
        return Py_NewRef(Py_None);
    }
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

PyObject *make_tuple(const void *items, size_t count,
                     PyObject *(*convert)(const void *items, size_t index)) {
    PyObject *tuple = PyTuple_New((Py_ssize_t)count);
    for (size_t i = 0; tuple && i < count; i++) {
        PyObject *item = convert(items, i);
        if (!item || PyTuple_SetItem(tuple, (Py_ssize_t)i, item) < 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}

static PyObject *list_messages(sl_status status) {
    PyObject *messages = PyList_New(0);
    for (; messages && status; status = sl_status_next(status)) {
        PyObject *message = PyBytes_FromString(sl_status_message(status));
        if (!message || PyList_Append(messages, message) < 0) {
            Py_CLEAR(messages);
        }
        Py_XDECREF(message);
    }
    return messages;
}

void raise_errors(const module_state *state, sl_status status, PyObject *trace) {
    PyObject *error = PyObject_CallFunction(
        state->make_error, "iNiKO", (int)sl_status_code(status), list_messages(status),
        sl_status_errno(status), (unsigned long long)sl_status_minimum_bytes(status), trace);
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
        Py_DECREF(error);
    }
}

PyObject *raise_status(const module_state *state, sl_status status) {
    raise_errors(state, status, Py_None);
    sl_status_release(status);
    return NULL;
}

PyObject *raise_error(const module_state *state, sl_code code, const char *message) {
    return raise_status(state, sl_status_create(code, message));
}

static PyObject *version(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return decode_text(sl_version());
}

static PyObject *parse_size(PyObject *module, PyObject *arguments) {
    const char *text = NULL;
    if (!PyArg_ParseTuple(arguments, "y", &text)) {
        return NULL;
    }
    size_t bytes = 0;
    sl_status status = sl_size_parse(text, &bytes);
    return status ? raise_status(PyModule_GetState(module), status) : PyLong_FromSize_t(bytes);
}

static PyObject *dtype_name(PyObject *module, PyObject *arguments) {
    (void)module;
    int dtype = 0;
    if (!PyArg_ParseTuple(arguments, "i", &dtype)) {
        return NULL;
    }
    return decode_text(sl_dtype_name((sl_dtype)dtype));
}

static bool add_type(PyObject *module, PyType_Spec *spec, PyTypeObject **type) {
    *type = (PyTypeObject *)PyType_FromModuleAndSpec(module, spec, NULL);
    return *type && PyModule_AddType(module, *type) == 0;
}

static int module_exec(PyObject *module) {
    module_state *state = PyModule_GetState(module);
    PyObject *errors = PyImport_ImportModule("sluice._errors");
    if (!errors) {
        return -1;
    }
    state->make_error = PyObject_GetAttrString(errors, "make_error");
    state->users_file = state->make_error ? PyObject_GetAttrString(errors, "users_file") : NULL;
    Py_DECREF(errors);
    state->f_lasti = PyUnicode_InternFromString("f_lasti");
    state->f_back = PyUnicode_InternFromString("f_back");
    state->files = PyDict_New();
    bool ready = state->users_file && state->f_lasti && state->f_back && state->files &&
                 PyModule_AddFunctions(module, callback_functions) == 0 &&
                 add_type(module, &runtime_spec, &state->runtime_type) &&
                 add_type(module, &model_spec, &state->model_type) &&
                 add_type(module, &submission_spec, &state->submission_type) &&
                 add_type(module, &elements_spec, &state->elements_type) &&
                 add_type(module, &channel_spec, &state->channel_type) &&
                 add_type(module, &tensor_spec, &state->tensor_type);
    return ready ? 0 : -1;
}

static int module_traverse(PyObject *module, visitproc visit, void *arg) {
    module_state *state = PyModule_GetState(module);
    Py_VISIT(state->runtime_type);
    Py_VISIT(state->model_type);
    Py_VISIT(state->submission_type);
    Py_VISIT(state->elements_type);
    Py_VISIT(state->channel_type);
    Py_VISIT(state->tensor_type);
    Py_VISIT(state->make_error);
    Py_VISIT(state->users_file);
    return 0;
}

static int module_clear(PyObject *module) {
    module_state *state = PyModule_GetState(module);
    Py_CLEAR(state->runtime_type);
    Py_CLEAR(state->model_type);
    Py_CLEAR(state->submission_type);
    Py_CLEAR(state->elements_type);
    Py_CLEAR(state->channel_type);
    Py_CLEAR(state->tensor_type);
    Py_CLEAR(state->make_error);
    Py_CLEAR(state->users_file);
    Py_CLEAR(state->f_lasti);
    Py_CLEAR(state->f_back);
    Py_CLEAR(state->files);
    for (size_t i = 0; i < SITE_COUNT; i++) {
        Py_CLEAR(state->sites[i].code);
    }
    return 0;
}

static void module_free(void *module) {
    (void)module_clear(module);
}

static PyMethodDef functions[] = {
    {"version", version, METH_NOARGS, NULL},
    {"record_gradients", record_gradients, METH_O, NULL},
    {"parse_size", parse_size, METH_VARARGS, NULL},
    {"dtype_name", dtype_name, METH_VARARGS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, (void *)module_exec},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "sluice._native",
    .m_doc = "The C API, as the sluice package needs it. _native.pyi describes it.",
    .m_size = sizeof(module_state),
    .m_methods = functions,
    .m_slots = slots,
    .m_traverse = module_traverse,
    .m_clear = module_clear,
    .m_free = module_free,
};

PyMODINIT_FUNC PyInit__native(void);

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
