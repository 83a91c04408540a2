/* Kernels for 64-bit Arm. Whatever does not fill a vector is left to the reference. */
#include "quant/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

/* As bytes, since the typed loads and stores assume their type's alignment. */
static inline uint32x4_t load_bits(const void *from) {
    return vreinterpretq_u32_u8(vld1q_u8(from));
}

static inline float32x4_t load_floats(const void *from) {
    return vreinterpretq_f32_u32(load_bits(from));
}

static inline uint16x4_t load_halves(const void *from) {
    return vreinterpret_u16_u8(vld1_u8(from));
}

static inline void store_bits(void *to, uint32x4_t bits) {
    vst1q_u8(to, vreinterpretq_u8_u32(bits));
}

static inline void store_floats(void *to, float32x4_t floats) {
    store_bits(to, vreinterpretq_u32_f32(floats));
}

static inline void store_halves(void *to, uint16x4_t halves) {
    vst1_u8(to, vreinterpret_u8_u16(halves));
}

static inline uint32x4_t signed_max(uint32x4_t a, uint32x4_t b) {
    return vreinterpretq_u32_s32(vmaxq_s32(vreinterpretq_s32_u32(a), vreinterpretq_s32_u32(b)));
}

static void range(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low) {
    uint32x4_t highs = vdupq_n_u32((uint32_t)*high), lows = vdupq_n_u32(*low);
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        uint32x4_t a = load_bits(values + i), b = load_bits(values + i + 4);
        uint32x4_t c = load_bits(values + i + 8), d = load_bits(values + i + 12);
        highs = signed_max(highs, signed_max(signed_max(a, b), signed_max(c, d)));
        lows = vmaxq_u32(lows, vmaxq_u32(vmaxq_u32(a, b), vmaxq_u32(c, d)));
    }
    *high = vmaxvq_s32(vreinterpretq_s32_u32(highs));
    *low = vmaxvq_u32(lows);
    if (i < count)
        tsr_kernels_reference.range(values + i, count - i, high, low);
}

static void range_each(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low) {
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        uint32x4_t bits = load_bits(values + i);
        store_bits(high + i, signed_max(bits, load_bits(high + i)));
        store_bits(low + i, vmaxq_u32(bits, load_bits(low + i)));
    }
    tsr_kernels_reference.range_each(values + i, count - i, high + i, low + i);
}

static inline float32x4_t four_scales(const tsr_steps *steps, size_t i) {
    return steps->each ? load_floats(steps->scales + i) : vdupq_n_f32(steps->scales[0]);
}

static inline int8x8_t eight_zero_points(const tsr_steps *steps, size_t i) {
    if (!steps->zero_points)
        return vdup_n_s8(0);
    return steps->each ? vld1_s8(steps->zero_points + i) : vdup_n_s8(steps->zero_points[0]);
}

static inline float32x4_t to_floats(int16x4_t integers) {
    return vcvtq_f32_s32(vmovl_s16(integers));
}

static inline int16x4_t quantize_four(const tsr_f32 *values, float32x4_t scale, int16x4_t zero, float32x4_t half) {
    float32x4_t exact = vaddq_f32(vdivq_f32(load_floats(values), scale), to_floats(zero));
    float32x4_t away = vbslq_f32(vdupq_n_u32(TSR_F32_SIGN), exact, half);
    return vqmovn_s32(vcvtq_s32_f32(vaddq_f32(exact, away)));
}

static void quantize(const tsr_f32 *values, size_t count, const tsr_steps *given, int limit, int8_t *out) {
    const tsr_steps steps = *given; /* A copy that the stores cannot alias. */
    const float32x4_t half = vdupq_n_f32(steps.zero_points ? TSR_JUST_BELOW_HALF : 0.5F);
    const int8x8_t high = vdup_n_s8((int8_t)limit), low = vdup_n_s8((int8_t)(-limit - (steps.zero_points != NULL)));
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x8_t zero = vmovl_s8(eight_zero_points(&steps, i));
        int16x4_t first = quantize_four(values + i, four_scales(&steps, i), vget_low_s16(zero), half);
        int16x4_t second = quantize_four(values + i + 4, four_scales(&steps, i + 4), vget_high_s16(zero), half);
        vst1_s8(out + i, vmin_s8(vmax_s8(vqmovn_s16(vcombine_s16(first, second)), low), high));
    }
    if (i < count) {
        tsr_steps rest = tsr_steps_after(&steps, i);
        tsr_kernels_reference.quantize(values + i, count - i, &rest, limit, out + i);
    }
}

static void dequantize(const int8_t *values, size_t count, const tsr_steps *given, bool bypass_cache, tsr_f32 *out) {
    (void)bypass_cache; /* Arm cores notice long runs of stores themselves. */
    const tsr_steps steps = *given;
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        int16x8_t centred = vsubl_s8(vld1_s8(values + i), eight_zero_points(&steps, i));
        store_floats(out + i, vmulq_f32(to_floats(vget_low_s16(centred)), four_scales(&steps, i)));
        store_floats(out + i + 4, vmulq_f32(to_floats(vget_high_s16(centred)), four_scales(&steps, i + 4)));
    }
    if (i < count) {
        tsr_steps rest = tsr_steps_after(&steps, i);
        tsr_kernels_reference.dequantize(values + i, count - i, &rest, false, out + i);
    }
}

static void from_f16(const tsr_u16 *values, size_t count, tsr_f32 *out) {
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        store_floats(out + i, vcvt_f32_f16(vreinterpret_f16_u16(load_halves(values + i))));
    tsr_kernels_reference.from_f16(values + i, count - i, out + i);
}

static void from_bf16(const tsr_u16 *values, size_t count, tsr_f32 *out) {
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        store_bits(out + i, vshll_n_u16(load_halves(values + i), 16));
    tsr_kernels_reference.from_bf16(values + i, count - i, out + i);
}

static void to_f16(const tsr_f32 *values, size_t count, tsr_u16 *out) {
    size_t i = 0;
    for (; i + 4 <= count; i += 4)
        store_halves(out + i, vreinterpret_u16_f16(vcvt_f16_f32(load_floats(values + i))));
    tsr_kernels_reference.to_f16(values + i, count - i, out + i);
}

static void to_bf16(const tsr_f32 *values, size_t count, tsr_u16 *out) {
    size_t i = 0;
    for (; i + 4 <= count; i += 4) {
        uint32x4_t bits = load_bits(values + i), odd = vandq_u32(vshrq_n_u32(bits, 16), vdupq_n_u32(1));
        uint32x4_t rounded = vaddq_u32(bits, vaddq_u32(odd, vdupq_n_u32(0x7FFF)));
        uint32x4_t quiet = vorrq_u32(bits, vdupq_n_u32(TSR_F32_QUIET));
        uint32x4_t is_number = vceqq_f32(vreinterpretq_f32_u32(bits), vreinterpretq_f32_u32(bits));
        store_halves(out + i, vshrn_n_u32(vbslq_u32(is_number, rounded, quiet), 16));
    }
    tsr_kernels_reference.to_bf16(values + i, count - i, out + i);
}

const tsr_kernels tsr_kernels_neon = {
    .name = "neon",
    .range = range,
    .range_each = range_each,
    .quantize = quantize,
    .dequantize = dequantize,
    .from_f16 = from_f16,
    .from_bf16 = from_bf16,
    .to_f16 = to_f16,
    .to_bf16 = to_bf16,
};
#endif
