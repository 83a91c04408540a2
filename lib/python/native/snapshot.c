/* _core.Snapshot: lookups, and whole collections in one call. */
#include "binding.h"

static tsr_snapshot *snapshot_of(PyObject *self) {
    return ((tsr_binding_snapshot *)self)->snap;
}

PyObject *tsr_binding_snapshot_new(tsr_status status, tsr_snapshot *snap, const tsr_error *err) {
    tsr_binding_snapshot *self = tsr_binding_ok(status, err) ? tsr_binding_new(tsr_binding_shared.snapshot) : NULL;
    if (self)
        self->snap = snap;
    else
        tsr_snapshot_close(snap);
    return (PyObject *)self;
}

static void snapshot_dealloc(PyObject *self) {
    tsr_snapshot_close(snapshot_of(self));
    tsr_binding_free(self);
}

PyObject *tsr_binding_collection_info(const tsr_collection_info *info) {
    return Py_BuildValue("NKLKK", tsr_binding_text(info->name), (unsigned long long)info->generation,
                         (long long)info->modified, (unsigned long long)info->tensors,
                         (unsigned long long)info->logical_bytes);
}

static PyObject *snapshot_info(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return tsr_binding_collection_info(tsr_snapshot_info(snapshot_of(self)));
}

static PyObject *snapshot_store_id(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyLong_FromUnsignedLongLong(tsr_snapshot_store_id(snapshot_of(self)));
}

static PyObject *snapshot_token(PyObject *self, PyObject *Py_UNUSED(unused)) {
    void *token = NULL;
    size_t size = 0;
    tsr_error err;
    if (!tsr_binding_ok(tsr_snapshot_token(snapshot_of(self), &token, &size, &err), &err))
        return NULL;
    PyObject *bytes = PyBytes_FromStringAndSize(token, (Py_ssize_t)size);
    tsr_free(token);
    return bytes;
}

PyObject *tsr_binding_snapshot_from_token(PyObject *Py_UNUSED(module), PyObject *bytes) {
    char *token = NULL;
    Py_ssize_t size = 0;
    if (PyBytes_AsStringAndSize(bytes, &token, &size) != 0)
        return NULL;
    tsr_snapshot *snap = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_from_token(token, (size_t)size, &snap, &err));
    return tsr_binding_snapshot_new(status, snap, &err);
}

static PyObject *snapshot_metadata(PyObject *self, PyObject *Py_UNUSED(unused)) {
    tsr_meta meta;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_meta(snapshot_of(self), &meta, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_meta(&meta) : NULL;
}

/* ---- One tensor ---- */

/* As in a dict, a key that could never be a name is simply absent. */
static const char *lookup_name(PyObject *key) {
    const char *name = tsr_binding_name(key);
    if (name && strlen(name) <= TSR_MAX_NAME)
        return name;
    PyErr_Clear();
    tsr_error err;
    tsr_binding_ok(TSR_FAIL(&err, TSR_ERR_NOT_FOUND, "no such tensor: a name is a str of at most %d bytes, without NUL",
                            TSR_MAX_NAME),
                   &err);
    return NULL;
}

static PyObject *snapshot_find(PyObject *self, PyObject *key) {
    const char *name = lookup_name(key);
    tsr_view *view = NULL;
    tsr_error err;
    if (!name || !tsr_binding_ok(tsr_snapshot_find(snapshot_of(self), name, &view, &err), &err))
        return NULL;
    return tsr_binding_view_new(view, false);
}

static PyObject *snapshot_array(PyObject *self, PyObject *key) {
    const char *name = lookup_name(key);
    if (!name)
        return NULL;
    tsr_view *view = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_get(snapshot_of(self), name, &view, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_array_new(view) : NULL;
}

/* Takes over the references to the views. */
static PyObject *list_of(tsr_view **views, Py_ssize_t count, bool as_arrays) {
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!list) {
            tsr_view_release(views[i]);
            continue;
        }
        PyObject *item = as_arrays ? tsr_binding_array_new(views[i]) : tsr_binding_view_new(views[i], false);
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    return list;
}

/* The keys are a tuple, so that no other thread can take a name away. */
static PyObject *snapshot_get_many(PyObject *self, PyObject *args) {
    PyObject *keys = NULL, *list = NULL;
    int as_arrays = 0;
    if (!PyArg_ParseTuple(args, "O!p", &PyTuple_Type, &keys, &as_arrays))
        return NULL;
    Py_ssize_t count = PyTuple_Size(keys), named = 0;
    const char **names = calloc((size_t)count + 1, sizeof *names);
    tsr_view **views = calloc((size_t)count + 1, sizeof(tsr_view *));
    while (names && named < count && (names[named] = lookup_name(PyTuple_GetItem(keys, named))))
        named++;
    if (!names || !views) {
        PyErr_NoMemory();
    } else if (named == count) {
        tsr_error err;
        tsr_status status = TSR_OK;
        TSR_BINDING_UNLOCKED(status = tsr_snapshot_get_many(snapshot_of(self), names, (size_t)count, views, &err));
        list = tsr_binding_ok(status, &err) ? list_of(views, count, as_arrays) : NULL;
    }
    free(names);
    free(views);
    return list;
}

static PyObject *snapshot_file(PyObject *self, PyObject *key) {
    const char *path = tsr_binding_name(key);
    PyErr_Clear(); /* A key that could never be a path is simply absent. */
    tsr_view *view = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_get_file(snapshot_of(self), path ? path : "", &view, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_array_new(view) : NULL;
}

/* ---- Every tensor ---- */

typedef bool (*header_visitor)(PyObject *result, tsr_view *header, void *context);

typedef tsr_status (*iter_opener)(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err);

/* Fills `result`, which may be NULL after a failure, and returns it. */
static PyObject *collect(PyObject *self, iter_opener open_iter, const char *prefix, PyObject *result,
                         header_visitor visit, void *context) {
    tsr_iter *iter = NULL;
    tsr_error err;
    bool ok = result && tsr_binding_ok(open_iter(snapshot_of(self), prefix, &iter, &err), &err);
    for (size_t i = 1; ok; i++) {
        tsr_view *header = NULL;
        ok = tsr_binding_ok(tsr_iter_next(iter, &header, &err), &err);
        if (!header)
            break;
        ok = ok && visit(result, header, context) && (i % 4096 != 0 || PyErr_CheckSignals() == 0);
        tsr_view_release(header);
    }
    tsr_iter_close(iter);
    if (!ok)
        Py_CLEAR(result);
    return result;
}

/* Drops the reference to `value`, which may be NULL after a failure. */
static bool set_named(PyObject *dict, const tsr_view *header, PyObject *value) {
    PyObject *name = value ? tsr_binding_text(tsr_view_name(header)) : NULL;
    bool ok = name && PyDict_SetItem(dict, name, value) == 0;
    Py_XDECREF(name);
    Py_XDECREF(value);
    return ok;
}

static bool add_name(PyObject *names, tsr_view *header, void *Py_UNUSED(context)) {
    return tsr_binding_append(names, tsr_binding_text(tsr_view_name(header)));
}

static bool add_header(PyObject *headers, tsr_view *header, void *Py_UNUSED(context)) {
    return set_named(headers, header, tsr_binding_view_new(tsr_view_retain(header), false));
}

/* The first array made for a tie group, given any array of it. Takes over the reference to `array`. */
static PyObject *first_of_group(PyObject *groups, uint64_t group, PyObject *array) {
    PyObject *first = PyObject_CallMethod(groups, "setdefault", "KO", (unsigned long long)group, array);
    Py_DECREF(array);
    return first;
}

static bool add_array(PyObject *arrays, tsr_view *header, void *groups) {
    tsr_view *view = NULL;
    tsr_error err;
    if (!tsr_binding_ok(tsr_view_slice(header, NULL, 0, &view, &err), &err))
        return false;
    PyObject *array = tsr_binding_array_new(view);
    uint64_t group = tsr_view_tie_group(header);
    return set_named(arrays, header, array && group ? first_of_group(groups, group, array) : array);
}

static PyObject *snapshot_names(PyObject *self, PyObject *args) {
    PyObject *start = NULL;
    if (!PyArg_ParseTuple(args, "|O", &start))
        return NULL;
    const char *prefix = start ? tsr_binding_name(start) : "";
    if (prefix)
        return collect(self, tsr_iter_open, prefix, PyList_New(0), add_name, NULL);
    if (!PyErr_ExceptionMatches(PyExc_ValueError))
        return NULL;
    PyErr_Clear(); /* No name holds a NUL or a lone surrogate. */
    return PyList_New(0);
}

static PyObject *snapshot_file_paths(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return collect(self, tsr_iter_open_files, NULL, PyList_New(0), add_name, NULL);
}

static PyObject *snapshot_headers(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return collect(self, tsr_iter_open, NULL, PyDict_New(), add_header, NULL);
}

/* Keeps the GIL, so the snapshot should have been verified first. */
static PyObject *snapshot_arrays(PyObject *self, PyObject *Py_UNUSED(unused)) {
    PyObject *groups = PyDict_New();
    PyObject *arrays = groups ? collect(self, tsr_iter_open, NULL, PyDict_New(), add_array, groups) : NULL;
    Py_XDECREF(groups);
    return arrays;
}

static PyObject *snapshot_verify(PyObject *self, PyObject *progress) {
    tsr_binding_watch watch = {.progress = progress};
    tsr_observer observer = tsr_binding_observer(&watch);
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_verify(snapshot_of(self), &observer, &err));
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *snapshot_export(PyObject *self, PyObject *args) {
    tsr_binding_watch watch = {0};
    tsr_export_options options =
        TSR_SIZED(tsr_export_options, .progress = tsr_binding_progress(&watch), .remarks = tsr_binding_remarks(&watch));
    const char *path = NULL;
    PyObject *cast = NULL;
    int force = 0, skip_unsupported = 0, dequantize = 0;
    unsigned long long shard_size = 0;
    if (!PyArg_ParseTuple(args, "yzzzpppOKOO!", &path, &options.format, &options.glob, &options.strip_prefix, &force,
                          &skip_unsupported, &dequantize, &cast, &shard_size, &watch.progress, &PyList_Type,
                          &watch.notes))
        return NULL;
    options.force = force;
    options.skip_unsupported = skip_unsupported;
    options.dequantize = dequantize;
    options.shard_size = shard_size;
    options.cast = cast != Py_None;
    if (options.cast && !tsr_binding_read_dtype(cast, &options.cast_to))
        return NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_export(snapshot_of(self), path, &options, NULL, &err));
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

/* ---- Later generations ---- */

static PyObject *snapshot_changed(PyObject *self, PyObject *Py_UNUSED(unused)) {
    bool changed = false;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_changed(snapshot_of(self), &changed, &err));
    return tsr_binding_ok(status, &err) ? PyBool_FromLong(changed) : NULL;
}

static PyObject *snapshot_wait(PyObject *self, PyObject *timeout) {
    int64_t timeout_ms = PyLong_AsLongLong(timeout);
    if (PyErr_Occurred())
        return NULL;
    tsr_binding_watch watch = {.progress = Py_None};
    tsr_progress progress = tsr_binding_progress(&watch);
    bool changed = false;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_wait(snapshot_of(self), timeout_ms, &progress, &changed, &err));
    return tsr_binding_ok(status, &err) ? PyBool_FromLong(changed) : NULL;
}

static PyObject *snapshot_refresh(PyObject *self, PyObject *Py_UNUSED(unused)) {
    tsr_snapshot *latest = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_refresh(snapshot_of(self), &latest, &err));
    return tsr_binding_snapshot_new(status, latest, &err);
}

static PyMethodDef methods[] = {
    {"array", snapshot_array, METH_O, NULL},
    {"arrays", snapshot_arrays, METH_NOARGS, NULL},
    {"changed", snapshot_changed, METH_NOARGS, NULL},
    {"export", snapshot_export, METH_VARARGS, NULL},
    {"file", snapshot_file, METH_O, NULL},
    {"file_paths", snapshot_file_paths, METH_NOARGS, NULL},
    {"find", snapshot_find, METH_O, NULL},
    {"get_many", snapshot_get_many, METH_VARARGS, NULL},
    {"headers", snapshot_headers, METH_NOARGS, NULL},
    {"info", snapshot_info, METH_NOARGS, NULL},
    {"metadata", snapshot_metadata, METH_NOARGS, NULL},
    {"names", snapshot_names, METH_VARARGS, NULL},
    {"refresh", snapshot_refresh, METH_NOARGS, NULL},
    {"store_id", snapshot_store_id, METH_NOARGS, NULL},
    {"token", snapshot_token, METH_NOARGS, NULL},
    {"verify", snapshot_verify, METH_O, NULL},
    {"wait", snapshot_wait, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, snapshot_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec tsr_binding_snapshot_spec = {"tsrdb._core.Snapshot", sizeof(tsr_binding_snapshot), 0,
                                         Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
