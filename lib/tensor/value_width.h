/* The sizes of metadata's types. Inline, so that code built on the public API may use them too. */
#ifndef TSR_TENSOR_VALUE_WIDTH_H
#define TSR_TENSOR_VALUE_WIDTH_H

#include "base/base.h"

/* The bytes of one number or bool, or 0 for another type. */
static inline size_t tsr_value_width(tsr_value_type type) {
    static const uint8_t widths[] = {
        [TSR_VALUE_BOOL] = 1, [TSR_VALUE_U8] = 1,  [TSR_VALUE_I8] = 1,  [TSR_VALUE_U16] = 2,
        [TSR_VALUE_I16] = 2,  [TSR_VALUE_U32] = 4, [TSR_VALUE_I32] = 4, [TSR_VALUE_U64] = 8,
        [TSR_VALUE_I64] = 8,  [TSR_VALUE_F32] = 4, [TSR_VALUE_F64] = 8,
    };
    return (size_t)type < TSR_COUNT_OF(widths) ? widths[type] : 0;
}

#endif
