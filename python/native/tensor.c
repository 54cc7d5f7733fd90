/* The type sluice._native.Tensor. Calls that never wait are made with the GIL held. */
#include "channel.h"

/* It is too late, and there is no need, once the channel has been closed. */
static void delete_handle(const channel *owner, sl_handle unwanted) {
    if (unwanted && !owner->handle.closed) {
        sl_status_release(sl_channel_delete(owner->handle.object, unwanted));
    }
}

PyObject *tensor_create(channel *owner, sl_handle made, sl_dtype dtype) {
    sl_tensor_info info = {.size = sizeof info, .dtype = dtype};
    if (dtype == SL_DTYPE_NONE) {
        sl_channel *entered = handle_enter((PyObject *)owner);
        if (!entered || !channel_leave(owner, sl_channel_describe(entered, made, &info))) {
            return NULL;
        }
    }
    tensor *self = (tensor *)PyType_GenericAlloc(owner->tensor_class, 0);
    if (!self) {
        delete_handle(owner, made);
        return NULL;
    }
    self->channel = (channel *)Py_NewRef((PyObject *)owner);
    self->handle = made;
    self->dtype = info.dtype;
    return (PyObject *)self;
}

static void tensor_dealloc(PyObject *object) {
    tensor *self = (tensor *)object;
    delete_handle(self->channel, self->handle);
    Py_XDECREF(self->shape);
    Py_DECREF((PyObject *)self->channel);
    free_instance(object);
}

sl_handle tensor_handle(const channel *owner, PyObject *object) {
    const tensor *given = (tensor *)object;
    const char *fault = !PyObject_TypeCheck(object, owner->state->tensor_type)
                            ? "an input is not a tensor"
                        : given->channel != owner ? "the tensor belongs to another channel"
                        : !given->handle          ? "the tensor has been deleted"
                                                  : NULL;
    if (fault) {
        raise_error(owner->state, SL_CODE_ARGUMENT, fault);
        return 0;
    }
    return given->handle;
}

static channel *channel_of(PyObject *self) {
    return ((tensor *)self)->channel;
}

sl_channel *tensor_enter(PyObject *self, sl_handle *own) {
    *own = tensor_handle(channel_of(self), self);
    return *own ? handle_enter((PyObject *)channel_of(self)) : NULL;
}

sl_channel *tensor_enter_when_made(PyObject *self, sl_handle *own) {
    sl_channel *entered = tensor_enter(self, own);
    if (entered && !channel_await(channel_of(self), *own)) {
        handle_leave((PyObject *)channel_of(self));
        return NULL;
    }
    return entered;
}

static PyObject *tensor_delete(PyObject *object, PyObject *unused) {
    (void)unused;
    tensor *self = (tensor *)object;
    sl_handle own = tensor_handle(self->channel, object);
    self->handle = 0;
    delete_handle(self->channel, own);
    return own ? Py_NewRef(Py_None) : NULL;
}

static PyObject *tensor_describe(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_handle own = 0;
    sl_channel *entered = tensor_enter(self, &own);
    if (!entered) {
        return NULL;
    }
    channel *owner = channel_of(self);
    sl_tensor_info info = {.size = sizeof info};
    sl_status status = sl_channel_describe(entered, own, &info);
    PyObject *description =
        status ? NULL
               : Py_BuildValue(
                     "Ni", decode_text(sl_runtime_device(owner->handle.runtime, info.device)->name),
                     (int)info.residence);
    channel_leave(owner, status);
    return description;
}

/* As tensor_enter_when_made, but waits only where the shape needs it. */
static sl_channel *enter_with_shape(PyObject *self, sl_handle *own) {
    sl_channel *entered = tensor_enter(self, own);
    sl_tensor_info info = {.size = sizeof info};
    if (!entered || !channel_leave(channel_of(self), sl_channel_describe(entered, *own, &info))) {
        return NULL;
    }
    return info.has_shape ? tensor_enter(self, own) : tensor_enter_when_made(self, own);
}

static PyObject *tensor_has_failed(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_handle own = 0;
    sl_channel *entered = enter_with_shape(self, &own);
    sl_tensor_info info = {.size = sizeof info};
    return entered && channel_leave(channel_of(self), sl_channel_describe(entered, own, &info))
               ? PyBool_FromLong(info.residence == SL_RESIDENCE_FAILED)
               : NULL;
}

/* An update in place never changes the shape. */
static PyObject *tensor_shape(PyObject *object, void *unused) {
    (void)unused;
    tensor *self = (tensor *)object;
    if (self->shape && self->handle) {
        return Py_NewRef(self->shape);
    }
    sl_handle own = 0;
    sl_channel *entered = enter_with_shape(object, &own);
    if (!entered) {
        return NULL;
    }
    sl_shape shape = {0};
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_channel_shape(entered, own, &shape);
    PyEval_RestoreThread(thread);
    if (!channel_leave(self->channel, status)) {
        return NULL;
    }
    PyObject *dims = shape_create(shape.dims, shape.rank);
    self->shape = self->shape ? self->shape : Py_XNewRef(dims);
    return dims;
}

static PyObject *tensor_get(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_handle own = 0;
    sl_channel *entered = tensor_enter_when_made(self, &own);
    if (!entered) {
        return NULL;
    }
    sl_value *value = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_channel_get(entered, own, &value);
    PyEval_RestoreThread(thread);
    channel *owner = channel_of(self);
    return channel_leave(owner, status) ? elements_create(owner->state, value) : NULL;
}

static PyObject *move(PyObject *self, sl_status (*command)(sl_channel *, sl_handle)) {
    sl_handle own = 0;
    sl_channel *entered = tensor_enter(self, &own);
    if (!entered) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = command(entered, own);
    PyEval_RestoreThread(thread);
    return channel_leave(channel_of(self), status) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *tensor_swap_out(PyObject *self, PyObject *unused) {
    (void)unused;
    return move(self, sl_channel_swap_out);
}

static PyObject *tensor_swap_in(PyObject *self, PyObject *unused) {
    (void)unused;
    return move(self, sl_channel_swap_in);
}

static PyObject *tensor_drop(PyObject *self, PyObject *unused) {
    (void)unused;
    sl_handle own = 0;
    sl_channel *entered = tensor_enter(self, &own);
    if (!entered) {
        return NULL;
    }
    bool dropped = false;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_channel_drop(entered, own, &dropped);
    PyEval_RestoreThread(thread);
    return channel_leave(channel_of(self), status) ? PyBool_FromLong(dropped) : NULL;
}

static PyObject *tensor_channel(PyObject *self, void *unused) {
    (void)unused;
    return Py_NewRef((PyObject *)channel_of(self));
}

static PyObject *tensor_dtype(PyObject *self, void *unused) {
    (void)unused;
    return PyLong_FromLong(((tensor *)self)->dtype);
}

static PyMethodDef methods[] = {
    {"swap_out", tensor_swap_out, METH_NOARGS,
     "Moves it down a level: from a device to the host, or from the host to the spill file."},
    {"swap_in", tensor_swap_in, METH_NOARGS, "Brings it back ahead of its next use."},
    {"drop", tensor_drop, METH_NOARGS,
     "Frees its memory; a use recomputes it. Returns False if it cannot be dropped."},
    {"delete", tensor_delete, METH_NOARGS, "Deletes it now. Any later use is an error."},
    {"_describe", tensor_describe, METH_NOARGS, NULL},
    {"_lend", tensor_lend, METH_VARARGS, NULL},
    {"_has_failed", tensor_has_failed, METH_NOARGS, NULL},
    {"_get", tensor_get, METH_NOARGS, NULL},
    {"_tracking", tensor_tracking, METH_NOARGS, NULL},
    {"_require_gradient", tensor_require_gradient, METH_O, NULL},
    {"_backward", tensor_backward, METH_VARARGS, NULL},
    {"_get_gradient", tensor_get_gradient, METH_NOARGS, NULL},
    {"_set_gradient", tensor_set_gradient, METH_O, NULL},
    {0},
};

static PyGetSetDef properties[] = {
    {"shape", tensor_shape, NULL, "Waits only if it depends on data.", NULL},
    {"channel", tensor_channel, NULL, "The channel that it is on.", NULL},
    {"_dtype", tensor_dtype, NULL, NULL, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)tensor_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {Py_nb_add, (void *)tensor_add},
    {Py_nb_subtract, (void *)tensor_subtract},
    {Py_nb_multiply, (void *)tensor_multiply},
    {Py_nb_true_divide, (void *)tensor_divide},
    {Py_nb_matrix_multiply, (void *)tensor_matmul},
    {Py_nb_inplace_add, (void *)tensor_add_in_place},
    {Py_nb_inplace_subtract, (void *)tensor_subtract_in_place},
    {Py_nb_inplace_multiply, (void *)tensor_multiply_in_place},
    {Py_nb_inplace_true_divide, (void *)tensor_divide_in_place},
    {0},
};

PyType_Spec tensor_spec = {
    .name = "sluice._native.Tensor",
    .basicsize = sizeof(tensor),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_BASETYPE |
             Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
