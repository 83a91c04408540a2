/* Maps a source's input files, and keeps the names that they give for one another inside the model. */
#include <fcntl.h>
#include <limits.h>
#include <search.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/import/source_state.h"
#include "formats/syntax/message.h"
#include "formats/syntax/path.h"

static tsr_status map_descriptor(int fd, size_t size, const char *path, tsr_file *out, tsr_error *err) {
    void *data = size > 0 ? mmap(NULL, size, PROT_READ, MAP_SHARED, fd, 0) : "";
    if (data == MAP_FAILED)
        return tsr_fail_system(err, errno, "map", path);
    out->data = data;
    out->size = size;
    return TSR_OK;
}

void tsr_file_unmap(tsr_file *file) {
    if (file->size > 0)
        (void)munmap((void *)file->data, file->size);
    *file = (tsr_file){0};
}

/* ---- Temporary files ---- */

typedef struct {
    int fd;
    uint64_t size;
    const char *directory;
} temporary_file;

static tsr_status append_to_file(void *context, const void *data, size_t size, tsr_error *err) {
    temporary_file *file = context;
    int code = tsr_write_fully(file->fd, data, size, file->size);
    file->size += size;
    return code ? tsr_fail_system(err, code, "write a temporary file in", file->directory) : TSR_OK;
}

tsr_status tsr_map_produced(tsr_producer produce, void *context, tsr_file *out, tsr_error *err) {
    const char *chosen = getenv("TMPDIR");
    temporary_file file = {.directory = chosen && *chosen ? chosen : "/tmp"};
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/tsrdb-XXXXXX", file.directory);
    file.fd = mkostemp(path, O_CLOEXEC);
    if (file.fd < 0)
        return tsr_fail_system(err, errno, "make a temporary file in", file.directory);
    (void)unlink(path);
    tsr_status status = produce(context, (tsr_sink){append_to_file, &file}, err);
    if (status == TSR_OK)
        status = map_descriptor(file.fd, file.size, path, out, err);
    (void)close(file.fd);
    return status;
}

typedef struct {
    int fd;
    const char *path;
} pipe_input;

static tsr_status drain_pipe(void *context, tsr_sink sink, tsr_error *err) {
    const pipe_input *input = context;
    uint8_t buffer[32 * TSR_KIB];
    for (ssize_t size = 0; (size = read(input->fd, buffer, sizeof buffer)) != 0;) {
        if (size < 0) /* EINTR too: a handler that does not restart calls wants the wait to end. */
            return tsr_fail_system(err, errno, "read", input->path);
        TSR_TRY(sink.write(sink.context, buffer, (size_t)size, err));
    }
    return TSR_OK;
}

/* ---- Inputs ---- */

static tsr_status map_path(tsr_file *file, tsr_error *err) {
    int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    struct stat facts;
    if (fd < 0) {
        int code = errno;
        if (code != ENOENT && code != ENOTDIR)
            return tsr_fail_system(err, code, "open", file->path);
        bool dangles = lstat(file->path, &facts) == 0;
        tsr_fail(err, TSR_ERR_NOT_FOUND, "%s: %s", file->path,
                 dangles ? "this symbolic link leads nowhere; is the download complete?" : "no such file or directory");
        if (err)
            err->system_error = code;
        return TSR_ERR_NOT_FOUND;
    }
    tsr_status status = TSR_OK;
    if (fstat(fd, &facts) != 0)
        status = tsr_fail_system(err, errno, "examine", file->path);
    else if ((file->on_disk = S_ISREG(facts.st_mode)))
        status = map_descriptor(fd, (size_t)facts.st_size, file->path, file, err);
    else if (S_ISFIFO(facts.st_mode))
        status = tsr_map_produced(drain_pipe, &(pipe_input){fd, file->path}, file, err);
    else
        status = TSR_FAIL(err, TSR_ERR_FORMAT, "%s is neither a file nor a pipe", file->path);
    (void)close(fd);
    return status;
}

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

tsr_status tsr_source_map(tsr_source *source, const char *path, const tsr_file **out, tsr_error *err) {
    const tsr_mapping *known = find_mapping(source, path);
    if (known) {
        *out = &known->file;
        return TSR_OK;
    }
    tsr_mapping *mapping = tsr_source_alloc(source, sizeof *mapping);
    if (!mapping || !(mapping->file.path = tsr_arena_copy(&source->arena, path, strlen(path))))
        return tsr_out_of_memory(err);
    TSR_TRY(map_path(&mapping->file, err));
    mapping->next = source->mappings;
    source->mappings = mapping;
    source->input_bytes += mapping->file.size;
    *out = &mapping->file;
    return tsearch(mapping, &source->mappings_by_path, compare_paths) ? TSR_OK : tsr_out_of_memory(err);
}

void tsr_source_unmap_all(tsr_source *source) {
    for (tsr_mapping *mapping = source->mappings; mapping; mapping = mapping->next) {
        (void)tdelete(mapping, &source->mappings_by_path, compare_paths);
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

/* A model's files are in its directory, or they are links: into the directory that its main file links to, or into the
 * blobs of the Hugging Face cache whose snapshot it is, be they the repository's own or those that all share. */
static bool belongs_to_model(const char *resolved, const tsr_file *file) {
    char directory[PATH_MAX], home[PATH_MAX];
    if (realpath(file->path, home) && is_under(resolved, home, (size_t)(tsr_base_name(home) - home), ""))
        return true;
    (void)snprintf(directory, sizeof directory, "%.*s.", (int)(tsr_base_name(file->path) - file->path), file->path);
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
        if (!belongs_to_model(resolved, file))
            return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is a link to %s, outside the model's directory", path, resolved);
        if (!S_ISREG(facts.st_mode))
            return TSR_FAIL(err, TSR_ERR_FORMAT, "%s is not a regular file", path);
    }
    return tsr_source_map(source, path, out, err);
}
