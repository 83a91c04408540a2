/* Decoders for the ggml types whose blocks index a codebook. */
#ifndef TSR_QUANT_GGML_CODEBOOK_H
#define TSR_QUANT_GGML_CODEBOOK_H

#include "quant/ggml_block.h"

/* NULL for another dtype. */
tsr_block_decoder *tsr_ggml_codebook_decoder(tsr_dtype dtype);

#endif
