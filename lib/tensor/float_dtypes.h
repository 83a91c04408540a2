/* Kinds of float. Inline, so that code built on the public API may use it too. */
#ifndef TSR_TENSOR_FLOAT_DTYPES_H
#define TSR_TENSOR_FLOAT_DTYPES_H

#include "tsrdb.h"

/* Whether this is one of the four dtypes that conversions give and quantization takes. */
static inline bool tsr_is_wide_float(tsr_dtype dtype) {
    return dtype == TSR_DTYPE_F64 || dtype == TSR_DTYPE_F32 || dtype == TSR_DTYPE_F16 || dtype == TSR_DTYPE_BF16;
}

#endif
