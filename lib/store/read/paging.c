/* What a view can ask of the page cache: hints, and pages of its own to write to. */
#include "os/file.h"
#include "store/read/stored_view.h"

enum { MAX_OWN_MAPPINGS = 16384 }; /* A process may have about 65,000 in all. */

static atomic_int own_mappings;

void tsr_view_prefetch(const tsr_view *view) {
    tsr_snapshot_file *holder;
    tsr_extent_range span;
    uint64_t size;
    if (tsr_stored_span(view, &holder, &span, &size))
        tsr_start_reading(span.data, size);
}

void tsr_view_evict(const tsr_view *view) {
    tsr_snapshot_file *holder;
    tsr_extent_range span;
    uint64_t size;
    if (!tsr_stored_span(view, &holder, &span, &size))
        return;
    tsr_advise(span.data, size, TSR_ADVISE_RELEASE);
    tsr_drop_cached(holder->file->path, span.offset, size);
}

/* What keeps a writable view's memory. */
typedef struct {
    tsr_view *source;
    uint8_t *mapping, *copy;
    size_t mapping_size;
} private_memory;

static void free_private_memory(void *context) {
    private_memory *memory = context;
    if (memory->mapping) {
        tsr_unmap_pages(memory->mapping, memory->mapping_size);
        atomic_fetch_sub(&own_mappings, 1);
    }
    free(memory->copy);
    tsr_view_release(memory->source);
    free(memory);
}

static uint8_t *map_again(private_memory *memory, const tsr_data_file *file, uint64_t offset, uint64_t size) {
    if (atomic_load(&own_mappings) >= MAX_OWN_MAPPINGS)
        return NULL;
    uint64_t into_page = offset % tsr_page_size();
    memory->mapping_size = size + into_page;
    if (!(memory->mapping = tsr_map_privately(file, offset - into_page, memory->mapping_size)))
        return NULL;
    atomic_fetch_add(&own_mappings, 1);
    return memory->mapping + into_page;
}

static uint8_t *copy_out(private_memory *memory, const uint8_t *data, uint64_t size) {
    uint64_t skew = (uintptr_t)data % TSR_ALIGNMENT;
    if (!(memory->copy = aligned_alloc(TSR_ALIGNMENT, tsr_align_up(skew + size, TSR_ALIGNMENT))))
        return NULL;
    return memcpy(memory->copy + skew, data, size);
}

static tsr_status wrap_privately(private_memory *memory, bool may_copy, tsr_view **out, tsr_error *err) {
    tsr_tensor tensor = memory->source->tensor;
    if (tensor.whole)
        tensor.quant = NULL;
    tensor.whole = NULL;
    tensor.axes = NULL;
    tsr_snapshot_file *holder;
    tsr_extent_range span;
    uint64_t size;
    if (tsr_stored_span(memory->source, &holder, &span, &size)) {
        uint8_t *lowest = tsr_private_map_claim(&holder->private_map, holder->file,
                                                &tsr_stored(memory->source)->payload, span.offset);
        if (!lowest && (size >= TSR_MIN_OWN_MAPPING || !may_copy))
            lowest = map_again(memory, holder->file, span.offset, size);
        if (!lowest && !may_copy)
            return TSR_FAIL(err, TSR_ERR_NEEDS_COPY, "tensor '%s' needs a copy: no further mapping can be had",
                            memory->source->name);
        if (!lowest && !(lowest = copy_out(memory, span.data, size)))
            return tsr_out_of_memory(err);
        tensor.data = lowest + ((const uint8_t *)tensor.data - span.data);
    }
    return tsr_view_wrap(&tensor, memory->source->name, free_private_memory, memory, out, err);
}

static tsr_status make_private(tsr_view *view, bool may_copy, tsr_view **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(view, err);
    if (!tsr_stored(view))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tensor '%s' is not in a store", view->name);
    private_memory *memory = calloc(1, sizeof *memory);
    if (!memory)
        return tsr_out_of_memory(err);
    tsr_status status = TSR_OK;
    if (view->tensor.data)
        memory->source = tsr_view_retain(view);
    else
        status = tsr_view_slice(view, NULL, 0, &memory->source, err);
    if (status == TSR_OK)
        status = tsr_view_detach(&memory->source, err);
    if (status == TSR_OK)
        status = wrap_privately(memory, may_copy, out, err);
    if (status != TSR_OK)
        free_private_memory(memory);
    return status;
}

tsr_status tsr_view_copy_on_write(tsr_view *view, tsr_view **out, tsr_error *err) {
    return make_private(view, true, out, err);
}

tsr_status tsr_view_map_privately(tsr_view *view, tsr_view **out, tsr_error *err) {
    return make_private(view, false, out, err);
}
