/* Selections of the rows that a list of indices picks. */
#ifndef TSR_TENSOR_ROWS_H
#define TSR_TENSOR_ROWS_H

#include "tensor/selection.h"

/* Narrows a selection to some indices of the first axis that it keeps. The caller frees selection->picks.indices, even
 * after a failure. Returns TSR_ERR_RANGE. */
tsr_status tsr_select_rows(tsr_selection *selection, const char *name, const int64_t *rows, size_t count,
                           tsr_error *err);

/* The values of one such row. */
uint64_t tsr_row_values(const tsr_selection *selection);

/* Whether each row starts and ends with a byte, or with a ggml block. */
bool tsr_rows_are_whole_units(const tsr_selection *selection);

/* Packs the rows of a loaded selection, which are not empty and split no ggml block. Spare bits are zero. */
tsr_status tsr_rows_gather(const tsr_selection *selection, void *out, tsr_error *err);

#endif
