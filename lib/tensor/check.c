/* Checks a caller's description of a tensor. */
#include "base/base.h"
#include "tensor/layout.h"
#include "tensor/tensor.h"

/* Fails with a message about the tensor called `name`, in the scope of `name` and `err`. */
#define REFUSE(status, format, ...) TSR_FAIL(err, status, "tensor '%s': " format, name, __VA_ARGS__)

/* ---- Quantization ---- */

/* A float is finite and positive exactly when its bits, read as unsigned, lie in one range. */
typedef struct {
    uint64_t lowest, highest;
} bit_range;

static const bit_range positive_bits[] = {
    [TSR_DTYPE_F64] = {1, 0x7FEFFFFFFFFFFFFF},
    [TSR_DTYPE_F32] = {1, 0x7F7FFFFF},
    [TSR_DTYPE_F16] = {1, 0x7BFF},
    [TSR_DTYPE_BF16] = {1, 0x7F7F},
    [TSR_DTYPE_F8_E5M2] = {1, 0x7B},
    [TSR_DTYPE_F8_E4M3FN] = {1, 0x7E},
    [TSR_DTYPE_F8_E5M2FNUZ] = {1, 0x7F},
    [TSR_DTYPE_F8_E4M3FNUZ] = {1, 0x7F},
    [TSR_DTYPE_F8_E8M0] = {0, 0xFE},
};

static bool is_scale_dtype(tsr_dtype dtype) {
    return (size_t)dtype < TSR_COUNT_OF(positive_bits) && positive_bits[dtype].highest != 0;
}

static bool is_zero_dtype(tsr_dtype dtype) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    return dtype == TSR_DTYPE_F32 || dtype == TSR_DTYPE_F64 ||
           (info && info->unit_values == 1 && (info->kind == TSR_KIND_SIGNED || info->kind == TSR_KIND_UNSIGNED));
}

static inline uint64_t load_bits(const void *array, uint64_t index, size_t width) {
    uint64_t bits = 0;
    memcpy(&bits, (const uint8_t *)array + index * width, width);
    return bits;
}

static inline uint64_t scan_bits(const void *array, uint64_t count, size_t width, uint64_t mask, bit_range range) {
    uint64_t index = 0;
    while (index < count && (load_bits(array, index, width) & mask) - range.lowest <= range.highest - range.lowest)
        index++;
    return index;
}

/* The index of the first item whose masked bits are out of range, or `count`. */
static uint64_t first_outside(const void *array, uint64_t count, size_t width, uint64_t mask, bit_range range) {
    switch (width) { /* Constant widths make the loads single instructions. */
    case 1:
        return scan_bits(array, count, 1, mask, range);
    case 2:
        return scan_bits(array, count, 2, mask, range);
    case 4:
        return scan_bits(array, count, 4, mask, range);
    default:
        return scan_bits(array, count, 8, mask, range);
    }
}

uint64_t tsr_quant_grid_size(uint32_t rank, const uint64_t *shape, const uint64_t *block) {
    uint64_t size = 1;
    /* Only an empty tensor's grid can overflow. It saturates, and so matches no count. */
    for (uint32_t axis = 0; block && axis < rank; axis++)
        if (block[axis] != 0 && __builtin_mul_overflow(size, tsr_ceil_div(shape[axis], block[axis]), &size))
            size = UINT64_MAX;
    return size;
}

tsr_status tsr_quant_check_layout(const tsr_quant *quant, const tsr_tensor *tensor, const char *name, tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    if (quant->scheme != TSR_SCHEME_SYMMETRIC && quant->scheme != TSR_SCHEME_AFFINE)
        return REFUSE(TSR_ERR_QUANT, "quantization scheme is %d, expected symmetric (1) or affine (2)",
                      (int)quant->scheme);
    if (!info || info->kind == TSR_KIND_BOOL || info->kind == TSR_KIND_COMPLEX || info->kind == TSR_KIND_BITS ||
        info->kind == TSR_KIND_BLOCK)
        return REFUSE(TSR_ERR_QUANT, "%s takes no quantization parameters, only integers and floats do",
                      tsr_dtype_name(tensor->dtype));
    if (!is_scale_dtype(quant->scale_dtype))
        return REFUSE(TSR_ERR_QUANT, "scales are %s, expected f64, f32, f16, bf16 or a float8",
                      tsr_dtype_name(quant->scale_dtype));
    if (quant->scheme == TSR_SCHEME_AFFINE && !is_zero_dtype(quant->zero_dtype))
        return REFUSE(TSR_ERR_QUANT, "zero points are %s, expected an integer of 8 bits or more, f32 or f64",
                      tsr_dtype_name(quant->zero_dtype));
    uint64_t expected = tsr_quant_grid_size(tensor->rank, tensor->shape, quant->block);
    if (expected > INT64_MAX / sizeof(double))
        return REFUSE(TSR_ERR_QUANT, "shape %s has too many blocks to give each a scale",
                      tsr_describe_shape(tensor->rank, tensor->shape).text);
    if (quant->count != expected)
        return REFUSE(TSR_ERR_QUANT, "found %" PRIu64 " scales, expected %" PRIu64 " for shape %s %s%s", quant->count,
                      expected, tsr_describe_shape(tensor->rank, tensor->shape).text,
                      quant->block ? "in blocks of " : "as one block",
                      quant->block ? tsr_describe_shape(tensor->rank, quant->block).text : "");
    return TSR_OK;
}

tsr_status tsr_quant_check_values(const tsr_quant *quant, const char *name, tsr_error *err) {
    bool affine = quant->scheme == TSR_SCHEME_AFFINE;
    if (quant->count == 0)
        return TSR_OK;
    if (!quant->scales || (affine && !quant->zero_points))
        return REFUSE(TSR_ERR_QUANT, "the %s are missing", quant->scales ? "zero points" : "scales");
    if (!is_scale_dtype(quant->scale_dtype))
        return REFUSE(TSR_ERR_QUANT, "scales cannot be %s", tsr_dtype_name(quant->scale_dtype));

    size_t width = tsr_dtype_describe(quant->scale_dtype)->unit_bytes;
    uint64_t bad = first_outside(quant->scales, quant->count, width, UINT64_MAX, positive_bits[quant->scale_dtype]);
    if (bad < quant->count)
        return REFUSE(TSR_ERR_SCALE, "scale %" PRIu64 " (%s bits 0x%0*" PRIx64 ") is not finite and positive", bad,
                      tsr_dtype_name(quant->scale_dtype), (int)(2 * width), load_bits(quant->scales, bad, width));

    if (affine && (quant->zero_dtype == TSR_DTYPE_F32 || quant->zero_dtype == TSR_DTYPE_F64)) {
        width = tsr_dtype_describe(quant->zero_dtype)->unit_bytes;
        uint64_t all_but_sign = width == sizeof(float) ? INT32_MAX : INT64_MAX;
        bit_range finite = {0, positive_bits[quant->zero_dtype].highest};
        bad = first_outside(quant->zero_points, quant->count, width, all_but_sign, finite);
        if (bad < quant->count)
            return REFUSE(TSR_ERR_QUANT, "zero point %" PRIu64 " is not finite", bad);
    }
    return TSR_OK;
}

static tsr_status check_quant(tsr_checked_tensor *checked, const char *name, tsr_error *err) {
    tsr_quant *quant = &checked->quant;
    TSR_TRY(TSR_READ_SIZED(tsr_quant, quant, checked->tensor.quant, err));
    checked->tensor.quant = quant;
    if (checked->tensor.whole) {
        if (quant->count != 1)
            return REFUSE(TSR_ERR_QUANT,
                          "this slice carries the %" PRIu64 " scales of its whole tensor; dequantize it first",
                          quant->count);
        quant->block = NULL; /* It has the rank of the whole. */
    }
    if (quant->scheme == TSR_SCHEME_SYMMETRIC) {
        if (quant->zero_points)
            return REFUSE(TSR_ERR_QUANT, "%s", "zero points are given, but the scheme is symmetric");
        quant->zero_dtype = (tsr_dtype)0;
    }
    return tsr_quant_check_layout(quant, &checked->tensor, name, err);
}

/* ---- Placement ---- */

bool tsr_strides_are_packed(const tsr_tensor *tensor) {
    if (!tensor->strides || tensor->rank == 0 || tensor->size == 0)
        return true;
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    uint32_t last = tensor->rank - 1;
    if (tensor->shape[last] > info->unit_values && tensor->strides[last] != info->unit_bytes)
        return false;
    bool whole_units = tensor->shape[last] % info->unit_values == 0;
    uint64_t expected = tensor->shape[last] / info->unit_values * info->unit_bytes;
    for (uint32_t axis = last; axis-- > 0; expected *= tensor->shape[axis])
        if (tensor->shape[axis] > 1 && (!whole_units || (uint64_t)tensor->strides[axis] != expected))
            return false;
    return true;
}

static tsr_status check_strides(const tsr_tensor *tensor, const char *name, tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(tensor->dtype);
    uint32_t last = tensor->rank - 1;
    if (tensor->shape[last] % info->unit_values != 0)
        return REFUSE(TSR_ERR_SHAPE, "strided %s needs a last dimension divisible by %" PRIu32 ", found %" PRIu64,
                      info->name, info->unit_values, tensor->shape[last]);
    int64_t reach = info->unit_bytes, span = 0;
    for (uint32_t axis = 0; axis <= last; axis++) {
        uint64_t steps = tensor->shape[axis] / (axis == last ? info->unit_values : 1) - 1;
        if (__builtin_mul_overflow(steps, tsr_magnitude(tensor->strides[axis]), &span) ||
            __builtin_add_overflow(reach, span, &reach))
            return REFUSE(TSR_ERR_SHAPE, "stride %" PRId64 " of axis %" PRIu32 " reaches beyond any memory",
                          tensor->strides[axis], axis);
    }
    return TSR_OK;
}

static tsr_status check_payload(tsr_tensor *tensor, uint64_t size, const char *name, tsr_error *err) {
    if (tensor->size != size)
        return REFUSE(TSR_ERR_SHAPE, "the payload has %" PRIu64 " bytes, but %s %s needs %" PRIu64, tensor->size,
                      tsr_dtype_name(tensor->dtype), tsr_describe_shape(tensor->rank, tensor->shape).text, size);
    if (!tensor->data && size > 0)
        return REFUSE(TSR_ERR_ARGUMENT, "data is NULL, expected %" PRIu64 " bytes", size);
    if (!tsr_strides_are_packed(tensor))
        return check_strides(tensor, name, err);
    tensor->strides = NULL;
    return TSR_OK;
}

static tsr_status check_shard(const tsr_tensor *tensor, const char *name, tsr_error *err) {
    const tsr_shard *shard = tensor->shard;
    if (tensor->rank > 0 && (!shard->global_shape || !shard->offset))
        return REFUSE(TSR_ERR_ARGUMENT, "the shard's %s is NULL", shard->offset ? "global shape" : "offset");
    for (uint32_t axis = 0; axis < tensor->rank; axis++) {
        uint64_t global = shard->global_shape[axis];
        if (global > INT64_MAX || shard->offset[axis] > global || tensor->shape[axis] > global - shard->offset[axis])
            return REFUSE(TSR_ERR_SHAPE, "a shard of shape %s at %s does not fit the global shape %s",
                          tsr_describe_shape(tensor->rank, tensor->shape).text,
                          tsr_describe_shape(tensor->rank, shard->offset).text,
                          tsr_describe_shape(tensor->rank, shard->global_shape).text);
    }
    return TSR_OK;
}

tsr_status tsr_tensor_check_layout(const tsr_tensor *given, const char *name, bool header_only, tsr_checked_tensor *out,
                                   tsr_error *err) {
    tsr_tensor *tensor = &out->tensor;
    if (!given)
        return REFUSE(TSR_ERR_ARGUMENT, "%s", "the description is NULL");
    TSR_TRY(TSR_READ_SIZED(tsr_tensor, tensor, given, err));

    uint64_t size = 0;
    tsr_status status = tsr_payload_size(tensor->dtype, tensor->rank, tensor->shape, &size, err);
    if (status != TSR_OK)
        return REFUSE(status, "%s", err ? err->message : "");
    if (header_only) {
        tensor->data = NULL;
        tensor->strides = NULL;
        tensor->size = size;
    } else {
        TSR_TRY(check_payload(tensor, size, name, err));
    }
    if (tensor->shard)
        TSR_TRY(check_shard(tensor, name, err));
    if (tensor->quant)
        TSR_TRY(check_quant(out, name, err));
    tensor->whole = NULL;
    tensor->axes = NULL;
    return TSR_OK;
}

tsr_status tsr_tensor_check(const tsr_tensor *given, const char *name, bool header_only, tsr_checked_tensor *out,
                            tsr_error *err) {
    TSR_TRY(tsr_tensor_check_layout(given, name, header_only, out, err));
    return out->tensor.quant ? tsr_quant_check_values(&out->quant, name, err) : TSR_OK;
}
