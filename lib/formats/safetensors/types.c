#include "formats/safetensors/types.h"

const tsr_safetensors_dtype tsr_safetensors_dtypes[] = {
    {"U64", TSR_DTYPE_U64},
    {"I64", TSR_DTYPE_I64},
    {"F64", TSR_DTYPE_F64},
    {"C64", TSR_DTYPE_C64},
    {"F32", TSR_DTYPE_F32},
    {"U32", TSR_DTYPE_U32},
    {"I32", TSR_DTYPE_I32},
    {"BF16", TSR_DTYPE_BF16},
    {"F16", TSR_DTYPE_F16},
    {"U16", TSR_DTYPE_U16},
    {"I16", TSR_DTYPE_I16},
    {"F8_E5M2FNUZ", TSR_DTYPE_F8_E5M2FNUZ},
    {"F8_E4M3FNUZ", TSR_DTYPE_F8_E4M3FNUZ},
    {"F8_E8M0", TSR_DTYPE_F8_E8M0},
    {"F8_E4M3", TSR_DTYPE_F8_E4M3FN},
    {"F8_E5M2", TSR_DTYPE_F8_E5M2},
    {"I8", TSR_DTYPE_I8},
    {"U8", TSR_DTYPE_U8},
    {"F6_E3M2", TSR_DTYPE_F6_E3M2},
    {"F6_E2M3", TSR_DTYPE_F6_E2M3},
    {"F4", TSR_DTYPE_F4_E2M1},
    {"BOOL", TSR_DTYPE_BOOL},
    {0},
};

const tsr_safetensors_dtype *tsr_safetensors_row_of(tsr_dtype dtype) {
    const tsr_safetensors_dtype *row = tsr_safetensors_dtypes;
    while (row->name && row->dtype != dtype)
        row++;
    return row->name ? row : NULL;
}

bool tsr_fills_whole_bytes(tsr_dtype dtype, uint32_t rank, const uint64_t *shape) {
    uint64_t count = 1; /* Units are powers of two, so wrapping around does no harm. */
    for (uint32_t axis = 0; axis < rank; axis++)
        count *= shape[axis];
    return count % tsr_dtype_describe(dtype)->unit_values == 0;
}

bool tsr_safetensors_is_flattened(const tsr_tensor *tensor) {
    return tensor->quant && tsr_dtype_describe(tensor->dtype)->unit_values > 1;
}

const tsr_safetensors_dtype *tsr_safetensors_carrier(const tsr_tensor *tensor) {
    if (tensor->dtype == TSR_DTYPE_QUINT8 || tsr_safetensors_is_flattened(tensor))
        return tsr_safetensors_row_of(TSR_DTYPE_U8);
    if (tensor->dtype == TSR_DTYPE_QINT8 || tensor->dtype == TSR_DTYPE_QINT32)
        return tsr_safetensors_row_of(tensor->dtype == TSR_DTYPE_QINT8 ? TSR_DTYPE_I8 : TSR_DTYPE_I32);
    return tsr_safetensors_row_of(tensor->dtype);
}
