#include "formats/safetensors/note.h"

#include <xxhash.h>

#include "formats/import/builder.h"
#include "formats/syntax/json.h"
#include "formats/syntax/value_text.h"

/* ---- Writing ---- */

bool tsr_tensor_needs_note(const tsr_item *item, tsr_dtype dtype) {
    const tsr_tensor *tensor = item->tensor;
    return tensor->dtype != dtype || tensor->quant || tensor->shard || item->tie || item->meta.count > 0;
}

static tsr_status write_axes(tsr_sink sink, const char *field, const uint64_t *axes, uint32_t rank, tsr_error *err) {
    TSR_TRY(tsr_sink_printf(sink, err, ",\"%s\":", field));
    return tsr_json_write_numbers(sink, axes, rank, err);
}

static tsr_status write_meta(const tsr_export_meta *meta, tsr_sink sink, tsr_buffer *text, tsr_error *err) {
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_export_meta_at(meta, i, &key, &value); i++) {
        tsr_value_label label;
        TSR_TRY(tsr_value_to_text(&value, &label, text, err));
        TSR_TRY(tsr_sink_printf(sink, err, "%s", i == 0 ? ",\"meta\":{" : ","));
        TSR_TRY(tsr_json_write_string(sink, key, strlen(key), err));
        TSR_TRY(tsr_sink_printf(sink, err, ":{\"%s\":", label.text));
        TSR_TRY(tsr_json_write_string(sink, text->data, text->size, err));
        TSR_TRY(tsr_sink_printf(sink, err, "%s", i + 1 == meta->count ? "}}" : "}"));
    }
    return TSR_OK;
}

tsr_status tsr_tensor_note_write(const tsr_item *item, tsr_sink sink, tsr_error *err) {
    const tsr_tensor *tensor = item->tensor;
    TSR_TRY(tsr_sink_printf(sink, err, "{\"dtype\":\"%s\"", tsr_dtype_name(tensor->dtype)));
    TSR_TRY(write_axes(sink, "shape", tensor->shape, tensor->rank, err));
    if (tensor->quant) {
        bool affine = tensor->quant->scheme == TSR_SCHEME_AFFINE;
        TSR_TRY(tsr_sink_printf(sink, err, ",\"scheme\":\"%s\"", affine ? "affine" : "symmetric"));
        if (tensor->quant->block)
            TSR_TRY(write_axes(sink, "block", tensor->quant->block, tensor->rank, err));
    }
    if (tensor->shard) {
        TSR_TRY(write_axes(sink, "global_shape", tensor->shard->global_shape, tensor->rank, err));
        TSR_TRY(write_axes(sink, "offset", tensor->shard->offset, tensor->rank, err));
    }
    if (item->tie)
        TSR_TRY(tsr_sink_printf(sink, err, ",\"tie\":\"%" PRIx64 "\"", item->tie));
    tsr_buffer text = {0};
    tsr_status status = write_meta(&item->meta, sink, &text, err);
    free(text.data);
    return status == TSR_OK ? tsr_sink_printf(sink, err, "}") : status;
}

/* ---- Reading ---- */

/* Walks {key: {label: text}}, and sets each key unless `source` is NULL. */
static tsr_status walk_meta(tsr_reader *reader, tsr_arena *arena, tsr_buffer *storage, tsr_source *source) {
    for (size_t members = 0;;) {
        tsr_text key, label, text;
        tsr_value value;
        TSR_TRY(tsr_json_next_member(reader, "meta", arena, &members, &key));
        if (!key.data)
            return TSR_OK;
        TSR_TRY(tsr_json_next_member(reader, "meta", arena, &(size_t){0}, &label));
        TSR_TRY(tsr_json_string(reader, "meta", arena, &text));
        if (!label.data || !tsr_json_accept(reader, '}'))
            return TSR_FAIL(reader->err, TSR_ERR_FORMAT, "the key '%.*s' needs one value", TSR_SHOW_TEXT(key));
        TSR_TRY(tsr_value_from_text(label, text, storage, &value, reader->err));
        if (source)
            TSR_TRY(tsr_source_set_meta(source, TSR_META_LAST_TENSOR, key.data, key.size, &value, reader->err));
    }
}

static tsr_status read_meta(tsr_reader *reader, tsr_arena *arena, tsr_source *source) {
    tsr_buffer storage = {0};
    tsr_status status = walk_meta(reader, arena, &storage, source);
    free(storage.data);
    return status;
}

tsr_status tsr_tensor_note_add_meta(const tsr_tensor_note *note, tsr_arena *arena, tsr_source *source) {
    tsr_reader reader = note->meta;
    return reader.base ? read_meta(&reader, arena, source) : TSR_OK;
}

static tsr_status read_word(tsr_text field, tsr_text word, tsr_tensor_note *note, tsr_entry *entry, tsr_error *err) {
    if (tsr_text_is(field, "dtype")) {
        char name[32] = "";
        memcpy(name, word.data, tsr_min(word.size, sizeof name - 1));
        return tsr_dtype_parse(name, &entry->dtype, err);
    }
    if (tsr_text_is(field, "tie")) {
        entry->tie = XXH3_64bits(word.data, word.size) | 1;
        entry->tie_is_a_claim = true;
        return TSR_OK;
    }
    if (!tsr_text_is(field, "scheme") || (!tsr_text_is(word, "affine") && !tsr_text_is(word, "symmetric")))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%.*s '%.*s' is unknown", TSR_SHOW_TEXT(field), TSR_SHOW_TEXT(word));
    note->quant.scheme = tsr_text_is(word, "affine") ? TSR_SCHEME_AFFINE : TSR_SCHEME_SYMMETRIC;
    entry->quant = &note->quant;
    return TSR_OK;
}

static tsr_status read_axes(tsr_text field, tsr_reader *reader, tsr_tensor_note *note, tsr_entry *entry) {
    uint64_t *axes = NULL;
    if (tsr_text_is(field, "shape")) {
        entry->shape = axes = note->shape;
    } else if (tsr_text_is(field, "block")) {
        note->quant.block = axes = note->block;
    } else if (tsr_text_is(field, "global_shape") || tsr_text_is(field, "offset")) {
        axes = tsr_text_is(field, "offset") ? note->offset : note->global_shape;
        entry->shard = &note->shard;
    } else {
        return TSR_FAIL(reader->err, TSR_ERR_FORMAT, "the field '%.*s' is unknown", TSR_SHOW_TEXT(field));
    }
    size_t count = 0;
    TSR_TRY(tsr_json_numbers(reader, "the note", axes, TSR_MAX_RANK, &count));
    if (axes == note->shape)
        entry->rank = (uint32_t)count;
    return TSR_OK;
}

tsr_status tsr_tensor_note_read(tsr_text text, tsr_arena *arena, tsr_tensor_note *note, tsr_entry *entry,
                                tsr_error *err) {
    *note = (tsr_tensor_note){.quant.struct_size = sizeof note->quant, .shard = {note->global_shape, note->offset}};
    tsr_reader reader = tsr_reader_over(text.data, text.size, err);
    for (size_t members = 0;;) {
        tsr_text field, word;
        TSR_TRY(tsr_json_next_member(&reader, "the note", arena, &members, &field));
        if (!field.data)
            return tsr_json_end(&reader, "the note");
        if (tsr_text_is(field, "meta")) {
            note->meta = reader;
            TSR_TRY(read_meta(&reader, arena, NULL));
        } else if (tsr_json_peek(&reader) == '[') {
            TSR_TRY(read_axes(field, &reader, note, entry));
        } else {
            TSR_TRY(tsr_json_string(&reader, "the note", arena, &word));
            TSR_TRY(read_word(field, word, note, entry, err));
        }
    }
}
