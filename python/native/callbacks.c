/* How the library calls Python: to report a run's end, to give memory back, and to ask about
 * signals. The state is the process's, because an interpreter's exit and a fork are. */
#include "native.h"

#include <pthread.h>

static struct {
    pthread_mutex_t lock;
    pthread_cond_t none_left;
    size_t expected; /* callbacks that are still to come, or to let go of the GIL */
    bool refusing;   /* the exit has begun */
} callbacks = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, 0, false};

/* Held by a thread that is new to Python until it has the GIL, and across a fork. Such a thread
 * locks Python's list of threads without the GIL, and in Python 3.11 a child that inherits that
 * lock never returns from the fork. Nobody waits for this one while holding the GIL. */
static pthread_mutex_t arrival = PTHREAD_MUTEX_INITIALIZER;

static _Thread_local bool inside;

bool interpreter_is_exiting(void) {
    pthread_mutex_lock(&callbacks.lock);
    bool refusing = callbacks.refusing;
    pthread_mutex_unlock(&callbacks.lock);
    return refusing;
}

bool callback_try_expect(void) {
    pthread_mutex_lock(&callbacks.lock);
    bool accepting = !callbacks.refusing;
    callbacks.expected += accepting;
    pthread_mutex_unlock(&callbacks.lock);
    return accepting;
}

bool callback_expect(const module_state *state) {
    if (!callback_try_expect()) {
        raise_error(state, SL_CODE_STATE, "cannot submit a run while the interpreter is exiting");
        return false;
    }
    return true;
}

void callback_forget(void) {
    pthread_mutex_lock(&callbacks.lock);
    callbacks.expected -= callbacks.expected > 0; /* none, in the child of a callback that forked */
    if (callbacks.expected == 0) {
        pthread_cond_broadcast(&callbacks.none_left);
    }
    pthread_mutex_unlock(&callbacks.lock);
}

PyGILState_STATE take_gil(void) {
    if (PyGILState_GetThisThreadState()) {
        return PyGILState_Ensure();
    }
    pthread_mutex_lock(&arrival);
    PyGILState_STATE gil = PyGILState_Ensure();
    pthread_mutex_unlock(&arrival);
    return gil;
}

PyGILState_STATE callback_enter(void) {
    inside = true;
    return take_gil();
}

void callback_leave(PyGILState_STATE gil) {
    PyGILState_Release(gil);
    inside = false;
    callback_forget();
}

bool signals_raise(void *context) {
    signal_watch *watch = context;
    if (!watch->raised) {
        PyEval_RestoreThread(watch->thread);
        bool was_inside = inside;
        inside = true;
        watch->raised = PyErr_CheckSignals() < 0;
        inside = was_inside;
        watch->thread = PyEval_SaveThread();
    }
    return watch->raised;
}

static PyObject *is_called_back(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyBool_FromLong(inside);
}

static PyObject *refuse_submissions(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    pthread_mutex_lock(&callbacks.lock);
    callbacks.refusing = true;
    pthread_mutex_unlock(&callbacks.lock);
    return Py_NewRef(Py_None);
}

static PyObject *await_callbacks(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&callbacks.lock);
    while (callbacks.expected > 0) {
        pthread_cond_wait(&callbacks.none_left, &callbacks.lock);
    }
    pthread_mutex_unlock(&callbacks.lock);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *hold_callbacks(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    pthread_mutex_lock(&arrival);
    PyEval_RestoreThread(thread);
    return Py_NewRef(Py_None);
}

static PyObject *resume_callbacks(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    pthread_mutex_unlock(&arrival);
    return Py_NewRef(Py_None);
}

static PyObject *forget_callbacks(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    pthread_mutex_init(&arrival, NULL);
    pthread_mutex_init(&callbacks.lock, NULL);
    pthread_cond_init(&callbacks.none_left, NULL);
    callbacks.expected = 0;
    inside = false;
    return Py_NewRef(Py_None);
}

PyMethodDef callback_functions[] = {
    {"is_called_back", is_called_back, METH_NOARGS, NULL},
    {"refuse_submissions", refuse_submissions, METH_NOARGS, NULL},
    {"await_callbacks", await_callbacks, METH_NOARGS, NULL},
    {"hold_callbacks", hold_callbacks, METH_NOARGS, NULL},
    {"resume_callbacks", resume_callbacks, METH_NOARGS, NULL},
    {"forget_callbacks", forget_callbacks, METH_NOARGS, NULL},
    {0},
};
