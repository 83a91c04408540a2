/* What a repair does to files rather than to collections: keeping the evidence, and getting HEAD back. */
#ifndef TSR_STORE_UPKEEP_HEAD_RECOVERY_H
#define TSR_STORE_UPKEEP_HEAD_RECOVERY_H

#include "store/io/store.h"

/* Keeps a file, if it is there, under damaged/ as well, so that it outlives its collection. */
tsr_status tsr_set_aside(const tsr_store *store, const char *name, const tsr_observer *observer, tsr_error *err);

/* Rewrites a HEAD with one damaged copy from the other, or rebuilds a lost one from the indexes. */
tsr_status tsr_rescue_head(const tsr_store *store, const tsr_observer *observer, tsr_error *err);

#endif
