#include "formats/pytorch/sharded.h"

#include "formats/import/builder.h"
#include "formats/pytorch/tensors.h"

#define PACKAGE "torch.distributed"
#define MOST_MESH_AXES 16

/* Positions of the arguments of _rebuild_wrapper_subclass, and of a dense tensor's size. */
enum { ARG_DTYPE = 1, ARG_SIZE = 2 };

typedef struct {
    tsr_checkpoint *checkpoint;
    const char *name;
    tsr_torch_whole whole;
    tsr_piece *pieces;
    size_t count;
} local_part;

/* What a rank holds of one axis: `runs` ranges of `size` indices, `step` apart. */
typedef struct {
    uint64_t start, size, runs, step;
} axis_share;

static const char *class_of(tsr_py value) {
    tsr_py_node inner;
    return tsr_torch_unwrap_subclass(value, &inner) ? tsr_py_global(tsr_py_arg(value, 1)) : tsr_py_callee(value);
}

static bool is_a(tsr_py value, const char *name) {
    return tsr_py_is_class(class_of(value), PACKAGE, name);
}

bool tsr_torch_is_sharded(tsr_py value) {
    return is_a(value, "DTensor") || is_a(value, "ShardedTensor");
}

static tsr_status cannot_place(const local_part *part, const char *reason) {
    return TSR_FAIL(part->checkpoint->err, TSR_ERR_UNSUPPORTED, "%s", reason);
}

static tsr_status add_box(local_part *part, tsr_py tensor, const uint64_t *offset, const uint64_t *shape) {
    for (uint32_t axis = 0; axis < part->whole.rank; axis++)
        if (shape[axis] == 0)
            return TSR_OK;
    return tsr_torch_read_piece(part->checkpoint, tensor, part->name, &part->whole, offset, shape,
                                &part->pieces[part->count++]);
}

/* ---- ShardedTensor ------------------------------------------------------------------------------------------- */

static bool read_box_side(const local_part *part, tsr_py shard, const char *side, uint64_t *out) {
    uint32_t rank = 0;
    tsr_py numbers = tsr_py_attribute(tsr_py_attribute(shard, "metadata"), side);
    return tsr_py_naturals(numbers, out, TSR_MAX_RANK, &rank) && rank == part->whole.rank;
}

static tsr_status read_shards(local_part *part, tsr_py shards) {
    for (size_t i = 0; i < tsr_py_length(shards); i++) {
        tsr_py shard = tsr_py_item(shards, i);
        uint64_t offset[TSR_MAX_RANK], shape[TSR_MAX_RANK];
        if (!read_box_side(part, shard, "shard_offsets", offset) || !read_box_side(part, shard, "shard_sizes", shape))
            return cannot_place(part, "a shard does not say where it lies");
        TSR_TRY(add_box(part, tsr_py_attribute(shard, "tensor"), offset, shape));
    }
    return TSR_OK;
}

/* ---- DTensor ------------------------------------------------------------------------------------------------- */

/* Of a number, or of a tuple of them; 0 for anything else. */
static uint64_t product(tsr_py sizes) {
    uint64_t factors[MOST_MESH_AXES], result = 1;
    uint32_t count = 0;
    if (!tsr_py_naturals(sizes, factors, MOST_MESH_AXES, &count))
        return sizes.kind == TSR_PY_INT && sizes.integer > 0 ? sizes.integer : 0;
    while (count > 0)
        if (__builtin_mul_overflow(result, factors[--count], &result))
            return 0;
    return result;
}

/* The number of ranks along an axis of a DeviceMesh, or 0. Older ones hold a tensor of ranks, and newer a layout. */
static uint64_t mesh_size(tsr_py mesh, size_t axis) {
    tsr_py ranks = tsr_py_attribute(mesh, "mesh"), layout = tsr_py_attribute(mesh, "_layout");
    tsr_py axes = tsr_py_attribute(layout, "axes");
    if (tsr_torch_is_tensor(ranks))
        return product(tsr_py_item(tsr_py_arg(ranks, ARG_SIZE), axis));
    return product(axes.kind != TSR_PY_NONE ? tsr_py_attribute(tsr_py_item(axes, axis), "shape")
                                            : tsr_py_item(tsr_py_attribute(layout, "shape"), axis));
}

/* Takes chunk number `index` of `chunks`, as torch.chunk cuts them. Returns false if that is no regular set of runs. */
static bool take_chunk(axis_share *share, uint64_t index, uint64_t chunks) {
    if (share->runs > 1) {
        if (share->runs % chunks != 0)
            return false;
        share->runs /= chunks;
        share->start += index * share->runs * share->step;
        return true;
    }
    uint64_t full = share->size / chunks + (share->size % chunks != 0), skipped = tsr_min(index * full, share->size);
    share->start += skipped;
    share->size = tsr_min(full, share->size - skipped);
    return true;
}

/* _StridedShard, which FSDP puts before a tensor-parallel Shard, takes its chunk of each of `factor` chunks. */
static bool take_strided_chunk(axis_share *share, uint64_t index, uint64_t chunks, uint64_t factor) {
    if (share->runs > 1 || factor == 0 || share->size % factor != 0 || share->size / factor % chunks != 0)
        return false;
    share->step = share->size /= factor;
    (void)take_chunk(share, index, chunks);
    share->runs = factor;
    return true;
}

static tsr_status apply_placement(const local_part *part, tsr_py placement, uint64_t index, uint64_t chunks,
                                  axis_share *shares) {
    if (is_a(placement, "Replicate") || chunks == 1)
        return TSR_OK;
    bool strided = is_a(placement, "_StridedShard");
    if (!strided && !is_a(placement, "Shard"))
        return cannot_place(part, "it is placed as a partial result, or in a way that is not known");
    tsr_py dim = tsr_py_attribute(placement, "dim");
    int64_t rank = part->whole.rank;
    if (dim.kind != TSR_PY_INT || dim.integer < -rank || dim.integer >= rank)
        return cannot_place(part, "it is sharded along an axis that it lacks");
    axis_share *share = &shares[dim.integer < 0 ? dim.integer + rank : dim.integer];
    bool regular = strided
                       ? take_strided_chunk(share, index, chunks, product(tsr_py_attribute(placement, "split_factor")))
                       : take_chunk(share, index, chunks);
    return regular ? TSR_OK : cannot_place(part, "its strided shards are uneven");
}

/* A spec may have the mesh's axes cut an axis of the tensor in another order than their own. */
static bool is_in_mesh_order(tsr_py shard_order) {
    for (size_t i = 0; i < tsr_min(tsr_py_length(shard_order), TSR_MAX_RANK); i++) {
        uint64_t axes[MOST_MESH_AXES];
        uint32_t count = 0;
        if (!tsr_py_naturals(tsr_py_arg(tsr_py_item(shard_order, i), 1), axes, MOST_MESH_AXES, &count))
            return false;
        for (uint32_t j = 1; j < count; j++)
            if (axes[j] < axes[j - 1])
                return false;
    }
    return true;
}

static tsr_status read_local_tensor(local_part *part, tsr_py dtensor) {
    tsr_py spec = tsr_py_attribute(dtensor, "_spec"), mesh = tsr_py_attribute(spec, "mesh");
    tsr_py placements = tsr_py_attribute(spec, "placements"), place = tsr_py_attribute(mesh, "_coordinate_on_dim");
    if (place.kind == TSR_PY_NONE && mesh_size(mesh, 0) > 0) /* This rank is not in the mesh. */
        return TSR_OK;
    uint64_t coordinate[MOST_MESH_AXES], offset[TSR_MAX_RANK], shape[TSR_MAX_RANK];
    uint32_t mesh_rank = 0;
    if (!tsr_py_naturals(place, coordinate, MOST_MESH_AXES, &mesh_rank) || mesh_rank != tsr_py_length(placements))
        return cannot_place(part, "its mesh does not say which rank this is");
    if (!is_in_mesh_order(tsr_py_attribute(spec, "shard_order")))
        return cannot_place(part, "it is sharded in another order than its mesh's");

    axis_share shares[TSR_MAX_RANK];
    for (uint32_t axis = 0; axis < part->whole.rank; axis++)
        shares[axis] = (axis_share){.size = part->whole.shape[axis], .runs = 1};
    for (uint32_t axis = 0; axis < mesh_rank; axis++) {
        uint64_t chunks = mesh_size(mesh, axis);
        if (coordinate[axis] >= chunks)
            return cannot_place(part, "its mesh does not say how many ranks there are");
        TSR_TRY(apply_placement(part, tsr_py_item(placements, axis), coordinate[axis], chunks, shares));
    }
    for (uint32_t axis = 0; axis < part->whole.rank; axis++) {
        if (shares[axis].runs > 1)
            return cannot_place(part, "its ranks hold interleaved parts");
        offset[axis] = shares[axis].start;
        shape[axis] = shares[axis].size;
    }
    return add_box(part, tsr_py_attribute(dtensor, "_local_tensor"), offset, shape);
}

/* ---- Either -------------------------------------------------------------------------------------------------- */

static tsr_status read_part(local_part *part, tsr_py value) {
    tsr_py_node inner;
    const tsr_py wrapper = {.kind = TSR_PY_CALL, .node = &inner};
    if (!tsr_torch_unwrap_subclass(value, &inner) ||
        !tsr_torch_read_whole(tsr_py_arg(wrapper, ARG_DTYPE), tsr_py_arg(wrapper, ARG_SIZE), &part->whole))
        return cannot_place(part, "its dtype or shape is not known");
    tsr_py shards = is_a(value, "ShardedTensor") ? tsr_py_item(inner.state, 0) : (tsr_py){.kind = TSR_PY_NONE};
    part->pieces = tsr_source_alloc(part->checkpoint->source, tsr_max(tsr_py_length(shards), 1) * sizeof(tsr_piece));
    if (!part->pieces)
        return tsr_out_of_memory(part->checkpoint->err);
    return is_a(value, "DTensor") ? read_local_tensor(part, wrapper) : read_shards(part, shards);
}

tsr_status tsr_torch_add_sharded(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added) {
    local_part part = {.checkpoint = checkpoint, .name = name->data};
    tsr_status status = read_part(&part, value);
    *added = status == TSR_OK;
    if (status == TSR_ERR_UNSUPPORTED)
        return tsr_source_unsupported(checkpoint->source, name->data, name->size, checkpoint->err,
                                      "it is one rank's part of a %s, and %s; save the full tensor instead",
                                      strrchr(class_of(value), '.') + 1, checkpoint->err->message);
    TSR_TRY(status);
    uint64_t shape[TSR_MAX_RANK];
    tsr_entry entry = {.name = name->data,
                       .name_size = name->size,
                       .is_partial = true,
                       .pieces = part.pieces,
                       .piece_count = part.count};
    tsr_torch_describe_whole(&part.whole, shape, &entry);
    return tsr_source_add(checkpoint->source, &entry, checkpoint->err);
}
