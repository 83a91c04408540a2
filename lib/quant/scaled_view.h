/* A view that joins a weight's codes with the tensors that hold its scales. */
#ifndef TSR_QUANT_SCALED_VIEW_H
#define TSR_QUANT_SCALED_VIEW_H

#include <stdatomic.h>

#include "tensor/view.h"

typedef struct {
    tsr_view view;
    tsr_quant quant;
    tsr_view *codes, *scales;
    tsr_view *zero_points, *factor; /* Either may be NULL. */
    bool divides;                   /* Whether the scales are divided by the factor, rather than multiplied. */
    bool transposes;                /* Whether the last two axes are swapped. */
    tsr_dtype stored_scale_dtype;

    /* Each is made when first needed, and only if the stored bytes will not do. */
    _Atomic(void *) own_codes, own_scales, own_zero_points;

    uint64_t shape[TSR_MAX_RANK], block[TSR_MAX_RANK];
    char name[TSR_MAX_NAME + 1];
} tsr_scaled_view;

/* A view with one reference, which the caller describes and gives its parts. NULL if memory is short. */
tsr_scaled_view *tsr_scaled_view_new(void);

#endif
