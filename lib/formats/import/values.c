#include "formats/import/values.h"

#include "formats/import/contents.h"
#include "formats/import/guard.h"
#include "formats/import/mapped_file.h"
#include "formats/import/producer.h"
#include "formats/syntax/byte_order.h"
#include "formats/syntax/message.h"
#include "tsrdb_quant.h"

#define BATCH_SIZE (256 * TSR_KIB) /* A multiple of every value's size. */

/* Puts the file, the format and the tensor in front of a failure's message. */
static tsr_status blame(tsr_status status, const tsr_source *source, const tsr_record *record, tsr_error *err) {
    const tsr_input *input = &source->inputs[record->input];
    return tsr_in_context(status, err, "%s: %s: tensor '%s'", input->file->path, input->format->info.name,
                          record->name);
}

static tsr_status check_record(const tsr_source *source, const tsr_record *record, tsr_error *err) {
    const tsr_entry *entry = record->entry;
    return entry && entry->check ? blame(entry->check(entry->context, err), source, record, err) : TSR_OK;
}

/* ---- Adjusting and casting ---- */

typedef struct {
    const tsr_dtype_info *from, *to;
    unsigned adjust;
    tsr_sink next;
    uint8_t *batch, *converted;
    size_t capacity, used;
} reworker;

static void flip_signs(uint8_t *values, size_t size, size_t width, size_t first, size_t step) {
    for (size_t at = first + width - 1; at < size; at += step)
        values[at] ^= 0x80;
}

static void negate_integers(uint8_t *values, size_t size, size_t width) {
    for (size_t at = 0; at < size; at += width) {
        uint64_t value = 0;
        memcpy(&value, values + at, width);
        value = -value;
        memcpy(values + at, &value, width);
    }
}

static void adjust_values(const tsr_dtype_info *info, unsigned adjust, uint8_t *values, size_t size) {
    bool is_complex = info->kind == TSR_KIND_COMPLEX;
    size_t width = info->unit_bytes / (is_complex ? 2 : 1);
    if (adjust & TSR_ADJUST_SWAP)
        tsr_swap_bytes(values, size, width);
    if ((adjust & TSR_ADJUST_CONJUGATE) && is_complex)
        flip_signs(values, size, width, width, 2 * width);
    if ((adjust & TSR_ADJUST_NEGATE) && (is_complex || info->kind == TSR_KIND_FLOAT))
        flip_signs(values, size, width, 0, width);
    else if ((adjust & TSR_ADJUST_NEGATE) && width <= sizeof(uint64_t))
        negate_integers(values, size, width);
    for (size_t i = 0; info->kind == TSR_KIND_BOOL && i < size; i++)
        values[i] = values[i] != 0;
}

static tsr_status flush_batch(reworker *work, tsr_error *err) {
    size_t size = work->used, count = size / work->from->unit_bytes, converted_size = count * work->to->unit_bytes;
    work->used = 0;
    adjust_values(work->from, work->adjust, work->batch, size);
    if (work->from == work->to)
        return work->next.write(work->next.context, work->batch, size, err);
    TSR_TRY(tsr_convert(work->from->dtype, work->batch, count, work->to->dtype, work->converted, converted_size, err));
    return work->next.write(work->next.context, work->converted, converted_size, err);
}

static tsr_status rework_piece(void *context, const void *data, size_t size, tsr_error *err) {
    reworker *work = context;
    for (size_t done = 0; done < size;) {
        size_t taken = tsr_min(size - done, work->capacity - work->used);
        memcpy(work->batch + work->used, (const uint8_t *)data + done, taken);
        work->used += taken;
        done += taken;
        if (work->used == work->capacity)
            TSR_TRY(flush_batch(work, err));
    }
    return TSR_OK;
}

/* ---- Streams ---- */

/* Strides need random access, so bytes that come from a producer first go to a temporary file. */
static tsr_status materialize_raw_bytes(tsr_source *source, const tsr_entry *entry, tsr_error *err) {
    const tsr_entry *last = source->decoded_entry;
    if (last && last->produce == entry->produce && last->context == entry->context && last->size == entry->size)
        return TSR_OK;
    source->decoded_entry = NULL;
    tsr_file_unmap(&source->decoded);
    if (entry->size > TSR_LIMIT_FREE_BYTES + TSR_LIMIT_EXPANSION * source->input_bytes)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "its storage of %" PRIu64
                        " bytes passes the limit on expansion; save the file without compression",
                        entry->size);
    tsr_checked_producer stream = {.produce = entry->produce, .context = entry->context, .size = entry->size};
    TSR_TRY(tsr_map_produced(tsr_produce_checked, &stream, &source->decoded, err));
    source->decoded_entry = entry;
    return TSR_OK;
}

/* The record's values where they lie among `raw` bytes, not yet adjusted. */
static tsr_tensor locate(const tsr_record *record, const uint8_t *raw) {
    tsr_tensor tensor = tsr_record_header(record);
    tensor.data = record->data ? record->data : raw + (record->entry->strides ? record->entry->offset : 0);
    tensor.strides = record->data ? NULL : record->entry->strides;
    return tensor;
}

static tsr_status stream_unadjusted(tsr_source *source, const tsr_record *record, tsr_sink sink, tsr_error *err) {
    const tsr_entry *entry = record->entry;
    if (record->data)
        return sink.write(sink.context, record->data, record->size, err);
    if (entry->produce && !entry->strides) {
        tsr_checked_producer stream = {.produce = entry->produce, .context = entry->context, .size = entry->size};
        tsr_status status = tsr_produce_checked(&stream, sink, err);
        return stream.next_failed ? status : blame(status, source, record, err);
    }
    if (entry->produce)
        TSR_TRY(blame(materialize_raw_bytes(source, entry, err), source, record, err));
    tsr_tensor tensor = locate(record, entry->produce ? source->decoded.data : entry->data);
    tsr_view *view = NULL;
    TSR_TRY(tsr_view_wrap(&tensor, record->name, NULL, NULL, &view, err));
    tsr_status status = tsr_view_stream(view, NULL, 0, sink, err);
    tsr_view_release(view);
    return status;
}

tsr_status tsr_record_stream(tsr_source *source, const tsr_record *record, tsr_dtype dtype, tsr_sink sink,
                             tsr_error *err) {
    TSR_TRY(check_record(source, record, err));
    reworker work = {.from = tsr_dtype_describe((tsr_dtype)record->dtype),
                     .to = tsr_dtype_describe(dtype),
                     .adjust = record->entry ? record->entry->adjust : 0,
                     .next = sink,
                     .capacity = tsr_min(record->size, BATCH_SIZE)};
    if (record->size == 0)
        return TSR_OK;
    if (work.from == work.to && !work.adjust && dtype != TSR_DTYPE_BOOL)
        return stream_unadjusted(source, record, sink, err);

    work.batch = malloc(work.capacity * (1 + sizeof(double) / sizeof(uint16_t)));
    if (!work.batch)
        return tsr_out_of_memory(err);
    work.converted = work.batch + work.capacity;
    tsr_status status = stream_unadjusted(source, record, (tsr_sink){rework_piece, &work}, err);
    if (status == TSR_OK && work.used > 0)
        status = flush_batch(&work, err);
    free(work.batch);
    return status;
}

/* ---- Views ---- */

/* What a view keeps alive. */
typedef struct {
    tsr_source *source;
    const tsr_record *record;
    tsr_buffer memory;
    tsr_file file;
} backing;

static void release_backing(void *context) {
    backing *held = context;
    free(held->memory.data);
    tsr_file_unmap(&held->file);
    tsr_source_close(held->source);
    free(held);
}

static tsr_status produce_values(void *context, tsr_sink sink, tsr_error *err) {
    const backing *held = context;
    return tsr_record_stream(held->source, held->record, (tsr_dtype)held->record->dtype, sink, err);
}

/* Whether the file's own bytes are what a store would hold, if perhaps in another order. */
static bool can_borrow(const tsr_record *record) {
    if (record->dtype != TSR_DTYPE_BOOL || record->size == 0)
        return record->data || (!record->entry->produce && !record->entry->adjust);
    uint8_t seen = 0;
    for (uint64_t i = 0; record->data && i < record->size; i++)
        seen |= record->data[i];
    return record->data && seen <= 1;
}

static tsr_status load_values(backing *held, tsr_tensor *tensor, tsr_error *err) {
    const tsr_record *record = held->record;
    if (can_borrow(record)) {
        *tensor = locate(record, record->data ? NULL : record->entry->data);
        return check_record(held->source, record, err);
    }
    if (record->size > TSR_MOST_IN_MEMORY)
        TSR_TRY(tsr_map_produced(produce_values, held, &held->file, err));
    else
        TSR_TRY(produce_values(held, tsr_buffer_sink(&held->memory), err));
    tensor->data = held->file.data ? (const void *)held->file.data : held->memory.data;
    return TSR_OK;
}

static tsr_status make_view(tsr_source *source, const tsr_record *record, bool with_values, tsr_view **out,
                            tsr_error *err) {
    backing *held = malloc(sizeof *held);
    if (!held)
        return tsr_out_of_memory(err);
    *held = (backing){.source = source, .record = record};
    atomic_fetch_add(&source->references, 1);
    tsr_tensor tensor = tsr_record_header(record);
    tsr_status status = with_values ? load_values(held, &tensor, err) : TSR_OK;
    if (status == TSR_OK)
        status = tsr_view_wrap(&tensor, record->name, release_backing, held, out, err);
    if (status != TSR_OK)
        release_backing(held);
    return status;
}

static tsr_status make_guarded_view(tsr_source *source, const tsr_record *record, bool with_values, tsr_view **out,
                                    tsr_error *err) {
    if (!with_values && !(record->entry && record->entry->quant)) /* Of a header, only scales lie in the file. */
        return make_view(source, record, false, out, err);
    tsr_guard_raise(&source->guard);
    tsr_status status = make_view(source, record, with_values, out, err);
    tsr_guard_lower(&source->guard);
    status = tsr_source_judge(source, record, status, err);
    if (status != TSR_OK) {
        tsr_view_release(*out);
        *out = NULL;
    }
    return status;
}

tsr_status tsr_source_at(tsr_source *source, size_t index, tsr_view **out, tsr_error *err) {
    if (out)
        *out = NULL;
    if (!source || !out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_source_at needs a source and an output");
    if (index >= source->info.tensors)
        return TSR_FAIL(err, TSR_ERR_RANGE, "there is no tensor %zu among %zu", index, source->info.tensors);
    return make_guarded_view(source, &source->records[index], false, out, err);
}

tsr_status tsr_source_get(tsr_source *source, const char *name, tsr_view **out, tsr_error *err) {
    if (out)
        *out = NULL;
    if (!source || !name || !out)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tsr_source_get needs a source, a name and an output");
    const tsr_record *record = tsr_source_find(source, name);
    if (!record)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "there is no tensor '%s' in %s%s", name, source->info.files[0],
                        source->info.file_count > 1 ? " or the files read with it" : "");
    tsr_error unheard;
    return make_guarded_view(source, record, true, out, err ? err : &unheard);
}
