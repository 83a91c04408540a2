/* The files of one export, which appear together or not at all. */
#ifndef TSR_EXPORT_STAGED_FILE_H
#define TSR_EXPORT_STAGED_FILE_H

#include "base/arena.h"
#include "formats/format.h"

typedef struct {
    tsr_arena arena;
    const char *directory; /* Empty, or ends with a slash. */
    bool force;
    tsr_staged_file *latest;
    const char *superseded; /* A path, or NULL. */
    uint64_t files, bytes;  /* Once published. */
} tsr_staged_set;

/* Starts a set beside `path`. tsr_staged_set_close must follow, whatever the result. */
tsr_status tsr_staged_set_open(tsr_staged_set *set, const char *path, bool force, tsr_error *err);

/* Checks that a name is free, or may be replaced, and gives its path. */
tsr_status tsr_staged_set_claim(tsr_staged_set *set, const char *file_name, const char **path, tsr_error *err);

tsr_status tsr_staged_set_add(tsr_staged_set *set, const char *file_name, tsr_staged_file **out, tsr_error *err);

/* Syncs every file, then gives each its name. */
tsr_status tsr_staged_set_publish(tsr_staged_set *set, tsr_error *err);

/* Removes whatever was not published. */
void tsr_staged_set_close(tsr_staged_set *set);

#endif
