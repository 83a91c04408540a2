/* bytecon's dtype descriptor, for exchanging headers with Rust programs that use burn 0.14. The rules at the top of
 * tsrdb.h hold here too.
 */
#ifndef TSRDB_BYTECON_H
#define TSRDB_BYTECON_H

#include "tsrdb.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TSR_BYTECON_MAX_SIZE 7 /* Of an encoded descriptor. */

/** burn's DType. Its QFloat is qint8, and only that uses the last three fields; decoding leaves unused ones 0. */
typedef struct tsr_bytecon_dtype {
    tsr_dtype dtype;
    tsr_scheme scheme;
    float scale;
    int8_t zero_point; /* Affine only. */
} tsr_bytecon_dtype;

/** The descriptor of a tensor, or of a header. Returns TSR_ERR_UNSUPPORTED if bytecon cannot say it exactly: the dtype
 *  is one that it lacks, or the quantization is not of int8 with one scale that fits f32 and a zero point that fits i8.
 *  Fails as tsr_txn_put does for a bad tensor. */
TSR_API tsr_status tsr_bytecon_describe(const tsr_tensor *tensor, tsr_bytecon_dtype *out, tsr_error *err);

/** Writes a descriptor and gives its size. Returns TSR_ERR_DTYPE for an unknown dtype, TSR_ERR_UNSUPPORTED for one that
 *  bytecon lacks, TSR_ERR_QUANT for an unknown scheme, TSR_ERR_SCALE, or TSR_ERR_BUFFER. */
TSR_API tsr_status tsr_bytecon_encode(const tsr_bytecon_dtype *descriptor, void *out, size_t capacity, size_t *size,
                                      tsr_error *err);

/** Reads the descriptor at the start of `data` and gives how many bytes it took. Returns TSR_ERR_DTYPE for an unknown
 *  tag, TSR_ERR_QUANT for an unknown strategy, TSR_ERR_TRUNCATED, or TSR_ERR_SCALE. */
TSR_API tsr_status tsr_bytecon_decode(const void *data, size_t size, tsr_bytecon_dtype *out, size_t *used,
                                      tsr_error *err);

#ifdef __cplusplus
}
#endif

#endif
