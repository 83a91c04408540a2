/* The files of one export, which appear together or not at all. */
#ifndef TSR_OUTPUT_H
#define TSR_OUTPUT_H

#include "formats/format.h"
#include "formats/syntax/message.h"

typedef struct {
    tsr_arena arena;
    const char *directory; /* Empty, or ends with a slash. */
    bool force;
    tsr_output *latest;
    const char *superseded; /* A path, or NULL. */
    uint64_t files, bytes;  /* Once published. */
} tsr_output_set;

/* Starts a set beside `path`. tsr_output_set_close must follow, whatever the result. */
tsr_status tsr_output_set_open(tsr_output_set *set, const char *path, bool force, tsr_error *err);

/* Checks that a name is free, or may be replaced, and gives its path. */
tsr_status tsr_output_set_claim(tsr_output_set *set, const char *file_name, const char **path, tsr_error *err);

tsr_status tsr_output_set_add(tsr_output_set *set, const char *file_name, tsr_output **out, tsr_error *err);

/* Syncs every file, then gives each its name. */
tsr_status tsr_output_set_publish(tsr_output_set *set, tsr_error *err);

/* Removes whatever was not published. */
void tsr_output_set_close(tsr_output_set *set);

#endif
