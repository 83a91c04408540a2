/* A snapshot's distinct parts, and what a push does with each. */
#ifndef TSR_REMOTE_PUSH_CARGO_H
#define TSR_REMOTE_PUSH_CARGO_H

#include "remote/format/inventory.h"
#include "remote/holdings.h"

typedef enum {
    TSR_SEND_WHOLE,   /* It starts a history. */
    TSR_SEND_DELTA,   /* `history` ends with `base`, and it extends that. */
    TSR_SEND_NOTHING, /* `history` is its own. */
} tsr_sending;

typedef struct {
    tsr_part part;
    const char *name; /* Of the first entry that uses it. */
    tsr_sending sending;
    const tsr_history *history;
    tsr_local_part base;
    tsr_coded_piece *pieces; /* What was sent of each segment. */
} tsr_cargo_item;

typedef struct {
    tsr_snapshot *snap;
    tsr_contents_writer contents;
    uint64_t checksum; /* Of the contents. */
    size_t count, capacity;
    tsr_cargo_item *items;
    tsr_arena storage;
} tsr_cargo;

/* Reads the snapshot's indexes. `cargo` needs tsr_cargo_free either way. */
tsr_status tsr_cargo_list(tsr_cargo *cargo, tsr_snapshot *snap, tsr_error *err);
void tsr_cargo_free(tsr_cargo *cargo);

/* Forgets all but the parts, so that each would be sent whole. */
void tsr_cargo_reset(tsr_cargo *cargo);

/* The raw bytes of the items that are to be sent so. */
uint64_t tsr_cargo_bytes(const tsr_cargo *cargo, tsr_sending sending);

/* A segment to code and send. */
typedef struct {
    const tsr_cargo_item *item;
    size_t segment;
    bool as_delta;
    tsr_coded_piece *piece; /* Receives where it went. */
} tsr_parcel;

/* Starts zeroed, and the owner frees `items`. */
typedef struct {
    size_t count, capacity;
    tsr_parcel *items;
} tsr_parcels;

tsr_status tsr_parcels_add(tsr_parcels *parcels, tsr_parcel parcel, tsr_error *err);

/* Adds every segment of the items that are to be sent. */
tsr_status tsr_cargo_parcels(tsr_cargo *cargo, tsr_parcels *out, tsr_error *err);

/* Encodes the inventory, once those have been sent. Its histories are in the order of the items. */
tsr_status tsr_cargo_inventory(tsr_cargo *cargo, tsr_encoder *out, tsr_error *err);

#endif
