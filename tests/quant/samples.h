/* Sample tensors to convert and quantize, and which scale each of their values has. */
#ifndef TSR_TEST_QUANT_SAMPLES_H
#define TSR_TEST_QUANT_SAMPLES_H

#include <math.h>

#include "assertions.h"
#include "tsrdb_quant.h"

static inline uint32_t random_below(uint32_t limit) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(state >> 33) % limit;
}

static inline void *must_allocate(size_t size) {
    void *memory = calloc(tsr_max(size, 1), 1);
    if (!memory)
        abort();
    return memory;
}

/* Freed with free. */
static inline float *random_floats(size_t count) {
    float *values = must_allocate(count * sizeof *values);
    for (size_t i = 0; i < count; i++)
        values[i] = ((float)random_below(200001) - 80000) / (float)(1 + random_below(5000));
    return values;
}

static inline tsr_tensor describe(tsr_dtype dtype, uint32_t rank, const uint64_t *shape, const void *data) {
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = dtype, .rank = rank, .shape = shape, .data = data);
    assert_ok(tsr_payload_size(dtype, rank, shape, &tensor.size, &err));
    return tensor;
}

static inline tsr_view *wrap(tsr_tensor tensor) {
    tsr_view *view = NULL;
    assert_ok(tsr_view_wrap(&tensor, "w", NULL, NULL, &view, &err));
    return view;
}

/* Which scale the value at row-major `index` has, by the definition in tsr_quant. */
static inline uint64_t scale_index(uint32_t rank, const uint64_t *shape, const uint64_t *block, uint64_t index) {
    uint64_t entry = 0, entries_inside = 1;
    for (uint32_t axis = rank; block && axis-- > 0; index /= shape[axis]) {
        uint64_t length = block[axis] ? block[axis] : shape[axis];
        entry += index % shape[axis] / length * entries_inside;
        entries_inside *= tsr_ceil_div(shape[axis], length);
    }
    return entry;
}

#endif
