/* How printing and statistics turn stored values into doubles. */
#ifndef TSR_INSPECT_NUMBERS_H
#define TSR_INSPECT_NUMBERS_H

#include "tsrdb_quant.h"

/* Whether values come from tsr_view_convert, because they depend on scales. Otherwise each stands alone. */
static inline bool tsr_needs_scales(const tsr_tensor *tensor, bool raw) {
    bool has_scales = tensor->quant || tsr_dtype_describe(tensor->dtype)->kind == TSR_KIND_BLOCK;
    return has_scales && !(raw && tensor->quant) && tsr_dtype_converts(tensor->dtype);
}

/* Widens `count` packed values that stand alone. A complex value gives two doubles. */
static inline tsr_status tsr_widen(const tsr_dtype_info *info, const void *values, size_t count, double *out,
                                   tsr_error *err) {
    tsr_dtype from = info->dtype;
    if (info->kind == TSR_KIND_COMPLEX) {
        from = from == TSR_DTYPE_C32 ? TSR_DTYPE_F16 : from == TSR_DTYPE_C64 ? TSR_DTYPE_F32 : TSR_DTYPE_F64;
        count *= 2;
    }
    return tsr_convert(from, values, count, TSR_DTYPE_F64, out, count * sizeof *out, err);
}

#endif
