#include "remote/pull/spool_folder.h"

#include <stdio.h>
#include <unistd.h>

#include "base/series.h"
#include "os/file.h"
#include "tsrdb_parts.h"

enum { RETRY_MS = 20 };

/* Whoever has the lock may delete it with the folder, so it counts only while it still has its name. */
static tsr_status try_lock(tsr_spool_folder *folder, tsr_error *err) {
    tsr_path lock;
    tsr_error failure;
    unsigned made = 0;
    if (tsr_make_directories(folder->path.text, &made, &failure) != TSR_OK)
        return failure.system_error == ENOENT ? TSR_OK : tsr_pass(err, &failure);
    int code = tsr_byte_locks_open(&folder->lock, tsr_join(&lock, folder->path.text, TSR_INCOMING_LOCK), false);
    if (code == ENOENT && lock.text[0])
        return TSR_OK;
    if (code == 0)
        code = tsr_byte_lock(&folder->lock, 0, TSR_LOCK_EXCLUSIVE, false);
    if (code != 0)
        return code == EAGAIN ? TSR_OK : tsr_fail_system(err, code, "lock", lock.text);
    return tsr_is_named(folder->lock.fd, lock.text, &folder->open, err);
}

tsr_status tsr_spool_folder_open(tsr_spool_folder *folder, const tsr_remote *remote, const tsr_store *store,
                                 const char *collection, tsr_error *err) {
    char name[sizeof TSR_INCOMING_FOLDER + 17];
    (void)snprintf(name, sizeof name, TSR_INCOMING_FOLDER "/%016" PRIx64, tsr_series_of(tsr_string_bytes(collection)));
    tsr_join(&folder->path, tsr_store_path(store), name);
    folder->in_store = true;
    for (;;) {
        TSR_TRY(try_lock(folder, err));
        if (folder->open)
            return TSR_OK;
        tsr_byte_locks_close(&folder->lock);
        TSR_TRY(tsr_check_stop(remote, err));
        tsr_sleep_ms(RETRY_MS);
    }
}

tsr_status tsr_spool_folder_open_temporary(tsr_spool_folder *folder, tsr_error *err) {
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    tsr_join(&folder->path, parent, "tsrdb-XXXXXX");
    folder->open = mkdtemp(folder->path.text) != NULL;
    return folder->open ? TSR_OK : tsr_fail_system(err, errno, "create a folder in", parent);
}

typedef struct {
    const tsr_spool_folder *folder;
    const tsr_table *kept; /* NULL for all. */
    size_t count;
} clearing;

static tsr_status delete_unless_kept(void *context, const char *name, tsr_error *err) {
    (void)err;
    clearing *work = context;
    tsr_path path;
    if (strcmp(name, TSR_INCOMING_LOCK) == 0)
        return TSR_OK;
    if (!work->kept || tsr_table_get(work->kept, tsr_string_bytes(name), NULL))
        work->count++;
    else
        unlink(tsr_join(&path, work->folder->path.text, name));
    return TSR_OK;
}

size_t tsr_spool_folder_clear(const tsr_spool_folder *folder, const tsr_table *kept) {
    clearing work = {.folder = folder, .kept = kept};
    tsr_list_directory(folder->path.text, delete_unless_kept, &work, NULL);
    return work.count;
}

void tsr_spool_folder_close(tsr_spool_folder *folder, bool keep) {
    tsr_path lock;
    bool empty = folder->open && tsr_spool_folder_clear(folder, keep ? NULL : &(tsr_table){0}) == 0;
    if (empty)
        unlink(tsr_join(&lock, folder->path.text, TSR_INCOMING_LOCK));
    tsr_byte_locks_close(&folder->lock);
    if (empty)
        tsr_remove_directories(folder->path.text, folder->in_store ? 2 : 1);
    folder->open = false;
}
