/* Which of a remote's collections a prune drops. */
#ifndef TSR_REMOTE_UPKEEP_CHOICE_H
#define TSR_REMOTE_UPKEEP_CHOICE_H

#include "base/table.h"
#include "remote/handle.h"
#include "remote/upkeep/ranking.h"

/* Downloads the inventory and metadata of each match, and adds the names of those that are not kept to `dropping`.
 * Returns TSR_ERR_CONFLICT if one has been replaced or dropped meanwhile. */
tsr_status tsr_choose_remote_drops(tsr_remote *remote, tsr_ranking matches, uint64_t keep_last,
                                   const tsr_gc_options *options, const tsr_observer *observer, tsr_table *dropping,
                                   tsr_error *err);

#endif
