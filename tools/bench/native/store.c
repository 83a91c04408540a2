/* tsrdb's side, through the public API with default options. */
#include <stdio.h>
#include <sys/random.h>

#include "bench.h"

enum { TINY_VALUES = 4, COLLECTION_TENSORS = 100 };

static tsr_error err;

#define CHECK(call) ((call) == TSR_OK ? (void)0 : die(#call, err.message))

static tsr_store *open_store(const char *path, bool create) {
    tsr_store *store;
    CHECK(tsr_store_open(path, &TSR_SIZED(tsr_store_options, .create = create), &store, &err));
    return store;
}

static tsr_snapshot *open_snapshot(const char *path, const char *collection) {
    tsr_store *store = open_store(path, false);
    tsr_snapshot *snap;
    CHECK(tsr_snapshot_open(store, collection, NULL, &snap, &err));
    tsr_store_close(store);
    return snap;
}

static void find(void *snap, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tsr_view *view;
        CHECK(tsr_snapshot_find(snap, names[i], &view, &err));
        tsr_view_release(view);
    }
}

static void touch_and_release(tsr_view *view) {
    (void)*(const volatile char *)tsr_view_tensor(view)->data;
    tsr_view_release(view);
}

static void get(void *snap, const char *const *names, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tsr_view *view;
        CHECK(tsr_snapshot_get(snap, names[i], &view, &err));
        touch_and_release(view);
    }
}

static void get_many(void *snap, const char *const *names, size_t count) {
    tsr_view *views[BATCH_SIZE];
    CHECK(tsr_snapshot_get_many(snap, names, count, views, &err));
    for (size_t i = 0; i < count; i++)
        touch_and_release(views[i]);
}

double time_open(char **arguments) {
    double start = now();
    tsr_snapshot *snap = open_snapshot(arguments[0], arguments[1]);
    get(snap, &(const char *){arguments[2]}, 1);
    double seconds = now() - start;
    tsr_snapshot_close(snap);
    return seconds;
}

static double time_snapshot_lookups(char **arguments, batch_lookup look_up) {
    tsr_snapshot *snap = open_snapshot(arguments[0], NULL);
    double seconds = time_lookups(parse_count(arguments[1]), look_up, snap);
    tsr_snapshot_close(snap);
    return seconds;
}

double time_find(char **arguments) {
    return time_snapshot_lookups(arguments, find);
}

double time_get(char **arguments) {
    return time_snapshot_lookups(arguments, get);
}

double time_get_many(char **arguments) {
    return time_snapshot_lookups(arguments, get_many);
}

double time_verify(char **arguments) {
    double start = now();
    tsr_store *store = open_store(arguments[0], false);
    CHECK(tsr_store_verify(store, NULL, NULL, &err));
    tsr_store_close(store);
    return now() - start;
}

/* Commits `count` tiny tensors, numbered from `first`. Their values are new, so that the store shares none of them. */
static double time_commit(tsr_store *store, const char *collection, uint64_t first, uint64_t count) {
    float values[TINY_VALUES];
    uint64_t shape[] = {TINY_VALUES};
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_F32, .rank = 1, .shape = shape, .data = values, .size = sizeof values);
    double start = now();
    tsr_txn *txn;
    CHECK(tsr_txn_begin(store, NULL, &txn, &err));
    for (uint64_t i = first; i < first + count; i++) {
        for (size_t j = 0; j < TINY_VALUES; j++)
            values[j] = (float)drand48();
        CHECK(tsr_txn_put(txn, collection, name_of(i).text, &tensor, &err));
    }
    CHECK(tsr_txn_commit(txn, NULL, &err));
    tsr_txn_close(txn);
    return now() - start;
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* Opens a store for writing, and returns the median of `count` calls of `commit`. */
static double median_commit(char **arguments, double (*commit)(tsr_store *store, const char *argument, uint64_t i)) {
    long seed;
    uint64_t count = parse_count(arguments[2]);
    double *times = calloc(count, sizeof *times);
    if (!times || getrandom(&seed, sizeof seed, 0) < 0)
        die("cannot prepare the commits", strerror(errno));
    srand48(seed);

    tsr_store *store = open_store(arguments[0], true);
    for (uint64_t i = 0; i < count; i++)
        times[i] = commit(store, arguments[1], i);
    tsr_store_close(store);

    qsort(times, count, sizeof *times, compare_doubles);
    double median = times[count / 2];
    free(times);
    return median;
}

static double overwrite_one(tsr_store *store, const char *tensors, uint64_t i) {
    (void)i;
    return time_commit(store, NULL, (uint64_t)lrand48() % parse_count(tensors), 1);
}

static double save_collection(tsr_store *store, const char *prefix, uint64_t i) {
    char name[TSR_MAX_NAME + 1];
    snprintf(name, sizeof name, "%s%" PRIu64, prefix, i);
    return time_commit(store, name, 0, COLLECTION_TENSORS);
}

double time_commits(char **arguments) {
    return median_commit(arguments, overwrite_one);
}

double time_saves(char **arguments) {
    return median_commit(arguments, save_collection);
}
