#include "os/private_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_private(int fd, struct stat *facts) {
    return fstat(fd, facts) == 0 && facts->st_uid == geteuid() && !(facts->st_mode & (S_IWGRP | S_IWOTH));
}

int tsr_private_folder_open(const char *path) {
    (void)mkdir(path, 0700);
    struct stat facts;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (folder < 0 || is_private(folder, &facts))
        return folder;
    close(folder);
    return -1;
}

/* Writing to a mapped hole on a full disk raises SIGBUS, and passing `ulimit -f` raises SIGXFSZ. */
static bool allocate(int fd, size_t size) {
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur && fallocate(fd, 0, 0, (off_t)size) == 0;
}

void *tsr_private_folder_map(int folder, const char *name, size_t size) {
    int fd = openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0600);
    if (fd < 0)
        return NULL;
    struct stat facts;
    bool usable = is_private(fd, &facts) && S_ISREG(facts.st_mode) && facts.st_nlink == 1 && allocate(fd, size);
    void *map = usable ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    close(fd);
    return map == MAP_FAILED ? NULL : map;
}

static bool is_stale(int folder, const char *name, const char *suffix, uint64_t seconds) {
    const char *dot = strrchr(name, '.');
    struct stat facts;
    return dot && strcmp(dot, suffix) == 0 && fstatat(folder, name, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
           time(NULL) - facts.st_mtime > (int64_t)seconds;
}

void tsr_private_folder_sweep(int folder, const char *suffix, uint64_t seconds) {
    int fd = openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *stream = fd < 0 ? NULL : fdopendir(fd);
    if (!stream) {
        if (fd >= 0)
            close(fd);
        return;
    }
    for (const struct dirent *entry; (entry = readdir(stream));)
        if (is_stale(folder, entry->d_name, suffix, seconds))
            unlinkat(folder, entry->d_name, 0);
    closedir(stream);
}

void tsr_private_folder_touch(int folder, const char *name) {
    utimensat(folder, name, NULL, AT_SYMLINK_NOFOLLOW);
}
