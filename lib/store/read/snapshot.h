/* A collection at one generation, with its indexes open and its data files mapped. */
#ifndef TSR_STORE_READ_SNAPSHOT_H
#define TSR_STORE_READ_SNAPSHOT_H

#include "store/io/index.h"
#include "store/io/store.h"
#include "store/read/snapshot_file.h"

/* Tokens hold these numbers. */
typedef enum { TSR_VERIFY_ALWAYS = 0, TSR_VERIFY_NEVER = 1, TSR_VERIFY_ONCE = 2 } tsr_verify_mode;

struct tsr_snapshot {
    atomic_size_t references;
    tsr_store *store;
    uint64_t store_id;
    atomic_uint_least64_t seen_head; /* The checksum of the latest HEAD known to hold this generation. */
    tsr_verify_mode verify;
    tsr_snapshot *successor; /* Or NULL. A later generation, with the bytes of files that were gone at the open. */
    uint8_t *sent_meta;      /* Or NULL. The collection's metadata, as a token brought it. */
    tsr_manifest manifest;
    tsr_collection_info info;
    tsr_index *layers[TSR_MAX_LAYERS]; /* NULL for a damaged one, if that was tolerated. */
    tsr_snapshot_file *files[];        /* In the manifest's order. NULL if only the indexes were opened. */
};

typedef struct {
    tsr_snapshot *previous; /* Unless NULL, files that it has open are shared, not opened and verified again. */
    tsr_pack *pack;         /* Unless NULL, the store's pack, which its path may no longer lead to. */
    tsr_verify_mode verify;
    bool tolerate_damage;
    bool indexes_only;
} tsr_load_mode;

/* Reads a caller's options, which may be NULL. */
tsr_status tsr_load_mode_of(const tsr_snapshot_options *options, tsr_load_mode *out, tsr_error *err);

/* Opens a collection of a given HEAD. Its files may have been deleted since. */
tsr_status tsr_snapshot_load(tsr_store *store, const tsr_head *head, const tsr_listing *listing, tsr_load_mode mode,
                             tsr_snapshot **out, tsr_error *err);

/* Opens the latest generation, starting over if a writer gets in between. */
tsr_status tsr_snapshot_load_latest(tsr_store *store, const char *collection, tsr_load_mode mode, tsr_snapshot **out,
                                    tsr_error *err);

/* Opens a collection of a HEAD that was read already, or else its latest generation if that one's files are gone.
 * Returns TSR_ERR_NOT_FOUND if it has been dropped. */
tsr_status tsr_snapshot_load_listed(tsr_store *store, const tsr_head *head, const tsr_listing *listing,
                                    tsr_load_mode mode, tsr_snapshot **out, tsr_error *err);

/* Whether an index could not be opened, or a data file is missing. */
bool tsr_snapshot_lacks_files(const tsr_snapshot *snap);

/* For those who pass a whole snapshot on: checks the bytes of a pack that no tensor's checksums cover. */
tsr_status tsr_snapshot_check_pack(tsr_snapshot *snap, tsr_error *err);

tsr_snapshot *tsr_snapshot_retain(tsr_snapshot *snap);

/* The newest value of a key in any layer. An absent key or a tombstone gives an empty value. */
tsr_status tsr_snapshot_lookup(tsr_snapshot *snap, tsr_bytes key, tsr_bytes *value, tsr_error *err);

/* The same for entries that have no values yet, in order of their keys. */
tsr_status tsr_snapshot_lookup_many(tsr_snapshot *snap, tsr_pair *entries, size_t count, tsr_error *err);

/* A tensor's encoded header, which is empty if there is no such tensor. */
tsr_status tsr_snapshot_header(tsr_snapshot *snap, tsr_bytes name, tsr_bytes *header, tsr_error *err);

/* The file that holds one of the snapshot's extents. */
tsr_status tsr_snapshot_file_of(tsr_snapshot *snap, const tsr_extent *extent, tsr_snapshot_file **out, tsr_error *err);

/* The same for an extent that tsr_snapshot_files_of gave, and so may be the successor's. */
static inline tsr_status tsr_snapshot_file_anywhere(tsr_snapshot *snap, const tsr_extent *extent,
                                                    tsr_snapshot_file **out, tsr_error *err) {
    bool moved = snap->successor && !tsr_manifest_file(&snap->manifest, extent->file);
    return tsr_snapshot_file_of(moved ? snap->successor : snap, extent, out, err);
}

/* The file of each part of the tensor `name`. With a successor, it may point the header to where a part has moved. */
tsr_status tsr_snapshot_files_of(tsr_snapshot *snap, tsr_bytes name, tsr_header *header, tsr_snapshot_file **out,
                                 tsr_error *err);

static inline tsr_status tsr_no_tensor(const char *collection, const char *name, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no tensor '%s' in collection '%s'", name, collection);
}

static inline tsr_status tsr_no_side_file(const char *collection, const char *path, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "no side file '%s' in collection '%s'", path, collection);
}

#endif
