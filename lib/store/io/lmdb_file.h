/* How indexes are opened with liblmdb, for reading and for writing. */
#ifndef TSR_STORE_IO_LMDB_FILE_H
#define TSR_STORE_IO_LMDB_FILE_H

#include <lmdb.h>

#include "base/bytes.h"

/* Returns TSR_ERR_UNSUPPORTED unless the liblmdb that was loaded has the file format of 0.9. */
tsr_status tsr_lmdb_check_version(tsr_error *err);

tsr_status tsr_lmdb_status(int code, const char *action, const char *path, tsr_error *err);

/* Opens a file with liblmdb, closed on exec. `env` needs mdb_env_close, unless NULL, even after a failure. */
int tsr_lmdb_open(const char *path, unsigned flags, size_t map_size, MDB_env **env);

static inline MDB_val tsr_lmdb_value(tsr_bytes bytes) {
    return (MDB_val){.mv_size = bytes.size, .mv_data = (void *)bytes.data};
}

static inline tsr_bytes tsr_lmdb_bytes(MDB_val value) {
    return tsr_bytes_of(value.mv_data, value.mv_size);
}

#endif
