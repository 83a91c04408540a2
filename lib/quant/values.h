/* Reads stored values of any convertible dtype as floats, and writes floats in a target dtype, a chunk at a time. */
#ifndef TSR_QUANT_VALUES_H
#define TSR_QUANT_VALUES_H

#include "quant/floats.h"
#include "tensor/float_dtypes.h"

/* The most values that one call takes. Buffers of this many live on the stack, and in the fastest cache. */
enum { TSR_CHUNK = 2048 };

/* Evenly spaced values in a row of units. Value v of the row is in the unit at base + v / unit_values * unit_stride. */
typedef struct {
    const tsr_dtype_info *type;
    const uint8_t *base;
    int64_t unit_stride;
    uint64_t first;
    int64_t step;
    size_t count;
} tsr_span;

/* Whether f32 holds every value of a convertible dtype. */
bool tsr_fits_f32(const tsr_dtype_info *type);

/* Each of the next three returns the values where they already lie, if they are in the form asked for, and otherwise in
 * `buffer`. */

/* The stored bytes, packed, of a dtype with one value to a unit. */
const void *tsr_span_bytes(const tsr_span *span, void *buffer);

/* For a dtype that fits f32. */
const tsr_f32 *tsr_span_f32(const tsr_span *span, tsr_f32 *buffer);

/* With `to_odd`, 64-bit integers are rounded so that rounding them again to a narrower type does no harm. */
const tsr_f64 *tsr_span_f64(const tsr_span *span, bool to_odd, tsr_f64 *buffer);

/* `out` may be `values` itself if it has the same dtype. */
void tsr_cast_f32(const tsr_f32 *values, size_t count, tsr_dtype to, void *out);
void tsr_cast_f64(const tsr_f64 *values, size_t count, tsr_dtype to, void *out);

static inline bool tsr_is_signed(const tsr_dtype_info *type) {
    return type->kind == TSR_KIND_SIGNED || type->kind == TSR_KIND_QSIGNED;
}

#endif
