/* Shorthands for a store at a path. Each fails the test if it cannot do its work. */
#ifndef PROOF_STORES_H
#define PROOF_STORES_H

#include <sys/types.h>

#include "tsrdb.h"

tsr_store *open_store(const char *path);
void collect_garbage(const char *path);

/* Whether some writer holds a lock that would keep another from locking `byte` of a file or directory with `type`. */
bool is_locked(const char *path, off_t byte, short type);

#endif
