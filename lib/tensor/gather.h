/* Packs strided values, and values narrower than a byte. */
#ifndef TSR_TENSOR_GATHER_H
#define TSR_TENSOR_GATHER_H

#include "tensor/layout.h"
#include "tensor/selection.h"

/* Describes a checked tensor with as few axes and as long runs as can be. */
void tsr_layout_of(const tsr_tensor *tensor, tsr_layout *out);

/* Packs the runs into `out`. */
void tsr_layout_gather(const tsr_layout *layout, void *out);

/* Packs a selection, not empty, of values narrower than a byte. Spare bits are zero. */
void tsr_bits_gather(const tsr_selection *selection, void *out);

/* The same, in pieces of bounded size. */
tsr_status tsr_bits_stream(const tsr_selection *selection, tsr_sink sink, tsr_error *err);

/* Hands a checked tensor's values to `sink`, packed row-major: in one piece if they already are, or else in pieces of
 * bounded size that split no unit. */
tsr_status tsr_tensor_stream(const tsr_tensor *tensor, tsr_sink sink, tsr_error *err);

#endif
