/* _core.Device: the memory of a GPU or of the host, by address. The caller keeps that memory alive during a call. */
#include "binding.h"

static tsr_device *device_of(PyObject *self) {
    return ((tsr_binding_device *)self)->device;
}

static PyObject *device_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(keywords)) {
    int ordinal = 0;
    if (!PyArg_ParseTuple(args, "|i", &ordinal))
        return NULL;
    tsr_device_kind kind = PyTuple_Size(args) ? TSR_DEVICE_CUDA : TSR_DEVICE_HOST;
    tsr_binding_device *self = tsr_binding_new(type);
    if (!self)
        return NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_device_open(kind, ordinal, &self->device, &err));
    if (tsr_binding_ok(status, &err))
        return (PyObject *)self;
    Py_DECREF((PyObject *)self);
    return NULL;
}

static void device_dealloc(PyObject *self) {
    TSR_BINDING_UNLOCKED(tsr_device_close(device_of(self)));
    tsr_binding_free(self);
}

/* ---- Loading and comparing ---- */

/* Borrows its views from a tuple, which no other thread can change. */
typedef struct {
    tsr_device_tensor *tensors;
    size_t count;
} places;

static void places_free(places *all) {
    for (size_t i = 0; i < all->count; i++)
        free((void *)all->tensors[i].ranges);
    free(all->tensors);
}

/* Reads (view, ranges, dtype or None, address, size). */
static bool read_place(PyObject *tuple, tsr_device_tensor *out) {
    tsr_binding_view *view = NULL;
    tsr_binding_selection part;
    PyObject *to = NULL;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(tuple, "O!O&OO&n", tsr_binding_shared.view, &view, tsr_binding_read_selection, &part, &to,
                          tsr_binding_read_address, &out->data, &size))
        return false;
    out->struct_size = sizeof *out;
    out->view = view->view;
    out->capacity = (size_t)size;
    out->convert = to != Py_None;
    if (part.count > 0) {
        tsr_range *ranges = malloc(part.count * sizeof *ranges);
        if (!ranges)
            return PyErr_NoMemory();
        out->ranges = memcpy(ranges, part.ranges, part.count * sizeof *ranges);
        out->range_count = part.count;
    }
    return !out->convert || tsr_binding_read_dtype(to, &out->to);
}

/* The caller frees `all`, even after a failure. */
static bool read_places(PyObject *tuple, places *all) {
    Py_ssize_t count = PyTuple_Size(tuple);
    *all = (places){0};
    if (count < 0)
        return false;
    all->tensors = calloc((size_t)count + 1, sizeof *all->tensors);
    if (!all->tensors)
        return PyErr_NoMemory();
    all->count = (size_t)count;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_place(PyTuple_GetItem(tuple, i), &all->tensors[i]))
            return false;
    return true;
}

static PyObject *load(PyObject *self, PyObject *tuple, const tsr_device_options *options) {
    places all;
    tsr_error err;
    tsr_status status = TSR_OK;
    if (read_places(tuple, &all))
        TSR_BINDING_UNLOCKED(status = tsr_device_load(device_of(self), all.tensors, all.count, options, &err));
    places_free(&all);
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_load(PyObject *self, PyObject *args) {
    PyObject *tuple = NULL;
    tsr_binding_watch watch = {0};
    tsr_device_options options = TSR_SIZED(tsr_device_options, .progress = tsr_binding_progress(&watch));
    if (!PyArg_ParseTuple(args, "OO&O", &tuple, tsr_binding_read_address, &options.stream, &watch.progress))
        return NULL;
    return load(self, tuple, &options);
}

/* Has no progress callback, so that Ctrl-C cannot leave live tensors half written. */
static PyObject *device_overwrite(PyObject *self, PyObject *args) {
    PyObject *tuple = NULL;
    tsr_device_options options = {.struct_size = sizeof options};
    if (!PyArg_ParseTuple(args, "OO&", &tuple, tsr_binding_read_address, &options.stream))
        return NULL;
    return load(self, tuple, &options);
}

static PyObject *device_verify(PyObject *self, PyObject *tuple) {
    tsr_binding_watch watch = {.progress = Py_None};
    return load(self, tuple,
                &TSR_SIZED(tsr_device_options, .progress = tsr_binding_progress(&watch), .verify_only = true));
}

static PyObject *compare(PyObject *self, const places *all, const tsr_device_options *options) {
    bool *differs = calloc(all->count + 1, sizeof *differs);
    if (!differs)
        return PyErr_NoMemory();
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status =
                             tsr_device_compare(device_of(self), all->tensors, all->count, options, differs, &err));
    PyObject *answers = tsr_binding_ok(status, &err) ? PyList_New(0) : NULL;
    for (size_t i = 0; answers && i < all->count; i++)
        if (!tsr_binding_append(answers, PyBool_FromLong(differs[i])))
            Py_CLEAR(answers);
    free(differs);
    return answers;
}

static PyObject *device_compare(PyObject *self, PyObject *args) {
    PyObject *tuple = NULL;
    tsr_binding_watch watch = {.progress = Py_None};
    tsr_device_options options = TSR_SIZED(tsr_device_options, .progress = tsr_binding_progress(&watch));
    if (!PyArg_ParseTuple(args, "OO&", &tuple, tsr_binding_read_address, &options.stream))
        return NULL;
    places all;
    PyObject *answers = read_places(tuple, &all) ? compare(self, &all, &options) : NULL;
    places_free(&all);
    return answers;
}

/* ---- Staging ---- */

/* Reads (address, size, offset in the staging memory). */
static bool read_range(PyObject *tuple, const tsr_binding_staging *staging, tsr_device_range *out) {
    Py_ssize_t size = 0, offset = 0;
    if (!PyArg_ParseTuple(tuple, "O&nn", tsr_binding_read_address, &out->data, &size, &offset))
        return false;
    if (size < 0 || offset < 0 || size > staging->size - offset) {
        PyErr_SetString(PyExc_ValueError, "the copy does not fit in the staging memory");
        return false;
    }
    out->size = (size_t)size;
    out->copy = (char *)tsr_staging_data(staging->staging) + offset;
    return true;
}

static PyObject *device_download(PyObject *self, PyObject *args) {
    PyObject *tuple = NULL;
    tsr_binding_staging *staging = NULL;
    tsr_binding_watch watch = {.progress = Py_None};
    tsr_device_options options = TSR_SIZED(tsr_device_options, .progress = tsr_binding_progress(&watch));
    if (!PyArg_ParseTuple(args, "O!O!O&", &PyTuple_Type, &tuple, tsr_binding_shared.staging, &staging,
                          tsr_binding_read_address, &options.stream))
        return NULL;
    size_t count = (size_t)PyTuple_Size(tuple);
    tsr_device_range *ranges = calloc(count + 1, sizeof *ranges);
    if (!ranges)
        return PyErr_NoMemory();
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = read_range(PyTuple_GetItem(tuple, (Py_ssize_t)i), staging, &ranges[i]);
    tsr_error err;
    tsr_status status = TSR_OK;
    if (ok)
        TSR_BINDING_UNLOCKED(status =
                                 tsr_device_download(device_of(self), ranges, count, staging->staging, &options, &err));
    free(ranges);
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyObject *device_pin(PyObject *self, PyObject *args) {
    tsr_binding_staging *staging = NULL;
    if (!PyArg_ParseTuple(args, "O!", tsr_binding_shared.staging, &staging))
        return NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_staging_pin(staging->staging, device_of(self), &err));
    return tsr_binding_ok(status, &err) ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"compare", device_compare, METH_VARARGS, NULL},
    {"download", device_download, METH_VARARGS, NULL},
    {"load", device_load, METH_VARARGS, NULL},
    {"overwrite", device_overwrite, METH_VARARGS, NULL},
    {"pin", device_pin, METH_VARARGS, NULL},
    {"verify", device_verify, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, device_new},
    {Py_tp_dealloc, device_dealloc},
    {Py_tp_methods, methods},
    {0, NULL},
};

PyType_Spec tsr_binding_device_spec = {"tsrdb._core.Device", sizeof(tsr_binding_device), 0, Py_TPFLAGS_DEFAULT, slots};
