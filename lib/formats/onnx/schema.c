#include "formats/onnx/schema.h"

enum { ONE = false, MANY = true };

#define AS_RULE(symbol, number, name, repeat, wire) [symbol] = {name, TSR_PB_##wire, repeat},
#define DEFINE(message, name, FIELDS)                               \
    static const tsr_pb_rule message##_rules[] = {FIELDS(AS_RULE)}; \
    const tsr_pb_schema tsr_onnx_##message##_schema = {name, message##_rules, TSR_COUNT_OF(message##_rules)};
TSR_ONNX_MESSAGES(DEFINE)

static const tsr_onnx_type types[] = {
    {1, TSR_DTYPE_F32, TENSOR_FLOATS, 32, 10, 21, false},
    {2, TSR_DTYPE_U8, TENSOR_INT32S, 8, 10, 21, true},
    {3, TSR_DTYPE_I8, TENSOR_INT32S, 8, 10, 21, true},
    {4, TSR_DTYPE_U16, TENSOR_INT32S, 16, 10, 21, true},
    {5, TSR_DTYPE_I16, TENSOR_INT32S, 16, 10, 21, true},
    {6, TSR_DTYPE_I32, TENSOR_INT32S, 32, 10, 21, true},
    {7, TSR_DTYPE_I64, TENSOR_INT64S, 64, 10, 21, false},
    {9, TSR_DTYPE_BOOL, TENSOR_INT32S, 8, 10, 21, false},
    {10, TSR_DTYPE_F16, TENSOR_INT32S, 16, 10, 21, false},
    {11, TSR_DTYPE_F64, TENSOR_DOUBLES, 64, 10, 21, false},
    {12, TSR_DTYPE_U32, TENSOR_UINT64S, 32, 10, 21, false},
    {13, TSR_DTYPE_U64, TENSOR_UINT64S, 64, 10, 21, false},
    {14, TSR_DTYPE_C64, TENSOR_FLOATS, 32, 10, 21, false},
    {15, TSR_DTYPE_C128, TENSOR_DOUBLES, 64, 10, 21, false},
    {16, TSR_DTYPE_BF16, TENSOR_INT32S, 16, 10, 21, false},
    {17, TSR_DTYPE_F8_E4M3FN, TENSOR_INT32S, 8, 10, 21, true},
    {18, TSR_DTYPE_F8_E4M3FNUZ, TENSOR_INT32S, 8, 10, 21, true},
    {19, TSR_DTYPE_F8_E5M2, TENSOR_INT32S, 8, 10, 21, true},
    {20, TSR_DTYPE_F8_E5M2FNUZ, TENSOR_INT32S, 8, 10, 21, true},
    {21, TSR_DTYPE_U4, TENSOR_INT32S, 8, 10, 21, true},
    {22, TSR_DTYPE_I4, TENSOR_INT32S, 8, 10, 21, true},
    {23, TSR_DTYPE_F4_E2M1, TENSOR_INT32S, 8, 11, 23, true},
    {24, TSR_DTYPE_F8_E8M0, TENSOR_INT32S, 8, 12, 24, false},
    {25, TSR_DTYPE_U2, TENSOR_INT32S, 8, 13, 25, true},
    {26, TSR_DTYPE_I2, TENSOR_INT32S, 8, 13, 25, true},
    {27, TSR_DTYPE_F6_E2M3, TENSOR_INT32S, 6, 14, 28, true},
    {28, TSR_DTYPE_F6_E3M2, TENSOR_INT32S, 6, 14, 28, true},
};

const tsr_onnx_type *tsr_onnx_type_of_code(uint64_t code) {
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (types[i].code == code)
            return &types[i];
    return NULL;
}

const tsr_onnx_type *tsr_onnx_type_of_dtype(tsr_dtype dtype) {
    for (size_t i = 0; i < TSR_COUNT_OF(types); i++)
        if (types[i].dtype == dtype)
            return &types[i];
    return NULL;
}
