/* _core.View: a tensor's header, its values, or a private copy of them. */
#include "binding.h"

#include "os/mapping.h"

static tsr_view *view_of(PyObject *self) {
    return ((tsr_binding_view *)self)->view;
}

static const tsr_tensor *tensor_of(PyObject *self) {
    return tsr_view_tensor(view_of(self));
}

PyObject *tsr_binding_view_new(tsr_view *view, bool writable) {
    tsr_binding_view *self = tsr_binding_new(tsr_binding_shared.view);
    if (!self) {
        tsr_view_release(view);
        return NULL;
    }
    self->view = view;
    self->writable = writable;
    return (PyObject *)self;
}

static void view_dealloc(PyObject *self) {
    tsr_view_release(view_of(self));
    Py_XDECREF(((tsr_binding_view *)self)->owner);
    tsr_binding_free(self);
}

PyObject *tsr_binding_array_new(tsr_view *view) {
    tsr_error err;
    if (!tsr_binding_ok(tsr_view_detach(&view, &err), &err)) {
        tsr_view_release(view);
        return NULL;
    }
    PyObject *base = tsr_binding_view_new(view, false);
    PyObject *array = base ? tsr_binding_array_over(base) : NULL;
    Py_XDECREF(base);
    return array;
}

static PyObject *view_array(PyObject *self, PyObject *Py_UNUSED(unused)) {
    const tsr_binding_view *view = (tsr_binding_view *)self;
    return view->writable || view->owner ? tsr_binding_array_over(self)
                                         : tsr_binding_array_new(tsr_view_retain(view->view));
}

/* ---- Wrapping the caller's memory ---- */

/* Reads a tuple with one entry for each axis. */
static bool read_axes(PyObject *tuple, uint32_t rank, int64_t *values) {
    uint32_t count = 0;
    if (!tsr_binding_read_dimensions(tuple, values, &count))
        return false;
    if (count != rank)
        PyErr_Format(PyExc_ValueError, "expected one entry for each of %u axes, found %R", rank, tuple);
    return count == rank;
}

static bool read_quant(PyObject *tuple, uint32_t rank, int64_t *block, tsr_quant *quant) {
    PyObject *block_tuple = NULL, *scales = NULL, *zero_points = NULL;
    *quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_AFFINE, .block = (const uint64_t *)block);
    uint64_t zero_count = 0;
    if (!PyArg_ParseTuple(tuple, "OOO", &block_tuple, &scales, &zero_points) || !read_axes(block_tuple, rank, block) ||
        !tsr_binding_array_values(scales, &quant->scales, &quant->scale_dtype, &quant->count) ||
        !tsr_binding_array_values(zero_points, &quant->zero_points, &quant->zero_dtype, &zero_count))
        return false;
    if (zero_count != quant->count)
        PyErr_SetString(PyExc_ValueError, "expected as many zero points as scales");
    return zero_count == quant->count;
}

static bool read_shard(PyObject *tuple, uint32_t rank, int64_t *global_shape, int64_t *offset) {
    PyObject *shape_tuple = NULL, *offset_tuple = NULL;
    return PyArg_ParseTuple(tuple, "OO", &shape_tuple, &offset_tuple) && read_axes(shape_tuple, rank, global_shape) &&
           read_axes(offset_tuple, rank, offset);
}

PyObject *tsr_binding_wrap(PyObject *Py_UNUSED(module), PyObject *args) {
    PyObject *name = NULL, *address = NULL, *owner = NULL, *shape_tuple = NULL, *strides_tuple = NULL;
    PyObject *quant_tuple = NULL, *shard_tuple = NULL;
    int64_t shape[TSR_MAX_RANK], strides[TSR_MAX_RANK], block[TSR_MAX_RANK];
    int64_t global_shape[TSR_MAX_RANK], offset[TSR_MAX_RANK];
    tsr_quant quant;
    tsr_shard shard = {(const uint64_t *)global_shape, (const uint64_t *)offset};
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .shape = (const uint64_t *)shape);
    if (!PyArg_ParseTuple(args, "OOOO&OOOO", &name, &owner, &address, tsr_binding_read_dtype, &tensor.dtype,
                          &shape_tuple, &strides_tuple, &quant_tuple, &shard_tuple) ||
        !tsr_binding_read_dimensions(shape_tuple, shape, &tensor.rank))
        return NULL;
    tensor.strides = strides_tuple == Py_None ? NULL : strides;
    tensor.quant = quant_tuple == Py_None ? NULL : &quant;
    tensor.shard = shard_tuple == Py_None ? NULL : &shard;
    if ((tensor.strides && !read_axes(strides_tuple, tensor.rank, strides)) ||
        (tensor.quant && !read_quant(quant_tuple, tensor.rank, block, &quant)) ||
        (tensor.shard && !read_shard(shard_tuple, tensor.rank, global_shape, offset)))
        return NULL;

    tsr_error err;
    tsr_view *view = NULL;
    const char *text = tsr_binding_name(name);
    if (!text || !tsr_binding_ok(tsr_payload_size(tensor.dtype, tensor.rank, tensor.shape, &tensor.size, &err), &err))
        return NULL;
    tensor.data = tensor.size ? PyLong_AsVoidPtr(address) : "";
    if (PyErr_Occurred() || !tsr_binding_ok(tsr_view_wrap(&tensor, text, NULL, NULL, &view, &err), &err))
        return NULL;
    PyObject *self = tsr_binding_view_new(view, false);
    if (self) /* The arguments hold the scales as well as the owner. */
        ((tsr_binding_view *)self)->owner = Py_NewRef(args);
    return self;
}

/* ---- Slices and copies ---- */

static PyObject *view_slice_shape(PyObject *self, PyObject *ranges) {
    tsr_binding_selection part;
    uint64_t shape[TSR_MAX_RANK];
    uint32_t rank = 0;
    tsr_error err;
    if (!tsr_binding_read_selection(ranges, &part) ||
        !tsr_binding_ok(tsr_view_slice_shape(view_of(self), part.ranges, part.count, &rank, shape, &err), &err))
        return NULL;
    return tsr_binding_dimensions(shape, rank);
}

static PyObject *view_slice(PyObject *self, PyObject *ranges) {
    tsr_binding_selection part;
    if (!tsr_binding_read_selection(ranges, &part))
        return NULL;
    tsr_view *slice = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_view_slice(view_of(self), part.ranges, part.count, &slice, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_view_new(slice, false) : NULL;
}

static PyObject *view_copy_on_write(PyObject *self, PyObject *args) {
    int never_copy = 0;
    if (!PyArg_ParseTuple(args, "|p", &never_copy))
        return NULL;
    tsr_view *copy = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(
        status = (never_copy ? tsr_view_map_privately : tsr_view_copy_on_write)(view_of(self), &copy, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_view_new(copy, true) : NULL;
}

/* What to copy: a slice, or some of its rows, converted unless `to` is TSR_DTYPE_LIMIT. */
typedef struct {
    tsr_binding_selection part;
    tsr_binding_indices rows; /* With NULL values for all of the slice. */
    tsr_dtype to;
} copy_request;

/* As in NumPy, the axes of the indices take the place of the slice's first. */
static tsr_status shape_of_copy(tsr_view *view, const copy_request *request, uint32_t *rank, uint64_t *shape,
                                tsr_error *err) {
    const tsr_binding_indices *rows = &request->rows;
    TSR_TRY(tsr_view_slice_shape(view, request->part.ranges, request->part.count, rank, shape, err));
    if (!rows->values || *rank == 0)
        return TSR_OK;
    if (rows->rank + *rank - 1 > TSR_MAX_RANK)
        return TSR_FAIL(err, TSR_ERR_RANGE, "a tensor has at most %d axes, and these rows would have %" PRIu32,
                        TSR_MAX_RANK, rows->rank + *rank - 1);
    memmove(shape + rows->rank, shape + 1, (*rank - 1) * sizeof *shape);
    for (uint32_t i = 0; i < rows->rank; i++)
        shape[i] = (uint64_t)rows->shape[i];
    *rank += rows->rank - 1;
    return TSR_OK;
}

static tsr_status fill_copy(tsr_view *view, const copy_request *request, void *out, size_t size, tsr_error *err) {
    const tsr_range *ranges = request->part.ranges;
    const tsr_binding_indices *rows = &request->rows;
    size_t count = request->part.count;
    if (request->to == TSR_DTYPE_LIMIT)
        return rows->values ? tsr_view_take(view, ranges, count, rows->values, rows->count, out, size, err)
                            : tsr_view_copy(view, ranges, count, out, size, err);
    return rows->values
               ? tsr_view_convert_rows(view, ranges, count, rows->values, rows->count, request->to, out, size, err)
               : tsr_view_convert(view, ranges, count, request->to, out, size, err);
}

static tsr_status copy_out(tsr_view *view, const copy_request *request, tsr_view **out, tsr_error *err) {
    uint64_t shape[TSR_MAX_RANK];
    tsr_dtype dtype = request->to == TSR_DTYPE_LIMIT ? tsr_view_tensor(view)->dtype : request->to;
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = dtype, .shape = shape);
    TSR_TRY(shape_of_copy(view, request, &tensor.rank, shape, err));
    TSR_TRY(tsr_payload_size(tensor.dtype, tensor.rank, shape, &tensor.size, err));
    /* After aligned_alloc, glibc is slow to give the same memory again. */
    uint8_t *memory = malloc(tensor.size + TSR_ALIGNMENT);
    if (!memory)
        return tsr_out_of_memory(err);
    uint8_t *data = memory + TSR_ALIGNMENT - (uintptr_t)memory % TSR_ALIGNMENT;
    if (tensor.size >= 2 * TSR_HUGE_PAGE) /* Or faulting it in takes longer than filling it. */
        tsr_advise(data, tensor.size, TSR_ADVISE_HUGE_PAGES);
    tensor.data = data;
    tsr_status status = fill_copy(view, request, data, tensor.size, err);
    if (status == TSR_OK)
        status = tsr_view_wrap(&tensor, tsr_view_name(view), free, memory, out, err);
    if (status != TSR_OK)
        free(memory);
    return status;
}

static PyObject *copy_new(PyObject *self, const copy_request *request) {
    tsr_view *copy = NULL;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = copy_out(view_of(self), request, &copy, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_view_new(copy, true) : NULL;
}

static PyObject *view_copy(PyObject *self, PyObject *args) {
    copy_request request = {.to = TSR_DTYPE_LIMIT};
    if (!PyArg_ParseTuple(args, "O&|O&", tsr_binding_read_selection, &request.part, tsr_binding_read_dtype,
                          &request.to))
        return NULL;
    return copy_new(self, &request);
}

static PyObject *view_take(PyObject *self, PyObject *args) {
    copy_request request = {.to = TSR_DTYPE_LIMIT};
    if (!PyArg_ParseTuple(args, "O&O&|O&", tsr_binding_read_selection, &request.part, tsr_binding_read_indices,
                          &request.rows, tsr_binding_read_dtype, &request.to))
        return NULL;
    return copy_new(self, &request);
}

static PyObject *view_with_scales(PyObject *self, PyObject *Py_UNUSED(unused)) {
    tsr_view *weight = NULL;
    tsr_error err;
    if (!tsr_binding_ok(tsr_view_with_scales(view_of(self), NULL, &weight, &err), &err))
        return NULL;
    if (weight != view_of(self))
        return tsr_binding_view_new(weight, false);
    tsr_view_release(weight);
    return Py_NewRef(self);
}

static PyObject *view_same_values(PyObject *self, PyObject *args) {
    tsr_binding_view *other = NULL;
    if (!PyArg_ParseTuple(args, "O!", tsr_binding_shared.view, &other))
        return NULL;
    unsigned differences = 0;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_view_compare(view_of(self), other->view, &differences, &err));
    return tsr_binding_ok(status, &err) ? PyBool_FromLong((differences & ~(unsigned)TSR_DIFF_META) == 0) : NULL;
}

/* ---- The header ---- */

static PyObject *get_holds_scales(PyObject *self, void *Py_UNUSED(closure)) {
    tsr_holding holds = TSR_HOLDS_VALUES;
    tsr_error err;
    if (!tsr_binding_ok(tsr_view_holds(view_of(self), NULL, &holds, NULL, &err), &err))
        return NULL;
    return PyBool_FromLong(holds == TSR_HOLDS_SCALES);
}

static PyObject *view_metadata(PyObject *self, PyObject *Py_UNUSED(unused)) {
    tsr_meta meta;
    tsr_error err;
    tsr_status status = TSR_OK;
    TSR_BINDING_UNLOCKED(status = tsr_view_meta(view_of(self), &meta, &err));
    return tsr_binding_ok(status, &err) ? tsr_binding_meta(&meta) : NULL;
}

/* (dtype, bytes), or None. */
static PyObject *parameters(const void *values, tsr_dtype dtype, uint64_t count) {
    if (!values && count > 0)
        Py_RETURN_NONE;
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    return Py_BuildValue("sy#", info->name, count ? values : "", (Py_ssize_t)(count * info->unit_bytes));
}

static PyObject *view_quant(PyObject *self, PyObject *Py_UNUSED(unused)) {
    static const uint64_t whole_axes[TSR_MAX_RANK];
    const tsr_tensor *tensor = tensor_of(self);
    const tsr_quant *quant = tensor->quant;
    if (!quant || tensor->whole) /* A slice's scales are on the grid of the whole tensor. */
        Py_RETURN_NONE;
    return Py_BuildValue("NNN", tsr_binding_dimensions(quant->block ? quant->block : whole_axes, tensor->rank),
                         parameters(quant->scales, quant->scale_dtype, quant->count),
                         quant->scheme == TSR_SCHEME_AFFINE
                             ? parameters(quant->zero_points, quant->zero_dtype, quant->count)
                             : Py_NewRef(Py_None));
}

static PyObject *get_name(PyObject *self, void *Py_UNUSED(closure)) {
    return tsr_binding_text(tsr_view_name(view_of(self)));
}

static PyObject *get_dtype(PyObject *self, void *Py_UNUSED(closure)) {
    return PyUnicode_FromString(tsr_dtype_name(tensor_of(self)->dtype));
}

static PyObject *get_shape(PyObject *self, void *Py_UNUSED(closure)) {
    return tsr_binding_dimensions(tensor_of(self)->shape, tensor_of(self)->rank);
}

static PyObject *get_nbytes(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(tensor_of(self)->size);
}

static PyObject *get_tie_group(PyObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromUnsignedLongLong(tsr_view_tie_group(view_of(self)));
}

static PyObject *get_quantized(PyObject *self, void *Py_UNUSED(closure)) {
    const tsr_tensor *tensor = tensor_of(self);
    return PyBool_FromLong(tensor->quant || tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_BLOCK);
}

static PyObject *get_writable(PyObject *self, void *Py_UNUSED(closure)) {
    return PyBool_FromLong(((tsr_binding_view *)self)->writable);
}

static PyObject *get_shard(PyObject *self, void *Py_UNUSED(closure)) {
    const tsr_tensor *tensor = tensor_of(self);
    if (!tensor->shard)
        Py_RETURN_NONE;
    return Py_BuildValue("NN", tsr_binding_dimensions(tensor->shard->global_shape, tensor->rank),
                         tsr_binding_dimensions(tensor->shard->offset, tensor->rank));
}

static PyMethodDef methods[] = {
    {"array", view_array, METH_NOARGS, NULL},
    {"capsule", tsr_binding_view_capsule, METH_VARARGS, NULL},
    {"copy", view_copy, METH_VARARGS, NULL},
    {"copy_on_write", view_copy_on_write, METH_VARARGS, NULL},
    {"metadata", view_metadata, METH_NOARGS, NULL},
    {"quant", view_quant, METH_NOARGS, NULL},
    {"same_values", view_same_values, METH_VARARGS, NULL},
    {"slice", view_slice, METH_O, NULL},
    {"slice_shape", view_slice_shape, METH_O, NULL},
    {"take", view_take, METH_VARARGS, NULL},
    {"with_scales", view_with_scales, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {
    {.name = "name", .get = get_name},
    {.name = "dtype", .get = get_dtype},
    {.name = "shape", .get = get_shape},
    {.name = "nbytes", .get = get_nbytes},
    {.name = "tie_group", .get = get_tie_group},
    {.name = "quantized", .get = get_quantized},
    {.name = "holds_scales", .get = get_holds_scales},
    {.name = "writable", .get = get_writable},
    {.name = "shard", .get = get_shard},
    {.name = NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, view_dealloc},
    {Py_tp_methods, methods},
    {Py_tp_getset, properties},
    {0, NULL},
};

PyType_Spec tsr_binding_view_spec = {"tsrdb._core.View", sizeof(tsr_binding_view), 0,
                                     Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION, slots};
