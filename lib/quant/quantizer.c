#include "quant/quantizer.h"

#include "quant/accelerator.h"
#include "tensor/tensor.h"

tsr_status tsr_recipe_read(const tsr_recipe *given, tsr_recipe *out, tsr_error *err) {
    TSR_TRY(TSR_READ_SIZED(tsr_recipe, out, given, err));
    if (out->blocks && out->blocks != TSR_DTYPE_Q8_0 && out->blocks != TSR_DTYPE_Q4_0)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "cannot quantize to %s blocks, only to q8_0 or q4_0",
                        tsr_dtype_name(out->blocks));
    if (out->blocks && (out->scheme || out->bits || out->has_axis || out->group))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s has a scale for each 32 values of a row, so it takes no %s",
                        tsr_dtype_name(out->blocks), out->scheme || out->bits ? "scheme or bits" : "axis or group");
    out->scheme = out->scheme ? out->scheme : TSR_SCHEME_SYMMETRIC;
    out->bits = out->bits ? out->bits : 8;
    if (out->scheme != TSR_SCHEME_SYMMETRIC && out->scheme != TSR_SCHEME_AFFINE)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "scheme %d is neither symmetric nor affine", (int)out->scheme);
    if (out->bits != 8 && out->bits != 4)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "cannot quantize to %" PRIu32 " bits, only to 8 or 4", out->bits);
    if (out->axis != 0 && !out->has_axis)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the recipe names axis %" PRId32 ", but has_axis is false", out->axis);
    return TSR_OK;
}

tsr_status tsr_quantizer_blame(const tsr_quantizer *quantizer, tsr_status status, tsr_error *err) {
    if (err && quantizer->name)
        return TSR_FAIL(err, status, "cannot quantize tensor '%s': %s", quantizer->name, err->message);
    return err ? TSR_FAIL(err, status, "cannot quantize: %s", err->message) : status;
}

static tsr_status check_input(const tsr_tensor *input, const tsr_recipe *recipe, tsr_error *err) {
    if (input->quant)
        return TSR_FAIL(err, TSR_ERR_QUANT, "it is quantized already");
    if (!tsr_is_wide_float(input->dtype))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "the dtype is %s, expected f64, f32, f16 or bf16",
                        tsr_dtype_name(input->dtype));
    if (tsr_value_count(input->rank, input->shape) == 0)
        return TSR_FAIL(err, TSR_ERR_EMPTY, "there are no values");
    if (!tsr_recipe_fits(recipe, input->rank))
        return TSR_FAIL(err, TSR_ERR_RANGE, "there is no axis %" PRId32 " at rank %" PRIu32, recipe->axis, input->rank);
    if (!tsr_recipe_fills_blocks(recipe, input))
        return TSR_FAIL(err, TSR_ERR_SHAPE, "its rows are not whole %s blocks", tsr_dtype_name(recipe->blocks));
    return input->data ? TSR_OK : TSR_FAIL(err, TSR_ERR_ARGUMENT, "the input is NULL");
}

/* Returns the block shape that a recipe asks for, kept in `block`, or NULL for one scale per tensor. */
static const uint64_t *choose_blocks(const tsr_recipe *recipe, const tsr_tensor *input, uint64_t *block) {
    if (input->rank == 0 || (!recipe->has_axis && !recipe->group))
        return NULL;
    int32_t axis = recipe->has_axis ? recipe->axis : -1;
    axis += axis < 0 ? (int32_t)input->rank : 0;
    for (uint32_t i = 0; i < input->rank; i++)
        block[i] = recipe->group ? 1 : 0;
    block[axis] = recipe->group ? tsr_min(recipe->group, input->shape[axis]) : 1;
    return block;
}

/* Gives `quant` zeroed arrays, in one allocation that starts with the scales. Returns it, or NULL. */
static void *allocate_parameters(tsr_quant *quant) {
    const size_t scale_size = tsr_dtype_describe(quant->scale_dtype)->unit_bytes;
    const bool affine = quant->scheme == TSR_SCHEME_AFFINE;
    uint8_t *memory = calloc(quant->count, scale_size + affine);
    quant->scales = memory;
    quant->zero_points = memory && affine ? memory + quant->count * scale_size : NULL;
    return memory;
}

tsr_status tsr_quantizer_open(tsr_quantizer *quantizer, const tsr_tensor *input, const char *name,
                              const tsr_recipe *recipe, tsr_error *err) {
    *quantizer = (tsr_quantizer){.input = input, .name = name, .limit = (1 << (recipe->bits - 1)) - 1};
    tsr_status status = check_input(input, recipe, err);
    if (status != TSR_OK)
        return tsr_quantizer_blame(quantizer, status, err);

    const bool affine = recipe->scheme == TSR_SCHEME_AFFINE;
    const uint64_t *block = choose_blocks(recipe, input, quantizer->block);
    tsr_walk_init(&quantizer->walk, input, NULL, block);
    if (recipe->blocks) {
        tsr_tensor *result = &quantizer->result;
        *result = TSR_SIZED(tsr_tensor, .dtype = recipe->blocks, .rank = input->rank, .shape = input->shape,
                            .shard = input->shard);
        quantizer->quant.scale_dtype = TSR_DTYPE_F16;
        return tsr_payload_size(result->dtype, result->rank, result->shape, &result->size, err);
    }
    quantizer->quant =
        TSR_SIZED(tsr_quant, .scheme = recipe->scheme, .block = block,
                  .scale_dtype = input->dtype == TSR_DTYPE_F64 && !affine ? TSR_DTYPE_F64 : TSR_DTYPE_F32,
                  .count = tsr_quant_grid_size(input->rank, input->shape, block));
    if (affine)
        quantizer->quant.zero_dtype = TSR_DTYPE_I8;
    quantizer->result =
        TSR_SIZED(tsr_tensor, .dtype = recipe->bits == 8 ? TSR_DTYPE_QINT8 : TSR_DTYPE_I4, .rank = input->rank,
                  .shape = input->shape, .shard = input->shard,
                  .size = tsr_ceil_div(quantizer->walk.count, 8 / recipe->bits), .quant = &quantizer->quant);
    quantizer->scales = allocate_parameters(&quantizer->quant);
    return quantizer->scales ? TSR_OK : tsr_out_of_memory(err);
}

tsr_status tsr_quantizer_offer(tsr_quantizer *quantizer, void *out, bool *taken, tsr_error *err) {
    const tsr_accelerator accelerator = tsr_current_accelerator();
    *taken = false;
    if (!accelerator.quantize)
        return TSR_OK;

    /* It gets arrays of its own, so that ours are intact if it gives up halfway. */
    tsr_quant quant = quantizer->quant;
    void *scales = allocate_parameters(&quant);
    if (!scales)
        return tsr_out_of_memory(err);
    tsr_tensor result = quantizer->result;
    result.data = out;
    result.quant = &quant;
    *taken =
        accelerator.quantize(accelerator.context, quantizer->input, &result, out, scales, (int8_t *)quant.zero_points);
    free(*taken ? quantizer->scales : scales);
    if (!*taken)
        return TSR_OK;
    quantizer->scales = scales;
    quantizer->quant = quant;
    tsr_status status = tsr_quant_check_values(&quant, quantizer->name ? quantizer->name : "", err);
    return status != TSR_OK && err ? TSR_FAIL(err, status, "the accelerator's result is refused: %s", err->message)
                                   : status;
}

void tsr_quantizer_close(tsr_quantizer *quantizer) {
    free(quantizer->scales);
}
