#include "formats/import/directory.h"

#include <jansson.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>
#include <sys/stat.h>

#include "formats/import/builder.h"
#include "formats/import/contents.h"
#include "formats/import/detect.h"
#include "formats/import/model_tree.h"
#include "formats/import/read.h"
#include "formats/import/source.h"
#include "formats/import/source_files.h"
#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/model_files.h"
#include "formats/syntax/modules.h"
#include "formats/syntax/path.h"
#include "formats/table.h"
#include "os/directory.h"

/* What a file's name says about it, best first. */
typedef enum { ROLE_MAIN, ROLE_VARIANT /* model.fp16.safetensors */, ROLE_OTHER } role;
typedef enum { FORM_WHOLE, FORM_INDEX, FORM_SHARD /* Of a set whose index is lost, or that needs none. */ } form;

typedef struct {
    const char *name, *path;
    uint64_t size;
    const tsr_format *format; /* NULL unless it looks like weights. */
    unsigned rank;            /* Lower is better. */
    form form;
    bool is_whole_model; /* By its name, as an adapter or a projector is not. */
    const char *set;     /* For a shard: its name without its number. */
    unsigned long number, of;
} file_entry;

typedef struct {
    const char *path; /* Ends with a slash. */
    tsr_arena arena;
    file_entry *files;
    const char **folders;
    size_t file_count, file_capacity, folder_count, folder_capacity;
    size_t candidates; /* Files with a format. They come first, the best at the front. */
} folder;

/* ---- Listing ---- */

static void close_folder(folder *dir) {
    free(dir->files);
    free((void *)dir->folders);
    tsr_arena_free(&dir->arena);
}

static tsr_status add_entry(void *context, const char *name, tsr_error *err) {
    folder *dir = context;
    if (name[0] == '.' && strcmp(name, TSR_DISTCP_INDEX) != 0)
        return TSR_OK;
    const char *path = tsr_arena_printf(&dir->arena, "%s%s", dir->path, name);
    if (!path)
        return tsr_out_of_memory(err);
    struct stat facts;
    if (stat(path, &facts) != 0) /* A link that leads nowhere still counts, so that it is reported. */
        facts = (struct stat){.st_mode = S_IFREG};
    if (S_ISDIR(facts.st_mode)) {
        TSR_TRY(tsr_reserve((void *)&dir->folders, &dir->folder_capacity, dir->folder_count + 1, sizeof path, err));
        dir->folders[dir->folder_count++] = path;
    } else if (S_ISREG(facts.st_mode)) {
        TSR_TRY(tsr_reserve(&dir->files, &dir->file_capacity, dir->file_count + 1, sizeof *dir->files, err));
        dir->files[dir->file_count++] =
            (file_entry){.name = tsr_base_name(path), .path = path, .size = (uint64_t)facts.st_size};
    }
    return TSR_OK;
}

static tsr_status list_entries(folder *dir, const char *path, tsr_error *err) {
    dir->path = tsr_arena_printf(&dir->arena, "%s%s", path, tsr_has_suffix(path, "/") ? "" : "/");
    if (!dir->path)
        return tsr_out_of_memory(err);
    return tsr_list_directory(path, add_entry, dir, err);
}

static const file_entry *find_file(const folder *dir, const char *name) {
    for (size_t i = 0; i < dir->file_count; i++)
        if (strcmp(dir->files[i].name, name) == 0)
            return &dir->files[i];
    return NULL;
}

/* ---- Judging by name ---- */

/* The number in a name such as model_rank_1.pt, or -1. */
static long rank_in_name(const char *name) {
    const char *at = strcasestr(name, "rank");
    if (!at)
        return -1;
    at += strlen("rank");
    at += *at == '_' || *at == '-';
    return *at >= '0' && *at <= '9' ? strtol(at, NULL, 10) : -1;
}

/* Removes `size` bytes from the middle of a string. */
static void cut(char *at, size_t size) {
    memmove(at, at + size, strlen(at + size) + 1);
}

/* Takes "-00001-of-00003" out of `name`, if it is there. */
static bool cut_shard_number(char *name, file_entry *file) {
    static const char digits[] = "0123456789";
    for (char *dash = name; (dash = strchr(dash, '-')); dash++) {
        size_t number_size = strspn(dash + 1, digits);
        const char *of = dash + 1 + number_size;
        if (number_size > 0 && strncmp(of, "-of-", 4) == 0 && strspn(of + 4, digits) > 0) {
            file->number = strtoul(dash + 1, NULL, 10);
            file->of = strtoul(of + 4, NULL, 10);
            cut(dash, (size_t)(of - dash) + 4 + strspn(of + 4, digits));
            return true;
        }
    }
    return false;
}

static unsigned preference(const tsr_format *format) {
    static const char *const order[] = {"safetensors", "pytorch", "gguf", "onnx"};
    unsigned place = 0;
    while (place < TSR_COUNT_OF(order) && strcmp(order[place], format->info.name) != 0)
        place++;
    /* These two usually lie beside a copy in HDF5 under other names, which must not count as their equal. */
    return place + TSR_MATCHES(format->info.name, "keras", "flax") + TSR_MATCHES(format->info.name, "flax");
}

static unsigned rank_of(const tsr_format *format, role kind, form shape) {
    /* transformers takes a whole file before an index. Under other names an index is the better sign of a model. */
    unsigned place = kind == ROLE_OTHER ? shape != FORM_INDEX : shape;
    return (preference(format) * 3 + kind) * 3 + place;
}

static tsr_status classify(folder *dir, file_entry *file, tsr_error *err) {
    char *plain = tsr_arena_copy(&dir->arena, file->name, strlen(file->name));
    if (!plain)
        return tsr_out_of_memory(err);
    char *index = strcasestr(plain, ".index.");
    bool is_variant = false;
    if (index && tsr_has_suffix(plain, ".json")) {
        file->form = FORM_INDEX;
        is_variant = strcasecmp(index, ".index.json") != 0; /* model.safetensors.index.fp16.json */
        *index = '\0';
        char *last = strrchr(plain, '.');
        if (last && !tsr_format_by_suffix(plain)) { /* model.safetensors.fp16.index.json */
            is_variant = true;
            *last = '\0';
        }
    } else if (cut_shard_number(plain, file)) {
        file->form = FORM_SHARD;
        file->set = plain;
    }
    bool is_main =
        TSR_MATCHES(plain, "model.*", "pytorch_model.*", "diffusion_pytorch_model.*", "tf_model.*", "flax_model.*");
    is_variant |= strchr(plain, '.') != strrchr(plain, '.');
    role kind = !is_main ? ROLE_OTHER : is_variant ? ROLE_VARIANT : ROLE_MAIN;

    /* Anything may be called .bin, .pb or .msgpack, so unless the name is a known one, the content decides. */
    bool is_vague = TSR_MATCHES(plain, "*.bin", "*.pb", "*.msgpack") && file->form == FORM_WHOLE && !is_main &&
                    !TSR_MATCHES(plain, "adapter_model.bin");
    file->format = is_vague || tsr_is_training_state(plain) ? NULL : tsr_format_by_suffix(plain);
    file->is_whole_model = is_main || TSR_MATCHES(plain, "consolidated.safetensors");
    if (file->format)
        file->rank = rank_of(file->format, kind, file->form);
    return TSR_OK;
}

/* For a file whose name does not help. An unusual suffix may mean a backup or half a download, so it goes last. */
static void sniff(file_entry *file) {
    enum { AFTER_ALL_OTHERS = 1000 };
    unsigned handicap = TSR_MATCHES(file->name, "*.bin", "*.tar", "*.msgpack") ? 0 : AFTER_ALL_OTHERS;
    tsr_source *scratch = NULL;
    const tsr_file *mapped = NULL;
    if (tsr_is_training_state(file->name) || tsr_source_new(NULL, &scratch, NULL) != TSR_OK)
        return;
    tsr_guard_raise(&scratch->guard);
    if (tsr_source_map(scratch, file->path, &mapped, NULL) == TSR_OK && (file->format = tsr_format_by_magic(mapped)))
        file->rank = rank_of(file->format, ROLE_OTHER, file->form) + handicap;
    if (mapped && !file->format && TSR_MATCHES(file->name, "*.weights.json") &&
        tsr_is_shard_index(mapped)) { /* Keras's. */
        file->format = tsr_format_find("hdf5");
        file->form = FORM_INDEX;
        file->rank = rank_of(file->format, ROLE_OTHER, file->form);
    }
    tsr_guard_lower(&scratch->guard);
    /* A distributed checkpoint goes before the odd files beside it. Its parts count so that they can be refused. */
    if (file->format && TSR_MATCHES(file->name, TSR_DISTCP_INDEX, "*" TSR_DISTCP_SUFFIX))
        file->rank = rank_of(file->format, ROLE_VARIANT, file->name[0] == '.' ? FORM_INDEX : FORM_SHARD);
    tsr_source_close(scratch);
}

static int compare_files(const void *left, const void *right) {
    const file_entry *a = left, *b = right;
    int order = (a->format == NULL) - (b->format == NULL);
    order = order ? order : tsr_compare_numbers(a->rank, b->rank);
    order = order ? order : tsr_compare_numbers(b->size, a->size);
    return order ? order : strcmp(a->name, b->name);
}

static int compare_paths(const void *a, const void *b) {
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

static bool same_set(const file_entry *a, const file_entry *b) {
    return a == b || (a->set && b->set && a->of == b->of && strcmp(a->set, b->set) == 0);
}

static bool is_candidate(file_entry *file, const tsr_format *forced) {
    if (forced && file->format != forced)
        file->format = NULL;
    return file->format != NULL;
}

/* An adapter changes the model beside it, and is no choice in its place, whatever their formats. */
static void put_adapters_last(folder *dir) {
    bool has_base = false;
    for (size_t i = 0; i < dir->file_count; i++)
        has_base |= dir->files[i].format && dir->files[i].is_whole_model;
    for (size_t i = 0; has_base && i < dir->file_count; i++)
        if (dir->files[i].format && TSR_MATCHES(dir->files[i].name, "adapter_model.*"))
            dir->files[i].rank = UINT_MAX;
}

static tsr_status open_folder(folder *dir, const char *path, const tsr_format *forced, tsr_error *err) {
    TSR_TRY(list_entries(dir, path, err));
    for (size_t i = 0; i < dir->file_count; i++) {
        file_entry *file = &dir->files[i];
        TSR_TRY(classify(dir, file, err));
        if (!is_candidate(file, forced))
            sniff(file);
        dir->candidates += is_candidate(file, forced);
    }
    put_adapters_last(dir);
    /* Candidates are ranked by size, so give the first shard of each set the size of the whole set. */
    for (size_t i = 0; i < dir->file_count; i++)
        for (size_t j = 0; dir->files[i].set && j < i; j++)
            if (same_set(&dir->files[i], &dir->files[j])) {
                dir->files[j].size += dir->files[i].size;
                dir->files[i].size = 0;
                break;
            }
    tsr_sort(dir->files, dir->file_count, sizeof *dir->files, compare_files);
    tsr_sort((void *)dir->folders, dir->folder_count, sizeof *dir->folders, compare_paths);
    return TSR_OK;
}

static bool holds_weights(const char *path, const tsr_format *forced) {
    folder dir = {0};
    bool holds = open_folder(&dir, path, forced, NULL) == TSR_OK && dir.candidates > 0;
    close_folder(&dir);
    return holds;
}

/* ---- Reading one folder ---- */

static const file_entry *find_shard(const folder *dir, const file_entry *member, unsigned long number) {
    for (size_t i = 0; i < dir->candidates; i++)
        if (same_set(&dir->files[i], member) && dir->files[i].number == number)
            return &dir->files[i];
    return NULL;
}

/* Reads a file, or the whole set that it belongs to. Shards of "-of-N" are numbered 1 to N, 0 to N, or 0 to N - 1. */
static tsr_status read_candidate(tsr_source *source, const folder *dir, const file_entry *file, tsr_error *err) {
    if (file->form != FORM_SHARD)
        return tsr_source_read_path(source, file->path, err);
    bool from_zero = find_shard(dir, file, 0) != NULL;
    for (unsigned long number = !from_zero; number <= tsr_max(file->of, file->number); number++) {
        const file_entry *shard = find_shard(dir, file, number);
        if (shard)
            TSR_TRY(tsr_source_read_path(source, shard->path, err));
        else if (!from_zero || number != file->of)
            return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "shard %lu of %lu is missing beside %s", number, file->of,
                            file->path);
    }
    return TSR_OK;
}

/* Reads a candidate into a source of its own, which the caller closes even after a failure. */
static tsr_status read_apart(const folder *dir, const file_entry *file, tsr_source **out, tsr_error *err) {
    TSR_TRY(
        tsr_source_new(&TSR_SIZED(tsr_source_options, .skip_unsupported = true, .skip_side_files = true), out, err));
    return read_candidate(*out, dir, file, err);
}

/* Adds a candidate's names to `taken`, which maps each to the place of its file, or to null where ranks may share it.
 * If one is there already, the candidate is no further part of the model: `*rival` is then a file that it overlaps. */
static tsr_status claim_names(const folder *dir, const file_entry *file, json_t *taken, const file_entry **rival,
                              tsr_error *err) {
    tsr_source *trial = NULL;
    tsr_status status = read_apart(dir, file, &trial, err);
    json_t *claim = status != TSR_OK || trial->inputs[0].is_one_rank ? json_null() : json_integer(file - dir->files);
    for (size_t i = 0; status == TSR_OK && !*rival && i < trial->info.tensors; i++) {
        const json_t *earlier = json_object_get(taken, trial->records[i].name);
        if (earlier && !(json_is_null(earlier) && json_is_null(claim)))
            *rival = &dir->files[json_integer_value(earlier)];
    }
    for (size_t i = 0; status == TSR_OK && !*rival && i < trial->info.tensors; i++)
        if (json_object_set_nocheck(taken, trial->records[i].name, claim) != 0)
            status = tsr_out_of_memory(err);
    json_decref(claim);
    tsr_source_close(trial);
    return status;
}

static tsr_status compare_tensor(tsr_source *const pair[static 2], const char *name, bool *equal, tsr_error *err) {
    tsr_view *first = NULL, *second = NULL;
    unsigned differences = 0;
    tsr_status status = tsr_source_get(pair[0], name, &first, err);
    if (status == TSR_OK)
        status = tsr_source_get(pair[1], name, &second, err);
    if (status == TSR_OK)
        status = tsr_view_compare(first, second, &differences, err);
    tsr_view_release(first);
    tsr_view_release(second);
    *equal = status == TSR_OK && differences == 0;
    return status == TSR_ERR_NOT_FOUND ? TSR_OK : status;
}

/* Data-parallel training leaves a copy of the model from each rank. A file with anything of its own is not one. */
static tsr_status require_copy(const folder *dir, const file_entry *file, const file_entry *original, tsr_error *err) {
    tsr_source *pair[2] = {NULL, NULL};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < 2; i++)
        if ((status = read_apart(dir, i == 0 ? file : original, &pair[i], err)) == TSR_OK)
            status = tsr_source_finish(pair[i], err);
    for (size_t i = 0; status == TSR_OK && i < pair[0]->info.tensors; i++) {
        const char *name = pair[0]->records[i].name;
        bool equal = false;
        if (!pair[0]->inputs[0].is_one_rank && !pair[1]->inputs[0].is_one_rank)
            status = compare_tensor(pair, name, &equal, err);
        if (status == TSR_OK && !equal)
            status = TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                              "%s is one rank's slice of a model, or has state of its own: its '%s' is not that of %s; "
                              "name one file, or import each with its own --prefix",
                              file->path, name, original->name);
    }
    tsr_source_close(pair[0]);
    tsr_source_close(pair[1]);
    return status;
}

/* Equally good files with no name in common make one model together. Of those that overlap, the largest is taken. */
static tsr_status read_equals(tsr_source *source, const folder *dir, size_t count, json_t *taken, tsr_error *err) {
    bool of_ranks = false; /* Without a rank 0, the number is something else, as in lora_rank16. */
    for (size_t i = 0; i < count; i++)
        of_ranks |= rank_in_name(dir->files[i].name) == 0;
    for (size_t i = 0; i < count; i++) {
        const file_entry *file = &dir->files[i], *rival = NULL;
        if (tsr_source_has_read(source, file->path))
            continue;
        TSR_TRY(claim_names(dir, file, taken, &rival, err));
        if (!rival)
            TSR_TRY(read_candidate(source, dir, file, err));
        else if (TSR_MATCHES(file->name, "consolidated.[0-9]*", "mp_rank_[0-9]*", "shard-[0-9]*-model-[0-9]*"))
            return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                            "%s is one rank's slice of a model, under the same names as the other ranks; import each "
                            "with its own --prefix",
                            file->path);
        else if (of_ranks && rank_in_name(file->name) >= 0)
            TSR_TRY(require_copy(dir, file, rival, err));
    }
    return TSR_OK;
}

/* Whether the index names `whole` as one of its shards. If so, that file is only a part of the model. */
static bool index_includes(tsr_source *source, const file_entry *index, const file_entry *whole) {
    char quoted[NAME_MAX + 3];
    (void)snprintf(quoted, sizeof quoted, "\"%s\"", whole->name);
    const tsr_file *text = NULL;
    return index->form == FORM_INDEX && whole->form == FORM_WHOLE && index->rank == whole->rank + 1 &&
           tsr_source_map(source, index->path, &text, NULL) == TSR_OK &&
           memmem(text->data, text->size, quoted, strlen(quoted));
}

static bool is_bare_index(const file_entry *file) {
    return file->form == FORM_INDEX && tsr_index_is_bare(file->path);
}

/* A download of one variant, or of one format, often brings the others' indexes without their shards. If the best file
 * is such an index, and a whole model is there, then only whole models count. */
static void pass_over_bare_indexes(tsr_source *source, folder *dir) {
    if (!is_bare_index(&dir->files[0]))
        return;
    bool found = false;
    for (size_t i = 0; i < dir->candidates; i++) {
        file_entry *file = &dir->files[i];
        file->is_whole_model &= !is_bare_index(file);
        found |= file->is_whole_model;
    }
    if (!found)
        return;
    tsr_source_remark(source, "%s: none of the shards that it names is there", dir->files[0].path);
    for (size_t i = 0; i < dir->candidates; i++)
        if (!dir->files[i].is_whole_model)
            dir->files[i].rank = UINT_MAX;
    tsr_sort(dir->files, dir->candidates, sizeof *dir->files, compare_files);
}

static tsr_status read_best(tsr_source *source, const folder *dir, tsr_error *err) {
    const file_entry *best = &dir->files[0];
    size_t equals = 1;
    bool alone = true;
    for (; equals < dir->candidates && dir->files[equals].rank == best->rank; equals++)
        alone &= same_set(best, &dir->files[equals]);
    if (equals < dir->candidates && index_includes(source, &dir->files[equals], best))
        return read_candidate(source, dir, &dir->files[equals], err);
    /* Several GGUF files are quantizations of one model, or a projector that goes with any of them. */
    if (alone || strcmp(best->format->info.name, "gguf") == 0)
        return read_candidate(source, dir, best, err);
    json_t *taken = json_object();
    tsr_status status = taken ? read_equals(source, dir, equals, taken, err) : tsr_out_of_memory(err);
    json_decref(taken);
    return status;
}

static int compare_for_showing(const void *left, const void *right) {
    const file_entry *a = left, *b = right;
    return a->form != b->form ? tsr_compare_numbers(a->form, b->form) : strcmp(a->name, b->name);
}

/* If these are the model's last weights, `root` is its directory, whose side files are then taken. */
static tsr_status read_files(tsr_source *source, folder *dir, const char *root, tsr_error *err) {
    pass_over_bare_indexes(source, dir);
    TSR_TRY(read_best(source, dir, err));
    if (root)
        TSR_TRY(tsr_source_read_tree(source, root, err));
    tsr_sort(dir->files, dir->candidates, sizeof *dir->files, compare_for_showing);
    tsr_name_list taken = {0}, left = {0};
    for (size_t i = 0; i < dir->candidates; i++) {
        const file_entry *file = &dir->files[i];
        if (!tsr_source_kept_weights(source, file->path))
            tsr_name_list_add(tsr_source_has_read(source, file->path) ? &taken : &left, file->name, strlen(file->name));
    }
    for (size_t i = 0; i < dir->folder_count; i++)
        if (!tsr_source_kept_weights(source, dir->folders[i]) && holds_weights(dir->folders[i], NULL))
            tsr_name_list_add(&left, tsr_base_name(dir->folders[i]), strlen(tsr_base_name(dir->folders[i])));
    tsr_source_remark(source, "%s: took %s%s%s%s%s%s", dir->path, tsr_name_list_finish(&taken),
                      *source->component ? " as '" : "", source->component, *source->component ? "*'" : "",
                      left.count ? "; left out " : "", tsr_name_list_finish(&left));
    return TSR_OK;
}

/* ---- Folders of folders ---- */

static tsr_status read_folder_files(tsr_source *source, const char *path, const char *root, tsr_error *err) {
    folder dir = {0};
    tsr_status status = open_folder(&dir, path, source->forced, err);
    if (status == TSR_OK && dir.candidates > 0)
        status = read_files(source, &dir, root, err);
    close_folder(&dir);
    return status;
}

/* A diffusers pipeline: each subfolder that model_index.json names is a model, and prefixes its tensors' names. */
static tsr_status read_pipeline(tsr_source *source, folder *dir, const file_entry *manifest, tsr_error *err) {
    const tsr_file *text = NULL;
    TSR_TRY(tsr_source_map(source, manifest->path, &text, err));
    size_t before = source->info.file_count;
    tsr_name_list left = {0};
    for (size_t i = 0; i < dir->folder_count; i++) {
        const char *name = tsr_base_name(dir->folders[i]), *quoted = tsr_arena_printf(&dir->arena, "\"%s\"", name);
        const char *component = tsr_arena_printf(&dir->arena, "%s.", name);
        if (!quoted || !component)
            return tsr_out_of_memory(err);
        if (memmem(text->data, text->size, quoted, strlen(quoted))) {
            source->component = component;
            tsr_status status = read_folder_files(source, dir->folders[i], NULL, err);
            source->component = "";
            TSR_TRY(status);
        } else if (holds_weights(dir->folders[i], NULL)) {
            tsr_name_list_add(&left, name, strlen(name));
        }
    }
    for (size_t i = 0; i < dir->candidates; i++)
        tsr_name_list_add(&left, dir->files[i].name, strlen(dir->files[i].name));
    if (source->info.file_count > before && left.count > 0)
        tsr_source_remark(source, "%s: left out %s, which model_index.json does not name", dir->path,
                          tsr_name_list_finish(&left));
    return TSR_OK;
}

/* The snapshot that refs/main names, if this is a repository's folder in a Hugging Face cache. */
static const char *find_cached_snapshot(folder *dir) {
    const char *reference = tsr_arena_printf(&dir->arena, "%srefs/main", dir->path);
    FILE *stream = reference ? fopen(reference, "re") : NULL;
    if (!stream)
        return NULL;
    char commit[65];
    bool found = fscanf(stream, "%64[0-9a-f]", commit) == 1;
    (void)fclose(stream);
    return found ? tsr_arena_printf(&dir->arena, "%ssnapshots/%s", dir->path, commit) : NULL;
}

static tsr_status read_only_subfolder(tsr_source *source, const folder *dir, tsr_error *err) {
    tsr_name_list choices = {0};
    const char *only = NULL;
    const tsr_bytes modules = tsr_source_map_modules(source, dir->path);
    for (size_t i = 0; i < dir->folder_count; i++)
        if (tsr_module_number(modules, tsr_string_bytes(tsr_base_name(dir->folders[i]))) == 0 &&
            holds_weights(dir->folders[i], source->forced))
            return read_folder_files(source, dir->folders[i], dir->path, err);
    for (size_t i = 0; i < dir->folder_count; i++)
        if (holds_weights(dir->folders[i], source->forced)) {
            only = dir->folders[i];
            tsr_name_list_add(&choices, tsr_base_name(only), strlen(tsr_base_name(only)));
        }
    if (choices.count > 1)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "%s has no weights of its own; name one of its folders that do: %s",
                        dir->path, tsr_name_list_finish(&choices));
    if (only)
        return read_folder_files(source, only, dir->path, err);
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "%s holds no %s%sweights among its %zu file%s", dir->path,
                    source->forced ? source->forced->info.name : "", source->forced ? " " : "", dir->file_count,
                    tsr_plural(dir->file_count));
}

static tsr_status read_model(tsr_source *source, const char *path, folder *dir, bool may_be_cache, tsr_error *err) {
    TSR_TRY(open_folder(dir, path, source->forced, err));
    if (dir->candidates == 0 && find_file(dir, "HEAD") && find_file(dir, "lock"))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is a tsrdb store; `tsrdb cp` copies between stores", path);

    size_t before = source->info.file_count;
    const file_entry *manifest = find_file(dir, TSR_PIPELINE_FILE);
    source->root_size = strlen(dir->path);
    if (manifest)
        TSR_TRY(read_pipeline(source, dir, manifest, err));
    if (source->info.file_count > before)
        return tsr_source_read_tree(source, dir->path, err);
    if (dir->candidates > 0)
        return read_files(source, dir, dir->path, err);

    const char *snapshot = may_be_cache ? find_cached_snapshot(dir) : NULL;
    if (!snapshot)
        return read_only_subfolder(source, dir, err);
    folder inner = {0};
    tsr_status status = read_model(source, snapshot, &inner, false, err);
    close_folder(&inner);
    return status;
}

tsr_status tsr_source_read_directory(tsr_source *source, const char *path, tsr_error *err) {
    folder dir = {0};
    tsr_status status = read_model(source, path, &dir, true, err);
    source->root_size = 0;
    close_folder(&dir);
    return status;
}
