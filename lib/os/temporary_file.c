#include "os/temporary_file.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

const char *tsr_temporary_directory(void) {
    const char *chosen = getenv("TMPDIR");
    return chosen && *chosen ? chosen : "/tmp";
}

int tsr_open_scratch(char *pattern, int *fd) {
    *fd = mkostemp(pattern, O_CLOEXEC);
    if (*fd < 0)
        return errno;
    (void)unlink(pattern);
    return 0;
}

int tsr_open_unnamed(const char *directory) {
    /* Without /proc, the file could never be given a name. */
    return access("/proc/self/fd", X_OK) == 0 ? open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666) : -1;
}

int tsr_link_unnamed(int fd, const char *path) {
    char link[32];
    (void)snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return linkat(AT_FDCWD, link, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 ? 0 : errno;
}

int tsr_rename(const char *from, const char *to, bool replace) {
    int failed = renameat2(AT_FDCWD, from, AT_FDCWD, to, replace ? 0 : RENAME_NOREPLACE);
    if (failed && (errno == EINVAL || errno == ENOSYS)) { /* Some file systems lack the flag. */
        if (!replace && access(to, F_OK) == 0)
            return EEXIST;
        failed = rename(from, to);
    }
    return failed ? errno : 0;
}
