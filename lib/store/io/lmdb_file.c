#include "store/io/lmdb_file.h"

#include <fcntl.h>

#include "os/file.h"

tsr_status tsr_lmdb_status(int code, const char *action, const char *path, tsr_error *err) {
    if (code == MDB_SUCCESS)
        return TSR_OK;
    if (code == ENOENT)
        return tsr_missing(path, err);
    if (code > 0)
        return tsr_fail_system(err, code, action, path);
    /* Our checksums have vouched for whatever liblmdb has seen, so its complaint is no sign of damage. */
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "cannot %s %s with %s: %s", action, path, mdb_version(NULL, NULL, NULL),
                    mdb_strerror(code));
}

tsr_status tsr_lmdb_check_version(tsr_error *err) {
    int major = 0, minor = 0, patch = 0;
    mdb_version(&major, &minor, &patch);
    if (major == 0 && minor == 9 && patch < 70) /* 0.9.70 and up are previews of 1.0. */
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED,
                    "this process has loaded LMDB %d.%d.%d, which has another file format; tsrdb needs LMDB 0.9, so "
                    "check LD_LIBRARY_PATH",
                    major, minor, patch);
}

int tsr_lmdb_open(const char *path, unsigned flags, size_t map_size, MDB_env **env) {
    *env = NULL;
    int fd = -1, code = mdb_env_create(env);
    if (code == MDB_SUCCESS)
        code = mdb_env_set_mapsize(*env, map_size);
    if (code == MDB_SUCCESS)
        code = mdb_env_open(*env, path, MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS | flags, 0666);
    if (code == MDB_SUCCESS)
        code = mdb_env_get_fd(*env, &fd);
    if (code == MDB_SUCCESS && fcntl(fd, F_SETFD, FD_CLOEXEC) != 0)
        code = errno;
    return code;
}
