/* The names of a store's files, and system calls that finish their job. `directory` is always a store's path. */
#ifndef TSR_FILES_H
#define TSR_FILES_H

#include <limits.h>

#include "base/base.h"

#define TSR_HEAD_FILE "HEAD"
#define TSR_NEXT_HEAD_FILE "HEAD.tmp"
#define TSR_LOCK_FILE "lock"

enum { TSR_MAX_DIRECTORY = PATH_MAX - 64 }; /* Leaves room for the name of any file inside. */

typedef enum { TSR_INDEX_FILE, TSR_DATA_FILE } tsr_file_kind;

typedef struct {
    char text[PATH_MAX];
} tsr_path;

typedef struct {
    char text[24];
} tsr_file_name;

tsr_file_name tsr_name_file(uint64_t id, tsr_file_kind kind);
bool tsr_parse_file_name(const char *name, uint64_t *id, tsr_file_kind *kind);

/* These two fill `path` and return its text. */
const char *tsr_join(tsr_path *path, const char *directory, const char *name);
const char *tsr_locate(tsr_path *path, const char *directory, uint64_t id, tsr_file_kind kind);

/* Random, and never 0. */
tsr_status tsr_new_id(uint64_t *id, tsr_error *err);

/* Opens a store's file for reading. One that is absent or not a regular file gives TSR_ERR_CORRUPT; only an absent one
 * leaves ENOENT in `err`. */
tsr_status tsr_open_existing(const char *path, int *fd, uint64_t *size, tsr_error *err);
tsr_status tsr_missing(const char *path, tsr_error *err);
tsr_status tsr_wrong_size(const char *path, uint64_t found, uint64_t expected, tsr_error *err);

tsr_status tsr_create_new(const char *path, int *fd, tsr_error *err);

/* A file that ends early gives TSR_ERR_CORRUPT. */
tsr_status tsr_read_at(int fd, void *data, size_t size, uint64_t offset, const char *path, tsr_error *err);
tsr_status tsr_write_at(int fd, const void *data, size_t size, uint64_t offset, const char *path, tsr_error *err);
tsr_status tsr_sync_file(int fd, const char *path, tsr_error *err);
tsr_status tsr_sync_directory(const char *directory, tsr_error *err);

/* Visits each name but "." and "..", and returns the first failure. */
tsr_status tsr_list_directory(const char *directory,
                              tsr_status (*visit)(void *context, const char *name, tsr_error *err), void *context,
                              tsr_error *err);

/* Gives 0 for what is absent or not a regular file. */
tsr_status tsr_size_of_file(const char *path, uint64_t *size, tsr_error *err);

/* Whether readers may be on other hosts, whose kernels do not keep an unlinked file alive. */
bool tsr_is_on_network(const char *directory);

void tsr_sleep_ms(int64_t milliseconds);

#endif
