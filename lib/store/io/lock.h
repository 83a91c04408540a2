/* The writers' locks, which are part of the format. docs/format.md says who holds which.
 *
 * Those on the file `lock` are all that release 0.1 knows. Those on the store's directory, which no one takes for stale
 * and deletes, keep publishers apart if that file is replaced, and say which files each writer needs. */
#ifndef TSR_STORE_IO_LOCK_H
#define TSR_STORE_IO_LOCK_H

#include "os/byte_locks.h"
#include "os/file.h"
#include "store/format/names.h"

typedef struct {
    tsr_byte_locks file, directory;
    const char *path; /* The store's. NULL unless joined. */
    bool keeps_all;
} tsr_lock;

/* Joins the writers. With `keep_all`, and wherever claims cannot work, no file is deleted until the lock is released.
 * `lock` must not move until then. */
tsr_status tsr_lock_join(tsr_lock *lock, const char *directory, bool keep_all, const tsr_progress *progress,
                         tsr_error *err);

/* Waits for the sole right to replace HEAD. Whoever has it must run no callback, for that may write to the store. */
tsr_status tsr_lock_publish(tsr_lock *lock, const tsr_progress *progress, tsr_error *err);
void tsr_lock_end_publishing(tsr_lock *lock);

/* Asks sweeps to spare a data file. Those of release 0.1 will not, so a commit still checks that it is there. */
void tsr_lock_claim(const tsr_lock *lock, uint64_t id);

/* Whether another writer has claimed a file, is at work at all, or keeps all files. Each says true in doubt. */
bool tsr_lock_is_claimed(const tsr_lock *lock, uint64_t id);
bool tsr_lock_has_company(const tsr_lock *lock);
bool tsr_lock_others_keep_all(const tsr_lock *lock);

/* Tries to shut out the writers that keep all files. With the right to publish, that allows unlinking. */
bool tsr_lock_try_sweep(tsr_lock *lock);

/* The lock file holds a little disk space, so that a commit that frees some can be made on a full disk. Filling
 * returns false if there is no room. */
bool tsr_lock_fill_reserve(const tsr_lock *lock, uint64_t head_size);
void tsr_lock_spend_reserve(const tsr_lock *lock);

/* Drops all locks. Harmless on a zeroed or released lock. */
void tsr_lock_release(tsr_lock *lock);

/* Whether this is a forked child's copy: the locks, and whatever they guard, are the parent's. */
static inline bool tsr_lock_is_inherited(const tsr_lock *lock) {
    return lock->file.inherited;
}

#endif
