/* Where values lie in memory: the geometry that checking, slicing and copying share. */
#ifndef TSR_TENSOR_LAYOUT_H
#define TSR_TENSOR_LAYOUT_H

#include "base/base.h"
#include "tensor/shape_text.h"

/* Runs of `run` bytes on a strided grid, in row-major order of the values. Rank 0 is a single run. */
typedef struct {
    const uint8_t *data;
    uint64_t run;
    uint32_t rank;
    uint64_t count[TSR_MAX_RANK];
    int64_t stride[TSR_MAX_RANK];
} tsr_layout;

/* Counts through a grid in row-major order, keeping the offset of the current point. Starts zeroed. */
typedef struct {
    int64_t offset;
    uint64_t index[TSR_MAX_RANK];
} tsr_odometer;

/* Returns false after the last point. */
static inline bool tsr_odometer_next(tsr_odometer *point, uint32_t rank, const uint64_t *count, const int64_t *stride) {
    for (uint32_t axis = rank; axis-- > 0;) {
        if (++point->index[axis] < count[axis]) {
            point->offset += stride[axis];
            return true;
        }
        point->offset -= stride[axis] * (int64_t)(count[axis] - 1);
        point->index[axis] = 0;
    }
    return false;
}

static inline uint64_t tsr_magnitude(int64_t value) {
    return value < 0 ? 0 - (uint64_t)value : (uint64_t)value;
}

/* The bytes that `values` fill when packed from the start of a unit. */
static inline uint64_t tsr_packed_bytes(const tsr_dtype_info *info, uint64_t values) {
    return values / info->unit_values * info->unit_bytes +
           tsr_ceil_div(values % info->unit_values * info->unit_bytes, info->unit_values);
}

/* Whether a tensor's strides put its values where packing would. */
bool tsr_strides_are_packed(const tsr_tensor *tensor);

#endif
