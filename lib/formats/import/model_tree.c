#include "formats/import/model_tree.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/import/builder.h"
#include "formats/import/detect.h"
#include "formats/import/likeness.h"
#include "formats/import/side_files.h"
#include "formats/import/source_files.h"
#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/model_files.h"
#include "formats/syntax/modules.h"
#include "formats/syntax/path.h"
#include "formats/table.h"
#include "os/directory.h"

/* No copy of a model is smaller than this share of it, however it is quantized. */
enum { SMALLEST_COPY = 16 };

typedef enum { FOREIGN, OTHER_WEIGHTS, OUTSIDE, UNREADABLE, MISNAMED, TOO_LARGE, TOO_MANY, REASONS } reason;

static const char *const reasons[REASONS] = {
    [FOREIGN] = "as no part of the model",
    [OTHER_WEIGHTS] = "as other weights",
    [OUTSIDE] = "as a link that leads outside the model's directory",
    [UNREADABLE] = "as unreadable, or no regular file",
    [MISNAMED] = "as a path that is too long, or not UTF-8",
    [TOO_LARGE] = "as larger than the limit of 256 MiB for a side file",
    [TOO_MANY] = "as beyond the limits of 10000 side files and 1 GiB in all",
};

typedef struct node {
    const char *path;
    struct stat facts;
    const struct node *parent;
    bool in_module;      /* In the folder of one of a SentenceTransformer's modules. */
    const char *weights; /* For a folder with a further model: a pattern for the files of that. */
    struct node *next;
} node;

typedef struct {
    tsr_source *source;
    const char *root;
    tsr_arena arena;
    tsr_bytes modules;
    bool is_pipeline;           /* Its list of components says which weights it needs. */
    node *folder, *last_folder; /* A queue: what is nearest the top is the last to be left out. */
    node **files;               /* Of `folder`. */
    size_t file_count, file_capacity;
    uint64_t kept, kept_bytes, weight_bytes;
    tsr_name_list left[REASONS];
} walk;

static const char *relative(const walk *self, const char *path) {
    return path + strlen(self->root);
}

static tsr_status leave_out(walk *self, const char *path, reason why) {
    tsr_name_list_add(&self->left[why], relative(self, path), strlen(relative(self, path)));
    return TSR_OK;
}

static bool exists_in(const char *folder, const char *name) {
    tsr_path path;
    return access(tsr_join(&path, folder, name), F_OK) == 0;
}

static bool is_same_file(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

/* ---- Telling weights from the rest ---- */

bool tsr_is_training_state(const char *name) {
    return TSR_MATCHES(name, "training_args.*", "optimizer.*", "optimizer_*.bin", "scheduler.*", "scheduler_*.bin",
                       "scaler.pt", "rng_state*", "random_states*", "tokenizer*");
}

static bool was_read(const walk *self, const node *file) {
    const tsr_mapping *mapping = self->source->mappings;
    while (mapping && !(mapping->was_read && is_same_file(&mapping->stamp.facts, &file->facts)))
        mapping = mapping->next;
    return mapping != NULL;
}

/* A file that was read from the folder, or from one within it. NULL if there is none. */
static const tsr_input *input_under(const walk *self, const char *folder) {
    size_t size = strlen(folder) - tsr_has_suffix(folder, "/");
    for (size_t i = 0; i < self->source->info.file_count; i++) {
        const char *path = self->source->inputs[i].file->path;
        if (strncmp(path, folder, size) == 0 && path[size] == '/')
            return &self->source->inputs[i];
    }
    return NULL;
}

/* "original" is where the Hub has a copy under the tensor names of the model's first release. */
static bool is_distinct(const walk *self, const char *path) {
    return !self->is_pipeline && !TSR_MATCHES(relative(self, path), "original/*") &&
           tsr_source_is_distinct_from(self->source, path);
}

/* The pattern for the weights of a model such as speech_tokenizer/, or NULL if the folder has none, or only a copy. */
static const char *further_weights(const walk *self, const char *folder) {
    static const struct {
        const char *first, *all;
    } forms[] = {{"model.safetensors", "model.safetensors"},
                 {"model.safetensors.index.json", "model[-.]*safetensors*"},
                 {"diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.safetensors"},
                 {"pytorch_model.bin", "pytorch_model.bin"},
                 {"pytorch_model.bin.index.json", "pytorch_model[-.]*bin*"}};
    tsr_path path;
    if (!exists_in(folder, TSR_CONFIG_FILE) || input_under(self, folder))
        return NULL;
    for (size_t i = 0; i < TSR_COUNT_OF(forms); i++)
        if (exists_in(folder, forms[i].first))
            return is_distinct(self, tsr_join(&path, folder, forms[i].first)) ? forms[i].all : NULL;
    return NULL;
}

static bool is_named_as_a_model(const char *name) {
    return TSR_MATCHES(name, "*model.*", "*model[-_]*", "consolidated*", "weight.*", "weights.*", "*-of-[0-9]*");
}

/* As encoder_fp16.onnx is of encoder.onnx. */
static bool is_variant_of_a_graph(const char *folder, const char *name) {
    char plain[NAME_MAX + sizeof ".onnx"];
    for (const char *end = name; (end = strpbrk(end, "_-.")) && !TSR_MATCHES(end, ".onnx"); end++) {
        (void)snprintf(plain, sizeof plain, "%.*s.onnx", (int)(end - name), name);
        if (exists_in(folder, plain))
            return true;
    }
    return false;
}

/* An encoder's and a decoder's graphs make one model, though their tensors' names overlap. Takes external data too. */
static bool is_further_graph(const walk *self, const node *file) {
    const char *name = tsr_base_name(file->path), *folder = file->parent->path;
    const tsr_input *model = TSR_MATCHES(name, "*.onnx", "*.onnx?data*") ? input_under(self, folder) : NULL;
    if (!model || self->is_pipeline)
        return false;
    tsr_path path;
    (void)snprintf(path.text, sizeof path.text, "%.*s", (int)(strcasestr(name, ".onnx") + strlen(".onnx") - file->path),
                   file->path);
    if (tsr_source_has_read(self->source, path.text) || is_variant_of_a_graph(folder, tsr_base_name(path.text)))
        return false;
    if (TSR_MATCHES(model->format->info.name, "onnx"))
        return access(path.text, F_OK) == 0;
    return !is_named_as_a_model(name) && is_distinct(self, path.text);
}

/* An adapter, or a module such as 2_Dense, is a further model that loaders look for. One form of it is enough. */
static bool is_further_model(const node *file) {
    const char *name = tsr_base_name(file->path), *folder = file->parent->path;
    if (file->parent->weights && TSR_MATCHES(name, file->parent->weights))
        return true;
    if (exists_in(folder, TSR_ADAPTER_CONFIG_FILE) && TSR_MATCHES(name, "adapter_model.*"))
        return TSR_MATCHES(name, "*.safetensors") ||
               (TSR_MATCHES(name, "*.bin") && !exists_in(folder, "adapter_model.safetensors"));
    return file->in_module && (TSR_MATCHES(name, "model.safetensors") ||
                               (TSR_MATCHES(name, "pytorch_model.bin") && !exists_in(folder, "model.safetensors")));
}

/* Weights in a form that tsrdb does not read, and what is useless without some weights: indexes and backups. */
static bool is_opaque_weights(const char *name) {
    if (TSR_MATCHES(name, "*.json"))
        return TSR_MATCHES(name, "*.*.index.json", "*.*.index.*.json", "*.weights.json");
    return TSR_MATCHES(name, "*.ot", "*.tflite", "*.mlmodel", "*.ort", "*.pte", "*.engine", "*.nemo", "*.llamafile",
                       "*.pdparams", "*.pdiparams", "*.onnx?data*", "*.data-[0-9]*-of-*", "*.ckpt.*", "*.safetensors.*",
                       "*.gguf.*", "*.distcp");
}

/* What is too small to be a copy of the model, or has none of its tensors, is some head or table that goes with it. */
static bool is_likely_a_copy(const walk *self, const node *file, const tsr_format *format) {
    const char *name = tsr_base_name(file->path);
    if (TSR_MATCHES(format->info.name, "npy", "npz"))
        return is_named_as_a_model(name);
    if (!TSR_MATCHES(format->info.name, "pytorch", "safetensors") ||
        TSR_MATCHES(name, "consolidated*", "*-of-[0-9]*") ||
        (TSR_MATCHES(name, "model.*", "*pytorch_model.*", "adapter_model.*", "open_clip_*") &&
         input_under(self, file->parent->path)))
        return true;
    const bool is_small = (uint64_t)file->facts.st_size < self->weight_bytes / SMALLEST_COPY;
    return (is_named_as_a_model(name) || !is_small) && !is_distinct(self, file->path);
}

/* Anything may be called .bin, .pb or .msgpack. */
static const tsr_format *format_by_name(const char *name) {
    bool is_vague = TSR_MATCHES(name, "*.bin", "*.pb", "*.msgpack") && !is_named_as_a_model(name);
    return is_vague ? NULL : tsr_format_by_suffix(name);
}

/* The choice of weights has named those at the top, and the folders there that hold any. */
static tsr_status leave_out_weights(walk *self, const node *file) {
    return file->parent->parent && file->parent->parent->parent ? leave_out(self, file->path, OTHER_WEIGHTS) : TSR_OK;
}

/* ---- Files ---- */

static tsr_status keep(walk *self, const node *file, const tsr_file *mapped, bool is_weights, tsr_error *err) {
    tsr_mapping *mapping = (tsr_mapping *)mapped;
    mapping->is_kept_weights = is_weights;
    if (!is_weights) /* A log may grow meanwhile. A checksum tells whether the part that is taken has changed. */
        tsr_stamp_release(&mapping->stamp);
    return tsr_source_add_file(self->source, relative(self, file->path), tsr_bytes_of(mapped->data, mapped->size), err);
}

static tsr_status consider_file(walk *self, const node *file, tsr_error *err) {
    const char *name = tsr_base_name(file->path);
    if (was_read(self, file))
        return TSR_OK;
    const bool is_needed = is_further_model(file) || is_further_graph(self, file);
    const bool is_judged = !is_needed && !tsr_is_training_state(name);
    const tsr_format *format = format_by_name(name);
    const uint64_t size = is_needed ? 0 : (uint64_t)file->facts.st_size;
    if (is_judged && format && is_likely_a_copy(self, file, format))
        return leave_out_weights(self, file);
    if (is_judged && is_opaque_weights(name))
        return TSR_MATCHES(name, "*.json") ? leave_out_weights(self, file) : leave_out(self, file->path, OTHER_WEIGHTS);
    if (size > TSR_LIMIT_SIDE_FILE)
        return leave_out(self, file->path, TOO_LARGE);
    if (self->kept == TSR_LIMIT_SIDE_FILES || size > TSR_LIMIT_SIDE_FILE_BYTES - self->kept_bytes)
        return leave_out(self, file->path, TOO_MANY);

    const tsr_file *mapped = NULL;
    if (access(file->path, R_OK) != 0)
        return leave_out(self, file->path, UNREADABLE);
    TSR_TRY(tsr_source_map(self->source, file->path, &mapped, err));
    if (is_judged && !format && (format = tsr_format_by_magic(mapped)) && is_likely_a_copy(self, file, format))
        return leave_out_weights(self, file);
    self->kept++;
    self->kept_bytes += size;
    return keep(self, file, mapped, is_needed || (is_judged && format), err);
}

bool tsr_source_kept_weights(const tsr_source *source, const char *path) {
    size_t size = strlen(path);
    for (const tsr_mapping *it = source->mappings; it; it = it->next)
        if (it->is_kept_weights && strncmp(it->file.path, path, size) == 0 && strchr("/", it->file.path[size]))
            return true;
    return false;
}

/* ---- Folders ---- */

/* A model from anywhere must not bring one of the user's own files into a store, which may then be shared. */
static bool leads_into_model(const walk *self, const char *link, bool is_folder) {
    char resolved[PATH_MAX + 1];
    if (!realpath(link, resolved))
        return false;
    if (is_folder)
        memcpy(strchr(resolved, '\0'), "/", 2);
    bool belongs = TSR_MATCHES(resolved, "*/models--*/blobs/*") || tsr_belongs_to_directory(resolved, self->root);
    for (size_t i = 0; !belongs && i < self->source->info.file_count; i++)
        belongs = tsr_belongs_to_model(resolved, self->source->inputs[i].file);
    return belongs;
}

static tsr_status add_folder(walk *self, node *folder) {
    const char *name = tsr_base_name(folder->path);
    for (const node *above = folder->parent; above; above = above->parent)
        if (is_same_file(&above->facts, &folder->facts))
            return leave_out(self, folder->path, FOREIGN);
    if (TSR_MATCHES(name, "__pycache__") || (exists_in(folder->path, "HEAD") && exists_in(folder->path, "lock")))
        return leave_out(self, folder->path, FOREIGN);
    if (TSR_MATCHES(name, "checkpoint-[0-9]*", "*.mlpackage", "*.mlmodelc") && !input_under(self, folder->path))
        return leave_out(self, folder->path, OTHER_WEIGHTS);
    folder->in_module |= tsr_module_number(self->modules, tsr_string_bytes(relative(self, folder->path))) > 0;
    folder->weights = folder->in_module ? NULL : further_weights(self, folder->path);
    self->last_folder = self->last_folder->next = folder;
    return TSR_OK;
}

static tsr_status add_entry(void *context, const char *name, tsr_error *err) {
    walk *self = context;
    const node *parent = self->folder;
    node *entry = tsr_arena_alloc(&self->arena, sizeof *entry);
    const char *path = tsr_arena_printf(&self->arena, "%s%s%s", parent->path, parent->parent ? "/" : "", name);
    if (!entry || !path)
        return tsr_out_of_memory(err);
    *entry = (node){.path = path, .parent = parent, .in_module = parent->in_module};
    struct stat own;
    if (lstat(path, &own) != 0 || stat(path, &entry->facts) != 0)
        return leave_out(self, path, name[0] == '.' ? FOREIGN : UNREADABLE);
    const bool is_folder = S_ISDIR(entry->facts.st_mode);
    if (!is_folder && was_read(self, entry))
        return TSR_OK;
    if (name[0] == '.')
        return leave_out(self, path, FOREIGN);
    if (!is_folder && !S_ISREG(entry->facts.st_mode))
        return leave_out(self, path, UNREADABLE);
    if (S_ISLNK(own.st_mode) && !leads_into_model(self, path, is_folder))
        return leave_out(self, path, OUTSIDE);
    if (tsr_source_path_objection(self->source, relative(self, path)))
        return leave_out(self, path, MISNAMED);
    TSR_TRY(tsr_reserve((void *)&self->files, &self->file_capacity, self->file_count + 1, sizeof(node *), err));
    self->files[self->file_count++] = entry;
    return TSR_OK;
}

/* The smallest first: a configuration must not lose its place to a recording. */
static int compare_entries(const void *left, const void *right) {
    const node *a = *(node *const *)left, *b = *(node *const *)right;
    int order = tsr_compare_numbers((uint64_t)a->facts.st_size, (uint64_t)b->facts.st_size);
    return order ? order : strcmp(a->path, b->path);
}

static tsr_status walk_folder(walk *self, tsr_error *err) {
    if (self->folder->parent && self->kept == TSR_LIMIT_SIDE_FILES)
        return leave_out(self, self->folder->path, TOO_MANY);
    if (access(self->folder->path, R_OK | X_OK) != 0)
        return leave_out(self, self->folder->path, UNREADABLE);
    self->file_count = 0;
    TSR_TRY(tsr_list_directory(self->folder->path, add_entry, self, err));
    tsr_sort((void *)self->files, self->file_count, sizeof(node *), compare_entries);
    for (size_t i = 0; i < self->file_count; i++) {
        node *entry = self->files[i];
        TSR_TRY(S_ISDIR(entry->facts.st_mode) ? add_folder(self, entry) : consider_file(self, entry, err));
    }
    return TSR_OK;
}

tsr_status tsr_source_read_tree(tsr_source *source, const char *root, tsr_error *err) {
    if (!tsr_source_wants_files(source))
        return TSR_OK;
    node top = {.path = root};
    walk self = {.source = source, .root = root, .folder = &top, .last_folder = &top};
    if (stat(root, &top.facts) != 0)
        return tsr_fail_system(err, errno, "examine", root);
    for (const tsr_mapping *it = source->mappings; it; it = it->next)
        self.weight_bytes += it->was_read ? it->file.size : 0;
    self.modules = tsr_source_map_modules(source, root);
    self.is_pipeline = exists_in(root, TSR_PIPELINE_FILE);

    tsr_status status = TSR_OK;
    for (; status == TSR_OK && self.folder; self.folder = self.folder->next)
        status = walk_folder(&self, err);
    for (reason why = 0; status == TSR_OK && why < REASONS; why++)
        if (self.left[why].count > 0)
            tsr_source_remark(source, "%s: did not keep %s, %s", root, tsr_name_list_finish(&self.left[why]),
                              reasons[why]);
    free((void *)self.files);
    tsr_arena_free(&self.arena);
    return status;
}
