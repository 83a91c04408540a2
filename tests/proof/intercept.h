/* Stands between libc and the rest of the program, liblmdb and libxxhash included, by defining libc's functions.
 * Syncs are reported, and never reach the disk. */
#ifndef PROOF_INTERCEPT_H
#define PROOF_INTERCEPT_H

#include <stddef.h>
#include <sys/types.h>

typedef enum {
    CALL_ALLOCATE = 1 << 0, /* Memory or a mapping. */
    CALL_OPEN = 1 << 1,
    CALL_QUERY = 1 << 2, /* Reads, seeks, listings, locks and the like. */
    CALL_CREATE = 1 << 3,
    CALL_MKDIR = 1 << 4,
    CALL_LINK = 1 << 5,
    CALL_RENAME = 1 << 6,
    CALL_UNLINK = 1 << 7,
    CALL_WRITE = 1 << 8,
    CALL_TRUNCATE = 1 << 9,
    CALL_SYNC = 1 << 10,

    CALLS_THAT_CHANGE =
        CALL_CREATE | CALL_MKDIR | CALL_LINK | CALL_RENAME | CALL_UNLINK | CALL_WRITE | CALL_TRUNCATE | CALL_SYNC,
    CALLS_FOR_IO = CALLS_THAT_CHANGE | CALL_OPEN | CALL_QUERY,
} call_kind;

typedef struct {
    call_kind kind;
    const char *function;
    int fd;
    const char *path, *from; /* A link or a rename goes from `from` to `path`. */
    const void *data;
    size_t size;
    off_t offset;
} call;

/* Either may be NULL. They run one at a time, and their own calls are not watched. */
typedef struct {
    int (*before)(call *it);       /* Returns an errno value to fail the call, or 0. May shorten a write. */
    void (*after)(const call *it); /* For each successful call that changes something. */
} watcher;

/* A zeroed watcher ends the watch. */
void watch_calls(watcher chosen);

/* What the process holds. The numbers mean something only as differences. */
typedef struct {
    long allocations, mappings, descriptors;
} holdings;

holdings count_holdings(void);

#endif
