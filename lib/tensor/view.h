/* The inside of a view, for the layers that make views and those that read through them. */
#ifndef TSR_TENSOR_VIEW_H
#define TSR_TENSOR_VIEW_H

#include <stdatomic.h>

#include "tensor/selection.h"
#include "tsrdb_quant.h"

typedef struct {
    /* Verifies what the selection touches, and sets its data, scales and zero points. `all_scales` is for a caller who
     * will see those arrays whole. NULL if the root has them. */
    tsr_status (*load)(const tsr_view *root, tsr_selection *selection, bool all_scales, tsr_error *err);
    void (*destroy)(tsr_view *view);
    tsr_siblings (*siblings)(const tsr_view *root); /* NULL if it stands alone. They last as long as the root. */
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

/* Verifies what a resolved selection touches, and sets its data, scales and zero points. */
tsr_status tsr_view_load(const tsr_view *view, tsr_selection *selection, tsr_error *err);

/* Resolves, then loads. The selection lasts as long as the view. */
tsr_status tsr_view_select(const tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                           tsr_error *err);

/* A copy of a partial slice that hangs on `root`, another view of the same whole tensor in the same memory. */
tsr_status tsr_view_reroot(const tsr_view *slice, tsr_view *root, tsr_view **out, tsr_error *err);

#endif
