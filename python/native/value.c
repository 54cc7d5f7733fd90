/* Arrays as values and values as buffers, with no copy in either direction. */
#include "native.h"

bool operand_hold(const module_state *state, PyObject *array, int dtype, bool writable,
                  operand *held) {
    /* The type comes as a number because the buffer protocol has no format for bfloat16. */
    Py_buffer *buffer = &held->buffer;
    if (PyObject_GetBuffer(array, buffer, writable ? PyBUF_STRIDED : PyBUF_STRIDED_RO) < 0) {
        return false;
    }
    int64_t dims[PyBUF_MAX_NDIM];
    int64_t strides[PyBUF_MAX_NDIM];
    for (int axis = 0; axis < buffer->ndim; axis++) {
        dims[axis] = buffer->shape[axis];
        strides[axis] = buffer->strides[axis];
    }
    sl_status status =
        sl_dtype_bits((sl_dtype)dtype) == 8 * (size_t)buffer->itemsize
            ? sl_value_wrap((sl_dtype)dtype, buffer->ndim, dims, strides, buffer->buf, &held->value)
            : sl_status_create(SL_CODE_ARGUMENT, "an array's item size is not that of its type");
    if (status) {
        PyBuffer_Release(buffer);
        raise_status(state, status);
        return false;
    }
    return true;
}

void operand_release(operand *held) {
    if (held->value) {
        sl_value_release(held->value);
        held->value = NULL;
        PyBuffer_Release(&held->buffer);
    }
}

/* Owns an output, and lends its bytes to the ndarray whose base it is. */
typedef struct elements {
    PyObject ob_base;
    sl_value *value;
} elements;

static PyObject *dimension(const void *dims, size_t axis) {
    return PyLong_FromLongLong(((const int64_t *)dims)[axis]);
}

PyObject *shape_create(const int64_t *dims, int rank) {
    return make_tuple(dims, (size_t)rank, dimension);
}

PyObject *elements_create(const module_state *state, sl_value *value) {
    if (sl_value_kind(value) != SL_KIND_TENSOR) {
        sl_value_release(value);
        return raise_error(state, SL_CODE_UNSUPPORTED, "only tensors can be returned to Python");
    }
    elements *self = (elements *)PyType_GenericAlloc(state->elements_type, 0);
    if (!self) {
        sl_value_release(value);
        return NULL;
    }
    self->value = value;
    PyObject *shape = shape_create(sl_value_dims(value), sl_value_rank(value));
    return Py_BuildValue("NiN", shape, (int)sl_value_dtype(value), self);
}

static int elements_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    const sl_value *value = ((elements *)self)->value;
    size_t bytes = sl_value_count(value) * sl_dtype_bits(sl_value_dtype(value)) / 8;
    return PyBuffer_FillInfo(buffer, self, sl_value_data(value), (Py_ssize_t)bytes, 0, flags);
}

static void elements_dealloc(PyObject *self) {
    sl_value_release(((elements *)self)->value);
    free_instance(self);
}

static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)elements_dealloc},
    {Py_bf_getbuffer, (void *)elements_get_buffer},
    {0},
};

PyType_Spec elements_spec = {
    .name = "sluice._native.Elements",
    .basicsize = sizeof(elements),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
