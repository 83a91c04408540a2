#include "os/directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "os/file.h"

const char *tsr_join(tsr_path *path, const char *directory, const char *name) {
    if (snprintf(path->text, sizeof path->text, "%s/%s", directory, name) >= (int)sizeof path->text)
        path->text[0] = '\0'; /* No file has the empty name, whereas a cut one may be another's. */
    return path->text;
}

#define LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz"

/* One slash is enough, since path libraries fold "s3://" into "s3:/". Colons inside the scheme are for fsspec's chains,
 * as in "simplecache::s3://". */
tsr_status tsr_check_local_path(const char *path, tsr_error *err) {
    size_t size = strspn(path, LETTERS "0123456789+-._:");
    if (strspn(path, LETTERS) == 0 || path[size - 1] != ':' || path[size] != '/')
        return TSR_OK;
    /* A user, a password and a query may all be credentials. A password may hold any character. */
    size_t start = size + strspn(path + size, "/");
    const char *at = strrchr(path, '@'), *shown = at ? at + 1 : path + start;
    size_t length = at && strcspn(path, "?#") < (size_t)(at - path) ? 0 : strcspn(shown, "?#");
    return TSR_FAIL(err, TSR_ERR_ARGUMENT,
                    "%.*s%.*s is a URL, and a local path is needed here: push and pull move collections between a "
                    "store and a remote. If you do mean a local folder called '%.*s', put ./ in front or give its "
                    "absolute path",
                    (int)tsr_min(start, 60), path, (int)tsr_min(length, 200), shown, (int)tsr_min(size, 40), path);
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

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)facts, (void)kind, (void)place;
    remove(path);
    return 0;
}

void tsr_remove_tree(const char *path) {
    nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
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

tsr_status tsr_sync_parent(const char *directory, tsr_error *err) {
    tsr_path parent;
    tsr_join(&parent, directory, "..");
    tsr_error failure;
    /* A parent that we may enter but not read cannot be synced. */
    if (tsr_sync_directory(parent.text, &failure) == TSR_OK || failure.system_error == EACCES)
        return TSR_OK;
    return tsr_pass(err, &failure);
}

tsr_status tsr_make_directories(const char *directory, unsigned *made, tsr_error *err) {
    tsr_path partial;
    for (size_t length = 1; length <= strlen(directory); length++) {
        if (directory[length] != '/' && directory[length] != '\0')
            continue;
        memcpy(partial.text, directory, length);
        partial.text[length] = '\0';
        if (access(partial.text, F_OK) == 0)
            continue;
        if (errno != ENOENT)
            return tsr_fail_system(err, errno, "create", directory);
        if (mkdir(partial.text, 0777) == 0)
            ++*made;
        else if (errno != EEXIST)
            return tsr_fail_system(err, errno, "create", partial.text);
        TSR_TRY(tsr_sync_parent(partial.text, err));
    }
    return TSR_OK;
}

void tsr_remove_directories(const char *directory, unsigned count) {
    tsr_path path;
    (void)snprintf(path.text, sizeof path.text, "%s", directory);
    for (char *slash; count-- > 0 && rmdir(path.text) == 0 && (slash = strrchr(path.text, '/'));)
        *slash = '\0';
}

const char *tsr_descriptor_path(tsr_path *path, uint64_t process, uint64_t fd) {
    (void)snprintf(path->text, sizeof path->text, "/proc/%" PRIu64 "/fd/%" PRIu64, process, fd);
    return path->text;
}
