#include "store/write/txn_files.h"

#include <unistd.h>

typedef struct {
    uint64_t size;
    tsr_data_file *mapped;
} used_file;

static tsr_status start_file(tsr_files *files, tsr_error *err) {
    TSR_TRY(tsr_file_writer_open(&files->writer.file, files->directory, err));
    tsr_lock_claim(files->lock, files->writer.file.id);
    return TSR_OK;
}

tsr_status tsr_files_open(tsr_files *files, const tsr_lock *lock, tsr_error *err) {
    files->directory = lock->path;
    files->lock = lock;
    return start_file(files, err);
}

static tsr_status has_size(const tsr_files *files, uint64_t id, uint64_t size, bool *present, tsr_error *err) {
    tsr_path path;
    uint64_t found = 0;
    tsr_status status = tsr_size_of_file(tsr_locate(&path, files->directory, id, TSR_DATA_FILE), &found, err);
    *present = found == size;
    return status;
}

bool tsr_files_try_claim(const tsr_files *files, const tsr_data_file *file) {
    if (tsr_table_get(&files->used, TSR_BYTES_OF(file->id), NULL))
        return true;
    bool present = false;
    tsr_lock_claim(files->lock, file->id);
    return has_size(files, file->id, file->size, &present, NULL) == TSR_OK && present;
}

tsr_status tsr_files_use(tsr_files *files, uint64_t id, uint64_t size, tsr_data_file *mapped, tsr_error *err) {
    used_file file;
    if (tsr_table_read(&files->used, TSR_BYTES_OF(id), &file, sizeof file) && (file.mapped || !mapped))
        return TSR_OK;
    tsr_lock_claim(files->lock, id);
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
    tsr_data_file *mapped = NULL;
    bool named = true;
    TSR_TRY(tsr_file_writer_sync(file, err));
    TSR_TRY(tsr_is_named(file->fd, file->path.text, &named, err));
    if (!named)
        TSR_TRY(tsr_data_file_of(files->directory, file->id, file->size, file->fd, &mapped, err));
    tsr_status status = tsr_files_use(files, file->id, file->size, mapped, err);
    tsr_data_file_release(mapped);
    TSR_TRY(status);
    TSR_TRY(tsr_files_own(files, file->id, TSR_DATA_FILE, err));
    tsr_file_writer_close(file, TSR_FILE_KEEP);
    return start_file(files, err);
}

tsr_status tsr_files_secure(tsr_files *files, uint64_t id, tsr_error *err) {
    used_file file;
    bool present = true;
    if (tsr_table_read(&files->used, TSR_BYTES_OF(id), &file, sizeof file))
        TSR_TRY(has_size(files, id, file.size, &present, err));
    if (present)
        return TSR_OK;
    if (file.mapped && tsr_data_file_check(file.mapped, NULL) == TSR_OK &&
        tsr_is_readable(file.mapped->map + file.size - 1))
        return tsr_data_file_restore(file.mapped, files->directory, err);
    tsr_path path;
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s was deleted or cut before it could be committed",
                    tsr_locate(&path, files->directory, id, TSR_DATA_FILE));
}

static void unlink_from(const tsr_files *files, const tsr_table *names, size_t first) {
    for (size_t i = first; i < names->count; i++) {
        tsr_path path;
        unlink(tsr_join(&path, files->directory, (const char *)tsr_table_at(names, i).key.data));
    }
}

tsr_status tsr_files_roll_back(tsr_files *files, size_t count, tsr_error *err) {
    tsr_extent_writer_close(&files->writer, TSR_FILE_DISCARD);
    unlink_from(files, &files->created, count);
    return start_file(files, err);
}

void tsr_files_hand_over(tsr_files *files) {
    tsr_table_clear(&files->created);
    unlink_from(files, &files->holds, 0);
}

void tsr_files_discard(tsr_files *files, bool inherited) {
    if (!files->directory)
        return;
    tsr_extent_writer_close(&files->writer, inherited ? TSR_FILE_DISOWN : TSR_FILE_DISCARD);
    if (!inherited)
        unlink_from(files, &files->created, 0);
    tsr_table_clear(&files->created);
}

void tsr_files_free(tsr_files *files) {
    for (size_t i = 0; i < files->used.count; i++)
        tsr_data_file_release(tsr_files_mapped(files, tsr_files_at(files, i).id));
    tsr_table_clear(&files->used);
    tsr_table_clear(&files->holds);
}
