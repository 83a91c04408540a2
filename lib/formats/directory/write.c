/* A model directory: the side files, and each model's weights where its library looks for them. */
#include "formats/safetensors/write.h"

#include <unistd.h>

#include "formats/directory/config_dtype.h"
#include "formats/directory/layout.h"
#include "formats/export/side_files.h"
#include "formats/onnx/with_graph.h"
#include "formats/syntax/model_files.h"
#include "formats/syntax/path.h"

typedef struct {
    tsr_exporter *self;
    tsr_model_layout layout;
    tsr_export_name *names; /* All of the export's. Meanwhile the job has only those of one component. */
    size_t count;
    uint64_t shard_size;
} writer;

static tsr_status refuse_what_loaders_misread(tsr_export_job *job, tsr_error *err) {
    for (size_t i = 0; i < job->count; i++) {
        const tsr_item *item = NULL;
        TSR_TRY(tsr_export_item(job, i, &item, err));
        if (item->tensor->quant)
            return TSR_FAIL(err, TSR_ERR_QUANT,
                            "cannot write tensor '%s' in a model directory: it is quantized, and loaders would take "
                            "its integers for weights; --dequantize writes it as floats",
                            item->name);
        if (item->tensor->shard)
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                            "cannot write tensor '%s' in a model directory: it is a shard, and cannot be joined with "
                            "the rest of its tensor",
                            item->name);
    }
    return TSR_OK;
}

/* Loaders prefer a whole file to an index, so neither form may come from a side file, or stay from an earlier export.
 */
static tsr_status reserve_names(tsr_exporter *self, const char *folder, const char *stem, tsr_error *err) {
    static const char *const forms[] = {".safetensors", ".safetensors.index.json", "-[0-9]*-of-[0-9]*.safetensors"};
    const size_t folder_size = strlen(folder);
    for (size_t form = 0; form < TSR_COUNT_OF(forms); form++) {
        const char *pattern = tsr_arena_printf(&self->arena, "%s%s", stem, forms[form]);
        if (!pattern)
            return tsr_out_of_memory(err);
        for (size_t i = 0; i < self->job.file_count; i++) {
            const char *path = self->job.files[i].path;
            if (strncmp(path, folder, folder_size) == 0 &&
                fnmatch(pattern, path + folder_size, FNM_PATHNAME | FNM_LEADING_DIR) == 0)
                return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "the side file '%s' has a name that the weights need", path);
        }
        TSR_TRY(tsr_staged_directory_outdate(&self->directory, folder, pattern, err));
    }
    return TSR_OK;
}

/* transformers applies any adapter that it finds beside the weights. Deleting one could lose its only copy. */
static tsr_status refuse_foreign_adapter(tsr_exporter *self, const char *folder, tsr_error *err) {
    const char *path = tsr_arena_printf(&self->arena, "%s/%s" TSR_ADAPTER_CONFIG_FILE, self->directory.target, folder);
    if (!path)
        return tsr_out_of_memory(err);
    if (access(path, F_OK) != 0 || tsr_export_find_file(&self->job, folder, TSR_ADAPTER_CONFIG_FILE))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_EXISTS,
                    "%s is in the way: loaders would apply that adapter to the new weights; remove it, or export "
                    "elsewhere",
                    path);
}

static tsr_status write_safetensors(writer *work, const char *folder, bool is_adapter, tsr_error *err) {
    tsr_exporter *self = work->self;
    const char *stem = TSR_ADAPTER_STEM;
    if (self->job.count == 0)
        return TSR_OK;
    TSR_TRY(refuse_what_loaders_misread(&self->job, err));
    if (!is_adapter) {
        TSR_TRY(refuse_foreign_adapter(self, folder, err));
        TSR_TRY(tsr_weights_stem(&self->job, folder, &stem, err));
        TSR_TRY(tsr_correct_config_dtype(self, folder, err));
    }
    TSR_TRY(reserve_names(self, folder, stem, err));
    self->folder = folder;
    self->job.shard_size = is_adapter ? 0 : work->shard_size; /* PEFT reads no index. */
    if (!(self->job.file_name = tsr_arena_printf(&self->arena, "%s.safetensors", stem)))
        return tsr_out_of_memory(err);
    return tsr_safetensors_write(&self->job, err);
}

/* Writes the ONNX model that a graph came from, and marks its tensors as used. */
static tsr_status write_onnx(tsr_exporter *self, tsr_export_file *graph, bool *is_used, tsr_error *err) {
    const char *name = tsr_base_name(graph->path);
    self->folder = tsr_arena_copy(&self->arena, graph->path, (size_t)(name - graph->path));
    self->job.file_name = tsr_arena_copy(&self->arena, name, strlen(name) - strlen(TSR_GRAPH_SUFFIX));
    if (!self->folder || !self->job.file_name)
        return tsr_out_of_memory(err);
    if (tsr_export_find_file(&self->job, self->folder, self->job.file_name))
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "the side file '%s%s' has a name that the weights need", self->folder,
                        self->job.file_name);
    return tsr_onnx_write_with_graph(&self->job, graph, is_used, &graph->is_written, err);
}

static void select_component(writer *work, const tsr_component *component) {
    tsr_exporter *self = work->self;
    self->job.count = 0;
    for (const tsr_export_name *name = work->names; name && name < work->names + work->count; name++)
        if (tsr_model_layout_find(&work->layout, name->written) == component)
            self->names[self->job.count++] = (tsr_export_name){name->written + component->prefix_size, name->stored};
}

/* Selects what no graph has used: either an adapter's tensors, or the others. */
static void select_unused(writer *work, const tsr_component *component, const bool *is_used, bool of_adapter) {
    tsr_exporter *self = work->self;
    size_t kept = 0;
    select_component(work, component);
    for (size_t i = 0; i < self->job.count; i++)
        if (!is_used[i] && tsr_is_of_adapter(&self->job, component->folder, self->names[i].written) == of_adapter)
            self->names[kept++] = self->names[i];
    self->job.count = kept;
}

static tsr_status write_component(writer *work, const tsr_component *component, bool *is_used, tsr_error *err) {
    tsr_export_job *job = &work->self->job;
    select_component(work, component);
    memset(is_used, 0, job->count);
    for (tsr_export_file *file = job->files; file && file < job->files + job->file_count; file++)
        if (tsr_is_graph_file(file->path) && tsr_model_layout_find(&work->layout, file->path) == component)
            TSR_TRY(write_onnx(work->self, file, is_used, err));
    select_unused(work, component, is_used, true);
    TSR_TRY(write_safetensors(work, component->folder, true, err));
    select_unused(work, component, is_used, false);
    return write_safetensors(work, component->folder, false, err);
}

static tsr_status write_components(writer *work, tsr_error *err) {
    tsr_exporter *self = work->self;
    bool *is_used = tsr_arena_alloc(&self->arena, work->count + 1);
    self->names = tsr_arena_alloc(&self->arena, (work->count + 1) * sizeof *self->names);
    tsr_status status = is_used && self->names ? TSR_OK : tsr_out_of_memory(err);
    for (size_t i = 0; status == TSR_OK && i < work->layout.count; i++)
        status = write_component(work, &work->layout.components[i], is_used, err);
    self->names = work->names;
    self->job.count = work->count;
    self->folder = "";
    return status;
}

static tsr_status check_is_no_folder(const tsr_export_job *job, const char *path, tsr_error *err) {
    tsr_joined_name folder = {0};
    tsr_name_append(&folder, tsr_text_of(path));
    for (char *slash; (slash = strrchr(folder.data, '/'));) {
        *slash = '\0';
        if (tsr_export_find_file(job, "", folder.data))
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "'%s' cannot be both a side file and the folder of '%s'",
                            folder.data, path);
    }
    return TSR_OK;
}

static tsr_status write_side_file(tsr_exporter *self, tsr_export_file *file, tsr_error *err) {
    tsr_bytes contents;
    tsr_staged_file *output = NULL;
    TSR_TRY(tsr_export_read_file(&self->job, file, &contents, err));
    TSR_TRY(tsr_export_create(&self->job, file->path, &output, err));
    TSR_TRY(tsr_staged_write(output, contents.data, contents.size, err));
    TSR_TRY(tsr_staged_finish(output, err));
    return tsr_exporter_report(self, err);
}

static tsr_status write_all(writer *work, tsr_error *err) {
    tsr_exporter *self = work->self;
    tsr_export_job *job = &self->job;
    for (size_t i = 0; i < job->file_count; i++)
        TSR_TRY(check_is_no_folder(job, job->files[i].path, err));
    TSR_TRY(tsr_model_layout_plan(self, &work->layout, err));
    /* transformers refuses metadata that lacks this key. */
    const tsr_value torch = {TSR_VALUE_STRING, .data = "pt", .size = 2};
    TSR_TRY(tsr_export_meta_add(&job->meta, "format", &torch, err));
    TSR_TRY(write_components(work, err));
    for (size_t i = 0; i < job->file_count; i++)
        if (!job->files[i].is_written)
            TSR_TRY(write_side_file(self, &job->files[i], err));
    if (job->file_count == 0)
        tsr_export_remark(job, "there are no side files, so the directory has weights but no configuration");
    return TSR_OK;
}

static tsr_status write_directory(tsr_export_job *job, tsr_error *err) {
    tsr_exporter *self = (tsr_exporter *)job;
    writer work = {.self = self, .names = self->names, .count = job->count, .shard_size = job->shard_size};
    tsr_status status = write_all(&work, err);
    free(work.layout.components);
    return status;
}

const tsr_format tsr_format_directory = {
    .info = {"directory", "", .writable = true},
    .accepts = tsr_safetensors_accepts,
    .write = write_directory,
    .keeps = TSR_KEEPS_META | TSR_KEEPS_TENSOR_META | TSR_KEEPS_TIES | TSR_KEEPS_SIDE_FILES,
    .shards = true,
    .is_directory = true,
};
