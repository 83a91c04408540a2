/* Quantizes to ggml's q8_0 and q4_0 blocks, with the arithmetic of its reference code. */
#ifndef TSR_QUANT_GGML_ENCODE_H
#define TSR_QUANT_GGML_ENCODE_H

#include "quant/quantizer.h"

/* Makes the blocks of values [begin, end), both multiples of 32, at the start of `out`. Raises `*max_error`, unless
 * NULL, to their largest error. Returns TSR_ERR_NOT_FINITE, or TSR_ERR_SCALE if a scale passes the range of f16. */
tsr_status tsr_quantizer_encode_blocks(const tsr_quantizer *quantizer, uint64_t begin, uint64_t end, void *out,
                                       double *max_error, tsr_error *err);

#endif
