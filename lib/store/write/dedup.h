/* Takes in the bytes of one part, and stores them only if the store has no equal ones.
 *
 * The likeliest equals, the parts of the same name in other collections, are compared as the bytes arrive, so nothing
 * is written until they differ. Equals under other names are found by checksum afterwards, and the copy is undone. */
#ifndef TSR_STORE_WRITE_DEDUP_H
#define TSR_STORE_WRITE_DEDUP_H

#include "store/io/data_file.h"

enum { TSR_MAX_CANDIDATES = 16 };

/* What a part is for, which says where to look for its equals. */
typedef struct {
    const char *collection;
    const char *tensor; /* NULL for the collection's metadata. */
    uint32_t role;
} tsr_purpose;

typedef struct {
    tsr_data_file *file;
    tsr_extent extent;
} tsr_candidate;

typedef struct {
    const char *collection;
    uint64_t size, taken;
    bool writing;
    size_t candidate_count; /* The last is the one that the bytes so far are known to equal. */
    tsr_candidate candidates[TSR_MAX_CANDIDATES];
} tsr_intake;

tsr_status tsr_intake_begin(tsr_txn *txn, tsr_intake *intake, tsr_purpose purpose, uint64_t size, tsr_error *err);
tsr_status tsr_intake_write(tsr_txn *txn, tsr_intake *intake, const void *data, size_t size, tsr_error *err);
tsr_status tsr_intake_finish(tsr_txn *txn, tsr_intake *intake, tsr_extent *out, tsr_error *err);
tsr_status tsr_intake_abandon(tsr_txn *txn, tsr_intake *intake, tsr_error *err);

/* All of the above, for a part that is in memory. */
tsr_status tsr_take_in(tsr_txn *txn, tsr_purpose purpose, tsr_bytes bytes, tsr_extent *out, tsr_error *err);

/* Verifies and takes in a stored extent, once however often it is asked for. With a NULL purpose it is always written
 * anew, so that its file can go. */
tsr_status tsr_take_in_extent(tsr_txn *txn, const tsr_purpose *purpose, tsr_data_file *file, const tsr_extent *extent,
                              tsr_extent *out, tsr_error *err);

/* The parts of `snap` that may equal one of this purpose and size, or with these checksums. They return
 * TSR_ERR_NOT_FOUND, with no message, if there is none or damage hides it. */
tsr_status tsr_find_by_purpose(tsr_snapshot *snap, const tsr_purpose *purpose, uint64_t size, tsr_candidate *out,
                               tsr_error *err);
tsr_status tsr_find_by_checksums(tsr_snapshot *snap, const tsr_extent *like, tsr_candidate *out, tsr_error *err);

#endif
