#include "os/file.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <time.h>
#include <unistd.h>

enum { ID_DIGITS = 16 };

static const char *const suffixes[] = {[TSR_INDEX_FILE] = ".index", [TSR_DATA_FILE] = ".data"};

tsr_file_name tsr_name_file(uint64_t id, tsr_file_kind kind) {
    tsr_file_name name;
    (void)snprintf(name.text, sizeof name.text, "%016" PRIx64 "%s", id, suffixes[kind]);
    return name;
}

bool tsr_parse_file_name(const char *name, uint64_t *id, tsr_file_kind *kind) {
    if (strspn(name, "0123456789abcdef") != ID_DIGITS)
        return false;
    *id = strtoull(name, NULL, 16);
    *kind = strcmp(name + ID_DIGITS, suffixes[TSR_INDEX_FILE]) == 0 ? TSR_INDEX_FILE : TSR_DATA_FILE;
    return strcmp(name + ID_DIGITS, suffixes[*kind]) == 0;
}

const char *tsr_join(tsr_path *path, const char *directory, const char *name) {
    (void)snprintf(path->text, sizeof path->text, "%s/%s", directory, name);
    return path->text;
}

const char *tsr_locate(tsr_path *path, const char *directory, uint64_t id, tsr_file_kind kind) {
    tsr_file_name name = tsr_name_file(id, kind);
    return tsr_join(path, directory, name.text);
}

tsr_status tsr_new_id(uint64_t *id, tsr_error *err) {
    for (*id = 0; *id == 0;)
        if (getrandom(id, sizeof *id, 0) < 0 && errno != EINTR)
            return tsr_fail_system(err, errno, "draw", "a random id");
    return TSR_OK;
}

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

tsr_status tsr_sync_directory(const char *directory, tsr_error *err) {
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return tsr_fail_system(err, errno, "open", directory);
    tsr_error failure;
    tsr_status status = tsr_sync_file(fd, directory, &failure);
    close(fd);
    if (status == TSR_OK || failure.system_error == EINVAL) /* Some file systems have no directories to sync. */
        return TSR_OK;
    return tsr_pass(err, &failure);
}

tsr_status tsr_list_directory(const char *directory,
                              tsr_status (*visit)(void *context, const char *name, tsr_error *err), void *context,
                              tsr_error *err) {
    DIR *stream = opendir(directory);
    if (!stream)
        return tsr_fail_system(err, errno, "list", directory);
    tsr_status status = TSR_OK;
    while (status == TSR_OK) {
        errno = 0;
        const struct dirent *entry = readdir(stream);
        if (!entry) {
            status = errno ? tsr_fail_system(err, errno, "list", directory) : TSR_OK;
            break;
        }
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            status = visit(context, entry->d_name, err);
    }
    closedir(stream);
    return status;
}

tsr_status tsr_size_of_file(const char *path, uint64_t *size, tsr_error *err) {
    struct stat facts;
    *size = 0;
    if (stat(path, &facts) != 0)
        return errno == ENOENT ? TSR_OK : tsr_fail_system(err, errno, "examine", path);
    *size = S_ISREG(facts.st_mode) ? (uint64_t)facts.st_size : 0;
    return TSR_OK;
}

bool tsr_is_on_network(const char *directory) {
    static const uint32_t network_types[] = {
        0x00006969, /* NFS */
        0xFF534D42, /* CIFS */
        0xFE534D42, /* SMB2 */
        0x0BD00BD0, /* Lustre */
        0x47504653, /* GPFS */
        0x00C36400, /* Ceph */
        0x19830326, /* BeeGFS */
        0x18031977, /* Weka */
        0xAAD7AAEA, /* PanFS */
        0x01021997, /* 9P */
        0x5346414F, /* AFS */
        0x6B414653, /* kAFS */
        0x65735546, /* FUSE, which is as a rule an object store or another host */
    };
    struct statfs facts;
    if (statfs(directory, &facts) != 0)
        return true; /* In doubt, delete nothing. */
    for (size_t i = 0; i < TSR_COUNT_OF(network_types); i++)
        if ((uint32_t)facts.f_type == network_types[i])
            return true;
    return false;
}

void tsr_sleep_ms(int64_t milliseconds) {
    nanosleep(&(struct timespec){.tv_sec = milliseconds / 1000, .tv_nsec = milliseconds % 1000 * 1000000}, NULL);
}
