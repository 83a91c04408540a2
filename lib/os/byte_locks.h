/* Open-file-description locks on single bytes of a file. They exclude other threads too, and end with their process. */
#ifndef TSR_OS_BYTE_LOCKS_H
#define TSR_OS_BYTE_LOCKS_H

#include "base/base.h"

typedef struct tsr_byte_locks {
    int fd;
    bool open;
    bool inherited; /* This is a forked child's copy: the locks, and whatever they guard, are the parent's. */
    struct tsr_byte_locks *next;
} tsr_byte_locks;

typedef enum { TSR_LOCK_SHARED, TSR_LOCK_EXCLUSIVE } tsr_lock_mode;

/* Opens or creates a file, or opens a directory, which takes only shared locks. `locks` starts zeroed, and must not
 * move until closed. Returns an errno value. */
int tsr_byte_locks_open(tsr_byte_locks *locks, const char *path, bool directory);

/* Returns an errno value: EINTR if a signal ended the wait. */
int tsr_byte_lock(const tsr_byte_locks *locks, uint64_t byte, tsr_lock_mode mode, bool wait);

/* A shared lock on every byte from `first` on. Returns an errno value. */
int tsr_bytes_lock_from(const tsr_byte_locks *locks, uint64_t first);

void tsr_byte_unlock(const tsr_byte_locks *locks, uint64_t byte);

/* Returns 0 if no one else has a lock on the byte, EAGAIN if someone has, or another errno value. */
int tsr_byte_probe(const tsr_byte_locks *locks, uint64_t byte);

/* Drops all locks. Harmless if it is not open. */
void tsr_byte_locks_close(tsr_byte_locks *locks);

#endif
