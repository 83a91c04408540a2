/* Decodes the input as a coded block. Then makes a block and a base of it, which must come back from their coding, and
 * decodes that once more with a byte changed, which reaches deeper than raw input soon would. */
#include "remote/codec/block.h"

typedef struct {
    uint32_t size, damaged_byte;
    uint8_t size_shift, dtype, has_base, damage, change_spacing, noise_mask, unused[2];
} settings;

static void decode(tsr_block_coder *coder, tsr_bytes coded, const uint8_t *base, size_t size, const uint8_t *expected) {
    uint8_t *block = malloc(size);
    if (base)
        memcpy(block, base, size);
    tsr_decoder in = tsr_decode(coded);
    tsr_status status = tsr_block_decode(coder, &in, base != NULL, block, size, NULL);
    if (expected && (status != TSR_OK || in.left > 0 || memcmp(block, expected, size) != 0))
        abort();
    free(block);
}

static void round_trip(tsr_block_coder *coder, settings how, tsr_bytes block, const uint8_t *base) {
    size_t capacity = block.size + TSR_BLOCK_OVERHEAD;
    tsr_encoder out = tsr_encoder_into(malloc(capacity), capacity);
    if (tsr_block_encode(coder, (tsr_dtype)(how.dtype % 20), block, base, &out, NULL) != TSR_OK)
        abort();
    decode(coder, tsr_encoded(&out), base, block.size, block.data);
    out.data[how.damaged_byte % out.size] ^= how.damage;
    decode(coder, tsr_encoded(&out), base, block.size, NULL);
    free(out.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static tsr_block_coder *coder;
    settings how;
    if (size <= sizeof how || (!coder && tsr_block_coder_new(&coder, NULL) != TSR_OK))
        return 0;
    memcpy(&how, data, sizeof how);
    tsr_bytes rest = tsr_bytes_of(data + sizeof how, size - sizeof how);

    size_t block_size = (how.size % TSR_CODED_BLOCK >> how.size_shift % 16) + 1;
    uint8_t *block = malloc(block_size), *base = malloc(block_size);
    uint32_t noise = 0;
    for (size_t i = 0; i < block_size; i++) {
        noise = noise * 1664525 + 1013904223;
        base[i] = rest.data[i % rest.size] ^ (uint8_t)(noise >> 24 & how.noise_mask);
    }
    memcpy(block, base, block_size);
    for (size_t i = 0, n = 0; i < block_size; i += how.change_spacing * how.change_spacing + 1U)
        block[i] += rest.data[n++ % rest.size];

    decode(coder, rest, how.has_base & 1 ? base : NULL, block_size, NULL);
    round_trip(coder, how, tsr_bytes_of(block, block_size), how.has_base & 1 ? base : NULL);
    free(block);
    free(base);
    return 0;
}
