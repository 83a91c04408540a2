#include "quant/walk.h"

#include "os/parallel.h"

/* Extends `inner` over the axis just outside it, if both the values and their scales then still form one row. */
static bool fuse(tsr_walk_axis *inner, const tsr_walk_axis *outer) {
    bool inner_is_whole = inner->taken.count == inner->size && inner->taken.step == 1;
    bool one_block = inner->block == inner->size,
         blocks_continue = outer->block == 1 && inner->size % inner->block == 0;
    if (!inner_is_whole || outer->taken.step != 1 || !(one_block || blocks_continue))
        return false;
    if (one_block)
        inner->block *= outer->block;
    inner->taken.first = outer->taken.first * inner->size;
    inner->taken.count *= outer->taken.count;
    inner->size *= outer->size;
    return true;
}

void tsr_walk_init(tsr_walk *walk, const tsr_tensor *tensor, const tsr_axis *part, const uint64_t *block) {
    walk->type = tsr_dtype_describe(tensor->dtype);
    walk->data = tensor->data;
    walk->packed = !tensor->strides || tensor->rank == 0;
    walk->count = 1;
    walk->rank = tensor->rank == 0; /* A scalar is a row of one value. */
    walk->axes[0] =
        (tsr_walk_axis){.taken = {.count = 1, .step = 1}, .size = 1, .block = 1, .stride = 1, .scale_stride = 1};

    uint64_t values_inside = 1, scales_inside = 1;
    for (uint32_t i = tensor->rank; i-- > 0;) {
        uint64_t size = tensor->shape[i];
        tsr_walk_axis axis = {
            .taken = part ? part[i] : (tsr_axis){.count = size, .step = 1},
            .size = size,
            .block = block && block[i] ? tsr_min(block[i], size) : size,
            .stride = tensor->strides ? tensor->strides[i] : (int64_t)values_inside,
            .scale_stride = scales_inside,
        };
        walk->count *= axis.taken.count;
        if (axis.taken.count == 0 || axis.block == 0) /* Nothing is taken, or the tensor is empty. */
            return;
        if (axis.taken.count == 1)
            axis.taken.step = 1;
        values_inside *= size;
        scales_inside *= tsr_ceil_div(size, axis.block);
        if (walk->rank == 0 || !walk->packed || !fuse(&walk->axes[walk->rank - 1], &axis))
            walk->axes[walk->rank++] = axis;
    }
}

/* Cuts a run whose first value has `index` on the innermost axis into segments. */
static void find_segments(tsr_run *run, uint64_t index, uint64_t block) {
    const int64_t step = run->values.step;
    run->scale += index / block;
    run->each = block == 1;
    run->group = block;
    if (run->each) {
        run->head = run->values.count;
    } else if (step == 1) {
        run->head = block - index % block;
    } else { /* Segments would be uneven, so the run ends with its first. */
        run->head = 1 + (step > 0 ? (block - 1 - index % block) / (uint64_t)step : index % block / -(uint64_t)step);
        run->values.count = tsr_min(run->values.count, run->head);
    }
}

static uint64_t index_on(const tsr_walk_axis *axis, uint64_t position) {
    return axis->taken.first + position * (uint64_t)axis->taken.step;
}

tsr_run tsr_walk_run(const tsr_walk *walk, uint64_t begin, uint64_t end) {
    const tsr_walk_axis *inner = &walk->axes[0];
    uint64_t column = begin % inner->taken.count, row = begin / inner->taken.count, scale = 0;
    int64_t offset = 0;
    for (const tsr_walk_axis *axis = inner + 1; axis < walk->axes + walk->rank; axis++) {
        uint64_t index = index_on(axis, row % axis->taken.count);
        offset += (int64_t)index * axis->stride;
        scale += index / axis->block * axis->scale_stride;
        row /= axis->taken.count;
    }
    uint64_t index = index_on(inner, column);
    tsr_run run = {.scale = scale};
    run.values = (tsr_span){
        .type = walk->type,
        .base = walk->packed ? walk->data : walk->data + offset,
        .unit_stride = walk->packed ? walk->type->unit_bytes : inner->stride,
        .first = walk->packed ? (uint64_t)offset + index : index,
        .step = inner->taken.step,
        .count = tsr_min(tsr_min(inner->taken.count - column, end - begin), TSR_CHUNK),
    };
    find_segments(&run, index, inner->block);
    return run;
}

tsr_span tsr_run_parameters(const tsr_run *run, const tsr_dtype_info *type, const void *array) {
    size_t after_head = run->values.count - tsr_segment_length(run, 0);
    return (tsr_span){
        .type = type,
        .base = array,
        .unit_stride = type->unit_bytes,
        .first = run->scale,
        .step = run->each ? run->values.step : 1,
        .count = run->each ? run->values.count : 1 + tsr_ceil_div(after_head, run->group),
    };
}

typedef struct {
    uint64_t count;
    void (*task)(void *context, uint64_t begin, uint64_t end);
    void *context;
} stretches;

static void run_stretch(void *context, size_t index) {
    const stretches *all = context;
    all->task(all->context, index * TSR_STRETCH, tsr_min((index + 1) * TSR_STRETCH, all->count));
}

void tsr_parallel_stretches(uint64_t count, void (*task)(void *context, uint64_t begin, uint64_t end), void *context) {
    tsr_parallel_for(tsr_ceil_div(count, TSR_STRETCH), run_stretch, &(stretches){count, task, context});
}
