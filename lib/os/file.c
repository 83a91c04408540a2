#include "os/file.h"

#include <fcntl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

tsr_status tsr_missing(const char *path, tsr_error *err) {
    tsr_fail(err, TSR_ERR_CORRUPT, "%s is missing", path);
    if (err)
        err->system_error = ENOENT;
    return TSR_ERR_CORRUPT;
}

tsr_status tsr_wrong_size(const char *path, uint64_t found, uint64_t expected, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s has %" PRIu64 " bytes, expected %" PRIu64, path, found, expected);
}

tsr_status tsr_open_existing(const char *path, int *fd, uint64_t *size, tsr_error *err) {
    *size = 0;
    *fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* A FIFO in its place must not hang us. */
    if (*fd < 0)
        return errno == ENOENT ? tsr_missing(path, err) : tsr_fail_system(err, errno, "open", path);
    struct stat facts;
    tsr_status status = TSR_OK;
    if (fstat(*fd, &facts) != 0)
        status = tsr_fail_system(err, errno, "examine", path);
    else if (!S_ISREG(facts.st_mode))
        status = TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is not a regular file", path);
    if (status != TSR_OK) {
        close(*fd);
        *fd = -1;
        return status;
    }
    *size = (uint64_t)facts.st_size;
    return TSR_OK;
}

tsr_status tsr_create_new(const char *path, int *fd, tsr_error *err) {
    *fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    return *fd >= 0 ? TSR_OK : tsr_fail_system(err, errno, "create", path);
}

tsr_status tsr_read_at(int fd, void *data, size_t size, uint64_t offset, const char *path, tsr_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(fd, (uint8_t *)data + done, size - done, (off_t)(offset + done));
        if (got == 0)
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s ends before byte %" PRIu64, path, offset + size);
        if (got < 0 && errno != EINTR)
            return tsr_fail_system(err, errno, "read", path);
        done += got > 0 ? (size_t)got : 0;
    }
    return TSR_OK;
}

tsr_status tsr_write_at(int fd, const void *data, size_t size, uint64_t offset, const char *path, tsr_error *err) {
    for (size_t done = 0; done < size;) {
        ssize_t put = pwrite(fd, (const uint8_t *)data + done, size - done, (off_t)(offset + done));
        if (put == 0 || (put < 0 && errno != EINTR))
            return tsr_fail_system(err, put ? errno : ENOSPC, "write", path);
        done += put > 0 ? (size_t)put : 0;
    }
    return TSR_OK;
}

tsr_status tsr_sync_file(int fd, const char *path, tsr_error *err) {
    while (fsync(fd) != 0)
        if (errno != EINTR)
            return tsr_fail_system(err, errno, "sync", path);
    return TSR_OK;
}

tsr_status tsr_size_of_file(const char *path, uint64_t *size, tsr_error *err) {
    struct stat facts;
    *size = 0;
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? TSR_OK : tsr_fail_system(err, errno, "examine", path);
    *size = S_ISREG(facts.st_mode) ? (uint64_t)facts.st_size : 0;
    return TSR_OK;
}

void tsr_start_writeback(int fd, uint64_t offset, uint64_t size) {
    (void)sync_file_range(fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}

tsr_status tsr_copy_contents(int from, int to, const char *path, tsr_error *err) {
    for (ssize_t sent = 1; sent != 0;)
        if ((sent = sendfile(to, from, NULL, 64 * TSR_MIB)) < 0 && errno != EINTR)
            return tsr_fail_system(err, errno, "copy", path);
    return TSR_OK;
}

void tsr_read_ahead(int fd, uint64_t offset, uint64_t size) {
    posix_fadvise(fd, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
}

void tsr_drop_cached(const char *path, uint64_t offset, uint64_t size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd >= 0) {
        posix_fadvise(fd, (off_t)offset, (off_t)size, POSIX_FADV_DONTNEED);
        close(fd);
    }
}

tsr_status tsr_is_named(int fd, const char *path, bool *named, tsr_error *err) {
    struct stat opened, found;
    *named = false;
    if (fstat(fd, &opened) != 0 || stat(path, &found) != 0)
        return errno == ENOENT || errno == ESTALE ? TSR_OK : tsr_fail_system(err, errno, "examine", path);
    *named = opened.st_ino == found.st_ino && opened.st_dev == found.st_dev;
    return TSR_OK;
}

void tsr_date_after(int fd, int64_t seconds) {
    struct stat facts;
    if (fstat(fd, &facts) == 0 && facts.st_mtime <= seconds)
        futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, {.tv_sec = seconds + 1}});
}

bool tsr_hold_blocks(int fd, uint64_t size) {
    struct stat facts;
    return fstat(fd, &facts) != 0 || (uint64_t)facts.st_blocks * 512 >= size ||
           fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)size) == 0 || (errno != ENOSPC && errno != EDQUOT);
}

bool tsr_free_blocks(int fd) {
    return ftruncate(fd, 0) == 0;
}
