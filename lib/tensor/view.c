/* Views of a caller's memory, slices of any view, and copies out of them. */
#include "tensor/view.h"
#include "tensor/gather.h"
#include "tensor/layout.h"
#include "tensor/rows.h"
#include "tensor/tensor.h"

/* What an empty tensor points to, since NULL would mark a header. */
static const _Alignas(TSR_ALIGNMENT) uint8_t no_values[1];

tsr_view *tsr_view_retain(tsr_view *view) {
    if (view)
        atomic_fetch_add_explicit(&view->references, 1, memory_order_relaxed);
    return view;
}

void tsr_view_release(tsr_view *view) {
    if (view && atomic_fetch_sub_explicit(&view->references, 1, memory_order_acq_rel) == 1)
        view->class->destroy(view);
}

const char *tsr_view_name(const tsr_view *view) {
    return view->name;
}

const tsr_tensor *tsr_view_tensor(const tsr_view *view) {
    return &view->tensor;
}

/* Copies an array, unless NULL, to the free space that follows a view. */
static const void *keep(uint8_t **space, const void *array, size_t size) {
    if (!array)
        return NULL;
    const void *copy = memcpy(*space, array, size);
    *space += size;
    return copy;
}

static tsr_status only_a_header(const tsr_view *view, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tensor '%s': the view holds only a header", view->name);
}

/* ---- Wrapped memory ---- */

typedef struct {
    tsr_view view;
    void (*release)(void *context);
    void *context;
    tsr_quant quant;
    tsr_shard shard;
    uint64_t space[]; /* The shape, the strides, the block and the shard's two arrays, then the name. */
} wrapped_view;

static void destroy_wrapped(tsr_view *view) {
    wrapped_view *wrapped = (wrapped_view *)view;
    if (wrapped->release)
        wrapped->release(wrapped->context);
    free(wrapped);
}

static const tsr_view_class wrapped_class = {.destroy = destroy_wrapped};

static tsr_status check_for_wrapping(const tsr_tensor *given, const char *name, tsr_checked_tensor *out,
                                     tsr_error *err) {
    TSR_TRY(TSR_READ_SIZED(tsr_tensor, &out->tensor, given, err));
    bool header_only = !out->tensor.data;
    TSR_TRY(tsr_tensor_check_layout(given, name, header_only, out, err));
    if (out->tensor.quant) {
        if (header_only && !out->quant.scales && out->quant.count > 0)
            return TSR_OK;
        TSR_TRY(tsr_quant_check_values(&out->quant, name, err));
    }
    if (header_only && out->tensor.size == 0)
        out->tensor.data = no_values;
    return TSR_OK;
}

tsr_status tsr_view_wrap(const tsr_tensor *tensor, const char *name, void (*release)(void *context), void *context,
                         tsr_view **out, tsr_error *err) {
    if (!out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_wrap needs an output");
    *out = NULL;
    name = name ? name : "";
    tsr_checked_tensor checked;
    TSR_TRY(check_for_wrapping(tensor, name, &checked, err));

    const tsr_tensor *given = &checked.tensor;
    size_t array_size = given->rank * sizeof(uint64_t), name_size = strlen(name) + 1;
    wrapped_view *wrapped = malloc(sizeof *wrapped + 5 * array_size + name_size);
    if (!wrapped)
        return tsr_out_of_memory(err);
    *wrapped =
        (wrapped_view){.view = {.tensor = *given, .class = &wrapped_class}, .release = release, .context = context};
    atomic_init(&wrapped->view.references, 1);

    uint8_t *space = (uint8_t *)wrapped->space;
    tsr_tensor *kept = &wrapped->view.tensor;
    kept->shape = given->rank > 0 ? keep(&space, given->shape, array_size) : wrapped->space;
    kept->strides = keep(&space, given->strides, array_size);
    if (given->quant) {
        wrapped->quant = checked.quant;
        wrapped->quant.block = keep(&space, checked.quant.block, array_size);
        kept->quant = &wrapped->quant;
    }
    if (given->shard) {
        wrapped->shard.global_shape = keep(&space, given->shard->global_shape, array_size);
        wrapped->shard.offset = keep(&space, given->shard->offset, array_size);
        kept->shard = &wrapped->shard;
    }
    wrapped->view.name = keep(&space, name, name_size);
    *out = &wrapped->view;
    return TSR_OK;
}

/* ---- Slices ---- */

typedef struct {
    tsr_view view;
    tsr_quant quant;
    uint64_t space[]; /* The axes, the shape and the strides. */
} slice_view;

static void destroy_slice(tsr_view *view) {
    tsr_view_release(view->root);
    free(view);
}

static const tsr_view_class slice_class = {.destroy = destroy_slice};

static tsr_status load(const tsr_view *view, tsr_selection *selection, bool all_scales, tsr_error *err) {
    const tsr_view *root = tsr_view_root(view);
    if (!root->class->load)
        return selection->whole.data ? TSR_OK : only_a_header(view, err);
    TSR_TRY(root->class->load(root, selection, all_scales, err));
    if (!selection->whole.data && tsr_selection_count(selection) == 0)
        selection->whole.data = no_values;
    return TSR_OK;
}

tsr_status tsr_view_resolve(const tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                            tsr_error *err) {
    if (!view || (count > 0 && !ranges))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the %s NULL", view ? "ranges are" : "view is");
    return tsr_select(&tsr_view_root(view)->tensor, &view->tensor, view->name, ranges, count, out, err);
}

tsr_status tsr_view_select(const tsr_view *view, const tsr_range *ranges, size_t count, tsr_selection *out,
                           tsr_error *err) {
    TSR_TRY(tsr_view_resolve(view, ranges, count, out, err));
    return load(view, out, false, err);
}

tsr_status tsr_view_load(const tsr_view *view, tsr_selection *selection, tsr_error *err) {
    return load(view, selection, false, err);
}

static bool selects_everything(const tsr_selection *selection) {
    for (uint32_t i = 0; i < selection->whole.rank; i++) {
        const tsr_axis *axis = &selection->axes[i];
        if (axis->dropped || axis->step != 1 || axis->count != selection->whole.shape[i])
            return false;
    }
    return true;
}

static tsr_status splits_a_unit(const tsr_view *view, tsr_status status, tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(view->tensor.dtype);
    if (info->kind == TSR_KIND_BLOCK)
        return TSR_FAIL(err, status,
                        "tensor '%s': the slice splits a %s block of %" PRIu32 " values, so it can only be converted",
                        view->name, info->name, info->unit_values);
    return TSR_FAIL(err, status,
                    "tensor '%s': the slice splits bytes of %s values, so it can be copied but not borrowed",
                    view->name, info->name);
}

tsr_status tsr_view_slice(tsr_view *view, const tsr_range *ranges, size_t count, tsr_view **out, tsr_error *err) {
    if (!out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_slice needs an output");
    *out = NULL;
    tsr_selection selection;
    tsr_placement place;
    TSR_TRY(tsr_view_resolve(view, ranges, count, &selection, err));
    bool partial = !selects_everything(&selection);
    if (partial && !tsr_selection_place(&selection, &place))
        return splits_a_unit(view, TSR_ERR_NEEDS_COPY, err);
    TSR_TRY(load(view, &selection, true, err));

    size_t axes_size = partial ? selection.whole.rank * sizeof(tsr_axis) : 0;
    size_t array_size = partial ? place.rank * sizeof(uint64_t) : 0;
    slice_view *slice = malloc(sizeof *slice + axes_size + 2 * array_size);
    if (!slice)
        return tsr_out_of_memory(err);
    tsr_view *root = tsr_view_retain(view->root ? view->root : view);
    slice->view = (tsr_view){.tensor = selection.whole, .name = root->name, .class = &slice_class, .root = root};
    atomic_init(&slice->view.references, 1);

    tsr_tensor *tensor = &slice->view.tensor;
    if (partial) {
        uint8_t *space = (uint8_t *)slice->space;
        *tensor = tsr_placed_tensor(&selection, &place);
        tensor->whole = &root->tensor;
        tensor->axes = keep(&space, selection.axes, axes_size);
        tensor->shape = keep(&space, tensor->shape, array_size);
        tensor->strides = keep(&space, tensor->strides, array_size);
    }
    if (selection.whole.quant) {
        slice->quant = selection.quant;
        tensor->quant = &slice->quant;
    }
    *out = &slice->view;
    return TSR_OK;
}

tsr_status tsr_view_reroot(const tsr_view *slice, tsr_view *root, tsr_view **out, tsr_error *err) {
    const tsr_tensor *from = &slice->tensor;
    size_t axes_size = root->tensor.rank * sizeof(tsr_axis), array_size = from->rank * sizeof(uint64_t);
    slice_view *copy = malloc(sizeof *copy + axes_size + 2 * array_size);
    if (!copy)
        return tsr_out_of_memory(err);
    copy->view = (tsr_view){.tensor = *from, .name = root->name, .class = &slice_class, .root = tsr_view_retain(root)};
    atomic_init(&copy->view.references, 1);
    uint8_t *space = (uint8_t *)copy->space;
    tsr_tensor *tensor = &copy->view.tensor;
    tensor->whole = &root->tensor;
    tensor->axes = keep(&space, from->axes, axes_size);
    tensor->shape = keep(&space, from->shape, array_size);
    tensor->strides = keep(&space, from->strides, array_size);
    if (from->quant) {
        copy->quant = *root->tensor.quant; /* Its block, and a lone scale, lie in the root. */
        if (copy->quant.count != 1) {
            copy->quant.scales = from->quant->scales;
            copy->quant.zero_points = from->quant->zero_points;
        }
        tensor->quant = &copy->quant;
    }
    *out = &copy->view;
    return TSR_OK;
}

tsr_status tsr_view_slice_shape(const tsr_view *view, const tsr_range *ranges, size_t count, uint32_t *rank,
                                uint64_t *shape, tsr_error *err) {
    tsr_selection selection;
    TSR_TRY(tsr_view_resolve(view, ranges, count, &selection, err));
    if (!rank || (!shape && view->tensor.rank > 0))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_slice_shape needs outputs for the rank and the shape");
    *rank = tsr_selection_shape(&selection, shape);
    return TSR_OK;
}

/* ---- Copies ---- */

/* A slice about to be copied. */
typedef struct {
    tsr_selection selection;
    tsr_placement place;
    bool whole_bytes; /* Or else its bits must be repacked. */
} copy_plan;

static tsr_status plan_copy(const tsr_view *view, const tsr_range *ranges, size_t count, copy_plan *plan,
                            tsr_error *err) {
    TSR_TRY(tsr_view_resolve(view, ranges, count, &plan->selection, err));
    plan->whole_bytes = tsr_selection_place(&plan->selection, &plan->place);
    if (!plan->whole_bytes && tsr_dtype_describe(view->tensor.dtype)->kind == TSR_KIND_BLOCK)
        return splits_a_unit(view, TSR_ERR_UNSUPPORTED, err);
    return TSR_OK;
}

static tsr_status check_room(const tsr_view *view, uint64_t size, const void *out, size_t capacity, tsr_error *err) {
    if (capacity < size)
        return TSR_FAIL(err, TSR_ERR_BUFFER, "tensor '%s': the copy needs %" PRIu64 " bytes, but the output has %zu",
                        view->name, size, capacity);
    return out || size == 0 ? TSR_OK : TSR_FAIL(err, TSR_ERR_ARGUMENT, "the copy needs an output");
}

tsr_status tsr_view_copy(tsr_view *view, const tsr_range *ranges, size_t count, void *out, size_t capacity,
                         tsr_error *err) {
    copy_plan plan;
    TSR_TRY(plan_copy(view, ranges, count, &plan, err));
    TSR_TRY(check_room(view, plan.place.size, out, capacity, err));
    if (plan.place.size == 0)
        return TSR_OK;
    TSR_TRY(load(view, &plan.selection, false, err));
    if (plan.whole_bytes) {
        tsr_tensor tensor = tsr_placed_tensor(&plan.selection, &plan.place);
        tsr_layout layout;
        tsr_layout_of(&tensor, &layout);
        tsr_layout_gather(&layout, out);
    } else {
        tsr_bits_gather(&plan.selection, out);
    }
    return TSR_OK;
}

tsr_status tsr_view_stream(tsr_view *view, const tsr_range *ranges, size_t count, tsr_sink sink, tsr_error *err) {
    if (!sink.write)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_stream needs a sink");
    copy_plan plan;
    TSR_TRY(plan_copy(view, ranges, count, &plan, err));
    TSR_TRY(load(view, &plan.selection, false, err));
    if (!plan.whole_bytes)
        return tsr_bits_stream(&plan.selection, sink, err);
    tsr_tensor tensor = tsr_placed_tensor(&plan.selection, &plan.place);
    return tsr_tensor_stream(&tensor, sink, err);
}

static tsr_status take_rows(const tsr_view *view, tsr_selection *selection, void *out, size_t capacity,
                            tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(view->tensor.dtype);
    if (info->kind == TSR_KIND_BLOCK && !tsr_rows_are_whole_units(selection))
        return splits_a_unit(view, TSR_ERR_UNSUPPORTED, err);
    uint64_t shape[] = {selection->picks.count, tsr_row_values(selection)}, size = 0;
    TSR_TRY(tsr_payload_size(info->dtype, TSR_COUNT_OF(shape), shape, &size, err));
    TSR_TRY(check_room(view, size, out, capacity, err));
    if (size == 0)
        return TSR_OK;
    TSR_TRY(load(view, selection, false, err));
    return tsr_rows_gather(selection, out, err);
}

tsr_status tsr_view_take(tsr_view *view, const tsr_range *ranges, size_t count, const int64_t *rows, size_t row_count,
                         void *out, size_t capacity, tsr_error *err) {
    tsr_selection selection;
    TSR_TRY(tsr_view_resolve(view, ranges, count, &selection, err));
    tsr_status status = tsr_select_rows(&selection, view->name, rows, row_count, err);
    if (status == TSR_OK)
        status = take_rows(view, &selection, out, capacity, err);
    free(selection.picks.indices);
    return status;
}

/* ---- Typed access ---- */

static size_t alignment_of(const tsr_dtype_info *info) {
    if (info->unit_values > 1)
        return 1;
    return info->kind == TSR_KIND_COMPLEX ? info->unit_bytes / 2 : info->unit_bytes;
}

tsr_status tsr_view_data(const tsr_view *view, tsr_dtype dtype, const void **out, tsr_error *err) {
    if (out)
        *out = NULL;
    if (!view || !out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_view_data needs a view and an output");
    const tsr_tensor *tensor = &view->tensor;
    if (tensor->dtype != dtype)
        return TSR_FAIL(err, TSR_ERR_DTYPE, "tensor '%s': expected %s, found %s", view->name, tsr_dtype_name(dtype),
                        tsr_dtype_name(tensor->dtype));
    if (!tensor->data)
        return only_a_header(view, err);
    if (tensor->strides || (uintptr_t)tensor->data % alignment_of(tsr_dtype_describe(dtype)) != 0)
        return TSR_FAIL(err, TSR_ERR_NEEDS_COPY, "tensor '%s': the values are %s, so they must be copied", view->name,
                        tensor->strides ? "strided" : "misaligned");
    *out = tensor->data;
    return TSR_OK;
}
