/* Values as byte planes, each a run. kernels.h draws the layout. */
#ifndef TSR_REMOTE_CODEC_PLANES_H
#define TSR_REMOTE_CODEC_PLANES_H

#include "remote/codec/run.h"

/* How many values there are, and the bytes of each. */
typedef struct {
    size_t count, width;
} tsr_value_layout;

typedef struct {
    const tsr_codec_kernels *kernels;
    tsr_run_coder *runs;
    uint8_t *room; /* As many bytes as the values have. */
} tsr_plane_coder;

/* These two take the values or, unless `base` is NULL, their XOR with it. The first estimates the bits of each. */
float tsr_planes_entropy(const tsr_plane_coder *coder, tsr_value_layout layout, const uint8_t *values,
                         const uint8_t *base);
void tsr_put_planes(const tsr_plane_coder *coder, tsr_value_layout layout, const uint8_t *values, const uint8_t *base,
                    tsr_encoder *out);

/* With `onto_base`, `values` holds the base. */
void tsr_take_planes(const tsr_plane_coder *coder, tsr_decoder *in, tsr_value_layout layout, bool onto_base,
                     uint8_t *values);

#endif
