#include "formats/import/file_stamp.h"

#include <sys/resource.h>
#include <unistd.h>

tsr_file_stamp tsr_stamp_take(int fd, const struct stat *facts) {
    /* A model may have a file for each tensor. The lowest free number is given out, so it tells how many are in use. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || (rlim_t)fd >= limit.rlim_cur / 4) {
        (void)close(fd);
        fd = -1;
    }
    return (tsr_file_stamp){.taken = true, .fd = fd, .facts = *facts};
}

void tsr_stamp_release(tsr_file_stamp *stamp) {
    if (stamp->taken && stamp->fd >= 0)
        (void)close(stamp->fd);
    stamp->taken = false;
}

static bool times_differ(struct timespec a, struct timespec b) {
    return a.tv_sec != b.tv_sec || a.tv_nsec != b.tv_nsec;
}

static bool is_still_at(const char *path, const struct stat *then, struct stat *now) {
    return stat(path, now) == 0 && now->st_dev == then->st_dev && now->st_ino == then->st_ino;
}

/* A writer can put the modification time back, as `cp -p` may, but not the status change time. That one also moves for
 * a new name, link, owner or mode, so it counts only if none of those explains it. */
static bool was_written(const char *path, const struct stat *then, const struct stat *now) {
    if (now->st_size != then->st_size || times_differ(now->st_mtim, then->st_mtim))
        return true;
    struct stat named;
    return times_differ(now->st_ctim, then->st_ctim) && is_still_at(path, then, &named) &&
           named.st_nlink == then->st_nlink && named.st_mode == then->st_mode && named.st_uid == then->st_uid &&
           named.st_gid == then->st_gid;
}

tsr_status tsr_stamp_check(const tsr_file_stamp *stamp, const char *path, tsr_error *err) {
    struct stat now;
    bool found =
        stamp->taken && (stamp->fd >= 0 ? fstat(stamp->fd, &now) == 0 : is_still_at(path, &stamp->facts, &now));
    if (!found || !was_written(path, &stamp->facts, &now))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s %s while it was being read; try again once its writer has finished",
                    path, now.st_size < stamp->facts.st_size ? "was cut short" : "changed");
}
