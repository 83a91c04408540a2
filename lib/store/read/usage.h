/* Which bytes of a store are alive, and for whom. Reads every index, and no payload. */
#ifndef TSR_STORE_READ_USAGE_H
#define TSR_STORE_READ_USAGE_H

#include "base/table.h"
#include "store/io/store.h"

typedef struct {
    uint64_t stored, exclusive;
} tsr_collection_usage;

typedef struct {
    tsr_collection_usage *collections; /* In HEAD's order. */
    tsr_table sparse_files;            /* The id of each data file worth rewriting, to its live bytes. */
    uint64_t live_in_sparse, dead_in_sparse;
} tsr_usage;

typedef struct {
    const tsr_table *ignored; /* The names of collections to count as dropped, or NULL. */
    const tsr_table *files;   /* Unless NULL, the ids of the only data files of interest. Other indexes are not read. */
    bool thorough;
    const tsr_progress *progress;
} tsr_usage_query;

/* Whether a data file is at least a fifth dead. */
static inline bool tsr_is_sparse(uint64_t size, uint64_t live) {
    return live < size && size - live >= size / 5;
}

/* Whether a collection uses any data file whose id is a key of `files`. */
tsr_status tsr_uses_any(const tsr_listing *listing, const tsr_table *files, bool *uses, tsr_error *err);

/* Verifies each index in full. `out` needs tsr_usage_free even after a failure. */
tsr_status tsr_measure_usage(tsr_store *store, const tsr_head *head, tsr_usage_query query, tsr_usage *out,
                             tsr_error *err);
void tsr_usage_free(tsr_usage *usage);

/* The size of the files that `head` does not reach. */
tsr_status tsr_measure_debris(const tsr_store *store, const tsr_head *head, const tsr_table *ignored, uint64_t *bytes,
                              tsr_error *err);

/* The number and size of the files in the store's directory. */
tsr_status tsr_measure_directory(const tsr_store *store, uint64_t *files, uint64_t *bytes, tsr_error *err);

#endif
