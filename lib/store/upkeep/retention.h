/* Which collections a prune keeps: the newest, the best and the pinned. */
#ifndef TSR_STORE_UPKEEP_RETENTION_H
#define TSR_STORE_UPKEEP_RETENTION_H

#include "store/read/order.h"
#include "store/upkeep/gc.h"

/* Adds the matches that are not kept to `work->dropping`, oldest first. Returns TSR_ERR_CONFLICT if one has been
 * dropped since `head` was read. */
tsr_status tsr_choose_drops(tsr_collector *work, const tsr_head *head, tsr_matches matches, uint64_t keep_last,
                            tsr_error *err);

#endif
