/* All the code that runs on a GPU. make_ptx.sh turns it into kernels.ptx, which is what the library holds.
 *
 * No thread talks to another, so there are no barriers, shuffles or atomics, and a loop on a CPU can run this same
 * source. The tests' simulated driver does. */
#include "device/cuda/kernels.h"

#ifdef __CUDA__
#define HELPER static inline __attribute__((device, always_inline))
#define UNROLLED _Pragma("unroll")
#define AT(type, address, count) ((type *)(address))
#define KERNEL(name, type)                                                                         \
    HELPER void name##_thread(type launch, uint64_t thread);                                       \
    extern "C" __attribute__((global)) void name(type launch) {                                    \
        uint64_t first = (uint64_t)__nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x(); \
        name##_thread(launch, first + __nvvm_read_ptx_sreg_tid_x());                               \
    }                                                                                              \
    HELPER void name##_thread(type launch, uint64_t thread)
#else
#define HELPER static inline
#define UNROLLED
#define AT(type, address, count) ((type *)tsr_kernel_memory((address), (count), sizeof(type), _Alignof(type)))
#define KERNEL(name, type) void tsr_kernel_##name(type launch, uint64_t thread)
#endif

/* The widest load. A GPU faults on any load that is not aligned to its size. */
typedef struct __attribute__((aligned(16), may_alias)) {
    uint64_t low, high;
} wide;

/* ---- XXH3-64 ----
 *
 *     block   | round | round | ... | stripes | rest |     The last 64 bytes count as one more stripe.
 *     round   16 stripes, and then a scramble
 *     stripe  | thread 0 | thread 1 | thread 2 | thread 3 |     16 bytes each
 *
 * The hash keeps eight accumulators, which mix only in pairs until the end. So a thread can keep one pair. */

enum { STRIPE = 64, STRIPES = 16, ROUND = STRIPE * STRIPES, LAST_STRIPE_KEY = 121, MERGE_KEY = 11 };

HELPER uint64_t read_word(const uint8_t *bytes) {
    uint64_t word = 0;
    UNROLLED
    for (int i = 0; i < 8; i++)
        word |= (uint64_t)bytes[i] << 8 * i;
    return word;
}

HELPER wide read_wide(const uint8_t *bytes) {
    return (wide){read_word(bytes), read_word(bytes + 8)};
}

HELPER wide first_accumulators(uint64_t part) {
    if (part < 2)
        return part == 0 ? (wide){0xC2B2AE3D, 0x9E3779B185EBCA87} : (wide){0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9};
    return part == 2 ? (wide){0x85EBCA77C2B2AE63, 0x85EBCA77} : (wide){0x27D4EB2F165667C5, 0x9E3779B1};
}

HELPER uint64_t multiply_halves(uint64_t word) {
    return (word & 0xFFFFFFFF) * (word >> 32);
}

HELPER wide accumulate(wide sums, wide input, wide key) {
    return (wide){sums.low + input.high + multiply_halves(input.low ^ key.low),
                  sums.high + input.low + multiply_halves(input.high ^ key.high)};
}

HELPER wide accumulate_unaligned(wide sums, const uint8_t *stripes, uint64_t count, const uint8_t *secret) {
    for (uint64_t i = 0; i < count; i++)
        sums = accumulate(sums, read_wide(stripes + STRIPE * i), read_wide(secret + 8 * i));
    return sums;
}

/* All of the round's loads are started before any is used, since few threads run and memory is slow to answer. */
HELPER wide accumulate_round(wide sums, const uint8_t *stripes, const uint64_t *keys) {
    wide inputs[STRIPES];
    UNROLLED
    for (int i = 0; i < STRIPES; i++)
        inputs[i] = *(const wide *)(stripes + STRIPE * i);
    UNROLLED
    for (int i = 0; i < STRIPES; i++)
        sums = accumulate(sums, inputs[i], (wide){keys[i], keys[i + 1]});
    return sums;
}

HELPER uint64_t scrambled(uint64_t sum, uint64_t key) {
    return (sum ^ (sum >> 47) ^ key) * 0x9E3779B1;
}

HELPER uint64_t fold_product(uint64_t a, uint64_t b) {
    __uint128_t product = (__uint128_t)a * b;
    return (uint64_t)(product >> 64) ^ (uint64_t)product;
}

KERNEL(hash_blocks, tsr_hash_launch) {
    const uint64_t index = thread / TSR_HASH_THREADS, part = thread % TSR_HASH_THREADS;
    if (index >= launch.count)
        return;
    const tsr_gpu_block block = AT(const tsr_gpu_block, launch.blocks, launch.count)[index];
    const uint8_t *input = AT(const uint8_t, block.data, block.size) + sizeof(wide) * part;
    const uint8_t *secret = AT(const uint8_t, launch.secret, TSR_SECRET_SIZE) + sizeof(wide) * part;
    uint64_t keys[STRIPES + 2];
    UNROLLED
    for (int i = 0; i < STRIPES + 2; i++)
        keys[i] = read_word(secret + 8 * i);

    const uint64_t in_rounds = (block.size - 1) / ROUND * ROUND;
    wide sums = first_accumulators(part);
    for (uint64_t at = 0; at < in_rounds; at += ROUND) {
        if (block.data % sizeof(wide) == 0)
            sums = accumulate_round(sums, input + at, keys);
        else
            sums = accumulate_unaligned(sums, input + at, STRIPES, secret);
        sums = (wide){scrambled(sums.low, keys[STRIPES]), scrambled(sums.high, keys[STRIPES + 1])};
    }
    sums = accumulate_unaligned(sums, input + in_rounds, (block.size - 1 - in_rounds) / STRIPE, secret);
    sums = accumulate_unaligned(sums, input + (block.size - STRIPE), 1, secret + LAST_STRIPE_KEY);

    const wide key = read_wide(secret + MERGE_KEY);
    AT(uint64_t, launch.terms, TSR_HASH_THREADS * launch.count)
    [thread] = fold_product(sums.low ^ key.low, sums.high ^ key.high);
}

/* ---- Many short copies at once ---- */

KERNEL(move_runs, tsr_move_launch) {
    const uint64_t index = thread / TSR_MOVE_THREADS, part = thread % TSR_MOVE_THREADS;
    if (index >= launch.count)
        return;
    const tsr_gpu_move move = AT(const tsr_gpu_move, launch.moves, launch.count)[index];
    const uint8_t *from = AT(const uint8_t, move.from, move.size);
    uint8_t *to = AT(uint8_t, move.to, move.size);
    const uint64_t wides = (move.from | move.to) % sizeof(wide) == 0 ? move.size / sizeof(wide) : 0;
    for (uint64_t i = part; i < wides; i += TSR_MOVE_THREADS)
        ((wide *)to)[i] = ((const wide *)from)[i];
    for (uint64_t i = wides * sizeof(wide) + part; i < move.size; i += TSR_MOVE_THREADS)
        to[i] = from[i];
}

/* ---- Quantizing, by the formulas of quant/kernels.c and quant/encode.c ---- */

KERNEL(peaks_f32, tsr_peak_launch) {
    const uint32_t *bits = AT(const uint32_t, launch.values, launch.count);
    uint32_t peak = 0;
    for (uint64_t i = thread; i < launch.count; i += launch.threads)
        peak = (bits[i] & INT32_MAX) > peak ? bits[i] & INT32_MAX : peak;
    AT(uint64_t, launch.peaks, launch.threads)[thread] = peak;
}

KERNEL(peaks_f64, tsr_peak_launch) {
    const uint64_t *bits = AT(const uint64_t, launch.values, launch.count);
    uint64_t peak = 0;
    for (uint64_t i = thread; i < launch.count; i += launch.threads)
        peak = (bits[i] & INT64_MAX) > peak ? bits[i] & INT64_MAX : peak;
    AT(uint64_t, launch.peaks, launch.threads)[thread] = peak;
}

HELPER int8_t clamped(int code) {
    return (int8_t)(code > INT8_MAX ? INT8_MAX : code < -INT8_MAX ? -INT8_MAX : code);
}

KERNEL(quantize_f32, tsr_quantize_launch) {
    const float *values = AT(const float, launch.values, launch.count);
    int8_t *codes = AT(int8_t, launch.codes, launch.count);
    for (uint64_t i = thread; i < launch.count; i += launch.threads) {
        float ratio = values[i] / (float)launch.scale;
        codes[i] = clamped((int)(ratio + __builtin_copysignf(0.5F, ratio)));
    }
}

KERNEL(quantize_f64, tsr_quantize_launch) {
    const double *values = AT(const double, launch.values, launch.count);
    int8_t *codes = AT(int8_t, launch.codes, launch.count);
    for (uint64_t i = thread; i < launch.count; i += launch.threads) {
        double ratio = values[i] / launch.scale;
        codes[i] = clamped((int)(ratio + __builtin_copysign(0.5, ratio)));
    }
}

/* ---- Dequantizing: the product in f64, where it is exact unless the scale is f64 too, and then one rounding ---- */

/* A float of 16 bits, rounded to nearest even. In integers, since only later GPUs have instructions for bf16. */
HELPER uint16_t narrowed(double value, int mantissa_bits) {
    const uint64_t one = 1, hidden = one << 52;
    const int bias = (1 << (14 - mantissa_bits)) - 1;
    const uint64_t infinity = (uint64_t)(2 * bias + 1) << mantissa_bits;
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    const uint64_t sign = bits >> 48 & 0x8000, significand = hidden | (bits & (hidden - 1));
    const int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + bias;
    const int dropped = 52 - mantissa_bits + (exponent < 1 ? 1 - exponent : 0);
    if (__builtin_isnan(value))
        return (uint16_t)(sign | infinity | one << (mantissa_bits - 1));
    if (dropped > 53)
        return (uint16_t)sign;
    uint64_t magnitude = (significand + (one << (dropped - 1)) - 1 + (significand >> dropped & 1)) >> dropped;
    magnitude += exponent < 1 ? 0 : (uint64_t)(exponent - 1) << mantissa_bits; /* The hidden bit adds the last 1. */
    return (uint16_t)(sign | (magnitude < infinity ? magnitude : infinity));
}

#define DEQUANTIZE(name, type, rounded)                                                                         \
    KERNEL(name, tsr_expansion_launch) {                                                                        \
        const int8_t *codes = AT(const int8_t, launch.codes, launch.count);                                     \
        const double *scales = AT(const double, launch.scales, launch.scale_count);                             \
        __typeof__(type) *values = AT(type, launch.values, launch.count);                                       \
        for (uint64_t i = thread; i < launch.count; i += launch.threads) {                                      \
            uint64_t entry = launch.scale_count == 1 ? 0 : (launch.skip + i) / launch.run % launch.scale_count; \
            double product = codes[i] * scales[entry];                                                          \
            values[i] = (rounded);                                                                              \
        }                                                                                                       \
    }

DEQUANTIZE(dequantize_f64, double, product)
DEQUANTIZE(dequantize_f32, float, (float)product)
DEQUANTIZE(dequantize_f16, uint16_t, narrowed(product, 10))
DEQUANTIZE(dequantize_bf16, uint16_t, narrowed(product, 7))
