#include "formats/import/builder.h"

#include <fnmatch.h>
#include <stdio.h>

#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"
#include "formats/syntax/structure_merge.h"
#include "tensor/shape_text.h"

void *tsr_source_alloc(tsr_source *source, size_t size) {
    return tsr_arena_alloc(&source->arena, size);
}

tsr_status tsr_source_defer(tsr_source *source, void (*release)(void *context), void *context, tsr_error *err) {
    tsr_cleanup *cleanup = tsr_source_alloc(source, sizeof *cleanup);
    if (!cleanup) {
        release(context);
        return tsr_out_of_memory(err);
    }
    *cleanup = (tsr_cleanup){release, context, source->cleanups};
    source->cleanups = cleanup;
    return TSR_OK;
}

void tsr_source_remark(tsr_source *source, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    tsr_remark(&source->options.remarks, format, arguments);
    va_end(arguments);
}

/* ---- Names ---- */

static const char *current_path(const tsr_source *source) {
    return source->inputs[source->info.file_count - 1].file->path;
}

void tsr_source_mention(tsr_source *source, const char *name, size_t name_size) {
    source->listed = source->index && tsr_shard_index_mark(source->index, name, name_size);
}

/* Puts the item's full name in source->name, and says whether the glob wants it. */
static tsr_status admit(tsr_source *source, const char *name, size_t size, bool *wanted, tsr_error *err) {
    if (!name) {
        name = tsr_base_name(current_path(source));
        const char *dot = strrchr(name, '.');
        size = dot ? (size_t)(dot - name) : 0;
    }
    size = size ? size : strlen(name);
    source->latest = 0;
    tsr_source_mention(source, name, size);

    size_t prefix_size = strlen(source->options.prefix);
    source->name.size = 0;
    TSR_TRY(tsr_buffer_append(&source->name, source->options.prefix, prefix_size, err));
    TSR_TRY(tsr_buffer_append(&source->name, source->component, strlen(source->component), err));
    TSR_TRY(tsr_buffer_append(&source->name, name, tsr_min(size, 64 * TSR_KIB), err));
    *wanted = !source->options.glob || fnmatch(source->options.glob, source->name.data + prefix_size, 0) == 0;
    source->filtered_out += !*wanted;
    return TSR_OK;
}

/* For the item in source->name, which no store can hold: fails, or remarks if the options skip such items. */
static tsr_status refuse_or_skip(tsr_source *source, const char *reason, tsr_error *err) {
    if (!source->options.skip_unsupported)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "cannot take '%.600s': %s; --skip-unsupported leaves it out",
                        source->name.data, reason);
    tsr_source_remark(source, "%s: left out '%.600s': %s", current_path(source), source->name.data, reason);
    return TSR_OK;
}

tsr_status tsr_source_unsupported(tsr_source *source, const char *name, size_t name_size, tsr_error *err,
                                  const char *reason, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, reason);
    (void)vsnprintf(text, sizeof text, reason, arguments);
    va_end(arguments);
    bool wanted = false;
    TSR_TRY(admit(source, name, name_size, &wanted, err));
    return wanted ? refuse_or_skip(source, text, err) : TSR_OK;
}

void tsr_source_forbid_import(tsr_source *source, const char *reason) {
    if (source->options.skip_unsupported)
        tsr_source_remark(source, "%s: %s", current_path(source), reason);
    else
        source->inputs[source->info.file_count - 1].forbidden = reason;
}

#define AS_TEXT(number) #number
#define NUMBER_TEXT(macro) AS_TEXT(macro)

/* Why no store can hold this tensor, or NULL. */
static const char *objection(const tsr_buffer *name, const tsr_entry *entry) {
    if (name->size > TSR_MAX_NAME)
        return "its name is longer than " NUMBER_TEXT(TSR_MAX_NAME) " bytes";
    if (strlen(name->data) != name->size)
        return "its name holds a NUL";
    if (!tsr_is_utf8(name->data, name->size))
        return "its name is not UTF-8";
    return entry->rank > TSR_MAX_RANK ? "it has more than " NUMBER_TEXT(TSR_MAX_RANK) " axes" : NULL;
}

/* ---- Tensors ---- */

/* Checks that strided values stay inside the raw bytes, and says whether they are packed after all. */
static tsr_status check_strides(const tsr_entry *entry, bool *packed, tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(entry->dtype);
    uint64_t end = 0, packed_stride = info->unit_bytes;
    bool overflow = __builtin_add_overflow(entry->offset, info->unit_bytes, &end);
    *packed = true;
    for (uint32_t axis = entry->rank; axis-- > 0;) {
        uint64_t unit = axis + 1 == entry->rank ? info->unit_values : 1, units = entry->shape[axis] / unit, span = 0;
        if (entry->shape[axis] % unit != 0)
            return TSR_FAIL(err, TSR_ERR_SHAPE, "strided %s has rows that end inside a byte", info->name);
        if (units > 1 && entry->strides[axis] < 0)
            return TSR_FAIL(err, TSR_ERR_FORMAT, "the stride of axis %" PRIu32 " is negative", axis);
        overflow |= __builtin_mul_overflow(units - 1, (uint64_t)entry->strides[axis], &span);
        overflow |= __builtin_add_overflow(end, span, &end);
        *packed &= units == 1 || (uint64_t)entry->strides[axis] == packed_stride;
        packed_stride *= units;
    }
    if (overflow || end > entry->size)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "its values reach byte %" PRIu64 " of a storage of %" PRIu64 " bytes",
                        overflow ? UINT64_MAX : end, entry->size);
    return TSR_OK;
}

/* Checks the entry's shape against its bytes, and drops strides that only describe a packed layout. */
static tsr_status settle_layout(tsr_entry *entry, uint64_t *size, tsr_error *err) {
    TSR_TRY(tsr_payload_size(entry->dtype, entry->rank, entry->shape, size, err));
    if (!entry->strides && entry->size != *size)
        return TSR_FAIL(err, TSR_ERR_SHAPE, "the payload has %" PRIu64 " bytes, but %s %s needs %" PRIu64, entry->size,
                        tsr_dtype_name(entry->dtype), tsr_describe_shape(entry->rank, entry->shape).text, *size);
    if (*size == 0) {
        entry->data = "";
        entry->produce = NULL;
        entry->size = entry->offset = entry->adjust = 0;
        entry->strides = NULL;
    } else if (entry->strides) {
        bool packed = false;
        TSR_TRY(check_strides(entry, &packed, err));
        if (packed && !entry->produce) {
            entry->data = (const uint8_t *)entry->data + entry->offset;
            entry->size = *size;
            entry->offset = 0;
        }
        if (packed && entry->size == *size)
            entry->strides = NULL;
    }
    if (tsr_dtype_describe(entry->dtype)->unit_bytes == 1)
        entry->adjust &= ~(unsigned)TSR_ADJUST_SWAP;
    return TSR_OK;
}

tsr_status tsr_source_check_limits(const tsr_source *source, uint64_t size, tsr_error *err) {
    if (source->info.tensors == TSR_LIMIT_TENSORS)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "there are more than %d tensors, which is the limit; import fewer files at a time",
                        TSR_LIMIT_TENSORS);
    uint64_t most = TSR_LIMIT_FREE_BYTES + TSR_LIMIT_EXPANSION * source->input_bytes;
    if (size > most - source->info.logical_bytes)
        return TSR_FAIL(
            err, TSR_ERR_LIMIT,
            "%" PRIu64 " bytes of input would expand to %" PRIu64 ", over the limit of %" PRIu64
            "; import a part at a time, with --glob, or save the tensors contiguous and without compression",
            source->input_bytes, source->info.logical_bytes + size, most);
    return TSR_OK;
}

/* Copies the entry and its arrays into the source, since the reader's may be on its stack. */
static tsr_status keep_entry(tsr_source *source, const tsr_entry *entry, tsr_record *record, tsr_error *err) {
    bool has_block = entry->quant && entry->quant->block;
    size_t arrays = (entry->strides != NULL) + has_block + 2 * (entry->shard != NULL);
    size_t array_size = entry->rank * sizeof(uint64_t);
    tsr_entry *kept = tsr_source_alloc(source, sizeof *kept + arrays * array_size);
    tsr_quant *quant = entry->quant ? tsr_arena_copy(&source->arena, entry->quant, sizeof *quant) : NULL;
    tsr_shard *shard = entry->shard ? tsr_source_alloc(source, sizeof *shard) : NULL;
    if (!kept || (entry->quant && !quant) || (entry->shard && !shard))
        return tsr_out_of_memory(err);

    *kept = *entry;
    kept->name = record->name;
    kept->shape = tsr_record_shape(record);
    kept->quant = quant;
    kept->shard = shard;
    uint64_t *space = (uint64_t *)(kept + 1);
    if (entry->strides) {
        kept->strides = memcpy(space, entry->strides, array_size);
        space += entry->rank;
    }
    if (quant)
        quant->struct_size = sizeof *quant;
    if (has_block) {
        quant->block = memcpy(space, entry->quant->block, array_size);
        space += entry->rank;
    }
    if (shard && entry->rank > 0) {
        shard->global_shape = memcpy(space, entry->shard->global_shape, array_size);
        shard->offset = memcpy(space + entry->rank, entry->shard->offset, array_size);
    }
    record->entry = kept;
    return TSR_OK;
}

tsr_status tsr_header_check(const tsr_tensor *header, const char *name, tsr_error *err) {
    tsr_view *view = NULL;
    tsr_status status = tsr_view_wrap(header, name, NULL, NULL, &view, err);
    tsr_view_release(view);
    return status;
}

static tsr_status add_record(tsr_source *source, const tsr_entry *given, bool wanted, tsr_error *err) {
    const char *reason = objection(&source->name, given);
    if (reason)
        return wanted ? refuse_or_skip(source, reason, err) : TSR_OK;

    tsr_entry entry = *given;
    uint64_t size = 0;
    tsr_status status = entry.is_partial ? TSR_OK : settle_layout(&entry, &size, err);
    if (status == TSR_OK)
        status = tsr_source_check_limits(source, wanted ? size : 0, err);
    TSR_TRY(tsr_in_context(status, err, "tensor '%s'", source->name.data));

    size_t shape_size = entry.rank * sizeof(uint64_t);
    uint64_t *shape = tsr_source_alloc(source, shape_size + source->name.size + 1);
    if (!shape)
        return tsr_out_of_memory(err);
    if (entry.rank > 0)
        memcpy(shape, entry.shape, shape_size);
    tsr_record record = {
        .name = memcpy(shape + entry.rank, source->name.data, source->name.size),
        .data = entry.produce || entry.strides || entry.adjust ? NULL : entry.data,
        .size = size,
        .serial = source->serials + 1,
        .input = (uint32_t)source->info.file_count - 1,
        .dtype = (uint16_t)entry.dtype,
        .rank = (uint8_t)entry.rank,
        .listed = source->listed,
        .unasked = !wanted,
    };
    if (!record.data || entry.quant || entry.shard || entry.tie || entry.check)
        TSR_TRY(keep_entry(source, &entry, &record, err));
    if (entry.quant || entry.shard) {
        tsr_tensor header = tsr_record_header(&record);
        TSR_TRY(tsr_header_check(&header, record.name, err));
    }
    TSR_TRY(tsr_reserve(&source->records, &source->record_capacity, record.serial, sizeof record, err));
    source->records[source->info.tensors++] = record;
    source->info.logical_bytes += wanted ? size : 0;
    source->serials = record.serial;
    source->latest = wanted ? record.serial : 0;
    return TSR_OK;
}

/* What the glob leaves out is noted too, if it is sound: it may hold the scales of a weight that the glob takes. */
tsr_status tsr_source_add(tsr_source *source, const tsr_entry *given, tsr_error *err) {
    source->inputs[source->info.file_count - 1].is_one_rank |= given->is_partial;
    bool wanted = false;
    TSR_TRY(admit(source, given->name, given->name_size, &wanted, err));
    tsr_status status = add_record(source, given, wanted, err);
    return wanted || status == TSR_ERR_MEMORY ? status : TSR_OK;
}

/* Every shard or rank of a model may bring the same structure. */
static bool repeats_structure(const tsr_source *source, const char *key, size_t key_size, const tsr_value *value) {
    const tsr_meta_entry *last = source->latest_structure ? &source->meta[source->latest_structure - 1] : NULL;
    return last && tsr_text_is((tsr_text){key, key_size}, last->key) && last->value.type == value->type &&
           last->value.size == value->size && memcmp(last->value.data, value->data, value->size) == 0;
}

/* A flat state takes the prefix into its keys. A nested one cannot, and is set aside under a key with the prefix. */
static tsr_status prefix_structure(tsr_source *source, const char **key, tsr_value *value, tsr_error *err) {
    const char *prefix = tsr_arena_printf(&source->arena, "%s%s", source->options.prefix, source->component);
    const char *aside = prefix ? tsr_arena_printf(&source->arena, "%s" TSR_STRUCTURE_KEY, prefix) : NULL;
    if (!aside)
        return tsr_out_of_memory(err);
    tsr_buffer flat = {0};
    tsr_status status = tsr_structure_add_prefix(tsr_text_over(value->data, value->size), prefix, &flat, err);
    TSR_TRY(tsr_source_defer(source, free, flat.data, err));
    TSR_TRY(status);
    *key = flat.size > 0 ? TSR_STRUCTURE_KEY : aside;
    if (flat.size > 0)
        *value = (tsr_value){.type = TSR_VALUE_JSON, .data = flat.data, .size = flat.size};
    else
        tsr_source_remark(source,
                          "%s: with a prefix the names load flat; the nesting and plain values are in the key '%s'",
                          current_path(source), aside);
    return TSR_OK;
}

tsr_status tsr_source_set_meta(tsr_source *source, tsr_meta_owner owner, const char *key, size_t key_size,
                               const tsr_value *value, tsr_error *err) {
    if (owner == TSR_META_LAST_TENSOR && source->latest == 0)
        return TSR_OK;
    key_size = key_size ? key_size : strlen(key);
    if (memchr(key, '\0', key_size) || !tsr_is_utf8(key, key_size)) {
        source->name.size = 0;
        TSR_TRY(tsr_buffer_append(&source->name, key, tsr_min(key_size, TSR_MAX_NAME), err));
        return refuse_or_skip(source, "this metadata key is not UTF-8, or holds a NUL", err);
    }
    bool is_structure = owner == TSR_META_COLLECTION && tsr_text_is((tsr_text){key, key_size}, TSR_STRUCTURE_KEY);
    tsr_value prefixed = *value;
    if (is_structure && (*source->options.prefix || *source->component)) {
        TSR_TRY(prefix_structure(source, &key, &prefixed, err));
        key_size = strlen(key);
        value = &prefixed;
    }
    if (is_structure && value->size > 0 && repeats_structure(source, key, key_size, value))
        return TSR_OK;
    *(is_structure ? &source->structure_bytes : &source->meta_bytes) += sizeof(tsr_meta_entry) + key_size + value->size;
    if (source->structure_bytes > TSR_LIMIT_HEADER)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "the nesting and plain values pass the limit of %" PRIu64
                        " bytes; import fewer files at a time",
                        TSR_LIMIT_HEADER);
    if (source->meta_bytes > TSR_LIMIT_META)
        return TSR_FAIL(err, TSR_ERR_LIMIT,
                        "at key '%.*s', the metadata passes the limit of %" PRIu64
                        " bytes; import fewer files at a time, or save them with less metadata",
                        (int)tsr_min(key_size, TSR_MAX_NAME), key, TSR_LIMIT_META);

    tsr_meta_entry entry = {.key = tsr_arena_copy(&source->arena, key, key_size),
                            .value = *value,
                            .owner = owner == TSR_META_LAST_TENSOR ? source->latest : 0,
                            .order = (uint32_t)source->meta_count,
                            .input = (uint32_t)source->info.file_count - 1};
    entry.value.data = tsr_arena_copy(&source->arena, value->data, value->size);
    if (!entry.key || !entry.value.data)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_reserve(&source->meta, &source->meta_capacity, source->meta_count + 1, sizeof entry, err));
    source->meta[source->meta_count++] = entry;
    source->latest_structure = is_structure ? source->meta_count : source->latest_structure;
    return TSR_OK;
}
