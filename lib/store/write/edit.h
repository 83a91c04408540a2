/* The changes that take no payload: removing, renaming and tying tensors, metadata, and whole collections. */
#ifndef TSR_STORE_WRITE_EDIT_H
#define TSR_STORE_WRITE_EDIT_H

#include "store/write/txn.h"

/* Writes the metadata of every tensor that has edits waiting. */
tsr_status tsr_txn_apply_edits(tsr_txn *txn, tsr_error *err);

#endif
