/* Flax's serialization: one MessagePack tree of maps, plain values and arrays. */
#include <stdio.h>

#include "formats/flax/arrays.h"
#include "formats/import/array_types.h"
#include "formats/import/builder.h"
#include "formats/import/unread.h"
#include "formats/syntax/message.h"
#include "formats/syntax/node_writer.h"
#include "formats/syntax/path.h"

#define STRUCTURE_LIMIT (64 * TSR_MIB)
#define PROBED_ITEMS 65536

typedef struct {
    tsr_source *source;
    const tsr_file *file;
    tsr_reader reader;
    tsr_node_writer json;
    tsr_joined_name path, indexed_path; /* A shard index joins the keys with slashes. */
    unsigned depth;
    bool nested; /* Whether anything was met that a flat dict of tensors lacks. */
} walker;

static tsr_status read_value(walker *w);

/* ---- Leaves ---- */

static const char *item_name(const walker *w) {
    return w->depth > 0 ? w->path.data : NULL;
}

static tsr_status leave_out(walker *w, const char *reason, tsr_text detail) {
    tsr_node_raw(&w->json, "null");
    w->nested = true;
    return tsr_source_unsupported(w->source, item_name(w), w->path.size, w->reader.err, "%s%.*s", reason,
                                  TSR_SHOW_TEXT(detail));
}

static tsr_status add_array(walker *w, tsr_flax_array *array) {
    tsr_source_mention(w->source, w->indexed_path.data, w->indexed_path.size);
    if (!array->type)
        return leave_out(w, "a store has no dtype for its ", array->type_name);
    if (array->entry.rank > TSR_MAX_RANK)
        return leave_out(w, "its rank is over 32", TSR_TEXT(""));
    array->entry.name = item_name(w);
    array->entry.name_size = w->path.size;
    tsr_node_raw(&w->json, "{\"tensor\":");
    tsr_node_name(&w->json, w->path.data);
    tsr_node_raw(&w->json, "}");
    TSR_TRY(tsr_entry_pack(w->source, &array->entry, w->reader.err));
    return tsr_source_add(w->source, &array->entry, w->reader.err);
}

static tsr_status in_place(const walker *w, tsr_status status) {
    return w->depth > 0 ? tsr_in_context(status, w->reader.err, "'%.500s'", w->path.data) : status;
}

static tsr_status read_complex(walker *w, tsr_reader body) {
    tsr_msgpack_item head, real, imaginary;
    TSR_TRY(tsr_msgpack_expect(&body, "a complex number", TSR_MSGPACK_ARRAY, &head));
    TSR_TRY(tsr_msgpack_expect(&body, "its real part", TSR_MSGPACK_FLOAT, &real));
    TSR_TRY(tsr_msgpack_expect(&body, "its imaginary part", TSR_MSGPACK_FLOAT, &imaginary));
    if (head.value != 2 || tsr_reader_left(&body) > 0)
        return TSR_FAIL_AT(body.err, TSR_ERR_FORMAT, "a complex number", head.offset, "is not a pair");
    tsr_node_raw(&w->json, "{\"complex\":[");
    tsr_node_float(&w->json, real.real);
    tsr_node_raw(&w->json, ",");
    tsr_node_float(&w->json, imaginary.real);
    tsr_node_raw(&w->json, "]}");
    w->nested = true;
    return TSR_OK;
}

static tsr_status read_extension(walker *w, const tsr_msgpack_item *item) {
    if (item->value == TSR_FLAX_COMPLEX)
        return in_place(w, read_complex(w, item->body));
    if (item->value != TSR_FLAX_ARRAY && item->value != TSR_FLAX_SCALAR)
        return leave_out(w, "it is a MessagePack extension that Flax does not write", TSR_TEXT(""));
    tsr_flax_array array;
    TSR_TRY(in_place(w, tsr_flax_read_array(item->body, &array)));
    if (item->value == TSR_FLAX_ARRAY || !array.type || array.type->unit_values > 1 || array.entry.rank > 0)
        return add_array(w, &array);
    tsr_node_scalar(&w->json, array.type->dtype, array.entry.data);
    w->nested = true;
    return TSR_OK;
}

static tsr_status write_plain(walker *w, const tsr_msgpack_item *item) {
    tsr_text text = tsr_msgpack_text(item);
    char digits[48];
    switch (item->kind) {
    case TSR_MSGPACK_NIL:
    case TSR_MSGPACK_BOOL:
        tsr_node_raw(&w->json, item->kind == TSR_MSGPACK_NIL ? "null" : item->value ? "true" : "false");
        break;
    case TSR_MSGPACK_UNSIGNED:
    case TSR_MSGPACK_NEGATIVE:
        if (item->kind == TSR_MSGPACK_UNSIGNED && item->value > INT64_MAX)
            (void)snprintf(digits, sizeof digits, "{\"int\":\"%" PRIu64 "\"}", item->value);
        else
            (void)snprintf(digits, sizeof digits, "%" PRId64, (int64_t)item->value);
        tsr_node_raw(&w->json, digits);
        break;
    case TSR_MSGPACK_FLOAT:
        tsr_node_float(&w->json, item->real);
        break;
    case TSR_MSGPACK_STRING:
    case TSR_MSGPACK_BYTES:
        if (item->kind == TSR_MSGPACK_BYTES || !tsr_node_string(&w->json, text.data, text.size)) {
            tsr_node_raw(&w->json, "{\"bytes\":");
            tsr_node_base64(&w->json, text.data, text.size);
            tsr_node_raw(&w->json, "}");
        }
        break;
    default:
        return TSR_FAIL_AT(w->reader.err, TSR_ERR_FORMAT, "a key", item->offset, "is not a plain value");
    }
    return TSR_OK;
}

/* Orbax, Flax's multi-host checkpoints and T5X leave a note where an array was, and keep its values in a directory. */
static bool is_placeholder(const walker *w, tsr_text text) {
    return tsr_text_take(&text, "PLACEHOLDER://") || tsr_text_take(&text, "//GDAPlaceholder:") ||
           (tsr_has_suffix(w->path.data, ".driver") && tsr_text_take(&text, "zarr"));
}

/* ---- Containers ---- */

/* `key` is NULL in an array. Keys with no natural spelling go by their position. */
static tsr_status read_under(walker *w, const tsr_msgpack_item *key, uint64_t position) {
    char digits[24];
    tsr_text part = {digits, 0};
    if (!key || key->kind == TSR_MSGPACK_UNSIGNED)
        part.size = snprintf(digits, sizeof digits, "%" PRIu64, key ? key->value : position);
    else if (key->kind == TSR_MSGPACK_NEGATIVE)
        part.size = snprintf(digits, sizeof digits, "%" PRId64, (int64_t)key->value);
    else if (key->kind == TSR_MSGPACK_STRING)
        part = tsr_msgpack_text(key);
    else
        part.size = snprintf(digits, sizeof digits, "#%" PRIu64, position);
    w->nested |= w->depth > 0 || !key || key->kind != TSR_MSGPACK_STRING;

    size_t size = w->path.size;
    if (w->depth++ > 0) {
        tsr_name_append(&w->path, TSR_TEXT("."));
        tsr_name_append(&w->indexed_path, TSR_TEXT("/"));
    }
    tsr_name_append(&w->path, part);
    tsr_name_append(&w->indexed_path, part);
    TSR_TRY(read_value(w));
    w->depth--;
    w->path.size = w->indexed_path.size = size;
    w->path.data[size] = w->indexed_path.data[size] = '\0';
    return w->json.status;
}

static tsr_status read_container(walker *w, const tsr_msgpack_item *head) {
    if (w->depth == TSR_LIMIT_DEPTH)
        return TSR_FAIL_AT(w->reader.err, TSR_ERR_LIMIT, "a value", head->offset,
                           "nests past the limit of %d levels; save a flatter state", TSR_LIMIT_DEPTH);
    bool is_map = head->kind == TSR_MSGPACK_MAP;
    w->nested |= w->depth > 0 || !is_map;
    tsr_node_raw(&w->json, is_map ? "{\"dict\":[" : "{\"list\":[");
    for (uint64_t i = 0; i < head->value; i++) {
        tsr_msgpack_item key;
        tsr_node_raw(&w->json, i > 0 ? "," : "");
        if (is_map) {
            TSR_TRY(in_place(w, tsr_msgpack_next(&w->reader, "a key", &key)));
            tsr_node_raw(&w->json, "[");
            TSR_TRY(in_place(w, write_plain(w, &key)));
            tsr_node_raw(&w->json, ",");
        }
        TSR_TRY(read_under(w, is_map ? &key : NULL, i));
        tsr_node_raw(&w->json, is_map ? "]" : "");
    }
    tsr_node_raw(&w->json, "]}");
    return TSR_OK;
}

static tsr_status read_value(walker *w) {
    tsr_msgpack_item item;
    TSR_TRY(in_place(w, tsr_msgpack_next(&w->reader, "the value", &item)));
    if (item.kind == TSR_MSGPACK_MAP && tsr_flax_is_chunked(w->reader, &item)) {
        tsr_flax_array array;
        TSR_TRY(in_place(w, tsr_flax_read_chunked(w->source, &w->reader, &item, &array)));
        return add_array(w, &array);
    }
    if (item.kind == TSR_MSGPACK_MAP || item.kind == TSR_MSGPACK_ARRAY)
        return read_container(w, &item);
    if (item.kind == TSR_MSGPACK_EXTENSION)
        return read_extension(w, &item);
    if (w->depth == 0)
        return TSR_FAIL_AT(w->reader.err, TSR_ERR_FORMAT, "the value", 0, "is neither a tree nor an array");
    if (item.kind == TSR_MSGPACK_STRING && is_placeholder(w, tsr_msgpack_text(&item)))
        return leave_out(w, "its values are in a TensorStore directory, which tsrdb does not read", TSR_TEXT(""));
    w->nested = true;
    return write_plain(w, &item);
}

static tsr_status read_tree(walker *w, tsr_error *err) {
    TSR_TRY(read_value(w));
    TSR_TRY(w->json.status);
    TSR_TRY(tsr_source_check_tail(w->source, w->file, w->reader.pos, err));
    const tsr_value structure = {.type = TSR_VALUE_JSON, .data = w->json.text.data, .size = w->json.text.size};
    return w->nested ? tsr_source_set_meta(w->source, TSR_META_COLLECTION, TSR_STRUCTURE_KEY, 0, &structure, err)
                     : TSR_OK;
}

static tsr_status read_flax(tsr_source *source, const tsr_file *file, tsr_error *err) {
    walker w = {.source = source,
                .file = file,
                .reader = tsr_reader_over(file->data, file->size, err),
                .json = {.limit = STRUCTURE_LIMIT, .err = err}};
    tsr_status status = read_tree(&w, err);
    free(w.json.text.data);
    return status;
}

/* There is no magic, so this looks for the first array in the tree. */
static tsr_match probe_flax(const tsr_file *file) {
    tsr_reader reader = tsr_reader_over(file->data, file->size, NULL);
    for (uint64_t seen = 0, pending = 1; seen < pending && seen < PROBED_ITEMS; seen++) {
        tsr_msgpack_item item;
        tsr_flax_array array;
        bool whole = tsr_msgpack_next(&reader, "", &item) == TSR_OK;
        if (item.kind == TSR_MSGPACK_EXTENSION && (item.value == TSR_FLAX_ARRAY || item.value == TSR_FLAX_SCALAR))
            return whole && tsr_flax_read_array(item.body, &array) == TSR_OK ? TSR_MATCH_SURE : TSR_MATCH_PERHAPS;
        if (!whole)
            break;
        pending += item.kind == TSR_MSGPACK_MAP ? 2 * item.value : item.kind == TSR_MSGPACK_ARRAY ? item.value : 0;
    }
    return TSR_MATCH_NO;
}

const tsr_format tsr_format_flax = {
    .info = {.name = "flax", .suffixes = ".msgpack"},
    .probe = probe_flax,
    .read = read_flax,
};
