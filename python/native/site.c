/* Which line of the user's code issued an operator. Decoding a line number takes time in proportion
 * to the length of its function, so the answers are cached by instruction. */
#include <stdlib.h>

#include "channel.h"

/* Never freed: a worker may put it in a message even after the interpreter has ended. */
static const char *intern_file(const module_state *state, PyObject *name) {
    PyObject *known = PyDict_GetItemWithError(state->files, name);
    if (known || PyErr_Occurred()) {
        return known ? PyLong_AsVoidPtr(known) : NULL;
    }
    char *file = strdup(PyBytes_AsString(name));
    PyObject *address = file ? PyLong_FromVoidPtr(file) : PyErr_NoMemory();
    if (!address || PyDict_SetItem(state->files, name, address) < 0) {
        free(file);
        file = NULL;
    }
    Py_XDECREF(address);
    return file;
}

static bool learn(const module_state *state, PyObject *frame, site *found) {
    PyObject *name = PyObject_CallFunctionObjArgs(state->users_file, frame, NULL);
    if (!name) {
        return false;
    }
    found->line = PyFrame_GetLineNumber((PyFrameObject *)frame);
    found->file = name == Py_None ? NULL : intern_file(state, name);
    Py_DECREF(name);
    return !PyErr_Occurred();
}

static bool look_up(module_state *state, PyObject *frame, sl_apply *apply) {
    PyObject *instruction = PyObject_GetAttr(frame, state->f_lasti);
    if (!instruction) {
        return false;
    }
    site found = {.code = (PyObject *)PyFrame_GetCode((PyFrameObject *)frame),
                  .instruction = PyLong_AsLong(instruction)};
    Py_DECREF(instruction);
    site *entry =
        &state->sites[((uintptr_t)found.code + (uintptr_t)found.instruction) % SITE_COUNT];
    PyObject *unneeded = found.code;
    bool is_cached = entry->code == found.code && entry->instruction == found.instruction;
    bool is_known = is_cached || learn(state, frame, &found);
    if (is_known && !is_cached) {
        unneeded = entry->code;
        *entry = found;
    }
    apply->file = entry->file;
    apply->line = entry->line;
    Py_XDECREF(unneeded);
    return is_known;
}

bool site_find(module_state *state, sl_apply *apply) {
    PyObject *frame = Py_XNewRef((PyObject *)PyEval_GetFrame());
    bool is_sound = true;
    while (is_sound && !apply->file && frame && frame != Py_None) {
        PyObject *inner = frame;
        is_sound = look_up(state, inner, apply);
        if (is_sound && !apply->file) {
            frame = PyObject_GetAttr(inner, state->f_back);
            is_sound = frame != NULL;
            Py_DECREF(inner);
        }
    }
    Py_XDECREF(frame);
    return is_sound;
}
