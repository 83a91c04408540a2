#include "fixture.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <sys/stat.h>
#include <unistd.h>

tsr_error err;

void check_status(tsr_status found, tsr_status expected, const char *words, const char *file, int line) {
    if (found == expected && (!words || strstr(err.message, words)))
        return;
    print_error("%s:%d: expected %s (%s), found %s: %s\n", file, line, tsr_status_name(expected), words ? words : "",
                tsr_status_name(found), found == TSR_OK ? "" : err.message);
    fail();
}

int set_up(void **state) {
    fixture *f = calloc(1, sizeof *f);
    if (!f)
        return -1;
    *state = f;
    const char *temporary = getenv("TMPDIR");
    (void)snprintf(f->root, sizeof f->root, "%s/tsrdb-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(f->root))
        return -1;
    (void)snprintf(f->path, sizeof f->path, "%s/store.tsr", f->root);
    return tsr_store_open(f->path, &TSR_SIZED(tsr_store_options, .create = true), &f->store, NULL);
}

static int remove_entry(const char *path, const struct stat *facts, int type, struct FTW *walk) {
    (void)facts;
    (void)type;
    (void)walk;
    return remove(path);
}

int tear_down(void **state) {
    fixture *f = *state;
    tsr_store_close(f->store);
    tsr_store_close(f->other);
    int failed = nftw(f->root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(f);
    return failed;
}

const char *scratch(const fixture *f, const char *name) {
    static char path[400];
    (void)snprintf(path, sizeof path, "%s/%s", f->root, name);
    return path;
}

tsr_store *open_other(fixture *f) {
    OK(tsr_store_open(scratch(f, "other.tsr"), &TSR_SIZED(tsr_store_options, .create = true), &f->other, &err));
    return f->other;
}

tsr_txn *begin(tsr_store *store) {
    tsr_txn *txn;
    OK(tsr_txn_begin(store, NULL, &txn, &err));
    return txn;
}

uint64_t commit(tsr_txn *txn) {
    uint64_t generation;
    OK(tsr_txn_commit(txn, &generation, &err));
    tsr_txn_close(txn);
    return generation;
}

tsr_snapshot *snapshot(tsr_store *store, const char *collection) {
    tsr_snapshot *snap;
    OK(tsr_snapshot_open(store, collection, NULL, &snap, &err));
    return snap;
}

uint8_t *noise(uint64_t seed, size_t size) {
    uint8_t *bytes = malloc(size + sizeof seed);
    if (!bytes)
        abort();
    for (size_t i = 0; i < size; i += sizeof seed) {
        seed = seed * 6364136223846793005U + 1442695040888963407U;
        uint64_t mixed = seed ^ seed >> 29;
        memcpy(bytes + i, &mixed, sizeof mixed);
    }
    return bytes;
}

void stage_noise(tsr_txn *txn, const char *collection, const char *name, uint64_t seed, size_t size) {
    uint8_t *bytes = noise(seed, size);
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){size},
                                  .data = bytes, .size = size);
    OK(tsr_txn_put(txn, collection, name, &tensor, &err));
    free(bytes);
}

uint64_t put_noise(tsr_store *store, const char *collection, const char *name, uint64_t seed, size_t size) {
    tsr_txn *txn = begin(store);
    stage_noise(txn, collection, name, seed, size);
    return commit(txn);
}

void assert_holds(tsr_snapshot *snap, const char *name, uint64_t seed, size_t size) {
    tsr_view *view;
    OK(tsr_snapshot_get(snap, name, &view, &err));
    const tsr_tensor *tensor = tsr_view_tensor(view);
    uint8_t *expected = noise(seed, size);
    assert_int_equal(tensor->size, size);
    assert_int_equal((uintptr_t)tensor->data % TSR_ALIGNMENT, 0);
    assert_int_equal(memcmp(tensor->data, expected, size), 0);
    free(expected);
    tsr_view_release(view);
}

void assert_stored(tsr_store *store, const char *collection, const char *name, uint64_t seed, size_t size) {
    tsr_snapshot *snap = snapshot(store, collection);
    assert_holds(snap, name, seed, size);
    tsr_snapshot_close(snap);
}

static char listing[4096];

static void append(const char *name) {
    size_t used = strlen(listing);
    (void)snprintf(listing + used, sizeof listing - used, "%s%s", used ? " " : "", name);
}

const char *names_in(tsr_store *store, const char *collection, const char *prefix) {
    tsr_snapshot *snap = snapshot(store, collection);
    tsr_iter *iter;
    tsr_view *view;
    OK(tsr_iter_open(snap, prefix, &iter, &err));
    tsr_snapshot_close(snap);
    for (listing[0] = '\0';; tsr_view_release(view)) {
        OK(tsr_iter_next(iter, &view, &err));
        if (!view)
            break;
        append(tsr_view_name(view));
    }
    tsr_iter_close(iter);
    return listing;
}

static bool append_collection(void *context, const tsr_collection_info *info) {
    (void)context;
    append(info->name);
    return true;
}

const char *collections_in(tsr_store *store) {
    listing[0] = '\0';
    OK(tsr_store_collections(store, false, append_collection, NULL, &err));
    return listing;
}

file_census files_in(const char *directory, const char *suffix) {
    char pattern[400];
    (void)snprintf(pattern, sizeof pattern, "%s/*%s", directory, suffix);
    glob_t found = {0};
    file_census census = {0};
    off_t most = -1, least = INT64_MAX;
    for (size_t i = 0, count = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0; i < count; i++) {
        struct stat facts;
        assert_int_equal(stat(found.gl_pathv[i], &facts), 0);
        census.count++;
        census.bytes += (uint64_t)facts.st_size;
        if (facts.st_size > most) {
            most = facts.st_size;
            (void)snprintf(census.largest, sizeof census.largest, "%s", found.gl_pathv[i]);
        }
        if (facts.st_size < least) {
            least = facts.st_size;
            (void)snprintf(census.smallest, sizeof census.smallest, "%s", found.gl_pathv[i]);
        }
    }
    globfree(&found);
    return census;
}

void flip_bit(const char *path, uint64_t offset) {
    int fd = open(path, O_RDWR);
    uint8_t byte = 0;
    assert_int_equal(pread(fd, &byte, 1, (off_t)offset), 1);
    byte ^= 0x10;
    assert_int_equal(pwrite(fd, &byte, 1, (off_t)offset), 1);
    close(fd);
}
