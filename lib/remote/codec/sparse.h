/* The values that changed, as three lists:
 *
 *     gaps    how many unchanged values precede each change, in bytes that add up: 255 says that another follows
 *     steps   a byte for each change: its difference from the base, in zigzag order (-1, 1, -2...) from 1, or else 0
 *     leaps   for each 0 among the steps, that number at the values' full width
 *
 * Training moves a value to one of its nearest neighbours, whose bits differ by a little, so there are few leaps. */
#ifndef TSR_REMOTE_CODEC_SPARSE_H
#define TSR_REMOTE_CODEC_SPARSE_H

#include "remote/codec/planes.h"

typedef struct {
    const tsr_plane_coder *planes;
    uint8_t *gaps, *steps, *leaps; /* Each has as many bytes as the values have. */
} tsr_sparse_coder;

/* `marks` is what the kernel mark_changes found, and has at least one bit set. */
void tsr_put_sparse(const tsr_sparse_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base,
                    const uint64_t *marks, tsr_encoder *out);

/* `values` holds the base. */
void tsr_take_sparse(const tsr_sparse_coder *coder, tsr_decoder *in, tsr_value_layout layout, uint8_t *values);

#endif
