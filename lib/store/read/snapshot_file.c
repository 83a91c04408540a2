#include "store/read/snapshot_file.h"

#include "store/format/meta.h"
#include "store/format/side_file.h"

tsr_status tsr_snapshot_file_new(tsr_data_file *file, const char *collection, bool trusted, tsr_snapshot_file **out,
                                 tsr_error *err) {
    size_t name_size = strlen(collection) + 1;
    tsr_snapshot_file *holder = *out = calloc(1, sizeof *holder + name_size);
    if (!holder) {
        tsr_data_file_release(file);
        return tsr_out_of_memory(err);
    }
    atomic_init(&holder->references, 1);
    atomic_init(&holder->trusted, trusted);
    holder->skips_verify = trusted;
    holder->file = file;
    memcpy(holder->collection, collection, name_size);
    return TSR_OK;
}

void tsr_snapshot_file_release(tsr_snapshot_file *holder) {
    if (!holder || atomic_fetch_sub(&holder->references, 1) != 1)
        return;
    tsr_private_map_free(atomic_load(&holder->private_map));
    tsr_data_file_release(holder->file);
    free(holder);
}

tsr_status tsr_snapshot_file_meta(tsr_snapshot_file *holder, const tsr_extent *extent, tsr_meta *out, tsr_error *err) {
    const uint8_t *encoded;
    TSR_TRY(tsr_extent_read(holder->file, extent, 0, extent->size, &encoded, err));
    if (!tsr_meta_open(tsr_bytes_of(encoded, extent->size), out))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s holds malformed metadata", holder->file->path);
    return TSR_OK;
}

tsr_status tsr_blame(const char *collection, const char *name, tsr_status status, tsr_error *err) {
    if (status != TSR_ERR_CORRUPT || !err)
        return status;
    if (name && tsr_has_side_file_prefix(tsr_string_bytes(name)))
        return TSR_FAIL(err, status, "side file '%s' of collection '%s' is damaged: %s",
                        name + TSR_SIDE_FILE_PREFIX_SIZE, collection, err->message);
    if (name)
        return TSR_FAIL(err, status, "tensor '%s' of collection '%s' is damaged: %s", name, collection, err->message);
    return TSR_FAIL(err, status, "the metadata of collection '%s' is damaged: %s", collection, err->message);
}
