/* The changes that take no payload: removing, renaming and tying tensors, metadata, and whole collections. */
#ifndef TSR_STORE_WRITE_EDIT_H
#define TSR_STORE_WRITE_EDIT_H

#include "store/write/txn.h"

/* Writes the metadata of every tensor that has edits waiting. */
tsr_status tsr_txn_apply_edits(tsr_txn *txn, tsr_error *err);

/* Checks a name that a tensor, or else a side file, is about to take. Neither may replace the other. */
tsr_status tsr_txn_check_name(tsr_txn *txn, tsr_draft *draft, const char *name, bool for_side_file, tsr_error *err);

#endif
