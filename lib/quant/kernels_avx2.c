/* Kernels for AVX2 with F16C. Whatever does not fill a vector is left to the reference. */
#include "quant/kernels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>

#define AVX2 __attribute__((target("avx2,f16c")))
#define AVX2_INLINE AVX2 __attribute__((always_inline)) static inline

/* Hardware prefetchers stop at each page boundary, which leaves one core well short of the memory's speed. */
enum { PREFETCH_BYTES = 2048 };

static bool available(void) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __get_cpuid(1, &a, &b, &c, &d) && (c & bit_F16C);
}

/* Only a hint, so it may point past the buffer. */
AVX2_INLINE void prefetch_beyond(const void *address) {
    __asm__("prefetcht0 %c1(%0)" : : "r"(address), "i"(PREFETCH_BYTES));
}

AVX2_INLINE __m256i load_bits(const void *from) {
    return _mm256_loadu_si256(from);
}

AVX2_INLINE __m256 load_floats(const void *from) {
    return _mm256_castsi256_ps(load_bits(from));
}

AVX2_INLINE __m256i load_int8(const void *from) {
    return _mm256_cvtepi8_epi32(_mm_loadl_epi64(from));
}

AVX2_INLINE __m128i load_halves(const void *from) {
    return _mm_loadu_si128(from);
}

AVX2_INLINE void store_bits(void *to, __m256i bits) {
    _mm256_storeu_si256(to, bits);
}

AVX2_INLINE void store_halves(void *to, __m128i halves) {
    _mm_storeu_si128(to, halves);
}

AVX2 static void range(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low) {
    __m256i highs = _mm256_set1_epi32(*high), lows = _mm256_set1_epi32((int32_t)*low);
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        prefetch_beyond(values + i);
        __m256i first = load_bits(values + i), second = load_bits(values + i + 8);
        highs = _mm256_max_epi32(highs, _mm256_max_epi32(first, second));
        lows = _mm256_max_epu32(lows, _mm256_max_epu32(first, second));
    }
    __m128i highest = _mm_max_epi32(_mm256_castsi256_si128(highs), _mm256_extracti128_si256(highs, 1));
    __m128i lowest = _mm_max_epu32(_mm256_castsi256_si128(lows), _mm256_extracti128_si256(lows, 1));
    highest = _mm_max_epi32(highest, _mm_srli_si128(highest, 8));
    lowest = _mm_max_epu32(lowest, _mm_srli_si128(lowest, 8));
    *high = _mm_cvtsi128_si32(_mm_max_epi32(highest, _mm_srli_si128(highest, 4)));
    *low = (uint32_t)_mm_cvtsi128_si32(_mm_max_epu32(lowest, _mm_srli_si128(lowest, 4)));
    if (i < count)
        tsr_kernels_reference.range(values + i, count - i, high, low);
}

AVX2 static void range_each(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        prefetch_beyond(values + i);
        __m256i bits = load_bits(values + i);
        store_bits(high + i, _mm256_max_epi32(bits, load_bits(high + i)));
        store_bits(low + i, _mm256_max_epu32(bits, load_bits(low + i)));
    }
    tsr_kernels_reference.range_each(values + i, count - i, high + i, low + i);
}

/* The parameters of eight values. */
typedef struct {
    __m256 scale;
    __m256i zero_point;
} lanes;

AVX2_INLINE lanes first_in_all_lanes(const tsr_steps *steps) {
    return (lanes){_mm256_set1_ps(steps->scales[0]), _mm256_set1_epi32(steps->zero_points ? steps->zero_points[0] : 0)};
}

AVX2_INLINE lanes lanes_at(const tsr_steps *steps, size_t i) {
    return (lanes){load_floats(steps->scales + i),
                   steps->zero_points ? load_int8(steps->zero_points + i) : _mm256_setzero_si256()};
}

AVX2_INLINE __m256i quantize_eight(const tsr_f32 *values, lanes with, __m256 half) {
    __m256 exact = _mm256_add_ps(_mm256_div_ps(load_floats(values), with.scale), _mm256_cvtepi32_ps(with.zero_point));
    __m256 away = _mm256_or_ps(half, _mm256_and_ps(exact, _mm256_set1_ps(-0.0F)));
    return _mm256_cvttps_epi32(_mm256_add_ps(exact, away));
}

/* Returns how many values it did. `each` is a constant, so that the loop is compiled once for either case. */
AVX2_INLINE size_t quantize_vectors(const tsr_f32 *values, size_t count, tsr_steps steps, bool each, int limit,
                                    int8_t *out) {
    const lanes shared = first_in_all_lanes(&steps);
    const __m256 half = _mm256_set1_ps(steps.zero_points ? TSR_JUST_BELOW_HALF : 0.5F);
    const __m128i high = _mm_set1_epi8((char)limit), low = _mm_set1_epi8((char)(-limit - (steps.zero_points != NULL)));
    size_t i = 0;
    for (; i + 16 <= count; i += 16) {
        prefetch_beyond(values + i);
        __m256i first = quantize_eight(values + i, each ? lanes_at(&steps, i) : shared, half);
        __m256i second = quantize_eight(values + i + 8, each ? lanes_at(&steps, i + 8) : shared, half);
        /* Packing works within 128-bit halves, and the shuffle restores the order. */
        __m256i words = _mm256_packs_epi32(first, second);
        __m128i bytes = _mm_packs_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
        bytes = _mm_shuffle_epi32(bytes, _MM_SHUFFLE(3, 1, 2, 0));
        store_halves(out + i, _mm_min_epi8(_mm_max_epi8(bytes, low), high));
    }
    return i;
}

AVX2 static void quantize(const tsr_f32 *values, size_t count, const tsr_steps *steps, int limit, int8_t *out) {
    size_t done = 0;
    if (count >= 16)
        done = steps->each ? quantize_vectors(values, count, *steps, true, limit, out)
                           : quantize_vectors(values, count, *steps, false, limit, out);
    if (done < count) {
        tsr_steps rest = tsr_steps_after(steps, done);
        tsr_kernels_reference.quantize(values + done, count - done, &rest, limit, out + done);
    }
}

/* Does the whole vectors from `i` on, and returns where they end. */
AVX2_INLINE size_t dequantize_vectors(const int8_t *values, size_t i, size_t count, tsr_steps steps, bool bypass_cache,
                                      tsr_f32 *out) {
    const lanes shared = first_in_all_lanes(&steps);
    for (; i + 8 <= count; i += 8) {
        lanes with = steps.each ? lanes_at(&steps, i) : shared;
        __m256 floats = _mm256_cvtepi32_ps(_mm256_sub_epi32(load_int8(values + i), with.zero_point));
        __m256i bits = _mm256_castps_si256(_mm256_mul_ps(floats, with.scale));
        prefetch_beyond(values + i);
        if (bypass_cache) {
            /* In halves, because malloc aligns to no more, and short groups could not otherwise be streamed whole. */
            _mm_stream_si128((void *)(out + i), _mm256_castsi256_si128(bits));
            _mm_stream_si128((void *)(out + i + 4), _mm256_extracti128_si256(bits, 1));
        } else {
            store_bits(out + i, bits);
        }
    }
    return i;
}

AVX2 static void dequantize(const int8_t *values, size_t count, const tsr_steps *steps, bool bypass_cache,
                            tsr_f32 *out) {
    size_t done = 0;
    if (count >= 16 && bypass_cache && (uintptr_t)out % sizeof(float) == 0) {
        size_t misaligned = -(uintptr_t)out % sizeof(__m128) / sizeof(float);
        if (misaligned)
            tsr_kernels_reference.dequantize(values, misaligned, steps, false, out);
        done = dequantize_vectors(values, misaligned, count, *steps, true, out);
    } else if (count >= 8) {
        done = dequantize_vectors(values, 0, count, *steps, false, out);
    }
    if (done < count) {
        tsr_steps rest = tsr_steps_after(steps, done);
        tsr_kernels_reference.dequantize(values + done, count - done, &rest, false, out + done);
    }
}

static void fence(void) {
    _mm_sfence();
}

AVX2 static void from_f16(const tsr_u16 *values, size_t count, tsr_f32 *out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        store_bits(out + i, _mm256_castps_si256(_mm256_cvtph_ps(load_halves(values + i))));
    tsr_kernels_reference.from_f16(values + i, count - i, out + i);
}

AVX2 static void from_bf16(const tsr_u16 *values, size_t count, tsr_f32 *out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        store_bits(out + i, _mm256_slli_epi32(_mm256_cvtepu16_epi32(load_halves(values + i)), 16));
    tsr_kernels_reference.from_bf16(values + i, count - i, out + i);
}

AVX2 static void to_f16(const tsr_f32 *values, size_t count, tsr_u16 *out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8)
        store_halves(out + i, _mm256_cvtps_ph(load_floats(values + i), _MM_FROUND_TO_NEAREST_INT));
    tsr_kernels_reference.to_f16(values + i, count - i, out + i);
}

AVX2 static void to_bf16(const tsr_f32 *values, size_t count, tsr_u16 *out) {
    size_t i = 0;
    for (; i + 8 <= count; i += 8) {
        __m256 floats = load_floats(values + i);
        __m256i bits = _mm256_castps_si256(floats);
        __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
        __m256i rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7FFF)));
        __m256i quiet = _mm256_or_si256(bits, _mm256_set1_epi32(TSR_F32_QUIET));
        __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(floats, floats, _CMP_UNORD_Q));
        __m256i top = _mm256_srli_epi32(_mm256_blendv_epi8(rounded, quiet, is_nan), 16);
        store_halves(out + i, _mm_packus_epi32(_mm256_castsi256_si128(top), _mm256_extracti128_si256(top, 1)));
    }
    tsr_kernels_reference.to_bf16(values + i, count - i, out + i);
}

const tsr_kernels tsr_kernels_avx2 = {
    .name = "avx2",
    .available = available,
    .range = range,
    .range_each = range_each,
    .quantize = quantize,
    .dequantize = dequantize,
    .fence = fence,
    .from_f16 = from_f16,
    .from_bf16 = from_bf16,
    .to_f16 = to_f16,
    .to_bf16 = to_bf16,
};
#endif
