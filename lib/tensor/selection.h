/* What a slice takes from a tensor, and where that lies. */
#ifndef TSR_TENSOR_SELECTION_H
#define TSR_TENSOR_SELECTION_H

#include "base/base.h"

/* Indices of one axis, in any order and with repeats. Every axis before it is dropped. */
typedef struct {
    uint64_t *indices; /* NULL if the selection has none. */
    size_t count;
    uint32_t axis;
} tsr_picks;

/* Some values of a whole tensor, ready to be read. Points into itself, so it is never copied. */
typedef struct {
    tsr_tensor whole; /* With its data and quantization arrays, of which only the selected part is verified. */
    tsr_quant quant;  /* What whole.quant points to, if anything. */
    tsr_axis axes[TSR_MAX_RANK];
    tsr_picks picks; /* They narrow their axis further, for the functions that say so. */
} tsr_selection;

/* Applies `ranges` to `tensor`, which is `whole` or a slice of it. Reads no values. */
tsr_status tsr_select(const tsr_tensor *whole, const tsr_tensor *tensor, const char *name, const tsr_range *ranges,
                      size_t count, tsr_selection *out, tsr_error *err);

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

/* The values of a loaded selection. Borrows the arrays of `place`. */
tsr_tensor tsr_placed_tensor(const tsr_selection *selection, const tsr_placement *place);

/* The values of a packed payload from one index of the picked axis to the next. */
uint64_t tsr_picked_pitch(const tsr_selection *selection);

typedef tsr_status (*tsr_span_visitor)(void *context, uint64_t begin, uint64_t end);

/* Visits byte ranges [begin, end) of a packed payload that cover the selection, in rising order within each pick, and
 * returns the first failure. Ranges less than `gap` apart may come as one, and the walk costs no more than one step for
 * each `gap` or pick. */
tsr_status tsr_selection_spans(const tsr_selection *selection, uint64_t gap, tsr_span_visitor visit, void *context);

/* Visits the range [begin, end) of scale indices that covers the selection of a quantized tensor, or each pick's. */
tsr_status tsr_selection_scales(const tsr_selection *selection, tsr_span_visitor visit, void *context);

#endif
