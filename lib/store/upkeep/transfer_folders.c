#include "store/upkeep/transfer_folders.h"

#include "base/series.h"
#include "os/byte_locks.h"
#include "tsrdb_parts.h"

typedef struct {
    const tsr_store *store;
    tsr_path folder;
} pushed_versions;

static bool has_series(const tsr_store *store, uint64_t series) {
    tsr_head head;
    if (tsr_head_read(store->path, &head, NULL) != TSR_OK)
        return true;
    bool found = false;
    for (size_t i = 0; i < head.count && !found; i++)
        found = tsr_series_of(head.listings[i].name) == series;
    tsr_head_free(&head);
    return found;
}

static tsr_status delete_if_orphaned(void *context, const char *name, tsr_error *err) {
    (void)err;
    const pushed_versions *versions = context;
    tsr_path path;
    tsr_head kept;
    if (tsr_head_read(tsr_join(&path, versions->folder.text, name), &kept, NULL) != TSR_OK)
        return TSR_OK; /* A push may be making it now. */
    if (kept.count == 1 && !has_series(versions->store, tsr_series_of(kept.listings->name)))
        tsr_remove_tree(path.text);
    tsr_head_free(&kept);
    return TSR_OK;
}

static tsr_status delete_if_idle(void *incoming, const char *name, tsr_error *err) {
    (void)err;
    tsr_path folder, path;
    tsr_byte_locks lock = {0};
    tsr_join(&path, tsr_join(&folder, incoming, name), TSR_INCOMING_LOCK);
    if (tsr_byte_locks_open(&lock, path.text, false) != 0 ||
        tsr_byte_lock(&lock, 0, TSR_LOCK_EXCLUSIVE, false) != EAGAIN)
        tsr_remove_tree(folder.text);
    tsr_byte_locks_close(&lock);
    return TSR_OK;
}

void tsr_tidy_transfer_folders(const tsr_store *store, bool all) {
    pushed_versions versions = {.store = store};
    const char *pushed = tsr_join(&versions.folder, store->path, TSR_PUSHED_FOLDER);
    if (all) {
        tsr_path incoming;
        tsr_remove_tree(pushed);
        tsr_list_directory(tsr_join(&incoming, store->path, TSR_INCOMING_FOLDER), delete_if_idle, incoming.text, NULL);
        tsr_remove_directories(incoming.text, 1);
    } else if (tsr_list_directory(pushed, delete_if_orphaned, &versions, NULL) == TSR_OK) {
        tsr_remove_directories(pushed, 1);
    }
}
