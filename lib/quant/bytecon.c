/* bytecon's dtype descriptor: a tag, and for QFloat a strategy, an f32 scale and, if affine, an i8 offset. */
#include <math.h>

#include "base/base.h"
#include "tensor/tensor.h"
#include "tsrdb_bytecon.h"
#include "tsrdb_quant.h"

#define NAME "(unnamed)" /* What messages call a tensor that came without a name. */

enum { TAG_QFLOAT = 12 };
enum { STRATEGY_AFFINE = 0, STRATEGY_SYMMETRIC = 1 };
enum { AT_TAG = 0, AT_STRATEGY = 1, AT_SCALE = 2, AT_OFFSET = 6 };

_Static_assert((int)TSR_DTYPE_QINT8 == TAG_QFLOAT, "our tags up to qint8 are bytecon's");

static size_t encoded_size(const tsr_bytecon_dtype *descriptor) {
    if (descriptor->dtype != TSR_DTYPE_QINT8)
        return 1;
    return descriptor->scheme == TSR_SCHEME_AFFINE ? AT_OFFSET + 1 : AT_OFFSET;
}

static tsr_status check_dtype(tsr_dtype dtype, tsr_error *err) {
    if (!tsr_dtype_describe(dtype))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "unknown dtype tag %u", (unsigned)dtype);
    if (dtype > TSR_DTYPE_QINT8)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "bytecon has no dtype for %s", tsr_dtype_name(dtype));
    return TSR_OK;
}

static tsr_status check_scale(float scale, tsr_error *err) {
    if (!isfinite(scale) || scale <= 0)
        return TSR_FAIL(err, TSR_ERR_SCALE, "the QFloat scale is %g, expected a finite, positive number", scale);
    return TSR_OK;
}

static tsr_status describe_quantized(const tsr_tensor *tensor, tsr_bytecon_dtype *out, tsr_error *err) {
    const tsr_quant *quant = tensor->quant;
    if (tensor->dtype != TSR_DTYPE_QINT8 && tensor->dtype != TSR_DTYPE_I8)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "bytecon quantizes only to int8, found %s with scales",
                        tsr_dtype_name(tensor->dtype));
    if (!quant || quant->count != 1)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "bytecon's QFloat has one scale, found %" PRIu64,
                        quant ? quant->count : 0);
    TSR_TRY(tsr_quant_check_values(quant, NAME, err));

    double scale = 0, zero_point = 0;
    TSR_TRY(tsr_convert(quant->scale_dtype, quant->scales, 1, TSR_DTYPE_F64, &scale, sizeof scale, err));
    if ((float)scale != scale)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "bytecon's scale is an f32, which cannot hold %.17g", scale);
    if (quant->scheme == TSR_SCHEME_AFFINE)
        TSR_TRY(tsr_convert(quant->zero_dtype, quant->zero_points, 1, TSR_DTYPE_F64, &zero_point, sizeof(double), err));
    if (zero_point < INT8_MIN || zero_point > INT8_MAX || trunc(zero_point) != zero_point)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "bytecon's offset is an i8, which cannot hold %.17g", zero_point);
    *out = (tsr_bytecon_dtype){TSR_DTYPE_QINT8, quant->scheme, (float)scale, (int8_t)zero_point};
    return TSR_OK;
}

tsr_status tsr_bytecon_describe(const tsr_tensor *tensor, tsr_bytecon_dtype *out, tsr_error *err) {
    if (!out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_bytecon_describe needs an output");
    tsr_checked_tensor checked;
    TSR_TRY(tsr_tensor_check_layout(tensor, NAME, true, &checked, err));
    if (checked.tensor.quant || checked.tensor.dtype == TSR_DTYPE_QINT8)
        return describe_quantized(&checked.tensor, out, err);
    TSR_TRY(check_dtype(checked.tensor.dtype, err));
    *out = (tsr_bytecon_dtype){.dtype = checked.tensor.dtype};
    return TSR_OK;
}

tsr_status tsr_bytecon_encode(const tsr_bytecon_dtype *descriptor, void *out, size_t capacity, size_t *size,
                              tsr_error *err) {
    if (!descriptor || !size || (!out && capacity > 0))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_bytecon_encode needs a descriptor, an output and a size");
    *size = 0;
    TSR_TRY(check_dtype(descriptor->dtype, err));
    uint8_t bytes[TSR_BYTECON_MAX_SIZE] = {(uint8_t)descriptor->dtype};
    if (descriptor->dtype == TSR_DTYPE_QINT8) {
        if (descriptor->scheme != TSR_SCHEME_SYMMETRIC && descriptor->scheme != TSR_SCHEME_AFFINE)
            return TSR_FAIL(err, TSR_ERR_QUANT, "the QFloat scheme is %d, expected symmetric (1) or affine (2)",
                            (int)descriptor->scheme);
        TSR_TRY(check_scale(descriptor->scale, err));
        bytes[AT_STRATEGY] = descriptor->scheme == TSR_SCHEME_AFFINE ? STRATEGY_AFFINE : STRATEGY_SYMMETRIC;
        memcpy(bytes + AT_SCALE, &descriptor->scale, sizeof descriptor->scale);
        bytes[AT_OFFSET] = (uint8_t)descriptor->zero_point;
    }
    size_t needed = encoded_size(descriptor);
    if (capacity == 0 || capacity < needed)
        return TSR_FAIL(err, TSR_ERR_BUFFER, "the bytecon dtype needs %zu bytes, but the output has %zu", needed,
                        capacity);
    memcpy(out, bytes, needed);
    *size = needed;
    return TSR_OK;
}

static tsr_status ends_early(const char *field, size_t needed, size_t size, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_TRUNCATED, "the bytecon dtype needs %zu bytes up to its %s, found %zu", needed, field,
                    size);
}

static tsr_status decode_qfloat(const uint8_t *bytes, size_t size, tsr_bytecon_dtype *out, tsr_error *err) {
    if (size <= AT_STRATEGY)
        return ends_early("strategy", AT_STRATEGY + 1, size, err);
    if (bytes[AT_STRATEGY] > STRATEGY_SYMMETRIC)
        return TSR_FAIL(err, TSR_ERR_QUANT, "unknown bytecon strategy %u, expected 0 (affine) or 1 (symmetric)",
                        bytes[AT_STRATEGY]);
    bool affine = bytes[AT_STRATEGY] == STRATEGY_AFFINE;
    out->scheme = affine ? TSR_SCHEME_AFFINE : TSR_SCHEME_SYMMETRIC;
    if (size < encoded_size(out))
        return ends_early(affine ? "offset" : "scale", encoded_size(out), size, err);
    memcpy(&out->scale, bytes + AT_SCALE, sizeof out->scale);
    if (affine)
        out->zero_point = (int8_t)bytes[AT_OFFSET];
    return check_scale(out->scale, err);
}

tsr_status tsr_bytecon_decode(const void *data, size_t size, tsr_bytecon_dtype *out, size_t *used, tsr_error *err) {
    if (!out || !used || (!data && size > 0))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_bytecon_decode needs data and both outputs");
    *used = 0;
    const uint8_t *bytes = data;
    if (size == 0)
        return ends_early("tag", 1, size, err);
    if (bytes[AT_TAG] > TAG_QFLOAT)
        return TSR_FAIL(err, TSR_ERR_DTYPE, "unknown bytecon dtype tag %u, expected 0 to %d", bytes[AT_TAG],
                        TAG_QFLOAT);
    tsr_bytecon_dtype found = {.dtype = (tsr_dtype)bytes[AT_TAG]};
    if (found.dtype == TSR_DTYPE_QINT8)
        TSR_TRY(decode_qfloat(bytes, size, &found, err));
    *out = found;
    *used = encoded_size(&found);
    return TSR_OK;
}
