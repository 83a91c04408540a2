#include "store/write/sweep.h"

#include <unistd.h>

#include "os/file_system.h"
#include "store/io/lock.h"

typedef struct {
    tsr_table used; /* Keyed by id and kind. */
    size_t used_found;
    tsr_table *debris;
} listing;

static tsr_status mark_used(tsr_table *used, uint64_t id, tsr_file_kind kind, tsr_error *err) {
    const uint64_t key[] = {id, kind};
    return tsr_table_set(used, TSR_BYTES_OF(key), TSR_NO_BYTES, err);
}

static tsr_status mark_collection(tsr_table *used, const tsr_listing *record, tsr_error *err) {
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(record->encoded, &manifest, err);
    for (size_t i = 0; status == TSR_OK && i < manifest.layer_count; i++)
        status = mark_used(used, manifest.layers[i].id, TSR_INDEX_FILE, err);
    for (size_t i = 0; status == TSR_OK && i < manifest.file_count; i++)
        status = mark_used(used, manifest.files[i].id, TSR_DATA_FILE, err);
    tsr_manifest_free(&manifest);
    return status;
}

static tsr_status sort_name(void *context, const char *name, tsr_error *err) {
    listing *found = context;
    uint64_t id;
    tsr_file_kind kind;
    if (tsr_parse_file_name(name, &id, &kind)) {
        const uint64_t key[] = {id, kind};
        if (tsr_table_get(&found->used, TSR_BYTES_OF(key), NULL)) {
            found->used_found++;
            return TSR_OK;
        }
    } else if (strcmp(name, TSR_NEXT_HEAD_FILE) != 0) {
        return TSR_OK; /* Not ours to touch. */
    }
    return tsr_table_set(found->debris, tsr_string_bytes(name), TSR_NO_BYTES, err);
}

static tsr_status name_missing(const tsr_store *store, const listing *found, tsr_error *err) {
    size_t missing = found->used.count - found->used_found;
    for (size_t i = 0; i < found->used.count; i++) {
        uint64_t key[2];
        tsr_path path;
        memcpy(key, tsr_table_at(&found->used, i).key.data, sizeof key);
        if (access(tsr_locate(&path, store->path, key[0], (tsr_file_kind)key[1]), F_OK) == 0)
            continue;
        if (missing == 1)
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is missing", path.text);
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is missing (and %zu more)", path.text, missing - 1);
    }
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s lacked %zu of the files that HEAD names", store->path, missing);
}

tsr_status tsr_list_debris(const tsr_store *store, const tsr_head *head, const tsr_table *ignored, tsr_table *debris,
                           tsr_error *err) {
    listing found = {.debris = debris};
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < head->count; i++)
        if (!ignored || !tsr_table_get(ignored, head->records[i].name, NULL))
            status = mark_collection(&found.used, &head->records[i], err);
    if (status == TSR_OK)
        status = tsr_list_directory(store->path, sort_name, &found, err);
    if (status == TSR_OK && found.used_found < found.used.count)
        status = name_missing(store, &found, err);
    tsr_table_clear(&found.used);
    return status;
}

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
