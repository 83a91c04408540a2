/* A folder for downloads. In a store, pulls to one series of collections share a folder and take turns at it, so that
 * each finds what an interrupted one left, and none puts an older version over a newer. */
#ifndef TSR_REMOTE_PULL_SPOOL_FOLDER_H
#define TSR_REMOTE_PULL_SPOOL_FOLDER_H

#include "base/table.h"
#include "os/byte_locks.h"
#include "os/directory.h"
#include "remote/handle.h"

/* Starts zeroed, must not move, and needs tsr_spool_folder_close even after a failure. */
typedef struct {
    tsr_path path;
    bool open, in_store;
    tsr_byte_locks lock;
} tsr_spool_folder;

/* Waits for its turn. */
tsr_status tsr_spool_folder_open(tsr_spool_folder *folder, const tsr_remote *remote, const tsr_store *store,
                                 const char *collection, tsr_error *err);

/* A new one in TMPDIR. */
tsr_status tsr_spool_folder_open_temporary(tsr_spool_folder *folder, tsr_error *err);

/* Deletes the downloads whose names are not keys of `kept`, and counts the others. */
size_t tsr_spool_folder_clear(const tsr_spool_folder *folder, const tsr_table *kept);

/* Deletes the folder, unless it has downloads and `keep` is set. */
void tsr_spool_folder_close(tsr_spool_folder *folder, bool keep);

#endif
