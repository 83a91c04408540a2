#include "store/write/meta_rewrite.h"

#include "store/format/meta.h"

tsr_status tsr_read_staged_meta(tsr_files *files, const tsr_extent *extent, uint8_t **copy, tsr_meta *out,
                                tsr_error *err) {
    const uint8_t *encoded = NULL;
    if (extent->size > 0 && extent->file == files->writer.file.id) {
        if (!(encoded = *copy = malloc(extent->size)))
            return tsr_out_of_memory(err);
        TSR_TRY(tsr_file_writer_read(&files->writer.file, extent->offset, *copy, extent->size, err));
    } else if (extent->size > 0) {
        tsr_data_file *file;
        TSR_TRY(tsr_files_map(files, extent->file, &file, err));
        TSR_TRY(tsr_extent_read(file, extent, 0, extent->size, &encoded, err));
    }
    if (!tsr_meta_open(tsr_bytes_of(encoded, extent->size), out))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "data file %016" PRIx64 " holds malformed metadata", extent->file);
    return TSR_OK;
}

tsr_status tsr_rewrite_meta(tsr_dedup *dedup, tsr_purpose purpose, const tsr_table *edits, tsr_extent *extent,
                            tsr_error *err) {
    uint8_t *copy = NULL;
    tsr_meta before;
    tsr_encoder after = {0};
    tsr_pair *sorted = NULL;
    tsr_status status = tsr_read_staged_meta(dedup->files, extent, &copy, &before, err);
    if (status == TSR_OK)
        status = tsr_table_sorted(edits, &sorted, err);
    if (status == TSR_OK) {
        tsr_meta_encode(&after, &before, sorted, edits->count);
        status = tsr_encoder_status(&after, err);
    }
    if (status == TSR_OK)
        status = tsr_dedup_bytes(dedup, purpose, tsr_encoded(&after), extent, err);
    free(after.data);
    free(sorted);
    free(copy);
    return status;
}
