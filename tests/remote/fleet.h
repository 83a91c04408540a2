/* A trainer's store, a remote in a directory and servers' stores, with a model whose every step is known. */
#ifndef TSR_TEST_FLEET_H
#define TSR_TEST_FLEET_H

#include "store/fixture.h"
#include "tsrdb_remote.h"

/* Tensors "a", "b" and "c" in bf16, which change by the step, and "frozen", which does not. */
typedef struct {
    size_t values;    /* In each. */
    unsigned percent; /* Of them that change in a step. */
} model;

static inline size_t bytes_of_model(model m) {
    return 4 * 2 * m.values;
}

/* The caller frees them. */
uint16_t *weights_at(model m, unsigned tensor, unsigned step);

/* Replaces the collection. */
void save_step(tsr_store *store, const char *collection, model m, unsigned step);
void assert_step(const char *store_path, const char *collection, model m, unsigned step);

/* On the fixture's folder "remote". The caller closes it. */
tsr_remote *open_remote(const fixture *f);

/* These two open that remote for one call. `store` is the name of one in the fixture's folder. */
tsr_status try_push(const fixture *f, const char *collection, tsr_push_options options, tsr_transfer_result *result);
tsr_status try_pull(const fixture *f, const char *store, const char *collection, tsr_pull_options options,
                    tsr_transfer_result *result);

/* The same, expecting success. They give the bytes transferred. */
uint64_t push(const fixture *f, const char *collection);
uint64_t pull(const fixture *f, const char *store, const char *collection);

/* The names of the remote's collections, joined with spaces. Good until the next call. */
const char *shipped(const fixture *f, tsr_order order);

/* Of all files beneath a folder of the fixture's. One with several names there counts once. */
file_census files_beneath(const fixture *f, const char *folder);

#endif
