/* The committed state that a transaction builds on. */
#ifndef TSR_STORE_WRITE_BASELINE_H
#define TSR_STORE_WRITE_BASELINE_H

#include "store/read/snapshot.h"

typedef struct {
    tsr_store *store;
    tsr_head head;      /* As of the beginning, then as of the commit. */
    tsr_name opened;    /* The collection last asked for, or empty... */
    tsr_snapshot *snap; /* ...and its snapshot, or NULL if it has been dropped. */
} tsr_baseline;

/* Reads the current HEAD. Returns TSR_ERR_CONFLICT if it is another store's than before. */
tsr_status tsr_baseline_update(tsr_baseline *baseline, tsr_error *err);

/* NULL if `head` has no such collection. */
const tsr_listing *tsr_baseline_find(tsr_baseline *baseline, const char *collection);

/* A collection as `head` has it, or as it is now if another writer has deleted those files. NULL if there is none.
 * Borrowed until another is asked for. */
tsr_status tsr_baseline_open(tsr_baseline *baseline, const char *collection, tsr_snapshot **out, tsr_error *err);

void tsr_baseline_close_snapshot(tsr_baseline *baseline);
void tsr_baseline_free(tsr_baseline *baseline);

#endif
