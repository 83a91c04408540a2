/* The files that a transaction writes, and the older data files that its drafts point into. */
#ifndef TSR_STORE_WRITE_TXN_FILES_H
#define TSR_STORE_WRITE_TXN_FILES_H

#include "base/table.h"
#include "store/io/extent_writer.h"
#include "store/io/lock.h"
#include "store/read/snapshot.h"

typedef struct {
    const char *directory;
    const tsr_lock *lock;
    tsr_extent_writer writer; /* The data file that is growing. */
    tsr_table used;           /* The id of each finished data file that a draft may use, to its size and mapping. */
    tsr_table created;        /* The names of the finished files that are ours to delete if we fail. */
    tsr_table holds;          /* The names of the holds on adopted work, to delete if we succeed. */
} tsr_files;

/* `files` starts zeroed and must not move. It needs tsr_files_free even after a failure. */
tsr_status tsr_files_open(tsr_files *files, const tsr_lock *lock, tsr_error *err);

/* Claims a data file for sharing. Returns false if it has been deleted already. */
bool tsr_files_try_claim(const tsr_files *files, const tsr_data_file *file);

/* Claims a finished data file, and lets drafts use it. `mapped` may be NULL. */
tsr_status tsr_files_use(tsr_files *files, uint64_t id, uint64_t size, tsr_data_file *mapped, tsr_error *err);

/* The same for each file that a header of `snap` uses. */
tsr_status tsr_files_use_parts(tsr_files *files, tsr_snapshot *snap, const tsr_header *header, tsr_error *err);

/* Returns false for a file that is not in use. */
bool tsr_files_size(const tsr_files *files, uint64_t id, uint64_t *size);

/* NULL unless the file is in use and has been mapped. */
tsr_data_file *tsr_files_mapped(const tsr_files *files, uint64_t id);

/* A file in use, mapped, and borrowed from the transaction. */
tsr_status tsr_files_map(tsr_files *files, uint64_t id, tsr_data_file **out, tsr_error *err);

/* Makes the writer's file durable, lets drafts use it, and starts another. The caller holds the right to publish. */
tsr_status tsr_files_seal(tsr_files *files, tsr_error *err);

/* Makes sure that a file in use is in the store, writing it again if it was deleted. Returns TSR_ERR_CONFLICT if that
 * cannot be done. The caller holds the right to publish. */
tsr_status tsr_files_secure(tsr_files *files, uint64_t id, tsr_error *err);

/* Deletes the growing file, and those that were made after the first `count`. Drafts must not use them. */
tsr_status tsr_files_roll_back(tsr_files *files, size_t count, tsr_error *err);

/* File `index` of those in use. */
tsr_file_use tsr_files_at(const tsr_files *files, size_t index);

/* Has a new file deleted unless the transaction succeeds. */
tsr_status tsr_files_own(tsr_files *files, uint64_t id, tsr_file_kind kind, tsr_error *err);

/* The files made so far now belong to HEAD or to a token, and must stay. Adopted ones need their holds no more. */
void tsr_files_hand_over(tsr_files *files);

/* Stops writing, and deletes the files that are still ours. A forked child, which `inherited` them, deletes none. */
void tsr_files_discard(tsr_files *files, bool inherited);

void tsr_files_free(tsr_files *files);

#endif
