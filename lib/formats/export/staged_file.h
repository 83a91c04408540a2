/* The files of one export, which appear together or not at all. */
#ifndef TSR_FORMATS_EXPORT_STAGED_FILE_H
#define TSR_FORMATS_EXPORT_STAGED_FILE_H

#include "base/arena.h"

/* A file being written. It gets its name only when the whole export has succeeded. Its set owns it. */
typedef struct tsr_staged_file tsr_staged_file;

/* Appends, through a buffer. */
tsr_status tsr_staged_write(tsr_staged_file *output, const void *data, size_t size, tsr_error *err);
tsr_sink tsr_staged_sink(tsr_staged_file *output);

/* Appends zeros up to the next multiple of `alignment`. */
tsr_status tsr_staged_align(tsr_staged_file *output, uint64_t alignment, tsr_error *err);

/* Overwrites bytes that were already appended. */
tsr_status tsr_staged_patch(tsr_staged_file *output, uint64_t offset, const void *data, size_t size, tsr_error *err);

/* Syncs and closes a file early, so that a long run of them needs few descriptors. */
tsr_status tsr_staged_finish(tsr_staged_file *output, tsr_error *err);

uint64_t tsr_staged_size(const tsr_staged_file *output);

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
