/* HEAD, the root of a store and its only file that is ever replaced. */
#ifndef TSR_STORE_FORMAT_HEAD_H
#define TSR_STORE_FORMAT_HEAD_H

#include "store/format/manifest.h"
#include "store/format/names.h"

/* A manifest, read no further than is needed to find and order it. */
typedef struct {
    tsr_bytes name, encoded;
    uint64_t generation;
} tsr_listing;

typedef struct {
    uint64_t checksum, store_id, generation;
    uint64_t write_features;
    size_t count;
    tsr_listing *records; /* Oldest first. */
    tsr_bytes fields;     /* From a later release, kept as they are. */
    uint8_t *storage;     /* What the rest points into. */
} tsr_head;

/* Reads whichever copy is sound. A failure leaves nothing to free. */
tsr_status tsr_head_read(const char *directory, tsr_head *out, tsr_error *err);

/* Parses one copy, which must outlast `out`. A failure leaves nothing to free. */
tsr_status tsr_head_decode(tsr_bytes copy, const char *path, tsr_head *out, tsr_error *err);

/* Returns TSR_ERR_CORRUPT unless every byte of both copies is as it was written. */
tsr_status tsr_head_check_copies(const char *directory, tsr_error *err);

/* What the first copy claims as its checksum, unverified: enough to tell that HEAD has not changed. */
tsr_status tsr_head_peek(const char *directory, uint64_t *checksum, tsr_error *err);

/* Returns TSR_ERR_UNSUPPORTED if this release may only read the store. */
tsr_status tsr_head_check_writable(const tsr_head *head, const char *directory, tsr_error *err);

/* Replaces HEAD durably, after making the directory's new entries durable. Sorts the records. The caller holds the
 * right to publish. Only after TSR_ERR_OUTCOME_UNKNOWN may the new HEAD be in place despite a failure. */
tsr_status tsr_head_publish(const char *directory, tsr_head *head, tsr_error *err);

/* Skims an encoded manifest. Returns false if it is malformed. */
bool tsr_listing_of(tsr_bytes encoded, tsr_listing *out);

/* NULL if there is no such collection. */
const tsr_listing *tsr_head_find(const tsr_head *head, const char *collection);

void tsr_head_free(tsr_head *head);

#endif
