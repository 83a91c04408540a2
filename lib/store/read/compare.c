/* How tensors and collections differ. */
#include "store/read/stored_view.h"
#include "tensor/tensor.h"

static bool same_memory(const void *a, const void *b, size_t size) {
    return size == 0 || memcmp(a, b, size) == 0;
}

static bool same_shape(const tsr_tensor *a, const tsr_tensor *b) {
    return a->rank == b->rank && same_memory(a->shape, b->shape, a->rank * sizeof *a->shape);
}

static bool same_shard(const tsr_tensor *a, const tsr_tensor *b) {
    if (!a->shard || !b->shard)
        return !a->shard && !b->shard;
    size_t size = a->rank * sizeof *a->shape;
    return same_memory(a->shard->global_shape, b->shard->global_shape, size) &&
           same_memory(a->shard->offset, b->shard->offset, size);
}

static uint64_t block_length(const tsr_tensor *tensor, uint32_t axis) {
    uint64_t block = tensor->quant->block ? tensor->quant->block[axis] : 0;
    return block == 0 ? tensor->shape[axis] : tsr_min(block, tensor->shape[axis]);
}

static bool same_quant_layout(const tsr_tensor *a, const tsr_tensor *b) {
    if (!a->quant || !b->quant)
        return !a->quant && !b->quant;
    const tsr_quant *x = a->quant, *y = b->quant;
    if (x->scheme != y->scheme || x->scale_dtype != y->scale_dtype || x->count != y->count ||
        (x->scheme == TSR_SCHEME_AFFINE && x->zero_dtype != y->zero_dtype) || (x->count > 1 && a->rank != b->rank))
        return false;
    for (uint32_t i = 0; x->count > 1 && i < a->rank; i++)
        if (block_length(a, i) != block_length(b, i))
            return false;
    return true;
}

static bool same_parameters(const tsr_quant *a, const tsr_quant *b) {
    return same_memory(a->scales, b->scales, a->count * tsr_dtype_describe(a->scale_dtype)->unit_bytes) &&
           (a->scheme != TSR_SCHEME_AFFINE ||
            same_memory(a->zero_points, b->zero_points, a->count * tsr_dtype_describe(a->zero_dtype)->unit_bytes));
}

static tsr_status expect_bytes(void *context, const void *data, size_t size, tsr_error *err) {
    (void)err;
    const uint8_t **expected = context;
    if (!same_memory(*expected, data, size))
        return TSR_ERR_CONFLICT;
    *expected += size;
    return TSR_OK;
}

static tsr_status compare_values(tsr_view *a, tsr_view *b, unsigned *differences, tsr_error *err) {
    if (a->tensor.strides && !b->tensor.strides)
        return compare_values(b, a, differences, err);
    uint8_t *packed = NULL;
    tsr_status status = TSR_OK;
    if (a->tensor.strides) {
        packed = malloc(a->tensor.size + 1);
        status = packed ? tsr_view_copy(a, NULL, 0, packed, a->tensor.size, err) : tsr_out_of_memory(err);
    }
    const uint8_t *expected = packed ? packed : a->tensor.data;
    if (status == TSR_OK)
        status = tsr_view_stream(b, NULL, 0, (tsr_sink){expect_bytes, &expected}, err);
    free(packed);
    if (status == TSR_ERR_CONFLICT)
        *differences |= TSR_DIFF_VALUES;
    return status == TSR_ERR_CONFLICT ? TSR_OK : status;
}

/* Of the `open` questions, TSR_DIFF_VALUES and TSR_DIFF_QUANT, answers each by reading both tensors. */
static tsr_status compare_bytes(tsr_view *a, tsr_view *b, unsigned open, unsigned *differences, tsr_error *err) {
    tsr_view *x = NULL, *y = NULL;
    tsr_status status = tsr_view_slice(a, NULL, 0, &x, err);
    if (status == TSR_OK)
        status = tsr_view_slice(b, NULL, 0, &y, err);
    if (status == TSR_OK && open & TSR_DIFF_QUANT && !same_parameters(x->tensor.quant, y->tensor.quant))
        *differences |= TSR_DIFF_QUANT;
    if (status == TSR_OK && open & TSR_DIFF_VALUES)
        status = compare_values(x, y, differences, err);
    tsr_view_release(x);
    tsr_view_release(y);
    return status;
}

static bool same_part(const tsr_header *a, const tsr_header *b, tsr_role role) {
    const tsr_extent *x = tsr_header_part(a, role), *y = tsr_header_part(b, role);
    return x && y ? tsr_extent_same_checksums(x, y) : !x && !y;
}

static unsigned compare_checksums(const tsr_stored_view *a, const tsr_stored_view *b, unsigned open) {
    tsr_header x, y;
    tsr_stored_header(a, &x);
    tsr_stored_header(b, &y);
    unsigned differences = same_part(&x, &y, TSR_ROLE_META) ? 0 : TSR_DIFF_META;
    if (open & TSR_DIFF_VALUES && !same_part(&x, &y, TSR_ROLE_PAYLOAD))
        differences |= TSR_DIFF_VALUES;
    if (open & TSR_DIFF_QUANT && !(a->scale == b->scale && a->zero_point == b->zero_point &&
                                   same_part(&x, &y, TSR_ROLE_SCALES) && same_part(&x, &y, TSR_ROLE_ZERO_POINTS)))
        differences |= TSR_DIFF_QUANT;
    return differences;
}

tsr_status tsr_view_compare(tsr_view *a, tsr_view *b, unsigned *differences, tsr_error *err) {
    TSR_NEED(a && b && differences, err);
    const tsr_tensor *x = &a->tensor, *y = &b->tensor;
    if (x->whole || y->whole)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tensor '%s': slices cannot be compared", (x->whole ? a : b)->name);
    *differences = (x->dtype == y->dtype ? 0 : TSR_DIFF_DTYPE) |
                   (same_shape(x, y) && same_shard(x, y) ? 0 : TSR_DIFF_SHAPE) |
                   (same_quant_layout(x, y) ? 0 : TSR_DIFF_QUANT);
    unsigned open = (x->dtype == y->dtype && same_shape(x, y) ? TSR_DIFF_VALUES : 0) |
                    (x->quant && !(*differences & TSR_DIFF_QUANT) ? TSR_DIFF_QUANT : 0);
    const tsr_stored_view *stored_a = tsr_stored(a), *stored_b = tsr_stored(b);
    if (!stored_a || !stored_b)
        return open ? compare_bytes(a, b, open, differences, err) : TSR_OK;
    *differences |= compare_checksums(stored_a, stored_b, open);
    return TSR_OK;
}

typedef struct {
    tsr_iter *iter;
    tsr_view *view;
} diff_side;

static tsr_status advance(diff_side *side, tsr_error *err) {
    tsr_view_release(side->view);
    return tsr_iter_next(side->iter, &side->view, err);
}

static tsr_status walk_both(diff_side *before, diff_side *after, tsr_diff_visitor visit, void *context,
                            tsr_error *err) {
    for (int order = 0;;) {
        if (order <= 0)
            TSR_TRY(advance(before, err));
        if (order >= 0)
            TSR_TRY(advance(after, err));
        if (!before->view && !after->view)
            return TSR_OK;
        order = !before->view ? 1 : !after->view ? -1 : strcmp(before->view->name, after->view->name);
        unsigned differences = order < 0 ? TSR_DIFF_REMOVED : TSR_DIFF_ADDED;
        if (order == 0)
            TSR_TRY(tsr_view_compare(before->view, after->view, &differences, err));
        if (differences && !visit(context, (order < 0 ? before : after)->view->name, differences))
            return TSR_OK;
    }
}

typedef tsr_status (*iter_opener)(tsr_snapshot *snap, const char *prefix, tsr_iter **out, tsr_error *err);

static tsr_status diff(tsr_snapshot *before, tsr_snapshot *after, iter_opener open_iter, tsr_diff_visitor visit,
                       void *context, tsr_error *err) {
    diff_side sides[2] = {{0}};
    tsr_status status = open_iter(before, NULL, &sides[0].iter, err);
    if (status == TSR_OK)
        status = open_iter(after, NULL, &sides[1].iter, err);
    if (status == TSR_OK)
        status = walk_both(&sides[0], &sides[1], visit, context, err);
    for (size_t i = 0; i < TSR_COUNT_OF(sides); i++) {
        tsr_view_release(sides[i].view);
        tsr_iter_close(sides[i].iter);
    }
    return status;
}

tsr_status tsr_snapshot_diff(tsr_snapshot *before, tsr_snapshot *after, tsr_diff_visitor visit, void *context,
                             tsr_error *err) {
    TSR_NEED(before && after && visit, err);
    return diff(before, after, tsr_iter_open, visit, context, err);
}

tsr_status tsr_snapshot_diff_files(tsr_snapshot *before, tsr_snapshot *after, tsr_diff_visitor visit, void *context,
                                   tsr_error *err) {
    TSR_NEED(before && after && visit, err);
    return diff(before, after, tsr_iter_open_files, visit, context, err);
}
