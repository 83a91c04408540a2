/* The committed state that a transaction builds on. */
#ifndef TSR_STORE_WRITE_BASELINE_H
#define TSR_STORE_WRITE_BASELINE_H

#include "store/read/snapshot.h"

typedef struct {
    tsr_store *store;
    tsr_head head;      /* As of the beginning, then as of the commit. The writer's lock keeps its files in place. */
    tsr_snapshot *snap; /* The collection last asked for. */
} tsr_baseline;

/* Reads the current HEAD. Returns TSR_ERR_CONFLICT if it is another store's than before. */
tsr_status tsr_baseline_update(tsr_baseline *baseline, tsr_error *err);

/* A collection as `head` has it, or NULL if it has none. Borrowed until another is asked for. */
tsr_status tsr_baseline_open(tsr_baseline *baseline, const char *collection, tsr_snapshot **out, tsr_error *err);

void tsr_baseline_free(tsr_baseline *baseline);

#endif
