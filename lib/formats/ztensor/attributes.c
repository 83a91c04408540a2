#include "formats/ztensor/attributes.h"

#include <math.h>

#include "formats/syntax/json.h"
#include "formats/syntax/value_text.h"
#include "tensor/value_width.h"

enum { MAX_DEPTH = 32, MAX_KEY_SIZE = 1024 };

static bool is_block_key(tsr_text key) {
    return tsr_text_is(key, TSR_ZT_BLOCK_VALUES) || tsr_text_is(key, TSR_ZT_BLOCK_BYTES);
}

/* ---- Reading ---- */

/* Makes a value that points into `item`. Returns false for an item that is no scalar of a metadata type. */
static bool to_value(tsr_cbor_item *item, tsr_value *out) {
    *out = (tsr_value){.type = TSR_VALUE_I64, .data = &item->value, .size = sizeof item->value};
    switch (item->kind) {
    case TSR_CBOR_TEXT:
    case TSR_CBOR_BYTES:
        *out = (tsr_value){.type = item->kind == TSR_CBOR_TEXT ? TSR_VALUE_STRING : TSR_VALUE_BYTES,
                           .data = item->text.data,
                           .size = item->text.size};
        return true;
    case TSR_CBOR_FLOAT:
        *out = (tsr_value){.type = TSR_VALUE_F64, .data = &item->real, .size = sizeof item->real};
        return true;
    case TSR_CBOR_BOOL:
        *out = (tsr_value){.type = TSR_VALUE_BOOL, .data = &item->value, .size = 1};
        return true;
    case TSR_CBOR_UNSIGNED:
        out->type = item->value > INT64_MAX ? TSR_VALUE_U64 : TSR_VALUE_I64;
        return true;
    case TSR_CBOR_NEGATIVE:
        item->value = ~item->value;
        return item->value > INT64_MAX;
    default:
        return false;
    }
}

static tsr_status append_scalar(tsr_cbor_item *item, tsr_buffer *json, bool *possible, tsr_error *err) {
    if (item->kind == TSR_CBOR_NULL)
        return tsr_buffer_append(json, "null", strlen("null"), err);
    if (item->kind == TSR_CBOR_TEXT && tsr_is_utf8(item->text.data, item->text.size))
        return tsr_json_write_string(tsr_buffer_sink(json), item->text.data, item->text.size, err);
    tsr_value value;
    *possible &= to_value(item, &value) && tsr_value_width(value.type) > 0 && isfinite(item->real);
    if (!*possible)
        return TSR_OK;
    tsr_buffer text = {0};
    tsr_value_label label;
    tsr_status status = tsr_value_to_text(&value, &label, &text, err);
    if (status == TSR_OK && value.type == TSR_VALUE_F64 && !strpbrk(text.data, ".e"))
        status = tsr_buffer_append(&text, ".0", 2, err); /* So that it is read back as a float. */
    if (status == TSR_OK)
        status = tsr_buffer_append(json, text.data, text.size, err);
    free(text.data);
    return status;
}

/* Appends the next item, whose depth has been checked. Clears `possible` at something that JSON cannot say. */
static tsr_status append_json(tsr_reader *reader, bool is_key, tsr_buffer *json, bool *possible) {
    tsr_cbor_item item;
    TSR_TRY(tsr_cbor_next(reader, "attribute", &item));
    if (json->size > TSR_LIMIT_META)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, "attribute", item.offset,
                           "passes the limit of %" PRIu64 " bytes of metadata; save large values as tensors",
                           TSR_LIMIT_META);
    bool is_map = item.kind == TSR_CBOR_MAP;
    *possible &= !is_key || item.kind == TSR_CBOR_TEXT;
    if (!is_map && item.kind != TSR_CBOR_ARRAY)
        return append_scalar(&item, json, possible, reader->err);
    TSR_TRY(tsr_buffer_append(json, is_map ? "{" : "[", 1, reader->err));
    for (bool first = true; *possible && tsr_cbor_more(reader, &item); first = false) {
        TSR_TRY(tsr_buffer_append(json, ",", !first, reader->err));
        TSR_TRY(append_json(reader, is_map, json, possible));
        if (is_map && *possible) {
            TSR_TRY(tsr_buffer_append(json, ":", 1, reader->err));
            TSR_TRY(append_json(reader, false, json, possible));
        }
    }
    return tsr_buffer_append(json, is_map ? "}" : "]", 1, reader->err);
}

static tsr_status set_compound(tsr_source *source, tsr_meta_owner owner, tsr_text key, tsr_reader encoded) {
    tsr_buffer json = {0};
    bool possible = true;
    tsr_status status = append_json(&encoded, false, &json, &possible);
    tsr_value value = {.type = TSR_VALUE_JSON, .data = json.data, .size = json.size};
    if (!possible) {
        value = (tsr_value){.type = TSR_VALUE_BYTES, .data = encoded.base, .size = encoded.size};
        tsr_source_remark(source, "kept the attribute '%.*s' as CBOR bytes, since JSON cannot say it",
                          TSR_SHOW_TEXT(key));
    }
    if (status == TSR_OK)
        status = tsr_source_set_meta(source, owner, key.data, key.size, &value, encoded.err);
    free(json.data);
    return status;
}

static tsr_status set_attribute(tsr_source *source, tsr_meta_owner owner, tsr_text key, tsr_reader encoded) {
    tsr_reader reader = encoded;
    tsr_cbor_item item;
    TSR_TRY(tsr_cbor_next(&reader, "attribute", &item));
    tsr_value value;
    if (!to_value(&item, &value))
        return set_compound(source, owner, key, encoded);
    return tsr_source_set_meta(source, owner, key.data, key.size, &value, encoded.err);
}

tsr_status tsr_zt_read_attributes(tsr_source *source, tsr_meta_owner owner, tsr_cbor_member attributes, bool is_ggml) {
    if (attributes.at.size == 0)
        return TSR_OK;
    tsr_cbor_item head;
    TSR_TRY(tsr_cbor_open(&attributes, TSR_CBOR_MAP, &head));
    while (tsr_cbor_more(&attributes.at, &head)) {
        tsr_text key;
        tsr_reader value;
        TSR_TRY(tsr_cbor_entry(&attributes.at, attributes.key, &key, &value));
        if (!is_ggml || !is_block_key(key))
            TSR_TRY(set_attribute(source, owner, key, value));
    }
    return TSR_OK;
}

/* ---- Writing ---- */

typedef struct {
    tsr_text key; /* First, for tsr_cbor_compare_keys. */
    tsr_value value;
    json_t *json;
} keyed;

/* Text that is not UTF-8 goes as bytes. */
static tsr_status put_text(const tsr_cbor_writer *writer, tsr_text text) {
    return tsr_cbor_put_string(writer, tsr_is_utf8(text.data, text.size) ? TSR_CBOR_TEXT : TSR_CBOR_BYTES, text);
}

static bool fits_depth(json_t *node, unsigned depth) {
    bool fits = depth <= MAX_DEPTH;
    for (size_t i = 0; fits && i < json_array_size(node); i++)
        fits = fits_depth(json_array_get(node, i), depth + 1);
    for (void *at = json_object_iter(node); fits && at; at = json_object_iter_next(node, at))
        fits = fits_depth(json_object_iter_value(at), depth + 1);
    return fits;
}

static tsr_status put_json(const tsr_cbor_writer *writer, json_t *node);

static tsr_status put_json_object(const tsr_cbor_writer *writer, json_t *object) {
    size_t count = 0;
    keyed *members = calloc(json_object_size(object) + 1, sizeof *members);
    if (!members)
        return tsr_out_of_memory(writer->err);
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at))
        members[count++] = (keyed){.key = tsr_text_of(json_object_iter_key(at)), .json = json_object_iter_value(at)};
    tsr_sort(members, count, sizeof *members, tsr_cbor_compare_keys);
    tsr_status status = tsr_cbor_put(writer, TSR_CBOR_MAP, count);
    for (size_t i = 0; status == TSR_OK && i < count; i++)
        if ((status = put_text(writer, members[i].key)) == TSR_OK)
            status = put_json(writer, members[i].json);
    free(members);
    return status;
}

static tsr_status put_json(const tsr_cbor_writer *writer, json_t *node) {
    switch (json_typeof(node)) {
    case JSON_OBJECT:
        return put_json_object(writer, node);
    case JSON_ARRAY:
        TSR_TRY(tsr_cbor_put(writer, TSR_CBOR_ARRAY, json_array_size(node)));
        for (size_t i = 0; i < json_array_size(node); i++)
            TSR_TRY(put_json(writer, json_array_get(node, i)));
        return TSR_OK;
    case JSON_STRING:
        return put_text(writer, (tsr_text){json_string_value(node), json_string_length(node)});
    case JSON_INTEGER:
        return tsr_cbor_put_signed(writer, json_integer_value(node));
    case JSON_REAL:
        return tsr_cbor_put_float(writer, json_real_value(node));
    default:
        return tsr_cbor_put(writer, json_is_null(node) ? TSR_CBOR_NULL : TSR_CBOR_BOOL, json_is_true(node));
    }
}

/* JSON that does not parse, or is too deep for a manifest, goes as text. */
static tsr_status put_json_text(const tsr_cbor_writer *writer, tsr_text text, unsigned depth, bool *retyped) {
    json_error_t error;
    json_t *root = json_loadb(text.data, text.size, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, &error);
    if (!root && json_error_code(&error) == json_error_out_of_memory)
        return tsr_out_of_memory(writer->err);
    bool usable = root && fits_depth(root, depth);
    *retyped = !usable || !(json_is_object(root) || json_is_array(root) || json_is_null(root));
    tsr_status status = usable ? put_json(writer, root) : put_text(writer, text);
    json_decref(root);
    return status;
}

/* Item `index` of an array, or item 0 of a scalar. */
static tsr_status put_item(const tsr_cbor_writer *writer, const tsr_value *value, uint64_t index) {
    tsr_text text = {value->data, value->size};
    switch (value->type) {
    case TSR_VALUE_F32:
        return tsr_cbor_put_float(writer, ((const float *)value->data)[index]);
    case TSR_VALUE_F64:
        return tsr_cbor_put_float(writer, ((const double *)value->data)[index]);
    case TSR_VALUE_I8:
        return tsr_cbor_put_signed(writer, ((const int8_t *)value->data)[index]);
    case TSR_VALUE_I16:
        return tsr_cbor_put_signed(writer, ((const int16_t *)value->data)[index]);
    case TSR_VALUE_I32:
        return tsr_cbor_put_signed(writer, ((const int32_t *)value->data)[index]);
    case TSR_VALUE_I64:
        return tsr_cbor_put_signed(writer, ((const int64_t *)value->data)[index]);
    case TSR_VALUE_STRING:
        if (value->is_array)
            text.data = tsr_value_string_at(value, index, &text.size);
        return put_text(writer, text);
    default:
        break;
    }
    uint64_t number = 0;
    size_t width = tsr_value_width(value->type);
    if (width == 0)
        return tsr_cbor_put_string(writer, TSR_CBOR_BYTES, text);
    memcpy(&number, text.data + index * width, width);
    return tsr_cbor_put(writer, value->type == TSR_VALUE_BOOL ? TSR_CBOR_BOOL : TSR_CBOR_UNSIGNED, number);
}

static tsr_status put_value(const tsr_cbor_writer *writer, const tsr_value *value, unsigned depth, bool *retyped) {
    tsr_value_type type = value->type;
    if (type == TSR_VALUE_JSON)
        return put_json_text(writer, (tsr_text){value->data, value->size}, depth, retyped);
    *retyped = value->is_array || !(tsr_value_is_text(value) || type == TSR_VALUE_BYTES || type == TSR_VALUE_BOOL ||
                                    type == TSR_VALUE_I64 || type == TSR_VALUE_F64);
    if (value->is_array)
        TSR_TRY(tsr_cbor_put(writer, TSR_CBOR_ARRAY, value->count));
    for (uint64_t i = 0; i < (value->is_array ? value->count : 1); i++)
        TSR_TRY(put_item(writer, value, i));
    return TSR_OK;
}

tsr_status tsr_zt_write_attributes(const tsr_cbor_writer *writer, const tsr_export_meta *meta,
                                   const tsr_dtype_info *blocks, unsigned depth, tsr_zt_losses *losses) {
    keyed *entries = calloc(meta->count + 2, sizeof *entries);
    if (!entries)
        return tsr_out_of_memory(writer->err);
    size_t count = 0;
    const char *key = NULL;
    for (size_t i = 0; tsr_export_meta_at(meta, i, &key, &entries[count].value); i++) {
        tsr_text name = entries[count].key = tsr_text_of(key);
        bool fits = name.size > 0 && name.size <= MAX_KEY_SIZE && !(blocks && is_block_key(name));
        count += fits;
        losses->left_out += !fits;
    }
    const int64_t sizes[] = {blocks ? blocks->unit_values : 0, blocks ? blocks->unit_bytes : 0};
    for (size_t i = 0; blocks && i < TSR_COUNT_OF(sizes); i++)
        entries[count++] = (keyed){.key = tsr_text_of(i == 0 ? TSR_ZT_BLOCK_VALUES : TSR_ZT_BLOCK_BYTES),
                                   .value = {.type = TSR_VALUE_I64, .data = &sizes[i], .size = sizeof sizes[i]}};
    tsr_sort(entries, count, sizeof *entries, tsr_cbor_compare_keys);

    tsr_status status = tsr_cbor_put(writer, TSR_CBOR_MAP, count);
    for (size_t i = 0; status == TSR_OK && i < count; i++) {
        bool retyped = false;
        if ((status = put_text(writer, entries[i].key)) == TSR_OK)
            status = put_value(writer, &entries[i].value, depth + 1, &retyped);
        losses->retyped += retyped;
    }
    free(entries);
    return status;
}
