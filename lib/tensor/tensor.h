/* Checks and copies of plain tensor descriptions. Messages name the tensor as `name`. */
#ifndef TSR_TENSOR_TENSOR_H
#define TSR_TENSOR_TENSOR_H

#include "tsrdb.h"

/* A caller's description, in this release's layout. Points into itself, so it is never copied. */
typedef struct {
    tsr_tensor tensor;
    tsr_quant quant;
} tsr_checked_tensor;

/* Reads a caller's tensor and checks its dtype, shape, size, strides, shard and quantization. With `header_only`, data,
 * size and strides are ignored, and come out as NULL, the packed size and NULL. Strides that are packed row-major come
 * out as NULL. A slice that carries more than one scale is refused. */
tsr_status tsr_tensor_check(const tsr_tensor *given, const char *name, bool header_only, tsr_checked_tensor *out,
                            tsr_error *err);

/* The same, but reads neither scales nor zero points, which may be absent. */
tsr_status tsr_tensor_check_layout(const tsr_tensor *given, const char *name, bool header_only, tsr_checked_tensor *out,
                                   tsr_error *err);

/* Checks the scheme, the dtypes and the count against the grid of blocks. Reads no scales. */
tsr_status tsr_quant_check_layout(const tsr_quant *quant, const tsr_tensor *tensor, const char *name, tsr_error *err);

/* Checks that the arrays are there, that scales are finite and positive, and that zero points are finite. */
tsr_status tsr_quant_check_values(const tsr_quant *quant, const char *name, tsr_error *err);

/* How many blocks `block` (which may be NULL) cuts a valid shape into. An axis taken whole counts 1, even if empty. */
uint64_t tsr_quant_grid_size(uint32_t rank, const uint64_t *shape, const uint64_t *block);

/* The product of a valid shape. */
uint64_t tsr_value_count(uint32_t rank, const uint64_t *shape);

#endif
