/* What the files of the extension module sluice._native share. */
#ifndef SLUICE_PYTHON_NATIVE_H
#define SLUICE_PYTHON_NATIVE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <string.h>

#include "sluice/sluice.h"

/* Where one instruction of Python code is. */
typedef struct site {
    PyObject *code;
    long instruction;
    const char *file; /* NULL if it is not the user's */
    int line;
} site;

enum {
    SITE_COUNT = 509 /* a prime, since addresses and offsets are aligned */
};

typedef struct module_state {
    PyTypeObject *runtime_type;
    PyTypeObject *model_type;
    PyTypeObject *submission_type;
    PyTypeObject *elements_type;
    PyTypeObject *channel_type;
    PyTypeObject *tensor_type;
    PyObject *make_error, *users_file; /* from sluice._errors */
    PyObject *f_lasti, *f_back;        /* the names, interned */
    PyObject *files;                   /* from each name to the address of its C string */
    site sites[SITE_COUNT];
} module_state;

extern PyType_Spec runtime_spec;
extern PyType_Spec model_spec;
extern PyType_Spec submission_spec;
extern PyType_Spec elements_spec;
extern PyType_Spec channel_spec;
extern PyType_Spec tensor_spec;
extern PyMethodDef callback_functions[];

/* The module's own types are the immutable ones; the others are subclasses. */
static inline module_state *state_of_type(PyTypeObject *type) {
    while (!(PyType_GetFlags(type) & Py_TPFLAGS_IMMUTABLETYPE)) {
        type = PyType_GetSlot(type, Py_tp_base);
    }
    return PyType_GetModuleState(type);
}

static inline module_state *state_of(PyObject *self) {
    return state_of_type(Py_TYPE(self));
}

/* An empty option takes the library's default. */
static inline const char *text_or_null(const char *text) {
    return text[0] ? text : NULL;
}

PyObject *record_gradients(PyObject *module, PyObject *records);

/* The last step of a tp_dealloc. */
void free_instance(PyObject *self);

/* Both set the exception and return NULL. The first releases `status`. */
PyObject *raise_status(const module_state *state, sl_status status);
PyObject *raise_error(const module_state *state, sl_code code, const char *message);

/* Sets the exception for a borrowed status. `trace` is the run's text, or None. */
void raise_errors(const module_state *state, sl_status status, PyObject *trace);

/* Text from a file need not be UTF-8; stray bytes become surrogates, as in os.fsdecode. */
PyObject *decode_text(const char *text);

/* A tuple of convert(items, 0) to convert(items, count - 1). */
PyObject *make_tuple(const void *items, size_t count,
                     PyObject *(*convert)(const void *items, size_t index));

/* A library object that one thread may close while others are inside it with the GIL released:
 * whoever leaves last releases it. The GIL guards every field. */
typedef struct handle {
    PyObject ob_base;
    sl_runtime *runtime; /* which `object` is, or keeps alive */
    void *object;        /* NULL once released */
    void (*release)(void *object);
    PyObject *borrowed; /* what `object` points into, or NULL */
    size_t users;
    bool closed;
} handle;

/* Takes over `object`, also on failure. */
PyObject *handle_create(PyTypeObject *type, sl_runtime *runtime, void *object,
                        void (*release)(void *object), PyObject *borrowed);

/* The object, valid until handle_leave; or NULL, with StateError raised, if it is closed. */
void *handle_enter(PyObject *self);
void handle_leave(PyObject *self);

PyObject *handle_close(PyObject *self, PyObject *unused);
PyObject *handle_is_closed(PyObject *self, PyObject *unused);
void handle_dealloc(PyObject *self);

/* Unless the handle is closed, stops its whole Runtime: every run, and every channel's commands. */
PyObject *handle_cancel_runtime(PyObject *self, PyObject *unused);

/* Takes over `model`, also on failure. `bytes` is what it was loaded from, or NULL. */
PyObject *model_create(const module_state *state, sl_runtime *runtime, sl_model *model,
                       PyObject *bytes);

/* A tuple of _native.pyi's _Port. */
PyObject *describe_ports(const sl_port *ports, size_t count);

/* A caller's array, held in place while the library uses it. */
typedef struct operand {
    Py_buffer buffer;
    sl_value *value; /* over `buffer`; NULL when nothing is held */

    /* A sequence has a buffer for each item instead. */
    Py_buffer *item_buffers;
} operand;

/* Returns false, with an exception set and nothing held, on failure. */
bool operand_hold(const module_state *state, PyObject *array, int dtype, bool writable,
                  operand *held);
bool operand_hold_sequence(const module_state *state, PyObject *arrays, int dtype, operand *held);
void operand_release(operand *held);

PyObject *shape_create(const int64_t *dims, int rank);

/* (shape, type number, Elements) for a tensor, a list of those for a sequence, or () for an empty
 * optional. Takes over `value`, also on failure. */
PyObject *elements_create(const module_state *state, sl_value *value);

/* What the library is given for one run. The three arrays are one allocation. */
typedef struct request {
    size_t input_count, output_count;
    operand *operands; /* the inputs, then the outputs; an output that the run makes holds none */
    sl_input *inputs;  /* names are borrowed from the description */
    sl_value **outputs;
    sl_run_options options;
    sl_trace *trace; /* or NULL */
} request;

/* `run` starts zeroed and is closed whatever happens. `model` has been entered, and `description`
 * is a _Request of _native.pyi. Returns false with an exception set. */
bool request_open(request *run, PyObject *model, PyObject *description);
void request_close(request *run);

/* The JSON, or None for NULL. */
PyObject *trace_text(const sl_trace *trace);

/* The outputs and the trace of a run that has ended, or NULL with its error raised. */
PyObject *request_finish(const module_state *state, request *run, sl_status status);

/* Submits a run to a model that has been entered. */
PyObject *submission_create(PyObject *model, PyObject *description, PyObject *on_end);

/* PyGILState_Ensure, for any thread that may be new to Python while another forks. */
PyGILState_STATE take_gil(void);

/* The interpreter's exit waits for each callback from when it is expected until it has left, or
 * been forgotten because it will not come. Expecting fails, and raises, once the exit has begun. */
bool callback_expect(const module_state *state);
bool callback_try_expect(void); /* raises nothing, and needs no GIL */
void callback_forget(void);
PyGILState_STATE callback_enter(void);
void callback_leave(PyGILState_STATE gil);

/* Needs no GIL. */
bool interpreter_is_exiting(void);

typedef struct signal_watch {
    PyThreadState *thread; /* saved for as long as the run lasts */
    bool raised;           /* by a handler; the exception is set */
} signal_watch;

/* For sl_run_options.interrupted, with a signal_watch: runs Python's signal handlers. */
bool signals_raise(void *context);

#endif
