#include "store/write/txn.h"

enum { MAX_REVIVALS = 10 };

struct tsr_txn {
    tsr_txn_state state;
    tsr_lock lock;
    tsr_meter meter;
    tsr_baseline baseline;
    tsr_drafts drafts;
    tsr_files files;
    tsr_dedup dedup;
    tsr_put put;
};

/* A store without a commit may be provisional. Whoever would take it back looks for other writers with the right to
 * publish, so once we have had that right, it is either gone or safe. */
static tsr_status settle_in(tsr_txn *txn, tsr_error *err) {
    tsr_head_free(&txn->baseline.head);
    TSR_TRY(tsr_lock_publish(&txn->lock, &txn->meter.progress, err));
    tsr_status status = tsr_baseline_update(&txn->baseline, err);
    tsr_lock_end_publishing(&txn->lock);
    return status;
}

static tsr_status join(tsr_txn *txn, bool keep_all, tsr_error *err) {
    TSR_TRY(tsr_lock_join(&txn->lock, txn->baseline.store->path, keep_all, &txn->meter.progress, err));
    TSR_TRY(tsr_baseline_update(&txn->baseline, err));
    return txn->baseline.head.generation == 0 ? settle_in(txn, err) : TSR_OK;
}

static tsr_status start(tsr_txn *txn, bool keep_all, tsr_error *err) {
    tsr_store *store = txn->baseline.store;
    tsr_error failure;
    for (unsigned tries = 1; join(txn, keep_all, &failure) != TSR_OK; tries++) {
        if (!store->provisional || failure.system_error != ENOENT || tries == MAX_REVIVALS)
            return tsr_pass(err, &failure);
        tsr_lock_release(&txn->lock);
        TSR_TRY(tsr_store_revive(store, err));
    }
    return tsr_files_open(&txn->files, &txn->lock, err);
}

tsr_status tsr_txn_start(tsr_store *store, tsr_progress progress, bool keep_all, tsr_txn **out, tsr_error *err) {
    *out = NULL;
    TSR_TRY(tsr_store_check_writable(store, err));
    tsr_txn *txn = calloc(1, sizeof *txn);
    if (!txn)
        return tsr_out_of_memory(err);
    txn->baseline.store = tsr_store_retain(store);
    txn->meter.progress = progress;
    txn->dedup = (tsr_dedup){.files = &txn->files, .meter = &txn->meter, .donors.baseline = &txn->baseline};
    tsr_status status = start(txn, keep_all, err);
    if (status == TSR_OK)
        *out = txn;
    else
        tsr_txn_close(txn);
    return status;
}

tsr_status tsr_txn_begin(tsr_store *store, const tsr_txn_options *options, tsr_txn **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(store, err);
    tsr_txn_options chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_txn_options, &chosen, options, err));
    return tsr_txn_start(store, chosen.progress, false, out, err);
}

tsr_status tsr_txn_take_turn(tsr_txn *txn, tsr_error *err) {
    tsr_file_writer *file = &txn->files.writer.file;
    if (file->size >= TSR_HUGE_PAGE) /* Others need not wait while a big payload reaches the disk. */
        TSR_TRY(tsr_file_writer_sync(file, err));
    TSR_TRY(tsr_meter_report(&txn->meter, err)); /* The last chance to cancel, unless there is a wait. */
    TSR_TRY(tsr_lock_publish(&txn->lock, &txn->meter.progress, err));
    txn->meter.progress = (tsr_progress){0};
    return TSR_OK;
}

void tsr_txn_unmap(tsr_txn *txn) {
    tsr_donors_close(&txn->dedup.donors);
    tsr_files_free(&txn->files);
    tsr_baseline_close_snapshot(&txn->baseline);
}

void tsr_txn_end(tsr_txn *txn) {
    bool inherited = tsr_lock_is_inherited(&txn->lock);
    if (!inherited)
        tsr_crew_dismiss(&txn->dedup.workers.crew);
    tsr_files_discard(&txn->files, inherited);
    tsr_lock_release(&txn->lock);
    txn->state = TSR_TXN_ENDED;
}

void tsr_txn_close(tsr_txn *txn) {
    if (!txn)
        return;
    tsr_txn_end(txn);
    tsr_drafts_free(&txn->drafts);
    tsr_dedup_free(&txn->dedup);
    tsr_files_free(&txn->files);
    tsr_baseline_free(&txn->baseline);
    free(txn);
}

tsr_baseline *tsr_txn_baseline(tsr_txn *txn) {
    return &txn->baseline;
}

tsr_drafts *tsr_txn_drafts(tsr_txn *txn) {
    return &txn->drafts;
}

tsr_files *tsr_txn_files(tsr_txn *txn) {
    return &txn->files;
}

tsr_dedup *tsr_txn_dedup(tsr_txn *txn) {
    return &txn->dedup;
}

tsr_meter *tsr_txn_meter(tsr_txn *txn) {
    return &txn->meter;
}

tsr_lock *tsr_txn_lock(tsr_txn *txn) {
    return &txn->lock;
}

tsr_put *tsr_txn_current_put(tsr_txn *txn) {
    return &txn->put;
}

void tsr_txn_enter(tsr_txn *txn, tsr_txn_state state) {
    txn->state = state;
}

tsr_status tsr_txn_require(const tsr_txn *txn, tsr_txn_state state, tsr_error *err) {
    static const char *const obstacles[] = {
        [TSR_TXN_OPEN] = "has no put in progress",
        [TSR_TXN_PUTTING] = "is in the middle of a put",
        [TSR_TXN_FAILED] = "failed earlier, and can only be closed",
        [TSR_TXN_ENDED] = "has ended, and can only be closed",
    };
    if (!txn)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the transaction is NULL");
    if (tsr_lock_is_inherited(&txn->lock))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the transaction belongs to the process that forked this one");
    return txn->state == state ? TSR_OK : TSR_FAIL(err, TSR_ERR_ARGUMENT, "the transaction %s", obstacles[txn->state]);
}

tsr_status tsr_txn_settle(tsr_txn *txn, tsr_status status) {
    if (status == TSR_ERR_IO || status == TSR_ERR_MEMORY || status == TSR_ERR_CANCELLED)
        txn->state = TSR_TXN_FAILED;
    return status;
}

tsr_status tsr_txn_draft(tsr_txn *txn, const char *collection, tsr_draft **out, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    TSR_TRY(tsr_check_collection(&collection, err));
    return tsr_drafts_get(&txn->drafts, collection, out, err);
}

tsr_status tsr_txn_add_base(tsr_txn *txn, const char *collection, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    TSR_TRY(tsr_check_collection(&collection, err));
    const tsr_listing *listing = tsr_head_find(&txn->baseline.head, collection);
    return listing ? tsr_donors_add(&txn->dedup.donors, listing, err)
                   : tsr_no_collection(txn->baseline.store, collection, err);
}
