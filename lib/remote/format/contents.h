/* Contents: a collection's entries, with the size and digest of each part, encoded so that equal collections give equal
 * bytes. docs/remote-format.md has them. */
#ifndef TSR_REMOTE_FORMAT_CONTENTS_H
#define TSR_REMOTE_FORMAT_CONTENTS_H

#include "base/codec.h"
#include "base/table.h"
#include "tsrdb_parts.h"

/* What tells a part from any other. */
typedef struct {
    uint64_t size, digest;
} tsr_part_id;

static inline tsr_part_id tsr_id_of(const tsr_part *part) {
    return (tsr_part_id){part->size, part->digest};
}

/* Starts zeroed. */
typedef struct {
    tsr_encoder encoded;
    tsr_table ties;   /* Each tie group so far to its number. A store's own words for them are random. */
    tsr_table shared; /* The numbers of those with more than one name. */
} tsr_contents_writer;

/* A tsr_entry_visitor for a writer. Entries come in the order of tsr_snapshot_entries. */
tsr_status tsr_contents_add(void *writer, const tsr_entry *entry, tsr_error *err);

/* After the last entry, unties each name that is alone in its group, as a pack does, and gives the checksum. */
tsr_status tsr_contents_finish(tsr_contents_writer *writer, uint64_t *checksum, tsr_error *err);
void tsr_contents_writer_free(tsr_contents_writer *writer);

/* Visits the entries of untrusted contents, whose tie groups count from 1. Forms are left for the store to check. */
tsr_status tsr_contents_walk(tsr_bytes contents, tsr_entry_visitor visit, void *context, tsr_error *err);

#endif
