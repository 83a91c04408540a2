/* The methods of _core.Remote that push and pull. */
#include "binding.h"

/* (transferred_bytes, logical_bytes, tensors, generation, changed) */
static PyObject *build_result(const tsr_transfer_result *result) {
    return Py_BuildValue("KKKKO", (unsigned long long)result->transferred_bytes,
                         (unsigned long long)result->logical_bytes, (unsigned long long)result->tensors,
                         (unsigned long long)result->generation, result->changed ? Py_True : Py_False);
}

static tsr_remote *remote_of(PyObject *self) {
    return ((tsr_binding_place *)self)->remote;
}

PyObject *tsr_binding_push(PyObject *self, PyObject *args) {
    tsr_binding_watch watch = {0};
    tsr_push_options options = TSR_SIZED(tsr_push_options, .progress = tsr_binding_progress(&watch));
    tsr_binding_snapshot *source = NULL;
    int keep_order = 0, resend = 0;
    if (!PyArg_ParseTuple(args, "O!zppO", tsr_binding_shared.snapshot, &source, &options.to, &keep_order, &resend,
                          &watch.progress))
        return NULL;
    options.keep_order = keep_order;
    options.resend = resend;
    tsr_transfer_result result = {.struct_size = sizeof result};
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_push(source->snap, remote_of(self), &options, &result, &err));
    return tsr_binding_ok(status, &err) ? build_result(&result) : NULL;
}

PyObject *tsr_binding_pull(PyObject *self, PyObject *args) {
    tsr_binding_watch watch = {0};
    tsr_pull_options options = TSR_SIZED(tsr_pull_options, .progress = tsr_binding_progress(&watch));
    const char *path = NULL, *collection = NULL;
    if (!PyArg_ParseTuple(args, "yszzO", &path, &collection, &options.to, &options.glob, &watch.progress))
        return NULL;
    tsr_transfer_result result = {.struct_size = sizeof result};
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_pull(path, remote_of(self), collection, &options, &result, &err));
    return tsr_binding_ok(status, &err) ? build_result(&result) : NULL;
}

/* The visitor takes a result, or the message of a failure, and returns whether to go on. */
static bool visit(void *visitor, const tsr_transfer_result *result, const tsr_error *failure) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *answer = NULL;
    if (!PyErr_Occurred())
        answer =
            PyObject_CallFunction(visitor, "(N)", result ? build_result(result) : tsr_binding_text(failure->message));
    bool go_on = answer == Py_True;
    Py_XDECREF(answer);
    PyGILState_Release(gil);
    return go_on;
}

PyObject *tsr_binding_follow(PyObject *self, PyObject *args) {
    tsr_binding_watch watch = {0};
    tsr_pull_options options = TSR_SIZED(tsr_pull_options, .progress = tsr_binding_progress(&watch));
    const char *path = NULL, *collection = NULL;
    unsigned long long interval_ms = 0;
    PyObject *visitor = NULL;
    if (!PyArg_ParseTuple(args, "yszzOKO", &path, &collection, &options.to, &options.glob, &watch.progress,
                          &interval_ms, &visitor))
        return NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(
        status = tsr_follow(path, remote_of(self), collection, &options, interval_ms, visit, visitor, &err));
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}
