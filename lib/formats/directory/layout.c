#include "formats/directory/layout.h"

#include "formats/export/side_files.h"
#include "formats/syntax/model_files.h"
#include "formats/syntax/modules.h"
#include "formats/syntax/path.h"

#define OPEN_CLIP_CONFIG_FILE "open_clip_config.json"

static bool has_config(const tsr_export_job *job, const char *folder) {
    return tsr_export_find_file(job, folder, TSR_CONFIG_FILE) ||
           tsr_export_find_file(job, folder, TSR_ADAPTER_CONFIG_FILE) ||
           tsr_export_find_file(job, folder, OPEN_CLIP_CONFIG_FILE);
}

static bool has_weights_as_side_files(const tsr_export_job *job, const char *folder) {
    const size_t size = strlen(folder);
    for (const tsr_export_file *file = job->files; file && file < job->files + job->file_count; file++)
        if (strncmp(file->path, folder, size) == 0 &&
            TSR_MATCHES(file->path + size, "model*.safetensors", "*pytorch_model*"))
            return true;
    return false;
}

static tsr_text without_slash(const char *folder) {
    return (tsr_text){folder, strlen(folder) - 1};
}

static bool has_tensors_under(const tsr_exporter *self, const char *folder) {
    for (size_t i = 0; i < self->job.count; i++)
        if (tsr_starts_with_folder(self->names[i].written, without_slash(folder)))
            return true;
    return false;
}

const tsr_component *tsr_model_layout_find(const tsr_model_layout *layout, const char *name) {
    const tsr_component *found = layout->components;
    for (const tsr_component *it = found + 1; it < layout->components + layout->count; it++)
        if (it->prefix_size > found->prefix_size && tsr_starts_with_folder(name, without_slash(it->folder)))
            found = it;
    return found;
}

static tsr_status add_component(tsr_model_layout *layout, tsr_component component, tsr_error *err) {
    for (size_t i = 1; i < layout->count; i++)
        if (strcmp(layout->components[i].folder, component.folder) == 0)
            return TSR_OK;
    TSR_TRY(tsr_reserve(&layout->components, &layout->capacity, layout->count + 1, sizeof component, err));
    layout->components[layout->count++] = component;
    return TSR_OK;
}

static tsr_status read_if_present(tsr_export_job *job, const char *folder, const char *name, tsr_bytes *out,
                                  tsr_error *err) {
    tsr_export_file *file = tsr_export_find_file(job, folder, name);
    *out = TSR_NO_BYTES;
    return file ? tsr_export_read_file(job, file, out, err) : TSR_OK;
}

tsr_status tsr_model_layout_plan(tsr_exporter *self, tsr_model_layout *out, tsr_error *err) {
    tsr_export_job *job = &self->job;
    const bool is_pipeline = tsr_export_find_file(job, "", TSR_PIPELINE_FILE) != NULL;
    const bool is_one_model = has_config(job, "") && !is_pipeline;
    tsr_bytes modules;
    TSR_TRY(read_if_present(job, "", TSR_MODULES_FILE, &modules, err));
    TSR_TRY(add_component(out, (tsr_component){.folder = ""}, err));
    const char *vacant = NULL; /* A folder with a configuration, and no tensors of its name. */
    size_t vacancies = 0;
    for (size_t i = 0; i < job->file_count; i++) {
        const char *path = job->files[i].path, *name = tsr_base_name(path);
        if (name == path ||
            !(is_pipeline || modules.size || TSR_MATCHES(name, "*config.json") || tsr_is_graph_file(name)))
            continue;
        const char *folder = tsr_arena_copy(&self->arena, path, (size_t)(name - path));
        if (!folder)
            return tsr_out_of_memory(err);
        if (tsr_module_number(modules, tsr_bytes_of(folder, strlen(folder) - 1)) == 0) {
            out->components[0].folder = folder;
        } else if (!is_one_model && has_tensors_under(self, folder)) {
            TSR_TRY(add_component(out, (tsr_component){folder, strlen(folder)}, err));
        } else if (has_config(job, folder) && !has_weights_as_side_files(job, folder) &&
                   !(vacant && strcmp(vacant, folder) == 0)) {
            vacant = folder;
            vacancies++;
        }
    }
    if (vacancies == 1 && !is_one_model && !is_pipeline && modules.size == 0)
        out->components[0].folder = vacant;
    return TSR_OK;
}

/* With an adapter's weights among the side files, the tensors are its base. With two configurations, they may be both.
 */
bool tsr_is_of_adapter(const tsr_export_job *job, const char *folder, const char *name) {
    if (!tsr_export_find_file(job, folder, TSR_ADAPTER_CONFIG_FILE) ||
        tsr_export_find_file(job, folder, TSR_ADAPTER_STEM ".safetensors") ||
        tsr_export_find_file(job, folder, TSR_ADAPTER_STEM ".bin"))
        return false;
    return !tsr_export_find_file(job, folder, TSR_CONFIG_FILE) ||
           TSR_MATCHES(name, "base_model.*", "prompt_embeddings", "prefix_task_*", "*.lora_*");
}

tsr_status tsr_weights_stem(tsr_export_job *job, const char *folder, const char **out, tsr_error *err) {
    static const char of_diffusers[] = "\"_class_name\"";
    tsr_bytes config;
    TSR_TRY(read_if_present(job, folder, TSR_CONFIG_FILE, &config, err));
    if (memmem(config.data, config.size, of_diffusers, strlen(of_diffusers)))
        *out = "diffusion_pytorch_model";
    else if (config.size == 0 && tsr_export_find_file(job, folder, OPEN_CLIP_CONFIG_FILE))
        *out = "open_clip_model";
    else
        *out = "model";
    return TSR_OK;
}
