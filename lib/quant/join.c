/* Checks that a weight's codes and scales fit each other, and describes the weight that they make. */
#include "quant/layouts.h"
#include "quant/scaled_view.h"
#include "quant/tiles.h"
#include "tensor/shape_text.h"
#include "tensor/tensor.h"

enum { MXFP4_GROUP = 32, NVFP4_GROUP = 16 };

#define SHAPE_OF(tensor) tsr_describe_shape((tensor)->rank, (tensor)->shape).text

static uint64_t count_of(const tsr_view *view) {
    return tsr_value_count(view->tensor.rank, view->tensor.shape);
}

static bool ends_with(const char *text, const char *ending) {
    return strlen(text) >= strlen(ending) && strcmp(text + strlen(text) - strlen(ending), ending) == 0;
}

static tsr_status misfit(const tsr_scaled_view *self, const tsr_view *part, tsr_error *err) {
    const tsr_tensor *codes = &self->codes->tensor;
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it is %s %s and '%s' is %s%s %s, which is no layout that tsrdb decodes",
                    tsr_dtype_name(codes->dtype), SHAPE_OF(codes), part->name, part->tensor.quant ? "quantized " : "",
                    tsr_dtype_name(part->tensor.dtype), SHAPE_OF(&part->tensor));
}

static bool is_plain(const tsr_view *part, bool must_be_float) {
    const tsr_dtype_info *type = tsr_dtype_describe(part->tensor.dtype);
    const bool integer = type->kind == TSR_KIND_SIGNED || type->kind == TSR_KIND_UNSIGNED;
    return !part->tensor.quant && type->unit_values == 1 &&
           (type->kind == TSR_KIND_FLOAT || (integer && !must_be_float));
}

static tsr_status find_parts(tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    TSR_TRY(tsr_weight_find(weight, weight->layout->scale, &self->scales, err));
    if (!self->scales)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "its scale is missing");
    for (const char *const *ending = weight->layout->others; *ending; ending++) {
        tsr_view *part = NULL, **slot = ends_with(*ending, "_zero_point") ? &self->zero_points : &self->factor;
        TSR_TRY(tsr_weight_find(weight, *ending, &part, err));
        if (part && *slot) {
            tsr_view_release(part);
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it has both a global scale and a second scale");
        }
        if (part)
            *slot = part;
    }
    self->divides = self->factor && ends_with(self->factor->name, "_global_scale");
    const bool exponents = self->scales->tensor.dtype == TSR_DTYPE_U8;
    self->stored_scale_dtype = exponents ? TSR_DTYPE_F8_E8M0 : self->scales->tensor.dtype;
    return is_plain(self->scales, !exponents) ? TSR_OK : misfit(self, self->scales, err);
}

/* How many values share a scale if each byte holds two and the groups run along rows, or else 0. */
static uint64_t nibble_group(const tsr_tensor *codes, const tsr_tensor *scales) {
    const uint32_t last = codes->rank - 1;
    if (codes->rank == 0 || scales->rank != codes->rank || scales->shape[last] == 0 ||
        memcmp(codes->shape, scales->shape, last * sizeof *codes->shape) != 0)
        return 0;
    return 2 * codes->shape[last] % scales->shape[last] == 0 ? 2 * codes->shape[last] / scales->shape[last] : 0;
}

static void describe_nibbles(tsr_scaled_view *self, uint64_t group) {
    const tsr_tensor *scales = &self->scales->tensor;
    self->view.tensor.dtype = TSR_DTYPE_F4_E2M1;
    self->view.tensor.rank = scales->rank;
    for (uint32_t i = 0; i < scales->rank; i++) {
        self->block[i] = i + 1 == scales->rank ? group : 1;
        self->shape[i] = scales->shape[i] * self->block[i];
    }
}

/* MXFP4 with an axis for the 16 bytes of each group. transformers stores its experts with the last two axes swapped. */
static tsr_status describe_groups(tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    const tsr_tensor *codes = &self->codes->tensor, *scales = &self->scales->tensor;
    if (scales->rank == 0 || codes->rank != scales->rank + 1 || codes->shape[scales->rank] != MXFP4_GROUP / 2 ||
        memcmp(codes->shape, scales->shape, scales->rank * sizeof *codes->shape) != 0 ||
        self->stored_scale_dtype != TSR_DTYPE_F8_E8M0)
        return misfit(self, self->scales, err);
    describe_nibbles(self, MXFP4_GROUP);
    self->transposes = scales->rank == 3 && ends_with(weight->name, "_blocks");
    if (self->transposes) {
        self->shape[1] = self->shape[2];
        self->shape[2] = scales->shape[1];
        self->block[1] = MXFP4_GROUP;
        self->block[2] = 1;
    }
    return TSR_OK;
}

static const char *config_of(const tsr_weight *weight) {
    tsr_value value;
    bool found = tsr_weight_meta(weight, "config.json", &value) && !value.is_array &&
                 (value.type == TSR_VALUE_STRING || value.type == TSR_VALUE_JSON);
    return found ? value.data : NULL;
}

static tsr_status describe_tiles(tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    const tsr_tensor *codes = &self->codes->tensor;
    tsr_tensor scales = self->scales->tensor;
    self->view.tensor.dtype = codes->dtype;
    self->view.tensor.rank = codes->rank;
    memcpy(self->shape, codes->shape, codes->rank * sizeof *codes->shape);

    /* FBGEMM gives these experts a scale for each column, in the shape of one for each row. */
    uint64_t by_column[3] = {0, 1, 0};
    if (ends_with(self->scales->name, "down_proj_scale") && codes->rank == 3 && scales.rank == 3 &&
        scales.shape[1] == codes->shape[2] && scales.shape[2] == 1) {
        by_column[0] = scales.shape[0];
        by_column[2] = scales.shape[1];
        scales.shape = by_column;
    }
    const tsr_tiling found =
        tsr_find_tiles(codes, &scales, config_of(weight), ends_with(self->scales->name, "_scale_inv"), self->block);
    if (found == TSR_TILES_AMBIGUOUS)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                        "tiles of several sizes fit its shape %s and its %s scales; set the metadata key config.json "
                        "to the model's, with its weight_block_size or group_size",
                        SHAPE_OF(codes), SHAPE_OF(&scales));
    return found == TSR_TILES_FOUND ? TSR_OK : misfit(self, self->scales, err);
}

static tsr_status describe_codes(tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    const tsr_tensor *codes = &self->codes->tensor;
    if (ends_with(weight->layout->codes, "blocks"))
        return describe_groups(self, weight, err);
    if (codes->dtype != TSR_DTYPE_U8 && codes->dtype != TSR_DTYPE_I8)
        return describe_tiles(self, weight, err);

    /* Bytes hold int8 or pairs of fp4, and in other layouts int4. Only the scales tell which. */
    const uint64_t group = nibble_group(codes, &self->scales->tensor);
    const bool exponents = self->stored_scale_dtype == TSR_DTYPE_F8_E8M0;
    const bool inverse = ends_with(self->scales->name, "_scale_inv");
    const bool named_for_weight = ends_with(self->scales->name, "_scale");
    const bool mxfp4 = group == MXFP4_GROUP && (exponents || inverse);
    const bool nvfp4 = group == NVFP4_GROUP && codes->dtype == TSR_DTYPE_U8 && !exponents &&
                       (self->factor || self->stored_scale_dtype == TSR_DTYPE_F8_E4M3FN);
    if (nvfp4 && !self->factor)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it holds NVFP4 codes, and their global scale is missing");
    if (mxfp4 || nvfp4) {
        describe_nibbles(self, group);
        return TSR_OK;
    }
    const bool grouped = group && self->scales->tensor.shape[codes->rank - 1] > 1;
    if (codes->dtype == TSR_DTYPE_I8 && (named_for_weight || (inverse && !grouped)))
        return describe_tiles(self, weight, err);
    return misfit(self, self->scales, err);
}

static tsr_status describe_scales(tsr_scaled_view *self, tsr_error *err) {
    const tsr_tensor *scales = &self->scales->tensor;
    self->quant.count = count_of(self->scales);
    self->quant.scale_dtype = self->factor ? TSR_DTYPE_F32 : self->stored_scale_dtype;
    if (self->factor) {
        const uint64_t count = count_of(self->factor);
        if (!is_plain(self->factor, true) || (count != 1 && (scales->rank != 3 || count != scales->shape[0])))
            return misfit(self, self->factor, err);
    }
    if (self->zero_points) {
        if (!is_plain(self->zero_points, false) || count_of(self->zero_points) != self->quant.count)
            return misfit(self, self->zero_points, err);
        self->quant.scheme = TSR_SCHEME_AFFINE;
        self->quant.zero_dtype = self->zero_points->tensor.dtype;
    }
    return TSR_OK;
}

/* ComfyUI uses ModelOpt's names, but shuffles the scales of groups and may rotate int8 weights. */
static tsr_status refuse_comfyui(const tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    if (count_of(self->scales) == 1 && self->codes->tensor.dtype != TSR_DTYPE_I8)
        return TSR_OK;
    tsr_weight module = *weight;
    const char *dot = strrchr(weight->name, '.');
    module.stem = dot ? (size_t)(dot + 1 - weight->name) : 0;
    tsr_view *marker = NULL;
    TSR_TRY(tsr_weight_find(&module, "comfy_quant", &marker, err));
    const bool marked = marker || tsr_weight_meta(weight, "_quantization_metadata", &(tsr_value){0});
    tsr_view_release(marker);
    return marked ? TSR_FAIL(err, TSR_ERR_UNSUPPORTED, TSR_NOT_DECODED("ComfyUI")) : TSR_OK;
}

static tsr_status choose_name(tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    const char *ending = weight->layout->weight;
    snprintf(self->name, sizeof self->name, "%.*s%s", (int)weight->stem, weight->name,
             ending ? ending : weight->layout->codes);
    tsr_view *namesake = NULL;
    if (ending)
        TSR_TRY(tsr_weight_find(weight, ending, &namesake, err));
    const bool taken = namesake != NULL;
    tsr_view_release(namesake);
    return taken ? TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it would become '%s', which exists", self->name) : TSR_OK;
}

static tsr_status join(tsr_scaled_view *self, const tsr_weight *weight, tsr_error *err) {
    if (weight->layout->refusal)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s", weight->layout->refusal);
    if (self->codes->tensor.shard)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "it is a shard, and its scales are a tensor of their own");
    TSR_TRY(choose_name(self, weight, err));
    TSR_TRY(find_parts(self, weight, err));
    TSR_TRY(refuse_comfyui(self, weight, err));
    TSR_TRY(describe_codes(self, weight, err));
    TSR_TRY(describe_scales(self, err));
    tsr_tensor *tensor = &self->view.tensor;
    return tsr_payload_size(tensor->dtype, tensor->rank, tensor->shape, &tensor->size, err);
}

tsr_status tsr_view_with_scales(tsr_view *view, const tsr_siblings *siblings, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(view, err);
    tsr_weight weight;
    TSR_TRY(tsr_weight_recognize(view, siblings, &weight, err));
    if (!weight.layout) {
        *out = tsr_view_retain(view);
        return TSR_OK;
    }
    tsr_scaled_view *self = tsr_scaled_view_new();
    if (!self)
        return tsr_out_of_memory(err);
    self->codes = tsr_view_retain(view->root ? view->root : view);
    tsr_status status = join(self, &weight, err);
    if (status == TSR_OK) {
        *out = &self->view;
        return TSR_OK;
    }
    tsr_view_release(&self->view);
    if (status == TSR_ERR_UNSUPPORTED && err)
        tsr_fail(err, status, "cannot dequantize tensor '%s': %s", weight.name, err->message);
    return status;
}
