/* _core.Source: foreign files. A source serves one thread at a time, so its methods keep the GIL. */
#include "binding.h"

static tsr_source *source_of(PyObject *self) {
    return ((tsr_binding_source *)self)->source;
}

static bool open_source(PyObject *tuple, const tsr_source_options *options, tsr_source **out) {
    size_t count = (size_t)PyTuple_Size(tuple);
    char **paths = (char **)calloc(count + 1, sizeof *paths);
    tsr_error err;
    bool ok = tsr_binding_ok(paths ? TSR_OK : tsr_out_of_memory(&err), &err);
    for (size_t i = 0; ok && i < count; i++)
        ok = PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, (Py_ssize_t)i), paths + i, NULL) == 0;
    tsr_status status = TSR_OK;
    if (ok)
        TSR_BINDING_UNLOCKED(status = tsr_source_open((const char *const *)paths, count, options, out, &err));
    free((void *)paths);
    return tsr_binding_ok(status, &err);
}

static PyObject *source_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    tsr_binding_watch watch = {.progress = Py_None};
    tsr_source_options options = TSR_SIZED(tsr_source_options, .remarks = tsr_binding_remarks(&watch));
    PyObject *paths = NULL;
    int skip_unsupported = 0, side_files = 0;
    if (!PyArg_ParseTuple(args, "O!zzzppO!", &PyTuple_Type, &paths, &options.format, &options.glob, &options.prefix,
                          &skip_unsupported, &side_files, &PyList_Type, &watch.notes))
        return NULL;
    options.skip_unsupported = skip_unsupported;
    options.skip_side_files = !side_files;
    PyObject *self = tsr_binding_new(type);
    if (self && !open_source(paths, &options, &((tsr_binding_source *)self)->source))
        Py_CLEAR(self);
    return self;
}

static void source_dealloc(PyObject *self) {
    tsr_source_close(source_of(self));
    tsr_binding_free(self);
}

static PyObject *source_names(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *names = PyList_New(0);
    size_t count = tsr_source_describe(source_of(self))->tensors;
    for (size_t i = 0; names && i < count; i++) {
        tsr_view *header = NULL;
        tsr_error err;
        if (!tsr_binding_ok(tsr_source_at(source_of(self), i, &header, &err), &err) ||
            !tsr_binding_append(names, tsr_binding_text(tsr_view_name(header))))
            Py_CLEAR(names);
        tsr_view_release(header);
    }
    return names;
}

static PyObject *source_find(PyObject *self, PyObject *key) {
    const char *name = tsr_binding_name(key);
    tsr_view *view = NULL;
    tsr_error err;
    if (!name || !tsr_binding_ok(tsr_source_get(source_of(self), name, &view, &err), &err))
        return NULL;
    return tsr_binding_view_new(view, false);
}

static PyObject *source_metadata(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *entries = PyList_New(0);
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; entries && tsr_source_meta_at(source_of(self), NULL, i, &key, &value); i++)
        if (!tsr_binding_append(entries, tsr_binding_meta_entry(key, &value)))
            Py_CLEAR(entries);
    return entries;
}

typedef struct {
    PyObject *function, *result;
    PyObject *error[3]; /* Type, value and traceback. */
} guarded_call;

static tsr_status call_function(void *context, tsr_error *Py_UNUSED(err)) {
    guarded_call *call = context;
    call->result = PyObject_CallNoArgs(call->function);
    if (!call->result && PyErr_ExceptionMatches(PyExc_Exception)) /* A changed file would be its cause. */
        PyErr_Fetch(&call->error[0], &call->error[1], &call->error[2]);
    return TSR_OK;
}

static PyObject *source_guard(PyObject *self, PyObject *function) {
    guarded_call call = {.function = function};
    tsr_error err;
    if (!tsr_binding_ok(tsr_source_guard(source_of(self), call_function, &call, &err), &err)) {
        Py_CLEAR(call.result);
        for (size_t i = 0; i < TSR_COUNT_OF(call.error); i++)
            Py_XDECREF(call.error[i]);
    } else if (!call.result) {
        PyErr_Restore(call.error[0], call.error[1], call.error[2]);
    }
    return call.result;
}

static PyMethodDef methods[] = {
    {"find", source_find, METH_O, NULL},
    {"guard", source_guard, METH_O, NULL},
    {"metadata", source_metadata, METH_NOARGS, NULL},
    {"names", source_names, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, source_new},
    {Py_tp_dealloc, source_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec tsr_binding_source_spec = {"tsrdb._core.Source", sizeof(tsr_binding_source), 0, Py_TPFLAGS_DEFAULT, slots};
