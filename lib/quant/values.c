#include "quant/values.h"

#include "quant/ggml.h"
#include "quant/kernels_choice.h"
#include "tsrdb_quant.h"

#define F32_NAN (TSR_F32_INFINITY | TSR_F32_QUIET)

/* Sets each of `count` outputs to an expression in `i`. */
#define FILL(expression)               \
    for (size_t i = 0; i < count; i++) \
    out[i] = (expression)

bool tsr_dtype_converts(tsr_dtype dtype) {
    const tsr_dtype_info *type = tsr_dtype_describe(dtype);
    if (!type || type->kind == TSR_KIND_COMPLEX || type->kind == TSR_KIND_BITS)
        return false;
    if (type->kind == TSR_KIND_BLOCK)
        return tsr_ggml_decoder(dtype) != NULL;
    return dtype != TSR_DTYPE_F6_E2M3 && dtype != TSR_DTYPE_F6_E3M2; /* No format says how their bits are packed. */
}

bool tsr_fits_f32(const tsr_dtype_info *type) {
    return type->unit_values > 1 || type->unit_bytes <= 2 || type->dtype == TSR_DTYPE_F32;
}

/* A float8 that has no infinity, and is NaN where the bits under `nan_mask` equal `nan`. */
static inline float finite_f8(uint32_t byte, unsigned mantissa_bits, unsigned bias, uint32_t nan_mask, uint32_t nan) {
    uint32_t magnitude = tsr_widen_magnitude(byte & 0x7F, mantissa_bits, bias);
    uint32_t is_nan = (byte & nan_mask) == nan ? UINT32_MAX : 0;
    return tsr_f32_of_bits((byte & 0x80) << 24 | (magnitude & ~is_nan) | (F32_NAN & is_nan));
}

/* A bare exponent, whose lowest value is subnormal in f32. */
static inline float e8m0(uint32_t byte) {
    return tsr_f32_of_bits(byte << 23 | (byte == 0 || byte == 0xFF ? TSR_F32_QUIET : 0));
}

/* An e5m2 is the top half of an f16. */
static void decode_e5m2(const uint8_t *restrict bytes, size_t count, tsr_f32 *restrict floats) {
    uint16_t out[TSR_CHUNK];
    FILL((uint16_t)(bytes[i] << 8));
    if (count > 0)
        tsr_best_kernels()->from_f16((const void *)out, count, floats);
}

static void decode_small_floats(tsr_dtype dtype, const uint8_t *restrict bytes, size_t count, tsr_f32 *restrict out) {
    static const float e2m1[16] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6, -0.0F, -0.5F, -1, -1.5F, -2, -3, -4, -6};
    if (dtype == TSR_DTYPE_F16)
        tsr_best_kernels()->from_f16((const tsr_u16 *)bytes, count, out);
    else if (dtype == TSR_DTYPE_BF16)
        tsr_best_kernels()->from_bf16((const tsr_u16 *)bytes, count, out);
    else if (dtype == TSR_DTYPE_F8_E5M2)
        decode_e5m2(bytes, count, out);
    else if (dtype == TSR_DTYPE_F8_E4M3FN)
        FILL(finite_f8(bytes[i], 3, 7, 0x7F, 0x7F));
    else if (dtype == TSR_DTYPE_F8_E4M3FNUZ)
        FILL(finite_f8(bytes[i], 3, 8, 0xFF, 0x80));
    else if (dtype == TSR_DTYPE_F8_E5M2FNUZ)
        FILL(finite_f8(bytes[i], 2, 16, 0xFF, 0x80));
    else if (dtype == TSR_DTYPE_F8_E8M0)
        FILL(e8m0(bytes[i]));
    else
        FILL(e2m1[tsr_bit_field(bytes, i, 4)]);
}

/* Integers of a byte or less. Flipping the sign bit and subtracting it again extends the sign. */
static inline void decode_fields(const uint8_t *restrict bytes, size_t units, unsigned bits, bool is_signed,
                                 tsr_f32 *restrict out) {
    const int sign = is_signed ? 1 << (bits - 1) : 0;
    for (size_t i = 0; i < units; i++)
        for (unsigned field = 0; field < 8 / bits; field++)
            out[i * (8 / bits) + field] = (float)(((bytes[i] >> field * bits & ((1 << bits) - 1)) ^ sign) - sign);
}

/* Decodes adjacent, whole units of a dtype narrower than f32. */
static void decode(const tsr_dtype_info *type, const uint8_t *restrict bytes, size_t units, tsr_f32 *restrict out) {
    const size_t count = units * type->unit_values;
    if (type->kind == TSR_KIND_BLOCK) {
        tsr_block_decoder *decode_block = tsr_ggml_decoder(type->dtype);
        for (size_t i = 0; i < units; i++)
            decode_block(bytes + i * type->unit_bytes, out + i * type->unit_values);
    } else if (type->kind == TSR_KIND_FLOAT) {
        decode_small_floats(type->dtype, bytes, count, out);
    } else if (type->kind == TSR_KIND_BOOL) {
        FILL((float)(bytes[i] != 0));
    } else if (type->dtype == TSR_DTYPE_I16) {
        FILL((float)((const tsr_i16 *)bytes)[i]);
    } else if (type->dtype == TSR_DTYPE_U16) {
        FILL((float)((const tsr_u16 *)bytes)[i]);
    } else if (type->unit_values == 1) {
        decode_fields(bytes, units, 8, tsr_is_signed(type), out);
    } else if (type->unit_values == 2) {
        decode_fields(bytes, units, 4, tsr_is_signed(type), out);
    } else {
        decode_fields(bytes, units, 2, tsr_is_signed(type), out);
    }
}

static bool is_adjacent(const tsr_span *span) {
    return span->step == 1 && span->unit_stride == span->type->unit_bytes;
}

static const uint8_t *unit_at(const tsr_span *span, uint64_t unit) {
    return span->base + (int64_t)unit * span->unit_stride;
}

static inline void gather(const uint8_t *from, int64_t stride, size_t count, size_t size, uint8_t *out) {
    for (size_t i = 0; i < count; i++)
        memcpy(out + i * size, from + (int64_t)i * stride, size);
}

const void *tsr_span_bytes(const tsr_span *span, void *buffer) {
    const uint8_t *from = unit_at(span, span->first);
    if (is_adjacent(span) || span->count == 1)
        return from;
    const int64_t stride = span->step * span->unit_stride;
    if (span->type->unit_bytes == 1) /* Constant sizes turn each memcpy into one move. */
        gather(from, stride, span->count, 1, buffer);
    else if (span->type->unit_bytes == 2)
        gather(from, stride, span->count, 2, buffer);
    else if (span->type->unit_bytes == 4)
        gather(from, stride, span->count, 4, buffer);
    else
        gather(from, stride, span->count, 8, buffer);
    return buffer;
}

/* For units of several values. Those that the span takes only in part are decoded aside. */
static void read_shared_units(const tsr_span *span, tsr_f32 *out) {
    const size_t per_unit = span->type->unit_values;
    tsr_f32 aside[TSR_MAX_BLOCK_VALUES] = {0};
    uint64_t unit_aside = UINT64_MAX;
    for (size_t i = 0; i < span->count;) {
        uint64_t value = span->first + i * (uint64_t)span->step, unit = value / per_unit;
        if (is_adjacent(span) && value % per_unit == 0 && span->count - i >= per_unit) {
            size_t units = (span->count - i) / per_unit;
            decode(span->type, unit_at(span, unit), units, out + i);
            i += units * per_unit;
            continue;
        }
        if (unit != unit_aside)
            decode(span->type, unit_at(span, unit), 1, aside);
        unit_aside = unit;
        out[i++] = aside[value % per_unit];
    }
}

const tsr_f32 *tsr_span_f32(const tsr_span *span, tsr_f32 *buffer) {
    uint16_t gathered[TSR_CHUNK];
    if (span->type->dtype == TSR_DTYPE_F32)
        return tsr_span_bytes(span, buffer);
    if (span->type->unit_values > 1)
        read_shared_units(span, buffer);
    else
        decode(span->type, tsr_span_bytes(span, gathered), span->count, buffer);
    return buffer;
}

static double i64_to_odd_f64(int64_t value) {
    return value < 0 ? -tsr_u64_to_odd_f64(-(uint64_t)value) : tsr_u64_to_odd_f64((uint64_t)value);
}

const tsr_f64 *tsr_span_f64(const tsr_span *span, bool to_odd, tsr_f64 *buffer) {
    const size_t count = span->count;
    const tsr_dtype dtype = span->type->dtype;
    tsr_f32 narrow[TSR_CHUNK];
    tsr_f64 *out = buffer;
    if (tsr_fits_f32(span->type)) {
        tsr_cast_f32(tsr_span_f32(span, narrow), count, TSR_DTYPE_F64, out);
        return out;
    }
    if (dtype == TSR_DTYPE_F64)
        return tsr_span_bytes(span, out);
    const void *stored = tsr_span_bytes(span, span->type->unit_bytes == 4 ? (void *)narrow : (void *)out);
    if (dtype == TSR_DTYPE_I64)
        FILL(to_odd ? i64_to_odd_f64(((const tsr_i64 *)stored)[i]) : (double)((const tsr_i64 *)stored)[i]);
    else if (dtype == TSR_DTYPE_U64)
        FILL(to_odd ? tsr_u64_to_odd_f64(((const tsr_u64 *)stored)[i]) : (double)((const tsr_u64 *)stored)[i]);
    else if (tsr_is_signed(span->type))
        FILL(((const tsr_i32 *)stored)[i]);
    else
        FILL(((const tsr_u32 *)stored)[i]);
    return out;
}

void tsr_cast_f32(const tsr_f32 *values, size_t count, tsr_dtype to, void *out) {
    if (to == TSR_DTYPE_F16)
        tsr_best_kernels()->to_f16(values, count, out);
    else if (to == TSR_DTYPE_BF16)
        tsr_best_kernels()->to_bf16(values, count, out);
    else if (to == TSR_DTYPE_F64)
        for (size_t i = 0; i < count; i++)
            ((tsr_f64 *)out)[i] = values[i]; /* NOLINT(clang-analyzer-core.uninitialized.Assign): decode sets all */
    else if (out != (const void *)values)
        memcpy(out, values, count * sizeof(float));
}

void tsr_cast_f64(const tsr_f64 *values, size_t count, tsr_dtype to, void *out) {
    if (to == TSR_DTYPE_F64) {
        if (out != (const void *)values)
            memcpy(out, values, count * sizeof(double));
    } else if (to == TSR_DTYPE_F32) {
        for (size_t i = 0; i < count; i++)
            ((tsr_f32 *)out)[i] = (float)values[i];
    } else if (count > 0) {
        tsr_f32 odd[TSR_CHUNK];
        for (size_t i = 0; i < count; i++)
            odd[i] = tsr_f64_to_odd_f32(values[i]);
        tsr_cast_f32(odd, count, to, out);
    }
}
