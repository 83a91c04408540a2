/* What the decoders of ggml's blocks share. */
#ifndef TSR_QUANT_GGML_BLOCK_H
#define TSR_QUANT_GGML_BLOCK_H

#include "quant/floats.h"
#include "tsrdb.h"

enum { TSR_MAX_BLOCK_VALUES = 256 };

typedef void tsr_block_decoder(const uint8_t *restrict block, tsr_f32 *restrict out);

static inline uint16_t tsr_u16_at(const uint8_t *bytes) {
    return *(const tsr_u16 *)bytes;
}

static inline uint32_t tsr_u32_at(const uint8_t *bytes) {
    return *(const tsr_u32 *)bytes;
}

static inline float tsr_f16_at(const uint8_t *bytes) {
    return tsr_f16_to_f32(tsr_u16_at(bytes));
}

/* Field `index` of an array of 1-, 2- or 4-bit fields, packed lowest bits first. */
static inline int tsr_bit_field(const uint8_t *bytes, size_t index, unsigned bits) {
    return bytes[index * bits / 8] >> (index * bits % 8) & ((1 << bits) - 1);
}

#endif
