/* The dtypes that an import or an export may cast to. */
#ifndef TSR_FORMATS_CAST_H
#define TSR_FORMATS_CAST_H

#include "base/base.h"
#include "tensor/float_dtypes.h"

static inline tsr_status tsr_check_cast(tsr_dtype to, tsr_error *err) {
    if (!tsr_is_wide_float(to))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "cannot cast to %s, only to f64, f32, f16 or bf16", tsr_dtype_name(to));
    return TSR_OK;
}

#endif
