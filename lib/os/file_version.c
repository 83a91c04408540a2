#include "os/file_version.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"

/* The coarsest steps of file times: exFAT's among those with fractions of a second, and FAT's among the rest. */
enum { FINE_STEP_MS = 10, WHOLE_STEP_MS = 2000 };
enum { LONGEST_WAIT_MS = 30 };

tsr_file_version tsr_file_version_of(const struct stat *facts) {
    return (tsr_file_version){.device = facts->st_dev,
                              .inode = facts->st_ino,
                              .size = (uint64_t)facts->st_size,
                              .changed_seconds = facts->st_ctim.tv_sec,
                              .changed_nanoseconds = facts->st_ctim.tv_nsec};
}

static bool is_version(const struct stat *facts, const tsr_file_version *version) {
    tsr_file_version found = tsr_file_version_of(facts);
    return memcmp(&found, version, sizeof found) == 0;
}

bool tsr_file_has_version(const char *path, const tsr_file_version *version) {
    struct stat facts;
    return stat(path, &facts) == 0 && is_version(&facts, version);
}

/* A write in the same step as the last one would get the same time. The kernel dates files by its coarse clock. */
static bool outwait_step(const tsr_file_version *version) {
    int64_t step_ms = version->changed_nanoseconds ? FINE_STEP_MS : WHOLE_STEP_MS;
    for (int waited_ms = 0; waited_ms < LONGEST_WAIT_MS; waited_ms++) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME_COARSE, &now);
        if (version->changed_seconds > now.tv_sec + 1)
            return false;
        int64_t age_ms =
            (now.tv_sec - version->changed_seconds) * 1000 + (now.tv_nsec - version->changed_nanoseconds) / 1000000;
        if (age_ms > step_ms)
            return true;
        tsr_sleep_ms(1);
    }
    return false;
}

/* A write dates the file before it copies anything, and holds the inode's lock until it is done. Seeking takes that
 * lock on ext4 and Btrfs, and reading does on XFS. */
static bool outwait_writes(int fd) {
    char byte;
    return lseek(fd, 0, SEEK_DATA) >= 0 && pread(fd, &byte, 1, 0) == 1;
}

/* A write through a shared mapping dates the file only if it finds its page clean. File systems that cannot be written
 * to may have no way to sync. */
static bool clean_pages(int fd) {
    return fdatasync(fd) == 0 || errno == EINVAL || errno == EROFS;
}

bool tsr_settle_file(const char *path, const tsr_file_version *version) {
    int fd;
    uint64_t size;
    struct stat facts;
    if (tsr_open_existing(path, &fd, &size, NULL) != TSR_OK)
        return false;
    bool settled = outwait_step(version) && outwait_writes(fd) && clean_pages(fd) && fstat(fd, &facts) == 0 &&
                   is_version(&facts, version);
    close(fd);
    return settled;
}

bool tsr_boot_id(uint64_t *out) {
    char text[36];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    bool known = read(fd, text, sizeof text) == (ssize_t)sizeof text;
    close(fd);
    *out = known ? tsr_hash(text, sizeof text) : 0;
    return known;
}

uint64_t tsr_seconds_since_boot(void) {
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (uint64_t)now.tv_sec;
}
