/* A collection as entries and parts, for programs that move it whole without interpreting it, as libtsrdb-remote does.
 *
 * An entry is a tensor, a side file or the collection's metadata. A part is one of its runs of bytes, such as a payload
 * or its scales, and is known by its size and digest. docs/format.md defines both. The rules of tsrdb.h hold here too.
 */
#ifndef TSRDB_PARTS_H
#define TSRDB_PARTS_H

#include "tsrdb.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TSR_ENTRY_PARTS 8
#define TSR_PART_BLOCK 262144 /* The bytes under one checksum. */
#define TSR_PACK_START 64

/** Folders of a store in which transfers keep what spares them work. Either may be deleted while none is running. A
 *  running pull has byte 0 of the file TSR_INCOMING_LOCK locked, in its own folder beneath the second. */
#define TSR_PUSHED_FOLDER "tsrdb-pushed"
#define TSR_INCOMING_FOLDER "tsrdb-incoming"
#define TSR_INCOMING_LOCK "lock"

typedef struct tsr_part {
    uint64_t size;   /* Never 0. */
    uint64_t digest; /* XXH3-64 of its only block, or else of the list of its blocks' checksums. */
    uint32_t role;
    tsr_dtype dtype;   /* Of its values: a hint for compressing them. */
    uint64_t place[3]; /* Private: where it lies in the snapshot that gave it. */
} tsr_part;

typedef struct tsr_entry {
    const char *name; /* NULL for the collection's metadata, which has one part and no form. */
    const void *form; /* Its dtype, shape and other fields, encoded. It is the same wherever the parts lie. */
    size_t form_size;
    uint64_t tie_group; /* As tsr_view_tie_group gives it. */
    uint32_t part_count;
    tsr_part parts[TSR_ENTRY_PARTS]; /* By rising role. */
} tsr_entry;

/** Any status but TSR_OK ends the walk and is returned to its caller. */
typedef tsr_status (*tsr_entry_visitor)(void *context, const tsr_entry *entry, tsr_error *err);

/** Visits the metadata, if there is any, and then the other entries in byte order of names. Reads no part. */
TSR_API tsr_status tsr_snapshot_entries(tsr_snapshot *snap, tsr_entry_visitor visit, void *context, tsr_error *err);

/** Looks for a part of this size and digest: in the entry `name`, and from 4 KiB on in any other. Fills in its place
 *  and returns true if there is one that damage does not hide. Reads no part. */
TSR_API bool tsr_snapshot_find_part(tsr_snapshot *snap, const char *name, tsr_part *part);

/** Borrows bytes [begin, end) of one of the snapshot's parts until it is closed, verified even under skip_verify.
 *  `name` is the entry's, for a message. Returns TSR_ERR_RANGE. */
TSR_API tsr_status tsr_part_read(tsr_snapshot *snap, const char *name, const tsr_part *part, uint64_t begin,
                                 uint64_t end, const void **out, tsr_error *err);

/** The absolute path of the snapshot's store, borrowed from it. */
TSR_API const char *tsr_snapshot_path(const tsr_snapshot *snap);

/** Makes a store of this snapshot alone at `path`, which must not exist, from hard links to its files. It takes no
 *  space until the snapshot's own store deletes them, and is for reading only. Returns TSR_ERR_IO, leaving nothing, if
 *  they are deleted already or cannot be linked. */
TSR_API tsr_status tsr_snapshot_link(tsr_snapshot *snap, const char *path, tsr_error *err);

/** A view of a tensor's header, from an entry that may come from anywhere. For an entry that is no tensor, NULL with
 *  TSR_OK. Returns TSR_ERR_CORRUPT if the entry contradicts itself. */
TSR_API tsr_status tsr_entry_header(const tsr_entry *entry, tsr_view **out, tsr_error *err);

/** Opens the bytes of a metadata part, which are 8-byte aligned and may come from anywhere, and borrows them. No bytes
 *  are no keys. Returns TSR_ERR_CORRUPT. */
TSR_API tsr_status tsr_meta_of_part(const void *bytes, size_t size, tsr_meta *out, tsr_error *err);

/** The size that a pack must have, from its first TSR_PACK_START bytes, which tell it from any other. `name` is for a
 *  message. Returns TSR_ERR_CORRUPT, also for fewer bytes, or TSR_ERR_UNSUPPORTED. */
TSR_API tsr_status tsr_size_of_pack(const void *start, size_t size, const char *name, uint64_t *out, tsr_error *err);

/** Gives the next of a part's bytes, at least one. They must last until the next call. */
typedef struct tsr_part_source {
    tsr_status (*next)(void *context, const void **data, size_t *size, tsr_error *err);
    void *context;
} tsr_part_source;

/** Stores the bytes of a part, for entries to use. `name` is one of those, under which equal bytes are likeliest to be
 *  found and shared. Returns TSR_ERR_CORRUPT if the bytes do not have the part's size and digest, or what `source`
 *  returns; after any failure but one of arguments, the transaction can only be closed. */
TSR_API tsr_status tsr_txn_put_part(tsr_txn *txn, const char *collection, const char *name, const tsr_part *part,
                                    tsr_part_source source, tsr_error *err);

/** The same for a part of a snapshot of any store. Bytes that this store holds are shared without being read. */
TSR_API tsr_status tsr_txn_copy_part(tsr_txn *txn, const char *collection, const char *name, const tsr_part *part,
                                     tsr_snapshot *source, tsr_error *err);

/** Stores an entry whose parts this transaction has been given, in place of any of that name. Metadata is added to the
 *  collection's. Returns TSR_ERR_NOT_FOUND for another part, or TSR_ERR_CORRUPT if the entry contradicts itself. */
TSR_API tsr_status tsr_txn_put_entry(tsr_txn *txn, const char *collection, const tsr_entry *entry, tsr_error *err);

#ifdef __cplusplus
}
#endif

#endif
