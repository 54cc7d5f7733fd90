/* A tensor's methods for gradients, and the switch for recording them. */
#include "channel.h"

static channel *channel_of(PyObject *self) {
    return ((tensor *)self)->channel;
}

static PyObject *finish(PyObject *self, sl_status status) {
    return channel_leave(channel_of(self), status) ? Py_NewRef(Py_None) : NULL;
}

/* Enters the channel with the handle of a second tensor, or 0 for None. */
static sl_channel *enter_with(PyObject *self, sl_handle *own, PyObject *object, sl_handle *other) {
    *other = object == Py_None ? 0 : tensor_handle(channel_of(self), object);
    return *other || object == Py_None ? tensor_enter(self, own) : NULL;
}

PyObject *tensor_tracking(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_handle own = 0;
    sl_channel *entered = tensor_enter(self, &own);
    sl_tensor_info info = {.size = sizeof info};
    if (!entered || !channel_leave(channel_of(self), sl_channel_describe(entered, own, &info))) {
        return NULL;
    }
    return Py_BuildValue("NN", PyBool_FromLong(info.is_tracked),
                         PyBool_FromLong(info.is_parameter));
}

PyObject *tensor_require_gradient(PyObject *self, PyObject *required) {
    sl_handle own = 0;
    sl_channel *entered = tensor_enter(self, &own);
    if (!entered) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_gradient_require(entered, own, required == Py_True);
    PyEval_RestoreThread(thread);
    return finish(self, status);
}

PyObject *tensor_backward(PyObject *self, PyObject *arguments) {
    sl_backward_options options = {.size = sizeof options};
    PyObject *gradient = NULL;
    int retain_graph = 0;
    sl_handle own = 0;
    sl_channel *entered = PyArg_ParseTuple(arguments, "Op", &gradient, &retain_graph)
                              ? enter_with(self, &own, gradient, &options.gradient)
                              : NULL;
    if (!entered) {
        return NULL;
    }
    options.retain_graph = retain_graph;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_gradient_backward(entered, own, &options);
    PyEval_RestoreThread(thread);
    return finish(self, status);
}

PyObject *tensor_get_gradient(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_handle own = 0;
    sl_handle gradient = 0;
    sl_channel *entered = tensor_enter(self, &own);
    if (!entered) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_gradient_get(entered, own, &gradient);
    PyEval_RestoreThread(thread);
    if (!channel_leave(channel_of(self), status)) {
        return NULL;
    }
    return gradient ? tensor_create(channel_of(self), gradient, SL_DTYPE_NONE) : Py_NewRef(Py_None);
}

PyObject *tensor_set_gradient(PyObject *self, PyObject *object) {
    sl_handle own = 0;
    sl_handle gradient = 0;
    sl_channel *entered = enter_with(self, &own, object, &gradient);
    if (!entered) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_gradient_set(entered, own, gradient);
    PyEval_RestoreThread(thread);
    return finish(self, status);
}

PyObject *record_gradients(PyObject *module, PyObject *records) {
    (void)module;
    return PyBool_FromLong(sl_gradient_record(records == Py_True));
}
