#include "formats/import/mapped_file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"
#include "os/mapping.h"
#include "os/temporary_file.h"

static tsr_status map_descriptor(int fd, size_t size, const char *path, tsr_file *out, tsr_error *err) {
    const uint8_t *data = (const uint8_t *)""; /* An empty file cannot be mapped. */
    if (size > 0)
        TSR_TRY(tsr_map_shared(fd, size, path, &data, err));
    out->data = data;
    out->size = size;
    return TSR_OK;
}

void tsr_file_unmap(tsr_file *file) {
    if (file->size > 0)
        tsr_unmap_pages(file->data, file->size);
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
    tsr_error failure;
    if (tsr_write_at(file->fd, data, size, file->size, file->directory, &failure) != TSR_OK)
        return tsr_fail_system(err, failure.system_error, "write a temporary file in", file->directory);
    file->size += size;
    return TSR_OK;
}

tsr_status tsr_map_produced(tsr_producer produce, void *context, tsr_file *out, tsr_error *err) {
    temporary_file file = {.directory = tsr_temporary_directory()};
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/tsrdb-XXXXXX", file.directory);
    int code = tsr_open_scratch(path, &file.fd);
    if (code)
        return tsr_fail_system(err, code, "make a temporary file in", file.directory);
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
        if (size < 0) /* EINTR is not retried, so that Ctrl-C can end a wait on a pipe. */
            return tsr_fail_system(err, errno, "read", input->path);
        TSR_TRY(sink.write(sink.context, buffer, (size_t)size, err));
    }
    return TSR_OK;
}

/* ---- Inputs ---- */

tsr_status tsr_map_input(tsr_file *file, tsr_file_stamp *stamp, tsr_error *err) {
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
    if (status == TSR_OK && file->on_disk)
        *stamp = tsr_stamp_take(fd, &facts);
    else
        (void)close(fd);
    return status;
}
