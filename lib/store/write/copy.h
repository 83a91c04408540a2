/* Staging tensors that are in some store already. */
#ifndef TSR_STORE_WRITE_COPY_H
#define TSR_STORE_WRITE_COPY_H

#include "store/write/txn.h"

/* Makes an extent of `file` usable by the transaction: as it is if that is a sound file of this store, or else as a
 * verified copy. */
tsr_status tsr_bring_extent(tsr_txn *txn, tsr_purpose purpose, tsr_data_file *file, const tsr_extent *extent,
                            tsr_extent *out, tsr_error *err);

#endif
