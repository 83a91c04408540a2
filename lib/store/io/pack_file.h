/* An open pack: its root, and the segments of its index that have been needed so far.
 *
 * A pack comes from elsewhere, and checksums do not show that its maker meant well. So its index is not LMDB, which
 * trusts its pages, and a segment is parsed from a private copy, which cannot change after it was checked. */
#ifndef TSR_STORE_IO_PACK_FILE_H
#define TSR_STORE_IO_PACK_FILE_H

#include "store/format/head.h"
#include "store/format/pack.h"

/* Counted, and safe for any threads. It holds a descriptor. Entries that it gives out last as long as it does. */
typedef struct tsr_pack tsr_pack;

/* Whether the path has a pack's suffix. */
bool tsr_is_named_as_pack(const char *path);

/* Sets whether a regular file is meant for a pack, by its name or by how it starts. */
tsr_status tsr_pack_detect(const char *path, bool *is_pack, tsr_error *err);

/* Opens the file at `path`, which messages call `name`. */
tsr_status tsr_pack_open(const char *path, const char *name, tsr_pack **out, tsr_error *err);
tsr_pack *tsr_pack_retain(tsr_pack *pack);
void tsr_pack_release(tsr_pack *pack);

/* Reads only the id of the pack at `path`. */
tsr_status tsr_pack_peek(const char *path, uint64_t *id, tsr_error *err);

uint64_t tsr_pack_id(const tsr_pack *pack);
uint64_t tsr_pack_size(const tsr_pack *pack);
int tsr_pack_descriptor(const tsr_pack *pack);
const char *tsr_pack_name(const tsr_pack *pack);
const tsr_pack_root *tsr_pack_root_of(const tsr_pack *pack);

/* The HEAD of a store that has the pack as its collection "main", with one index and one data file. Its checksum and
 * its store's id are the pack's id. A failure leaves nothing to free. */
tsr_status tsr_pack_head(const tsr_pack *pack, tsr_head *out, tsr_error *err);

/* The entries of one segment, checked. */
tsr_status tsr_pack_entries(tsr_pack *pack, size_t segment, const tsr_pair **out, tsr_error *err);

typedef struct {
    size_t segment, entry;
} tsr_pack_place;

/* Finds the place of the first key from `key` on. It may be just past the end of the segment that would hold `key`,
 * since no other is read. */
tsr_status tsr_pack_find(tsr_pack *pack, tsr_bytes key, tsr_pack_place *out, tsr_error *err);

/* Gives the entry at a place, which it first moves from the end of a segment to the start of the next. At the end of
 * all the key has NULL data. */
tsr_status tsr_pack_entry_at(tsr_pack *pack, tsr_pack_place *place, tsr_pair *out, tsr_error *err);

/* An absent key gives TSR_OK and a value with NULL data. */
tsr_status tsr_pack_get(tsr_pack *pack, tsr_bytes key, tsr_bytes *value, tsr_error *err);

/* The same for entries in order of their keys. */
tsr_status tsr_pack_get_many(tsr_pack *pack, tsr_pair *entries, size_t count, tsr_error *err);

#endif
