/* _core.Txn: a transaction, guarded against use by two threads at once and by a forked child. */
#include "binding.h"

#include <unistd.h>

typedef struct {
    PyObject ob_base;
    tsr_txn *txn;            /* NULL once closed. */
    tsr_binding_watch watch; /* Owns its reference to `progress`. */
    pid_t process;
    bool busy;
} txn_object;

PyObject *tsr_binding_txn_begin(tsr_store *store, PyObject *progress) {
    txn_object *self = tsr_binding_new(tsr_binding_shared.txn);
    if (!self)
        return NULL;
    self->watch.progress = Py_NewRef(progress);
    self->process = getpid();
    tsr_txn_options options = TSR_SIZED(tsr_txn_options, .progress = tsr_binding_progress(&self->watch));
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_txn_begin(store, &options, &self->txn, &err));
    if (tsr_binding_ok(status, &err))
        return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return NULL;
}

/* In a forked child, closing would discard what the parent has staged. */
static void end(txn_object *self) {
    tsr_txn *txn = self->txn;
    self->txn = NULL;
    if (txn && self->process == getpid())
        TSR_BINDING_UNLOCKED(tsr_txn_close(txn));
}

static void txn_dealloc(PyObject *object) {
    txn_object *self = (txn_object *)object;
    end(self);
    Py_XDECREF(self->watch.progress);
    tsr_binding_free(object);
}

/* Claims the transaction until `leave`. */
static tsr_txn *enter(PyObject *object) {
    txn_object *self = (txn_object *)object;
    if (!self->txn)
        PyErr_SetString(PyExc_ValueError, "the transaction has ended");
    else if (self->process != getpid())
        PyErr_SetString(PyExc_RuntimeError, "the transaction belongs to the parent process");
    else if (self->busy)
        PyErr_SetString(PyExc_RuntimeError, "the transaction is in use; it serves one thread at a time");
    else
        self->busy = true;
    return PyErr_Occurred() ? NULL : self->txn;
}

static PyObject *leave(PyObject *self, tsr_status status, const tsr_error *err) {
    ((txn_object *)self)->busy = false;
    return tsr_binding_ok(status, err) ? Py_NewRef(Py_None) : NULL;
}

/* Ends a method with one call, made without the GIL, that may use `txn` and `err`. */
#define RETURN_CALL(self, call)                \
    do {                                       \
        tsr_txn *txn = enter(self);            \
        if (!txn)                              \
            return NULL;                       \
        tsr_error err;                         \
        tsr_status status = TSR_OK;            \
        TSR_BINDING_UNLOCKED(status = (call)); \
        return leave((self), status, &err);    \
    } while (0)

static PyObject *txn_close(PyObject *object, PyObject *Py_UNUSED(unused)) {
    txn_object *self = (txn_object *)object;
    if (self->busy && self->process == getpid())
        return PyErr_Format(PyExc_RuntimeError, "the transaction is in use; it serves one thread at a time");
    end(self);
    Py_RETURN_NONE;
}

/* ---- Puts ---- */

/* Small tensors are put many at a time, since taking the GIL back from a busy thread can cost milliseconds. The limit
 * on bytes bounds the memory held by converted copies. */
enum { BATCH_TENSORS = 512, BATCH_BYTES = 16 << 20 };

typedef struct {
    PyObject *key, *value; /* Keep `name` and the view's memory alive. */
    const char *name;
    tsr_view *view;
    tsr_device *device; /* Or NULL, if the view's memory is the host's. */
    void *stream;
} pending_put;

typedef struct {
    pending_put puts[BATCH_TENSORS];
    size_t count;
    uint64_t bytes;
} batch;

/* Takes a view, an array, or (view, device, stream). Leaves no view for anything else. */
static bool read_value(pending_put *put) {
    tsr_binding_view *view = (tsr_binding_view *)put->value;
    if (PyTuple_CheckExact(put->value)) {
        tsr_binding_device *device = NULL;
        if (!PyArg_ParseTuple(put->value, "O!O!O&", tsr_binding_shared.view, &view, tsr_binding_shared.device, &device,
                              tsr_binding_read_address, &put->stream))
            return false;
        put->device = device->device;
    } else if (Py_TYPE(put->value) != tsr_binding_shared.view) {
        return tsr_binding_array_view(put->value, &put->view);
    }
    put->view = tsr_view_retain(view->view);
    return true;
}

/* Adds a (name, value) pair. `convert` turns a value that is not a plain array into one, or into a view. */
static bool batch_add(batch *pending, PyObject *pair, PyObject *convert) {
    PyObject *key = NULL, *value = NULL;
    if (!PyArg_UnpackTuple(pair, "put_all", 2, 2, &key, &value))
        return false;
    pending_put *put = &pending->puts[pending->count++];
    *put = (pending_put){.key = Py_NewRef(key), .value = Py_NewRef(value), .name = tsr_binding_name(key)};
    if (!put->name || !read_value(put))
        return false;
    if (!put->view) {
        Py_DECREF(put->value);
        put->value = PyObject_CallFunctionObjArgs(convert, key, value, NULL);
        if (!put->value || !read_value(put))
            return false;
    }
    if (!put->view) {
        PyErr_Format(PyExc_TypeError, "cannot store %R: it is not a tensor", key);
        return false;
    }
    pending->bytes += tsr_view_tensor(put->view)->size;
    return true;
}

static tsr_status put_one(const pending_put *put, tsr_txn *txn, const char *collection, tsr_error *err) {
    const tsr_tensor *tensor = tsr_view_tensor(put->view);
    if (!put->device)
        return tsr_txn_put(txn, collection, put->name, tensor, err);
    tsr_device_options options = TSR_SIZED(tsr_device_options, .stream = put->stream);
    return tsr_txn_put_device(txn, collection, put->name, tensor, put->device, &options, err);
}

static tsr_status batch_put(const batch *pending, tsr_txn *txn, const char *collection, tsr_error *err) {
    for (size_t i = 0; i < pending->count; i++)
        TSR_TRY(put_one(&pending->puts[i], txn, collection, err));
    return TSR_OK;
}

static void batch_clear(batch *pending) {
    for (size_t i = 0; i < pending->count; i++) {
        tsr_view_release(pending->puts[i].view);
        Py_DECREF(pending->puts[i].key);
        Py_XDECREF(pending->puts[i].value);
    }
    pending->count = 0;
    pending->bytes = 0;
}

/* Returns false at the end of the pairs, and after a failure. */
static bool batch_fill(batch *pending, PyObject *pairs, PyObject *convert) {
    while (pending->count < BATCH_TENSORS && pending->bytes < BATCH_BYTES) {
        PyObject *pair = PyIter_Next(pairs);
        bool added = pair && batch_add(pending, pair, convert);
        Py_XDECREF(pair);
        if (!added)
            return false;
    }
    return PyErr_CheckSignals() == 0;
}

static PyObject *txn_put_all(PyObject *self, PyObject *args) {
    const char *collection = NULL;
    PyObject *iterable = NULL, *convert = NULL;
    if (!PyArg_ParseTuple(args, "sOO", &collection, &iterable, &convert))
        return NULL;
    PyObject *pairs = PyObject_GetIter(iterable);
    tsr_txn *txn = pairs ? enter(self) : NULL;
    if (!txn) {
        Py_XDECREF(pairs);
        return NULL;
    }
    batch pending;
    pending.count = 0;
    pending.bytes = 0;
    tsr_error err;
    tsr_status status = TSR_OK;
    for (bool more = true; more && status == TSR_OK && !PyErr_Occurred();) {
        more = batch_fill(&pending, pairs, convert);
        if (!PyErr_Occurred())
            TSR_BINDING_UNLOCKED(status = batch_put(&pending, txn, collection, &err));
        batch_clear(&pending);
    }
    Py_DECREF(pairs);
    return leave(self, status, &err);
}

static PyObject *txn_copy_collection(PyObject *self, PyObject *args) {
    const char *collection = NULL;
    tsr_binding_snapshot *source = NULL;
    if (!PyArg_ParseTuple(args, "sO!", &collection, tsr_binding_shared.snapshot, &source))
        return NULL;
    RETURN_CALL(self, tsr_txn_copy_collection(txn, collection, source->snap, &err));
}

static PyObject *txn_import_source(PyObject *self, PyObject *args) {
    const char *collection = NULL;
    tsr_binding_source *source = NULL;
    PyObject *cast = NULL;
    tsr_binding_watch watch = {0};
    if (!PyArg_ParseTuple(args, "sO!OO", &collection, tsr_binding_shared.source, &source, &cast, &watch.progress))
        return NULL;
    tsr_import_options options =
        TSR_SIZED(tsr_import_options, .cast = cast != Py_None, .progress = tsr_binding_progress(&watch));
    if (options.cast && !tsr_binding_read_dtype(cast, &options.cast_to))
        return NULL;
    RETURN_CALL(self, tsr_import(txn, collection, source->source, &options, &err));
}

/* ---- Side files ---- */

static PyObject *put_file(PyObject *self, const char *collection, const char *path, const Py_buffer *contents) {
    RETURN_CALL(self, tsr_txn_put_file(txn, collection, path, contents->buf, (size_t)contents->len, &err));
}

static PyObject *txn_put_file(PyObject *self, PyObject *args) {
    const char *collection = NULL, *path = NULL;
    Py_buffer contents;
    if (!PyArg_ParseTuple(args, "ssy*", &collection, &path, &contents))
        return NULL;
    PyObject *done = put_file(self, collection, path, &contents);
    PyBuffer_Release(&contents);
    return done;
}

static PyObject *txn_remove_file(PyObject *self, PyObject *args) {
    const char *collection = NULL, *path = NULL;
    if (!PyArg_ParseTuple(args, "ss", &collection, &path))
        return NULL;
    RETURN_CALL(self, tsr_txn_remove_file(txn, collection, path, &err));
}

static PyObject *txn_keep_files(PyObject *self, PyObject *args) {
    const char *collection = NULL, *from = NULL;
    if (!PyArg_ParseTuple(args, "ss", &collection, &from))
        return NULL;
    RETURN_CALL(self, tsr_txn_keep_files(txn, collection, from, &err));
}

/* ---- Edits ---- */

static PyObject *txn_clear(PyObject *self, PyObject *name) {
    const char *collection = tsr_binding_name(name);
    if (!collection)
        return NULL;
    RETURN_CALL(self, tsr_txn_clear(txn, collection, &err));
}

static PyObject *txn_remove(PyObject *self, PyObject *args) {
    const char *collection = NULL, *name = NULL;
    if (!PyArg_ParseTuple(args, "ss", &collection, &name))
        return NULL;
    RETURN_CALL(self, tsr_txn_remove(txn, collection, name, &err));
}

static PyObject *txn_tie(PyObject *self, PyObject *args) {
    const char *collection = NULL, *name = NULL, *target = NULL;
    if (!PyArg_ParseTuple(args, "sss", &collection, &name, &target))
        return NULL;
    RETURN_CALL(self, tsr_txn_tie(txn, collection, name, target, &err));
}

static PyObject *txn_set_meta(PyObject *self, PyObject *args) {
    const char *collection = NULL, *tensor = NULL, *key = NULL, *data = NULL;
    int type = 0, is_array = 0;
    unsigned long long count = 0;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(args, "szs|ipKy#", &collection, &tensor, &key, &type, &is_array, &count, &data, &size))
        return NULL;
    tsr_value value = {(tsr_value_type)type, is_array, count, data, (size_t)size};
    RETURN_CALL(self, tsr_txn_set_meta(txn, collection, tensor, key, data ? &value : NULL, &err));
}

static PyObject *txn_expect(PyObject *self, PyObject *args) {
    const char *collection = NULL;
    unsigned long long generation = 0;
    if (!PyArg_ParseTuple(args, "sK", &collection, &generation))
        return NULL;
    RETURN_CALL(self, tsr_txn_expect(txn, collection, generation, &err));
}

/* ---- Ending ---- */

static PyObject *txn_adopt(PyObject *self, PyObject *args) {
    const char *token = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(args, "y#", &token, &size))
        return NULL;
    RETURN_CALL(self, tsr_txn_adopt(txn, token, (size_t)size, &err));
}

static PyObject *prepare(PyObject *self, void **token, size_t *size) {
    RETURN_CALL(self, tsr_txn_prepare(txn, token, size, &err));
}

static PyObject *txn_prepare(PyObject *self, PyObject *Py_UNUSED(unused)) {
    void *token = NULL;
    size_t size = 0;
    PyObject *done = prepare(self, &token, &size);
    PyObject *bytes = done ? PyBytes_FromStringAndSize(token, (Py_ssize_t)size) : NULL;
    Py_XDECREF(done);
    tsr_free(token);
    return bytes;
}

static PyObject *commit(PyObject *self, uint64_t *generation) {
    RETURN_CALL(self, tsr_txn_commit(txn, generation, &err));
}

static PyObject *txn_commit(PyObject *self, PyObject *Py_UNUSED(unused)) {
    uint64_t generation = 0;
    PyObject *done = commit(self, &generation);
    if (!done)
        return NULL;
    Py_DECREF(done);
    return PyLong_FromUnsignedLongLong(generation);
}

static PyMethodDef methods[] = {
    {"adopt", txn_adopt, METH_VARARGS, NULL},
    {"clear", txn_clear, METH_O, NULL},
    {"close", txn_close, METH_NOARGS, NULL},
    {"commit", txn_commit, METH_NOARGS, NULL},
    {"copy_collection", txn_copy_collection, METH_VARARGS, NULL},
    {"expect", txn_expect, METH_VARARGS, NULL},
    {"import_source", txn_import_source, METH_VARARGS, NULL},
    {"keep_files", txn_keep_files, METH_VARARGS, NULL},
    {"prepare", txn_prepare, METH_NOARGS, NULL},
    {"put_all", txn_put_all, METH_VARARGS, NULL},
    {"put_file", txn_put_file, METH_VARARGS, NULL},
    {"remove", txn_remove, METH_VARARGS, NULL},
    {"remove_file", txn_remove_file, METH_VARARGS, NULL},
    {"set_meta", txn_set_meta, METH_VARARGS, NULL},
    {"tie", txn_tie, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_dealloc, txn_dealloc}, {Py_tp_methods, methods}, {0, NULL}};

PyType_Spec tsr_binding_txn_spec = {"tsrdb._core.Txn", sizeof(txn_object), 0,
                                    Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
