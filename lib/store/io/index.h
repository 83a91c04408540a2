/* An index: an LMDB database that is written once, followed by a trailer of checksums over its pages.
 *
 * liblmdb trusts its file, so it may only see pages that were checked. Hashing them all would make every open cost as
 * much as the index is long. The trailer therefore cuts the leaves into segments and gives each one's first key: the
 * few other pages are checked at the open, and a segment when a lookup first needs it.
 *
 * The index of a pack has another form, and is read through the same functions. */
#ifndef TSR_STORE_IO_INDEX_H
#define TSR_STORE_IO_INDEX_H

#include "store/format/features.h"
#include "store/format/keys.h"
#include "store/format/manifest.h"
#include "store/io/lmdb_file.h"
#include "store/io/pack_file.h"

/* Counted, and safe for any threads. Keys and values that it gives out last as long as it does. */
typedef struct tsr_index tsr_index;

tsr_status tsr_index_open(const char *directory, const tsr_layer *layer, tsr_index **out, tsr_error *err);
tsr_status tsr_index_open_at(const char *path, const tsr_layer *layer, tsr_index **out, tsr_error *err);
tsr_status tsr_index_of_pack(tsr_pack *pack, tsr_index **out, tsr_error *err);
int tsr_index_descriptor(const tsr_index *index);
tsr_index *tsr_index_retain(tsr_index *index);
void tsr_index_release(tsr_index *index);

/* Whether some check of its pages has failed. */
bool tsr_index_has_failed(const tsr_index *index);

/* Checks every page that has not been checked yet. For a pack, that is all that lies outside its extents. */
tsr_status tsr_index_verify(tsr_index *index, tsr_error *err);

/* An absent key gives TSR_OK and a value with NULL data. */
tsr_status tsr_index_get(tsr_index *index, tsr_bytes key, tsr_bytes *value, tsr_error *err);

/* The same for entries in order of their keys. Those that have a value already keep it. */
tsr_status tsr_index_get_many(tsr_index *index, tsr_pair *entries, size_t count, tsr_error *err);

typedef struct {
    tsr_index *index;
    MDB_txn *txn;
    MDB_cursor *cursor;
    tsr_pack_place place; /* In a pack, in place of those two. */
    tsr_pair entry;       /* Its key has NULL data at the end. */
} tsr_index_cursor;

/* Stands on the first key from `prefix` on, having checked the pages up to the first key past those that start with it.
 * The caller must go no further than that. The cursor needs closing even after a failure. */
tsr_status tsr_index_seek(tsr_index *index, tsr_bytes prefix, tsr_index_cursor *out, tsr_error *err);
tsr_status tsr_index_step(tsr_index_cursor *cursor, tsr_error *err);
void tsr_index_cursor_close(tsr_index_cursor *cursor);

typedef tsr_status (*tsr_pair_visitor)(void *context, tsr_pair entry, tsr_error *err);

/* Visits the entries of every segment that is sound, and passes over the others. */
tsr_status tsr_index_salvage(tsr_index *index, tsr_pair_visitor visit, void *context, tsr_error *err);

/* Where an index came from, which lets a lost HEAD be rebuilt. */
typedef struct {
    uint64_t store_id, generation, entries;
    uint64_t siblings;     /* How many indexes that commit wrote, or 0 if the index does not say. */
    tsr_features features; /* Of that commit's HEAD. */
    tsr_bytes manifest;    /* The collection as that commit left it, less this index itself. */
} tsr_index_origin;

/* Reads an index that no HEAD vouches for. The manifest includes the index, and needs tsr_manifest_free either way. */
tsr_status tsr_index_identify(const char *directory, uint64_t id, tsr_index_origin *origin, tsr_manifest *manifest,
                              tsr_error *err);

enum { TSR_TRAILER_SIBLINGS = 2, TSR_TRAILER_FEATURES = 4 }; /* The tags of fields. */
enum { TSR_INDEX_FOOTER = 16 };                              /* The trailer's offset, then its checksum. */

#endif
