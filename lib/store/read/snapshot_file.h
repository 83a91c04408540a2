/* A data file as one snapshot uses it. A detached view holds these alone, without descriptors or other files. */
#ifndef TSR_STORE_READ_SNAPSHOT_FILE_H
#define TSR_STORE_READ_SNAPSHOT_FILE_H

#include "store/io/extent_reader.h"
#include "store/read/private_map.h"

/* Counted, and safe for any threads. */
typedef struct {
    atomic_size_t references;
    tsr_data_file *file;
    atomic_bool trusted;                    /* The snapshot skips verification, or has been verified whole. */
    bool skips_verify;                      /* The first of those. */
    _Atomic(tsr_private_map *) private_map; /* Made for the first copy-on-write view. */
    char collection[];
} tsr_snapshot_file;

/* Takes over the reference to `file`, even if it fails. */
tsr_status tsr_snapshot_file_new(tsr_data_file *file, const char *collection, bool trusted, tsr_snapshot_file **out,
                                 tsr_error *err);

static inline tsr_snapshot_file *tsr_snapshot_file_retain(tsr_snapshot_file *holder) {
    atomic_fetch_add_explicit(&holder->references, 1, memory_order_relaxed);
    return holder;
}

void tsr_snapshot_file_release(tsr_snapshot_file *holder);

/* Verifies and opens the metadata in an extent of the file. */
tsr_status tsr_snapshot_file_meta(tsr_snapshot_file *holder, const tsr_extent *extent, tsr_meta *out, tsr_error *err);

/* Adds to a damage error what it harms: the tensor `name`, or the collection's metadata if NULL. Returns `status`. */
tsr_status tsr_blame(const char *collection, const char *name, tsr_status status, tsr_error *err);

#endif
