/* Tells whether an input was written to after it was opened. */
#ifndef TSR_FORMATS_IMPORT_FILE_STAMP_H
#define TSR_FORMATS_IMPORT_FILE_STAMP_H

#include <sys/stat.h>

#include "base/base.h"

/* A zeroed one, as a pipe has, never changes. */
typedef struct {
    bool taken;
    int fd; /* Or -1 when descriptors are scarce: the file is then found by its path. */
    struct stat facts;
} tsr_file_stamp;

/* Takes over the descriptor. */
tsr_file_stamp tsr_stamp_take(int fd, const struct stat *facts);
void tsr_stamp_release(tsr_file_stamp *stamp);

/* Returns TSR_ERR_CONFLICT if the contents may have changed. Being renamed, replaced or unlinked changes none. */
tsr_status tsr_stamp_check(const tsr_file_stamp *stamp, const char *path, tsr_error *err);

#endif
