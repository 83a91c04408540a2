/* Keys of a collection that are merged into their committed values, rather than replacing them. */
#ifndef TSR_STORE_WRITE_META_MERGE_H
#define TSR_STORE_WRITE_META_MERGE_H

#include "store/write/txn.h"

/* Does the merges that tsr_txn_merge_meta asked for, against the transaction's baseline. */
tsr_status tsr_txn_apply_merges(tsr_txn *txn, tsr_error *err);

#endif
