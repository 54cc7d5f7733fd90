/* The type sluice._native.Submission: a run that reports its end to a Python function. */
#include "native.h"

#include <stdatomic.h>

/* From submission until `on_end` is taken, the run owns a reference. The GIL guards the fields. */
typedef struct submission {
    PyObject ob_base;
    request request;
    sl_run *run;
    PyObject *model_bytes; /* the run may outlast its model's handle */
    PyObject *on_end;
    bool cancelled;
    atomic_bool started; /* set without the GIL */
} submission;

/* Gives back all that the run held. */
static void close_submission(submission *self) {
    sl_run *run = self->run;
    self->run = NULL;
    if (run) {
        PyThreadState *thread = PyEval_SaveThread();
        sl_run_release(run);
        PyEval_RestoreThread(thread);
    }
    request_close(&self->request);
    Py_CLEAR(self->model_bytes);
}

static PyObject *take_exception(void) {
    PyObject *type = NULL;
    PyObject *value = NULL;
    PyObject *traceback = NULL;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

static void report_end(void *context, sl_run *run, sl_status status) {
    submission *self = context;
    PyGILState_STATE gil = callback_enter();
    for (size_t i = 0; i < self->request.output_count; i++) {
        sl_value *made = sl_run_take_output(run, i);
        self->request.outputs[i] = made ? made : self->request.outputs[i];
    }
    PyObject *ending = request_finish(state_of(context), &self->request, status);
    ending = ending ? ending : take_exception();
    PyObject *on_end = self->on_end;
    self->on_end = NULL;
    close_submission(self); /* first, so that whoever has the result finds the memory free */
    PyObject *returned = PyObject_CallFunctionObjArgs(on_end, ending, NULL);
    if (!returned) {
        PyErr_WriteUnraisable(on_end);
    }
    Py_XDECREF(returned);
    Py_XDECREF(ending);
    Py_DECREF(on_end);
    Py_DECREF(context);
    callback_leave(gil);
}

static void note_start(void *context, uint64_t run) {
    (void)run;
    atomic_store(&((submission *)context)->started, true);
}

/* Keeps the GIL, which the library never waits for while it holds a lock. So the callback, a fork
 * and the interpreter's exit each find the submission either whole or not begun. */
static bool submit(submission *self, sl_model *model) {
    const module_state *state = state_of((PyObject *)self);
    if (!callback_expect(state)) {
        return false;
    }
    const request *run = &self->request;
    sl_observer observers[2] = {
        {.size = sizeof(sl_observer), .context = self, .run_start = note_start}};
    sl_run_options options = run->options;
    if (options.observer_count > 0) {
        observers[1] = options.observers[0];
    }
    options.observers = observers;
    options.observer_count++;
    sl_submission given = {.size = sizeof given,
                           .inputs = run->inputs,
                           .input_count = run->input_count,
                           .outputs = run->outputs,
                           .output_count = run->output_count,
                           .callback = report_end,
                           .context = self};
    sl_status status = sl_model_submit(model, &given, &options, &self->run);
    if (status) {
        callback_forget();
        raise_status(state, status);
    }
    return !status;
}

PyObject *submission_create(PyObject *model, PyObject *description, PyObject *on_end) {
    const handle *owner = (const handle *)model;
    submission *self = (submission *)PyType_GenericAlloc(state_of(model)->submission_type, 0);
    if (!self) {
        return NULL;
    }
    if (!request_open(&self->request, model, description) || !submit(self, owner->object)) {
        Py_DECREF((PyObject *)self);
        return NULL;
    }
    self->model_bytes = Py_XNewRef(owner->borrowed);
    self->on_end = Py_NewRef(on_end);
    return Py_NewRef((PyObject *)self);
}

static PyObject *submission_cancel(PyObject *object, PyObject *unused) {
    (void)unused;
    submission *self = (submission *)object;
    self->cancelled = self->cancelled || (self->run && sl_run_cancel(self->run));
    return PyBool_FromLong(self->cancelled);
}

static PyObject *submission_has_started(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(atomic_load(&((submission *)self)->started));
}

static PyObject *submission_disown(PyObject *object, PyObject *unused) {
    (void)unused;
    submission *self = (submission *)object;
    if (self->on_end) {
        Py_CLEAR(self->on_end);
        close_submission(self);
        Py_DECREF(object);
    }
    return Py_NewRef(Py_None);
}

static void submission_dealloc(PyObject *self) {
    close_submission((submission *)self);
    free_instance(self);
}

static PyMethodDef methods[] = {
    {"cancel", submission_cancel, METH_NOARGS, NULL},
    {"has_started", submission_has_started, METH_NOARGS, NULL},
    {"disown", submission_disown, METH_NOARGS, NULL},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, (void *)submission_dealloc},
    {Py_tp_methods, methods},
    {0},
};

PyType_Spec submission_spec = {
    .name = "sluice._native.Submission",
    .basicsize = sizeof(submission),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};
