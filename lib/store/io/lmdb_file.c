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
    tsr_status status = code == MDB_VERSION_MISMATCH ? TSR_ERR_UNSUPPORTED : TSR_ERR_CORRUPT;
    return TSR_FAIL(err, status, "cannot %s %s: %s", action, path, mdb_strerror(code));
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
