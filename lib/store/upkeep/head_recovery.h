/* The first step of a repair: getting a sound HEAD. */
#ifndef TSR_STORE_UPKEEP_HEAD_RECOVERY_H
#define TSR_STORE_UPKEEP_HEAD_RECOVERY_H

#include "store/io/store.h"

/* Rewrites a HEAD with one damaged copy from the other, brings an outdated one up to the indexes, or rebuilds a lost
 * one from them. With `has_replica`, a HEAD whose files are all gone is kept, since they may be there. */
tsr_status tsr_recover_head(tsr_store *store, bool has_replica, const tsr_observer *observer, tsr_error *err);

#endif
