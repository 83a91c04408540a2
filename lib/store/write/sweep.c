#include "store/write/sweep.h"

#include <unistd.h>

#include "os/file_system.h"
#include "store/io/debris.h"
#include "store/io/lock.h"

tsr_status tsr_sweep(const tsr_store *store, const tsr_head *head, tsr_error *err) {
    if (!store->collect_on_network && tsr_is_on_network(store->path))
        return TSR_OK;
    tsr_table debris = {0};
    tsr_status status = tsr_list_debris(store, head, NULL, &debris, err);
    for (size_t i = 0; status == TSR_OK && i < debris.count; i++) {
        tsr_path path;
        if (unlink(tsr_join(&path, store->path, (const char *)tsr_table_at(&debris, i).key.data)) != 0 &&
            errno != ENOENT)
            status = tsr_fail_system(err, errno, "delete", path.text);
    }
    tsr_table_clear(&debris);
    return status;
}

static tsr_status sweep_latest(const tsr_store *store, tsr_lock *lock, tsr_error *err) {
    TSR_TRY(tsr_lock_publish(lock, NULL, err));
    /* The last writer may have died between its rename and its sync, and a power loss would bring the old HEAD back. */
    TSR_TRY(tsr_sync_directory(store->path, err));
    tsr_head head;
    TSR_TRY(tsr_head_read(store->path, &head, err));
    tsr_status status = tsr_head_check_writable(&head, store->path, err);
    if (status == TSR_OK)
        status = tsr_sweep(store, &head, err);
    tsr_head_free(&head);
    return status;
}

tsr_status tsr_sweep_when_alone(const tsr_store *store, int64_t patience_ms, const tsr_progress *progress,
                                tsr_error *err) {
    for (int64_t deadline = tsr_now_ms() + patience_ms;; tsr_sleep_ms(2)) {
        tsr_lock lock; /* Let go between tries, or two collectors would wait for each other. */
        TSR_TRY(tsr_lock_join(&lock, store->path, progress, err));
        bool alone = tsr_lock_try_alone(&lock);
        tsr_status status = alone ? sweep_latest(store, &lock, err) : TSR_OK;
        tsr_lock_release(&lock);
        if (alone || tsr_now_ms() >= deadline)
            return status;
        TSR_TRY(tsr_report(progress, 0, 0, err));
    }
}
