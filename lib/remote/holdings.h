/* The local snapshots in which a transfer looks for parts: to keep, or to make or apply deltas against. */
#ifndef TSR_REMOTE_HOLDINGS_H
#define TSR_REMOTE_HOLDINGS_H

#include "tsrdb_parts.h"

enum { TSR_MAX_HOLDINGS = 16 };

/* Zeroed, it has none. What cannot be opened, or finds no room, is passed over: that only makes a transfer larger. */
typedef struct {
    size_t count;
    tsr_snapshot *snaps[TSR_MAX_HOLDINGS];
} tsr_holdings;

/* A part, and where it is. */
typedef struct {
    tsr_snapshot *snap;
    tsr_part part;
} tsr_local_part;

/* Adds a collection of the store, and gives it, borrowed, or NULL. */
tsr_snapshot *tsr_hold_collection(tsr_holdings *holdings, tsr_store *store, const char *collection);

/* Adds the store's latest few collections: of the series of `like`, and of any. */
void tsr_hold_latest(tsr_holdings *holdings, tsr_store *store, const char *like);

/* Finds a part of the size, digest and role of `wanted`. With `sound`, only one that verifies whole. */
bool tsr_holdings_find(const tsr_holdings *holdings, const char *name, tsr_part wanted, bool sound,
                       tsr_local_part *out);

/* Leaves none. */
void tsr_holdings_close(tsr_holdings *holdings);

#endif
