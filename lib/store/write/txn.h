/* A transaction: payloads already on their way to disk, and a draft of the changes to each collection.
 * It owns the parts below, each of which knows nothing of it. */
#ifndef TSR_STORE_WRITE_TXN_H
#define TSR_STORE_WRITE_TXN_H

#include "store/io/lock.h"
#include "store/write/dedup.h"
#include "store/write/draft.h"

typedef enum { TSR_TXN_OPEN, TSR_TXN_PUTTING, TSR_TXN_FAILED, TSR_TXN_ENDED } tsr_txn_state;

/* A put between its beginning and its end. */
typedef struct {
    tsr_draft *draft;
    tsr_name name;
    tsr_header header;
    tsr_incoming payload;
    uint8_t last_byte_mask;
    bool sharded, is_side_file;
    uint64_t global_shape[TSR_MAX_RANK], offset[TSR_MAX_RANK];
    uint8_t fields[TSR_MAX_HEADER];
} tsr_put;

/* tsr_txn_begin. With `keep_all`, for work that reads all of its baseline, no file is deleted while it is open. */
tsr_status tsr_txn_start(tsr_store *store, tsr_progress progress, bool keep_all, tsr_txn **out, tsr_error *err);

/* Waits for the right to publish. From then on the transaction runs no callback. */
tsr_status tsr_txn_take_turn(tsr_txn *txn, tsr_error *err);

tsr_baseline *tsr_txn_baseline(tsr_txn *txn);
tsr_drafts *tsr_txn_drafts(tsr_txn *txn);
tsr_files *tsr_txn_files(tsr_txn *txn);
tsr_dedup *tsr_txn_dedup(tsr_txn *txn);
tsr_meter *tsr_txn_meter(tsr_txn *txn);
tsr_lock *tsr_txn_lock(tsr_txn *txn);
tsr_put *tsr_txn_current_put(tsr_txn *txn);

static inline tsr_store *tsr_txn_store(tsr_txn *txn) {
    return tsr_txn_baseline(txn)->store;
}

static inline const tsr_head *tsr_txn_head(tsr_txn *txn) {
    return &tsr_txn_baseline(txn)->head;
}

void tsr_txn_enter(tsr_txn *txn, tsr_txn_state state);

/* Checks that the transaction takes calls, which needs it to be in `state`. */
tsr_status tsr_txn_require(const tsr_txn *txn, tsr_txn_state state, tsr_error *err);

/* Returns `status`. If it is a failure that may have left a change half made, the transaction fails for good. */
tsr_status tsr_txn_settle(tsr_txn *txn, tsr_status status);

/* Requires an open transaction, checks the caller's name, and finds or starts its draft. */
tsr_status tsr_txn_draft(tsr_txn *txn, const char *collection, tsr_draft **out, tsr_error *err);

/* Closes the snapshots and mappings that staging needed. Only the end may follow. */
void tsr_txn_unmap(tsr_txn *txn);

/* Deletes the files that the transaction made and still owns, and drops its locks. */
void tsr_txn_end(tsr_txn *txn);

#endif
