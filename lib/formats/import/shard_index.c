/* The Hub's shard indexes: JSON whose weight_map says which file holds each tensor. */
#include "formats/import/source_state.h"
#include "formats/syntax/json.h"
#include "formats/syntax/message.h"

typedef struct {
    tsr_text name, shard;
    bool seen;
} listing;

struct tsr_shard_index {
    tsr_arena arena;
    listing *listings; /* In order of names, once parsed. */
    tsr_text *shards;  /* Each once, in order. */
    size_t count, capacity, shard_count;
    tsr_text current; /* The shard being read. */
    tsr_reader metadata;
};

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

static int compare_shards(const void *a, const void *b) {
    return tsr_compare_texts(&((const listing *)a)->shard, &((const listing *)b)->shard);
}

bool tsr_shard_index_mark(tsr_shard_index *index, const char *name, size_t name_size) {
    listing *found =
        bsearch(&(tsr_text){name, name_size}, index->listings, index->count, sizeof *found, tsr_compare_texts);
    if (found)
        found->seen = true;
    return found && tsr_compare_texts(&found->shard, &index->current) == 0;
}

static tsr_status parse_weight_map(tsr_shard_index *index, tsr_reader *reader) {
    for (size_t members = 0;;) {
        listing item = {0};
        TSR_TRY(tsr_json_next_member(reader, "weight_map", &index->arena, &members, &item.name));
        if (!item.name.data)
            return TSR_OK;
        TSR_TRY(tsr_json_string(reader, "a file name in weight_map", &index->arena, &item.shard));
        if (index->count == TSR_LIMIT_TENSORS)
            return TSR_FAIL(reader->err, TSR_ERR_LIMIT, "weight_map passes the limit of %d names", TSR_LIMIT_TENSORS);
        TSR_TRY(tsr_reserve(&index->listings, &index->capacity, index->count + 1, sizeof item, reader->err));
        index->listings[index->count++] = item;
    }
}

static tsr_status parse(tsr_shard_index *index, const tsr_file *file, tsr_error *err) {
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

    tsr_sort(index->listings, index->count, sizeof *index->listings, compare_shards);
    for (size_t i = 0, capacity = 0; i < index->count; i++)
        if (i == 0 || compare_shards(&index->listings[i - 1], &index->listings[i]) != 0) {
            TSR_TRY(tsr_reserve(&index->shards, &capacity, index->shard_count + 1, sizeof *index->shards, err));
            index->shards[index->shard_count++] = index->listings[i].shard;
        }
    tsr_sort(index->listings, index->count, sizeof *index->listings, tsr_compare_texts);
    for (size_t i = 1; i < index->count; i++)
        if (tsr_compare_texts(&index->listings[i - 1], &index->listings[i]) == 0)
            return TSR_FAIL(err, TSR_ERR_FORMAT, "weight_map lists '%.*s' twice",
                            TSR_SHOW_TEXT(index->listings[i].name));
    return TSR_OK;
}

/* The index's own metadata, but for the totals, which describe the files and not the model. */
static tsr_status keep_metadata(tsr_source *source, tsr_shard_index *index, tsr_error *err) {
    tsr_reader *reader = &index->metadata;
    for (size_t members = 0; reader->base;) {
        tsr_text key, text;
        TSR_TRY(tsr_json_next_member(reader, "metadata", &index->arena, &members, &key));
        if (!key.data)
            break;
        bool is_string = tsr_json_peek(reader) == '"';
        TSR_TRY(is_string ? tsr_json_string(reader, "metadata", &index->arena, &text)
                          : tsr_json_skip(reader, "metadata", &text));
        tsr_value value = {is_string ? TSR_VALUE_STRING : TSR_VALUE_JSON, .data = text.data, .size = text.size};
        if (!tsr_text_is(key, "total_size") && !tsr_text_is(key, "total_parameters"))
            TSR_TRY(tsr_source_set_meta(source, TSR_META_COLLECTION, key.data, key.size, &value, err));
    }
    return TSR_OK;
}

/* Looks for every shard before any is read, so that one message can name all that are missing. */
static tsr_status find_shards(tsr_source *source, const tsr_shard_index *index, const tsr_file *file, tsr_error *err) {
    tsr_name_list missing = {0};
    for (size_t i = 0; i < index->shard_count; i++) {
        const tsr_file *shard = NULL;
        tsr_text name = index->shards[i];
        tsr_status status = tsr_source_open_sibling(source, file, name.data, name.size, &shard, err);
        if (status == TSR_ERR_NOT_FOUND)
            tsr_name_list_add(&missing, name.data, name.size);
        else
            TSR_TRY(status);
    }
    if (missing.count > 0)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "%zu of %zu shards %s missing: %s", missing.count, index->shard_count,
                        missing.count == 1 ? "is" : "are", tsr_name_list_finish(&missing));
    return TSR_OK;
}

static tsr_status check_complete(const tsr_shard_index *index, tsr_error *err) {
    for (size_t i = 0; i < index->count; i++)
        if (!index->listings[i].seen)
            return TSR_FAIL(err, TSR_ERR_FORMAT,
                            "it lists tensor '%.*s' in %.*s, but no shard holds that; to take what they do hold, name "
                            "the shards instead",
                            TSR_SHOW_TEXT(index->listings[i].name), TSR_SHOW_TEXT(index->listings[i].shard));
    return TSR_OK;
}

static tsr_status read_shards(tsr_source *source, tsr_shard_index *index, const tsr_file *file, tsr_error *err) {
    tsr_status status = parse(index, file, err);
    if (status == TSR_OK)
        status = find_shards(source, index, file, err);
    TSR_TRY(tsr_in_context(status, err, "%s: shard index", file->path));

    bool all_are_new = true; /* The caller may have named some of them already. */
    for (size_t i = 0; i < index->shard_count; i++) {
        const tsr_file *shard = NULL;
        index->current = index->shards[i];
        TSR_TRY(tsr_source_open_sibling(source, file, index->current.data, index->current.size, &shard, err));
        all_are_new &= !tsr_source_has_read(source, shard->path);
        TSR_TRY(tsr_source_read_file(source, shard, err));
    }
    status = all_are_new ? check_complete(index, err) : TSR_OK;
    if (status == TSR_OK)
        status = keep_metadata(source, index, err);
    return tsr_in_context(status, err, "%s: shard index", file->path);
}

tsr_status tsr_source_read_index(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_shard_index index = {0};
    ((tsr_mapping *)file)->was_read = true;
    source->index = &index;
    tsr_status status = read_shards(source, &index, file, err);
    source->index = NULL;
    free(index.listings);
    free(index.shards);
    tsr_arena_free(&index.arena);
    return status;
}
