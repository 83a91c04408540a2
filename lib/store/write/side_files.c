/* Carrying side files over from one collection to another, or to its own next contents. */
#include "store/read/stored_view.h"
#include "store/write/txn.h"

/* Within a store a copy would share the bytes unread, and a new checkpoint must not lean on damaged ones. */
static tsr_status copy_verified(tsr_txn *txn, const char *collection, tsr_view *file, tsr_error *err) {
    tsr_view *verified;
    TSR_TRY(tsr_view_slice(file, NULL, 0, &verified, err));
    tsr_view_release(verified);
    return txn ? tsr_txn_copy_file(txn, collection, tsr_view_name(file), file, err) : TSR_OK;
}

/* Only verifies them if `txn` is NULL. */
static tsr_status copy_all(tsr_txn *txn, const char *collection, tsr_snapshot *source, tsr_error *err) {
    tsr_iter *iter;
    tsr_view *file;
    tsr_status status = tsr_iter_open_files(source, NULL, &iter, err);
    while (status == TSR_OK && (status = tsr_iter_next(iter, &file, err)) == TSR_OK && file) {
        status = copy_verified(txn, collection, file, err);
        tsr_view_release(file);
    }
    tsr_iter_close(iter);
    return status;
}

tsr_status tsr_txn_copy_files(tsr_txn *txn, const char *collection, tsr_snapshot *source, tsr_error *err) {
    TSR_NEED(txn && source, err);
    TSR_TRY(copy_all(NULL, collection, source, err));
    tsr_status status = copy_all(txn, collection, source, err);
    if (status != TSR_OK && status != TSR_ERR_ARGUMENT)
        tsr_txn_enter(txn, TSR_TXN_FAILED); /* Half a copy must never be committed. */
    return status;
}

tsr_status tsr_txn_keep_files(tsr_txn *txn, const char *collection, const char *from, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    TSR_TRY(tsr_check_collection(&from, err));
    tsr_baseline *baseline = tsr_txn_baseline(txn);
    const tsr_listing *listing = tsr_baseline_find(baseline, from);
    if (!listing)
        return TSR_OK;
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    tsr_side_file_count count = manifest.side_files;
    tsr_manifest_free(&manifest);
    if (status != TSR_OK || (count.known && count.files == 0))
        return status;

    tsr_snapshot *source;
    tsr_error failure;
    status = tsr_baseline_open(baseline, from, &source, &failure);
    /* A collection that release 0.1 wrote, and whose index is too damaged to tell, may be saved over as ever. */
    if (!count.known && (status == TSR_ERR_CORRUPT || (source && !source->manifest.side_files.known)))
        return TSR_OK;
    if (!source)
        return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
    status = tsr_txn_copy_files(txn, collection, tsr_snapshot_retain(source), err);
    tsr_snapshot_close(source);
    return status;
}
