/* Quantizes one tensor in two passes: the first finds every scale, and the second can then make any stretch of the
 * payload. ggml's blocks need only one, which ggml_encode.h has. */
#ifndef TSR_QUANT_QUANTIZER_H
#define TSR_QUANT_QUANTIZER_H

#include "quant/walk.h"
#include "tsrdb_quant.h"

/* Points into itself, so it is never copied. */
typedef struct {
    const tsr_tensor *input;
    const char *name;  /* For messages. NULL for a plain buffer. */
    tsr_tensor result; /* The header of the output. Its shape and shard are the input's. */
    tsr_quant quant;
    uint64_t block[TSR_MAX_RANK];
    void *scales; /* One allocation, which goes on with the zero points. */
    int limit;    /* The largest code. */
    tsr_walk walk;
} tsr_quantizer;

/* Checks a caller's recipe, which may be NULL, and fills in the defaults. */
tsr_status tsr_recipe_read(const tsr_recipe *given, tsr_recipe *out, tsr_error *err);

/* Whether a tensor of this rank has the recipe's axis. */
static inline bool tsr_recipe_fits(const tsr_recipe *recipe, uint32_t rank) {
    return !recipe->has_axis || (recipe->axis >= -(int64_t)rank && recipe->axis < (int64_t)rank);
}

/* Whether a tensor's rows are whole blocks, if the recipe asks for blocks. */
static inline bool tsr_recipe_fills_blocks(const tsr_recipe *recipe, const tsr_tensor *tensor) {
    return !recipe->blocks ||
           (tensor->rank > 0 && tensor->shape[tensor->rank - 1] % tsr_dtype_describe(recipe->blocks)->unit_values == 0);
}

/* Checks the input and describes the result, but reads no values. `input` and `name` are borrowed. Whatever happens,
 * tsr_quantizer_close must follow. */
tsr_status tsr_quantizer_open(tsr_quantizer *quantizer, const tsr_tensor *input, const char *name,
                              const tsr_recipe *recipe, tsr_error *err);

/* The first pass. */
tsr_status tsr_quantizer_find_scales(tsr_quantizer *quantizer, tsr_error *err);

/* Explains why a block has no usable scale: usually a value, somewhere, that is not finite. */
tsr_status tsr_quantizer_fail_for_scale(const tsr_quantizer *quantizer, double scale, tsr_error *err);

/* The second pass, for values [begin, end), whose codes go to the start of `out`. `begin` is even. */
void tsr_quantizer_encode(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, void *out);

/* Offers the whole tensor to the accelerator, in place of the second pass. If taken, its scales replace ours. */
tsr_status tsr_quantizer_offer(tsr_quantizer *quantizer, void *out, bool *taken, tsr_error *err);

/* How far values [begin, end) lie, at most, from what their `codes` stand for. `begin` is even. */
double tsr_quantizer_max_error(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, const void *codes);

void tsr_quantizer_close(tsr_quantizer *quantizer);

/* tsr_fail, with "cannot quantize tensor 'name': " before the message that `err` already holds. */
tsr_status tsr_quantizer_blame(const tsr_quantizer *quantizer, tsr_status status, tsr_error *err);

/* Whether the arithmetic is in f64. */
static inline bool tsr_quantizer_is_wide(const tsr_quantizer *quantizer) {
    return quantizer->quant.scale_dtype == TSR_DTYPE_F64;
}

/* Input values for arithmetic in f32. */
static inline const tsr_f32 *tsr_quantizer_read(const tsr_span *span, tsr_f32 *buffer) {
    tsr_f64 wide[TSR_CHUNK];
    if (span->type->dtype != TSR_DTYPE_F64)
        return tsr_span_f32(span, buffer);
    tsr_cast_f64(tsr_span_f64(span, false, wide), span->count, TSR_DTYPE_F32, buffer);
    return buffer;
}

#endif
