#include "fleet.h"

#include <ftw.h>
#include <sys/stat.h>

static const char *const names[] = {"a", "b", "c", "frozen"};

enum { FROZEN = 3 };

static uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005ULL + 1442695040888963407ULL;
    return *state >> 33;
}

uint16_t *weights_at(model m, unsigned tensor, unsigned step) {
    uint16_t *weights = malloc(2 * m.values);
    uint64_t state = tensor + 1;
    for (size_t i = 0; i < m.values; i++) {
        uint64_t bits = next_random(&state);
        weights[i] = (uint16_t)((bits & 0x807F) | (120 + (bits >> 16) % 6) << 7);
    }
    for (size_t left = tensor == FROZEN ? 0 : step * (m.values * m.percent / 100); left > 0; left--) {
        size_t place = next_random(&state) % m.values;
        weights[place] = (uint16_t)(weights[place] + (next_random(&state) & 1 ? 1 : -1));
    }
    return weights;
}

void save_step(tsr_store *store, const char *collection, model m, unsigned step) {
    tsr_txn *txn = begin(store);
    OK(tsr_txn_clear(txn, collection, &err));
    for (unsigned i = 0; i <= FROZEN; i++) {
        uint16_t *weights = weights_at(m, i, step);
        tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_BF16, .rank = 1, .shape = (uint64_t[]){m.values},
                                      .data = weights, .size = 2 * m.values);
        OK(tsr_txn_put(txn, collection, names[i], &tensor, &err));
        free(weights);
    }
    uint64_t number = step;
    tsr_value value = {.type = TSR_VALUE_U64, .data = &number, .size = sizeof number};
    OK(tsr_txn_set_meta(txn, collection, NULL, "step", &value, &err));
    commit(txn);
}

void assert_step(const char *store_path, const char *collection, model m, unsigned step) {
    tsr_store *store;
    OK(tsr_store_open(store_path, NULL, &store, &err));
    tsr_snapshot *snap = snapshot(store, collection);
    assert_int_equal(tsr_snapshot_info(snap)->tensors, FROZEN + 1);
    for (unsigned i = 0; i <= FROZEN; i++) {
        uint16_t *expected = weights_at(m, i, step);
        tsr_view *view;
        OK(tsr_snapshot_get(snap, names[i], &view, &err));
        assert_int_equal(tsr_view_tensor(view)->size, 2 * m.values);
        assert_true(memcmp(tsr_view_tensor(view)->data, expected, 2 * m.values) == 0);
        tsr_view_release(view);
        free(expected);
    }
    tsr_meta meta;
    tsr_value value;
    OK(tsr_snapshot_meta(snap, &meta, &err));
    assert_true(tsr_meta_get(&meta, "step", &value));
    assert_int_equal(*(const uint64_t *)value.data, step);
    tsr_snapshot_close(snap);
    tsr_store_close(store);
}

tsr_remote *open_remote(const fixture *f) {
    char url[400];
    (void)snprintf(url, sizeof url, "file://%s/remote", f->root);
    tsr_remote *remote;
    OK(tsr_remote_open(url, &TSR_SIZED(tsr_remote_options, .attempts = 2), &remote, &err));
    return remote;
}

tsr_status try_push(const fixture *f, const char *collection, tsr_push_options options, tsr_transfer_result *result) {
    tsr_remote *remote = open_remote(f);
    tsr_snapshot *snap = snapshot(f->store, collection);
    options.struct_size = sizeof options;
    if (result)
        result->struct_size = sizeof *result;
    tsr_status status = tsr_push(snap, remote, &options, result, &err);
    tsr_snapshot_close(snap);
    tsr_remote_close(remote);
    return status;
}

tsr_status try_pull(const fixture *f, const char *store, const char *collection, tsr_pull_options options,
                    tsr_transfer_result *result) {
    tsr_remote *remote = open_remote(f);
    char path[400];
    (void)snprintf(path, sizeof path, "%s/%s", f->root, store);
    options.struct_size = sizeof options;
    if (result)
        result->struct_size = sizeof *result;
    tsr_status status = tsr_pull(path, remote, collection, &options, result, &err);
    tsr_remote_close(remote);
    return status;
}

uint64_t push(const fixture *f, const char *collection) {
    tsr_transfer_result result;
    OK(try_push(f, collection, (tsr_push_options){0}, &result));
    return result.transferred_bytes;
}

uint64_t pull(const fixture *f, const char *store, const char *collection) {
    tsr_transfer_result result;
    OK(try_pull(f, store, collection, (tsr_pull_options){0}, &result));
    return result.transferred_bytes;
}

static char joined[4096];

static bool join_name(void *context, const tsr_collection_info *info) {
    (void)context;
    size_t size = strlen(joined);
    (void)snprintf(joined + size, sizeof joined - size, "%s%s", size ? " " : "", info->name);
    return true;
}

const char *shipped(const fixture *f, tsr_order order) {
    tsr_remote *remote = open_remote(f);
    joined[0] = '\0';
    OK(tsr_remote_collections(remote, order, join_name, NULL, &err));
    tsr_remote_close(remote);
    return joined;
}

static struct {
    file_census census;
    off_t largest, smallest;
    ino_t seen[4096];
} counting;

static int count_file(const char *path, const struct stat *facts, int kind, struct FTW *place) {
    (void)place;
    file_census *census = &counting.census;
    for (size_t i = 0; i < census->count; i++)
        if (counting.seen[i] == facts->st_ino)
            return 0;
    if (kind != FTW_F)
        return 0;
    counting.seen[census->count++] = facts->st_ino;
    census->bytes += (uint64_t)facts->st_size;
    if (census->count == 1 || facts->st_size > counting.largest) {
        counting.largest = facts->st_size;
        (void)snprintf(census->largest, sizeof census->largest, "%s", path);
    }
    if (census->count == 1 || facts->st_size < counting.smallest) {
        counting.smallest = facts->st_size;
        (void)snprintf(census->smallest, sizeof census->smallest, "%s", path);
    }
    return 0;
}

file_census files_beneath(const fixture *f, const char *folder) {
    counting.census = (file_census){0};
    nftw(scratch(f, folder), count_file, 8, FTW_PHYS);
    return counting.census;
}
