/* The arithmetic of slices: which values, bytes and scales of a whole tensor they take. */
#include "tensor/selection.h"
#include "tensor/layout.h"
#include "tensor/tensor.h"

/* ---- From ranges to axes ---- */

static int64_t clamp_end(int64_t end, int64_t length, int64_t lowest, int64_t highest) {
    if (end < 0)
        end += length;
    return end < lowest ? lowest : end > highest ? highest : end;
}

/* Narrows `axis` to a range of its own indices. Returns false for a single index that lies outside. */
static bool narrow(tsr_axis *axis, tsr_range range) {
    int64_t length = (int64_t)axis->count, start = 0;
    if (range.step == 0) {
        start = range.start < 0 ? range.start + length : range.start;
        if (start < 0 || start >= length)
            return false;
        axis->count = 1;
        axis->dropped = true;
    } else {
        bool forward = range.step > 0;
        int64_t lowest = forward ? 0 : -1, highest = lowest + length;
        int64_t stop = forward ? highest : lowest;
        start = forward ? lowest : highest;
        if (range.start != TSR_OPEN)
            start = clamp_end(range.start, length, lowest, highest);
        if (range.stop != TSR_OPEN)
            stop = clamp_end(range.stop, length, lowest, highest);
        int64_t distance = forward ? stop - start : start - stop;
        axis->count = distance > 0 ? tsr_ceil_div((uint64_t)distance, tsr_magnitude(range.step)) : 0;
    }
    /* A step that is never taken may be anything, so it becomes 1. Any other stays within the axis. */
    axis->first = axis->count > 0 ? axis->first + (uint64_t)(start * axis->step) : 0;
    axis->step = axis->count > 1 ? axis->step * range.step : 1;
    return true;
}

tsr_status tsr_select(const tsr_tensor *whole, const tsr_tensor *tensor, const char *name, const tsr_range *ranges,
                      size_t count, tsr_selection *out, tsr_error *err) {
    if (count > tensor->rank)
        return TSR_FAIL(err, TSR_ERR_RANGE, "tensor '%s': the slice indexes %zu axes, but there are %" PRIu32, name,
                        count, tensor->rank);
    out->whole = *whole;
    out->picks = (tsr_picks){0};
    if (out->whole.quant) {
        out->quant = *out->whole.quant;
        out->whole.quant = &out->quant;
    }
    size_t used = 0;
    for (uint32_t i = 0; i < out->whole.rank; i++) {
        tsr_axis *axis = &out->axes[i];
        *axis = tensor->axes ? tensor->axes[i] : (tsr_axis){.count = out->whole.shape[i], .step = 1};
        if (axis->dropped || used == count)
            continue;
        if (!narrow(axis, ranges[used]))
            return TSR_FAIL(err, TSR_ERR_RANGE,
                            "tensor '%s': index %" PRId64 " is out of range for axis %zu of size %" PRIu64, name,
                            ranges[used].start, used, axis->count);
        used++;
    }
    return TSR_OK;
}

uint32_t tsr_selection_shape(const tsr_selection *selection, uint64_t *shape) {
    uint32_t rank = 0;
    for (uint32_t i = 0; i < selection->whole.rank; i++)
        if (!selection->axes[i].dropped)
            shape[rank++] = selection->axes[i].count;
    return rank;
}

uint64_t tsr_selection_count(const tsr_selection *selection) {
    uint64_t count = 1;
    for (uint32_t i = 0; i < selection->whole.rank; i++)
        count *= selection->axes[i].count;
    return count;
}

/* ---- From axes to bytes ---- */

/* Turns a distance in values into one in bytes, unless it ends inside a unit. */
static bool to_bytes(const tsr_dtype_info *info, int64_t *distance) {
    if (*distance % info->unit_values != 0)
        return false;
    *distance = *distance / info->unit_values * info->unit_bytes;
    return true;
}

static bool place_in_packed(const tsr_selection *selection, const tsr_dtype_info *info, tsr_placement *out) {
    /* First in values, which need not fill bytes. */
    int64_t pitch = 1, run = 1;
    uint32_t kept = out->rank;
    for (uint32_t i = selection->whole.rank; i-- > 0; pitch *= (int64_t)selection->whole.shape[i]) {
        const tsr_axis *axis = &selection->axes[i];
        out->offset += (int64_t)axis->first * pitch;
        if (!axis->dropped)
            out->strides[--kept] = axis->step * pitch;
        out->packed &= axis->count == 1 || axis->step * pitch == run;
        run *= (int64_t)axis->count;
    }
    bool ends_the_tensor = out->offset + run == pitch; /* Then the spare bits are the whole tensor's. */
    if (!to_bytes(info, &out->offset))
        return false;
    if (out->packed)
        return run % info->unit_values == 0 || ends_the_tensor;

    uint32_t last = out->rank - 1;
    if (info->unit_values > 1) {
        if (out->strides[last] != 1 || out->shape[last] % info->unit_values != 0)
            return false;
        out->strides[last] = info->unit_values;
    }
    for (uint32_t i = 0; i <= last; i++)
        if (!to_bytes(info, &out->strides[i]) && out->shape[i] > 1)
            return false;
    return true;
}

static bool place_in_strided(const tsr_selection *selection, const tsr_dtype_info *info, tsr_placement *out) {
    const tsr_tensor *whole = &selection->whole;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < whole->rank; i++) {
        const tsr_axis *axis = &selection->axes[i];
        uint64_t unit = i == whole->rank - 1 ? info->unit_values : 1;
        if (unit > 1 && (axis->step != 1 || axis->first % unit != 0 || axis->count % unit != 0))
            return false;
        out->offset += (int64_t)(axis->first / unit) * whole->strides[i];
        if (!axis->dropped)
            out->strides[kept++] = axis->step * whole->strides[i];
    }
    out->packed = tsr_strides_are_packed(&(tsr_tensor){
        .dtype = whole->dtype, .rank = out->rank, .shape = out->shape, .strides = out->strides, .size = out->size});
    return true;
}

bool tsr_selection_place(const tsr_selection *selection, tsr_placement *out) {
    const tsr_dtype_info *info = tsr_dtype_describe(selection->whole.dtype);
    out->rank = tsr_selection_shape(selection, out->shape);
    out->size = tsr_packed_bytes(info, tsr_selection_count(selection));
    out->offset = 0;
    out->packed = true;
    if (info->kind == TSR_KIND_BLOCK && (out->rank == 0 || out->shape[out->rank - 1] % info->unit_values != 0))
        return false;
    if (out->size == 0)
        return true;
    return selection->whole.strides ? place_in_strided(selection, info, out) : place_in_packed(selection, info, out);
}

tsr_tensor tsr_placed_tensor(const tsr_selection *selection, const tsr_placement *place) {
    return TSR_SIZED(tsr_tensor, .dtype = selection->whole.dtype, .rank = place->rank, .shape = place->shape,
                     .strides = place->packed ? NULL : place->strides,
                     .data = (const uint8_t *)selection->whole.data + place->offset, .size = place->size);
}

uint64_t tsr_picked_pitch(const tsr_selection *selection) {
    uint32_t inner = selection->picks.axis + 1;
    return tsr_value_count(selection->whole.rank - inner, selection->whole.shape + inner);
}

static uint64_t lowest_index(const tsr_axis *axis) {
    return axis->step > 0 ? axis->first : axis->first - (axis->count - 1) * tsr_magnitude(axis->step);
}

/* An axis of the selection. The picked one stands at index 0, from which each pick is an offset. */
static const tsr_axis *unpicked_axis(const tsr_selection *selection, uint32_t axis) {
    static const tsr_axis first_index = {.count = 1, .step = 1};
    return selection->picks.indices && axis == selection->picks.axis ? &first_index : &selection->axes[axis];
}

/* Runs of `extent` values on a grid, all counted in values. */
typedef struct {
    uint64_t start, extent;
    uint32_t rank;
    uint64_t count[TSR_MAX_RANK];
    int64_t stride[TSR_MAX_RANK];
} span_grid;

/* Inner axes whose holes are narrower than `gap` fold into one extent. Only the others are walked. */
static void fold_axes(const tsr_selection *selection, const tsr_dtype_info *info, uint64_t gap, span_grid *grid) {
    const tsr_tensor *whole = &selection->whole;
    grid->start = 0;
    grid->extent = 1;
    grid->rank = whole->rank;
    uint64_t pitch = 1;
    for (uint32_t i = whole->rank; i-- > 0; pitch *= whole->shape[i]) {
        const tsr_axis *axis = unpicked_axis(selection, i);
        uint64_t step = tsr_magnitude(axis->step) * pitch;
        grid->start += lowest_index(axis) * pitch;
        grid->count[i] = axis->count;
        grid->stride[i] = (int64_t)step;
        if (grid->rank == i + 1 &&
            (axis->count == 1 || step == grid->extent || tsr_packed_bytes(info, step - grid->extent) < gap)) {
            grid->extent += (axis->count - 1) * step;
            grid->rank = i;
        }
    }
}

tsr_status tsr_selection_spans(const tsr_selection *selection, uint64_t gap, tsr_span_visitor visit, void *context) {
    const tsr_dtype_info *info = tsr_dtype_describe(selection->whole.dtype);
    const tsr_picks *picks = &selection->picks;
    if (tsr_selection_count(selection) == 0)
        return TSR_OK;
    span_grid grid;
    fold_axes(selection, info, gap, &grid);

    const unsigned unit_shift = (unsigned)__builtin_ctz(info->unit_values);
    const uint64_t pitch = picks->indices ? tsr_picked_pitch(selection) : 0;
    tsr_odometer point = {0}; /* A full turn brings it back to zero. */
    for (size_t i = 0; i < (picks->indices ? picks->count : 1); i++) {
        uint64_t start = grid.start + (picks->indices ? picks->indices[i] * pitch : 0), begin = 0, end = 0;
        do {
            uint64_t first = start + (uint64_t)point.offset, from = (first >> unit_shift) * info->unit_bytes;
            if (end == 0) {
                begin = from;
            } else if (from > end) {
                TSR_TRY(visit(context, begin, end));
                begin = from;
            }
            end = tsr_min((((first + grid.extent - 1) >> unit_shift) + 1) * info->unit_bytes, selection->whole.size);
        } while (tsr_odometer_next(&point, grid.rank, grid.count, grid.stride));
        TSR_TRY(visit(context, begin, end));
    }
    return TSR_OK;
}

tsr_status tsr_selection_scales(const tsr_selection *selection, tsr_span_visitor visit, void *context) {
    const tsr_tensor *whole = &selection->whole;
    const tsr_picks *picks = &selection->picks;
    const uint64_t *block = whole->quant->block;
    /* An empty tensor still has its scales, and a lone scale goes with every slice. */
    if (whole->size == 0 || whole->quant->count == 1)
        return visit(context, 0, whole->quant->count);
    if (tsr_selection_count(selection) == 0)
        return TSR_OK;
    uint64_t first = 0, last = 0, pitch = 1;
    for (uint32_t i = 0; i < whole->rank; i++) {
        if (block[i] == 0)
            continue;
        const tsr_axis *axis = unpicked_axis(selection, i);
        uint64_t blocks = tsr_ceil_div(whole->shape[i], block[i]), lowest = lowest_index(axis);
        first = first * blocks + lowest / block[i];
        last = last * blocks + (lowest + (axis->count - 1) * tsr_magnitude(axis->step)) / block[i];
        pitch *= i > picks->axis ? blocks : 1;
    }
    if (!picks->indices || block[picks->axis] == 0)
        return visit(context, first, last + 1);
    for (size_t i = 0; i < picks->count; i++) {
        uint64_t offset = picks->indices[i] / block[picks->axis] * pitch;
        TSR_TRY(visit(context, offset + first, offset + last + 1));
    }
    return TSR_OK;
}
