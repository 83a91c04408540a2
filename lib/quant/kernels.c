/* The reference kernels, which define every result. */
#include "quant/kernels.h"

static void range(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low) {
    int32_t highest = *high;
    uint32_t lowest = *low;
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = tsr_f32_bits(values[i]);
        highest = (int32_t)bits > highest ? (int32_t)bits : highest;
        lowest = bits > lowest ? bits : lowest;
    }
    *high = highest;
    *low = lowest;
}

static void range_each(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low) {
    for (size_t i = 0; i < count; i++)
        range(values + i, 1, high + i, low + i);
}

static int8_t clamp_and_truncate(float value, int low, int high) {
    return (int8_t)(value > (float)high ? high : value > (float)low ? (int)value : low);
}

static void quantize(const tsr_f32 *values, size_t count, const tsr_steps *steps, int limit, int8_t *out) {
    for (size_t i = 0; i < count; i++) {
        size_t entry = steps->each ? i : 0;
        float ratio = values[i] / steps->scales[entry];
        if (steps->zero_points)
            out[i] = clamp_and_truncate(roundf(ratio + (float)steps->zero_points[entry]), -limit - 1, limit);
        else
            out[i] = clamp_and_truncate(ratio + copysignf(0.5F, ratio), -limit, limit);
    }
}

static void dequantize(const int8_t *values, size_t count, const tsr_steps *steps, bool bypass_cache, tsr_f32 *out) {
    (void)bypass_cache;
    for (size_t i = 0; i < count; i++) {
        size_t entry = steps->each ? i : 0;
        out[i] = (float)(values[i] - (steps->zero_points ? steps->zero_points[entry] : 0)) * steps->scales[entry];
    }
}

static void from_f16(const tsr_u16 *values, size_t count, tsr_f32 *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = tsr_f16_to_f32(values[i]);
}

static void from_bf16(const tsr_u16 *values, size_t count, tsr_f32 *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = tsr_bf16_to_f32(values[i]);
}

static void to_f16(const tsr_f32 *values, size_t count, tsr_u16 *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = tsr_f32_to_f16(values[i]);
}

static void to_bf16(const tsr_f32 *values, size_t count, tsr_u16 *out) {
    for (size_t i = 0; i < count; i++)
        out[i] = tsr_f32_to_bf16(values[i]);
}

const tsr_kernels tsr_kernels_reference = {
    .name = "reference",
    .range = range,
    .range_each = range_each,
    .quantize = quantize,
    .dequantize = dequantize,
    .from_f16 = from_f16,
    .from_bf16 = from_bf16,
    .to_f16 = to_f16,
    .to_bf16 = to_bf16,
};
