/* Library objects that may be closed while other threads are using them. */
#include "native.h"

PyObject *handle_create(PyTypeObject *type, sl_runtime *runtime, void *object,
                        void (*release)(void *object), PyObject *borrowed) {
    handle *self = (handle *)PyType_GenericAlloc(type, 0);
    if (!self) {
        PyThreadState *thread = PyEval_SaveThread();
        release(object);
        PyEval_RestoreThread(thread);
        return NULL;
    }
    self->runtime = runtime;
    self->object = object;
    self->release = release;
    self->borrowed = Py_XNewRef(borrowed);
    return (PyObject *)self;
}

static void release_if_unused(handle *self) {
    if (!self->closed || self->users > 0 || !self->object) {
        return;
    }
    void *object = self->object;
    self->object = NULL;
    PyThreadState *thread = PyEval_SaveThread(); /* the last release waits for callbacks */
    self->release(object);
    PyEval_RestoreThread(thread);
    Py_CLEAR(self->borrowed);
}

void *handle_enter(PyObject *self) {
    handle *entered = (handle *)self;
    if (entered->closed) {
        const module_state *state = state_of(self);
        return raise_error(state, SL_CODE_STATE,
                           Py_TYPE(self) == state->model_type     ? "the model is closed"
                           : Py_TYPE(self) == state->runtime_type ? "the Runtime is closed"
                                                                  : "the channel is closed");
    }
    entered->users++;
    return entered->object;
}

void handle_leave(PyObject *self) {
    ((handle *)self)->users--;
    release_if_unused((handle *)self);
}

PyObject *handle_close(PyObject *self, PyObject *unused) {
    (void)unused;
    ((handle *)self)->closed = true;
    release_if_unused((handle *)self);
    return Py_NewRef(Py_None);
}

PyObject *handle_is_closed(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyBool_FromLong(((handle *)self)->closed);
}

static void ignore_end(void *context, sl_status status) {
    (void)context, (void)status;
}

PyObject *handle_cancel_runtime(PyObject *self, PyObject *unused) {
    (void)unused;
    handle *own = (handle *)self;
    if (own->closed) {
        return Py_NewRef(Py_None);
    }
    own->users++;
    PyThreadState *thread = PyEval_SaveThread();
    /* With a callback it does not wait. If it fails, the work is only left to finish. */
    sl_status_release(sl_runtime_stop(own->runtime, SL_STOP_CANCEL, ignore_end, NULL));
    PyEval_RestoreThread(thread);
    handle_leave(self);
    return Py_NewRef(Py_None);
}

void handle_dealloc(PyObject *self) {
    ((handle *)self)->closed = true;
    release_if_unused((handle *)self);
    free_instance(self);
}
