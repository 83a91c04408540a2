/* A shape as "[2, 3]". Inline, so that code built on the public API may use it too. */
#ifndef TSR_TENSOR_SHAPE_TEXT_H
#define TSR_TENSOR_SHAPE_TEXT_H

#include <stdio.h>

#include "base/base.h"

typedef struct {
    char text[TSR_MAX_RANK * sizeof "18446744073709551615," + sizeof "[]"];
} tsr_shape_text;

static inline tsr_shape_text tsr_describe_shape(uint32_t rank, const uint64_t *shape) {
    tsr_shape_text out = {"["};
    size_t used = 1;
    for (uint32_t axis = 0; axis < rank && axis < TSR_MAX_RANK; axis++)
        used += (size_t)snprintf(out.text + used, sizeof out.text - used, "%s%" PRIu64, axis ? ", " : "", shape[axis]);
    out.text[used] = ']';
    return out;
}

#endif
