/* Names, shapes, slices and metadata, between C and Python. */
#include "binding.h"

PyObject *tsr_binding_text(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "surrogateescape");
}

const char *tsr_binding_name(PyObject *text) {
    if (!PyUnicode_Check(text)) {
        PyErr_Format(PyExc_TypeError, "a name must be a str, found %R", text);
        return NULL;
    }
    Py_ssize_t size = 0;
    const char *name = PyUnicode_AsUTF8AndSize(text, &size);
    if (name && strlen(name) != (size_t)size) {
        PyErr_Format(PyExc_ValueError, "the name %R holds a NUL character", text);
        return NULL;
    }
    return name;
}

bool tsr_binding_append(PyObject *list, PyObject *item) {
    bool ok = item && PyList_Append(list, item) == 0;
    Py_XDECREF(item);
    return ok;
}

PyObject *tsr_binding_dimensions(const uint64_t *values, uint32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (uint32_t i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromUnsignedLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

bool tsr_binding_read_dimensions(PyObject *tuple, int64_t *values, uint32_t *count) {
    Py_ssize_t size = PyTuple_Size(tuple);
    if (size > TSR_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "a tensor has at most %d axes, found %zd", TSR_MAX_RANK, size);
    for (Py_ssize_t i = 0; i < size && !PyErr_Occurred(); i++)
        values[i] = PyLong_AsLongLong(PyTuple_GetItem(tuple, i));
    *count = (uint32_t)size;
    return !PyErr_Occurred();
}

int tsr_binding_read_dtype(PyObject *name, void *dtype) {
    tsr_error err;
    const char *text = tsr_binding_name(name);
    return text && tsr_binding_ok(tsr_dtype_parse(text, dtype, &err), &err);
}

int tsr_binding_read_address(PyObject *number, void *pointer) {
    *(void **)pointer = PyLong_AsVoidPtr(number);
    return !PyErr_Occurred();
}

int tsr_binding_read_selection(PyObject *tuple, void *selection) {
    tsr_binding_selection *part = selection;
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > TSR_MAX_RANK)
        PyErr_Format(PyExc_IndexError, "a tensor has at most %d axes, found %zd indices", TSR_MAX_RANK, count);
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++) {
        long long start = 0, stop = 0, step = 0;
        if (PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "LLL", &start, &stop, &step))
            part->ranges[i] = (tsr_range){start, stop, step};
    }
    part->count = (size_t)count;
    return !PyErr_Occurred();
}

PyObject *tsr_binding_meta_entry(const char *key, const tsr_value *value) {
    return Py_BuildValue("NiOKy#", tsr_binding_text(key), (int)value->type, value->is_array ? Py_True : Py_False,
                         (unsigned long long)value->count, value->size ? value->data : "", (Py_ssize_t)value->size);
}

PyObject *tsr_binding_meta(const tsr_meta *meta) {
    PyObject *entries = PyList_New(0);
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; entries && tsr_meta_at(meta, i, &key, &value); i++)
        if (!tsr_binding_append(entries, tsr_binding_meta_entry(key, &value)))
            Py_CLEAR(entries);
    return entries;
}
