/* A scratch store, and shorthand for the calls that tests expect to succeed. */
#ifndef TSR_TEST_FIXTURE_H
#define TSR_TEST_FIXTURE_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tsrdb.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

typedef struct {
    char root[256];
    char path[300]; /* Of the store, inside `root`. */
    tsr_store *store;
    tsr_store *other; /* Unless NULL, closed by teardown. */
} fixture;

int set_up(void **state);
int tear_down(void **state);
#define STORE_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

/* For the last argument of every call under OK or FAILS. */
extern tsr_error err;

void check_status(tsr_status found, tsr_status expected, const char *words, const char *file, int line);
#define OK(call) check_status((call), TSR_OK, NULL, __FILE__, __LINE__)
#define FAILS(call, status, words) check_status((call), (status), (words), __FILE__, __LINE__)

/* A path inside the scratch directory, good until the next call. */
const char *scratch(const fixture *f, const char *name);
tsr_store *open_other(fixture *f);

tsr_txn *begin(tsr_store *store);
uint64_t commit(tsr_txn *txn); /* And closes it. */
tsr_snapshot *snapshot(tsr_store *store, const char *collection);

/* Bytes that depend on the seed alone. The caller frees them. */
uint8_t *noise(uint64_t seed, size_t size);

/* These stage, commit and expect a u8 vector of noise. */
void stage_noise(tsr_txn *txn, const char *collection, const char *name, uint64_t seed, size_t size);
uint64_t put_noise(tsr_store *store, const char *collection, const char *name, uint64_t seed, size_t size);
void assert_holds(tsr_snapshot *snap, const char *name, uint64_t seed, size_t size);
void assert_stored(tsr_store *store, const char *collection, const char *name, uint64_t seed, size_t size);

/* The names of a collection with `prefix`, or of the collections, joined with spaces. Good until the next call. */
const char *names_in(tsr_store *store, const char *collection, const char *prefix);
const char *collections_in(tsr_store *store);

typedef struct {
    size_t count;
    uint64_t bytes;
    char largest[400], smallest[400];
} file_census;

/* Of the files whose names end in `suffix`. */
file_census files_in(const char *directory, const char *suffix);

void flip_bit(const char *path, uint64_t offset);

#endif
