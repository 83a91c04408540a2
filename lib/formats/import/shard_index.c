#include "formats/import/shard_index.h"

#include "formats/syntax/json.h"

static tsr_reader after_byte_order_mark(const tsr_file *file, tsr_error *err) {
    tsr_reader reader = tsr_reader_over(file->data, file->size, err);
    reader.pos = file->size >= 3 && memcmp(file->data, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
    return reader;
}

bool tsr_is_shard_index(const tsr_file *file) {
    static const char key[] = "\"weight_map\"";
    tsr_reader reader = after_byte_order_mark(file, NULL);
    return tsr_json_peek(&reader) == '{' && !memchr(file->data, '\0', tsr_min(file->size, 16)) &&
           memmem(file->data, tsr_min(file->size, TSR_LIMIT_META), key, sizeof key - 1);
}

bool tsr_shard_index_mark(tsr_shard_index *index, const char *name, size_t name_size) {
    tsr_index_row *found =
        bsearch(&(tsr_text){name, name_size}, index->rows, index->count, sizeof *found, tsr_compare_texts);
    if (found)
        found->seen = true;
    return found && tsr_compare_texts(&found->shard, &index->current) == 0;
}

static tsr_status parse_shard(tsr_shard_index *index, tsr_reader *reader, tsr_text *out) {
    TSR_TRY(tsr_json_string(reader, "a file name in weight_map", &index->arena, out));
    size_t count = index->shard_count;
    if (count > 0 && tsr_compare_texts(&index->shards[count - 1], out) == 0)
        return TSR_OK;
    TSR_TRY(tsr_reserve(&index->shards, &index->shard_capacity, count + 1, sizeof *out, reader->err));
    index->shards[index->shard_count++] = *out;
    return TSR_OK;
}

/* Keras lists groups of tensors, and gives an array of files for one that spans several. `out` is the last. */
static tsr_status parse_shards(tsr_shard_index *index, tsr_reader *reader, tsr_text *out) {
    if (!tsr_json_accept(reader, '['))
        return parse_shard(index, reader, out);
    do
        TSR_TRY(parse_shard(index, reader, out));
    while (tsr_json_accept(reader, ','));
    return tsr_json_accept(reader, ']') ? TSR_OK
                                        : TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "an array in weight_map",
                                                      tsr_reader_offset(reader), "is malformed: expected ',' or ']'");
}

static tsr_status parse_weight_map(tsr_shard_index *index, tsr_reader *reader) {
    for (size_t members = 0;;) {
        tsr_index_row item = {0};
        TSR_TRY(tsr_json_next_member(reader, "weight_map", &index->arena, &members, &item.name));
        if (!item.name.data)
            return TSR_OK;
        TSR_TRY(parse_shards(index, reader, &item.shard));
        if (index->count == TSR_LIMIT_TENSORS)
            return TSR_FAIL(reader->err, TSR_ERR_LIMIT,
                            "weight_map passes the limit of %d names; name the shards instead, some at a time",
                            TSR_LIMIT_TENSORS);
        TSR_TRY(tsr_reserve(&index->rows, &index->capacity, index->count + 1, sizeof item, reader->err));
        index->rows[index->count++] = item;
    }
}

tsr_status tsr_shard_index_parse(tsr_shard_index *index, const tsr_file *file, tsr_error *err) {
    tsr_reader reader = after_byte_order_mark(file, err);
    for (size_t members = 0;;) {
        tsr_text key;
        TSR_TRY(tsr_json_next_member(&reader, "the index", &index->arena, &members, &key));
        if (!key.data)
            break;
        if (tsr_text_is(key, "metadata") && tsr_json_peek(&reader) == '{')
            index->metadata = reader;
        TSR_TRY(tsr_text_is(key, "weight_map") ? parse_weight_map(index, &reader)
                                               : tsr_json_skip(&reader, "a field of the index", NULL));
    }
    TSR_TRY(tsr_json_end(&reader, "the index"));
    if (index->count == 0)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "weight_map is missing or empty");

    tsr_sort(index->shards, index->shard_count, sizeof *index->shards, tsr_compare_texts);
    size_t distinct = 1;
    for (size_t i = 1; i < index->shard_count; i++)
        if (tsr_compare_texts(&index->shards[distinct - 1], &index->shards[i]) != 0)
            index->shards[distinct++] = index->shards[i];
    index->shard_count = distinct;
    tsr_sort(index->rows, index->count, sizeof *index->rows, tsr_compare_texts);
    for (size_t i = 1; i < index->count; i++)
        if (tsr_compare_texts(&index->rows[i - 1], &index->rows[i]) == 0)
            return TSR_FAIL(err, TSR_ERR_FORMAT, "weight_map lists '%.*s' twice", TSR_SHOW_TEXT(index->rows[i].name));
    return TSR_OK;
}

void tsr_shard_index_free(tsr_shard_index *index) {
    free(index->rows);
    free(index->shards);
    tsr_arena_free(&index->arena);
}
