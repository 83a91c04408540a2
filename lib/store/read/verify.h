/* Checks every byte of collections, and carries on past damage so as to list it all. */
#ifndef TSR_STORE_READ_VERIFY_H
#define TSR_STORE_READ_VERIFY_H

#include "store/read/snapshot.h"

/* One run over any number of snapshots. Zeroed but for its observer and total, it is ready. */
typedef struct {
    tsr_observer observer;
    uint64_t done, total;
    uint64_t faults;
    tsr_error first_fault;
} tsr_audit;

/* Damage goes to the observer and is counted; the result is only for what stops the run. */
tsr_status tsr_audit_snapshot(tsr_audit *audit, tsr_snapshot *snap, tsr_error *err);

/* Checks all pages of one of a snapshot's indexes, even one that it could not open. */
tsr_status tsr_verify_layer(tsr_snapshot *snap, size_t depth, tsr_error *err);

#endif
