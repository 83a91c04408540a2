/* The inside of a view, for the layers that make views and those that read through them. */
#ifndef TSR_TENSOR_VIEW_H
#define TSR_TENSOR_VIEW_H

#include <stdatomic.h>

#include "tsrdb.h"

/* Some values of a whole tensor, ready to be read. Points into itself, so it is never copied. */
typedef struct {
    tsr_tensor whole; /* With its data and quantization arrays, of which only the selected part is verified. */
    tsr_quant quant;  /* What whole.quant points to, if anything. */
    tsr_axis axes[TSR_MAX_RANK];
} tsr_selection;

typedef struct {
    /* Verifies what the selection touches, and sets its data, scales and zero points. NULL if the root has them. */
    tsr_status (*load)(const tsr_view *root, tsr_selection *selection, tsr_error *err);
    void (*destroy)(tsr_view *view);
} tsr_view_class;

/* The first member of each kind of view. */
struct tsr_view {
    tsr_tensor tensor;
    const char *name;
    const tsr_view_class *class;
    tsr_view *root; /* In a slice, a counted reference to the view of the whole tensor. NULL in that view itself. */
    atomic_size_t references;
};

static inline const tsr_view *tsr_view_root(const tsr_view *view) {
    return view->root ? view->root : view;
}

/* Applies `ranges` to a view, in the coordinates of its whole tensor. Reads no values. */
tsr_status tsr_view_resolve(const tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                            tsr_error *err);

/* Resolves, then loads. The selection lasts as long as the view. */
tsr_status tsr_view_select(const tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                           tsr_error *err);

/* Visits byte ranges [begin, end) of a packed payload that cover the selection, in rising order, and returns the first
 * failure. Ranges less than `gap` apart may come as one, and the walk costs no more than one step for each `gap`. */
tsr_status tsr_selection_spans(const tsr_selection *selection, uint64_t gap,
                               tsr_status (*visit)(void *context, uint64_t begin, uint64_t end), void *context);

/* The range [begin, end) of scale indices that covers the selection of a quantized tensor. */
void tsr_selection_scales(const tsr_selection *selection, uint64_t *begin, uint64_t *end);

#endif
