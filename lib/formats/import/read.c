#include "formats/import/read.h"

#include <fnmatch.h>

#include "formats/import/builder.h"
#include "formats/import/detect.h"
#include "formats/import/diagnose.h"
#include "formats/import/source.h"
#include "formats/import/source_files.h"
#include "formats/import/source_state.h"
#include "formats/syntax/json.h"
#include "formats/syntax/message.h"

/* Adds the path and the format to a reader's error. If the file is of another kind altogether, says that instead. */
static tsr_status explain(tsr_status status, const tsr_file *file, const tsr_format *format, tsr_error *err) {
    if (status == TSR_OK || status == TSR_ERR_MEMORY)
        return status;
    const tsr_format *actual = tsr_format_by_magic(file);
    if (actual && actual != format && format->probe && format->probe(file) == TSR_MATCH_NO)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is %s, not %s", file->path, actual->info.name, format->info.name);
    bool has_user_block = file->size > 0 && file->data[0] == 0 && format->probe && format->probe(file) != TSR_MATCH_NO;
    if (!actual && !has_user_block && (file->size > 0 || !format->is_native))
        TSR_TRY(tsr_diagnose(file, err));
    return tsr_in_context(status, err, "%s: %s", file->path, format->info.name);
}

static tsr_status run_reader(tsr_source *source, const tsr_file *file, const tsr_format *format, tsr_error *err) {
    ((tsr_mapping *)file)->was_read = true;
    size_t index = source->info.file_count;
    TSR_TRY(tsr_reserve(&source->inputs, &source->input_capacity, index + 1, sizeof *source->inputs, err));
    source->inputs[source->info.file_count++] =
        (tsr_input){.file = file, .format = format, .argument = source->argument};
    source->latest = 0;
    source->recognize = tsr_format_by_magic;
    if (file->size == 0 && !format->is_native) /* Some readers would accept an empty file as an empty model. */
        return tsr_diagnose(file, err);
    return explain(format->read(source, file, err), file, format, err);
}

tsr_status tsr_source_read_file(tsr_source *source, const tsr_file *file, tsr_error *err) {
    if (((const tsr_mapping *)file)->was_read)
        return TSR_OK;
    const tsr_format *format = source->forced;
    if (!format)
        TSR_TRY(tsr_format_detect(file, &format, err));
    if (!format->find_part)
        return run_reader(source, file, format, err);
    for (size_t index = 0;; index++) {
        const tsr_file *part = NULL;
        TSR_TRY(explain(format->find_part(source, file, index, &part, err), file, format, err));
        if (!part)
            return TSR_OK;
        TSR_TRY(run_reader(source, part, format, err));
    }
}

/* ---- Shard indexes ---- */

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

static bool is_wanted(const tsr_source *source, tsr_text name) {
    tsr_joined_name full = {0};
    tsr_name_append(&full, tsr_text_of(source->component));
    tsr_name_append(&full, name);
    return !source->options.glob || fnmatch(source->options.glob, full.data, 0) == 0;
}

static tsr_status check_complete(tsr_source *source, const tsr_shard_index *index, const tsr_file *file,
                                 tsr_error *err) {
    tsr_name_list absent = {0};
    for (size_t i = 0; i < index->count; i++) {
        const tsr_index_row *row = &index->rows[i];
        if (row->seen)
            continue;
        if (!source->options.skip_unsupported && is_wanted(source, row->name))
            return TSR_FAIL(err, TSR_ERR_FORMAT,
                            "it lists tensor '%.*s' in %.*s, but no shard holds that; --skip-unsupported takes what "
                            "they do hold",
                            TSR_SHOW_TEXT(row->name), TSR_SHOW_TEXT(row->shard));
        tsr_name_list_add(&absent, row->name.data, row->name.size);
    }
    if (absent.count > 0)
        tsr_source_remark(source, "%s lists %zu tensor%s that no shard holds: %s", file->path, absent.count,
                          tsr_plural(absent.count), tsr_name_list_finish(&absent));
    return TSR_OK;
}

static tsr_status read_shards(tsr_source *source, tsr_shard_index *index, const tsr_file *file, tsr_error *err) {
    tsr_status status = tsr_shard_index_parse(index, file, err);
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
    status = all_are_new ? check_complete(source, index, file, err) : TSR_OK;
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
    tsr_shard_index_free(&index);
    return status;
}

bool tsr_index_is_bare(const char *path) {
    tsr_source *scratch = NULL;
    const tsr_file *file = NULL, *shard = NULL;
    tsr_shard_index index = {0};
    tsr_error unheard;
    if (tsr_source_new(NULL, &scratch, NULL) != TSR_OK)
        return false;
    tsr_guard_raise(&scratch->guard);
    bool is_bare =
        tsr_source_map(scratch, path, &file, NULL) == TSR_OK && tsr_shard_index_parse(&index, file, &unheard) == TSR_OK;
    for (size_t i = 0; is_bare && i < index.shard_count; i++)
        is_bare = tsr_source_open_sibling(scratch, file, index.shards[i].data, index.shards[i].size, &shard, NULL) ==
                  TSR_ERR_NOT_FOUND;
    tsr_guard_lower(&scratch->guard);
    tsr_shard_index_free(&index);
    tsr_source_close(scratch);
    return is_bare;
}

tsr_status tsr_source_read_path(tsr_source *source, const char *path, tsr_error *err) {
    const tsr_file *file = NULL;
    TSR_TRY(tsr_source_map(source, path, &file, err));
    if (tsr_is_shard_index(file) && !tsr_format_by_magic(file))
        return tsr_source_read_index(source, file, err);
    return tsr_source_read_file(source, file, err);
}
