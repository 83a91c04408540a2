#include "store/write/sweep.h"

#include <unistd.h>

#include "store/io/debris.h"

static tsr_status delete_file(const tsr_store *store, const char *name, tsr_error *err) {
    tsr_path path;
    if (unlink(tsr_join(&path, store->path, name)) != 0 && errno != ENOENT)
        return tsr_fail_system(err, errno, "delete", path.text);
    return TSR_OK;
}

/* Prepared work lasts while any transaction is open. Lists the ids that it holds, or else deletes the holds. */
static tsr_status settle_holds(const tsr_store *store, const tsr_lock *lock, const tsr_table *holds, tsr_table *held,
                               tsr_error *err) {
    bool lasting = holds->count > 0 && tsr_lock_has_company(lock);
    for (size_t i = 0; i < holds->count; i++) {
        tsr_pair hold = tsr_table_at(holds, i);
        TSR_TRY(lasting ? tsr_table_set(held, hold.value, TSR_NO_BYTES, err)
                        : delete_file(store, (const char *)hold.key.data, err));
    }
    return TSR_OK;
}

static bool is_needed(const tsr_lock *lock, const tsr_table *held, const char *name) {
    uint64_t id;
    tsr_file_kind kind;
    return tsr_parse_file_name(name, &id, &kind) &&
           (tsr_table_get(held, TSR_BYTES_OF(id), NULL) || tsr_lock_is_claimed(lock, id));
}

tsr_status tsr_sweep(const tsr_store *store, const tsr_lock *lock, const tsr_head *head, tsr_error *err) {
    if (!tsr_store_frees_space(store))
        return TSR_OK;
    tsr_table debris = {0}, holds = {0}, held = {0};
    tsr_status status = tsr_list_debris(store, head, NULL, &debris, &holds, err);
    if (status == TSR_OK)
        status = settle_holds(store, lock, &holds, &held, err);
    for (size_t i = 0; status == TSR_OK && i < debris.count; i++) {
        const char *name = (const char *)tsr_table_at(&debris, i).key.data;
        if (!is_needed(lock, &held, name))
            status = delete_file(store, name, err);
    }
    tsr_table_clear(&debris);
    tsr_table_clear(&holds);
    tsr_table_clear(&held);
    return status;
}

static tsr_status sweep_latest(const tsr_store *store, const tsr_lock *lock, tsr_error *err) {
    TSR_TRY(tsr_head_sync(store->path, err)); /* Or a power loss could bring back an older one, without its files. */
    tsr_head head;
    TSR_TRY(tsr_head_read(store->path, &head, err));
    tsr_status status = tsr_head_check_writable(&head, store->path, err);
    if (status == TSR_OK)
        status = tsr_sweep(store, lock, &head, err);
    if (status == TSR_OK)
        (void)tsr_lock_fill_reserve(lock, head.file_size);
    tsr_head_free(&head);
    return status;
}

tsr_status tsr_sweep_now(const tsr_store *store, int64_t patience_ms, const tsr_progress *progress, tsr_error *err) {
    for (int64_t deadline = tsr_now_ms() + patience_ms;; tsr_sleep_ms(2)) {
        tsr_lock lock; /* Let go between tries, or two collectors would wait for each other. */
        TSR_TRY(tsr_lock_join(&lock, store->path, false, progress, err));
        tsr_status status = tsr_lock_publish(&lock, progress, err);
        bool allowed = status == TSR_OK && tsr_lock_try_sweep(&lock);
        if (allowed)
            status = sweep_latest(store, &lock, err);
        tsr_lock_release(&lock);
        if (status != TSR_OK || allowed || tsr_now_ms() >= deadline)
            return status;
        TSR_TRY(tsr_report(progress, 0, 0, err));
    }
}
