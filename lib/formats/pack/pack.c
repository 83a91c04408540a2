/* A pack as a file to import, alone or among others, with a glob, a prefix or a cast. libtsrdb does the parsing. */
#include <unistd.h>

#include "formats/import/builder.h"
#include "formats/import/side_files.h"
#include "formats/pack/write.h"
#include "os/directory.h"
#include "os/file.h"
#include "os/temporary_file.h"

static tsr_match probe(const tsr_file *file) {
    return tsr_starts_as_pack(file->data, file->size) ? TSR_MATCH_SURE : TSR_MATCH_NO;
}

static void release_view(void *view) {
    tsr_view_release(view);
}

static tsr_status produce(void *view, tsr_sink sink, tsr_error *err) {
    return tsr_view_stream(view, NULL, 0, sink, err);
}

static tsr_status add_meta(tsr_source *source, tsr_meta_owner owner, const tsr_meta *meta, tsr_error *err) {
    const char *key;
    tsr_value value;
    for (size_t i = 0; tsr_meta_at(meta, i, &key, &value); i++)
        TSR_TRY(tsr_source_set_meta(source, owner, key, 0, &value, err));
    return TSR_OK;
}

static tsr_status add_tensor(tsr_source *source, tsr_snapshot *snap, tsr_view *view, tsr_error *err) {
    const tsr_quant *quant = tsr_view_tensor(view)->quant;
    if (quant && !quant->scales) { /* A header lacks the arrays. */
        TSR_TRY(tsr_snapshot_get(snap, tsr_view_name(view), &view, err));
        TSR_TRY(tsr_source_defer(source, release_view, view, err));
    }
    const tsr_tensor *tensor = tsr_view_tensor(view);
    tsr_entry entry = {.name = tsr_view_name(view),
                       .dtype = tensor->dtype,
                       .rank = tensor->rank,
                       .shape = tensor->shape,
                       .quant = tensor->quant,
                       .shard = tensor->shard,
                       .tie = tsr_view_tie_group(view),
                       .produce = produce,
                       .context = view,
                       .size = tensor->size};
    tsr_meta meta;
    TSR_TRY(tsr_source_add(source, &entry, err));
    TSR_TRY(tsr_view_meta(view, &meta, err));
    return add_meta(source, TSR_META_LAST_TENSOR, &meta, err);
}

static tsr_status add_side_file(tsr_source *source, tsr_snapshot *snap, tsr_view *view, tsr_error *err) {
    TSR_TRY(tsr_snapshot_get_file(snap, tsr_view_name(view), &view, err));
    TSR_TRY(tsr_source_defer(source, release_view, view, err));
    const tsr_tensor *bytes = tsr_view_tensor(view);
    return tsr_source_add_file(source, tsr_view_name(view), tsr_bytes_of(bytes->data, bytes->size), err);
}

typedef tsr_status (*adder)(tsr_source *source, tsr_snapshot *snap, tsr_view *view, tsr_error *err);

static tsr_status add_all(tsr_source *source, tsr_snapshot *snap, tsr_iter *iter, adder add, tsr_error *err) {
    for (;;) {
        tsr_view *view;
        TSR_TRY(tsr_iter_next(iter, &view, err));
        if (!view)
            return TSR_OK;
        TSR_TRY(tsr_source_defer(source, release_view, view, err));
        TSR_TRY(add(source, snap, view, err));
    }
}

static tsr_status read_snapshot(tsr_source *source, tsr_snapshot *snap, tsr_error *err) {
    tsr_meta meta;
    tsr_iter *iter;
    TSR_TRY(tsr_snapshot_meta(snap, &meta, err));
    TSR_TRY(add_meta(source, TSR_META_COLLECTION, &meta, err));
    TSR_TRY(tsr_iter_open(snap, NULL, &iter, err));
    tsr_status status = add_all(source, snap, iter, add_tensor, err);
    tsr_iter_close(iter);
    if (status != TSR_OK || !tsr_source_wants_files(source))
        return status;
    TSR_TRY(tsr_iter_open_files(snap, NULL, &iter, err));
    status = add_all(source, snap, iter, add_side_file, err);
    tsr_iter_close(iter);
    return status;
}

static tsr_status read_path(tsr_source *source, const char *path, tsr_error *err) {
    tsr_store *store;
    tsr_snapshot *snap = NULL;
    TSR_TRY(tsr_store_open(path, NULL, &store, err));
    /* Measuring checks the whole index, and the padding. */
    tsr_status status = tsr_store_describe(store, &(tsr_store_info){.struct_size = sizeof(tsr_store_info)}, err);
    if (status == TSR_OK)
        status = tsr_snapshot_open(store, NULL, NULL, &snap, err);
    tsr_store_close(store);
    if (status == TSR_OK)
        status = read_snapshot(source, snap, err);
    tsr_snapshot_close(snap);
    return status;
}

/* What came through a pipe has no path to open. */
static tsr_status read_copy(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_path path;
    int fd, code = tsr_open_scratch((char *)tsr_join(&path, tsr_temporary_directory(), "tsrdb-XXXXXX"), &fd);
    if (code)
        return tsr_fail_system(err, code, "make a temporary file in", tsr_temporary_directory());
    tsr_status status = tsr_write_at(fd, file->data, file->size, 0, path.text, err);
    if (status == TSR_OK)
        status = read_path(source, tsr_descriptor_path(&path, (uint64_t)getpid(), (uint64_t)fd), err);
    close(fd);
    return status;
}

static tsr_status read_pack(tsr_source *source, const tsr_file *file, tsr_error *err) {
    if (probe(file) == TSR_MATCH_NO)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "it is damaged, or no pack at all: it %s",
                        file->size ? "does not start as one does" : "is empty; did its download fail?");
    return file->on_disk ? read_path(source, file->path, err) : read_copy(source, file, err);
}

const tsr_format tsr_format_pack = {
    .info = {"pack", ".tsrpack", true},
    .probe = probe,
    .read = read_pack,
    .write = tsr_write_pack,
    .keeps = TSR_KEEPS_META | TSR_KEEPS_TENSOR_META | TSR_KEEPS_TIES | TSR_KEEPS_SHARD_PLACES | TSR_KEEPS_SIDE_FILES,
    .is_native = true,
};
