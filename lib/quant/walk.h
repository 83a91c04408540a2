/* Finds the values of part of a tensor, in row-major order, and the scales that go with them. */
#ifndef TSR_QUANT_WALK_H
#define TSR_QUANT_WALK_H

#include "base/base.h"
#include "quant/values.h"

typedef struct {
    tsr_axis taken;
    uint64_t size, block;
    int64_t stride; /* In values if the tensor is packed, and otherwise in bytes. */
    uint64_t scale_stride;
} tsr_walk_axis;

/* Neighbouring axes are fused wherever possible, so that runs are long. Holds no position, so threads can share it. */
typedef struct {
    const tsr_dtype_info *type;
    const uint8_t *data;
    bool packed;
    uint64_t count; /* Of values taken. */
    uint32_t rank;
    tsr_walk_axis axes[TSR_MAX_RANK + 1]; /* Innermost first. */
} tsr_walk;

/* Values along the innermost axis. If `each`, every value has a scale of its own, and these lie values.step apart.
 * Otherwise the first `head` values share one scale, and each further `group` of them the next. */
typedef struct {
    tsr_span values;
    uint64_t scale; /* The index of the first value's. */
    bool each;
    uint64_t head, group;
} tsr_run;

/* `part` is NULL for the whole tensor. `block` is as in tsr_quant. */
void tsr_walk_init(tsr_walk *walk, const tsr_tensor *tensor, const tsr_axis *part, const uint64_t *block);

/* A run of 1 to TSR_CHUNK values, from position `begin` of the walk and short of `end`. */
tsr_run tsr_walk_run(const tsr_walk *walk, uint64_t begin, uint64_t end);

/* The length of the segment that starts `done` values into a run. A segment is what one kernel call takes: all of a run
 * whose values each have a scale, or else the values that share one. */
static inline size_t tsr_segment_length(const tsr_run *run, size_t done) {
    return tsr_min(done == 0 ? run->head : run->group, run->values.count - done);
}

/* Where a run's scales, or its zero points, lie in their array. */
tsr_span tsr_run_parameters(const tsr_run *run, const tsr_dtype_info *type, const void *array);

/* Calls task(context, begin, end) for stretches that tile [0, count), on several threads if that pays. Stretches start
 * at multiples of TSR_CHUNK. */
void tsr_parallel_stretches(uint64_t count, void (*task)(void *context, uint64_t begin, uint64_t end), void *context);

/* Enough values to pay for starting a thread. */
#define TSR_STRETCH ((uint64_t)1 << 19)

#endif
