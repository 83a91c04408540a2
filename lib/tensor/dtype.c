/* The table of dtypes, and the sizes that follow from it. */
#include "base/base.h"
#include "tensor/layout.h"
#include "tensor/tensor.h"

#define AS_ROW(symbol, tag, name, kind, values, bytes) \
    [tag] = {name, TSR_DTYPE_##symbol, TSR_KIND_##kind, values, bytes},
static const tsr_dtype_info dtypes[] = {TSR_DTYPES(AS_ROW)};

const tsr_dtype_info *tsr_dtype_describe(tsr_dtype dtype) {
    return (size_t)dtype < TSR_COUNT_OF(dtypes) && dtypes[dtype].name ? &dtypes[dtype] : NULL;
}

const char *tsr_dtype_name(tsr_dtype dtype) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    return info ? info->name : "unknown";
}

tsr_status tsr_dtype_parse(const char *name, tsr_dtype *out, tsr_error *err) {
    if (!name || !out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_dtype_parse needs a name and an output");
    for (size_t tag = 0; tag < TSR_COUNT_OF(dtypes); tag++) {
        if (dtypes[tag].name && strcmp(dtypes[tag].name, name) == 0) {
            *out = dtypes[tag].dtype;
            return TSR_OK;
        }
    }
    return TSR_FAIL(err, TSR_ERR_DTYPE, "unknown dtype '%s', expected a name such as f32, bf16, i8 or q4_0", name);
}

uint64_t tsr_value_count(uint32_t rank, const uint64_t *shape) {
    uint64_t count = 1;
    for (uint32_t axis = 0; axis < rank; axis++)
        count *= shape[axis];
    return count;
}

/* Returns false if a dimension, the count of values or the size passes INT64_MAX. */
static bool measure(const tsr_dtype_info *info, uint32_t rank, const uint64_t *shape, uint64_t *size) {
    int64_t values = 1;
    bool overflows = false, empty = false;
    for (uint32_t axis = 0; axis < rank; axis++) {
        if (shape[axis] > INT64_MAX)
            return false;
        empty |= shape[axis] == 0;
        overflows |= __builtin_mul_overflow(values, shape[axis], &values);
    }
    if (overflows && !empty)
        return false;
    if (info->unit_values == 1)
        return !__builtin_mul_overflow(values, info->unit_bytes, size) && *size <= INT64_MAX;
    *size = tsr_packed_bytes(info, (uint64_t)values);
    return *size <= INT64_MAX;
}

tsr_status tsr_payload_size(tsr_dtype dtype, uint32_t rank, const uint64_t *shape, uint64_t *out, tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    if (!info)
        return TSR_FAIL(err, TSR_ERR_DTYPE, "unknown dtype tag %u", (unsigned)dtype);
    if (rank > TSR_MAX_RANK)
        return TSR_FAIL(err, TSR_ERR_SHAPE, "rank is %" PRIu32 ", expected at most %d", rank, TSR_MAX_RANK);
    if (!out || (rank > 0 && !shape))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the %s is NULL", out ? "shape" : "output");
    if (info->kind == TSR_KIND_BLOCK && (rank == 0 || shape[rank - 1] % info->unit_values != 0))
        return TSR_FAIL(err, TSR_ERR_SHAPE, "shape %s splits a block: %s needs a last dimension divisible by %" PRIu32,
                        tsr_describe_shape(rank, shape).text, info->name, info->unit_values);
    uint64_t size = 0;
    if (!measure(info, rank, shape, &size))
        return TSR_FAIL(err, TSR_ERR_SHAPE, "shape %s of %s overflows: dimensions, values and bytes must be below 2^63",
                        tsr_describe_shape(rank, shape).text, info->name);
    *out = size;
    return TSR_OK;
}
