/* Looking at tensors: printing, statistics, and finding NaN. The rules at the top of tsrdb.h hold here too.
 *
 * Each function takes any view, even a header-only one from a store, and verifies what it reads. Memory use does not
 * grow with the tensor. A slice may split bytes and ggml blocks, and a bad one gives TSR_ERR_RANGE.
 *
 * A quantized tensor is seen as its dequantized values, or with `raw` as the numbers stored. A q* tensor without
 * parameters is always seen as stored.
 */
#ifndef TSRDB_INSPECT_H
#define TSRDB_INSPECT_H

#include "tsrdb.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tsr_print_options {
    size_t struct_size;
    uint64_t threshold;  /* A slice of more values is elided. The default is 1000, and UINT64_MAX prints all. */
    uint32_t edge_items; /* What eliding keeps at each end of an axis. The default is 3. */
    uint32_t line_width; /* Rows wrap at this column. The default is 75. */
    uint32_t precision;  /* Significant digits of a float, up to 17. The default is 6. */
    bool raw;            /* Also shows any ggml block in hex. */
} tsr_print_options;

/** Writes a slice to `sink` as ASCII text in nested rows, wrapped and elided as NumPy does, with no final newline.
 *  Integers are exact and complex numbers are a+bj. Other dtypes that do not convert are shown in hex, ggml's with one
 *  item for each block that the slice touches. Reads only what it prints, and verifies that before writing any. */
TSR_API tsr_status tsr_view_print(tsr_view *view, const tsr_range *ranges, size_t count,
                                  const tsr_print_options *options, tsr_sink sink, tsr_error *err);

/** A complex number is measured by its magnitude. It is a NaN if either part is, or else infinite if either is. */
typedef struct tsr_stats {
    size_t struct_size;
    uint64_t count; /* Of all values. */
    uint64_t zeros, nans, infinities;
    /* Of the finite values, as doubles, and NaN if there are none. The deviation is the population's, as in NumPy. */
    double min, max, mean, deviation;
} tsr_stats;

typedef struct tsr_stats_options {
    size_t struct_size;
    tsr_progress progress;
    /* Unless NULL, receives how many finite values fall in each of `bins` equal parts of [min, max], at the cost of a
     * second pass. The last part includes max. If min equals max, all values are in the first. */
    uint64_t *histogram;
    size_t bins;
    bool raw;
} tsr_stats_options;

/** Measures a slice. The caller sets out->struct_size. Returns TSR_ERR_UNSUPPORTED for a dtype that is not complex
 *  and does not convert, such as bits8. */
TSR_API tsr_status tsr_view_stats(tsr_view *view, const tsr_range *ranges, size_t count,
                                  const tsr_stats_options *options, tsr_stats *out, tsr_error *err);

typedef struct tsr_non_finite {
    uint64_t nans, infinities;
    uint64_t first; /* The row-major index of the first of either, or UINT64_MAX. */
} tsr_non_finite;

/** Counts the NaNs and infinities stored in a view, much faster than tsr_view_stats. Reads nothing if the dtype cannot
 *  hold any. Returns TSR_ERR_UNSUPPORTED for ggml blocks that do not convert. `progress` may be NULL. */
TSR_API tsr_status tsr_view_count_non_finite(tsr_view *view, const tsr_progress *progress, tsr_non_finite *out,
                                             tsr_error *err);

#ifdef __cplusplus
}
#endif

#endif
