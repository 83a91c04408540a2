/* Decoders for ggml's block types. Products and sums are taken in ggml's order, so the values equal its own. */
#ifndef TSR_QUANT_GGML_H
#define TSR_QUANT_GGML_H

#include "quant/ggml_block.h"

/* NULL for a dtype that has none. */
tsr_block_decoder *tsr_ggml_decoder(tsr_dtype dtype);

#endif
