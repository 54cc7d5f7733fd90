/* A tensor's commonest arithmetic, with no Python code on the way: where the other operand is a
 * tensor of the same type, or a Python number that fits it. Tensor._operate does the rest. */
#include "channel.h"

#define TYPE(dtype) (UINT32_C(1) << (dtype))
#define FLOATS (TYPE(SL_FLOAT16) | TYPE(SL_BFLOAT16) | TYPE(SL_FLOAT32) | TYPE(SL_FLOAT64))
#define NUMBERS (~TYPE(SL_BOOL))

typedef struct operation {
    const char *name; /* NumPy's */
    const char *type; /* the operator */
    uint32_t dtypes;  /* for which the two mean the same */
} operation;

static const operation add = {"add", "Add", NUMBERS};
static const operation subtract = {"subtract", "Sub", NUMBERS};
static const operation multiply = {"multiply", "Mul", NUMBERS};
static const operation divide = {"divide", "Div", FLOATS};
static const operation matmul = {"matmul", "MatMul", TYPE(SL_FLOAT32)};

typedef union scalar {
    float float32;
    double float64;
    int32_t int32;
    int64_t int64;
} scalar;

typedef struct operands {
    tensor *own;
    size_t other;         /* the index of the operand that is not `own` */
    sl_handle handles[2]; /* 0 for a number */
    scalar number;
} operands;

/* Subclasses are left out, because NumPy's float64 is one and has a type of its own. */
static bool read_number(PyObject *object, sl_dtype dtype, scalar *number) {
    bool is_integer = PyLong_CheckExact(object);
    int overflow = 0;
    int64_t integer = is_integer ? PyLong_AsLongLongAndOverflow(object, &overflow) : 0;
    if (is_integer ? overflow : !PyFloat_CheckExact(object)) {
        return false;
    }
    double real = is_integer ? (double)integer : PyFloat_AsDouble(object);
    switch (dtype) {
    case SL_FLOAT32: number->float32 = (float)real; return true;
    case SL_FLOAT64: number->float64 = real; return true;
    case SL_INT32: number->int32 = (int32_t)integer; return is_integer && number->int32 == integer;
    case SL_INT64: number->int64 = integer; return is_integer;
    default: return false;
    }
}

/* Only shapes that have been asked for are known here, which Tensor._operate sees to. */
static bool keeps_shape(const tensor *target, const tensor *other) {
    return target->shape && other->shape &&
           PyObject_RichCompareBool(target->shape, other->shape, Py_EQ) == 1;
}

static bool read_other(operands *self, PyObject *object, bool in_place) {
    const tensor *own = self->own;
    if (Py_TYPE(object) != own->channel->tensor_class) {
        return read_number(object, own->dtype, &self->number);
    }
    const tensor *other = (tensor *)object;
    self->handles[self->other] = other->handle;
    return other->handle && other->channel == own->channel && other->dtype == own->dtype &&
           (!in_place || keeps_shape(own, other));
}

/* Without the GIL. A number stays on the CPU, where equal ones are shared. */
static sl_status apply_to_number(sl_channel *entered, operands *self, const sl_apply *apply,
                                 sl_handle *result) {
    static const sl_put_options on_cpu = {.size = sizeof on_cpu, .device = "cpu"};
    sl_handle *constant = &self->handles[self->other];
    sl_value *value = NULL;
    sl_status status = sl_value_wrap(self->own->dtype, 0, NULL, NULL, &self->number, &value);
    status = status ? status : sl_channel_put(entered, value, &on_cpu, constant);
    sl_value_release(value);
    if (!status) {
        status = sl_channel_apply(entered, apply, result);
        sl_status_release(sl_channel_delete(entered, *constant));
    }
    return status;
}

static PyObject *issue(operands *self, const char *type, bool in_place) {
    channel *owner = self->own->channel;
    sl_apply apply = {.size = sizeof apply,
                      .type = type,
                      .inputs = self->handles,
                      .input_count = 2,
                      .update = in_place};
    sl_channel *entered = site_find(owner->state, &apply) ? handle_enter((PyObject *)owner) : NULL;
    if (!entered) {
        return NULL;
    }
    sl_handle result = self->handles[0];
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = self->handles[self->other] ? sl_channel_apply(entered, &apply, &result)
                                                  : apply_to_number(entered, self, &apply, &result);
    PyEval_RestoreThread(thread);
    if (!channel_leave(owner, status)) {
        return NULL;
    }
    return in_place ? Py_NewRef((PyObject *)self->own)
                    : tensor_create(owner, result, self->own->dtype);
}

/* A slot has a tensor on either side, so there is no module's state to ask yet. */
static bool is_tensor(PyObject *object) {
    return PyType_GetSlot(Py_TYPE(object), Py_nb_matrix_multiply) == (void *)tensor_matmul;
}

static PyObject *operate(const operation *kind, PyObject *left, PyObject *right, bool in_place) {
    bool is_left = is_tensor(left);
    operands self = {.own = (tensor *)(is_left ? left : right), .other = is_left};
    self.handles[!is_left] = self.own->handle;
    if (self.own->handle && (kind->dtypes & TYPE(self.own->dtype)) &&
        read_other(&self, is_left ? right : left, in_place)) {
        return issue(&self, kind->type, in_place);
    }
    return PyObject_CallMethod((PyObject *)self.own, "_operate", "sOOO", kind->name, left, right,
                               in_place ? Py_True : Py_False);
}

PyObject *tensor_add(PyObject *left, PyObject *right) {
    return operate(&add, left, right, false);
}

PyObject *tensor_subtract(PyObject *left, PyObject *right) {
    return operate(&subtract, left, right, false);
}

PyObject *tensor_multiply(PyObject *left, PyObject *right) {
    return operate(&multiply, left, right, false);
}

PyObject *tensor_divide(PyObject *left, PyObject *right) {
    return operate(&divide, left, right, false);
}

PyObject *tensor_matmul(PyObject *left, PyObject *right) {
    return operate(&matmul, left, right, false);
}

PyObject *tensor_add_in_place(PyObject *left, PyObject *right) {
    return operate(&add, left, right, true);
}

PyObject *tensor_subtract_in_place(PyObject *left, PyObject *right) {
    return operate(&subtract, left, right, true);
}

PyObject *tensor_multiply_in_place(PyObject *left, PyObject *right) {
    return operate(&multiply, left, right, true);
}

PyObject *tensor_divide_in_place(PyObject *left, PyObject *right) {
    return operate(&divide, left, right, true);
}
