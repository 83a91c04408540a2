/* The values that changed, by the difference of their bits, in zigzag order: 0, -1, 1, -2 and so on.
 *
 * Training moves all weights about equally far, and floats are closer together near zero. So most small values change,
 * by several of their units, while few of the others do, and by one unit. The base tells both sides which are small:
 * those whose exponent is below a bound. That gives three lists:
 *
 *     steps   a byte for each small value: its difference, or 255 for a leap
 *     moves   a byte for each other change: how many values precede it since the last, and down, up or a leap
 *     leaps   the differences that those bytes cannot hold, at the values' full width */
#ifndef TSR_REMOTE_CODEC_SPARSE_H
#define TSR_REMOTE_CODEC_SPARSE_H

#include "remote/codec/planes.h"

typedef struct {
    const tsr_plane_coder *planes;
    uint64_t *small;                /* A bit for each value. */
    uint8_t *steps, *moves, *leaps; /* Each has as many bytes as the values have. */
} tsr_sparse_coder;

/* `changed` is what the kernel mark_changes found, and is overwritten. */
void tsr_put_sparse(const tsr_sparse_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base,
                    uint64_t *changed, tsr_encoder *out);

/* `values` holds the base. */
void tsr_take_sparse(const tsr_sparse_coder *coder, tsr_decoder *in, tsr_value_layout layout, uint8_t *values);

#endif
