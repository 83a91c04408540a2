/* Views as NumPy arrays, and arrays as views. The only file that uses NumPy's C API. */
#include "binding.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

bool tsr_binding_import_numpy(void) {
    return _import_array() == 0;
}

static void pack_strides(tsr_binding_layout *layout, int64_t item_size) {
    /* The product can wrap only in an empty tensor, whose strides are never followed. */
    uint64_t stride = (uint64_t)item_size;
    for (int i = layout->rank - 1; i >= 0; i--) {
        layout->strides[i] = (int64_t)(stride & INT64_MAX);
        stride *= tsr_max((uint64_t)layout->shape[i], 1);
    }
}

bool tsr_binding_lay_out(const tsr_tensor *tensor, bool as_bytes, tsr_binding_layout *out) {
    if (!tensor->data && tensor->size > 0) {
        PyErr_SetString(PyExc_ValueError, "the view holds only a header");
        return false;
    }
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    const int64_t *strides = tensor->size > 0 ? tensor->strides : NULL;
    out->rank = (int)tensor->rank;
    for (int i = 0; i < out->rank; i++) {
        out->shape[i] = (int64_t)tensor->shape[i];
        out->strides[i] = strides ? strides[i] : 0;
    }
    if (as_bytes) {
        int last = out->rank - 1;
        bool whole_rows = last >= 0 && tensor->shape[last] % info->unit_values == 0;
        uint64_t units = whole_rows ? tensor->shape[last] / info->unit_values : 0;
        if (strides && last >= 0 && (!whole_rows || (units > 1 && strides[last] != info->unit_bytes))) {
            PyErr_Format(PyExc_ValueError, "this slice of %s values is not rows of bytes, so it needs a copy",
                         info->name);
            return false;
        }
        if (!whole_rows) {
            out->rank = 1;
            last = 0;
        }
        out->shape[last] = (int64_t)(whole_rows ? units * info->unit_bytes : tensor->size);
        out->strides[last] = 1;
    }
    if (!strides)
        pack_strides(out, as_bytes ? 1 : info->unit_bytes);
    return true;
}

/* A borrowed NumPy dtype, or None if NumPy has none. */
static PyObject *numpy_dtype(tsr_dtype dtype) {
    static PyObject *known[TSR_DTYPE_Q4_0];
    if ((size_t)dtype >= TSR_COUNT_OF(known))
        return Py_None;
    if (!known[dtype])
        known[dtype] = PyMapping_GetItemString(tsr_binding_shared.numpy_dtypes, tsr_dtype_name(dtype));
    return known[dtype];
}

/* How a tensor appears in NumPy. The dtype is borrowed. */
static PyObject *describe_array(const tsr_tensor *tensor, tsr_binding_layout *layout) {
    PyObject *dtype = numpy_dtype(tensor->dtype);
    if (!dtype || !tsr_binding_lay_out(tensor, dtype == Py_None, layout))
        return NULL;
    return dtype == Py_None ? numpy_dtype(TSR_DTYPE_U8) : dtype;
}

PyObject *tsr_binding_array_over(PyObject *self) {
    const tsr_binding_view *view = (tsr_binding_view *)self;
    const tsr_tensor *tensor = tsr_view_tensor(view->view);
    tsr_binding_layout layout;
    PyObject *dtype = describe_array(tensor, &layout);
    if (!dtype)
        return NULL;
    /* Given no address, NumPy would allocate. */
    static _Alignas(TSR_ALIGNMENT) char nothing[TSR_ALIGNMENT];
    void *data = tensor->data ? (void *)tensor->data : nothing;
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(dtype), layout.rank, layout.shape,
                                           layout.strides, data, view->writable ? NPY_ARRAY_WRITEABLE : 0, NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(self)) != 0)
        Py_CLEAR(array);
    return array;
}

/* False, with nothing raised, if the array's dtype is not one of ours in native byte order. */
static bool array_dtype(PyArrayObject *array, tsr_dtype *out) {
    PyObject *name = PyObject_GetItem(tsr_binding_shared.numpy_names, (PyObject *)PyArray_DESCR(array));
    bool known = name && name != Py_None && tsr_binding_read_dtype(name, out);
    Py_XDECREF(name);
    return known;
}

/* The stored tensor that an array was borrowed from, if saving just the array would lose its dtype or its scales. */
static tsr_view *original_view(PyArrayObject *array, tsr_dtype dtype) {
    PyObject *base = PyArray_BASE(array);
    if (!base || Py_TYPE(base) != tsr_binding_shared.view || ((tsr_binding_view *)base)->writable)
        return NULL;
    tsr_view *view = ((tsr_binding_view *)base)->view;
    const tsr_tensor *tensor = tsr_view_tensor(view);
    if (tensor->whole || (tensor->dtype == dtype && !tensor->quant))
        return NULL;
    tsr_binding_layout layout;
    bool untouched = describe_array(tensor, &layout) == (PyObject *)PyArray_DESCR(array) &&
                     layout.rank == PyArray_NDIM(array) && PyArray_IS_C_CONTIGUOUS(array);
    for (int i = 0; untouched && i < layout.rank; i++)
        untouched = layout.shape[i] == PyArray_DIM(array, i);
    return untouched ? view : NULL;
}

bool tsr_binding_array_view(PyObject *object, tsr_view **out) {
    PyArrayObject *array = (PyArrayObject *)object;
    tsr_tensor tensor = {.struct_size = sizeof tensor};
    *out = NULL;
    if (!PyArray_CheckExact(object) || !array_dtype(array, &tensor.dtype))
        return !PyErr_Occurred();
    tsr_view *original = original_view(array, tensor.dtype);
    if (original) {
        *out = tsr_view_retain(original);
        return true;
    }
    tensor.rank = (uint32_t)PyArray_NDIM(array);
    tensor.shape = (const uint64_t *)PyArray_DIMS(array);
    tensor.strides = PyArray_IS_C_CONTIGUOUS(array) ? NULL : PyArray_STRIDES(array);
    tensor.data = PyArray_DATA(array);
    tsr_error err;
    return tsr_binding_ok(tsr_payload_size(tensor.dtype, tensor.rank, tensor.shape, &tensor.size, &err), &err) &&
           tsr_binding_ok(tsr_view_wrap(&tensor, "", NULL, NULL, out, &err), &err);
}

bool tsr_binding_array_values(PyObject *object, const void **data, tsr_dtype *dtype, uint64_t *count) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_IS_C_CONTIGUOUS(array) || !array_dtype(array, dtype)) {
        if (!PyErr_Occurred())
            PyErr_SetString(PyExc_TypeError, "expected a C-contiguous NumPy array of numbers");
        return false;
    }
    *data = PyArray_DATA(array);
    *count = (uint64_t)PyArray_SIZE(array);
    return true;
}

int tsr_binding_read_indices(PyObject *object, void *indices) {
    PyArrayObject *array = (PyArrayObject *)object;
    if (!PyArray_Check(object) || !PyArray_ISCARRAY_RO(array) || !PyArray_ISSIGNED(array) ||
        PyArray_ITEMSIZE(array) != sizeof(int64_t)) {
        PyErr_SetString(PyExc_TypeError, "expected an aligned, C-contiguous NumPy array of int64");
        return false;
    }
    *(tsr_binding_indices *)indices = (tsr_binding_indices){.values = PyArray_DATA(array),
                                                            .shape = PyArray_DIMS(array),
                                                            .count = (size_t)PyArray_SIZE(array),
                                                            .rank = (uint32_t)PyArray_NDIM(array)};
    return true;
}

PyObject *tsr_binding_address(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array))
        return PyErr_Format(PyExc_TypeError, "expected a NumPy array");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}
