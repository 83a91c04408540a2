#include "store/io/lock.h"

enum { PUBLISH_BYTE = 0, WRITER_BYTE = 1 };

static tsr_status wait_for(const tsr_lock *lock, tsr_lock_mode mode, uint64_t byte, const tsr_progress *progress,
                           tsr_error *err) {
    int code;
    while ((code = tsr_byte_lock(&lock->bytes, byte, mode, true)) == EINTR)
        TSR_TRY(tsr_report(progress, 0, 0, err));
    return code ? tsr_fail_system(err, code, "lock", lock->directory) : TSR_OK;
}

tsr_status tsr_lock_join(tsr_lock *lock, const char *directory, const tsr_progress *progress, tsr_error *err) {
    *lock = (tsr_lock){0};
    tsr_path path;
    int code = tsr_byte_locks_open(&lock->bytes, tsr_join(&path, directory, TSR_LOCK_FILE));
    if (code != 0)
        return tsr_fail_system(err, code, "write to", directory);
    lock->directory = directory;
    tsr_status status = wait_for(lock, TSR_LOCK_SHARED, WRITER_BYTE, progress, err);
    if (status != TSR_OK)
        tsr_lock_release(lock);
    return status;
}

tsr_status tsr_lock_publish(tsr_lock *lock, const tsr_progress *progress, tsr_error *err) {
    return wait_for(lock, TSR_LOCK_EXCLUSIVE, PUBLISH_BYTE, progress, err);
}

bool tsr_lock_try_alone(tsr_lock *lock) {
    return tsr_byte_lock(&lock->bytes, WRITER_BYTE, TSR_LOCK_EXCLUSIVE, false) == 0;
}

void tsr_lock_release(tsr_lock *lock) {
    if (lock->directory)
        tsr_byte_locks_close(&lock->bytes);
    lock->directory = NULL;
}
