/* The records of a pack, which is one collection in one file. docs/pack-format.md gives the bytes.
 *
 *     | preamble | extent | extent | ... | segment | segment | ... | root |
 *
 * The preamble has the root's checksum, the root each segment's, and a header in a segment each of its extents'. */
#ifndef TSR_STORE_FORMAT_PACK_H
#define TSR_STORE_FORMAT_PACK_H

#include "store/format/manifest.h"

#define TSR_PACK_SUFFIX ".tsrpack"
#define TSR_PACK_MAX_ROOT (16 * TSR_MIB)

enum { TSR_PACK_PREAMBLE = 64 };
enum { TSR_PACK_FILE_ID = 1 }; /* What every extent gives as its data file. */

typedef struct {
    uint64_t checksum; /* It covers all of the pack, and so serves as its id. */
    uint64_t file_size, root_offset, root_digest;
} tsr_pack_preamble;

/* Fills TSR_PACK_PREAMBLE bytes. */
void tsr_pack_preamble_encode(uint8_t *out, const tsr_pack_preamble *preamble);

/* `start` is as much of the preamble as the file has. Returns TSR_ERR_CORRUPT or TSR_ERR_UNSUPPORTED. */
tsr_status tsr_pack_preamble_decode(tsr_bytes start, uint64_t file_size, const char *path, tsr_pack_preamble *out,
                                    tsr_error *err);

/* What a pack's headers add up to. It has no padding, so two can be compared as bytes. */
typedef struct {
    uint64_t tensors, logical_bytes;
    uint64_t side_files, side_bytes;
    uint64_t contents;
} tsr_pack_totals;

void tsr_pack_count(tsr_pack_totals *totals, tsr_bytes name, const tsr_header *header);

/* A run of index entries under one checksum. */
typedef struct {
    tsr_bytes first_key;
    uint64_t entries, offset, size, digest;
} tsr_pack_segment;

typedef struct {
    tsr_pack_totals totals;
    tsr_extent meta;
    uint64_t index_offset; /* Where the extents end and the segments start. */
    size_t segment_count;
    tsr_pack_segment *segments;
} tsr_pack_root;

void tsr_pack_root_encode(tsr_encoder *out, const tsr_pack_root *root);

/* Parses the root that lies at `offset`. It must outlast `out`, whose `segments` need freeing even after a failure. */
tsr_status tsr_pack_root_decode(tsr_bytes encoded, uint64_t offset, const char *path, tsr_pack_root *out,
                                tsr_error *err);

/* Parses segment `number` into as many pairs as the root says that it has. Returns false unless its keys are in order,
 * its names are valid, and its headers are well-formed and point among the pack's extents. */
bool tsr_pack_segment_decode(tsr_bytes encoded, const tsr_pack_root *root, size_t number, tsr_pair *out);

#endif
