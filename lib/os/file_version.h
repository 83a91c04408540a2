/* Tells whether a file has been written to, without reading it. */
#ifndef TSR_OS_FILE_VERSION_H
#define TSR_OS_FILE_VERSION_H

#include <sys/stat.h>

#include "base/base.h"

/* It has no padding, so it can be hashed and compared as bytes. */
typedef struct {
    uint64_t device, inode, size;
    int64_t changed_seconds, changed_nanoseconds;
} tsr_file_version;

tsr_file_version tsr_file_version_of(const struct stat *facts);

/* Whether `path` leads to that version now. */
bool tsr_file_has_version(const char *path, const tsr_file_version *version);

/* Makes sure that any write from now on gives the file another version, which may take a few clock ticks. Returns false
 * if `path` leads to another already, or its last write is too recent. Needs tsr_dates_every_write. */
bool tsr_settle_file(const char *path, const tsr_file_version *version);

/* Versions can be compared only within one boot. Returns false if the system does not tell which this is. */
bool tsr_boot_id(uint64_t *out);

/* Counts time spent suspended too. */
uint64_t tsr_seconds_since_boot(void);

#endif
