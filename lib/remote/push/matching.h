/* Finds what a remote has of a cargo: the parts themselves, or earlier versions to send deltas from. */
#ifndef TSR_REMOTE_PUSH_MATCHING_H
#define TSR_REMOTE_PUSH_MATCHING_H

#include "remote/handle.h"
#include "remote/push/cargo.h"

/* Spares the items that the donor has. Of the others, marks for a delta those whose namesake there is in `holdings`.
 * The items then borrow from both. */
tsr_status tsr_match_donor(tsr_cargo *cargo, const tsr_inventory *donor, const tsr_holdings *holdings, tsr_error *err);

/* Codes a sample of each item that is marked for a delta, and unmarks it unless the delta pays. */
tsr_status tsr_weigh_deltas(tsr_remote *remote, tsr_cargo *cargo, tsr_error *err);

#endif
