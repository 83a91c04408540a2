/* Lossless coding of one block of a part, alone or as a delta. docs/remote-codecs.md gives the bytes. */
#ifndef TSR_REMOTE_CODEC_BLOCK_H
#define TSR_REMOTE_CODEC_BLOCK_H

#include "remote/codec/run.h"

#define TSR_CODED_BLOCK TSR_LONGEST_RUN /* 256 KiB. */

/* The most by which a coded block is longer than its bytes. */
enum { TSR_BLOCK_OVERHEAD = 8 };

/* Scratch memory for one thread. */
typedef struct tsr_block_coder tsr_block_coder;

tsr_status tsr_block_coder_new(tsr_block_coder **out, tsr_error *err);
void tsr_block_coder_free(tsr_block_coder *coder);

/* Appends a block of 1 to TSR_CODED_BLOCK bytes in whichever coding suits it. The dtype is only a hint. `base`, unless
 * NULL, is an earlier version of the same size, which decoding will then need. Equal inputs give equal outputs. */
tsr_status tsr_block_encode(tsr_block_coder *coder, tsr_dtype dtype, tsr_bytes block, const uint8_t *base,
                            tsr_encoder *out, tsr_error *err);

/* Takes the next coded block from `in`, which is untrusted, and writes its `size` bytes. With `onto_base`, `block`
 * holds the earlier version, and is changed in place. Returns TSR_ERR_CORRUPT, or TSR_ERR_UNSUPPORTED for a later
 * release's coding; either may leave anything in `block`. A wrong base gives TSR_ERR_CORRUPT or wrong bytes. */
tsr_status tsr_block_decode(tsr_block_coder *coder, tsr_decoder *in, bool onto_base, uint8_t *block, size_t size,
                            tsr_error *err);

#endif
