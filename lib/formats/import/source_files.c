#include "formats/import/source_files.h"

#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <sys/stat.h>

#include "formats/import/mapped_file.h"
#include "formats/import/source_state.h"
#include "formats/syntax/model_files.h"
#include "formats/syntax/path.h"

static int compare_paths(const void *a, const void *b) {
    return strcmp(((const tsr_file *)a)->path, ((const tsr_file *)b)->path);
}

static const tsr_mapping *find_mapping(const tsr_source *source, const char *path) {
    const tsr_mapping *const *found = tfind(&(tsr_file){.path = path}, &source->mappings_by_path, compare_paths);
    return found ? *found : NULL;
}

bool tsr_source_has_read(const tsr_source *source, const char *path) {
    const tsr_mapping *mapping = find_mapping(source, path);
    return mapping && mapping->was_read;
}

void tsr_source_mark_read(const tsr_file *file) {
    ((tsr_mapping *)file)->was_read = true;
}

tsr_status tsr_source_map(tsr_source *source, const char *path, const tsr_file **out, tsr_error *err) {
    const tsr_mapping *known = find_mapping(source, path);
    if (known) {
        *out = &known->file;
        return TSR_OK;
    }
    tsr_mapping *mapping = tsr_arena_alloc(&source->arena, sizeof *mapping);
    if (!mapping || !(mapping->file.path = tsr_arena_copy(&source->arena, path, strlen(path))))
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_map_input(&mapping->file, &mapping->stamp, err));
    tsr_guard_add(&source->guard, tsr_bytes_of(mapping->file.data, mapping->file.size), &mapping->range);
    mapping->next = source->mappings;
    source->mappings = mapping;
    source->input_bytes += mapping->file.size;
    *out = &mapping->file;
    return tsearch(mapping, &source->mappings_by_path, compare_paths) ? TSR_OK : tsr_out_of_memory(err);
}

void tsr_source_unmap_all(tsr_source *source) {
    for (tsr_mapping *mapping = source->mappings; mapping; mapping = mapping->next) {
        (void)tdelete(mapping, &source->mappings_by_path, compare_paths);
        tsr_guard_remove(&mapping->range);
        tsr_stamp_release(&mapping->stamp);
        tsr_file_unmap(&mapping->file);
    }
}

/* ---- Siblings ---- */

static bool climbs_out(const char *name) {
    for (const char *dots = name; (dots = strstr(dots, "..")); dots++)
        if ((dots == name || dots[-1] == '/') && (dots[2] == '\0' || dots[2] == '/'))
            return true;
    return name[0] == '/';
}

/* Whether a resolved path is under the first `size` bytes of another, followed by `rest`. */
static bool is_under(const char *path, const char *directory, size_t size, const char *rest) {
    return strncmp(path, directory, size) == 0 && strncmp(path + size, rest, strlen(rest)) == 0;
}

bool tsr_belongs_to_directory(const char *resolved, const char *directory) {
    char home[PATH_MAX];
    if (!realpath(directory, home))
        return false;
    if (is_under(resolved, home, strlen(home), "/"))
        return true;
    for (const char *part = home; (part = strstr(part, "/snapshots/")); part++) {
        const char *repository = memrchr(home, '/', (size_t)(part - home)); /* "/models--owner--name" */
        if (is_under(resolved, home, (size_t)(part - home), "/blobs/") ||
            (repository && memmem(repository, (size_t)(part - repository), "--", 2) &&
             is_under(resolved, home, (size_t)(repository - home), "/blobs/")))
            return true;
    }
    return false;
}

bool tsr_belongs_to_model(const char *resolved, const tsr_file *file) {
    char path[PATH_MAX];
    if (realpath(file->path, path) && is_under(resolved, path, (size_t)(tsr_base_name(path) - path), ""))
        return true;
    (void)snprintf(path, sizeof path, "%.*s.", (int)(tsr_base_name(file->path) - file->path), file->path);
    return tsr_belongs_to_directory(resolved, path);
}

tsr_status tsr_source_open_sibling(tsr_source *source, const tsr_file *file, const char *name, size_t name_size,
                                   const tsr_file **out, tsr_error *err) {
    name_size = name_size ? name_size : strlen(name);
    int directory_size = (int)(tsr_base_name(file->path) - file->path), shown = (int)tsr_min(name_size, NAME_MAX);
    char path[PATH_MAX], resolved[PATH_MAX];
    if (name_size == 0 || name_size + directory_size >= sizeof path || memchr(name, '\0', name_size))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "'%.*s' is not a file name", shown, name);
    (void)snprintf(path, sizeof path, "%.*s%.*s", directory_size, file->path, (int)name_size, name);
    if (climbs_out(path + directory_size))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the path '%.*s' leads outside the model's directory", shown, name);
    if (!file->on_disk)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "'%.*s' is needed, and a stream has no directory", shown, name);

    struct stat facts;
    if (!find_mapping(source, path)) {
        if (!realpath(path, resolved) || stat(resolved, &facts) != 0)
            return errno == ENOENT || errno == ENOTDIR ? TSR_FAIL(err, TSR_ERR_NOT_FOUND, "%s is missing", path)
                                                       : tsr_fail_system(err, errno, "open", path);
        if (!tsr_belongs_to_model(resolved, file))
            return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is a link to %s, outside the model's directory", path, resolved);
        if (!S_ISREG(facts.st_mode))
            return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is not a regular file", path);
    }
    return tsr_source_map(source, path, out, err);
}

tsr_bytes tsr_source_map_modules(tsr_source *source, const char *directory) {
    const tsr_file beside = {.path = directory, .on_disk = true}, *modules = NULL;
    bool found = tsr_source_open_sibling(source, &beside, TSR_MODULES_FILE, 0, &modules, NULL) == TSR_OK;
    return found ? tsr_bytes_of(modules->data, modules->size) : TSR_NO_BYTES;
}
