#include "formats/export/pipe.h"

#include <fnmatch.h>
#include <sys/stat.h>

bool tsr_is_pipe(const char *path) {
    struct stat facts;
    if (stat(path, &facts) != 0)
        return false;
    /* A descriptor may lead to a regular file, but a rename would replace the link. */
    return S_ISFIFO(facts.st_mode) || S_ISCHR(facts.st_mode) || strcmp(path, "/dev/stdout") == 0 ||
           fnmatch("/dev/fd/*", path, FNM_PATHNAME) == 0 || fnmatch("/proc/*/fd/*", path, FNM_PATHNAME) == 0;
}

static tsr_status write_piece(void *context, const void *data, size_t size, tsr_error *err) {
    tsr_pipe *pipe = context;
    if (!pipe->stream && !(pipe->stream = fopen(pipe->path, "ae")))
        return tsr_fail_system(err, errno, "open", pipe->path);
    return fwrite(data, 1, size, pipe->stream) == size ? TSR_OK : tsr_fail_system(err, errno, "write", pipe->path);
}

tsr_sink tsr_pipe_sink(tsr_pipe *pipe) {
    return (tsr_sink){write_piece, pipe};
}

tsr_status tsr_pipe_close(tsr_pipe *pipe, tsr_status status, tsr_error *err) {
    bool flushed = !pipe->stream || fclose(pipe->stream) == 0;
    return flushed || status != TSR_OK ? status : tsr_fail_system(err, errno, "write", pipe->path);
}
