/* A run: bytes whose count both sides know, kept as they are, as one repeated byte, or in a zstd frame. */
#ifndef TSR_REMOTE_CODEC_RUN_H
#define TSR_REMOTE_CODEC_RUN_H

#include "base/codec.h"

/* zstd's state for one thread. */
typedef struct tsr_run_coder tsr_run_coder;

/* For runs of up to `longest` bytes. NULL if out of memory. */
tsr_run_coder *tsr_run_coder_new(size_t longest);
void tsr_run_coder_free(tsr_run_coder *coder);

/* The bits that each byte would take if coded by its frequency, from a sample. */
float tsr_sample_entropy(tsr_bytes bytes);

/* Whether so much of `bytes` recurs that tsr_put_repetitive_run is worth its time. */
bool tsr_is_repetitive(tsr_run_coder *coder, tsr_bytes bytes);

/* These append a run of at least one byte, and fail `out` if memory runs out. The first is for bytes that are
 * independent of each other, and is several times faster. The second looks for strings that recur. */
void tsr_put_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out);
void tsr_put_repetitive_run(tsr_run_coder *coder, tsr_bytes bytes, tsr_encoder *out);
void tsr_put_raw_run(tsr_bytes bytes, tsr_encoder *out);

/* Returns `size` bytes, which lie in the input or in `room`. They mean nothing if `in` has failed. */
const uint8_t *tsr_take_run(tsr_run_coder *coder, tsr_decoder *in, size_t size, uint8_t *room);

#endif
