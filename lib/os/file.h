/* System calls on files, which finish their job and explain their failures. `path` names a descriptor in messages. */
#ifndef TSR_OS_FILE_H
#define TSR_OS_FILE_H

#include "base/base.h"

/* Opens for reading a file that must be there. One that is absent or not a regular file gives TSR_ERR_CORRUPT; only an
 * absent one leaves ENOENT in `err`. */
tsr_status tsr_open_existing(const char *path, int *fd, uint64_t *size, tsr_error *err);
tsr_status tsr_missing(const char *path, tsr_error *err);
tsr_status tsr_wrong_size(const char *path, uint64_t found, uint64_t expected, tsr_error *err);

tsr_status tsr_create_new(const char *path, int *fd, tsr_error *err);

/* A file that ends early gives TSR_ERR_CORRUPT. */
tsr_status tsr_read_at(int fd, void *data, size_t size, uint64_t offset, const char *path, tsr_error *err);
tsr_status tsr_write_at(int fd, const void *data, size_t size, uint64_t offset, const char *path, tsr_error *err);
tsr_status tsr_sync_file(int fd, const char *path, tsr_error *err);

/* Gives the disk a head start. Only a hint: the sync that follows reports any failure. */
void tsr_start_writeback(int fd, uint64_t offset, uint64_t size);

/* Copies the rest of `from`, whose path is given, inside the kernel. */
tsr_status tsr_copy_contents(int from, int to, const char *path, tsr_error *err);

/* Gives 0 for what is absent or not a regular file. */
tsr_status tsr_size_of_file(const char *path, uint64_t *size, tsr_error *err);

/* Hints that a range of a file will be read soon. */
void tsr_read_ahead(int fd, uint64_t offset, uint64_t size);

/* Hints that the page cache need not keep a range of a file. */
void tsr_drop_cached(const char *path, uint64_t offset, uint64_t size);

/* Whether `path` still leads to the open file. */
tsr_status tsr_is_named(int fd, const char *path, bool *named, tsr_error *err);

/* Moves a file's time of modification past that second, if it is not there yet, and if the file system lets it. */
void tsr_date_after(int fd, int64_t seconds);

/* Makes an empty file take up disk space, where the file system can. Returns false only if the disk is full. */
bool tsr_hold_blocks(int fd, uint64_t size);

/* Gives that space back. */
bool tsr_free_blocks(int fd);

static inline bool tsr_is_disk_full(const tsr_error *failure) {
    return failure->status == TSR_ERR_IO && (failure->system_error == ENOSPC || failure->system_error == EDQUOT);
}

#endif
