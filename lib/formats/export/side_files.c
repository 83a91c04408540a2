#include "formats/export/side_files.h"

#include "formats/syntax/model_files.h"
#include "formats/syntax/path.h"

static int compare_files(const void *left, const void *right) {
    return strcmp(((const tsr_export_file *)left)->path, ((const tsr_export_file *)right)->path);
}

tsr_export_file *tsr_export_find_file(const tsr_export_job *job, const char *folder, const char *path) {
    tsr_joined_name full = {0};
    tsr_name_append(&full, tsr_text_of(folder));
    tsr_name_append(&full, tsr_text_of(path));
    const tsr_export_file key = {.path = full.data};
    return job->file_count ? bsearch(&key, job->files, job->file_count, sizeof key, compare_files) : NULL;
}

tsr_status tsr_export_read_file(tsr_export_job *job, tsr_export_file *file, tsr_bytes *out, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    if (!file->contents.data) {
        tsr_view *verified = NULL;
        TSR_TRY(tsr_view_slice(file->view, NULL, 0, &verified, err));
        tsr_value contents = {.data = tsr_view_tensor(verified)->data, .size = tsr_view_tensor(verified)->size};
        tsr_view_release(verified); /* The bytes last as long as the header's view. */
        if (self->used_up_scales && strcmp(tsr_base_name(file->path), TSR_CONFIG_FILE) == 0)
            TSR_TRY(tsr_config_drop_quantization(&contents, &self->arena, err));
        file->contents = tsr_bytes_of(contents.size ? contents.data : "", contents.size);
    }
    *out = file->contents;
    return TSR_OK;
}

/* Takes over the file's view, even if it fails. */
static tsr_status append(tsr_exporter *self, tsr_export_file file, tsr_error *err) {
    tsr_export_job *job = &self->job;
    tsr_status status = tsr_reserve(&job->files, &self->file_capacity, job->file_count + 1, sizeof file, err);
    if (status == TSR_OK)
        job->files[job->file_count++] = file;
    else
        tsr_view_release(file.view);
    return status;
}

static tsr_status append_stored(tsr_exporter *self, tsr_error *err) {
    tsr_iter *iter = NULL;
    tsr_view *view = NULL;
    tsr_status status = tsr_iter_open_files(self->snap, NULL, &iter, err);
    while (status == TSR_OK && (status = tsr_iter_next(iter, &view, err)) == TSR_OK && view)
        status = append(self, (tsr_export_file){.path = tsr_view_name(view), .view = view}, err);
    tsr_iter_close(iter);
    return status;
}

static bool is_in(const tsr_export_file *file, tsr_text folder) {
    return tsr_starts_with_folder(file->path, folder) && file->path[folder.size] == '/';
}

/* Beside a configuration of the whole, a folder that happens to be called "model" is only a model if it has one too. */
static bool is_a_model(const tsr_export_job *job, tsr_text folder) {
    const bool needs_config = tsr_export_find_file(job, "", TSR_CONFIG_FILE) != NULL;
    for (const tsr_export_file *file = job->files; file && file < job->files + job->file_count; file++)
        if (is_in(file, folder) &&
            (!needs_config || TSR_MATCHES(file->path, "*config.json") || tsr_is_graph_file(file->path)))
            return true;
    return false;
}

/* The tensors "state.unet.*" have their side files in "state.unet/" or else in "unet/", if there is such a folder. */
static void narrow_to_prefix(tsr_export_job *job, const char *prefix) {
    tsr_text folder = tsr_folder_of_prefix(prefix);
    while (folder.size > 0 && !is_a_model(job, folder)) {
        size_t first = tsr_min(strcspn(folder.data, "./") + 1, folder.size);
        folder = (tsr_text){folder.data + first, folder.size - first};
    }
    if (folder.size == 0)
        return;
    size_t kept = 0;
    for (size_t i = 0; i < job->file_count; i++) {
        tsr_export_file file = job->files[i];
        if (is_in(&file, folder))
            job->files[kept++] = (tsr_export_file){.path = file.path + folder.size + 1, .view = file.view};
        else
            tsr_view_release(file.view);
    }
    job->file_count = kept;
    tsr_sort(job->files, kept, sizeof *job->files, compare_files);
}

/* Release 0.1 kept a model's configuration in its metadata. */
static tsr_status move_from_meta(tsr_exporter *self, const char *name, tsr_error *err) {
    tsr_export_job *job = &self->job;
    tsr_value value;
    if (!tsr_export_meta_get(&job->meta, name, &value) || value.is_array ||
        (value.type != TSR_VALUE_STRING && value.type != TSR_VALUE_JSON))
        return TSR_OK;
    tsr_export_meta_drop(&job->meta, name);
    for (size_t i = 0; i < job->file_count; i++)
        if (strcmp(tsr_base_name(job->files[i].path), name) == 0)
            return TSR_OK;
    TSR_TRY(append(self, (tsr_export_file){.path = name, .contents = tsr_bytes_of(value.data, value.size)}, err));
    tsr_sort(job->files, job->file_count, sizeof *job->files, compare_files);
    return TSR_OK;
}

tsr_status tsr_exporter_list_files(tsr_exporter *self, tsr_error *err) {
    TSR_TRY(append_stored(self, err));
    if (self->job.file_count > 0)
        narrow_to_prefix(&self->job, self->options.strip_prefix);
    if (!self->format->is_directory)
        return TSR_OK;
    TSR_TRY(move_from_meta(self, TSR_CONFIG_FILE, err));
    return move_from_meta(self, "generation_config.json", err);
}

void tsr_exporter_free_files(tsr_exporter *self) {
    for (size_t i = 0; i < self->job.file_count; i++)
        tsr_view_release(self->job.files[i].view);
    free(self->job.files);
}
