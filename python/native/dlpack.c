/* DLPack in both directions, with no copy. The structs are those of version 1.0. */
#include <stdlib.h>

#include "channel.h"

enum {
    DL_CPU = 1,
    DL_MAJOR_VERSION = 1,
    DL_READ_ONLY = 1 << 0,
    DL_IS_COPIED = 1 << 1
};

typedef enum dl_code {
    DL_INT = 0,
    DL_UINT = 1,
    DL_FLOAT = 2,
    DL_BFLOAT = 4,
    DL_BOOL = 6
} dl_code;

typedef struct dl_tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *dims;
    int64_t *strides; /* in elements; NULL means row-major */
    uint64_t byte_offset;
} dl_tensor;

typedef struct dl_legacy {
    dl_tensor tensor;
    void *context;
    void (*deleter)(struct dl_legacy *self);
} dl_legacy;

typedef struct dl_versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct dl_versioned *self);
    uint64_t flags;
    dl_tensor tensor;
} dl_versioned;

/* A consumer renames the capsule when it takes over the duty of calling the deleter. */
#define LEGACY "dltensor"
#define VERSIONED "dltensor_versioned"
#define USED(name) "used_" name

static const struct {
    sl_dtype dtype;
    dl_code code;
} types[] = {
    {SL_FLOAT16, DL_FLOAT},   {SL_FLOAT32, DL_FLOAT}, {SL_FLOAT64, DL_FLOAT},
    {SL_BFLOAT16, DL_BFLOAT}, {SL_INT8, DL_INT},      {SL_INT16, DL_INT},
    {SL_INT32, DL_INT},       {SL_INT64, DL_INT},     {SL_UINT8, DL_UINT},
    {SL_UINT16, DL_UINT},     {SL_UINT32, DL_UINT},   {SL_UINT64, DL_UINT},
    {SL_BOOL, DL_BOOL},
};

enum {
    TYPE_COUNT = sizeof types / sizeof *types
};

/* What a consumer holds; it is given one of the two descriptions. */
typedef struct lending {
    dl_legacy legacy;
    dl_versioned versioned;
    sl_array array;
    sl_loan *loan;
} lending;

/* A consumer may call this with or without the GIL. The last loan ends its Runtime, and so waits
 * for deleters that need the GIL: taking it is the only way to be sure of having let it go. */
static void end_lending(lending *self) {
    if (callback_try_expect()) {
        PyGILState_STATE gil = take_gil();
        PyThreadState *thread = PyEval_SaveThread();
        sl_loan_release(self->loan);
        PyEval_RestoreThread(thread);
        PyGILState_Release(gil);
        callback_forget();
    }
    free(self);
}

static void end_legacy(dl_legacy *self) {
    end_lending(self->context);
}

static void end_versioned(dl_versioned *self) {
    end_lending(self->context);
}

static void end_if_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED)) {
        end_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    } else if (PyCapsule_IsValid(capsule, LEGACY)) {
        end_legacy(PyCapsule_GetPointer(capsule, LEGACY));
    }
}

static void describe_lending(lending *self, bool is_copy) {
    sl_array *array = &self->array;
    dl_tensor described = {.data = array->data,
                           .device_type = DL_CPU,
                           .rank = array->shape.rank,
                           .bits = (uint8_t)(8 * sl_dtype_bytes(array->shape.dtype)),
                           .lanes = 1,
                           .dims = array->shape.dims,
                           .strides = array->strides};
    for (size_t i = 0; i < TYPE_COUNT; i++) {
        if (types[i].dtype == array->shape.dtype) {
            described.code = (uint8_t)types[i].code;
        }
    }
    self->legacy = (dl_legacy){described, self, end_legacy};
    self->versioned = (dl_versioned){.major = DL_MAJOR_VERSION,
                                     .context = self,
                                     .deleter = end_versioned,
                                     .flags = is_copy ? DL_IS_COPIED : DL_READ_ONLY,
                                     .tensor = described};
}

static bool goes_backwards(const sl_array *array) {
    bool backwards = false;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        backwards = backwards || array->strides[axis] < 0;
    }
    return backwards;
}

static bool borrow(PyObject *object, lending *self) {
    sl_handle own = 0;
    sl_channel *entered = tensor_enter_when_made(object, &own);
    if (!entered) {
        return false;
    }
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_channel_borrow(entered, own, &self->array, &self->loan);
    PyEval_RestoreThread(thread);
    return channel_leave(((tensor *)object)->channel, status);
}

PyObject *tensor_lend(PyObject *self, PyObject *arguments) {
    int versioned = 0;
    int is_copy = 0;
    if (!PyArg_ParseTuple(arguments, "pp", &versioned, &is_copy)) {
        return NULL;
    }
    lending *made = calloc(1, sizeof *made);
    if (!made || !borrow(self, made)) {
        free(made);
        return PyErr_Occurred() ? NULL : PyErr_NoMemory();
    }
    describe_lending(made, is_copy);
    PyObject *capsule = versioned ? PyCapsule_New(&made->versioned, VERSIONED, end_if_unused)
                                  : PyCapsule_New(&made->legacy, LEGACY, end_if_unused);
    if (!capsule) {
        end_lending(made);
        return NULL;
    }
    return Py_BuildValue("NN", capsule, PyBool_FromLong(goes_backwards(&made->array)));
}

/* Both run on the releaser's thread. Once the interpreter is exiting, the memory is left alone. */
static void give_back_legacy(void *context) {
    dl_legacy *managed = context;
    if (managed->deleter && callback_try_expect()) {
        PyGILState_STATE gil = callback_enter();
        managed->deleter(managed);
        callback_leave(gil);
    }
}

static void give_back_versioned(void *context) {
    dl_versioned *managed = context;
    if (managed->deleter && callback_try_expect()) {
        PyGILState_STATE gil = callback_enter();
        managed->deleter(managed);
        callback_leave(gil);
    }
}

/* Returns what is wrong with it, or NULL. */
static const char *read_array(const dl_tensor *given, sl_array *array) {
    if (given->device_type != DL_CPU) {
        return "only an array in the CPU's memory can be taken over DLPack";
    }
    if (given->rank < 0 || given->rank > SL_MAX_RANK) {
        return "the array has more axes than a tensor can";
    }
    for (size_t i = 0; given->lanes == 1 && i < TYPE_COUNT; i++) {
        if (types[i].code == given->code && 8 * sl_dtype_bytes(types[i].dtype) == given->bits) {
            array->shape.dtype = types[i].dtype;
        }
    }
    array->shape.rank = given->rank;
    array->data = given->data ? (char *)given->data + given->byte_offset : NULL;
    uint64_t dense = 1; /* it may wrap, for a shape that the library refuses */
    for (int axis = given->rank; axis-- > 0; dense *= (uint64_t)given->dims[axis]) {
        array->shape.dims[axis] = given->dims[axis];
        array->strides[axis] = given->strides ? given->strides[axis] : (int64_t)dense;
    }
    return array->shape.dtype ? NULL : "a tensor cannot hold the array's type of element";
}

static const char *read_capsule(PyObject *capsule, sl_array *array) {
    if (PyCapsule_IsValid(capsule, LEGACY)) {
        return read_array(&((dl_legacy *)PyCapsule_GetPointer(capsule, LEGACY))->tensor, array);
    }
    if (!PyCapsule_IsValid(capsule, VERSIONED)) {
        return "this is neither an object with __dlpack__ nor a DLPack capsule that is unused";
    }
    const dl_versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    return managed->major == DL_MAJOR_VERSION ? read_array(&managed->tensor, array)
                                              : "the capsule's major version of DLPack is not 1";
}

PyObject *channel_wrap(PyObject *self, PyObject *capsule) {
    channel *owner = (channel *)self;
    sl_array array = {0};
    const char *fault = read_capsule(capsule, &array);
    sl_channel *entered =
        fault ? (void *)raise_error(owner->state, SL_CODE_ARGUMENT, fault) : handle_enter(self);
    if (!entered) {
        return NULL;
    }
    bool versioned = PyCapsule_IsValid(capsule, VERSIONED);
    const char *name = versioned ? VERSIONED : LEGACY;
    void *managed = PyCapsule_GetPointer(capsule, name);
    PyCapsule_SetName(capsule,
                      versioned ? USED(VERSIONED) : USED(LEGACY)); /* while we have the GIL */
    sl_handle made = 0;
    PyThreadState *thread = PyEval_SaveThread();
    sl_status status = sl_channel_wrap(
        entered, &array, versioned ? give_back_versioned : give_back_legacy, managed, &made);
    PyEval_RestoreThread(thread);
    if (status) {
        PyCapsule_SetName(capsule, name);
    }
    return channel_leave(owner, status) ? tensor_create(owner, made, array.shape.dtype) : NULL;
}
