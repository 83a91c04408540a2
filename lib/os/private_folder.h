/* A folder in which the processes of one user share small files, and which no other user can write to. */
#ifndef TSR_OS_PRIVATE_FOLDER_H
#define TSR_OS_PRIVATE_FOLDER_H

#include "base/base.h"

/* Opens the folder, and creates it if need be. Returns -1 if it is a symbolic link, or others could write to it. */
int tsr_private_folder_open(const char *path);

/* Maps a file of the folder for reading and writing, shared, and creates it or extends it with zeros if need be.
 * Returns NULL on the same grounds, or if there is no room. */
void *tsr_private_folder_map(int folder, const char *name, size_t size);

/* Removes the files whose names end in `suffix` and that have not been touched for that long. */
void tsr_private_folder_sweep(int folder, const char *suffix, uint64_t seconds);

void tsr_private_folder_touch(int folder, const char *name);

#endif
