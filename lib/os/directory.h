/* Paths and directories. */
#ifndef TSR_OS_DIRECTORY_H
#define TSR_OS_DIRECTORY_H

#include <limits.h>

#include "base/base.h"

typedef struct {
    char text[PATH_MAX];
} tsr_path;

/* Fills `path` and returns its text. */
const char *tsr_join(tsr_path *path, const char *directory, const char *name);

/* Refuses a URL, with TSR_ERR_ARGUMENT. Every path from a user passes here before anything makes it absolute. */
tsr_status tsr_check_local_path(const char *path, tsr_error *err);

/* A path that opens the file behind another process's descriptor, even if that file has been unlinked. */
const char *tsr_descriptor_path(tsr_path *path, uint64_t process, uint64_t fd);

/* Makes the directory's entries durable. */
tsr_status tsr_sync_directory(const char *directory, tsr_error *err);

/* Makes the directory's own entry durable. */
tsr_status tsr_sync_parent(const char *directory, tsr_error *err);

/* Creates, durably, a directory and those above it, and counts those that were not there. */
tsr_status tsr_make_directories(const char *directory, unsigned *made, tsr_error *err);

/* Removes a directory and those above it, `count` in all, as far as they are empty. */
void tsr_remove_directories(const char *directory, unsigned count);

/* Removes a file, or a directory with all beneath it, as far as it can. Follows no symbolic link. */
void tsr_remove_tree(const char *path);

/* Visits each name but "." and "..", and returns the first failure. */
tsr_status tsr_list_directory(const char *directory,
                              tsr_status (*visit)(void *context, const char *name, tsr_error *err), void *context,
                              tsr_error *err);

#endif
