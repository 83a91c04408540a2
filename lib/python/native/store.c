/* _core.Store: opens snapshots and transactions, and does upkeep. _core.Remote shares the listing and the upkeep. */
#include "binding.h"

static tsr_store *store_of(PyObject *self) {
    return ((tsr_binding_place *)self)->store;
}

static tsr_remote *remote_of(PyObject *self) {
    return ((tsr_binding_place *)self)->remote;
}

static PyObject *store_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *path = NULL;
    int create = 0, collect_on_network = 0;
    if (!PyArg_ParseTuple(args, "y|pp", &path, &create, &collect_on_network))
        return NULL;
    PyObject *self = tsr_binding_new(type);
    if (!self)
        return NULL;
    tsr_store_options options =
        TSR_SIZED(tsr_store_options, .create = create, .provisional = true, .collect_on_network = collect_on_network);
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_store_open(path, &options, &((tsr_binding_place *)self)->store, &err));
    if (!tsr_binding_ok(status, &err))
        Py_CLEAR(self);
    return self;
}

static PyObject *remote_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    const char *url = NULL;
    tsr_binding_place *self = PyArg_ParseTuple(args, "y", &url) ? tsr_binding_new(type) : NULL;
    if (!self)
        return NULL;
    self->waiting.progress = Py_None;
    tsr_remote_options options = TSR_SIZED(tsr_remote_options, .waiting = tsr_binding_progress(&self->waiting));
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_remote_open(url, &options, &self->remote, &err));
    if (!tsr_binding_ok(status, &err))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *remote_url(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return tsr_binding_text(tsr_remote_url(remote_of(self)));
}

static void store_dealloc(PyObject *self) {
    tsr_remote_close(remote_of(self));
    tsr_store_close(store_of(self));
    tsr_binding_free(self);
}

static PyObject *store_path(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyUnicode_DecodeFSDefault(tsr_store_path(store_of(self)));
}

static PyObject *store_frees_space(PyObject *self, PyObject *Py_UNUSED(unused)) {
    return PyBool_FromLong(tsr_store_frees_space(store_of(self)));
}

/* An "O&" converter from a reader's `verify` to tsr_snapshot_options. */
static int read_verify(PyObject *verify, void *out) {
    bool once = PyUnicode_Check(verify);
    if (once && PyUnicode_CompareWithASCIIString(verify, "once") != 0) {
        PyErr_Format(PyExc_ValueError, "verify must be True, False or 'once', found %R", verify);
        return 0;
    }
    int truth = PyObject_IsTrue(verify);
    *(tsr_snapshot_options *)out = TSR_SIZED(tsr_snapshot_options, .skip_verify = !truth, .verify_once = once);
    return truth >= 0;
}

static PyObject *store_snapshot(PyObject *self, PyObject *args) {
    const char *collection = NULL;
    tsr_snapshot_options options;
    if (!PyArg_ParseTuple(args, "sO&", &collection, read_verify, &options))
        return NULL;
    tsr_snapshot *snap = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_open(store_of(self), collection, &options, &snap, &err));
    return tsr_binding_snapshot_new(status, snap, &err);
}

static PyObject *store_newest(PyObject *self, PyObject *args) {
    const char *pattern = NULL;
    int order = 0;
    tsr_binding_watch watch = {0};
    tsr_snapshot_options options;
    if (!PyArg_ParseTuple(args, "ziO&OO!", &pattern, &order, read_verify, &options, &watch.progress, &PyList_Type,
                          &watch.notes))
        return NULL;
    tsr_observer observer = tsr_binding_observer(&watch);
    tsr_snapshot *snap = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_snapshot_open_newest_with(store_of(self), pattern, (tsr_order)order, &options,
                                                                &observer, &snap, &err));
    return tsr_binding_snapshot_new(status, snap, &err);
}

static PyObject *store_verify(PyObject *self, PyObject *args) {
    const char *collection = NULL;
    tsr_binding_watch watch = {0};
    if (!PyArg_ParseTuple(args, "zOO!", &collection, &watch.progress, &PyList_Type, &watch.notes))
        return NULL;
    tsr_observer observer = tsr_binding_observer(&watch);
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = remote_of(self) ? tsr_remote_verify(remote_of(self), collection, &observer, &err)
                                                  : tsr_store_verify(store_of(self), collection, &observer, &err));
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *store_begin(PyObject *self, PyObject *progress) {
    return tsr_binding_txn_begin(store_of(self), progress);
}

static PyObject *build_collection_info(void *info) {
    return tsr_binding_collection_info(info);
}

static bool note_collection(void *watch, const tsr_collection_info *info) {
    tsr_binding_note(watch, "O&", build_collection_info, info);
    return true;
}

static PyObject *store_collections(PyObject *self, PyObject *args) {
    int order = 0;
    if (!PyArg_ParseTuple(args, "|i", &order))
        return NULL;
    tsr_binding_watch watch = {.progress = Py_None, .notes = PyList_New(0)};
    if (!watch.notes)
        return NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = remote_of(self) ? tsr_remote_collections(remote_of(self), (tsr_order)order,
                                                                           note_collection, &watch, &err)
                                                  : tsr_store_collections_by(store_of(self), (tsr_order)order, false,
                                                                             note_collection, &watch, &err));
    if (!tsr_binding_ok(status, &err))
        Py_CLEAR(watch.notes);
    return watch.notes;
}

/* ---- Giving space back. Each returns (bytes freed, bytes deferred). ---- */

typedef enum { GC, DROP, PRUNE } upkeep;

static tsr_status run_upkeep(PyObject *self, upkeep kind, const char *target, uint64_t keep_last,
                             const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err) {
    tsr_store *store = store_of(self);
    tsr_remote *remote = remote_of(self);
    if (kind == DROP)
        return remote ? tsr_remote_drop(remote, target, options, result, err)
                      : tsr_store_drop(store, target, options, result, err);
    if (kind == PRUNE)
        return remote ? tsr_remote_prune(remote, target, keep_last, options, result, err)
                      : tsr_store_prune(store, target, keep_last, options, result, err);
    return remote ? tsr_remote_gc(remote, options, result, err) : tsr_store_gc(store, options, result, err);
}

/* `args` is (notes[, collection or pattern[, keep_last, order, verify, keep_best, metric, higher_is_better]]). */
static PyObject *store_upkeep(PyObject *self, PyObject *args, upkeep kind) {
    const char *target = NULL, *metric = NULL;
    unsigned long long keep_last = 0, keep_best = 0;
    int order = 0, verify = 1, higher_is_better = 0;
    tsr_binding_watch watch = {.progress = Py_None};
    if (!PyArg_ParseTuple(args, "O!|sKipKzp", &PyList_Type, &watch.notes, &target, &keep_last, &order, &verify,
                          &keep_best, &metric, &higher_is_better))
        return NULL;
    tsr_observer observer = tsr_binding_observer(&watch);
    tsr_gc_options options =
        TSR_SIZED(tsr_gc_options, .observer = &observer, .order = (tsr_order)order, .skip_verify = !verify,
                  .keep_best = keep_best, .metric = metric, .higher_is_better = higher_is_better);
    tsr_gc_result result = {.struct_size = sizeof result};
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = run_upkeep(self, kind, target, keep_last, &options, &result, &err));
    return tsr_binding_ok(status, &err)
               ? Py_BuildValue("KK", (unsigned long long)result.freed_bytes, (unsigned long long)result.deferred_bytes)
               : NULL;
}

static PyObject *store_gc(PyObject *self, PyObject *args) {
    return store_upkeep(self, args, GC);
}

static PyObject *store_drop(PyObject *self, PyObject *args) {
    return store_upkeep(self, args, DROP);
}

static PyObject *store_prune(PyObject *self, PyObject *args) {
    return store_upkeep(self, args, PRUNE);
}

/* ---- Quantizing ---- */

static void note_quantized(void *watch, const tsr_quantize_report *report) {
    if (report->quantized)
        tsr_binding_note(watch, "sd", report->name, report->max_error);
}

static PyObject *store_quantize(PyObject *self, PyObject *args) {
    tsr_binding_watch watch = {0};
    tsr_recipe recipe = {.struct_size = sizeof recipe};
    tsr_quantize_options options =
        TSR_SIZED(tsr_quantize_options, .recipe = &recipe, .progress = tsr_binding_progress(&watch),
                  .report = note_quantized, .context = &watch);
    const char *from = NULL, *to = NULL;
    int affine = 0, has_axis = 0;
    const char *blocks = NULL;
    unsigned long long group = 0;
    if (!PyArg_ParseTuple(args, "sszzpIpiKOO!", &from, &to, &options.pattern, &blocks, &affine, &recipe.bits, &has_axis,
                          &recipe.axis, &group, &watch.progress, &PyList_Type, &watch.notes))
        return NULL;
    if (!blocks)
        recipe.scheme = affine ? TSR_SCHEME_AFFINE : TSR_SCHEME_SYMMETRIC;
    recipe.has_axis = has_axis;
    recipe.group = group;
    tsr_error err;
    if (blocks && !tsr_binding_ok(tsr_dtype_parse(blocks, &recipe.blocks, &err), &err))
        return NULL;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_store_quantize(store_of(self), from, to, &options, &err));
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"begin", store_begin, METH_O, NULL},
    {"collections", store_collections, METH_VARARGS, NULL},
    {"drop", store_drop, METH_VARARGS, NULL},
    {"frees_space", store_frees_space, METH_NOARGS, NULL},
    {"gc", store_gc, METH_VARARGS, NULL},
    {"newest", store_newest, METH_VARARGS, NULL},
    {"path", store_path, METH_NOARGS, NULL},
    {"prune", store_prune, METH_VARARGS, NULL},
    {"quantize", store_quantize, METH_VARARGS, NULL},
    {"snapshot", store_snapshot, METH_VARARGS, NULL},
    {"verify", store_verify, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, store_new},
    {Py_tp_dealloc, store_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec tsr_binding_store_spec = {"tsrdb._core.Store", sizeof(tsr_binding_place), 0, Py_TPFLAGS_DEFAULT, slots};

static PyMethodDef remote_methods[] = {
    {"collections", store_collections, METH_VARARGS, NULL},
    {"drop", store_drop, METH_VARARGS, NULL},
    {"follow", tsr_binding_follow, METH_VARARGS, NULL},
    {"gc", store_gc, METH_VARARGS, NULL},
    {"prune", store_prune, METH_VARARGS, NULL},
    {"pull", tsr_binding_pull, METH_VARARGS, NULL},
    {"push", tsr_binding_push, METH_VARARGS, NULL},
    {"url", remote_url, METH_NOARGS, NULL},
    {"verify", store_verify, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot remote_slots[] = {
    {Py_tp_new, remote_new},
    {Py_tp_dealloc, store_dealloc},
    {Py_tp_methods, remote_methods},
    {0, NULL},
};

PyType_Spec tsr_binding_remote_spec = {"tsrdb._core.Remote", sizeof(tsr_binding_place), 0, Py_TPFLAGS_DEFAULT,
                                       remote_slots};
