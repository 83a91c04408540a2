#include "formats/flax/arrays.h"

#include <stdio.h>

#include "formats/import/array_types.h"
#include "formats/import/builder.h"

#define CHUNKED_KEY "__msgpack_chunked_array__"

/* A chunked array's map of chunks, after its head. */
typedef struct {
    tsr_reader entries;
    uint64_t count;
} chunk_list;

/* Flax writes a tuple as a map whose keys are "0", "1" and so on. */
static tsr_status expect_position(tsr_reader *reader, const char *field, uint64_t position) {
    tsr_msgpack_item key;
    char expected[24];
    (void)snprintf(expected, sizeof expected, "%" PRIu64, position);
    TSR_TRY(tsr_msgpack_expect(reader, field, TSR_MSGPACK_STRING, &key));
    if (!tsr_text_is(tsr_msgpack_text(&key), expected))
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, key.offset, "has the key '%.*s', expected '%s'",
                           TSR_SHOW_TEXT(tsr_msgpack_text(&key)), expected);
    return TSR_OK;
}

static tsr_status read_shape(tsr_reader *reader, tsr_msgpack_kind container, tsr_flax_array *out) {
    tsr_msgpack_item head, length;
    TSR_TRY(tsr_msgpack_expect(reader, "the shape", container, &head));
    for (uint64_t axis = 0; axis < head.value; axis++) {
        if (container == TSR_MSGPACK_MAP)
            TSR_TRY(expect_position(reader, "the shape", axis));
        TSR_TRY(tsr_msgpack_expect(reader, "a dimension", TSR_MSGPACK_UNSIGNED, &length));
        if (axis < TSR_MAX_RANK)
            out->shape[axis] = length.value;
    }
    out->entry.rank = (uint32_t)head.value;
    out->entry.shape = out->shape;
    return TSR_OK;
}

static tsr_status check_size(tsr_flax_array *array, uint64_t offset, tsr_error *err) {
    tsr_entry *entry = &array->entry;
    if (!array->type || entry->rank > TSR_MAX_RANK)
        return TSR_OK;
    uint64_t size = 0;
    entry->dtype = array->type->dtype;
    TSR_TRY(tsr_payload_size(array->type->unit_values > 1 ? TSR_DTYPE_U8 : entry->dtype, entry->rank, entry->shape,
                             &size, err));
    if (size != entry->size)
        return TSR_FAIL_AT(err, TSR_ERR_SHAPE, "the data", offset, "has %" PRIu64 " bytes, expected %" PRIu64,
                           entry->size, size);
    return TSR_OK;
}

tsr_status tsr_flax_read_array(tsr_reader body, tsr_flax_array *out) {
    tsr_msgpack_item head, type, data;
    *out = (tsr_flax_array){0};
    TSR_TRY(tsr_msgpack_expect(&body, "the array", TSR_MSGPACK_ARRAY, &head));
    TSR_TRY(read_shape(&body, TSR_MSGPACK_ARRAY, out));
    TSR_TRY(tsr_msgpack_expect(&body, "the dtype", TSR_MSGPACK_STRING, &type));
    TSR_TRY(tsr_msgpack_expect(&body, "the data", TSR_MSGPACK_BYTES, &data));
    if (head.value != 3 || tsr_reader_left(&body) > 0)
        return TSR_FAIL_AT(body.err, TSR_ERR_FORMAT, "the array", head.offset, "is not just a shape, a dtype and data");
    out->type_name = tsr_msgpack_text(&type);
    out->type = tsr_array_type(out->type_name);
    out->entry.data = data.body.base;
    out->entry.size = data.body.size;
    return check_size(out, data.offset, body.err);
}

/* ---- Chunks ---- */

bool tsr_flax_is_chunked(tsr_reader reader, const tsr_msgpack_item *map) {
    tsr_msgpack_item key;
    reader.err = NULL;
    return map->value > 0 && tsr_msgpack_expect(&reader, "", TSR_MSGPACK_STRING, &key) == TSR_OK &&
           tsr_text_is(tsr_msgpack_text(&key), CHUNKED_KEY);
}

static tsr_status read_chunk(tsr_reader *reader, uint64_t position, tsr_flax_array *out) {
    tsr_msgpack_item item;
    TSR_TRY(expect_position(reader, "the map of chunks", position));
    TSR_TRY(tsr_msgpack_expect(reader, "a chunk", TSR_MSGPACK_EXTENSION, &item));
    if (item.value != TSR_FLAX_ARRAY)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "a chunk", item.offset, "is not an array");
    return tsr_flax_read_array(item.body, out);
}

static tsr_status produce_chunks(void *context, tsr_sink sink, tsr_error *err) {
    chunk_list list = *(const chunk_list *)context;
    list.entries.err = err;
    for (uint64_t i = 0; i < list.count; i++) {
        tsr_flax_array chunk;
        TSR_TRY(read_chunk(&list.entries, i, &chunk));
        TSR_TRY(sink.write(sink.context, chunk.entry.data, chunk.entry.size, err));
    }
    return TSR_OK;
}

static tsr_status read_chunks(tsr_source *source, tsr_reader *reader, tsr_flax_array *out) {
    tsr_msgpack_item head;
    TSR_TRY(tsr_msgpack_expect(reader, "the map of chunks", TSR_MSGPACK_MAP, &head));
    chunk_list *list = tsr_source_alloc(source, sizeof *list);
    if (!list)
        return tsr_out_of_memory(reader->err);
    *list = (chunk_list){*reader, head.value};
    out->entry.produce = produce_chunks;
    out->entry.context = list;
    for (uint64_t i = 0; i < list->count; i++) {
        tsr_flax_array chunk;
        uint64_t offset = tsr_reader_offset(reader);
        TSR_TRY(read_chunk(reader, i, &chunk));
        if (i > 0 && chunk.type != out->type)
            return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "a chunk", offset, "has another dtype than the first");
        out->type = chunk.type;
        out->type_name = chunk.type_name;
        out->entry.size += chunk.entry.size;
    }
    return TSR_OK;
}

tsr_status tsr_flax_read_chunked(tsr_source *source, tsr_reader *reader, const tsr_msgpack_item *map,
                                 tsr_flax_array *out) {
    tsr_msgpack_item key, flag;
    *out = (tsr_flax_array){0};
    TSR_TRY(tsr_msgpack_next(reader, CHUNKED_KEY, &key));
    TSR_TRY(tsr_msgpack_expect(reader, CHUNKED_KEY, TSR_MSGPACK_BOOL, &flag));
    for (int i = 0; i < 2 && map->value == 3; i++) {
        TSR_TRY(tsr_msgpack_expect(reader, "a chunked array's key", TSR_MSGPACK_STRING, &key));
        if (tsr_text_is(tsr_msgpack_text(&key), "shape"))
            TSR_TRY(read_shape(reader, TSR_MSGPACK_MAP, out));
        else if (tsr_text_is(tsr_msgpack_text(&key), "chunks"))
            TSR_TRY(read_chunks(source, reader, out));
        else
            break;
    }
    if (!out->entry.shape || !out->type_name.data)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "the chunked array", map->offset,
                           "is not just a shape and chunks");
    return check_size(out, map->offset, reader->err);
}
