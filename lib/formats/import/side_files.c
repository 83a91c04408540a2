#include "formats/import/side_files.h"

#include <limits.h>
#include <xxhash.h>

#include "formats/import/builder.h"
#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/model_files.h"

bool tsr_source_wants_files(const tsr_source *source) {
    return !source->options.skip_side_files;
}

bool tsr_source_is_partial(const tsr_source *source) {
    return source->options.glob != NULL;
}

bool tsr_source_took_last(const tsr_source *source) {
    return source->latest != 0;
}

/* Slashes become dots, so that any prefix gives one plain name. */
static tsr_joined_name full_path(const tsr_source *source, const char *path) {
    tsr_joined_name full = {0};
    tsr_name_append(&full, tsr_folder_of_prefix(source->options.prefix));
    for (char *slash = full.data; (slash = strchr(slash, '/'));)
        *slash = '.';
    tsr_name_append(&full, tsr_text_of(full.size ? "/" : ""));
    tsr_name_append(&full, tsr_text_of(path));
    return full;
}

const char *tsr_source_path_objection(const tsr_source *source, const char *path) {
    tsr_joined_name full = full_path(source, path);
    bool fits = full.size <= TSR_MAX_SIDE_FILE_PATH;
    for (const char *part = full.data; fits && *part; part += strcspn(part, "/"), part += *part == '/')
        fits = strcspn(part, "/") <= NAME_MAX;
    return !fits ? "its path is too long" : tsr_is_utf8(full.data, full.size) ? NULL : "its path is not UTF-8";
}

tsr_status tsr_source_add_file(tsr_source *source, const char *path, tsr_bytes contents, tsr_error *err) {
    if (!tsr_source_wants_files(source))
        return TSR_OK;
    const char *objection = tsr_source_path_objection(source, path);
    if (objection)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "cannot keep the side file '%.600s': %s; --no-side-files leaves all out",
                        path, objection);
    tsr_joined_name full = full_path(source, path);
    tsr_side_file file = {tsr_arena_copy(&source->arena, full.data, full.size), contents, source->info.side_files,
                          XXH3_64bits(contents.data, contents.size)};
    if (!file.path)
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_reserve(&source->side_files, &source->side_file_capacity, file.order + 1, sizeof file, err));
    source->side_files[source->info.side_files++] = file;
    return TSR_OK;
}

/* A lone file's graph has one name whatever the file's, so that the next import replaces it as it does the tensors. */
tsr_status tsr_source_add_graph(tsr_source *source, const tsr_file *file, tsr_bytes graph, tsr_error *err) {
    const char *model = source->root_size ? file->path + source->root_size : "model.onnx";
    const char *path =
        tsr_arena_printf(&source->arena, "%s%s" TSR_GRAPH_SUFFIX, model, TSR_MATCHES(model, "*.onnx") ? "" : ".onnx");
    return path ? tsr_source_add_file(source, path, graph, err) : tsr_out_of_memory(err);
}

static int compare_files(const void *left, const void *right) {
    const tsr_side_file *a = left, *b = right;
    int order = strcmp(a->path, b->path);
    return order ? order : tsr_compare_numbers(a->order, b->order);
}

void tsr_source_settle_files(tsr_source *source) {
    tsr_side_file *files = source->side_files;
    tsr_name_list replaced = {0};
    size_t kept = 0;
    tsr_sort(files, source->info.side_files, sizeof *files, compare_files);
    for (size_t i = 0; i < source->info.side_files; i++) {
        if (kept > 0 && strcmp(files[kept - 1].path, files[i].path) == 0 &&
            tsr_bytes_compare(files[--kept].contents, files[i].contents) != 0)
            tsr_name_list_add(&replaced, files[i].path, strlen(files[i].path));
        files[kept++] = files[i];
    }
    source->info.side_files = kept;
    if (replaced.count > 0)
        tsr_source_remark(source,
                          "kept the last of differing side files for %s; to keep each, import each with its "
                          "own --prefix",
                          tsr_name_list_finish(&replaced));
}

tsr_status tsr_source_put_files(const tsr_source *source, tsr_txn *txn, const char *collection, tsr_error *err) {
    for (size_t i = 0; i < source->info.side_files; i++) {
        const tsr_side_file *file = &source->side_files[i];
        TSR_TRY(tsr_txn_put_file(txn, collection, file->path, file->contents.data, file->contents.size, err));
        if (XXH3_64bits(file->contents.data, file->contents.size) != file->checksum)
            return TSR_FAIL(err, TSR_ERR_CONFLICT,
                            "%s changed while it was being read; try again once its writer has finished", file->path);
    }
    return TSR_OK;
}
