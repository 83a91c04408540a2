/* Single floats, bit by bit. NaNs come out as the x86 and Arm conversion instructions make them. */
#ifndef TSR_QUANT_FLOATS_H
#define TSR_QUANT_FLOATS_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Numbers at any address, in memory of any type. */
#define TSR_LOOSE __attribute__((aligned(1), may_alias))
typedef float tsr_f32 TSR_LOOSE;
typedef double tsr_f64 TSR_LOOSE;
typedef int16_t tsr_i16 TSR_LOOSE;
typedef int32_t tsr_i32 TSR_LOOSE;
typedef int64_t tsr_i64 TSR_LOOSE;
typedef uint16_t tsr_u16 TSR_LOOSE;
typedef uint32_t tsr_u32 TSR_LOOSE;
typedef uint64_t tsr_u64 TSR_LOOSE;

#define TSR_F32_SIGN 0x80000000U
#define TSR_F32_INFINITY 0x7F800000U
#define TSR_F32_QUIET 0x00400000U

static inline uint32_t tsr_f32_bits(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float tsr_f32_of_bits(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* The f32 bits of a narrower float's exponent and mantissa fields, taken as a finite number. */
static inline uint32_t tsr_widen_magnitude(uint32_t magnitude, unsigned mantissa_bits, unsigned bias) {
    float smallest = tsr_f32_of_bits((128 - bias - mantissa_bits) << 23);
    uint32_t subnormal = tsr_f32_bits((float)(int32_t)magnitude * smallest);
    uint32_t normal = (magnitude << (23 - mantissa_bits)) + ((127 - bias) << 23);
    uint32_t is_normal = magnitude >> mantissa_bits ? UINT32_MAX : 0; /* A mask, so that loops over this vectorize. */
    return (normal & is_normal) | (subnormal & ~is_normal);
}

static inline float tsr_f16_to_f32(uint16_t half) {
    uint32_t sign = (uint32_t)(half & 0x8000) << 16, magnitude = half & 0x7FFF;
    if (magnitude >= 0x7C00)
        return tsr_f32_of_bits(sign | TSR_F32_INFINITY | magnitude << 13 | (magnitude > 0x7C00 ? TSR_F32_QUIET : 0));
    return tsr_f32_of_bits(sign | tsr_widen_magnitude(magnitude, 10, 15));
}

static inline float tsr_bf16_to_f32(uint16_t half) {
    return tsr_f32_of_bits((uint32_t)half << 16);
}

/* Drops the low `count` bits, rounding to nearest even. */
static inline uint32_t tsr_shift_to_even(uint32_t bits, unsigned count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static inline uint16_t tsr_f32_to_f16(float value) {
    uint32_t sign = tsr_f32_bits(value) >> 16 & 0x8000, magnitude = tsr_f32_bits(value) & ~TSR_F32_SIGN;
    if (magnitude > TSR_F32_INFINITY)
        return (uint16_t)(sign | 0x7E00 | (magnitude >> 13 & 0x3FF));
    if (fabsf(value) >= 0x1p16F)
        return (uint16_t)(sign | 0x7C00);
    if (fabsf(value) >= 0x1p-14F)
        return (uint16_t)(sign | tsr_shift_to_even(magnitude - ((127 - 15) << 23), 13));
    /* Just above 0.5, f32 is spaced as f16's subnormals are, so the addition does the rounding. */
    return (uint16_t)(sign | (tsr_f32_bits(fabsf(value) + 0.5F) - tsr_f32_bits(0.5F)));
}

static inline uint16_t tsr_f32_to_bf16(float value) {
    uint32_t bits = tsr_f32_bits(value);
    return (uint16_t)(isnan(value) ? (bits | TSR_F32_QUIET) >> 16 : tsr_shift_to_even(bits, 16));
}

/* Rounds to odd: drops the bits under a mask of low bits, and sets the one above if any was set. Rounding the result to
 * at least two bits fewer then gives what rounding the original would. */
static inline uint64_t tsr_round_to_odd(uint64_t bits, uint64_t dropped) {
    return (bits | ((bits & dropped) + dropped)) & ~dropped;
}

/* For a value on its way to f16 or bf16. f32 holds 13 bits of mantissa exactly even among bf16's subnormals. */
static inline float tsr_f64_to_odd_f32(double value) {
    uint64_t bits = tsr_round_to_odd(*(tsr_u64 *)&value, ((uint64_t)1 << (52 - 13)) - 1);
    return (float)*(tsr_f64 *)&bits;
}

/* For an integer on its way to a type narrower than f64. */
static inline double tsr_u64_to_odd_f64(uint64_t value) {
    return (double)(value >> 53 ? tsr_round_to_odd(value, 0x7FF) : value);
}

#endif
