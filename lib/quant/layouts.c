#include "quant/layouts.h"

#include <stdio.h>

#include "tensor/float_dtypes.h"
#include "tensor/tensor.h"

enum {
    SMALL_FLOATS = 1 << 0,
    INT8 = 1 << 1,
    BYTES = 1 << 2,
    WORDS = 1 << 3, /* Wider integers. */
    WIDE_FLOATS = 1 << 4,
    FLOAT_COLUMN = 1 << 5, /* Wide floats in one row or column, which is how bitsandbytes disguises its bytes. */
    NVFP4_BLOCKS = 1 << 6,
    INTEGERS = INT8 | BYTES | WORDS,
};

/* The first row that fits a tensor wins. */
// clang-format off
static const tsr_weight_layout layouts[] = {
    {"", INTEGERS | FLOAT_COLUMN, ".absmax", TSR_NOT_DECODED("bitsandbytes (4 bits)"),
     {".quant_map", ".nested_absmax", ".nested_quant_map", ".quant_state.bitsandbytes__nf4",
      ".quant_state.bitsandbytes__fp4"}, NULL},
    {"weight", INT8, "SCB", TSR_NOT_DECODED("bitsandbytes (8 bits)"), {"weight_format"}, NULL},
    {"qweight", INTEGERS, "g_idx", TSR_NOT_DECODED("GPTQ"), {"scales", "qzeros"}, NULL},
    {"qweight", INTEGERS, NULL, TSR_NOT_DECODED("AWQ, GPTQ or a relative"), {"scales", "qzeros", "scaled_zeros"}, NULL},
    {"W_q", INTEGERS | WIDE_FLOATS, NULL, TSR_NOT_DECODED("HQQ"), {"scale", "zero"}, NULL},
    {"codes", INTEGERS, "codebooks", TSR_NOT_DECODED("AQLM"), {"scales"}, NULL},
    {"q_weight", INTEGERS, "q_scale", TSR_NOT_DECODED("EXL2 or MLC"), {"q_scale_max", "q_groups", "q_invperm"}, NULL},
    {"trellis", INTEGERS, "suh", TSR_NOT_DECODED("EXL3"), {"svh"}, NULL},
    {"._data._data", INTEGERS, "._scale", TSR_NOT_DECODED("quanto"), {"._shift"}, NULL},
    {"._data", INTEGERS | SMALL_FLOATS, "._scale", TSR_NOT_DECODED("quanto"), {"._shift"}, NULL},
    {"_qdata", INTEGERS | SMALL_FLOATS, NULL, TSR_NOT_DECODED("torchao"),
     {"_scale", "_zero_point", "_scale_and_zero", "_per_tensor_scale", "_act_pre_scale"}, NULL},
    {"weight", INTEGERS | SMALL_FLOATS, "scales", TSR_NOT_DECODED("MLX, HIGGS or a relative"),
     {"biases", "qbiases", "tables", "tables2"}, NULL},
    {"weight", INTEGERS | SMALL_FLOATS, "weight_scales", TSR_NOT_DECODED("EETQ or a relative"), {0}, NULL},
    {"weight", INTEGERS | SMALL_FLOATS, "weights_scaling_factor", TSR_NOT_DECODED("TensorRT-LLM"), {0}, NULL},
    {"weight", INTEGERS | SMALL_FLOATS, "weight_quantizer.scale", TSR_NOT_DECODED("Quark"), {0}, NULL},
    {"_proj", INTEGERS, "_proj_weight_scale", TSR_NOT_DECODED("ModelOpt (packed experts)"), {0}, NULL},
    {"weight", INTEGERS, "weight_offset", TSR_NOT_DECODED("ModelSlim"), {"weight_scale"}, NULL},
    {"weight", INTEGERS, "comfy_quant", TSR_NOT_DECODED("ComfyUI"), {"weight_scale", "weight_scale_2"}, NULL},
    {"weight", BYTES, "weight_sf", TSR_NOT_DECODED("an NVFP4 kernel"), {"weight_sf_rowmajor", "weight_global_scale"}, NULL},
    {"_quantized", INT8 | BYTES, "_scale", TSR_NOT_DECODED("ONNX Runtime or a relative"), {"_zero_point"}, NULL},
    {"_Q4", BYTES, "_scales", TSR_NOT_DECODED("ONNX Runtime (MatMulNBits)"), {"_zero_points"}, NULL},
    {"compressed", INT8 | SMALL_FLOATS, "bitmask", TSR_NOT_DECODED("compressed-tensors (sparse)"), {"weight_scale"}, NULL},
    {"weight", INT8 | SMALL_FLOATS, "weight_g_idx", TSR_NOT_DECODED("compressed-tensors (reordered groups)"),
     {"weight_scale", "weight_zero_point"}, NULL},
    {"weight_packed", INTEGERS, "weight_codebook", TSR_NOT_DECODED("compressed-tensors (codebooks)"),
     {"weight_scale"}, NULL},
    {"weight_packed", WORDS, NULL, TSR_NOT_DECODED("compressed-tensors (pack-quantized, as for GPTQ and AWQ)"),
     {"weight_scale", "weight_zero_point", "weight_shape", "weight_g_idx", "scale_packed"}, NULL},

    /* MXFP4 and NVFP4, from compressed-tensors. */
    {"_packed", BYTES, "_scale", NULL, {"_global_scale", "_zero_point"}, ""},
    {"weight_packed", BYTES, NULL, "it holds packed codes, and their weight_scale is missing", {0}, NULL},
    /* MXFP4, from transformers and from the original gpt-oss. */
    {"_blocks", BYTES, "_scales", NULL, {0}, ""},
    {".blocks", BYTES, ".scales", NULL, {0}, ""},
    {"_proj_blocks", BYTES, NULL, "it holds MXFP4 blocks, and their scales are missing", {0}, NULL},
    /* From transformers, compressed-tensors, ModelOpt and others. Despite its name, _scale_inv multiplies too. */
    {"", SMALL_FLOATS | INT8 | BYTES, "_scale_inv", NULL, {0}, NULL},
    {"", SMALL_FLOATS, "_scale", NULL, {"_scale_2", "_global_scale", "_zero_point"}, NULL},
    {"weight", INT8 | BYTES, "weight_scale", NULL,
     {"weight_scale_2", "weight_global_scale", "weight_zero_point"}, NULL},
    {"_weight", INT8 | BYTES, "_weight_scale", NULL, {"_weight_scale_2", "_weight_zero_point"}, NULL},
    {"_proj", INT8 | BYTES, "_proj_scale", NULL, {"_proj_scale_2", "_proj_zero_point"}, NULL},
    {"", SMALL_FLOATS, "_weight_scale", NULL, {0}, NULL},
    /* From DeepSeek and llama.cpp, from ComfyUI, and from Mistral. */
    {"weight", SMALL_FLOATS | INT8 | NVFP4_BLOCKS, "scale", NULL, {0}, NULL},
    {"weight", SMALL_FLOATS, "scale_weight", NULL, {0}, NULL},
    {"weight", SMALL_FLOATS, "qscale_weight", NULL, {0}, NULL},

    {"", SMALL_FLOATS, ".scale", "it has the attribute scale, and nothing says whether that multiplies or divides", {0}, NULL},
    {"weight", WORDS, "weight_scale", TSR_NOT_DECODED("a library that packs words"), {"weight_zero_point"}, NULL},
    {"weight", WIDE_FLOATS, "weight_scale_inv",
     "it is no longer fp8 but still has a weight_scale_inv, which may or may not have been applied", {0}, NULL},
};

/* These are parameters even where their weight is elsewhere, or is not quantized yet. */
static const char *const parameter_names[] = {
    "weight_scale", "weight_scale_2", "weight_global_scale", "weight_zero_point", "_scale_inv", "scale_weight",
    "qscale_weight", "input_global_scale", "input_scale_ub", "pre_quant_scale", "activation_scale", "_activation_scale",
    "scale_input", "qscale_act", "SCB", "absmax", "nested_absmax", "quant_map", "nested_quant_map",
    "_weight_scale", "_weight_scale_2", "_proj_input_scale",
    "absmax1", "absmax2", "qmap1", "qmap2", /* The state of bitsandbytes' optimizers. */
};

/* The scales of activations and caches. Ordinary models use these names too, so they count only if they are a single
 * number, or beside a quantized weight. */
static const char *const activation_names[] = {
    "input_scale", "output_scale", "input_zero_point", "output_zero_point", "q_scale", "k_scale", "v_scale", "kv_scale",
};
// clang-format on

static unsigned dtype_class(const tsr_tensor *tensor) {
    const tsr_dtype_info *type = tsr_dtype_describe(tensor->dtype);
    if (tensor->quant) /* It has its scales with it. */
        return 0;
    if (tsr_is_wide_float(tensor->dtype))
        return WIDE_FLOATS | (tensor->rank == 2 && (tensor->shape[0] == 1 || tensor->shape[1] == 1) ? FLOAT_COLUMN : 0);
    if (type->kind == TSR_KIND_FLOAT)
        return SMALL_FLOATS;
    if (type->kind == TSR_KIND_SIGNED || type->kind == TSR_KIND_UNSIGNED)
        return tensor->dtype == TSR_DTYPE_I8 ? INT8 : tensor->dtype == TSR_DTYPE_U8 ? BYTES : WORDS;
    return tensor->dtype == TSR_DTYPE_NVFP4 ? NVFP4_BLOCKS : 0;
}

/* Whether a name of `size` bytes has the ending, and if so the length of its stem. */
static bool has_ending(const char *name, size_t size, const char *ending, size_t *stem) {
    const size_t length = ending ? strlen(ending) : 0;
    if (!ending || length > size || memcmp(name + size - length, ending, length) != 0)
        return false;
    *stem = size - length;
    return length == 0 || *ending == '_' || *ending == '.' || *stem == 0 || name[*stem - 1] == '.';
}

tsr_status tsr_weight_find(const tsr_weight *weight, const char *ending, tsr_view **out, tsr_error *err) {
    char name[TSR_MAX_NAME + 1];
    *out = NULL;
    if (!weight->siblings.find || weight->stem + strlen(ending) > TSR_MAX_NAME)
        return TSR_OK;
    snprintf(name, sizeof name, "%.*s%s", (int)weight->stem, weight->name, ending);
    tsr_error failure;
    tsr_status status = weight->siblings.find(weight->siblings.context, name, out, &failure);
    if (status == TSR_OK || status == TSR_ERR_NOT_FOUND)
        return TSR_OK;
    if (err)
        *err = failure;
    return status;
}

/* In a model that was simply cast to fp8, a tensor that happens to be called `scale` is fp8 as well. */
static bool can_mark(const tsr_tensor *codes, const tsr_tensor *scale) {
    return codes->dtype != scale->dtype || dtype_class(codes) != SMALL_FLOATS;
}

tsr_status tsr_weight_recognize(const tsr_view *view, const tsr_siblings *siblings, tsr_weight *out, tsr_error *err) {
    const tsr_view *root = tsr_view_root(view);
    *out = (tsr_weight){.name = root->name};
    if (siblings)
        TSR_TRY(TSR_READ_SIZED(tsr_siblings, &out->siblings, siblings, err));
    else if (root->class->siblings)
        out->siblings = root->class->siblings(root);
    else
        return TSR_OK;

    const unsigned class = dtype_class(&root->tensor);
    const size_t size = strlen(root->name);
    for (const tsr_weight_layout *row = layouts; !out->layout && row < layouts + TSR_COUNT_OF(layouts); row++) {
        if (!(row->dtypes & class) || !has_ending(root->name, size, row->codes, &out->stem))
            continue;
        tsr_view *scale = NULL;
        if (row->scale)
            TSR_TRY(tsr_weight_find(out, row->scale, &scale, err));
        if (!row->scale || (scale && can_mark(&root->tensor, &scale->tensor)))
            out->layout = row;
        tsr_view_release(scale);
    }
    return TSR_OK;
}

/* Finds the codes of a layout, if the tensor is their part with that ending. */
static tsr_status find_codes(tsr_weight *part, const tsr_weight_layout *layout, const char *ending, tsr_view **out,
                             tsr_error *err) {
    tsr_weight found = {0};
    if (!has_ending(part->name, strlen(part->name), ending, &part->stem))
        return TSR_OK;
    TSR_TRY(tsr_weight_find(part, layout->codes, out, err));
    tsr_status status = *out ? tsr_weight_recognize(*out, &part->siblings, &found, err) : TSR_OK;
    if (found.layout != layout) {
        tsr_view_release(*out);
        *out = NULL;
    }
    return status;
}

/* Finds the codes that cannot be dequantized without this tensor. `*out` starts as NULL. */
static tsr_status find_owner(tsr_weight *part, tsr_view **out, tsr_error *err) {
    for (const tsr_weight_layout *row = layouts; !*out && row < layouts + TSR_COUNT_OF(layouts); row++) {
        TSR_TRY(find_codes(part, row, row->scale, out, err));
        for (const char *const *ending = row->others; !*out && *ending; ending++)
            TSR_TRY(find_codes(part, row, *ending, out, err));
    }
    return TSR_OK;
}

static bool has_any_ending(tsr_weight *part, const char *const *endings, size_t count) {
    const size_t size = strlen(part->name);
    for (size_t i = 0; i < count; i++)
        if (has_ending(part->name, size, endings[i], &part->stem))
            return true;
    return false;
}

static tsr_status is_parameter(tsr_weight *part, const tsr_tensor *tensor, bool *out, tsr_error *err) {
    *out = has_any_ending(part, parameter_names, TSR_COUNT_OF(parameter_names));
    if (*out || !has_any_ending(part, activation_names, TSR_COUNT_OF(activation_names)))
        return TSR_OK;
    tsr_view *scale = NULL;
    TSR_TRY(tsr_weight_find(part, "weight_scale", &scale, err));
    *out = scale || tsr_value_count(tensor->rank, tensor->shape) == 1;
    tsr_view_release(scale);
    return TSR_OK;
}

tsr_status tsr_view_holds(const tsr_view *view, const tsr_siblings *siblings, tsr_holding *out, tsr_view **codes,
                          tsr_error *err) {
    if (codes)
        *codes = NULL;
    TSR_NEED(view && out, err);
    tsr_weight weight;
    *out = TSR_HOLDS_CODES;
    TSR_TRY(tsr_weight_recognize(view, siblings, &weight, err));
    if (weight.layout)
        return TSR_OK;

    tsr_view *owner = NULL;
    bool parameter = false;
    TSR_TRY(find_owner(&weight, &owner, err));
    if (!owner)
        TSR_TRY(is_parameter(&weight, &tsr_view_root(view)->tensor, &parameter, err));
    *out = owner ? TSR_HOLDS_SCALES : parameter ? TSR_HOLDS_PARAMETERS : TSR_HOLDS_VALUES;
    if (codes)
        *codes = owner;
    else
        tsr_view_release(owner);
    return TSR_OK;
}
