/* A collection at one generation, with its indexes open and its data files mapped. */
#ifndef TSR_STORE_READ_SNAPSHOT_H
#define TSR_STORE_READ_SNAPSHOT_H

#include "store/io/extent_reader.h"
#include "store/io/index.h"
#include "store/io/store.h"
#include "store/read/private_map.h"

typedef struct {
    tsr_data_file *file;
    _Atomic(tsr_private_map *) private_map; /* Made for the first copy-on-write view. */
} tsr_snapshot_file;

struct tsr_snapshot {
    atomic_size_t references;
    tsr_store *store;
    uint64_t store_id;
    atomic_uint_least64_t seen_head; /* The checksum of the latest HEAD known to hold this generation. */
    bool skip_verify;
    atomic_bool all_verified;
    tsr_manifest manifest;
    tsr_collection_info info;
    tsr_index *layers[TSR_MAX_LAYERS]; /* NULL for a damaged one, if that was tolerated. */
    tsr_snapshot_file files[];         /* In the manifest's order. */
};

typedef struct {
    tsr_snapshot *previous; /* Unless NULL, files that it has open are shared, not opened and verified again. */
    bool skip_verify;
    bool tolerate_damage;
    bool indexes_only;
} tsr_load_mode;

/* Opens a collection of a given HEAD. Unless the caller holds a lock, its files may have been collected since. */
tsr_status tsr_snapshot_load(tsr_store *store, const tsr_head *head, const tsr_listing *listing, tsr_load_mode mode,
                             tsr_snapshot **out, tsr_error *err);

/* Opens the latest generation, starting over if a writer gets in between. */
tsr_status tsr_snapshot_load_latest(tsr_store *store, const char *collection, tsr_load_mode mode, tsr_snapshot **out,
                                    tsr_error *err);

tsr_snapshot *tsr_snapshot_retain(tsr_snapshot *snap);

/* The newest value of a key in any layer. An absent key or a tombstone gives an empty value. */
tsr_status tsr_snapshot_lookup(tsr_snapshot *snap, tsr_bytes key, tsr_bytes *value, tsr_error *err);

/* A tensor's encoded header, which is empty if there is no such tensor. */
tsr_status tsr_snapshot_header(tsr_snapshot *snap, tsr_bytes name, tsr_bytes *header, tsr_error *err);

/* The file that holds one of the snapshot's extents. */
tsr_status tsr_snapshot_file_of(tsr_snapshot *snap, const tsr_extent *extent, tsr_snapshot_file **out, tsr_error *err);

/* Verifies and opens the metadata in `extent`, which may be NULL or empty. */
tsr_status tsr_snapshot_read_meta(tsr_snapshot *snap, const tsr_extent *extent, tsr_meta *out, tsr_error *err);

/* Adds to a damage error what it harms: the tensor `name`, or the collection's metadata if NULL. Returns `status`. */
tsr_status tsr_blame(const tsr_snapshot *snap, const char *name, tsr_status status, tsr_error *err);

static inline tsr_status tsr_no_tensor(const char *collection, const char *name, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor '%s' in collection '%s'", name, collection);
}

#endif
