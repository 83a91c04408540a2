/* Donors: the few collections in which a transaction looks for payloads to share. */
#ifndef TSR_STORE_WRITE_DONORS_H
#define TSR_STORE_WRITE_DONORS_H

#include "store/write/baseline.h"

/* Which part of what is being stored. Its likeliest equals are the same part in other collections. */
typedef struct {
    const char *collection;
    const char *tensor; /* NULL for the collection's metadata. */
    uint32_t role;
} tsr_purpose;

/* A stored extent that may equal it. */
typedef struct {
    tsr_data_file *file;
    tsr_extent extent;
} tsr_candidate;

/* Zeroed but for the baseline, it has none. */
typedef struct {
    tsr_baseline *baseline;
    tsr_snapshot **items;
    size_t count, capacity;
    bool has_recent;
} tsr_donors;

tsr_status tsr_donors_add(tsr_donors *donors, const tsr_listing *listing, tsr_error *err);

/* Opens the collection that is being written, and the latest few. */
tsr_status tsr_donors_open(tsr_donors *donors, const char *target, tsr_error *err);

/* Donor `i`, where number `count` is the collection being written. NULL if there is none, or it would come twice. */
tsr_snapshot *tsr_donor_at(const tsr_donors *donors, size_t i);

/* Leaves none. */
void tsr_donors_close(tsr_donors *donors);

void tsr_donors_free(tsr_donors *donors);

/* The parts of `snap` that may equal one of this purpose and size, or with these checksums. They return
 * TSR_ERR_NOT_FOUND, with no message, if there is none or damage hides it. */
tsr_status tsr_find_by_purpose(tsr_snapshot *snap, const tsr_purpose *purpose, uint64_t size, tsr_candidate *out,
                               tsr_error *err);
tsr_status tsr_find_by_checksums(tsr_snapshot *snap, const tsr_extent *like, tsr_candidate *out, tsr_error *err);

#endif
