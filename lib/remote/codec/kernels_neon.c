/* The codecs' kernels for 64-bit Arm. */
#include "remote/codec/kernels.h"

#ifdef __aarch64__
#include <arm_neon.h>

#define VECTOR_CODE
#define OPERATION TSR_ALWAYS_INLINE

typedef uint8x16_t vector;

OPERATION vector load(const void *from) {
    return vld1q_u8(from);
}

OPERATION void store(void *to, vector bytes) {
    vst1q_u8(to, bytes);
}

/* Left to the hardware. */
OPERATION void prefetch_beyond(const void *address) {
    (void)address;
}

/* Rotates each lane of `bits` bits left by `count`. */
#define ROTATE(bits, v, count)                                                                      \
    vreinterpretq_u8_u##bits(vsriq_n_u##bits(vshlq_n_u##bits(vreinterpretq_u##bits##_u8(v), count), \
                                             vreinterpretq_u##bits##_u8(v), (bits) - (count)))

OPERATION vector rotate_left(size_t width, vector v) {
    return width == 2 ? ROTATE(16, v, 1) : width == 4 ? ROTATE(32, v, 1) : ROTATE(64, v, 1);
}

OPERATION vector rotate_right(size_t width, vector v) {
    return width == 2 ? ROTATE(16, v, 15) : width == 4 ? ROTATE(32, v, 31) : ROTATE(64, v, 63);
}

OPERATION vector even_bytes(vector a, vector b) {
    return vuzp1q_u8(a, b);
}

OPERATION vector odd_bytes(vector a, vector b) {
    return vuzp2q_u8(a, b);
}

OPERATION vector zip_low(vector even, vector odd) {
    return vzip1q_u8(even, odd);
}

OPERATION vector zip_high(vector even, vector odd) {
    return vzip2q_u8(even, odd);
}

OPERATION uint64_t nonzero_bytes(vector v) {
    vector bits = vtstq_u8(v, v) & vreinterpretq_u8_u64(vdupq_n_u64(0x8040201008040201));
    return vaddv_u8(vget_low_u8(bits)) | (uint64_t)vaddv_u8(vget_high_u8(bits)) << 8;
}

#include "remote/codec/kernels_vector.h"

const tsr_codec_kernels tsr_codec_kernels_neon = {
    .name = "neon",
    .split = split,
    .join = join,
    .mark_changes = mark_changes,
    .mark_within = mark_within,
    .pair = pair,
    .unpair = unpair,
};
#endif
