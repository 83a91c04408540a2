/* Unlinks the files that HEAD cannot reach. */
#ifndef TSR_STORE_WRITE_SWEEP_H
#define TSR_STORE_WRITE_SWEEP_H

#include "store/io/store.h"

/* The caller holds both locks alone, and `head` is the current one, and durable. */
tsr_status tsr_sweep(const tsr_store *store, const tsr_head *head, tsr_error *err);

/* Takes the locks and sweeps, unless other writers stay at work for `patience_ms`. */
tsr_status tsr_sweep_when_alone(const tsr_store *store, int64_t patience_ms, const tsr_progress *progress,
                                tsr_error *err);

#endif
