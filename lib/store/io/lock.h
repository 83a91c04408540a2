/* The writers' locks, which are part of the format: open-file-description locks on two bytes of the file `lock`. */
#ifndef TSR_STORE_IO_LOCK_H
#define TSR_STORE_IO_LOCK_H

#include "os/byte_locks.h"
#include "os/file.h"
#include "store/format/names.h"

typedef struct {
    tsr_byte_locks bytes;
    const char *directory; /* NULL while the file is not open. */
} tsr_lock;

/* Opens the file and joins the writers, which keeps files from being unlinked. `lock` must not move until released. */
tsr_status tsr_lock_join(tsr_lock *lock, const char *directory, const tsr_progress *progress, tsr_error *err);

/* Waits for the sole right to replace HEAD. */
tsr_status tsr_lock_publish(tsr_lock *lock, const tsr_progress *progress, tsr_error *err);

/* Tries to become the only writer, which with the right to publish allows unlinking. */
bool tsr_lock_try_alone(tsr_lock *lock);

/* Drops all locks. Harmless on a zeroed or released lock. */
void tsr_lock_release(tsr_lock *lock);

#endif
