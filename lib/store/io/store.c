/* Opening and creating stores. */
#include "store/io/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include "os/random.h"
#include "store/io/lmdb_file.h"
#include "store/io/lock.h"

/* What a directory without a readable HEAD holds. */
typedef struct {
    bool head, lock, store_files, strangers;
} census;

static tsr_status count_name(void *context, const char *name, tsr_error *err) {
    (void)err;
    census *found = context;
    uint64_t id;
    tsr_file_kind kind;
    if (strcmp(name, TSR_HEAD_FILE) == 0)
        found->head = true;
    else if (strcmp(name, TSR_LOCK_FILE) == 0)
        found->lock = true;
    else if (tsr_parse_file_name(name, &id, &kind))
        found->store_files = true;
    else if (strcmp(name, TSR_NEXT_HEAD_FILE) != 0 && strcmp(name, "lost+found") != 0)
        found->strangers = true;
    return TSR_OK;
}

static tsr_status try_head(const char *directory, tsr_error *err) {
    tsr_head head;
    TSR_TRY(tsr_head_read(directory, &head, err));
    tsr_head_free(&head);
    return TSR_OK;
}

/* TSR_ERR_NOT_FOUND means that a store may be created here. */
static tsr_status examine(const char *directory, tsr_error *err) {
    tsr_status status = try_head(directory, err);
    if (status != TSR_ERR_CORRUPT)
        return status;
    census found = {0};
    TSR_TRY(tsr_list_directory(directory, count_name, &found, err));
    if (found.store_files || (found.head && (found.lock || !found.strangers)))
        return try_head(directory, err); /* Damaged, unless it was created just now. */
    if (found.strangers)
        return TSR_FAIL(err, TSR_ERR_NOT_A_STORE, "%s is not a tsrdb store: it is a directory of other files",
                        directory);
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "%s is not a tsrdb store: the directory is empty", directory);
}

static tsr_status publish_empty(const char *directory, tsr_error *err) {
    tsr_head head = {0};
    TSR_TRY(tsr_random_id(&head.store_id, err));
    TSR_TRY(tsr_sync_parent(directory, err)); /* Whoever made the directory may not have. */
    return tsr_head_publish(directory, &head, err);
}

static tsr_status create_in(const char *directory, tsr_error *err) {
    tsr_lock lock;
    TSR_TRY(tsr_lock_join(&lock, directory, NULL, err));
    tsr_status status = tsr_lock_publish(&lock, NULL, err);
    if (status == TSR_OK)
        status = examine(directory, err);
    if (status == TSR_ERR_NOT_FOUND)
        status = publish_empty(directory, err);
    tsr_lock_release(&lock);
    return status;
}

static tsr_status too_long(const char *path, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_LIMIT, "the path %.200s... is longer than %d bytes", path, TSR_MAX_DIRECTORY);
}

static tsr_status find_directory(const char *path, bool create, tsr_path *absolute, tsr_error *err) {
    TSR_TRY(tsr_check_local_path(path, err));
    if (strlen(path) > TSR_MAX_DIRECTORY)
        return too_long(path, err);
    struct stat facts;
    if (create && stat(path, &facts) != 0)
        TSR_TRY(errno == ENOENT ? tsr_make_directories(path, err) : tsr_fail_system(err, errno, "open", path));
    if (!realpath(path, absolute->text) || stat(absolute->text, &facts) != 0) {
        if (errno == ENOENT)
            return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "there is no store at %s", path);
        return tsr_fail_system(err, errno, "open", path);
    }
    if (!S_ISDIR(facts.st_mode))
        return TSR_FAIL(err, TSR_ERR_NOT_A_STORE, "%s is not a tsrdb store: it is a file, and a store is a directory",
                        path);
    return strlen(absolute->text) > TSR_MAX_DIRECTORY ? too_long(absolute->text, err) : TSR_OK;
}

tsr_status tsr_store_open(const char *path, const tsr_store_options *options, tsr_store **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(path, err);
    tsr_store_options chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_store_options, &chosen, options, err));
    TSR_TRY(tsr_lmdb_check_version(err));
    tsr_path directory;
    TSR_TRY(find_directory(path, chosen.create, &directory, err));
    tsr_error failure;
    tsr_status status = examine(directory.text, &failure);
    if (status == TSR_ERR_NOT_FOUND && chosen.create)
        status = create_in(directory.text, &failure);
    if (status != TSR_OK && !(status == TSR_ERR_CORRUPT && chosen.allow_damaged))
        return tsr_pass(err, &failure);

    size_t path_size = strlen(directory.text) + 1;
    tsr_store *store = malloc(sizeof *store + path_size);
    if (!store)
        return tsr_out_of_memory(err);
    atomic_init(&store->references, 1);
    store->collect_on_network = chosen.collect_on_network;
    memcpy(store->path, directory.text, path_size);
    *out = store;
    return TSR_OK;
}

tsr_store *tsr_store_retain(tsr_store *store) {
    atomic_fetch_add(&store->references, 1);
    return store;
}

void tsr_store_close(tsr_store *store) {
    if (store && atomic_fetch_sub(&store->references, 1) == 1)
        free(store);
}

const char *tsr_store_path(const tsr_store *store) {
    return store->path;
}

tsr_status tsr_no_collection(const tsr_store *store, const char *collection, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection '%s' in %s", collection, store->path);
}
