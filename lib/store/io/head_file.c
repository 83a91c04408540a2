#include "store/io/head_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"

static tsr_status read_copy(int fd, uint64_t offset, uint64_t size, const char *path, tsr_head *out, tsr_error *err) {
    uint8_t *storage = malloc(size + 1);
    if (!storage)
        return tsr_out_of_memory(err);
    tsr_status status = tsr_read_at(fd, storage, size, offset, path, err);
    if (status == TSR_OK)
        status = tsr_head_decode(tsr_bytes_of(storage, size), path, out, err);
    if (status == TSR_OK)
        out->storage = storage;
    else
        free(storage);
    return status;
}

tsr_status tsr_head_read(const char *directory, tsr_head *out, tsr_error *err) {
    *out = (tsr_head){0};
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    /* The first copy; the second; and the first again, in case the file was cut and it is longer than half. */
    const uint64_t attempts[][2] = {{0, size / 2}, {size / 2, size / 2}, {0, size}};
    tsr_error failure, read_failure;
    bool unread = false;
    tsr_status status = TSR_ERR_CORRUPT;
    for (size_t i = 0; i < TSR_COUNT_OF(attempts) && (status == TSR_ERR_CORRUPT || status == TSR_ERR_IO); i++) {
        status = read_copy(fd, attempts[i][0], attempts[i][1], path.text, out, &failure);
        unread |= status == TSR_ERR_IO;
        if (status == TSR_ERR_IO)
            read_failure = failure;
    }
    close(fd);
    out->file_size = size;
    /* An I/O error wins over damage: that copy may be sound, and a repair must not take HEAD for lost. */
    return status == TSR_OK ? TSR_OK : tsr_pass(err, status == TSR_ERR_CORRUPT && unread ? &read_failure : &failure);
}

tsr_status tsr_head_check_copies(const char *directory, tsr_error *err) {
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    uint8_t *file = malloc(size + 1);
    tsr_status status = file ? tsr_read_at(fd, file, size, 0, path.text, err) : tsr_out_of_memory(err);
    if (status == TSR_OK)
        status = tsr_head_check_file(tsr_bytes_of(file, size), path.text, err);
    free(file);
    close(fd);
    return status;
}

tsr_status tsr_head_peek(const char *directory, uint64_t *checksum, tsr_error *err) {
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    tsr_status status = tsr_read_at(fd, checksum, sizeof *checksum, TSR_HEAD_CHECKSUM_AT, path.text, err);
    close(fd);
    return status;
}

bool tsr_head_has_moved(const char *directory, const tsr_head *head) {
    uint64_t checksum = 0;
    if (tsr_head_peek(directory, &checksum, NULL) == TSR_OK && checksum == head->checksum)
        return false;
    tsr_head now;
    if (tsr_head_read(directory, &now, NULL) != TSR_OK)
        return true; /* Starting over meets the same failure, and reports it. */
    bool moved = now.checksum != head->checksum;
    tsr_head_free(&now);
    return moved;
}

/* Backup tools take a file for unchanged if its size and its second are, and HEAD's size seldom changes. So no two
 * HEADs get the same second, even if that dates a burst of commits in the future. */
static void date_after_current(int fd, const char *directory) {
    tsr_path path;
    struct stat current;
    if (stat(tsr_join(&path, directory, TSR_HEAD_FILE), &current) == 0)
        tsr_date_after(fd, current.st_mtime);
}

static tsr_status write_twice(const char *directory, const char *path, tsr_bytes copy, tsr_error *err) {
    int fd;
    unlink(path); /* A writer may have died here. */
    TSR_TRY(tsr_create_new(path, &fd, err));
    tsr_status status = tsr_write_at(fd, copy.data, copy.size, 0, path, err);
    if (status == TSR_OK)
        status = tsr_write_at(fd, copy.data, copy.size, copy.size, path, err);
    if (status == TSR_OK) {
        date_after_current(fd, directory);
        status = tsr_sync_file(fd, path, err);
    }
    close(fd);
    return status;
}

static tsr_status outcome_unknown(const char *directory, const tsr_error *cause, tsr_error *err) {
    tsr_fail(err, TSR_ERR_OUTCOME_UNKNOWN, "the commit to %s may or may not last: %s", directory, cause->message);
    if (err)
        err->system_error = cause->system_error;
    return TSR_ERR_OUTCOME_UNKNOWN;
}

static tsr_status move_into_place(const char *directory, const char *next, tsr_error *err) {
    tsr_path path;
    tsr_error failure;
    if (rename(next, tsr_join(&path, directory, TSR_HEAD_FILE)) != 0) {
        tsr_fail_system(&failure, errno, "replace", path.text);
        /* A network file system may report a failure for a rename that it made. */
        return access(next, F_OK) == 0 ? tsr_pass(err, &failure) : outcome_unknown(directory, &failure, err);
    }
    return tsr_sync_directory(directory, &failure) == TSR_OK ? TSR_OK : outcome_unknown(directory, &failure, err);
}

tsr_status tsr_head_publish(const char *directory, tsr_head *head, tsr_error *err) {
    tsr_encoder copy = {0};
    tsr_head_encode(&copy, head, 0);
    head->file_size = 2 * copy.size;
    tsr_path next;
    tsr_join(&next, directory, TSR_NEXT_HEAD_FILE);
    tsr_status status = tsr_encoder_status(&copy, err);
    if (status == TSR_OK)
        status = write_twice(directory, next.text, tsr_encoded(&copy), err);
    free(copy.data);
    if (status == TSR_OK)
        status = tsr_sync_directory(directory, err);
    if (status == TSR_OK)
        status = move_into_place(directory, next.text, err);
    if (status != TSR_OK)
        unlink(next.text);
    return status;
}

static tsr_status write_copy(int fd, uint64_t offset, const char *path, tsr_bytes copy, tsr_error *err) {
    TSR_TRY(tsr_write_at(fd, copy.data, copy.size, offset, path, err));
    return tsr_sync_file(fd, path, err);
}

/* The copy that readers use goes last, so that one is whole at every moment. That is the first, unless it is torn. */
static tsr_status overwrite_copies(int fd, const char *directory, const char *path, tsr_bytes copy, tsr_error *err) {
    tsr_head first = {0};
    tsr_error failure;
    tsr_status status = read_copy(fd, 0, copy.size, path, &first, &failure);
    tsr_head_free(&first);
    if (status != TSR_OK && status != TSR_ERR_CORRUPT)
        return tsr_pass(err, &failure);
    bool torn = status == TSR_ERR_CORRUPT;
    if (!torn)
        TSR_TRY(write_copy(fd, copy.size, path, copy, err));
    if (write_copy(fd, 0, path, copy, &failure) != TSR_OK ||
        (torn && write_copy(fd, copy.size, path, copy, &failure) != TSR_OK))
        return outcome_unknown(directory, &failure, err);
    return TSR_OK;
}

tsr_status tsr_head_overwrite(const char *directory, tsr_head *head, tsr_error *err) {
    tsr_path path;
    int fd = open(tsr_join(&path, directory, TSR_HEAD_FILE), O_RDWR | O_CLOEXEC);
    struct stat before;
    tsr_encoder copy = {0};
    tsr_status status = TSR_OK;
    if (fd < 0 || fstat(fd, &before) != 0) {
        status = tsr_fail_system(err, errno, "write", path.text);
    } else {
        head->file_size = (uint64_t)before.st_size;
        tsr_head_encode(&copy, head, head->file_size / 2);
        status = tsr_encoder_status(&copy, err);
        if (status == TSR_OK && (2 * copy.size != head->file_size || before.st_nlink > 1)) /* A link may be a backup. */
            status = tsr_fail_system(err, ENOSPC, "replace", path.text);
        if (status == TSR_OK) {
            status = overwrite_copies(fd, directory, path.text, tsr_encoded(&copy), err);
            tsr_date_after(fd, before.st_mtime);
        }
    }
    free(copy.data);
    if (fd >= 0)
        close(fd);
    return status;
}

tsr_status tsr_head_sync(const char *directory, tsr_error *err) {
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    tsr_status status = tsr_sync_file(fd, path.text, err);
    close(fd);
    return status == TSR_OK ? tsr_sync_directory(directory, err) : status;
}
