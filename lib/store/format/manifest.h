/* All that HEAD says of one collection: its counts, its stack of indexes and the data files that it uses. */
#ifndef TSR_STORE_FORMAT_MANIFEST_H
#define TSR_STORE_FORMAT_MANIFEST_H

#include "store/format/header.h"

enum { TSR_MAX_LAYERS = 64 };

typedef struct {
    uint64_t id, size;
    uint64_t digest;  /* Of the index's trailer, which covers the rest. */
    uint64_t entries; /* Headers and tombstones. */
} tsr_layer;

typedef struct {
    uint64_t id, size;
    uint64_t used; /* The footprints of the collection's extents in this file, a shared one counted for each use. */
} tsr_file_use;

/* How much of a manifest's `tensors` and `logical_bytes` is side files. Release 0.1 leaves it out or outdated. */
typedef struct {
    bool known;
    uint64_t files, bytes;
} tsr_side_file_count;

/* Zeroed, it is an empty collection. */
typedef struct {
    char name[TSR_MAX_NAME + 1];
    uint64_t generation, modified, tensors, logical_bytes;
    uint64_t contents; /* A sum over the tensors that is the same wherever their bytes lie: it recognizes a replica. */
    uint64_t saved;    /* The generation of the commit that last created or replaced it whole. */
    uint64_t healed;   /* That of the last repair that restaged it, or 0. */
    tsr_side_file_count side_files;
    tsr_extent meta;
    size_t layer_count, file_count, file_capacity;
    tsr_layer layers[TSR_MAX_LAYERS]; /* Newest first. */
    tsr_file_use *files;              /* In order of ids. */
    uint8_t *fields;                  /* From a later release, kept as they are. */
    size_t fields_size;
} tsr_manifest;

/* Returns TSR_ERR_CORRUPT or TSR_ERR_UNSUPPORTED. `out` needs tsr_manifest_free either way. */
tsr_status tsr_manifest_decode(tsr_bytes encoded, tsr_manifest *out, tsr_error *err);
void tsr_manifest_encode(tsr_encoder *out, const tsr_manifest *manifest);
void tsr_manifest_free(tsr_manifest *manifest);

/* Puts an index on top of the stack, which has room. */
void tsr_manifest_push(tsr_manifest *manifest, const tsr_layer *layer);

/* Where the file stands in `files`, or would. */
size_t tsr_manifest_file_position(const tsr_manifest *manifest, uint64_t id);

/* NULL if the collection does not use the file. */
tsr_file_use *tsr_manifest_file(const tsr_manifest *manifest, uint64_t id);

/* Removes the files whose `used` is 0. */
void tsr_manifest_forget_unused(tsr_manifest *manifest);

/* The name is borrowed from `manifest`. Side files pass for tensors unless their count is known. */
tsr_collection_info tsr_manifest_info(const tsr_manifest *manifest);

/* A tensor's term in `contents`. */
uint64_t tsr_contents_term(tsr_bytes name, const tsr_header *header);

/* Reads the tagged fields that end a record of HEAD. Returns TSR_ERR_UNSUPPORTED for one that must be
 * understood. */
tsr_status tsr_take_later_fields(tsr_decoder *in, const char *owner, tsr_bytes *fields, tsr_error *err);

#endif
