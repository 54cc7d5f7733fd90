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
        sl_dtype_bytes((sl_dtype)dtype) == (size_t)buffer->itemsize
            ? sl_value_wrap((sl_dtype)dtype, buffer->ndim, dims, strides, buffer->buf, &held->value)
            : sl_status_create(SL_CODE_ARGUMENT, "an array's item size is not that of its type");
    if (status) {
        PyBuffer_Release(buffer);
        raise_status(state, status);
        return false;
    }
    return true;
}

static void release_buffers(Py_buffer *buffers, size_t count) {
    for (size_t i = 0; i < count; i++) {
        PyBuffer_Release(&buffers[i]);
    }
    PyMem_Free(buffers);
}

bool operand_hold_sequence(const module_state *state, PyObject *arrays, int dtype, operand *held) {
    size_t count = (size_t)PyTuple_Size(arrays);
    Py_buffer *buffers = PyMem_Calloc(count + 1, sizeof(Py_buffer) + sizeof(sl_value *));
    if (!buffers) {
        PyErr_NoMemory();
        return false;
    }
    sl_value **items = (sl_value **)(buffers + count);
    size_t done = 0;
    for (operand item = {0}; done < count; done++) {
        if (!operand_hold(state, PyTuple_GetItem(arrays, (Py_ssize_t)done), dtype, false, &item)) {
            break;
        }
        buffers[done] = item.buffer;
        items[done] = item.value;
    }
    sl_status status = done == count
                           ? sl_value_create_sequence((sl_dtype)dtype, items, count, &held->value)
                           : SL_OK;
    if (held->value) {
        held->item_buffers = buffers;
        return true;
    }
    for (size_t i = 0; i < done; i++) {
        sl_value_release(items[i]);
    }
    release_buffers(buffers, done);
    if (status) {
        raise_status(state, status);
    }
    return false;
}

void operand_release(operand *held) {
    sl_value *value = held->value;
    held->value = NULL;
    if (value && held->item_buffers) {
        release_buffers(held->item_buffers, sl_value_count(value));
    } else if (value) {
        PyBuffer_Release(&held->buffer);
    }
    sl_value_release(value);
}

/* Owns an output, and lends its bytes to the ndarray whose base it is. */
typedef struct elements {
    PyObject ob_base;
    sl_value *value;
    PyObject *sequence; /* if not NULL, the Elements that owns the value instead, as an item */
} elements;

static PyObject *dimension(const void *dims, size_t axis) {
    return PyLong_FromLongLong(((const int64_t *)dims)[axis]);
}

PyObject *shape_create(const int64_t *dims, int rank) {
    return make_tuple(dims, (size_t)rank, dimension);
}

static elements *wrap(const module_state *state, sl_value *value, PyObject *sequence) {
    elements *self = (elements *)PyType_GenericAlloc(state->elements_type, 0);
    if (self) {
        self->value = value;
        self->sequence = Py_XNewRef(sequence);
    } else if (!sequence) {
        sl_value_release(value);
    }
    return self;
}

/* Takes over `self`, which may be NULL. */
static PyObject *describe_tensor(elements *self) {
    if (!self) {
        return NULL;
    }
    PyObject *shape = shape_create(sl_value_dims(self->value), sl_value_rank(self->value));
    return Py_BuildValue("NiN", shape, (int)sl_value_dtype(self->value), self);
}

PyObject *elements_create(const module_state *state, sl_value *value) {
    sl_kind kind = sl_value_kind(value);
    elements *self = wrap(state, value, NULL);
    if (!self || kind == SL_KIND_TENSOR) {
        return describe_tensor(self);
    }
    PyObject *items = kind == SL_KIND_SEQUENCE ? PyList_New(0) : PyTuple_New(0);
    for (size_t i = 0; items && sl_value_item(value, i); i++) {
        PyObject *item =
            describe_tensor(wrap(state, (sl_value *)sl_value_item(value, i), &self->ob_base));
        if (!item || PyList_Append(items, item) < 0) {
            Py_CLEAR(items);
        }
        Py_XDECREF(item);
    }
    Py_DECREF(self);
    return items;
}

static int elements_get_buffer(PyObject *self, Py_buffer *buffer, int flags) {
    const sl_value *value = ((elements *)self)->value;
    size_t bytes = sl_value_count(value) * sl_dtype_bytes(sl_value_dtype(value));
    return PyBuffer_FillInfo(buffer, self, sl_value_data(value), (Py_ssize_t)bytes, 0, flags);
}

static void elements_dealloc(PyObject *self) {
    elements *owner = (elements *)self;
    sl_value_release(owner->sequence ? NULL : owner->value);
    Py_XDECREF(owner->sequence);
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
