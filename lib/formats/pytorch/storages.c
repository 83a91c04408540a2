#include "formats/pytorch/storages.h"

static const struct {
    const char *name;
    tsr_dtype dtype;
    const char *storage_class; /* Newer dtypes have none, and use an untyped storage. */
} dtypes[] = {
    {"float32", TSR_DTYPE_F32, "FloatStorage"},
    {"bfloat16", TSR_DTYPE_BF16, "BFloat16Storage"},
    {"float16", TSR_DTYPE_F16, "HalfStorage"},
    {"float64", TSR_DTYPE_F64, "DoubleStorage"},
    {"int64", TSR_DTYPE_I64, "LongStorage"},
    {"int32", TSR_DTYPE_I32, "IntStorage"},
    {"int16", TSR_DTYPE_I16, "ShortStorage"},
    {"int8", TSR_DTYPE_I8, "CharStorage"},
    {"uint8", TSR_DTYPE_U8, "ByteStorage"},
    {"uint8", TSR_DTYPE_U8, "UntypedStorage"},
    {"uint8", TSR_DTYPE_U8, "_UntypedStorage"},
    {"bool", TSR_DTYPE_BOOL, "BoolStorage"},
    {"complex64", TSR_DTYPE_C64, "ComplexFloatStorage"},
    {"complex128", TSR_DTYPE_C128, "ComplexDoubleStorage"},
    {"complex32", TSR_DTYPE_C32, "ComplexHalfStorage"},
    {"qint8", TSR_DTYPE_QINT8, "QInt8Storage"},
    {"quint8", TSR_DTYPE_QUINT8, "QUInt8Storage"},
    {"qint32", TSR_DTYPE_QINT32, "QInt32Storage"},
    {"quint4x2", TSR_DTYPE_QUINT4X2, "QUInt4x2Storage"},
    {"quint2x4", TSR_DTYPE_QUINT2X4, "QUInt2x4Storage"},
    {"uint16", TSR_DTYPE_U16, NULL},
    {"uint32", TSR_DTYPE_U32, NULL},
    {"uint64", TSR_DTYPE_U64, NULL},
    {"float8_e5m2", TSR_DTYPE_F8_E5M2, NULL},
    {"float8_e4m3fn", TSR_DTYPE_F8_E4M3FN, NULL},
    {"float8_e5m2fnuz", TSR_DTYPE_F8_E5M2FNUZ, NULL},
    {"float8_e4m3fnuz", TSR_DTYPE_F8_E4M3FNUZ, NULL},
    {"float8_e8m0fnu", TSR_DTYPE_F8_E8M0, NULL},
    {"float4_e2m1fn_x2", TSR_DTYPE_F4_E2M1, NULL},
    {"bits1x8", TSR_DTYPE_BITS1X8, NULL},
    {"bits2x4", TSR_DTYPE_BITS2X4, NULL},
    {"bits4x2", TSR_DTYPE_BITS4X2, NULL},
    {"bits8", TSR_DTYPE_BITS8, NULL},
    {"bits16", TSR_DTYPE_BITS16, NULL},
};

bool tsr_torch_dtype(tsr_py global, tsr_dtype *out) {
    const char *name = tsr_py_global(global);
    if (strncmp(name, "torch.", 6) != 0)
        return false;
    for (size_t i = 0; i < TSR_COUNT_OF(dtypes); i++)
        if (strcmp(name + 6, dtypes[i].name) == 0) {
            *out = dtypes[i].dtype;
            return true;
        }
    return false;
}

/* The module is ignored: old files say torch.cuda. */
static bool storage_dtype(tsr_py global, tsr_dtype *out) {
    const char *dot = strrchr(tsr_py_global(global), '.');
    for (size_t i = 0; dot && i < TSR_COUNT_OF(dtypes) && dtypes[i].storage_class; i++)
        if (strcmp(dot + 1, dtypes[i].storage_class) == 0) {
            *out = dtypes[i].dtype;
            return true;
        }
    return false;
}

static tsr_text text_of(tsr_py text) {
    return (tsr_text){(const char *)text.bytes, text.size};
}

static bool as_bytes(tsr_py count, uint32_t element_size, uint64_t *out) {
    return count.kind == TSR_PY_INT && count.integer >= 0 && !__builtin_mul_overflow(count.integer, element_size, out);
}

static bool parse_id(tsr_py id, tsr_storage_id *out) {
    *out = (tsr_storage_id){0};
    tsr_py key = tsr_py_item(id, 2), view = tsr_py_item(id, 5);
    if (!tsr_py_equals(tsr_py_item(id, 0), "storage") || !storage_dtype(tsr_py_item(id, 1), &out->dtype) ||
        !tsr_py_is_text(key))
        return false;
    out->key = text_of(key);
    out->element_size = tsr_dtype_describe(out->dtype)->unit_bytes;
    if (!as_bytes(tsr_py_item(id, 4), out->element_size, &out->size))
        return false;
    uint64_t view_size = out->size;
    if (view.kind != TSR_PY_NONE && (!as_bytes(tsr_py_item(view, 1), out->element_size, &out->view_offset) ||
                                     !as_bytes(tsr_py_item(view, 2), out->element_size, &view_size)))
        return false;
    out->view_count = view_size / out->element_size;
    return true;
}

static int compare_keys(const void *a, const void *b) {
    return tsr_text_compare(((const tsr_storage *)a)->id.key, ((const tsr_storage *)b)->id.key);
}

tsr_status tsr_storages_collect(tsr_checkpoint *checkpoint) {
    size_t found = 0;
    for (const tsr_py_node *node = checkpoint->pickle.last_node; node; node = node->previous) {
        if (!node->persistent || !tsr_py_equals(tsr_py_item(node->args, 0), "storage"))
            continue;
        tsr_storage storage = {0};
        if (!parse_id(node->args, &storage.id) || storage.id.key.size > TSR_MAX_NAME)
            return TSR_FAIL_AT(checkpoint->err, TSR_ERR_FORMAT, "the persistent id", node->offset,
                               "is not (\"storage\", a storage class, a key, a device, a count)");
        TSR_TRY(tsr_reserve(&checkpoint->storages, &checkpoint->storage_capacity, found + 1, sizeof storage,
                            checkpoint->err));
        checkpoint->storages[found++] = storage;
    }
    if (found > 0)
        qsort(checkpoint->storages, found, sizeof *checkpoint->storages, compare_keys);
    for (size_t i = 0; i < found; i++)
        if (i == 0 || compare_keys(&checkpoint->storages[i - 1], &checkpoint->storages[i]) != 0)
            checkpoint->storages[checkpoint->storage_count++] = checkpoint->storages[i];
    return TSR_OK;
}

tsr_storage *tsr_storage_find(const tsr_checkpoint *checkpoint, tsr_py key) {
    if (checkpoint->storage_count == 0 || !tsr_py_is_text(key))
        return NULL;
    const tsr_storage wanted = {.id.key = text_of(key)};
    return bsearch(&wanted, checkpoint->storages, checkpoint->storage_count, sizeof wanted, compare_keys);
}

bool tsr_storage_resolve(const tsr_checkpoint *checkpoint, tsr_py value, tsr_storage_id *id, tsr_storage **storage) {
    return value.kind == TSR_PY_PERSISTENT && parse_id(value.node->args, id) &&
           (*storage = tsr_storage_find(checkpoint, tsr_py_item(value.node->args, 2)));
}
