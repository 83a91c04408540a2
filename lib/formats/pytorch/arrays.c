#include "formats/pytorch/arrays.h"

#include "formats/import/builder.h"
#include "formats/numpy/npy.h"

/* ---- Bytes --------------------------------------------------------------------------------------------------- */

/* Also takes the arguments of a call that encodes text as Latin-1. */
static bool as_immutable_bytes(tsr_py value, tsr_py_bytes *out) {
    tsr_py text = tsr_py_arg(value, 0), encoding = tsr_py_arg(value, 1);
    if (value.kind == TSR_PY_BYTES || value.kind == TSR_PY_OLD_STR || value.kind == TSR_PY_BYTEARRAY) {
        *out = (tsr_py_bytes){.data = value.bytes, .size = value.size, .mutable = value.kind == TSR_PY_BYTEARRAY};
        return true;
    }
    const char *callee = tsr_py_callee(value);
    bool constructor = strcmp(callee, "builtins.bytes") == 0 || strcmp(callee, "builtins.bytearray") == 0;
    if (constructor && tsr_py_length(value.node->args) == 0) {
        *out = (tsr_py_bytes){.data = (const uint8_t *)""};
        return true;
    }
    if ((constructor || strcmp(callee, "_codecs.encode") == 0) && text.kind == TSR_PY_STR &&
        (tsr_py_equals(encoding, "latin1") || tsr_py_equals(encoding, "latin-1"))) {
        *out = (tsr_py_bytes){.data = text.bytes, .size = text.size, .as_text = true};
        return true;
    }
    return false;
}

bool tsr_py_as_bytes(tsr_py value, tsr_py_bytes *out) {
    if (strcmp(tsr_py_callee(value), "builtins.bytearray") != 0)
        return as_immutable_bytes(value, out);
    bool found = as_immutable_bytes(value, out) || as_immutable_bytes(tsr_py_arg(value, 0), out);
    out->mutable = true;
    return found;
}

tsr_status tsr_py_bytes_produce(void *context, tsr_sink sink, tsr_error *err) {
    const tsr_py_bytes *bytes = context;
    if (!bytes->as_text)
        return sink.write(sink.context, bytes->data, bytes->size, err);
    uint8_t piece[16 * TSR_KIB];
    for (size_t at = 0; at < bytes->size;) {
        size_t size = 0;
        for (; size < sizeof piece && at < bytes->size; size++) {
            uint8_t lead = bytes->data[at++];
            if (lead >= 0x80 && ((lead & 0xFE) != 0xC2 || at == bytes->size || (bytes->data[at] & 0xC0) != 0x80))
                return TSR_FAIL(err, TSR_ERR_FORMAT, "pickled bytes hold a character outside Latin-1");
            piece[size] = (uint8_t)(lead < 0x80 ? lead : lead << 6 | (bytes->data[at++] & 0x3F));
        }
        TSR_TRY(sink.write(sink.context, piece, size, err));
    }
    return TSR_OK;
}

static uint64_t decoded_size(const tsr_py_bytes *bytes) {
    uint64_t size = bytes->size;
    for (size_t i = 0; bytes->as_text && i < bytes->size; i++)
        size -= (bytes->data[i] & 0xC0) == 0x80;
    return size;
}

/* NumPy takes text for its data too, as Latin-1. */
static bool as_array_data(tsr_py value, tsr_py_bytes *out) {
    if (value.kind != TSR_PY_STR)
        return tsr_py_as_bytes(value, out);
    *out = (tsr_py_bytes){.data = value.bytes, .size = value.size, .as_text = true};
    return true;
}

/* ---- NumPy --------------------------------------------------------------------------------------------------- */

/* NumPy 2 renamed numpy.core to numpy._core. */
static bool calls_numpy(tsr_py value, const char *function) {
    const char *callee = tsr_py_callee(value);
    if (strncmp(callee, "numpy.", 6) != 0)
        return false;
    callee += callee[6] == '_' ? 7 : 6;
    return strncmp(callee, "core.", 5) == 0 && strcmp(callee + 5, function) == 0;
}

/* numpy.dtype(code or class), with the state (version, byte order, ...). */
static void read_dtype(tsr_py dtype, tsr_npy_array *array) {
    static const struct {
        const char *name;
        tsr_dtype dtype;
    } extensions[] = {
        {"ml_dtypes.bfloat16", TSR_DTYPE_BF16},
        {"ml_dtypes.float8_e5m2", TSR_DTYPE_F8_E5M2},
        {"ml_dtypes.float8_e4m3fn", TSR_DTYPE_F8_E4M3FN},
        {"ml_dtypes.float8_e5m2fnuz", TSR_DTYPE_F8_E5M2FNUZ},
        {"ml_dtypes.float8_e4m3fnuz", TSR_DTYPE_F8_E4M3FNUZ},
        {"ml_dtypes.float8_e8m0fnu", TSR_DTYPE_F8_E8M0},
    };
    array->unsupported = "its dtype is unknown";
    if (strcmp(tsr_py_callee(dtype), "numpy.dtype") != 0)
        return;
    tsr_py code = tsr_py_arg(dtype, 0);
    if (tsr_py_is_text(code))
        tsr_npy_parse_descr(code.bytes, code.size, array);
    for (size_t i = 0; i < TSR_COUNT_OF(extensions); i++)
        if (strcmp(tsr_py_global(code), extensions[i].name) == 0) {
            array->dtype = extensions[i].dtype;
            array->unsupported = NULL;
        }
    array->big_endian |= tsr_py_equals(tsr_py_item(dtype.node->state, 1), ">");
}

static tsr_status copy_out(void *context, const void *data, size_t size, tsr_error *err) {
    (void)err;
    memcpy(context, data, size);
    return TSR_OK;
}

bool tsr_numpy_scalar(tsr_py value, tsr_dtype *dtype, uint8_t bytes[static 16]) {
    tsr_npy_array scalar = {0};
    tsr_py_bytes data;
    if (!calls_numpy(value, "multiarray.scalar") || !as_array_data(tsr_py_arg(value, 1), &data))
        return false;
    read_dtype(tsr_py_arg(value, 0), &scalar);
    if (scalar.unsupported || scalar.big_endian || data.size > 32)
        return false;
    *dtype = scalar.dtype;
    return decoded_size(&data) == tsr_dtype_describe(scalar.dtype)->unit_bytes &&
           tsr_py_bytes_produce(&data, (tsr_sink){copy_out, bytes}, NULL) == TSR_OK;
}

/* Subclasses with more state, such as masked arrays, are left as objects. */
bool tsr_numpy_is_array(tsr_py value) {
    return calls_numpy(value, "numeric._frombuffer") ||
           (calls_numpy(value, "multiarray._reconstruct") && tsr_py_length(value.node->state) == 5);
}

/* Applies the `axis_order` of protocol 5, which is an argument for numpy.transpose. */
static bool transpose(tsr_py axis_order, tsr_npy_array *array, tsr_entry *entry) {
    uint64_t axes[TSR_MAX_RANK], shape[TSR_MAX_RANK], seen = 0;
    int64_t strides[TSR_MAX_RANK];
    uint32_t count = 0;
    if (!tsr_py_naturals(axis_order, axes, TSR_MAX_RANK, &count) || count != array->rank)
        return false;
    uint64_t stride = tsr_dtype_describe(array->dtype)->unit_bytes;
    for (uint32_t axis = count; axis-- > 0; stride *= shape[axis]) {
        shape[axis] = array->shape[axis];
        strides[axis] = (int64_t)stride;
    }
    for (uint32_t axis = 0; axis < count; axis++) {
        if (axes[axis] >= count || (seen >> axes[axis] & 1))
            return false;
        seen |= (uint64_t)1 << axes[axis];
        array->shape[axis] = shape[axes[axis]];
        array->strides[axis] = strides[axes[axis]];
    }
    entry->strides = entry->size > 0 ? array->strides : NULL;
    return true;
}

/* Either _frombuffer(data, dtype, shape, order[, axis order]), or _reconstruct(...) with the state (version, shape,
 * dtype, Fortran order, data). */
tsr_status tsr_numpy_add_array(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added) {
    bool buffer = calls_numpy(value, "numeric._frombuffer");
    tsr_py fields = buffer ? value.node->args : value.node->state;
    tsr_py shape = tsr_py_item(fields, buffer ? 2 : 1), order = tsr_py_item(fields, 3);
    tsr_npy_array array = {.fortran_order = tsr_py_equals(order, "F") ||
                                            ((order.kind == TSR_PY_BOOL || order.kind == TSR_PY_INT) && order.integer)};
    read_dtype(tsr_py_item(fields, buffer ? 1 : 2), &array);
    if (tsr_py_length(shape) > TSR_MAX_RANK)
        array.unsupported = "its rank is over 32";
    *added = !array.unsupported;
    if (array.unsupported)
        return tsr_source_unsupported(checkpoint->source, name->data, name->size, checkpoint->err, "%s",
                                      array.unsupported);

    const uintptr_t identity = (uintptr_t)value.node;
    tsr_entry entry = {
        .name = name->data, .name_size = name->size, .tie = tsr_checkpoint_tie(checkpoint, &identity, sizeof identity)};
    tsr_py_bytes *data = tsr_source_alloc(checkpoint->source, sizeof *data);
    if (!data)
        return tsr_out_of_memory(checkpoint->err);
    if (!tsr_py_naturals(shape, array.shape, TSR_MAX_RANK, &array.rank) ||
        tsr_npy_describe(&array, &entry, NULL) != TSR_OK || !as_array_data(tsr_py_item(fields, buffer ? 0 : 4), data) ||
        decoded_size(data) != entry.size ||
        (tsr_py_equals(order, "K") && !transpose(tsr_py_item(fields, 4), &array, &entry)))
        return TSR_FAIL(checkpoint->err, TSR_ERR_FORMAT,
                        "array '%s' at byte %" PRIu64 " of the pickle has a shape that does not fit its data",
                        name->data, value.node->offset);
    if (data->as_text) {
        entry.produce = tsr_py_bytes_produce;
        entry.context = data;
    } else {
        entry.data = data->data;
    }
    return tsr_source_add(checkpoint->source, &entry, checkpoint->err);
}
