/* Opening and creating stores. */
#include "store/io/store.h"

#include <sys/stat.h>
#include <unistd.h>

#include "os/file_system.h"
#include "os/random.h"
#include "store/io/lmdb_file.h"
#include "store/io/lock.h"
#include "store/io/pack_file.h"
#include "tsrdb_parts.h"

enum { LONG_HEAD = 256 }; /* Collections. */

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
    else if (strcmp(name, TSR_NEXT_HEAD_FILE) != 0 && strcmp(name, TSR_INCOMING_FOLDER) != 0 &&
             strcmp(name, "lost+found") != 0)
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

static tsr_status create_in(const char *directory, bool *created, tsr_error *err) {
    tsr_lock lock;
    TSR_TRY(tsr_lock_join(&lock, directory, false, NULL, err));
    tsr_status status = tsr_lock_publish(&lock, NULL, err);
    if (status == TSR_OK)
        status = examine(directory, err);
    *created = status == TSR_ERR_NOT_FOUND;
    if (*created)
        status = publish_empty(directory, err);
    tsr_lock_release(&lock);
    return status;
}

static bool is_unused(const char *directory) {
    tsr_head head;
    census found = {0};
    tsr_status status = tsr_head_read(directory, &head, NULL);
    bool unused = tsr_list_directory(directory, count_name, &found, NULL) == TSR_OK && !found.store_files &&
                  (!found.head || (status == TSR_OK && head.generation == 0));
    tsr_head_free(&head);
    return unused;
}

/* Removes a store to which nothing was committed, unless another writer is at work in it. */
static void take_back(const tsr_store *store) {
    tsr_lock lock;
    tsr_path path;
    if (tsr_lock_join(&lock, store->path, false, NULL, NULL) == TSR_OK &&
        tsr_lock_publish(&lock, NULL, NULL) == TSR_OK && tsr_lock_try_sweep(&lock) && !tsr_lock_has_company(&lock) &&
        is_unused(store->path)) {
        unlink(tsr_join(&path, store->path, TSR_HEAD_FILE));
        unlink(tsr_join(&path, store->path, TSR_LOCK_FILE));
    }
    tsr_lock_release(&lock); /* First, since NFS keeps a name for a deleted file while it is open. */
    tsr_remove_directories(store->path, store->directories_made);
}

/* Creates the store if its directory is empty. */
static tsr_status examine_or_create(tsr_store *store, tsr_error *err) {
    tsr_error failure;
    bool created = false;
    tsr_status status = examine(store->path, &failure);
    if (status == TSR_ERR_NOT_FOUND)
        status = create_in(store->path, &created, &failure);
    if (store->provisional && (created || (status != TSR_OK && store->directories_made > 0)))
        atomic_store(&store->undone_by, getpid());
    return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
}

tsr_status tsr_store_revive(tsr_store *store, tsr_error *err) {
    unsigned made = 0;
    TSR_TRY(tsr_make_directories(store->path, &made, err));
    return examine_or_create(store, err);
}

static tsr_status too_long(const char *path, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_LIMIT, "the path %.200s... is longer than %d bytes", path, TSR_MAX_DIRECTORY);
}

static tsr_status not_there(const char *path, tsr_error *err) {
    if (errno == ENOENT)
        return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "there is no %s at %s", tsr_is_named_as_pack(path) ? "pack" : "store",
                        path);
    return tsr_fail_system(err, errno, "open", path);
}

static tsr_status create_directory(const char *path, unsigned *made, tsr_error *err) {
    if (errno != ENOENT)
        return tsr_fail_system(err, errno, "open", path);
    if (tsr_is_named_as_pack(path))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT,
                        "cannot create a store called %s, which is the name of a pack; an export makes one of those",
                        path);
    return tsr_make_directories(path, made, err);
}

/* Finds a store's directory, or a pack. */
static tsr_status resolve(const char *path, bool create, unsigned *made, tsr_path *absolute, bool *is_pack,
                          tsr_error *err) {
    *is_pack = false;
    TSR_TRY(tsr_check_local_path(path, err));
    if (strlen(path) > TSR_MAX_DIRECTORY)
        return too_long(path, err);
    struct stat facts;
    if (create && stat(path, &facts) != 0)
        TSR_TRY(create_directory(path, made, err));
    if (stat(path, &facts) != 0)
        return not_there(path, err);
    if (S_ISREG(facts.st_mode))
        TSR_TRY(tsr_pack_detect(path, is_pack, err));
    if (!S_ISDIR(facts.st_mode) && !*is_pack)
        return TSR_FAIL(err, TSR_ERR_NOT_A_STORE, "%s is not a tsrdb store: it is a file, and a store is a directory",
                        path);
    if (!realpath(path, absolute->text)) {
        if (!*is_pack || path[0] != '/')
            return not_there(path, err);
        memcpy(absolute->text, path, strlen(path) + 1); /* The path of a descriptor, whose file has no name. */
    }
    return strlen(absolute->text) > TSR_MAX_DIRECTORY ? too_long(absolute->text, err) : TSR_OK;
}

tsr_status tsr_store_new(const char *path, const char *link, bool is_pack, tsr_store **out, tsr_error *err) {
    size_t path_size = strlen(path) + 1, link_size = link && strcmp(link, path) != 0 ? strlen(link) + 1 : 0;
    tsr_store *store = *out = calloc(1, sizeof *store + path_size + link_size);
    if (!store)
        return tsr_out_of_memory(err);
    atomic_init(&store->references, 1);
    store->is_pack = is_pack;
    memcpy(store->path, path, path_size);
    if (link_size > 0)
        store->link = memcpy(store->path + path_size, link, link_size);
    return TSR_OK;
}

/* Leaves symbolic links in place. NULL if the result is too long. */
static const char *make_absolute(const char *path, tsr_path *out) {
    tsr_path here;
    if (path[0] == '/')
        return path;
    size_t size = getcwd(here.text, sizeof here.text) ? strlen(tsr_join(out, here.text, path)) : 0;
    return size > 0 && size <= TSR_MAX_DIRECTORY ? out->text : NULL;
}

tsr_status tsr_store_follow_link(tsr_store *store, tsr_store **out, tsr_error *err) {
    tsr_path target;
    bool is_pack;
    if (store->link && resolve(store->link, false, NULL, &target, &is_pack, NULL) == TSR_OK &&
        strcmp(target.text, store->path) != 0)
        return tsr_store_new(target.text, store->link, is_pack, out, err);
    *out = tsr_store_retain(store);
    return TSR_OK;
}

static tsr_status try_pack(const tsr_store *store, tsr_error *err) {
    tsr_pack *pack;
    TSR_TRY(tsr_pack_open(store->path, store->path, &pack, err));
    tsr_pack_release(pack);
    return TSR_OK;
}

tsr_status tsr_store_open(const char *path, const tsr_store_options *options, tsr_store **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(path, err);
    tsr_store_options chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_store_options, &chosen, options, err));
    TSR_TRY(tsr_lmdb_check_version(err));
    tsr_path directory, link;
    unsigned made = 0;
    tsr_store *store;
    bool is_pack;
    TSR_TRY(resolve(path, chosen.create, &made, &directory, &is_pack, err));
    TSR_TRY(tsr_store_new(directory.text, make_absolute(path, &link), is_pack, &store, err));
    store->collect_on_network = chosen.collect_on_network;
    store->provisional = chosen.create && chosen.provisional;
    store->directories_made = made;
    tsr_error failure;
    tsr_status status = is_pack         ? try_pack(store, &failure)
                        : chosen.create ? examine_or_create(store, &failure)
                                        : examine(store->path, &failure);
    if (status != TSR_OK && !(status == TSR_ERR_CORRUPT && chosen.allow_damaged)) {
        tsr_store_close(store);
        return tsr_pass(err, &failure);
    }
    *out = store;
    return TSR_OK;
}

tsr_store *tsr_store_retain(tsr_store *store) {
    atomic_fetch_add(&store->references, 1);
    return store;
}

tsr_status tsr_store_read_head(const tsr_store *store, tsr_head *out, tsr_error *err) {
    if (!store->is_pack)
        return tsr_head_read(store->path, out, err);
    *out = (tsr_head){0};
    tsr_pack *pack;
    TSR_TRY(tsr_pack_open(store->path, store->path, &pack, err));
    tsr_status status = tsr_pack_head(pack, out, err);
    tsr_pack_release(pack);
    return status;
}

bool tsr_store_has_moved(const tsr_store *store, const tsr_head *head) {
    uint64_t id = 0;
    if (store->is_pack)
        return tsr_pack_peek(store->path, &id, NULL) != TSR_OK || id != head->checksum;
    return tsr_head_has_moved(store->path, head);
}

bool tsr_store_looks_unchanged(const tsr_store *store, uint64_t checksum) {
    const char *path = store->link ? store->link : store->path;
    uint64_t found = 0;
    return (store->is_pack ? tsr_pack_peek : tsr_head_peek)(path, &found, NULL) == TSR_OK && found == checksum;
}

tsr_status tsr_store_check_writable(const tsr_store *store, tsr_error *err) {
    if (store->is_pack)
        return TSR_FAIL(err, TSR_ERR_NOT_A_STORE,
                        "%s is a pack, which is read-only: copy it into a store, change that, and export it again",
                        store->path);
    return TSR_OK;
}

static void replace_kept_head(tsr_store *store, tsr_head *head) {
    tsr_head *old = atomic_exchange(&store->kept_head, head);
    if (old)
        tsr_head_free(old);
    free(old);
}

tsr_status tsr_store_take_head(tsr_store *store, tsr_head *out, tsr_error *err) {
    tsr_head *kept = atomic_exchange(&store->kept_head, NULL);
    if (kept) {
        *out = *kept;
        free(kept);
        uint64_t checksum = 0;
        if (tsr_head_peek(store->path, &checksum, NULL) == TSR_OK && checksum == out->checksum)
            return TSR_OK;
        tsr_head_free(out);
    }
    return tsr_store_read_head(store, out, err);
}

void tsr_store_return_head(tsr_store *store, tsr_head *head) {
    bool worth_keeping = head->count >= LONG_HEAD && atomic_exchange(&store->has_read_head, true);
    tsr_head *kept = worth_keeping ? malloc(sizeof *kept) : NULL;
    if (!kept) {
        tsr_head_free(head);
        return;
    }
    *kept = *head;
    replace_kept_head(store, kept);
}

void tsr_store_close(tsr_store *store) {
    if (!store || atomic_fetch_sub(&store->references, 1) != 1)
        return;
    int owner = atomic_load(&store->undone_by);
    if (owner != 0 && owner == getpid())
        take_back(store);
    replace_kept_head(store, NULL);
    free(store);
}

bool tsr_store_is_pack(const tsr_store *store) {
    return store->is_pack;
}

bool tsr_store_frees_space(const tsr_store *store) {
    return store->collect_on_network || !tsr_is_on_network(store->path);
}

const char *tsr_store_path(const tsr_store *store) {
    return store->path;
}

tsr_status tsr_no_collection(const tsr_store *store, const char *collection, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no collection '%s' in %s", collection, store->path);
}
