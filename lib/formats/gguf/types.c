#include "formats/gguf/types.h"

#include "formats/syntax/text.h"

#define BLOCK_DTYPE_BASE 64 /* A block type's tag is this plus ggml's id. */

const tsr_value_type tsr_gguf_value_types[TSR_GGUF_VALUE_TYPES] = {
    TSR_VALUE_U8,   TSR_VALUE_I8,     TSR_VALUE_U16,     TSR_VALUE_I16, TSR_VALUE_U32, TSR_VALUE_I32, TSR_VALUE_F32,
    TSR_VALUE_BOOL, TSR_VALUE_STRING, (tsr_value_type)0, TSR_VALUE_U64, TSR_VALUE_I64, TSR_VALUE_F64,
};

const tsr_dtype_info *tsr_ggml_dtype(uint32_t type) {
    static const struct {
        uint32_t type;
        tsr_dtype dtype;
    } plain[] = {{0, TSR_DTYPE_F32},  {1, TSR_DTYPE_F16},  {24, TSR_DTYPE_I8},  {25, TSR_DTYPE_I16},
                 {26, TSR_DTYPE_I32}, {27, TSR_DTYPE_I64}, {28, TSR_DTYPE_F64}, {30, TSR_DTYPE_BF16}};
    for (size_t i = 0; i < TSR_COUNT_OF(plain); i++)
        if (plain[i].type == type)
            return tsr_dtype_describe(plain[i].dtype);
    return type < TSR_GGML_TYPES ? tsr_dtype_describe((tsr_dtype)(BLOCK_DTYPE_BASE + type)) : NULL;
}

bool tsr_gguf_is_split_key(const char *key, size_t size) {
    tsr_text text = {key, size};
    return tsr_text_is(text, "split.no") || tsr_text_is(text, "split.count") ||
           tsr_text_is(text, "split.tensors.count");
}
