#include "store/write/txn_files.h"

#include <unistd.h>

typedef struct {
    uint64_t size;
    tsr_data_file *mapped;
} used_file;

tsr_status tsr_files_open(tsr_files *files, const char *directory, tsr_error *err) {
    files->directory = directory;
    return tsr_file_writer_open(&files->writer.file, directory, err);
}

tsr_status tsr_files_use(tsr_files *files, uint64_t id, uint64_t size, tsr_data_file *mapped, tsr_error *err) {
    used_file file;
    if (tsr_table_read(&files->used, TSR_BYTES_OF(id), &file, sizeof file) && (file.mapped || !mapped))
        return TSR_OK;
    file = (used_file){size, mapped};
    TSR_TRY(tsr_table_set(&files->used, TSR_BYTES_OF(id), TSR_BYTES_OF(file), err));
    if (mapped)
        tsr_data_file_retain(mapped);
    return TSR_OK;
}

tsr_status tsr_files_use_parts(tsr_files *files, tsr_snapshot *snap, const tsr_header *header, tsr_error *err) {
    for (uint32_t i = 0; i < header->part_count; i++) {
        tsr_snapshot_file *holder;
        TSR_TRY(tsr_snapshot_file_of(snap, &header->parts[i], &holder, err));
        TSR_TRY(tsr_files_use(files, holder->file->id, holder->file->expected_size, holder->file, err));
    }
    return TSR_OK;
}

bool tsr_files_size(const tsr_files *files, uint64_t id, uint64_t *size) {
    return tsr_table_read(&files->used, TSR_BYTES_OF(id), size, sizeof *size);
}

tsr_data_file *tsr_files_mapped(const tsr_files *files, uint64_t id) {
    used_file file;
    return tsr_table_read(&files->used, TSR_BYTES_OF(id), &file, sizeof file) ? file.mapped : NULL;
}

tsr_status tsr_files_map(tsr_files *files, uint64_t id, tsr_data_file **out, tsr_error *err) {
    used_file file;
    if (!tsr_table_read(&files->used, TSR_BYTES_OF(id), &file, sizeof file))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "HEAD does not list data file %016" PRIx64, id);
    *out = file.mapped;
    if (*out)
        return TSR_OK;
    TSR_TRY(tsr_data_file_open(files->directory, id, file.size, out, err));
    tsr_status status = tsr_files_use(files, id, file.size, *out, err);
    tsr_data_file_release(*out);
    return status;
}

tsr_file_use tsr_files_at(const tsr_files *files, size_t index) {
    tsr_pair entry = tsr_table_at(&files->used, index);
    return (tsr_file_use){.id = tsr_load_word(entry.key.data), .size = tsr_load_word(entry.value.data)};
}

tsr_status tsr_files_own(tsr_files *files, uint64_t id, tsr_file_kind kind, tsr_error *err) {
    tsr_file_name name = tsr_name_file(id, kind);
    return tsr_table_set(&files->created, tsr_string_bytes(name.text), TSR_NO_BYTES, err);
}

tsr_status tsr_files_seal(tsr_files *files, tsr_error *err) {
    tsr_file_writer *file = &files->writer.file;
    if (file->size == 0)
        return TSR_OK;
    TSR_TRY(tsr_file_writer_sync(file, err));
    TSR_TRY(tsr_files_use(files, file->id, file->size, NULL, err));
    TSR_TRY(tsr_files_own(files, file->id, TSR_DATA_FILE, err));
    tsr_file_writer_close(file, TSR_FILE_KEEP);
    return tsr_file_writer_open(file, files->directory, err);
}

void tsr_files_hand_over(tsr_files *files) {
    tsr_table_clear(&files->created);
}

void tsr_files_discard(tsr_files *files, bool inherited) {
    tsr_extent_writer_close(&files->writer, inherited ? TSR_FILE_DISOWN : TSR_FILE_DISCARD);
    for (size_t i = 0; i < files->created.count && !inherited; i++) {
        tsr_path path;
        unlink(tsr_join(&path, files->directory, (const char *)tsr_table_at(&files->created, i).key.data));
    }
    tsr_table_clear(&files->created);
}

void tsr_files_free(tsr_files *files) {
    for (size_t i = 0; i < files->used.count; i++)
        tsr_data_file_release(tsr_files_mapped(files, tsr_files_at(files, i).id));
    tsr_table_clear(&files->used);
}
