#include "quant/ggml_encode.h"

#include <stdatomic.h>

#include "quant/ggml.h"

enum { BLOCK = 32 };

typedef struct {
    const tsr_quantizer *quantizer;
    uint64_t first;
    uint8_t *out;
    bool measures;
    atomic_bool failed;
    atomic_uint_least32_t error_bits; /* Of an f32. Those of floats from 0 up are in the floats' order. */
} pass;

/* Stores a block's scale as f16, and returns what to multiply its values by. That is 0 for a scale too small to invert,
 * which f16 holds as 0 too. */
static float store_scale(float scale, uint8_t *block) {
    *(tsr_u16 *)block = tsr_f32_to_f16(scale);
    return scale == 0 || isinf(1 / scale) ? 0 : 1 / scale;
}

/* d, i8[32]. Halves round away from zero. */
static void encode_q8_0(const tsr_f32 *restrict values, float largest, uint8_t *restrict block) {
    const float inverse = store_scale(largest / 127, block);
    for (size_t i = 0; i < BLOCK; i++) {
        const float scaled = values[i] * inverse;
        const int whole = (int)scaled;
        block[2 + i] = (uint8_t)(whole + (int)(2 * (scaled - (float)whole)));
    }
}

/* d, nibbles[16]. The first value of the largest magnitude becomes -8, so the scale may be negative. */
static void encode_q4_0(const tsr_f32 *restrict values, float largest, uint8_t *restrict block) {
    size_t peak = 0;
    while (fabsf(values[peak]) != largest)
        peak++;
    const float scale = values[peak] / -8, inverse = store_scale(scale, block);
    const float offset = inverse == 0 && scale != 0 ? 0 : 8.5F; /* Where 1 / scale overflows, gguf's codes are 0. */
    for (size_t i = 0; i < BLOCK / 2; i++) {
        const int low = (int)(values[i] * inverse + offset), high = (int)(values[i + BLOCK / 2] * inverse + offset);
        block[2 + i] = (uint8_t)((low < 15 ? low : 15) | (high < 15 ? high : 15) << 4);
    }
}

/* The bits of the largest magnitude, which a NaN's exceed. */
static uint32_t largest_bits(const tsr_f32 *values, size_t count) {
    int32_t largest = 0;
    for (size_t i = 0; i < count; i++) {
        const int32_t bits = ((const tsr_i32 *)values)[i] & INT32_MAX;
        largest = bits > largest ? bits : largest;
    }
    return (uint32_t)largest;
}

static bool encode_block(tsr_dtype dtype, const tsr_f32 *values, uint8_t *block) {
    const uint32_t largest = largest_bits(values, BLOCK);
    if (largest >= TSR_F32_INFINITY)
        return false;
    (dtype == TSR_DTYPE_Q8_0 ? encode_q8_0 : encode_q4_0)(values, tsr_f32_of_bits(largest), block);
    return isfinite(tsr_f16_at(block));
}

static uint32_t error_bits(tsr_block_decoder *decode, const tsr_f32 *values, const uint8_t *block) {
    tsr_f32 errors[BLOCK];
    decode(block, errors);
    for (size_t i = 0; i < BLOCK; i++)
        errors[i] -= values[i];
    return largest_bits(errors, BLOCK);
}

static void encode_stretch(void *context, uint64_t begin, uint64_t end) {
    pass *job = context;
    const tsr_dtype_info *type = tsr_dtype_describe(job->quantizer->result.dtype);
    tsr_block_decoder *decode = tsr_ggml_decoder(type->dtype);
    tsr_f32 buffer[TSR_CHUNK];
    uint32_t largest = 0, seen = 0;
    while (begin < end) { /* Rows and chunks are whole blocks, so runs are too. */
        const tsr_run run = tsr_walk_run(&job->quantizer->walk, job->first + begin, job->first + end);
        const tsr_f32 *values = tsr_quantizer_read(&run.values, buffer);
        for (size_t at = 0; at < run.values.count; at += BLOCK, begin += BLOCK) {
            uint8_t *block = job->out + begin / BLOCK * type->unit_bytes;
            if (!encode_block(type->dtype, values + at, block)) {
                job->failed = true;
                return;
            }
            if (job->measures)
                largest = (uint32_t)tsr_max(largest, error_bits(decode, values + at, block));
        }
    }
    while (seen < largest && !atomic_compare_exchange_weak(&job->error_bits, &seen, largest))
        continue;
}

tsr_status tsr_quantizer_encode_blocks(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, void *out,
                                       double *max_error, tsr_error *err) {
    pass job = {.quantizer = quantizer, .first = begin, .out = out, .measures = max_error != NULL};
    tsr_parallel_stretches(end - begin, encode_stretch, &job);
    if (job.failed)
        return tsr_quantizer_blame(quantizer, tsr_quantizer_fail_for_scale(quantizer, INFINITY, err), err);
    if (max_error)
        *max_error = fmax(*max_error, tsr_f32_of_bits(job.error_bits));
    return TSR_OK;
}
