#include "store/read/stored_view.h"

#include "store/format/side_file.h"
#include "store/io/block_set.h"
#include "tensor/tensor.h"

static const _Alignas(TSR_ALIGNMENT) uint8_t no_values[1];

static bool must_verify(const tsr_snapshot_file *holder) {
    return !atomic_load_explicit(&holder->trusted, memory_order_relaxed);
}

/* Gives the address of a part, and verifies all of it unless `lazily`. An empty part has no file. */
static tsr_status borrow_part(tsr_snapshot_file *holder, const tsr_extent *part, bool lazily, const void **out,
                              tsr_error *err) {
    tsr_extent_range whole = {.data = no_values};
    if (part->size > 0)
        TSR_TRY(tsr_extent_resolve(holder->file, part, 0, part->size, TSR_ADDRESS_ONLY, &whole, err));
    if (part->size > 0 && !lazily && must_verify(holder))
        TSR_TRY(tsr_extent_borrow(holder->file, part, 0, part->size, err));
    *out = whole.data;
    return TSR_OK;
}

/* Whether it is worth going through a selection to find its blocks. Picks may outnumber the blocks by far. */
static bool may_add_blocks(const tsr_selection *selection, const tsr_block_set *blocks) {
    return selection->picks.count < tsr_extent_blocks(blocks->extent) || !tsr_block_set_is_needless(blocks);
}

/* Verifies what `part` touches of the payload, or all of it if that is NULL. */
static tsr_status borrow_payload(const tsr_stored_view *stored, const tsr_selection *part, const void **out,
                                 tsr_error *err) {
    const tsr_extent *payload = &stored->payload;
    tsr_snapshot_file *holder = payload->size > 0 ? stored->files[0] : NULL;
    TSR_TRY(borrow_part(holder, payload, part != NULL, out, err));
    if (!part || !holder || !must_verify(holder) || tsr_selection_count(part) == 0)
        return TSR_OK;
    tsr_block_set blocks = {.file = holder->file, .extent = payload, .item_size = 1};
    if (may_add_blocks(part, &blocks))
        tsr_selection_spans(part, (uint64_t)1 << payload->block_shift, tsr_block_set_add, &blocks);
    return tsr_block_set_verify(&blocks, err);
}

/* Which of a tensor's scales and zero points to verify. */
typedef struct {
    const tsr_selection *part; /* NULL if the whole tensor is being read. */
    bool all;
} scale_choice;

static tsr_status borrow_array(const tsr_stored_view *stored, const tsr_header *header, tsr_role role, tsr_dtype dtype,
                               scale_choice choice, const void **out, tsr_error *err) {
    const tsr_extent *array = tsr_header_part(header, role);
    if (!array)
        return borrow_part(NULL, &(tsr_extent){0}, true, out, err);
    tsr_snapshot_file *holder = stored->files[array - header->parts];
    TSR_TRY(borrow_part(holder, array, choice.part != NULL, out, err));
    if (!choice.part || !must_verify(holder))
        return TSR_OK;
    tsr_block_set blocks = {.file = holder->file, .extent = array, .item_size = tsr_dtype_describe(dtype)->unit_bytes};
    if (choice.all)
        tsr_block_set_add(&blocks, 0, stored->quant.count);
    else if (may_add_blocks(choice.part, &blocks))
        tsr_selection_scales(choice.part, tsr_block_set_add, &blocks);
    return tsr_block_set_verify(&blocks, err);
}

/* Points `quant` at the stored arrays. */
static tsr_status borrow_parameters(const tsr_stored_view *stored, scale_choice choice, tsr_quant *quant,
                                    tsr_error *err) {
    if (quant->count == 1)
        return TSR_OK;
    tsr_header header;
    tsr_stored_header(stored, &header);
    TSR_TRY(borrow_array(stored, &header, TSR_ROLE_SCALES, quant->scale_dtype, choice, &quant->scales, err));
    if (quant->scheme != TSR_SCHEME_AFFINE)
        return TSR_OK;
    return borrow_array(stored, &header, TSR_ROLE_ZERO_POINTS, quant->zero_dtype, choice, &quant->zero_points, err);
}

/* A whole tensor is left to the kernel's read-ahead, since its neighbours are likely to be next. */
static tsr_status load_selection(const tsr_stored_view *stored, tsr_selection *selection, bool all_scales,
                                 tsr_error *err) {
    if (stored->view.tensor.data)
        return TSR_OK; /* Borrowed whole already. */
    const tsr_tensor *whole = &selection->whole;
    bool partial =
        selection->picks.indices || tsr_selection_count(selection) < tsr_value_count(whole->rank, whole->shape);
    const tsr_selection *part = partial ? selection : NULL;
    TSR_TRY(borrow_payload(stored, part, &selection->whole.data, err));
    return whole->quant ? borrow_parameters(stored, (scale_choice){part, all_scales}, &selection->quant, err) : TSR_OK;
}

tsr_status tsr_stored_blame(const tsr_stored_view *stored, tsr_status status, tsr_error *err) {
    return stored->part_count ? tsr_blame(stored->files[0]->collection, stored->entry_name, status, err) : status;
}

static tsr_status load(const tsr_view *root, tsr_selection *selection, bool all_scales, tsr_error *err) {
    const tsr_stored_view *stored = (const tsr_stored_view *)root;
    return tsr_stored_blame(stored, load_selection(stored, selection, all_scales, err), err);
}

static void destroy(tsr_view *view) {
    tsr_stored_view *stored = (tsr_stored_view *)view;
    for (uint32_t i = 0; i < stored->part_count; i++)
        tsr_snapshot_file_release(stored->files[i]);
    tsr_snapshot_close(stored->snap);
    free(view);
}

static tsr_status find_sibling(void *snap, const char *name, tsr_view **out, tsr_error *err) {
    return tsr_snapshot_find(snap, name, out, err);
}

static bool find_meta(void *snap, const char *key, tsr_value *value) {
    tsr_meta meta;
    return tsr_snapshot_meta(snap, &meta, NULL) == TSR_OK && tsr_meta_get(&meta, key, value);
}

static tsr_siblings siblings(const tsr_view *root) {
    tsr_snapshot *snap = ((const tsr_stored_view *)root)->snap;
    return snap ? TSR_SIZED(tsr_siblings, .find = find_sibling, .meta = find_meta, .context = snap)
                : (tsr_siblings){.struct_size = sizeof(tsr_siblings)};
}

static const tsr_view_class stored_class = {.load = load, .destroy = destroy, .siblings = siblings};

const tsr_stored_view *tsr_stored(const tsr_view *view) {
    const tsr_view *root = tsr_view_root(view);
    return root->class == &stored_class ? (const tsr_stored_view *)root : NULL;
}

void tsr_stored_header(const tsr_stored_view *stored, tsr_header *out) {
    tsr_header_decode(stored->header, out);
}

static const uint64_t *keep(uint64_t **space, const uint64_t *array, uint32_t count) {
    const uint64_t *copy = *space;
    for (uint32_t i = 0; i < count; i++)
        *(*space)++ = array[i];
    return copy;
}

static void describe(tsr_stored_view *stored, const tsr_header *header, const tsr_header_details *details,
                     tsr_pair entry) {
    uint64_t *space = stored->space + header->part_count;
    tsr_tensor *tensor = &stored->view.tensor;
    *tensor = TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)header->dtype, .rank = header->rank, .size = details->size,
                        .shape = keep(&space, header->shape, header->rank));
    if (details->quantized) {
        tensor->quant = &stored->quant;
        stored->quant = details->quant;
        stored->quant.block = keep(&space, details->block, header->rank);
        stored->scale = details->scale;
        stored->zero_point = details->zero_point;
        if (details->quant.count == 1) {
            stored->quant.scales = &stored->scale;
            stored->quant.zero_points = details->quant.scheme == TSR_SCHEME_AFFINE ? &stored->zero_point : NULL;
        }
    }
    if (details->sharded) {
        tensor->shard = &stored->shard;
        stored->shard.global_shape = keep(&space, details->global_shape, header->rank);
        stored->shard.offset = keep(&space, details->offset, header->rank);
    }
    const tsr_extent *payload = tsr_header_part(header, TSR_ROLE_PAYLOAD);
    stored->payload = payload ? *payload : (tsr_extent){0};
    stored->tie_group = details->tie_group;
    char *name = memcpy(space, entry.key.data, entry.key.size + 1);
    stored->entry_name = name;
    stored->view.name = name + (tsr_is_side_file(entry.key, header) ? TSR_SIDE_FILE_PREFIX_SIZE : 0);
    stored->header =
        tsr_bytes_of(memcpy(name + entry.key.size + 1, entry.value.data, entry.value.size), entry.value.size);
}

/* `entry.key` is followed by a NUL, and `header` is its value, decoded. */
static tsr_status new_view(tsr_pair entry, const tsr_header *header, tsr_snapshot_file *const *files, tsr_view **out,
                           tsr_error *err) {
    tsr_header_details details;
    TSR_TRY(tsr_header_explain(header, (const char *)entry.key.data, &details, err));
    size_t words = header->part_count + (1 + details.quantized + 2 * details.sharded) * header->rank;
    tsr_stored_view *stored = malloc(sizeof *stored + words * sizeof(uint64_t) + entry.key.size + 1 + entry.value.size);
    if (!stored)
        return tsr_out_of_memory(err);
    describe(stored, header, &details, entry);
    stored->view.class = &stored_class;
    stored->view.root = NULL;
    atomic_init(&stored->view.references, 1);
    stored->snap = NULL;
    stored->part_count = header->part_count;
    stored->files = (tsr_snapshot_file **)stored->space;
    for (uint32_t i = 0; i < header->part_count; i++)
        stored->files[i] = tsr_snapshot_file_retain(files[i]);
    *out = &stored->view;
    return TSR_OK;
}

tsr_status tsr_stored_view_open(tsr_snapshot *snap, tsr_pair entry, bool values_next, tsr_view **out, tsr_error *err) {
    const char *name = (const char *)entry.key.data;
    tsr_header header;
    tsr_snapshot_file *files[TSR_MAX_PARTS];
    TSR_TRY(tsr_read_header(entry, &header, err));
    TSR_TRY(tsr_blame(snap->manifest.name, name, tsr_snapshot_files_of(snap, entry.key, &header, files, err), err));
    uint8_t storage[2 * TSR_MAX_HEADER];
    if (snap->successor) { /* The parts may have moved. */
        tsr_encoder moved = tsr_encoder_into(storage, sizeof storage);
        tsr_header_encode(&moved, &header);
        entry.value = tsr_encoded(&moved);
    }
    /* The cache miss on a small tensor's bytes is much of its lookup, so it is started before the view is built. */
    const void *data;
    if (values_next && header.part_count > 0 && borrow_part(files[0], header.parts, true, &data, NULL) == TSR_OK)
        __builtin_prefetch(data);
    TSR_TRY(new_view(entry, &header, files, out, err));
    ((tsr_stored_view *)*out)->snap = tsr_snapshot_retain(snap);
    return TSR_OK;
}

static tsr_status find(tsr_snapshot *snap, const char *name, bool values_next, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap && name, err);
    tsr_pair entry = {.key = tsr_string_bytes(name)};
    TSR_TRY(tsr_snapshot_header(snap, entry.key, &entry.value, err));
    return entry.value.size && !tsr_entry_is_side_file(entry) ? tsr_stored_view_open(snap, entry, values_next, out, err)
                                                              : tsr_no_tensor(snap->manifest.name, name, err);
}

tsr_status tsr_snapshot_find(tsr_snapshot *snap, const char *name, tsr_view **out, tsr_error *err) {
    return find(snap, name, false, out, err);
}

tsr_status tsr_stored_view_borrow(tsr_view *view, tsr_error *err) {
    tsr_stored_view *stored = (tsr_stored_view *)view;
    tsr_status status = borrow_payload(stored, NULL, &view->tensor.data, err);
    if (status == TSR_OK && view->tensor.quant)
        status = borrow_parameters(stored, (scale_choice){0}, &stored->quant, err);
    return status == TSR_OK ? TSR_OK : tsr_stored_blame(stored, status, err);
}

/* Borrows, or releases the view. */
static tsr_status borrow_whole(tsr_view **out, tsr_error *err) {
    tsr_status status = tsr_stored_view_borrow(*out, err);
    if (status == TSR_OK)
        return TSR_OK;
    tsr_view_release(*out);
    *out = NULL;
    return status;
}

tsr_status tsr_snapshot_get(tsr_snapshot *snap, const char *name, tsr_view **out, tsr_error *err) {
    TSR_TRY(find(snap, name, true, out, err));
    return borrow_whole(out, err);
}

tsr_status tsr_snapshot_get_file(tsr_snapshot *snap, const char *path, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap && path, err);
    tsr_name name;
    if (tsr_side_file_name(path, &name, NULL) != TSR_OK)
        return tsr_no_side_file(snap->manifest.name, path, err);
    tsr_pair entry = {.key = tsr_string_bytes(name.text)};
    TSR_TRY(tsr_snapshot_header(snap, entry.key, &entry.value, err));
    if (!tsr_entry_is_side_file(entry))
        return tsr_no_side_file(snap->manifest.name, path, err);
    TSR_TRY(tsr_stored_view_open(snap, entry, true, out, err));
    return borrow_whole(out, err);
}

/* The same tensor, with as much of it borrowed as `like` has, and no snapshot. */
static tsr_status duplicate(const tsr_stored_view *stored, const tsr_tensor *like, tsr_view **out, tsr_error *err) {
    tsr_header header;
    tsr_stored_header(stored, &header);
    TSR_TRY(
        new_view((tsr_pair){tsr_string_bytes(stored->entry_name), stored->header}, &header, stored->files, out, err));
    tsr_stored_view *copy = (tsr_stored_view *)*out;
    copy->view.tensor.data = like->data;
    if (like->quant && like->quant->count != 1) {
        copy->quant.scales = like->quant->scales;
        copy->quant.zero_points = like->quant->zero_points;
    }
    return TSR_OK;
}

tsr_status tsr_view_detach(tsr_view **view, tsr_error *err) {
    TSR_NEED(view && *view, err);
    tsr_view *given = *view, *detached;
    tsr_stored_view *stored = (tsr_stored_view *)tsr_stored(given);
    if (!stored || !stored->snap)
        return TSR_OK;
    if (!given->root && atomic_load(&given->references) == 1) {
        tsr_snapshot_close(stored->snap);
        stored->snap = NULL;
        return TSR_OK;
    }
    TSR_TRY(duplicate(stored, given->tensor.whole ? given->tensor.whole : &given->tensor, &detached, err));
    if (given->tensor.whole) {
        tsr_view *root = detached;
        tsr_status status = tsr_view_reroot(given, root, &detached, err);
        tsr_view_release(root);
        TSR_TRY(status);
    }
    tsr_view_release(given);
    *view = detached;
    return TSR_OK;
}

tsr_status tsr_view_meta(const tsr_view *view, tsr_meta *out, tsr_error *err) {
    TSR_NEED(view && out, err);
    *out = (tsr_meta){0};
    const tsr_stored_view *stored = tsr_stored(view);
    if (!stored)
        return TSR_OK;
    tsr_header header;
    tsr_stored_header(stored, &header);
    const tsr_extent *part = tsr_header_part(&header, TSR_ROLE_META);
    return part ? tsr_stored_blame(stored, tsr_snapshot_file_meta(stored->files[part - header.parts], part, out, err),
                                   err)
                : TSR_OK;
}

uint64_t tsr_view_tie_group(const tsr_view *view) {
    const tsr_stored_view *stored = view ? tsr_stored(view) : NULL;
    return stored ? stored->tie_group : 0;
}

static tsr_status widen(void *context, uint64_t begin, uint64_t end) {
    uint64_t *span = context;
    span[0] = tsr_min(span[0], begin);
    span[1] = tsr_max(span[1], end);
    return TSR_OK;
}

bool tsr_stored_span(const tsr_view *view, tsr_snapshot_file **holder, tsr_extent_range *span, uint64_t *size) {
    const tsr_stored_view *stored = view ? tsr_stored(view) : NULL;
    if (!stored || view->tensor.size == 0)
        return false;
    *holder = stored->files[0];
    uint64_t ends[2] = {0, stored->payload.size};
    tsr_selection selection;
    if (view->tensor.whole && tsr_view_resolve(view, NULL, 0, &selection, NULL) == TSR_OK) {
        ends[0] = ends[1];
        ends[1] = 0;
        tsr_selection_spans(&selection, stored->payload.size, widen, ends);
    }
    *size = ends[1] - ends[0];
    return tsr_extent_resolve((*holder)->file, &stored->payload, ends[0], ends[1], TSR_ADDRESS_ONLY, span, NULL) ==
           TSR_OK;
}
