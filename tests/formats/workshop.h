/* A scratch directory with a store in it, and small safetensors files, for the tests of the framework. */
#ifndef TSR_TEST_WORKSHOP_H
#define TSR_TEST_WORKSHOP_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/base.h"
#include "formats/import/open.h"

typedef struct {
    char directory[PATH_MAX]; /* The current one, during a test. */
    tsr_store *store;
    tsr_txn *txn;
    tsr_snapshot *snap;
    tsr_source *source;
    tsr_view *view;
    tsr_error err;
    char remarks[4096];
} workshop;

#define ASSERT_OK(w, call)                    \
    do {                                      \
        if ((call) != TSR_OK)                 \
            fail_msg("%s", (w)->err.message); \
    } while (0)

#define ASSERT_SAYS(text, words)                          \
    do {                                                  \
        if (!strstr((text), (words)))                     \
            fail_msg("'%s' lacks '%s'", (text), (words)); \
    } while (0)

#define WORKSHOP_TEST(test) cmocka_unit_test_setup_teardown(test, open_workshop, close_workshop)

static inline int open_workshop(void **state) {
    workshop *w = *state = calloc(1, sizeof *w);
    const char *temporary = getenv("TMPDIR");
    if (!w)
        return -1;
    (void)snprintf(w->directory, sizeof w->directory, "%s/tsrdb-test-XXXXXX", temporary ? temporary : "/tmp");
    if (!mkdtemp(w->directory) || chdir(w->directory) != 0 || mkdir("out", 0777) != 0)
        return -1;
    return tsr_store_open("store", &TSR_SIZED(tsr_store_options, .create = true), &w->store, NULL) == TSR_OK ? 0 : -1;
}

static inline int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk) {
    (void)facts, (void)kind, (void)walk;
    return remove(path);
}

static inline int close_workshop(void **state) {
    workshop *w = *state;
    tsr_view_release(w->view);
    tsr_source_close(w->source);
    tsr_snapshot_close(w->snap);
    tsr_txn_close(w->txn);
    tsr_store_close(w->store);
    int failed = chdir("/") || nftw(w->directory, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    free(w);
    return failed;
}

static inline void keep_remark(void *context, const char *message) {
    workshop *w = context;
    size_t used = strlen(w->remarks);
    (void)snprintf(w->remarks + used, sizeof w->remarks - used, "%s\n", message);
}

/* `header` has ' for ". */
static inline void write_safetensors(const char *path, const char *header, const void *data, size_t size) {
    FILE *file = fopen(path, "wb");
    if (!file) {
        fail_msg("cannot write %s", path);
        return;
    }
    uint64_t header_size = strlen(header);
    (void)fwrite(&header_size, sizeof header_size, 1, file);
    for (const char *c = header; *c; c++)
        (void)fputc(*c == '\'' ? '"' : *c, file);
    (void)fwrite(data, 1, size, file);
    assert_int_equal(fclose(file), 0);
}

static inline tsr_status open_source(workshop *w, const char *path, tsr_source_options options) {
    tsr_source_close(w->source);
    options.struct_size = sizeof options;
    options.remarks = (tsr_remarks){keep_remark, w};
    return tsr_source_open(&path, 1, &options, &w->source, &w->err);
}

static inline void begin(workshop *w) {
    tsr_txn_close(w->txn);
    ASSERT_OK(w, tsr_txn_begin(w->store, NULL, &w->txn, &w->err));
}

/* Commits, and leaves the collection open in w->snap. */
static inline void commit(workshop *w, const char *collection) {
    ASSERT_OK(w, tsr_txn_commit(w->txn, NULL, &w->err));
    tsr_snapshot_close(w->snap);
    ASSERT_OK(w, tsr_snapshot_open(w->store, collection, NULL, &w->snap, &w->err));
}

static inline void import_source(workshop *w, const char *collection) {
    begin(w);
    ASSERT_OK(w, tsr_import(w->txn, collection, w->source, NULL, &w->err));
    commit(w, collection);
}

static inline const tsr_tensor *stored(workshop *w, const char *name) {
    tsr_view_release(w->view);
    ASSERT_OK(w, tsr_snapshot_get(w->snap, name, &w->view, &w->err));
    return tsr_view_tensor(w->view);
}

static inline uint64_t tie_group(workshop *w, const char *name) {
    stored(w, name);
    return tsr_view_tie_group(w->view);
}

static inline size_t count_files(const char *path) {
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free((void *)entries);
    return (size_t)count - 2;
}

#endif
