#include "formats/pytorch/tensors.h"

#include "formats/import/builder.h"
#include "formats/pytorch/storages.h"
#include "tensor/shape_text.h"

#define GATHER_LIMIT (64 * TSR_MIB)
#define REBUILD "torch._utils._rebuild_"

/* Positions of the arguments. All the calls begin with the same four. */
enum { ARG_STORAGE, ARG_OFFSET, ARG_SIZE, ARG_STRIDE, ARG_QUANTIZER, ARG_V2_FLAGS = 6, ARG_V3_DTYPE = 6, ARG_V3_FLAGS };

typedef struct {
    const char *unsupported; /* Why the tensor has no form here, or NULL. */
    tsr_storage *storage;
    tsr_dtype dtype;
    uint32_t rank;
    uint64_t shape[TSR_MAX_RANK];
    int64_t strides[TSR_MAX_RANK]; /* In bytes, as are the next three. */
    uint64_t offset;
    uint64_t extent; /* From the first value to the end of the furthest. */
    uint64_t size;   /* When packed. */
    bool packed;
    unsigned adjust;
} storage_view;

/* The tensor being read, for messages. */
typedef struct {
    tsr_checkpoint *checkpoint;
    const char *name;
    uint64_t offset;
} place;

static tsr_status malformed(const place *at, const char *complaint) {
    return TSR_FAIL(at->checkpoint->err, TSR_ERR_FORMAT, "tensor '%s' at byte %" PRIu64 " of the pickle %s", at->name,
                    at->offset, complaint);
}

static bool rebuilds(tsr_py value, const char *what) {
    const char *callee = tsr_py_callee(value);
    return strncmp(callee, REBUILD, strlen(REBUILD)) == 0 && strcmp(callee + strlen(REBUILD), what) == 0;
}

bool tsr_torch_is_tensor(tsr_py value) {
    if (value.kind == TSR_PY_PERSISTENT)
        return tsr_py_equals(tsr_py_item(value.node->args, 0), "storage");
    return rebuilds(value, "tensor_v2") || rebuilds(value, "tensor_v3") || rebuilds(value, "tensor") ||
           rebuilds(value, "qtensor") || rebuilds(value, "meta_tensor_no_storage");
}

bool tsr_torch_unwrap_subclass(tsr_py value, tsr_py_node *inner) {
    const char *callee = tsr_py_callee(value);
    if ((strcmp(callee, "torch._tensor._rebuild_from_type_v2") != 0 &&
         strcmp(callee, "torch._tensor._rebuild_from_type") != 0) ||
        tsr_py_arg(value, 2).kind != TSR_PY_TUPLE)
        return false;
    *inner = (tsr_py_node){.callee = tsr_py_arg(value, 0),
                           .args = tsr_py_arg(value, 2),
                           .state = tsr_py_arg(value, 3),
                           .offset = value.node->offset};
    return true;
}

/* ---- Views --------------------------------------------------------------------------------------------------- */

/* PyTorch conjugates and negates lazily, and saves the flags with the untouched bytes. */
static unsigned read_flags(tsr_py flags) {
    unsigned adjust = 0;
    for (size_t i = 0; i < tsr_min(tsr_py_length(flags), 16); i += 2) {
        tsr_py key = tsr_py_item(flags, i), set = tsr_py_item(flags, i + 1);
        if (set.kind == TSR_PY_BOOL && set.integer)
            adjust |= tsr_py_equals(key, "conj")  ? TSR_ADJUST_CONJUGATE
                      : tsr_py_equals(key, "neg") ? TSR_ADJUST_NEGATE
                                                  : 0;
    }
    return adjust;
}

/* Turns strides in elements into bytes, and finds how far they reach. Returns false on overflow. */
static bool measure(storage_view *view, const uint64_t *strides, uint64_t element_size) {
    uint64_t packed_stride = 1;
    view->extent = element_size;
    view->packed = true;
    for (uint32_t axis = view->rank; axis-- > 0; packed_stride *= view->shape[axis]) {
        uint64_t reach = 0;
        if (view->shape[axis] == 1)
            continue;
        view->packed &= strides[axis] == packed_stride;
        if (__builtin_mul_overflow(strides[axis], element_size, &view->strides[axis]) ||
            __builtin_mul_overflow(view->strides[axis], view->shape[axis] - 1, &reach) ||
            __builtin_add_overflow(view->extent, reach, &view->extent))
            return false;
    }
    return true;
}

static tsr_status lay_out(const place *at, const tsr_storage_id *id, uint64_t first, const uint64_t *strides,
                          storage_view *view) {
    const tsr_dtype_info *type = tsr_dtype_describe(view->dtype);
    bool empty = false;
    for (uint32_t axis = 0; axis < view->rank; axis++)
        empty |= view->shape[axis] == 0;
    if (!empty &&
        (!measure(view, strides, type->unit_bytes) || __builtin_mul_overflow(first, type->unit_bytes, &view->offset) ||
         __builtin_add_overflow(view->offset, id->view_offset, &view->offset)))
        return malformed(at, "has an offset or strides that overflow");
    view->packed |= empty;

    if (view->dtype == TSR_DTYPE_F4_E2M1) { /* PyTorch's shape counts pairs of these values. */
        if (view->rank == 0)
            view->shape[view->rank++] = 1;
        view->shape[view->rank - 1] *= 2;
    } else if (type->unit_values > 1 && !view->packed) {
        view->unsupported = "it is a strided view of values narrower than a byte";
        return TSR_OK;
    }
    if (tsr_payload_size(view->dtype, view->rank, view->shape, &view->size, NULL) != TSR_OK)
        return malformed(at, "has a size that overflows");
    if (view->packed)
        view->extent = view->size;

    uint64_t available = view->storage->id.size;
    if (view->offset > available || view->extent > available - view->offset)
        return TSR_FAIL(at->checkpoint->err, TSR_ERR_FORMAT,
                        "tensor '%s' needs %" PRIu64 " bytes from byte %" PRIu64
                        " of storage '%.*s', which has %" PRIu64,
                        at->name, view->extent, view->offset, TSR_SHOW_TEXT(id->key), available);
    return TSR_OK;
}

static tsr_status read_view(const place *at, tsr_py value, storage_view *view) {
    *view = (storage_view){.adjust = at->checkpoint->big_endian ? TSR_ADJUST_SWAP : 0};
    bool bare = value.kind == TSR_PY_PERSISTENT;
    tsr_storage_id id;
    if (!tsr_storage_resolve(at->checkpoint, bare ? value : tsr_py_arg(value, ARG_STORAGE), &id, &view->storage))
        return malformed(at, "has no storage");
    view->dtype = id.dtype;
    uint64_t strides[TSR_MAX_RANK] = {1};
    if (bare) {
        view->shape[view->rank++] = id.view_count;
        return lay_out(at, &id, 0, strides, view);
    }

    if (rebuilds(value, "tensor_v3") && !tsr_torch_dtype(tsr_py_arg(value, ARG_V3_DTYPE), &view->dtype))
        view->unsupported = "its dtype is unknown";
    if (tsr_py_length(tsr_py_arg(value, ARG_SIZE)) > TSR_MAX_RANK)
        view->unsupported = "its rank is over 32";
    if (view->unsupported)
        return TSR_OK;
    if (!rebuilds(value, "qtensor"))
        view->adjust |= read_flags(tsr_py_arg(value, rebuilds(value, "tensor_v3") ? ARG_V3_FLAGS : ARG_V2_FLAGS));

    tsr_py first = tsr_py_arg(value, ARG_OFFSET);
    uint32_t stride_count = 0;
    if (first.kind != TSR_PY_INT || first.integer < 0 ||
        !tsr_py_naturals(tsr_py_arg(value, ARG_SIZE), view->shape, TSR_MAX_RANK, &view->rank) ||
        !tsr_py_naturals(tsr_py_arg(value, ARG_STRIDE), strides, TSR_MAX_RANK, &stride_count) ||
        stride_count != view->rank)
        return malformed(at, "needs an offset, sizes and as many strides, none negative");
    if (view->rank == 0 && id.size == 0 && rebuilds(value, "tensor")) /* Before 0.4, no sizes meant no values. */
        view->rank = 1;
    return lay_out(at, &id, first.integer, strides, view);
}

/* The first value of a view, checked and in memory. */
static tsr_status load_view(const storage_view *view, const uint8_t **out, tsr_error *err) {
    tsr_zip_member *member = view->storage->member;
    if (member)
        TSR_TRY(tsr_zip_load(member, err));
    *out = (member ? member->data : view->storage->data) + view->offset;
    return TSR_OK;
}

static tsr_status attach_view(const storage_view *view, tsr_entry *entry, tsr_error *err) {
    tsr_zip_member *member = view->storage->member;
    if (!member) {
        entry->data = view->storage->data + view->offset;
        entry->size = view->extent;
        return TSR_OK;
    }
    /* Each of many small views would otherwise inflate the whole storage again. */
    if (!member->data && tsr_min(view->size, view->extent) < member->size / 2)
        TSR_TRY(tsr_zip_load(member, err));
    return tsr_zip_attach(member, view->offset, view->extent, entry, err);
}

/* ---- Quantization -------------------------------------------------------------------------------------------- */

static tsr_status allocate_parameters(const place *at, uint64_t count, size_t item_size, uint8_t **out) {
    tsr_checkpoint *checkpoint = at->checkpoint;
    if (count > (GATHER_LIMIT - checkpoint->gathered) / item_size)
        return TSR_FAIL(checkpoint->err, TSR_ERR_LIMIT,
                        "tensor '%s' takes quantization parameters past %zu bytes; save the tensors in several files",
                        at->name, GATHER_LIMIT);
    checkpoint->gathered += count * item_size;
    *out = tsr_source_alloc(checkpoint->source, tsr_max(count * item_size, 1));
    return *out ? TSR_OK : tsr_out_of_memory(checkpoint->err);
}

/* Python numbers, all of one kind, as f64 or i64. */
static tsr_status copy_numbers(const place *at, const tsr_py *numbers, uint64_t count, tsr_dtype *dtype,
                               const void **out) {
    uint8_t *copy = NULL;
    TSR_TRY(allocate_parameters(at, count, sizeof(int64_t), &copy));
    *dtype = count > 0 && numbers[0].kind == TSR_PY_INT ? TSR_DTYPE_I64 : TSR_DTYPE_F64;
    for (uint64_t i = 0; i < count; i++) {
        if (numbers[i].kind != (*dtype == TSR_DTYPE_I64 ? TSR_PY_INT : TSR_PY_FLOAT))
            return malformed(at, "has a scale or a zero point that is not a number");
        memcpy(copy + i * sizeof(int64_t), &numbers[i].integer, sizeof(int64_t));
    }
    *out = copy;
    return TSR_OK;
}

/* One scale or zero point for each channel: a tensor, or in old files a list. */
static tsr_status read_channels(const place *at, tsr_py value, uint64_t count, tsr_dtype *dtype, const void **out) {
    if (value.kind == TSR_PY_LIST && value.node->count == count)
        return copy_numbers(at, value.node->items, count, dtype, out);
    storage_view view = {0};
    if (tsr_torch_is_tensor(value))
        TSR_TRY(read_view(at, value, &view));
    if (view.unsupported || view.rank != 1 || view.shape[0] != count ||
        tsr_dtype_describe(view.dtype)->unit_values != 1 || (view.adjust & ~TSR_ADJUST_SWAP))
        return malformed(at, "needs one scale and one zero point for each channel");
    const uint8_t *values = NULL;
    TSR_TRY(load_view(&view, &values, at->checkpoint->err));
    *dtype = view.dtype;
    *out = values;
    if (view.packed && !view.adjust)
        return TSR_OK;

    size_t width = tsr_dtype_describe(view.dtype)->unit_bytes;
    uint8_t *copy = NULL;
    TSR_TRY(allocate_parameters(at, count, width, &copy));
    for (uint64_t i = 0; i < count; i++)
        for (size_t byte = 0; byte < width; byte++)
            copy[i * width + byte] = values[i * view.strides[0] + (view.adjust ? width - 1 - byte : byte)];
    *out = copy;
    return TSR_OK;
}

/* (scheme, scale, zero point), or (scheme, scales, zero points, axis). `block` is zeroed, and has the view's rank. */
static tsr_status read_quantizer(const place *at, tsr_py quantizer, const storage_view *view, uint64_t *block,
                                 tsr_quant *quant) {
    const char *scheme = tsr_py_global(tsr_py_item(quantizer, 0));
    tsr_py scales = tsr_py_item(quantizer, 1), zeros = tsr_py_item(quantizer, 2), axis = tsr_py_item(quantizer, 3);
    *quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_AFFINE, .count = 1);
    if (strcmp(scheme, "torch.per_tensor_affine") == 0) {
        TSR_TRY(copy_numbers(at, &scales, 1, &quant->scale_dtype, &quant->scales));
        return copy_numbers(at, &zeros, 1, &quant->zero_dtype, &quant->zero_points);
    }
    if (strcmp(scheme, "torch.per_channel_affine") != 0 &&
        strcmp(scheme, "torch.per_channel_affine_float_qparams") != 0)
        return malformed(at, "has an unknown quantization scheme");
    if (axis.kind != TSR_PY_INT || axis.integer < 0 || axis.integer >= view->rank)
        return malformed(at, "is quantized along an axis that it lacks");
    block[axis.integer] = 1;
    quant->block = block;
    quant->count = view->shape[axis.integer];
    TSR_TRY(read_channels(at, scales, quant->count, &quant->scale_dtype, &quant->scales));
    return read_channels(at, zeros, quant->count, &quant->zero_dtype, &quant->zero_points);
}

/* PyTorch takes any scale, such as the 0 that a channel of zeros gives, and a store does not. */
static tsr_status judge_scales(const storage_view *view, const tsr_quant *quant, bool *usable, tsr_error *err) {
    const tsr_tensor header = TSR_SIZED(tsr_tensor, .dtype = view->dtype, .rank = view->rank, .shape = view->shape,
                                        .size = view->size, .quant = quant);
    tsr_status status = tsr_header_check(&header, "", NULL);
    *usable = status != TSR_ERR_SCALE;
    return status == TSR_ERR_MEMORY ? tsr_out_of_memory(err) : TSR_OK;
}

/* ---- Tensors ------------------------------------------------------------------------------------------------- */

static uint64_t mix(uint64_t hash, const void *data, size_t size) {
    return XXH3_64bits_withSeed(data, size, hash);
}

/* Names are tied if they see one storage in the same way. Quantized ones must be the very same object. */
static uint64_t tie_of(const tsr_checkpoint *checkpoint, const storage_view *view, const tsr_py_node *quantized) {
    const uint64_t facts[] = {(uintptr_t)view->storage, (uintptr_t)quantized, view->offset, view->dtype, view->adjust};
    uint64_t hash =
        mix(tsr_checkpoint_tie(checkpoint, facts, sizeof facts), view->shape, view->rank * sizeof *view->shape);
    return view->size > 0 ? mix(hash, view->strides, view->rank * sizeof *view->strides) : 0;
}

tsr_status tsr_torch_add_tensor(tsr_checkpoint *checkpoint, tsr_py value, const tsr_joined_name *name, bool *added) {
    *added = false;
    if (rebuilds(value, "meta_tensor_no_storage"))
        return tsr_source_unsupported(checkpoint->source, name->data, name->size, checkpoint->err,
                                      "it was on the meta device, and has no values");
    const place at = {checkpoint, name->data, value.node->offset};
    storage_view view;
    TSR_TRY(read_view(&at, value, &view));
    if (view.unsupported)
        return tsr_source_unsupported(checkpoint->source, name->data, name->size, checkpoint->err, "%s",
                                      view.unsupported);

    tsr_entry entry = {.name = name->data,
                       .name_size = name->size,
                       .dtype = view.dtype,
                       .rank = view.rank,
                       .shape = view.shape,
                       .strides = view.packed ? NULL : view.strides,
                       .adjust = view.adjust};
    tsr_quant quant;
    uint64_t block[TSR_MAX_RANK] = {0};
    if (rebuilds(value, "qtensor")) {
        TSR_TRY(read_quantizer(&at, tsr_py_arg(value, ARG_QUANTIZER), &view, block, &quant));
        bool usable;
        TSR_TRY(judge_scales(&view, &quant, &usable, checkpoint->err));
        if (!usable)
            return tsr_source_unsupported(checkpoint->source, name->data, name->size, checkpoint->err,
                                          "it has a scale that is not finite and positive");
        entry.quant = &quant;
    }
    entry.tie = tie_of(checkpoint, &view, entry.quant ? value.node : NULL);
    TSR_TRY(attach_view(&view, &entry, checkpoint->err));
    *added = true;
    return tsr_source_add(checkpoint->source, &entry, checkpoint->err);
}

/* ---- Parts of a larger tensor -------------------------------------------------------------------------------- */

bool tsr_torch_read_whole(tsr_py dtype, tsr_py size, tsr_torch_whole *out) {
    if (!tsr_torch_dtype(dtype, &out->dtype) || !tsr_py_naturals(size, out->shape, TSR_MAX_RANK, &out->rank))
        return false;
    return tsr_dtype_describe(out->dtype)->unit_values == 1 || (out->dtype == TSR_DTYPE_F4_E2M1 && out->rank > 0);
}

void tsr_torch_describe_whole(const tsr_torch_whole *whole, uint64_t shape[static TSR_MAX_RANK], tsr_entry *entry) {
    entry->dtype = whole->dtype;
    entry->rank = whole->rank;
    entry->shape = memcpy(shape, whole->shape, whole->rank * sizeof *shape);
    if (whole->dtype == TSR_DTYPE_F4_E2M1)
        shape[whole->rank - 1] *= 2;
}

tsr_status tsr_torch_read_piece(tsr_checkpoint *checkpoint, tsr_py value, const char *name,
                                const tsr_torch_whole *whole, const uint64_t *offset, const uint64_t *shape,
                                tsr_piece *out) {
    while (rebuilds(value, "parameter") || rebuilds(value, "parameter_with_state") ||
           rebuilds(value, "device_tensor_from_cpu_tensor"))
        value = tsr_py_arg(value, 0);
    tsr_py_node inner;
    if (tsr_torch_unwrap_subclass(value, &inner))
        value = (tsr_py){.kind = TSR_PY_CALL, .node = &inner};
    if (!rebuilds(value, "tensor_v2") && !rebuilds(value, "tensor_v3"))
        return TSR_FAIL(checkpoint->err, TSR_ERR_UNSUPPORTED, "its parts are not plain dense tensors");
    storage_view view;
    TSR_TRY(read_view(&(place){checkpoint, name, value.node->offset}, value, &view));
    if (view.unsupported)
        return TSR_FAIL(checkpoint->err, TSR_ERR_UNSUPPORTED, "%s", view.unsupported);
    if (view.dtype == TSR_DTYPE_F4_E2M1)
        view.shape[view.rank - 1] /= 2;
    size_t size = whole->rank * sizeof *shape;
    if (view.dtype != whole->dtype || view.rank != whole->rank || memcmp(view.shape, shape, size) != 0)
        return TSR_FAIL(checkpoint->err, TSR_ERR_UNSUPPORTED, "its part at %s is %s %s, expected %s %s",
                        tsr_describe_shape(whole->rank, offset).text, tsr_dtype_name(view.dtype),
                        tsr_describe_shape(view.rank, view.shape).text, tsr_dtype_name(whole->dtype),
                        tsr_describe_shape(whole->rank, shape).text);

    tsr_zip_member *member = view.storage->member;
    if (member && !member->data)
        TSR_TRY(tsr_zip_load(member, checkpoint->err));
    tsr_entry raw = {0};
    TSR_TRY(attach_view(&view, &raw, checkpoint->err));
    uint64_t *numbers = tsr_source_alloc(checkpoint->source, 3 * size);
    if (!numbers)
        return tsr_out_of_memory(checkpoint->err);
    const tsr_file *file = checkpoint->file;
    *out = (tsr_piece){.offset = memcpy(numbers, offset, size),
                       .shape = memcpy(numbers + view.rank, shape, size),
                       .strides = memcpy(numbers + 2 * (size_t)view.rank, view.strides, size),
                       .data = raw.data,
                       .extent = raw.size,
                       .check = raw.check,
                       .context = raw.context,
                       .path = file->path,
                       .adjust = view.adjust,
                       .mapped = file->on_disk && (uintptr_t)raw.data - (uintptr_t)file->data < file->size};
    return TSR_OK;
}
