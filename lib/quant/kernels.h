/* The inner loops, once for each instruction set. All give the reference's results bit for bit, take any length and
 * alignment, and touch nothing outside their buffers. They depend on no other part of the library. */
#ifndef TSR_QUANT_KERNELS_H
#define TSR_QUANT_KERNELS_H

#include <stdbool.h>
#include <stddef.h>

#include "quant/floats.h"

/* The parameters of some consecutive values. */
typedef struct {
    const tsr_f32 *scales;
    const int8_t *zero_points; /* NULL if symmetric. */
    bool each;                 /* The arrays have an entry for each value. Otherwise their first serves all. */
} tsr_steps;

typedef struct {
    const char *name;
    bool (*available)(void); /* NULL if every CPU of this architecture has them. */

    /* Raises `high` to the signed maximum of the values' bits, and `low` to their unsigned maximum. From 0, that finds
     * the largest value and, if `low` gains a sign bit, the smallest. NaNs and infinities outrank all others. */
    void (*range)(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low);
    /* The same, with a `high` and a `low` for each value. */
    void (*range_each)(const tsr_f32 *values, size_t count, tsr_i32 *high, tsr_u32 *low);

    /* Clamps to +-limit, or to one lower if affine. Each value / scale must be within int32_t. */
    void (*quantize)(const tsr_f32 *values, size_t count, const tsr_steps *steps, int limit, int8_t *out);
    /* With `bypass_cache`, other threads see the output only after this one calls `fence`, if there is one. */
    void (*dequantize)(const int8_t *values, size_t count, const tsr_steps *steps, bool bypass_cache, tsr_f32 *out);
    void (*fence)(void);

    void (*from_f16)(const tsr_u16 *values, size_t count, tsr_f32 *out);
    void (*from_bf16)(const tsr_u16 *values, size_t count, tsr_f32 *out);
    void (*to_f16)(const tsr_f32 *values, size_t count, tsr_u16 *out);
    void (*to_bf16)(const tsr_f32 *values, size_t count, tsr_u16 *out);
} tsr_kernels;

extern const tsr_kernels tsr_kernels_reference, tsr_kernels_avx2, tsr_kernels_neon;

/* Adding this, with a float's sign, and truncating rounds as roundf does. Adding 0.5 differs at this very value. */
#define TSR_JUST_BELOW_HALF 0x1.fffffep-2F

/* The parameters of what follows the first `count` values. */
static inline tsr_steps tsr_steps_after(const tsr_steps *steps, size_t count) {
    size_t skip = steps->each ? count : 0;
    return (tsr_steps){steps->scales + skip, steps->zero_points ? steps->zero_points + skip : NULL, steps->each};
}

/* Moves on to the next entry of the arrays. */
static inline void tsr_steps_advance(tsr_steps *steps) {
    steps->scales++;
    if (steps->zero_points)
        steps->zero_points++;
}

#endif
