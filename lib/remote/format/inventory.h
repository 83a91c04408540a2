/* An inventory: a collection's contents, and the history of each of their parts. docs/remote-format.md has the bytes.
 */
#ifndef TSR_REMOTE_FORMAT_INVENTORY_H
#define TSR_REMOTE_FORMAT_INVENTORY_H

#include "base/arena.h"
#include "remote/format/contents.h"
#include "remote/format/history.h"

_Static_assert(TSR_CODED_BLOCK == TSR_PART_BLOCK, "a coded block is a checksummed one");

#define TSR_MAX_OBJECT (16 * TSR_MIB)

/* Zeroed, it is empty. */
typedef struct {
    tsr_encoder encoded; /* Owned. The caller fills it, and then decodes. */
    tsr_bytes contents;
    size_t object_count, history_count;
    tsr_object *objects;
    tsr_history *histories;
    tsr_table by_id; /* A part's id to its place in `histories`. */
    tsr_arena storage;
} tsr_inventory;

/* Parses the untrusted bytes in inventory->encoded, and checks that every part of the contents has a history. Returns
 * TSR_ERR_CORRUPT or TSR_ERR_UNSUPPORTED, with a message that lacks a subject. */
tsr_status tsr_inventory_decode(tsr_inventory *inventory, tsr_error *err);

/* Encodes it again, after its histories have been changed. */
tsr_status tsr_inventory_rewrite(tsr_inventory *inventory, tsr_error *err);

/* Leaves it zeroed. */
void tsr_inventory_free(tsr_inventory *inventory);

/* NULL if the part has none. */
const tsr_history *tsr_inventory_find(const tsr_inventory *inventory, tsr_part_id part);

/* Starts zeroed. */
typedef struct {
    tsr_table objects; /* Each to its number. */
    tsr_encoder histories;
    size_t history_count;
} tsr_inventory_writer;

typedef struct {
    uint64_t digest;
    const tsr_coded_piece *deltas; /* One for each segment. */
} tsr_next_version;

/* Adds a history, less the versions that no delta starts from, and followed by `next` unless that is NULL. */
tsr_status tsr_inventory_add(tsr_inventory_writer *writer, const tsr_history *history, const tsr_next_version *next,
                             tsr_error *err);
tsr_status tsr_inventory_encode(const tsr_inventory_writer *writer, tsr_bytes contents, tsr_encoder *out,
                                tsr_error *err);
void tsr_inventory_writer_free(tsr_inventory_writer *writer);

#endif
