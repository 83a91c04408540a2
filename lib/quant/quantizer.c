/* Sets up a quantizer, and the public calls that run one from start to end. */
#include "quant/quantizer.h"

#include "quant/accelerator.h"
#include "tensor/tensor.h"

tsr_status tsr_recipe_read(const tsr_recipe *given, tsr_recipe *out, tsr_error *err) {
    TSR_TRY(TSR_READ_SIZED(tsr_recipe, out, given, err));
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

static tsr_status run_both_passes(tsr_quantizer *quantizer, void *out, tsr_error *err) {
    bool taken = false;
    TSR_TRY(tsr_quantizer_find_scales(quantizer, err));
    TSR_TRY(tsr_quantizer_offer(quantizer, out, &taken, err));
    if (!taken)
        tsr_quantizer_encode(quantizer, 0, quantizer->walk.count, out);
    return TSR_OK;
}

tsr_status tsr_quantize(tsr_dtype from, const void *values, size_t count, tsr_scheme scheme, int8_t *out,
                        size_t capacity, tsr_scaling *scaling, tsr_error *err) {
    const uint64_t shape = count;
    tsr_tensor input = TSR_SIZED(tsr_tensor, .dtype = from, .rank = 1, .shape = &shape, .data = values);
    tsr_recipe recipe;
    TSR_TRY(tsr_recipe_read(&TSR_SIZED(tsr_recipe, .scheme = scheme), &recipe, err));
    if (capacity < count)
        return TSR_FAIL(err, TSR_ERR_BUFFER, "the output has %zu bytes, expected %zu", capacity, count);
    if (!scaling || (count > 0 && !out))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the %s is NULL", scaling ? "output" : "scaling");
    TSR_TRY(tsr_payload_size(from, 1, &shape, &input.size, err));

    tsr_quantizer quantizer;
    tsr_status status = tsr_quantizer_open(&quantizer, &input, NULL, &recipe, err);
    if (status == TSR_OK)
        status = run_both_passes(&quantizer, out, err);
    if (status == TSR_OK) {
        const int8_t *zero_point = quantizer.quant.zero_points;
        scaling->scale = tsr_quantizer_is_wide(&quantizer) ? *(double *)quantizer.scales : *(float *)quantizer.scales;
        scaling->zero_point = (int8_t)(zero_point ? *zero_point : 0);
    }
    tsr_quantizer_close(&quantizer);
    return status;
}

/* The memory behind a quantized view is one allocation: this, padded to TSR_ALIGNMENT, then the payload. */
typedef struct {
    void *scales;
} owned_result;

static void release_result(void *context) {
    owned_result *owned = context;
    free(owned->scales);
    free(owned);
}

static tsr_status quantize_into_view(tsr_quantizer *quantizer, tsr_view **out, tsr_error *err) {
    owned_result *owned =
        aligned_alloc(TSR_ALIGNMENT, TSR_ALIGNMENT + tsr_align_up(quantizer->result.size, TSR_ALIGNMENT));
    if (!owned)
        return tsr_out_of_memory(err);
    uint8_t *payload = (uint8_t *)owned + TSR_ALIGNMENT;
    tsr_status status = run_both_passes(quantizer, payload, err);
    owned->scales = quantizer->scales;
    quantizer->result.data = payload;
    if (status == TSR_OK)
        status = tsr_view_wrap(&quantizer->result, quantizer->name, release_result, owned, out, err);
    if (status == TSR_OK)
        quantizer->scales = NULL;
    else
        free(owned);
    return status;
}

tsr_status tsr_view_quantize(tsr_view *view, const tsr_recipe *recipe, tsr_view **out, tsr_error *err) {
    if (!out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the output is NULL");
    *out = NULL;
    tsr_recipe checked;
    tsr_view *loaded = NULL;
    TSR_TRY(tsr_recipe_read(recipe, &checked, err));
    TSR_TRY(tsr_view_slice(view, NULL, 0, &loaded, err));

    tsr_quantizer quantizer;
    tsr_status status = tsr_quantizer_open(&quantizer, tsr_view_tensor(loaded), tsr_view_name(view), &checked, err);
    quantizer.result.shard = tsr_view_tensor(view)->shard;
    if (status == TSR_OK)
        status = quantize_into_view(&quantizer, out, err);
    tsr_quantizer_close(&quantizer);
    tsr_view_release(loaded);
    return status;
}
