/* Unlinks the files that HEAD does not reach and no writer needs. */
#ifndef TSR_STORE_WRITE_SWEEP_H
#define TSR_STORE_WRITE_SWEEP_H

#include "store/io/lock.h"
#include "store/io/store.h"

/* The caller has the right to publish and has passed tsr_lock_try_sweep. `head` is the current one, and durable. */
tsr_status tsr_sweep(const tsr_store *store, const tsr_lock *lock, const tsr_head *head, tsr_error *err);

/* Takes the locks and sweeps, unless some writer keeps all files for `patience_ms`. */
tsr_status tsr_sweep_now(const tsr_store *store, int64_t patience_ms, const tsr_progress *progress, tsr_error *err);

#endif
