/* The block types that store each value as a small integer. Layouts list a block's fields in order; d and m are f16.
 *
 * Narrow fields lie in planes: in a stretch of w bytes, the lowest field of byte j is value j, the next is value w + j,
 * and so on. */
#include "quant/ggml.h"

#include "quant/ggml_codebook.h"

/* Unpacks `count` fields from stretches of `width` bytes, and ORs them into `codes` above `shift` bits. */
static inline void merge_planes(const uint8_t *restrict bytes, size_t width, unsigned bits, unsigned shift,
                                size_t count, uint8_t *restrict codes) {
    for (size_t done = 0; done < count; bytes += width)
        for (unsigned plane = 0; plane < 8; plane += bits, done += width)
            for (size_t j = 0; j < width; j++)
                codes[done + j] |= (uint8_t)((bytes[j] >> plane & ((1U << bits) - 1)) << shift);
}

static inline void scale_centred(const uint8_t *codes, size_t count, int centre, float scale, tsr_f32 *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = scale * (float)(codes[i] - centre);
}

static inline void scale_and_shift(const uint8_t *codes, size_t count, float scale, float shift,
                                   tsr_f32 *restrict out) {
    for (size_t i = 0; i < count; i++)
        out[i] = scale * (float)codes[i] + shift;
}

/* 32 values from 16 bytes of nibbles that pick one of `levels`. */
static inline void scale_levels(const uint8_t *nibbles, const int8_t levels[16], float scale, tsr_f32 *restrict out) {
    for (size_t j = 0; j < 16; j++) {
        out[j] = scale * (float)levels[nibbles[j] & 15];
        out[j + 16] = scale * (float)levels[nibbles[j] >> 4];
    }
}

/* d, nibbles[16] */
static void q4_0(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[32] = {0};
    merge_planes(block + 2, 16, 4, 0, 32, codes);
    scale_centred(codes, 32, 8, tsr_f16_at(block), out);
}

/* d, m, nibbles[16] */
static void q4_1(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[32] = {0};
    merge_planes(block + 4, 16, 4, 0, 32, codes);
    scale_and_shift(codes, 32, tsr_f16_at(block), tsr_f16_at(block + 2), out);
}

/* fifth bits[4] in plain order, nibbles[16] */
static inline void merge_five_bits(const uint8_t *restrict bytes, uint8_t *restrict codes) {
    merge_planes(bytes, 1, 1, 4, 32, codes);
    merge_planes(bytes + 4, 16, 4, 0, 32, codes);
}

/* d, five-bit codes[20] */
static void q5_0(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[32] = {0};
    merge_five_bits(block + 2, codes);
    scale_centred(codes, 32, 16, tsr_f16_at(block), out);
}

/* d, m, five-bit codes[20] */
static void q5_1(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[32] = {0};
    merge_five_bits(block + 4, codes);
    scale_and_shift(codes, 32, tsr_f16_at(block), tsr_f16_at(block + 2), out);
}

/* d, i8[32] */
static void q8_0(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t i = 0; i < 32; i++)
        out[i] = d * (float)(int8_t)block[2 + i];
}

/* a scale nibble and a minimum nibble for each 16 values[16], two-bit codes[64], d, m */
static void q2_k(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256] = {0};
    merge_planes(block + 16, 32, 2, 0, 256, codes);
    float d = tsr_f16_at(block + 80), m = tsr_f16_at(block + 82);
    for (size_t g = 0; g < 16; g++)
        scale_and_shift(codes + 16 * g, 16, d * (float)(block[g] & 15), -(m * (float)(block[g] >> 4)), out + 16 * g);
}

/* third bits[32], two-bit codes[64], the scales' low nibbles[8], their top two bits[4], d */
static void q3_k(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256] = {0}, scales[16] = {0};
    merge_planes(block, 32, 1, 2, 256, codes);
    merge_planes(block + 32, 32, 2, 0, 256, codes);
    merge_planes(block + 96, 8, 4, 0, 16, scales);
    merge_planes(block + 104, 4, 2, 4, 16, scales);
    float d = tsr_f16_at(block + 108);
    for (size_t g = 0; g < 16; g++)
        scale_centred(codes + 16 * g, 16, 4, d * (float)(scales[g] - 32), out + 16 * g);
}

/* d, m, then a six-bit scale and minimum for each 32 values. Scales 0 to 3 fill the low bits of four bytes, and minima
 * 0 to 3 of the next four. Those of groups 4 to 7 have their top bits above these, and their nibbles in four more. */
static inline void scale_eight_groups(const uint8_t *block, const uint8_t *codes, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block), m = tsr_f16_at(block + 2);
    const uint8_t *packed = block + 4;
    for (size_t g = 0; g < 8; g++) {
        int scale = g < 4 ? packed[g] & 63 : (packed[g + 4] & 15) | (packed[g - 4] >> 6) << 4;
        int minimum = g < 4 ? packed[g + 4] & 63 : packed[g + 4] >> 4 | (packed[g] >> 6) << 4;
        scale_and_shift(codes + 32 * g, 32, d * (float)scale, -(m * (float)minimum), out + 32 * g);
    }
}

/* scales[16], nibbles[128] */
static void q4_k(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256] = {0};
    merge_planes(block + 16, 32, 4, 0, 256, codes);
    scale_eight_groups(block, codes, out);
}

/* scales[16], fifth bits[32], nibbles[128] */
static void q5_k(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256] = {0};
    merge_planes(block + 16, 32, 1, 4, 256, codes);
    merge_planes(block + 48, 32, 4, 0, 256, codes);
    scale_eight_groups(block, codes, out);
}

/* nibbles[128], top two bits[64], an i8 scale for each 16 values[16], d */
static void q6_k(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256] = {0};
    merge_planes(block, 64, 4, 0, 256, codes);
    merge_planes(block + 128, 32, 2, 4, 256, codes);
    float d = tsr_f16_at(block + 208);
    for (size_t g = 0; g < 16; g++)
        scale_centred(codes + 16 * g, 16, 32, d * (float)(int8_t)block[192 + g], out + 16 * g);
}

static const int8_t iq4_levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};

/* d, nibbles[16] */
static void iq4_nl(const uint8_t *restrict block, tsr_f32 *restrict out) {
    scale_levels(block + 2, iq4_levels, tsr_f16_at(block), out);
}

/* d, the top two bits of a scale for each 32 values[2], the scales' nibbles[4], nibbles[128] */
static void iq4_xs(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t g = 0; g < 8; g++) {
        int scale = tsr_bit_field(block + 2, g, 2) << 4 | tsr_bit_field(block + 4, g, 4);
        scale_levels(block + 8 + 16 * g, iq4_levels, d * (float)(scale - 32), out + 32 * g);
    }
}

/* Each byte is a fraction of 256, whose leading base-3 digits are the planes. */
static inline void unpack_trits(const uint8_t *restrict bytes, size_t width, size_t digits, uint8_t *restrict codes) {
    for (size_t digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (size_t j = 0; j < width; j++)
            codes[digit * width + j] = (uint8_t)((uint8_t)(bytes[j] * power) * 3 >> 8);
}

/* five trits a byte[32 + 16], four trits a byte[4], d */
static void tq1_0(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256];
    unpack_trits(block, 32, 5, codes);
    unpack_trits(block + 32, 16, 5, codes + 160);
    unpack_trits(block + 48, 4, 4, codes + 240);
    scale_centred(codes, 256, 1, tsr_f16_at(block + 52), out);
}

/* two-bit codes[64], d */
static void tq2_0(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[256] = {0};
    merge_planes(block, 32, 2, 0, 256, codes);
    scale_centred(codes, 256, 1, tsr_f16_at(block + 64), out);
}

/* ggml doubles the values of e2m1 and halves their scale, and has neither -0 nor NaN. */
static const int8_t doubled[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* an e8m0 scale, e2m1 nibbles[16] */
static void mxfp4(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint32_t exponent = block[0];
    scale_levels(block + 1, doubled, tsr_f32_of_bits(exponent < 2 ? 1U << (21 + exponent) : (exponent - 1) << 23), out);
}

/* an unsigned e4m3 scale for each 16 values[4], e2m1 nibbles[32] in stretches of 8 bytes. A scale of NaN counts as 0.
 */
static void nvfp4(const uint8_t *restrict block, tsr_f32 *restrict out) {
    uint8_t codes[64] = {0};
    merge_planes(block + 4, 8, 4, 0, 64, codes);
    for (size_t g = 0; g < 4; g++) {
        float scale = block[g] == 0x7F ? 0 : tsr_f32_of_bits(tsr_widen_magnitude(block[g] & 0x7F, 3, 7)) / 2;
        for (size_t i = 16 * g; i < 16 * (g + 1); i++)
            out[i] = scale * (float)doubled[codes[i]];
    }
}

tsr_block_decoder *tsr_ggml_decoder(tsr_dtype dtype) {
    static tsr_block_decoder *const decoders[] = {
        [TSR_DTYPE_Q4_0] = q4_0,   [TSR_DTYPE_Q4_1] = q4_1,   [TSR_DTYPE_Q5_0] = q5_0,     [TSR_DTYPE_Q5_1] = q5_1,
        [TSR_DTYPE_Q8_0] = q8_0,   [TSR_DTYPE_Q2_K] = q2_k,   [TSR_DTYPE_Q3_K] = q3_k,     [TSR_DTYPE_Q4_K] = q4_k,
        [TSR_DTYPE_Q5_K] = q5_k,   [TSR_DTYPE_Q6_K] = q6_k,   [TSR_DTYPE_IQ4_NL] = iq4_nl, [TSR_DTYPE_IQ4_XS] = iq4_xs,
        [TSR_DTYPE_TQ1_0] = tq1_0, [TSR_DTYPE_TQ2_0] = tq2_0, [TSR_DTYPE_MXFP4] = mxfp4,   [TSR_DTYPE_NVFP4] = nvfp4,
    };
    bool listed = (size_t)dtype < sizeof decoders / sizeof decoders[0] && decoders[dtype];
    return listed ? decoders[dtype] : tsr_ggml_codebook_decoder(dtype);
}
