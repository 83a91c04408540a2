/* The codecs' kernels for AVX2. */
#include "remote/codec/kernels.h"

#ifdef __x86_64__
#include <immintrin.h>

#define VECTOR_CODE __attribute__((target("avx2,popcnt")))
#define OPERATION VECTOR_CODE TSR_ALWAYS_INLINE

typedef __m256i vector;

/* Hardware prefetchers stop at each page boundary, which leaves one core well short of the memory's speed. */
enum { PREFETCH_BYTES = 2048 };

static bool available(void) {
    __builtin_cpu_init();
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("popcnt");
}

OPERATION vector load(const void *from) {
    return _mm256_loadu_si256(from);
}

OPERATION void store(void *to, vector bytes) {
    _mm256_storeu_si256(to, bytes);
}

/* Only a hint, so it may point past the buffer. */
OPERATION void prefetch_beyond(const void *address) {
    __asm__("prefetcht0 %c1(%0)" : : "r"(address), "i"(PREFETCH_BYTES));
}

OPERATION vector rotate_left(size_t width, vector v) {
    return width == 2   ? _mm256_slli_epi16(v, 1) | _mm256_srli_epi16(v, 15)
           : width == 4 ? _mm256_slli_epi32(v, 1) | _mm256_srli_epi32(v, 31)
                        : _mm256_slli_epi64(v, 1) | _mm256_srli_epi64(v, 63);
}

OPERATION vector rotate_right(size_t width, vector v) {
    return width == 2   ? _mm256_srli_epi16(v, 1) | _mm256_slli_epi16(v, 15)
           : width == 4 ? _mm256_srli_epi32(v, 1) | _mm256_slli_epi32(v, 31)
                        : _mm256_srli_epi64(v, 1) | _mm256_slli_epi64(v, 63);
}

/* Packing and unpacking treat each half of a vector apart. Swapping the middle quarters makes up for that. */
OPERATION vector swap_middle(vector v) {
    return _mm256_permute4x64_epi64(v, _MM_SHUFFLE(3, 1, 2, 0));
}

OPERATION vector even_bytes(vector a, vector b) {
    vector low = _mm256_set1_epi16(0xFF);
    return swap_middle(_mm256_packus_epi16(a & low, b & low));
}

OPERATION vector odd_bytes(vector a, vector b) {
    return swap_middle(_mm256_packus_epi16(_mm256_srli_epi16(a, 8), _mm256_srli_epi16(b, 8)));
}

OPERATION vector zip_low(vector even, vector odd) {
    return _mm256_unpacklo_epi8(swap_middle(even), swap_middle(odd));
}

OPERATION vector zip_high(vector even, vector odd) {
    return _mm256_unpackhi_epi8(swap_middle(even), swap_middle(odd));
}

OPERATION uint64_t nonzero_bytes(vector v) {
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(v, _mm256_setzero_si256()));
}

#include "remote/codec/kernels_vector.h"

const tsr_codec_kernels tsr_codec_kernels_avx2 = {
    .name = "avx2",
    .available = available,
    .split = split,
    .join = join,
    .mark_changes = mark_changes,
    .mark_within = mark_within,
    .pair = pair,
    .unpair = unpair,
};
#endif
