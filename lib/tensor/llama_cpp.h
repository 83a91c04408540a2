/* What llama.cpp can do with a tensor, going by its name. Inline, so that code built on the public API may use it. */
#ifndef TSR_TENSOR_LLAMA_CPP_H
#define TSR_TENSOR_LLAMA_CPP_H

#include <fnmatch.h>

#include "base/base.h"

static inline bool tsr_matches_any(const char *name, const char *const *patterns) {
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns != NULL;
}

/* Whether it must be f32: ggml takes other types only in matrix products and row lookups. */
static inline bool tsr_llama_cpp_needs_f32(const char *name, const tsr_tensor *tensor) {
    // clang-format off
    static const char *const own_names[] = {"blk.*", "*.blk.*", "[av].*", "mm.*", "*.bias", "*.scale", NULL};
    static const char *const matrices[] = {"*.weight", "*.lora_[ab]", NULL};
    static const char *const exceptions[] = {
        "*_norm.weight", "posnet.*.norm[12].weight", "*ffn_gate_inp.weight", "*ffn_gate_inp_shexp.weight",
        "*position_embd.weight", "token_types.weight", "*patch_embd.weight", "*ssm_conv1d*", "*shortconv.conv.weight",
        "*time_mix_first.weight", "*time_mix_w[12].weight", "*time_mix_decay_w[12].weight", "*time_mix_lerp_*",
        "*altup_*_coef.weight", "*indexer.proj.weight", NULL};
    // clang-format on
    bool is_vector = true;
    for (uint32_t axis = 0; axis + 1 < tensor->rank; axis++)
        is_vector &= tensor->shape[axis] == 1;
    return is_vector || tsr_matches_any(name, exceptions) ||
           (tsr_matches_any(name, own_names) && !tsr_matches_any(name, matrices));
}

/* Whether llama.cpp's own quantizer would put it in blocks. */
static inline bool tsr_llama_cpp_quantizes(const char *name, const tsr_tensor *tensor) {
    // clang-format off
    static const char *const exceptions[] = {
        "*altup*", "*laurel*", "*per_layer_model_proj*", "*time_mix_[wav][012].weight", "*time_mix_g[12].weight",
        "*attn_rel_b.weight", "*.position_embd*", "*sam.pos_embd*", "*sam.neck.*", "*sam.net_*", "*.rel_pos*",
        "*.patch_embd*", "*.patch_merger*", NULL};
    // clang-format on
    return !tsr_llama_cpp_needs_f32(name, tensor) && !tsr_matches_any(name, exceptions);
}

/* Whether a metadata key is one of the hyperparameters that must be f32. */
static inline bool tsr_llama_cpp_key_is_f32(const char *key) {
    static const char *const keys[] = {
        "*.attention.*_epsilon", "*.rope.freq_base*",   "*.rope.scaling.factor",  "*.rope.scaling.*_factor",
        "*.logit_scale",         "*_logit_softcapping", "*.expert_weights_scale", NULL};
    return tsr_matches_any(key, keys);
}

#define TSR_FILE_TYPE_KEY "general.file_type"

/* Changes the value of TSR_FILE_TYPE_KEY to that of a model cast to `to`. One in blocks keeps it unless `dequantized`.
 */
static inline void tsr_llama_cpp_retype(tsr_value *file_type, tsr_dtype to, bool dequantized) {
    static const struct {
        tsr_dtype dtype;
        uint32_t number;
    } floats[] = {{TSR_DTYPE_F32, 0}, {TSR_DTYPE_F16, 1}, {TSR_DTYPE_BF16, 32}};
    if ((file_type->type != TSR_VALUE_U32 && file_type->type != TSR_VALUE_I32) || file_type->is_array)
        return;
    bool changes = dequantized;
    for (size_t i = 0; i < TSR_COUNT_OF(floats); i++)
        changes |= memcmp(file_type->data, &floats[i].number, sizeof(uint32_t)) == 0;
    for (size_t i = 0; changes && i < TSR_COUNT_OF(floats); i++)
        if (floats[i].dtype == to)
            file_type->data = &floats[i].number;
}

#endif
