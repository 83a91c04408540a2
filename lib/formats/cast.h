/* The dtypes that an import or an export may cast to. */
#ifndef TSR_FORMATS_CAST_H
#define TSR_FORMATS_CAST_H

#include "formats/format.h"
#include "tensor/float_dtypes.h"
#include "tensor/llama_cpp.h"

static inline tsr_status tsr_check_cast(tsr_dtype to, tsr_error *err) {
    if (!tsr_is_wide_float(to))
        return TSR_FAIL(err, TSR_ERR_DTYPE, "cannot cast to %s, only to f64, f32, f16 or bf16", tsr_dtype_name(to));
    return TSR_OK;
}

/* What a cast to `to` makes of a tensor on its way from or to a format. */
static inline tsr_dtype tsr_cast_for(const tsr_format *format, const char *name, const tsr_tensor *tensor,
                                     tsr_dtype to) {
    const bool holds_floats = tensor->quant || tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_FLOAT ||
                              tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_BLOCK;
    const bool for_llama_cpp = format->for_llama_cpp && holds_floats && to != TSR_DTYPE_F64;
    return for_llama_cpp && tsr_llama_cpp_needs_f32(name, tensor) ? TSR_DTYPE_F32 : to;
}

#endif
