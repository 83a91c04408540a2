/* An index: an LMDB database that is written once, followed by a trailer of checksums over its pages.
 *
 * liblmdb trusts its file, so it may only see pages that were checked. Hashing them all would make every open cost as
 * much as the index is long. The trailer therefore cuts the leaves into segments and gives each one's first key: the
 * few other pages are checked at the open, and a segment when a lookup first needs it. */
#ifndef TSR_STORE_IO_INDEX_H
#define TSR_STORE_IO_INDEX_H

#include <lmdb.h>

#include "base/table.h"
#include "store/format/manifest.h"

/* The first byte of a key. */
enum {
    TSR_KEY_TENSOR = 1,  /* Then a name. The value is a header, or empty for a tombstone. */
    TSR_KEY_CONTENT = 2, /* Then a size and a digest. The value is an extent that may hold such bytes. */
};

/* Smaller payloads are shared only under the same name or within a transaction. */
enum { TSR_MIN_CONTENT_KEYED = 4096 };

typedef struct {
    size_t size;
    uint8_t data[1 + TSR_MAX_NAME];
} tsr_key;

/* These two fill `key` and return its bytes. A name has at most TSR_MAX_NAME bytes. */
tsr_bytes tsr_tensor_key(tsr_key *key, tsr_bytes name);
tsr_bytes tsr_content_key(tsr_key *key, uint64_t size, uint64_t digest);

/* Counted, and safe for any threads. Keys and values that it gives out last as long as it does. */
typedef struct tsr_index tsr_index;

tsr_status tsr_index_open(const char *directory, const tsr_layer *layer, tsr_index **out, tsr_error *err);
tsr_index *tsr_index_retain(tsr_index *index);
void tsr_index_release(tsr_index *index);

/* Checks every page that has not been checked yet. */
tsr_status tsr_index_verify(tsr_index *index, tsr_error *err);

/* An absent key gives TSR_OK and a value with NULL data. */
tsr_status tsr_index_get(tsr_index *index, tsr_bytes key, tsr_bytes *value, tsr_error *err);

typedef struct {
    tsr_index *index;
    MDB_txn *txn;
    MDB_cursor *cursor;
    tsr_pair entry; /* Its key has NULL data at the end. */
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
    tsr_bytes manifest; /* The collection as that commit left it, less this index itself. */
} tsr_index_origin;

/* Reads an index that no HEAD vouches for. The manifest includes the index, and needs tsr_manifest_free either way. */
tsr_status tsr_index_identify(const char *directory, uint64_t id, tsr_index_origin *origin, tsr_manifest *manifest,
                              tsr_error *err);

/* ---- Shared with index_build.c ---- */

enum { TSR_INDEX_FOOTER = 16 }; /* The trailer's offset, then its checksum. */
#define TSR_LMDB_FLAGS (MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS)

tsr_status tsr_lmdb_status(int code, const char *action, const char *path, tsr_error *err);

/* Opens a file with liblmdb, closed on exec. `env` needs mdb_env_close, unless NULL, even after a failure. */
int tsr_lmdb_open(const char *path, unsigned flags, size_t map_size, MDB_env **env);

static inline MDB_val tsr_lmdb_value(tsr_bytes bytes) {
    return (MDB_val){.mv_size = bytes.size, .mv_data = (void *)bytes.data};
}

static inline tsr_bytes tsr_lmdb_bytes(MDB_val value) {
    return tsr_bytes_of(value.mv_data, value.mv_size);
}

#endif
