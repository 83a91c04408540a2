/* The block types that store four or eight values as one index into a codebook. Each block holds 256 values, in 32
 * octets. Layouts list a block's fields in order; d is f16. */
#include "quant/ggml_codebook.h"
#include "quant/ggml_grids.h"

static inline float with_sign(float magnitude, unsigned signs, size_t bit) {
    return signs >> bit & 1 ? -magnitude : magnitude;
}

/* Seven sign bits are stored, and the eighth makes their parity even. */
static inline unsigned complete_signs(uint32_t stored) {
    return (stored & 127) | (unsigned)__builtin_parity(stored & 127) << 7;
}

static inline void iq1_octet(unsigned entry, bool shift_down, float scale, tsr_f32 *restrict out) {
    for (size_t i = 0; i < 8; i++)
        out[i] = scale * (iq1_s_levels[entry >> 2 * i & 3] + (shift_down ? -0.125F : 0.125F));
}

static inline void iq2_octet(unsigned entry, unsigned signs, float d, int scale_code, tsr_f32 *restrict out) {
    float scale = d * (0.5F + (float)scale_code) * 0.25F;
    for (size_t i = 0; i < 8; i++)
        out[i] = with_sign(scale * iq2_levels[entry >> 2 * i & 3], signs, i);
}

static inline void iq3_quartet(unsigned entry, const float *levels, unsigned signs, float scale,
                               tsr_f32 *restrict out) {
    for (size_t i = 0; i < 4; i++)
        out[i] = with_sign(scale * levels[entry >> 4 * i & 7], signs, i);
}

/* d, index bytes[32], a u16 for each four octets[16]: three more index bits for each, a scale of three bits, a shift */
static void iq1_s(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t o = 0; o < 32; o++) {
        unsigned extra = tsr_u16_at(block + 34 + o / 4 * 2);
        unsigned index = block[2 + o] | (extra >> o % 4 * 3 & 7) << 8;
        iq1_octet(iq1_s_grid[index], extra >> 15, d * (float)(2 * (extra >> 12 & 7) + 1), out + 8 * o);
    }
}

/* index bytes[32], a nibble for each octet[16]: three more index bits and a shift, a u16 for each eight octets[8]: four
 * scales of three bits and a quarter of d */
static void iq1_m(const uint8_t *restrict block, tsr_f32 *restrict out) {
    unsigned half = 0;
    for (size_t quarter = 0; quarter < 4; quarter++)
        half |= (unsigned)(block[49 + 2 * quarter] >> 4) << 4 * quarter;
    float d = tsr_f16_to_f32((uint16_t)half);
    for (size_t o = 0; o < 32; o++) {
        int extra = tsr_bit_field(block + 32, o, 4), scale = tsr_u16_at(block + 48 + o / 8 * 2) >> o / 2 % 4 * 3 & 7;
        iq1_octet(iq1_s_grid[block[o] | (extra & 7) << 8], extra >> 3, d * (float)(2 * scale + 1), out + 8 * o);
    }
}

/* d, then for each four octets: index bytes[4], a u32 of seven signs for each and a scale nibble */
static void iq2_xxs(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t o = 0; o < 32; o++) {
        const uint8_t *group = block + 2 + o / 4 * 8;
        uint32_t extra = tsr_u32_at(group + 4);
        iq2_octet(iq2_xxs_grid[group[o % 4]], complete_signs(extra >> o % 4 * 7), d, (int)(extra >> 28), out + 8 * o);
    }
}

/* d, a u16 for each octet[64]: nine index bits and seven signs, a scale nibble for each two octets[8] */
static void iq2_xs(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t o = 0; o < 32; o++) {
        unsigned code = tsr_u16_at(block + 2 + 2 * o);
        int scale = tsr_bit_field(block + 66, o / 2, 4);
        iq2_octet(iq2_xs_grid[code & 511], complete_signs(code >> 9), d, scale, out + 8 * o);
    }
}

/* d, index bytes[32], signs[32], two more index bits for each octet[8], a scale nibble for each two octets[8] */
static void iq2_s(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t o = 0; o < 32; o++) {
        int index = block[2 + o] | tsr_bit_field(block + 66, o, 2) << 8;
        iq2_octet(iq2_s_grid[index], block[34 + o], d, tsr_bit_field(block + 74, o / 2, 4), out + 8 * o);
    }
}

/* d, an index byte for each quartet[64], a u32 for each four octets[32]: seven signs for each and a scale nibble */
static void iq3_xxs(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t q = 0; q < 64; q++) {
        uint32_t extra = tsr_u32_at(block + 66 + q / 8 * 4);
        unsigned signs = complete_signs(extra >> q / 2 % 4 * 7) >> q % 2 * 4;
        float scale = d * (0.5F + (float)(extra >> 28)) * 0.5F;
        iq3_quartet(iq3_xxs_grid[block[2 + q]], iq3_xxs_levels, signs, scale, out + 4 * q);
    }
}

/* d, an index byte for each quartet[64], their ninth bits[8], signs[32], a scale nibble for each four octets[4] */
static void iq3_s(const uint8_t *restrict block, tsr_f32 *restrict out) {
    float d = tsr_f16_at(block);
    for (size_t q = 0; q < 64; q++) {
        int index = block[2 + q] | tsr_bit_field(block + 66, q, 1) << 8;
        float scale = d * (float)(1 + 2 * tsr_bit_field(block + 106, q / 8, 4));
        iq3_quartet(iq3_s_grid[index], iq3_s_levels, (unsigned)tsr_bit_field(block + 74, q, 4), scale, out + 4 * q);
    }
}

tsr_block_decoder *tsr_ggml_codebook_decoder(tsr_dtype dtype) {
    static tsr_block_decoder *const decoders[] = {
        [TSR_DTYPE_IQ1_S] = iq1_s,   [TSR_DTYPE_IQ1_M] = iq1_m, [TSR_DTYPE_IQ2_XXS] = iq2_xxs,
        [TSR_DTYPE_IQ2_XS] = iq2_xs, [TSR_DTYPE_IQ2_S] = iq2_s, [TSR_DTYPE_IQ3_XXS] = iq3_xxs,
        [TSR_DTYPE_IQ3_S] = iq3_s,
    };
    return (size_t)dtype < sizeof decoders / sizeof decoders[0] ? decoders[dtype] : NULL;
}
