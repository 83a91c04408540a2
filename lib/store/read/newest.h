/* Finding the newest collection that is whole. */
#ifndef TSR_STORE_READ_NEWEST_H
#define TSR_STORE_READ_NEWEST_H

#include "store/read/snapshot.h"

/* Opens a collection as tsr_snapshot_load_listed does. Returns TSR_ERR_CORRUPT if it lacks a file or a repair left it
 * incomplete, or if it verifies and any byte is damaged. */
tsr_status tsr_open_if_whole(tsr_store *store, const tsr_head *head, const tsr_listing *listing, tsr_verify_mode verify,
                             const tsr_progress *progress, tsr_snapshot **out, tsr_error *err);

#endif
