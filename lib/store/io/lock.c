#include "store/io/lock.h"

#include "os/file_system.h"

enum { PUBLISH_BYTE = 0, KEEP_ALL_BYTE = 1 };                         /* Of the file. */
enum { PUBLISHING_BYTE = 0, PRESENT_BYTE = 1, FIRST_CLAIM_BYTE = 2 }; /* Of the directory. */

#define RESERVE_FOR_INDEXES (128 * TSR_KIB)

static tsr_status wait_for(const tsr_lock *lock, tsr_lock_mode mode, uint64_t byte, const tsr_progress *progress,
                           tsr_error *err) {
    int code;
    while ((code = tsr_byte_lock(&lock->file, byte, mode, true)) == EINTR)
        TSR_TRY(tsr_report(progress, 0, 0, err));
    return code ? tsr_fail_system(err, code, "lock", lock->path) : TSR_OK;
}

/* Other hosts would not see locks on a directory. */
static tsr_status open_directory(tsr_lock *lock, tsr_error *err) {
    if (tsr_is_on_network(lock->path))
        return TSR_OK;
    int code = tsr_byte_locks_open(&lock->directory, lock->path, true);
    if (code != 0)
        return code == EACCES ? TSR_OK : tsr_fail_system(err, code, "write to", lock->path);
    if (tsr_byte_lock(&lock->directory, PRESENT_BYTE, TSR_LOCK_SHARED, false) != 0)
        tsr_byte_locks_close(&lock->directory);
    return TSR_OK;
}

static tsr_status open_file(tsr_lock *lock, const tsr_progress *progress, tsr_error *err) {
    tsr_path path;
    int code = tsr_byte_locks_open(&lock->file, tsr_join(&path, lock->path, TSR_LOCK_FILE), false);
    if (code != 0)
        return tsr_fail_system(err, code, "write to", lock->path);
    lock->keeps_all |= !lock->directory.open;
    if (!lock->keeps_all)
        return TSR_OK;
    if (lock->directory.open)
        (void)tsr_bytes_lock_from(&lock->directory, FIRST_CLAIM_BYTE);
    return wait_for(lock, TSR_LOCK_SHARED, KEEP_ALL_BYTE, progress, err);
}

tsr_status tsr_lock_join(tsr_lock *lock, const char *directory, bool keep_all, const tsr_progress *progress,
                         tsr_error *err) {
    *lock = (tsr_lock){.path = directory, .keeps_all = keep_all};
    tsr_status status = open_directory(lock, err);
    if (status == TSR_OK)
        status = open_file(lock, progress, err);
    if (status != TSR_OK)
        tsr_lock_release(lock);
    return status;
}

/* Someone has deleted `lock`, or put another directory in the store's place. */
static tsr_status rejoin(tsr_lock *lock, const tsr_progress *progress, tsr_error *err) {
    bool same_directory = true;
    tsr_byte_locks_close(&lock->file);
    if (lock->directory.open)
        TSR_TRY(tsr_is_named(lock->directory.fd, lock->path, &same_directory, err));
    if (!same_directory) {
        tsr_byte_locks_close(&lock->directory);
        TSR_TRY(open_directory(lock, err));
    }
    return open_file(lock, progress, err);
}

/* A directory cannot be opened for writing, so it takes no exclusive lock. Instead each publisher takes a shared one,
 * and goes on only if no one else has. Returns EAGAIN if someone has. */
static int announce(const tsr_lock *lock) {
    if (!lock->directory.open)
        return 0;
    int code = tsr_byte_lock(&lock->directory, PUBLISHING_BYTE, TSR_LOCK_SHARED, false);
    return code ? code : tsr_byte_probe(&lock->directory, PUBLISHING_BYTE);
}

tsr_status tsr_lock_publish(tsr_lock *lock, const tsr_progress *progress, tsr_error *err) {
    tsr_path path;
    tsr_join(&path, lock->path, TSR_LOCK_FILE);
    for (;;) {
        bool current = false;
        TSR_TRY(wait_for(lock, TSR_LOCK_EXCLUSIVE, PUBLISH_BYTE, progress, err));
        TSR_TRY(tsr_is_named(lock->file.fd, path.text, &current, err));
        if (!current) {
            TSR_TRY(rejoin(lock, progress, err));
            continue;
        }
        int code = announce(lock);
        if (code != EAGAIN)
            return code ? tsr_fail_system(err, code, "lock", lock->path) : TSR_OK;
        tsr_lock_end_publishing(lock); /* The other has a lock file that was deleted while it published. */
        TSR_TRY(tsr_report(progress, 0, 0, err));
        tsr_sleep_ms(1);
    }
}

void tsr_lock_end_publishing(tsr_lock *lock) {
    if (lock->directory.open)
        tsr_byte_unlock(&lock->directory, PUBLISHING_BYTE);
    if (lock->file.open)
        tsr_byte_unlock(&lock->file, PUBLISH_BYTE);
}

static uint64_t claim_byte(uint64_t id) {
    return FIRST_CLAIM_BYTE + (id >> 2);
}

void tsr_lock_claim(const tsr_lock *lock, uint64_t id) {
    if (!lock->keeps_all)
        (void)tsr_byte_lock(&lock->directory, claim_byte(id), TSR_LOCK_SHARED, false);
}

bool tsr_lock_is_claimed(const tsr_lock *lock, uint64_t id) {
    return lock->directory.open && tsr_byte_probe(&lock->directory, claim_byte(id)) != 0;
}

bool tsr_lock_has_company(const tsr_lock *lock) {
    return lock->directory.open && tsr_byte_probe(&lock->directory, PRESENT_BYTE) != 0;
}

bool tsr_lock_others_keep_all(const tsr_lock *lock) {
    return tsr_byte_probe(&lock->file, KEEP_ALL_BYTE) != 0;
}

bool tsr_lock_try_sweep(tsr_lock *lock) {
    return tsr_byte_lock(&lock->file, KEEP_ALL_BYTE, TSR_LOCK_EXCLUSIVE, false) == 0;
}

bool tsr_lock_fill_reserve(const tsr_lock *lock, uint64_t head_size) {
    return tsr_hold_blocks(lock->file.fd, head_size + RESERVE_FOR_INDEXES);
}

void tsr_lock_spend_reserve(const tsr_lock *lock) {
    (void)tsr_free_blocks(lock->file.fd);
}

void tsr_lock_release(tsr_lock *lock) {
    tsr_byte_locks_close(&lock->directory); /* First, or the next publisher would find this one still announced. */
    tsr_byte_locks_close(&lock->file);
    lock->path = NULL;
}
