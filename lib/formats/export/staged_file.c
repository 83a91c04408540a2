#include "formats/export/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/syntax/path.h"
#include "os/directory.h"
#include "os/file.h"
#include "os/random.h"
#include "os/temporary_file.h"

#define BUFFER_SIZE TSR_MIB
#define WRITEBACK_SIZE (16 * TSR_MIB)

/* Where the system allows, a file has no name while it is written, so that even a killed process leaves nothing. */
struct tsr_staged_file {
    const char *path, *temporary;
    int fd; /* -1 once finished. */
    bool has_temporary_name, published;
    uint8_t *buffer;
    size_t buffered;
    uint64_t written, written_back;
    tsr_staged_file *previous;
};

static const char *directory_of(const tsr_staged_set *set) {
    return *set->directory ? set->directory : ".";
}

tsr_status tsr_staged_set_open(tsr_staged_set *set, const char *path, bool force, tsr_error *err) {
    *set = (tsr_staged_set){.force = force};
    TSR_TRY(tsr_check_local_path(path, err));
    set->directory = tsr_arena_copy(&set->arena, path, (size_t)(tsr_base_name(path) - path));
    return set->directory ? TSR_OK : tsr_out_of_memory(err);
}

static tsr_status already_exists(const char *path, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_EXISTS, "%s exists; --force replaces it", path);
}

tsr_status tsr_staged_set_claim(tsr_staged_set *set, const char *file_name, const char **path, tsr_error *err) {
    if (!(*path = tsr_arena_printf(&set->arena, "%s%s", set->directory, file_name)))
        return tsr_out_of_memory(err);
    struct stat facts;
    /* /dev/stdout may lead to a regular file, but it is the link that would be replaced. */
    if (!*file_name || strcmp(set->directory, "/dev/") == 0 || (stat(*path, &facts) == 0 && !S_ISREG(facts.st_mode)))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "cannot export to %s: expected the name of a regular file", *path);
    return !set->force && lstat(*path, &facts) == 0 ? already_exists(*path, err) : TSR_OK;
}

tsr_status tsr_staged_set_add(tsr_staged_set *set, const char *file_name, tsr_staged_file **out, tsr_error *err) {
    const char *path = NULL;
    TSR_TRY(tsr_staged_set_claim(set, file_name, &path, err));
    uint64_t id = 0;
    tsr_error failure;
    if (tsr_random_id(&id, &failure) != TSR_OK)
        return tsr_fail_system(err, failure.system_error, "pick a temporary name for", path);
    const char *temporary = tsr_arena_printf(&set->arena, "%s.tsrdb-%016" PRIx64 ".tmp", set->directory, id);
    tsr_staged_file *output = tsr_arena_alloc(&set->arena, sizeof *output);
    if (!temporary || !output)
        return tsr_out_of_memory(err);

    int fd = tsr_open_unnamed(directory_of(set));
    bool named = fd < 0;
    if (named && (fd = open(temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666)) < 0)
        return tsr_fail_system(err, errno, "create", path);
    *output = (tsr_staged_file){path, temporary, fd, .has_temporary_name = named, .previous = set->latest};
    *out = set->latest = output;
    return (output->buffer = malloc(BUFFER_SIZE)) ? TSR_OK : tsr_out_of_memory(err);
}

/* ---- Writing ---- */

static tsr_status write_through(tsr_staged_file *output, const void *data, size_t size, tsr_error *err) {
    TSR_TRY(tsr_write_at(output->fd, data, size, output->written, output->path, err));
    output->written += size;
    uint64_t dirty = output->written - output->written_back;
    if (dirty >= WRITEBACK_SIZE) {
        tsr_start_writeback(output->fd, output->written_back, dirty);
        output->written_back = output->written;
    }
    return TSR_OK;
}

static tsr_status flush(tsr_staged_file *output, tsr_error *err) {
    size_t size = output->buffered;
    output->buffered = 0;
    return write_through(output, output->buffer, size, err);
}

tsr_status tsr_staged_write(tsr_staged_file *output, const void *data, size_t size, tsr_error *err) {
    if (size > BUFFER_SIZE - output->buffered)
        TSR_TRY(flush(output, err));
    if (size >= BUFFER_SIZE)
        return write_through(output, data, size, err);
    if (size > 0)
        memcpy(output->buffer + output->buffered, data, size);
    output->buffered += size;
    return TSR_OK;
}

static tsr_status write_piece(void *context, const void *data, size_t size, tsr_error *err) {
    return tsr_staged_write(context, data, size, err);
}

tsr_sink tsr_staged_sink(tsr_staged_file *output) {
    return (tsr_sink){write_piece, output};
}

uint64_t tsr_staged_size(const tsr_staged_file *output) {
    return output->written + output->buffered;
}

tsr_status tsr_staged_align(tsr_staged_file *output, uint64_t alignment, tsr_error *err) {
    static const uint8_t zeros[4096];
    for (uint64_t end = tsr_align_up(tsr_staged_size(output), alignment); tsr_staged_size(output) < end;)
        TSR_TRY(tsr_staged_write(output, zeros, tsr_min(end - tsr_staged_size(output), sizeof zeros), err));
    return TSR_OK;
}

tsr_status tsr_staged_patch(tsr_staged_file *output, uint64_t offset, const void *data, size_t size, tsr_error *err) {
    if (offset >= output->written) {
        memcpy(output->buffer + (offset - output->written), data, size);
        return TSR_OK;
    }
    TSR_TRY(flush(output, err));
    return tsr_write_at(output->fd, data, size, offset, output->path, err);
}

/* ---- Publishing ---- */

tsr_status tsr_staged_finish(tsr_staged_file *output, tsr_error *err) {
    if (output->fd < 0)
        return TSR_OK;
    TSR_TRY(flush(output, err));
    TSR_TRY(tsr_sync_file(output->fd, output->path, err));
    int code = output->has_temporary_name ? 0 : tsr_link_unnamed(output->fd, output->temporary);
    if (code)
        return tsr_fail_system(err, code, "create", output->path);
    output->has_temporary_name = true;
    (void)close(output->fd);
    output->fd = -1;
    free(output->buffer);
    output->buffer = NULL;
    return TSR_OK;
}

static tsr_status give_name(tsr_staged_file *output, bool force, tsr_error *err) {
    int code = tsr_rename(output->temporary, output->path, force);
    if (code)
        return code == EEXIST ? already_exists(output->path, err) : tsr_fail_system(err, code, "create", output->path);
    output->has_temporary_name = false;
    output->published = true;
    return TSR_OK;
}

static tsr_status remove_if_present(const char *path, tsr_error *err) {
    return unlink(path) == 0 || errno == ENOENT ? TSR_OK : tsr_fail_system(err, errno, "replace", path);
}

static tsr_status sync_directory(const tsr_staged_set *set, tsr_error *err) {
    tsr_error failure;
    /* A directory that is writable but not readable cannot be synced. */
    if (tsr_sync_directory(directory_of(set), &failure) == TSR_OK || failure.system_error == EACCES)
        return TSR_OK;
    return tsr_fail_system(err, failure.system_error, "sync", directory_of(set));
}

tsr_status tsr_staged_set_publish(tsr_staged_set *set, tsr_error *err) {
    tsr_staged_file *first = NULL;
    for (tsr_staged_file *output = set->latest; output; output = output->previous) {
        TSR_TRY(tsr_staged_finish(output, err));
        set->files++;
        set->bytes += output->written;
        first = output;
    }
    if (!first)
        return TSR_OK;
    if (first != set->latest) {
        /* The first file is an index of the others. So remove the old index before any of them changes, and publish
         * the new one only once all are durable. */
        if (set->force)
            TSR_TRY(remove_if_present(first->path, err));
        for (tsr_staged_file *output = set->latest; output != first; output = output->previous)
            TSR_TRY(give_name(output, set->force, err));
        TSR_TRY(sync_directory(set, err));
    }
    TSR_TRY(give_name(first, set->force, err));
    if (set->superseded && set->force)
        TSR_TRY(remove_if_present(set->superseded, err));
    return sync_directory(set, err);
}

void tsr_staged_set_close(tsr_staged_set *set) {
    bool whole = true;
    for (const tsr_staged_file *output = set->latest; output; output = output->previous)
        whole &= output->published;
    for (tsr_staged_file *output = set->latest; output; output = output->previous) {
        if (output->fd >= 0)
            (void)close(output->fd);
        if (output->has_temporary_name)
            (void)unlink(output->temporary);
        if (output->published && !whole)
            (void)unlink(output->path);
        free(output->buffer);
    }
    tsr_arena_free(&set->arena);
}
