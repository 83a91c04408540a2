/* A run: bytes whose count both sides know. They are kept as they are, as one repeated byte, in a zstd frame, or
 * paired.
 *
 * Pairing is for bytes that nearly all lie among 16 neighbours, as a tensor's exponents do. Two then fit one byte,
 * which halves the work of Huffman coding, and a list gives the few outliers. */
#ifndef TSR_REMOTE_CODEC_RUN_H
#define TSR_REMOTE_CODEC_RUN_H

#include "base/codec.h"
#include "remote/codec/kernels.h"

#define TSR_LONGEST_RUN (256 * TSR_KIB)

/* zstd's state and scratch memory, for one thread. */
typedef struct tsr_run_coder tsr_run_coder;

/* NULL if out of memory. */
tsr_run_coder *tsr_run_coder_new(const tsr_codec_kernels *kernels);
void tsr_run_coder_free(tsr_run_coder *coder);

/* Whether so much of `bytes` recurs that tsr_put_repetitive_run is worth its time. */
bool tsr_is_repetitive(tsr_run_coder *coder, tsr_bytes bytes);

/* These append a run, which for no bytes is nothing, and fail `out` if memory runs out. The first is for bytes that are
 * independent of each other, and is several times faster than the second, which looks for strings that recur. */
void tsr_put_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out);
void tsr_put_repetitive_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out);
/* Needs at least one byte. */
void tsr_put_raw_run(tsr_bytes bytes, tsr_encoder *out);

/* Returns `size` bytes, which lie in the input or in `room`. They may not be read if `in` has failed. */
const uint8_t *tsr_take_run(tsr_run_coder *coder, tsr_decoder *in, size_t size, uint8_t *room);

#endif
