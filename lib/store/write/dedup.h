/* Deduplication: writes the bytes of a part only if the store has no equal ones.
 *
 * The likeliest equals, the parts of the same name in other collections, are compared as the bytes arrive, so nothing
 * is written until they differ. Equals under other names are found by checksum afterwards, and the copy is undone. */
#ifndef TSR_STORE_WRITE_DEDUP_H
#define TSR_STORE_WRITE_DEDUP_H

#include "store/write/donors.h"
#include "store/write/meter.h"
#include "store/write/txn_files.h"

enum { TSR_MAX_CANDIDATES = 16 };

/* Zeroed but for the files, the meter and the donors' baseline, it is ready. It must not move. */
typedef struct {
    tsr_files *files;
    tsr_meter *meter;
    tsr_donors donors;
    tsr_table written;   /* The content key of each extent that was written, to that extent. */
    tsr_table copied;    /* The file, offset and digest of each stored extent that was copied, to its copy. */
    tsr_table parts;     /* The content key of each part that entries may use, to its extent. */
    tsr_workers workers; /* They compare the donors' payloads with ours. */
} tsr_dedup;

/* A part whose bytes are arriving. */
typedef struct {
    const char *collection;
    uint64_t size, taken;
    bool writing;
    size_t candidate_count; /* The last is the one that the bytes so far are known to equal. */
    tsr_candidate candidates[TSR_MAX_CANDIDATES];
} tsr_incoming;

tsr_status tsr_dedup_begin(tsr_dedup *dedup, tsr_incoming *part, tsr_purpose purpose, uint64_t size, tsr_error *err);
tsr_status tsr_dedup_write(tsr_dedup *dedup, tsr_incoming *part, const void *data, size_t size, tsr_error *err);
tsr_status tsr_dedup_finish(tsr_dedup *dedup, tsr_incoming *part, tsr_extent *out, tsr_error *err);
tsr_status tsr_dedup_abandon(tsr_dedup *dedup, tsr_incoming *part, tsr_error *err);

/* All of the above, for a part that is in memory. */
tsr_status tsr_dedup_bytes(tsr_dedup *dedup, tsr_purpose purpose, tsr_bytes bytes, tsr_extent *out, tsr_error *err);

/* The same for a stored extent, which is verified, and copied once however often it is asked for. With a NULL purpose
 * it is never shared with a donor, so that its file can go. */
tsr_status tsr_dedup_extent(tsr_dedup *dedup, const tsr_purpose *purpose, tsr_data_file *file, const tsr_extent *extent,
                            tsr_extent *out, tsr_error *err);

void tsr_dedup_free(tsr_dedup *dedup);

#endif
