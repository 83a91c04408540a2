/* The first step of a repair: getting a sound HEAD. */
#ifndef TSR_STORE_UPKEEP_HEAD_RECOVERY_H
#define TSR_STORE_UPKEEP_HEAD_RECOVERY_H

#include "store/io/store.h"

/* Rewrites a HEAD with one damaged copy from the other, or rebuilds a lost one from the indexes. */
tsr_status tsr_recover_head(const tsr_store *store, const tsr_observer *observer, tsr_error *err);

#endif
