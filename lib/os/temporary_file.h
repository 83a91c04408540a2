/* Files that have no name while they are written, so that a killed process leaves nothing behind. */
#ifndef TSR_OS_TEMPORARY_FILE_H
#define TSR_OS_TEMPORARY_FILE_H

#include "base/base.h"

/* TMPDIR, or else /tmp. */
const char *tsr_temporary_directory(void);

/* Creates a file for reading and writing, and unlinks it. `pattern` ends with XXXXXX, which is replaced. Returns an
 * errno value. */
int tsr_open_scratch(char *pattern, int *fd);

/* Creates a file for writing that tsr_link_unnamed can name later. Returns -1 where the system cannot do that. */
int tsr_open_unnamed(const char *directory);

/* Returns an errno value. */
int tsr_link_unnamed(int fd, const char *path);

/* Returns an errno value: EEXIST if `to` exists and `replace` is false. That test is atomic where the file system
 * allows. */
int tsr_rename(const char *from, const char *to, bool replace);

#endif
