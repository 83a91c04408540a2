/* Where values lie in memory: the geometry that checking, slicing and copying share. */
#ifndef TSR_TENSOR_LAYOUT_H
#define TSR_TENSOR_LAYOUT_H

#include "base/base.h"
#include "tensor/shape_text.h"
#include "tensor/view.h"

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

/* The shape of a selection, without its dropped axes. Returns the rank. */
uint32_t tsr_selection_shape(const tsr_selection *selection, uint64_t *shape);

uint64_t tsr_selection_count(const tsr_selection *selection);

/* A selection as a tensor of its own, less the data pointer. */
typedef struct {
    uint32_t rank;
    bool packed; /* Then the strides are not set. */
    int64_t offset;
    uint64_t size;
    uint64_t shape[TSR_MAX_RANK];
    int64_t strides[TSR_MAX_RANK];
} tsr_placement;

/* Finds the selection within the whole tensor's data. Returns false, having set only the rank, the shape and the size,
 * if it splits a byte or a block. */
bool tsr_selection_place(const tsr_selection *selection, tsr_placement *out);

/* Describes a checked tensor with as few axes and as long runs as can be. */
void tsr_layout_of(const tsr_tensor *tensor, tsr_layout *out);

/* Packs the runs into `out`. */
void tsr_layout_gather(const tsr_layout *layout, void *out);

/* Packs a selection, not empty, of values narrower than a byte. Spare bits are zero. */
void tsr_bits_gather(const tsr_selection *selection, void *out);

/* The same, in pieces of bounded size. */
tsr_status tsr_bits_stream(const tsr_selection *selection, tsr_sink sink, tsr_error *err);

#endif
