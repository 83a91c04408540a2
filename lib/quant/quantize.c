/* The public calls that quantize a buffer or a view. */
#include "quant/accelerator.h"
#include "quant/ggml_encode.h"
#include "tensor/tensor.h"

static tsr_status run_both_passes(tsr_quantizer *quantizer, void *out, tsr_error *err) {
    if (!quantizer->result.quant)
        return tsr_quantizer_encode_blocks(quantizer, 0, quantizer->walk.count, out, NULL, err);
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
    tsr_holding holds = TSR_HOLDS_VALUES;
    TSR_TRY(tsr_view_holds(view, NULL, &holds, NULL, err));
    if (holds == TSR_HOLDS_CODES)
        return TSR_FAIL(err, TSR_ERR_QUANT, "cannot quantize tensor '%s': it is quantized already",
                        tsr_view_name(view));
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
