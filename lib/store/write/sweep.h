/* Finds and unlinks the files that HEAD cannot reach. */
#ifndef TSR_STORE_WRITE_SWEEP_H
#define TSR_STORE_WRITE_SWEEP_H

#include "base/table.h"
#include "store/io/store.h"

/* Lists the names of the store's own files that no collection uses, counting those in `ignored`, which may be NULL, as
 * dropped. Returns TSR_ERR_CORRUPT if a file that is used is absent, as then HEAD may not belong here. */
tsr_status tsr_list_debris(const tsr_store *store, const tsr_head *head, const tsr_table *ignored, tsr_table *debris,
                           tsr_error *err);

/* The caller holds both locks alone, and `head` is the current one, and durable. */
tsr_status tsr_sweep(const tsr_store *store, const tsr_head *head, tsr_error *err);

/* Takes the locks and sweeps, unless other writers stay at work for `patience_ms`. */
tsr_status tsr_sweep_when_alone(const tsr_store *store, int64_t patience_ms, const tsr_progress *progress,
                                tsr_error *err);

#endif
