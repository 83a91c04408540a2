#include "store/read/stored_view.h"

static const _Alignas(TSR_ALIGNMENT) uint8_t no_values[1];

static bool must_verify(const tsr_snapshot *snap) {
    return !snap->skip_verify && !atomic_load_explicit(&snap->all_verified, memory_order_relaxed);
}

/* Gives the address of a whole part, having verified bytes [begin, end) of it. */
static tsr_status borrow_part(tsr_snapshot *snap, const tsr_extent *part, uint64_t begin, uint64_t end,
                              const void **out, tsr_error *err) {
    tsr_extent_range whole = {.data = no_values};
    if (part && part->size > 0) {
        tsr_snapshot_file *holder;
        TSR_TRY(tsr_snapshot_file_of(snap, part, &holder, err));
        TSR_TRY(tsr_extent_resolve(holder->file, part, 0, part->size, TSR_ADDRESS_ONLY, &whole, err));
        if (begin < end && must_verify(snap))
            TSR_TRY(tsr_extent_read(holder->file, part, begin, end, NULL, err));
    }
    *out = whole.data;
    return TSR_OK;
}

/* Points `quant` at the stored arrays, and verifies entries [begin, end) of them. */
static tsr_status borrow_parameters(const tsr_stored_view *stored, uint64_t begin, uint64_t end, tsr_quant *quant,
                                    tsr_error *err) {
    if (quant->count == 1)
        return TSR_OK;
    tsr_header header;
    tsr_stored_header(stored, &header);
    uint64_t width = tsr_dtype_describe(quant->scale_dtype)->unit_bytes;
    TSR_TRY(borrow_part(stored->snap, tsr_header_part(&header, TSR_ROLE_SCALES), begin * width, end * width,
                        &quant->scales, err));
    if (quant->scheme != TSR_SCHEME_AFFINE)
        return TSR_OK;
    width = tsr_dtype_describe(quant->zero_dtype)->unit_bytes;
    return borrow_part(stored->snap, tsr_header_part(&header, TSR_ROLE_ZERO_POINTS), begin * width, end * width,
                       &quant->zero_points, err);
}

typedef struct {
    const tsr_stored_view *stored;
    tsr_error *err;
} span_check;

static tsr_status verify_span(void *context, uint64_t begin, uint64_t end) {
    const span_check *check = context;
    const void *data;
    return borrow_part(check->stored->snap, &check->stored->payload, begin, end, &data, check->err);
}

static tsr_status load_selection(const tsr_stored_view *stored, tsr_selection *selection, tsr_error *err) {
    if (stored->view.tensor.data)
        return TSR_OK; /* Borrowed whole already. */
    TSR_TRY(borrow_part(stored->snap, &stored->payload, 0, 0, &selection->whole.data, err));
    if (stored->payload.size > 0 && must_verify(stored->snap))
        TSR_TRY(tsr_selection_spans(selection, (uint64_t)1 << stored->payload.block_shift, verify_span,
                                    &(span_check){stored, err}));
    if (!selection->whole.quant)
        return TSR_OK;
    uint64_t begin = 0, end = selection->quant.count;
    if (stored->payload.size > 0)
        tsr_selection_scales(selection, &begin, &end);
    return borrow_parameters(stored, begin, end, &selection->quant, err);
}

static tsr_status load(const tsr_view *root, tsr_selection *selection, tsr_error *err) {
    const tsr_stored_view *stored = (const tsr_stored_view *)root;
    return tsr_blame(stored->snap, root->name, load_selection(stored, selection, err), err);
}

static void destroy(tsr_view *view) {
    tsr_snapshot_close(((tsr_stored_view *)view)->snap);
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
    return TSR_SIZED(tsr_siblings, .find = find_sibling, .meta = find_meta,
                     .context = ((const tsr_stored_view *)root)->snap);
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
                     const char *name, size_t name_size) {
    uint64_t *space = stored->space;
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
    stored->view.name = memcpy(space, name, name_size + 1);
}

/* The cache miss on a small tensor's bytes is much of its lookup, so it is started before the view is built. */
static void prefetch_payload(tsr_snapshot *snap, const tsr_header *header) {
    const tsr_extent *payload = tsr_header_part(header, TSR_ROLE_PAYLOAD);
    const void *data;
    if (borrow_part(snap, payload, 0, 0, &data, NULL) == TSR_OK)
        __builtin_prefetch(data);
}

/* `entry.key` is followed by a NUL. */
static tsr_status view_header(tsr_snapshot *snap, tsr_pair entry, bool values_next, tsr_view **out, tsr_error *err) {
    const char *name = (const char *)entry.key.data;
    tsr_header header;
    tsr_header_details details;
    TSR_TRY(tsr_read_header(entry, &header, err));
    if (values_next)
        prefetch_payload(snap, &header);
    TSR_TRY(tsr_header_explain(&header, name, &details, err));
    size_t arrays = 1 + details.quantized + 2 * details.sharded;
    tsr_stored_view *stored = malloc(sizeof *stored + arrays * header.rank * sizeof(uint64_t) + entry.key.size + 1);
    if (!stored)
        return tsr_out_of_memory(err);
    describe(stored, &header, &details, name, entry.key.size);
    stored->view.class = &stored_class;
    stored->view.root = NULL;
    atomic_init(&stored->view.references, 1);
    stored->snap = tsr_snapshot_retain(snap);
    stored->header = entry.value;
    *out = &stored->view;
    return TSR_OK;
}

tsr_status tsr_stored_view_open(tsr_snapshot *snap, tsr_pair entry, tsr_view **out, tsr_error *err) {
    return view_header(snap, entry, false, out, err);
}

static tsr_status find(tsr_snapshot *snap, const char *name, bool values_next, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap && name, err);
    tsr_pair entry = {.key = tsr_string_bytes(name)};
    TSR_TRY(tsr_snapshot_header(snap, entry.key, &entry.value, err));
    return entry.value.size ? view_header(snap, entry, values_next, out, err)
                            : tsr_no_tensor(snap->manifest.name, name, err);
}

tsr_status tsr_snapshot_find(tsr_snapshot *snap, const char *name, tsr_view **out, tsr_error *err) {
    return find(snap, name, false, out, err);
}

tsr_status tsr_snapshot_get(tsr_snapshot *snap, const char *name, tsr_view **out, tsr_error *err) {
    TSR_TRY(find(snap, name, true, out, err));
    tsr_stored_view *stored = (tsr_stored_view *)*out;
    tsr_status status = borrow_part(snap, &stored->payload, 0, stored->payload.size, &stored->view.tensor.data, err);
    if (status == TSR_OK && stored->view.tensor.quant)
        status = borrow_parameters(stored, 0, stored->quant.count, &stored->quant, err);
    if (status == TSR_OK)
        return TSR_OK;
    status = tsr_blame(snap, name, status, err);
    tsr_view_release(*out);
    *out = NULL;
    return status;
}

tsr_status tsr_view_meta(const tsr_view *view, tsr_meta *out, tsr_error *err) {
    TSR_NEED(view && out, err);
    *out = (tsr_meta){0};
    const tsr_stored_view *stored = tsr_stored(view);
    if (!stored)
        return TSR_OK;
    tsr_header header;
    tsr_stored_header(stored, &header);
    tsr_status status = tsr_snapshot_read_meta(stored->snap, tsr_header_part(&header, TSR_ROLE_META), out, err);
    return tsr_blame(stored->snap, view->name, status, err);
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
    if (!stored || view->tensor.size == 0 ||
        tsr_snapshot_file_of(stored->snap, &stored->payload, holder, NULL) != TSR_OK)
        return false;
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
