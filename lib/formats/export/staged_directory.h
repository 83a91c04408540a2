/* A directory that is written under a hidden name, and appears once all of it is whole and synced. */
#ifndef TSR_FORMATS_EXPORT_STAGED_DIRECTORY_H
#define TSR_FORMATS_EXPORT_STAGED_DIRECTORY_H

#include "base/arena.h"

/* Starts zeroed. */
typedef struct {
    tsr_arena arena;
    const char *target, *parent;
    const char *staging; /* Ends with a slash. NULL until it has been made. */
    bool existed, force, published;
    unsigned parents_made;
    struct tsr_outdated *outdated;
} tsr_staged_directory;

/* Returns TSR_ERR_EXISTS if `path` is anything but an empty directory, or with `force` any directory.
 * tsr_staged_directory_close must follow, whatever the result. */
tsr_status tsr_staged_directory_open(tsr_staged_directory *self, const char *path, bool force, tsr_error *err);

/* Makes the folders above a relative path. */
tsr_status tsr_staged_directory_prepare(tsr_staged_directory *self, const char *path, tsr_error *err);

/* Names, by an fnmatch pattern, files of a staged folder that would mislead a loader if they stayed in the target. */
tsr_status tsr_staged_directory_outdate(tsr_staged_directory *self, const char *folder, const char *pattern,
                                        tsr_error *err);

/* A new directory appears with one rename. Into one that existed the files are moved, and its others stay. */
tsr_status tsr_staged_directory_publish(tsr_staged_directory *self, tsr_error *err);

/* Removes whatever was not published. */
void tsr_staged_directory_close(tsr_staged_directory *self);

#endif
