/* A tensor's header, as an index holds it. docs/format.md gives the bytes. */
#ifndef TSR_STORE_FORMAT_HEADER_H
#define TSR_STORE_FORMAT_HEADER_H

#include "store/format/extent.h"

enum { TSR_MAX_HEADER = 4096, TSR_MAX_PARTS = 8 };

typedef enum { TSR_ROLE_PAYLOAD, TSR_ROLE_SCALES, TSR_ROLE_ZERO_POINTS, TSR_ROLE_META } tsr_role;

/* What a writer needs in order to move, count and merge a header, even one from a later release. */
typedef struct {
    uint32_t dtype, rank;
    uint32_t part_count;
    uint32_t roles[TSR_MAX_PARTS];
    tsr_extent parts[TSR_MAX_PARTS];
    tsr_bytes fields; /* Still encoded, and borrowed. */
    uint64_t shape[TSR_MAX_RANK];
} tsr_header;

/* Returns false if the bytes are malformed. */
bool tsr_header_decode(tsr_bytes encoded, tsr_header *out);
void tsr_header_encode(tsr_encoder *out, const tsr_header *header);

/* Decodes the header that an index holds under a name. Returns TSR_ERR_CORRUPT. */
tsr_status tsr_read_header(tsr_pair entry, tsr_header *out, tsr_error *err);

/* NULL if the header has no such part. */
const tsr_extent *tsr_header_part(const tsr_header *header, uint32_t role);

/* Sets a part, or removes it if the extent is empty. Returns false if there is no room. */
bool tsr_header_set_part(tsr_header *header, uint32_t role, const tsr_extent *extent);

/* What a header's fields say. */
typedef struct {
    bool quantized, sharded;
    tsr_quant quant;            /* Without its pointers. */
    uint64_t scale, zero_point; /* The bits of a lone scale and zero point, which need no part. */
    uint64_t tie_group;
    uint64_t size; /* Of the payload. */
    uint64_t block[TSR_MAX_RANK], global_shape[TSR_MAX_RANK], offset[TSR_MAX_RANK];
} tsr_header_details;

/* Checks that a header describes a sound tensor. Returns TSR_ERR_CORRUPT, or TSR_ERR_UNSUPPORTED for a later one. */
tsr_status tsr_header_explain(const tsr_header *header, const char *name, tsr_header_details *out, tsr_error *err);

/* Encodes the fields of a checked tensor. */
void tsr_header_put_fields(tsr_encoder *out, const tsr_tensor *tensor);

uint64_t tsr_header_tie_group(const tsr_header *header);

/* Encodes a header's fields again, with another tie group, or with none for 0. */
void tsr_header_put_retied_fields(tsr_encoder *out, const tsr_header *header, uint64_t tie_group);

/* Encodes the only field of a side file. */
void tsr_header_put_side_file_mark(tsr_encoder *out);
bool tsr_header_has_side_file_mark(const tsr_header *header);

#endif
