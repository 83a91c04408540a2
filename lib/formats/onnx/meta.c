#include "formats/onnx/meta.h"

#include "formats/import/parts.h"
#include "formats/onnx/schema.h"
#include "formats/syntax/value_text.h"

#define VERSION_KEY "onnx.model_version"

/* Where a message keeps its metadata. */
typedef struct {
    const tsr_pb_schema *schema;
    unsigned props, version;
    const char *text_keys[TENSOR_DOC + 1]; /* By field number. */
} places;

static const places *places_of(tsr_meta_owner owner) {
    static const places model = {&tsr_onnx_model_schema,
                                 MODEL_PROPS,
                                 MODEL_VERSION,
                                 {[MODEL_PRODUCER] = "onnx.producer_name",
                                  [MODEL_RELEASE] = "onnx.producer_version",
                                  [MODEL_DOMAIN] = "onnx.domain",
                                  [MODEL_DOC] = "onnx.doc_string"}};
    static const places tensor = {&tsr_onnx_tensor_schema, TENSOR_PROPS, 0, {[TENSOR_DOC] = "onnx.doc_string"}};
    return owner == TSR_META_COLLECTION ? &model : &tensor;
}

tsr_status tsr_onnx_read_pair(tsr_reader message, tsr_onnx_pair *out) {
    tsr_pb_field field;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_pair_schema, PAIR_KEY, &field));
    out->key = tsr_pb_text(&field);
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_pair_schema, PAIR_VALUE, &field));
    out->value = tsr_pb_text(&field);
    return TSR_OK;
}

/* If `note` gives the type of the pair that comes next, and its text fits that, sets the value and moves past it. */
static tsr_status take_typed(const tsr_onnx_model *model, tsr_meta_owner owner, tsr_onnx_pair note, tsr_reader *message,
                             bool *taken) {
    const places *where = places_of(owner);
    tsr_reader ahead = *message;
    tsr_pb_field field;
    tsr_onnx_pair pair;
    *taken = false;
    if (!tsr_text_take(&note.key, TSR_NOTE_TYPE) || !tsr_reader_left(&ahead))
        return TSR_OK;
    TSR_TRY(tsr_pb_next(&ahead, where->schema, &field));
    if (field.number != where->props)
        return TSR_OK;
    TSR_TRY(tsr_onnx_read_pair(field.body, &pair));
    if (tsr_text_compare(pair.key, note.key) != 0)
        return TSR_OK;

    tsr_buffer storage = {0};
    tsr_value value;
    tsr_status status = tsr_value_from_text(note.value, pair.value, &storage, &value, NULL);
    *taken = status == TSR_OK;
    if (*taken) {
        *message = ahead;
        status = tsr_source_set_meta(model->source, owner, pair.key.data, pair.key.size, &value, model->err);
    } else {
        status = status == TSR_ERR_MEMORY ? tsr_out_of_memory(model->err) : TSR_OK;
    }
    free(storage.data);
    return status;
}

tsr_status tsr_onnx_read_meta(const tsr_onnx_model *model, tsr_reader message, tsr_meta_owner owner) {
    const places *where = places_of(owner);
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, where->schema, &field));
        const char *key = field.number < TSR_COUNT_OF(where->text_keys) ? where->text_keys[field.number] : NULL;
        if (key && field.body.size > 0) {
            TSR_TRY(tsr_source_set_text(model->source, owner, tsr_text_of(key), tsr_pb_text(&field), model->err));
        } else if (field.number == where->version && field.value != 0) {
            const tsr_value version = {.type = TSR_VALUE_I64, .data = &field.value, .size = sizeof field.value};
            TSR_TRY(tsr_source_set_meta(model->source, owner, VERSION_KEY, 0, &version, model->err));
        } else if (field.number == where->props) {
            tsr_onnx_pair pair;
            bool taken = false;
            TSR_TRY(tsr_onnx_read_pair(field.body, &pair));
            TSR_TRY(take_typed(model, owner, pair, &message, &taken));
            if (!taken)
                TSR_TRY(tsr_source_set_text(model->source, owner, pair.key, pair.value, model->err));
        }
    }
    return TSR_OK;
}

static tsr_status emit_pair(tsr_pb_writer *writer, const void *subject) {
    const tsr_onnx_pair *pair = subject;
    TSR_TRY(tsr_pb_put_text(writer, PAIR_KEY, pair->key));
    return tsr_pb_put_text(writer, PAIR_VALUE, pair->value);
}

tsr_status tsr_onnx_put_pair(tsr_pb_writer *writer, unsigned field, const char *key, tsr_text value) {
    return tsr_pb_put_message(writer, field, emit_pair, &(tsr_onnx_pair){tsr_text_of(key), value});
}

static tsr_status put_typed(tsr_pb_writer *writer, unsigned field, const char *key, const tsr_value *value,
                            tsr_buffer *note, tsr_buffer *text) {
    tsr_value_label label;
    TSR_TRY(tsr_value_to_text(value, &label, text, writer->err));
    TSR_TRY(tsr_buffer_append(note, TSR_NOTE_TYPE, strlen(TSR_NOTE_TYPE), writer->err));
    TSR_TRY(tsr_buffer_append(note, key, strlen(key), writer->err));
    TSR_TRY(tsr_onnx_put_pair(writer, field, note->data, tsr_text_of(label.text)));
    return tsr_onnx_put_pair(writer, field, key, (tsr_text){text->data, text->size});
}

static tsr_status put_entry(tsr_pb_writer *writer, const places *where, const char *key, const tsr_value *value) {
    if (where->version && strcmp(key, VERSION_KEY) == 0 && value->type == TSR_VALUE_I64 && !value->is_array &&
        *(const uint64_t *)value->data != 0)
        return tsr_pb_put_number(writer, where->version, *(const uint64_t *)value->data);
    if (tsr_value_is_text(value)) {
        const tsr_text text = {value->data, value->size};
        for (unsigned field = 0; text.size > 0 && field < TSR_COUNT_OF(where->text_keys); field++)
            if (where->text_keys[field] && strcmp(key, where->text_keys[field]) == 0)
                return tsr_pb_put_text(writer, field, text);
        return tsr_onnx_put_pair(writer, where->props, key, text);
    }
    tsr_buffer note = {0}, text = {0};
    tsr_status status = put_typed(writer, where->props, key, value, &note, &text);
    free(note.data);
    free(text.data);
    return status;
}

tsr_status tsr_onnx_put_meta(tsr_pb_writer *writer, const tsr_export_meta *meta, tsr_meta_owner owner) {
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_export_meta_at(meta, i, &key, &value); i++)
        TSR_TRY(put_entry(writer, places_of(owner), key, &value));
    return TSR_OK;
}

bool tsr_onnx_meta_replaces(const tsr_export_meta *meta, const tsr_pb_field *field) {
    const places *where = places_of(TSR_META_COLLECTION);
    tsr_onnx_pair pair = {0};
    if (field->number == where->version)
        pair.key = TSR_TEXT(VERSION_KEY);
    else if (field->number < TSR_COUNT_OF(where->text_keys) && where->text_keys[field->number])
        pair.key = tsr_text_of(where->text_keys[field->number]);
    else if (field->number != where->props || tsr_onnx_read_pair(field->body, &pair) != TSR_OK)
        return false;
    (void)tsr_text_take(&pair.key, TSR_NOTE_TYPE);
    for (size_t i = 0; i < meta->count; i++)
        if (tsr_text_is(pair.key, meta->entries[i].key))
            return true;
    return false;
}
