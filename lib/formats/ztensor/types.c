#include "formats/ztensor/types.h"

static const tsr_zt_type types[] = {
    {TSR_DTYPE_F64, "f64", NULL},
    {TSR_DTYPE_F32, "f32", NULL},
    {TSR_DTYPE_F16, "f16", NULL},
    {TSR_DTYPE_BF16, "bf16", NULL},
    {TSR_DTYPE_I64, "i64", NULL},
    {TSR_DTYPE_I32, "i32", NULL},
    {TSR_DTYPE_I16, "i16", NULL},
    {TSR_DTYPE_I8, "i8", NULL},
    {TSR_DTYPE_U64, "u64", NULL},
    {TSR_DTYPE_U32, "u32", NULL},
    {TSR_DTYPE_U16, "u16", NULL},
    {TSR_DTYPE_U8, "u8", NULL},
    {TSR_DTYPE_BOOL, "u8", "bool"},
    {TSR_DTYPE_BOOL, "bool", NULL}, /* Version 1. */
    {TSR_DTYPE_F8_E4M3FN, "u8", "f8_e4m3fn"},
    {TSR_DTYPE_F8_E5M2, "u8", "f8_e5m2"},
    {TSR_DTYPE_F8_E4M3FNUZ, "u8", "f8_e4m3fnuz"},
    {TSR_DTYPE_F8_E5M2FNUZ, "u8", "f8_e5m2fnuz"},
    {TSR_DTYPE_F8_E8M0, "u8", "f8_e8m0"},
    {TSR_DTYPE_F4_E2M1, "u8", "f4_e2m1"},
    {TSR_DTYPE_C64, "f32", "complex64"},
    {TSR_DTYPE_C128, "f64", "complex128"},
};

const tsr_zt_type *tsr_zt_type_of(tsr_dtype dtype) {
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (types[i].dtype == dtype)
            return &types[i];
    return NULL;
}

const tsr_zt_type *tsr_zt_find_type(tsr_text storage, tsr_text logical) {
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (tsr_text_is(storage, types[i].storage) && tsr_text_is(logical, types[i].logical ? types[i].logical : ""))
            return &types[i];
    return NULL;
}
