/* HEAD, the root of a store, which lists its collections. docs/format.md gives the bytes. */
#ifndef TSR_STORE_FORMAT_HEAD_H
#define TSR_STORE_FORMAT_HEAD_H

#include "base/table.h"
#include "store/format/features.h"
#include "store/format/manifest.h"
#include "store/format/names.h"

enum { TSR_HEAD_CHECKSUM_AT = 8 };

/* A collection as HEAD lists it: its manifest, decoded only as far as is needed to find and order it. */
typedef struct {
    tsr_bytes name, encoded;
    uint64_t generation;
} tsr_listing;

typedef struct {
    uint64_t checksum, store_id, generation;
    tsr_features features;
    uint64_t file_size; /* Once read or published. */
    size_t count;
    tsr_listing *listings; /* Oldest first. */
    tsr_bytes fields;      /* From a later release, kept as they are. */
    uint8_t *storage;      /* What the rest points into. */
    size_t lookups;
    tsr_table places; /* After many lookups: each name to its listing's number. */
} tsr_head;

/* Parses one copy, which must outlast `out`. A failure leaves nothing to free. */
tsr_status tsr_head_decode(tsr_bytes copy, const char *path, tsr_head *out, tsr_error *err);

/* Sorts the listings, sets the checksum, and encodes one copy with its padding, filled out to `least_size`. */
void tsr_head_encode(tsr_encoder *out, tsr_head *head, uint64_t least_size);

/* Returns TSR_ERR_CORRUPT unless `file` is two sound and equal copies. */
tsr_status tsr_head_check_file(tsr_bytes file, const char *path, tsr_error *err);

/* Returns TSR_ERR_UNSUPPORTED unless this release has every feature that the store needs. */
tsr_status tsr_head_check_writable(const tsr_head *head, const char *directory, tsr_error *err);

/* Reads the name and generation of an encoded manifest. Returns false if it is malformed. */
bool tsr_listing_of(tsr_bytes encoded, tsr_listing *out);

/* NULL if there is no such collection. */
const tsr_listing *tsr_head_find(const tsr_head *head, const char *collection);

/* The same, in constant time once it has been called often. The listings must not change afterwards. */
const tsr_listing *tsr_head_look_up(tsr_head *head, const char *collection);

void tsr_head_free(tsr_head *head);

#endif
