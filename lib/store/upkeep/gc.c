#include "store/upkeep/gc.h"

#include "base/findings.h"
#include "store/read/usage.h"
#include "store/upkeep/transfer_folders.h"
#include "store/write/compact.h"
#include "store/write/sweep.h"

enum { PATIENCE_MS = 5000 };

tsr_status tsr_collector_start(tsr_collector *work, tsr_store *store, const tsr_gc_options *options,
                               const tsr_gc_result *result, tsr_error *err) {
    *work = (tsr_collector){.store = store};
    TSR_NEED(store, err);
    TSR_TRY(tsr_store_check_writable(store, err));
    TSR_TRY(TSR_CHECK_SIZED(tsr_gc_result, result, err));
    TSR_TRY(TSR_READ_SIZED(tsr_gc_options, &work->options, options, err));
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &work->observer, work->options.observer, err));
    uint64_t files;
    return tsr_measure_directory(store, &files, &work->size_before, err);
}

tsr_status tsr_collector_finish(tsr_collector *work, tsr_status status, tsr_gc_result *result) {
    uint64_t files, size_after;
    if (status == TSR_OK && !work->options.dry_run &&
        tsr_measure_directory(work->store, &files, &size_after, NULL) == TSR_OK)
        work->result.freed_bytes = work->size_before - tsr_min(size_after, work->size_before);
    tsr_write_sized(result, &work->result, sizeof work->result);
    tsr_table_clear(&work->dropping);
    tsr_table_clear(&work->files);
    return status;
}

static tsr_status evacuate_collection(tsr_txn *txn, const tsr_listing *listing, const tsr_table *sparse_files,
                                      tsr_error *err) {
    tsr_name name = tsr_name_of(listing->name);
    tsr_snapshot *snap = NULL;
    bool affected = false;
    TSR_TRY(tsr_uses_any(listing, sparse_files, &affected, err));
    if (affected)
        TSR_TRY(tsr_baseline_open(tsr_txn_baseline(txn), name.text, &snap, err));
    if (!snap)
        return TSR_OK;
    for (size_t i = 0; i < snap->manifest.file_count; i++) {
        tsr_data_file *file = snap->files[i]->file;
        if (tsr_table_get(sparse_files, TSR_BYTES_OF(file->id), NULL))
            TSR_TRY(tsr_files_use(tsr_txn_files(txn), file->id, file->expected_size, file, err));
    }
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, name.text, &draft, err));
    draft->keeps_generation = draft->flatten = true;
    draft->only_over = snap->manifest.layers[0].id;
    return tsr_relocate(txn, draft, tsr_whole_stack(snap), snap->manifest.meta, sparse_files, err);
}

static tsr_status measure_deferred(tsr_collector *work, tsr_error *err) {
    tsr_head head;
    TSR_TRY(tsr_head_read(work->store->path, &head, err));
    /* If this fails, another writer has just swept. */
    tsr_measure_debris(work->store, &head, NULL, &work->result.deferred_bytes, NULL);
    tsr_head_free(&head);
    return TSR_OK;
}

/* Moves the live bytes out of some files, in one commit. */
static tsr_status evacuate(tsr_collector *work, tsr_txn *txn, const tsr_table *sparse_files, tsr_error *err) {
    for (size_t i = tsr_txn_head(txn)->count; i-- > 0;)
        TSR_TRY(evacuate_collection(txn, &tsr_txn_head(txn)->listings[i], sparse_files, err));
    TSR_TRY(tsr_txn_commit(txn, NULL, err));
    work->result.moved_bytes += tsr_txn_meter(txn)->bytes;
    return TSR_OK;
}

static tsr_status evacuate_one(tsr_collector *work, tsr_pair file, tsr_error *err) {
    tsr_txn *txn;
    tsr_table one = {0};
    TSR_TRY(tsr_txn_start(work->store, work->observer.progress, true, &txn, err));
    tsr_lock_spend_reserve(tsr_txn_lock(txn));
    tsr_status status = tsr_table_set(&one, file.key, file.value, err);
    if (status == TSR_OK)
        status = evacuate(work, txn, &one, err);
    tsr_txn_close(txn);
    tsr_table_clear(&one);
    return status;
}

static int least_live_first(const void *left, const void *right) {
    uint64_t a = tsr_load_word(((const tsr_pair *)left)->value.data),
             b = tsr_load_word(((const tsr_pair *)right)->value.data);
    return (a > b) - (a < b);
}

/* On a full disk: the dead files go first, and then each file that is emptied makes room for the next. */
static tsr_status evacuate_stepwise(tsr_collector *work, const tsr_table *sparse_files, tsr_error *err) {
    tsr_pair *files;
    TSR_TRY(tsr_sweep_now(work->store, 0, &work->observer.progress, err));
    TSR_TRY(tsr_table_sorted(sparse_files, &files, err));
    qsort(files, sparse_files->count, sizeof *files, least_live_first);
    tsr_error failure;
    tsr_status status = TSR_OK;
    for (size_t i = 0; status == TSR_OK && i < sparse_files->count; i++)
        status = evacuate_one(work, files[i], &failure);
    free(files);
    if (status == TSR_OK || !tsr_is_disk_full(&failure))
        return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
    tsr_notify(&work->observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED},
               "not all space is given back, since there is no room to move the live tensors of partly dead files: %s",
               failure.message);
    return TSR_OK;
}

static tsr_usage_query query_of(const tsr_collector *work) {
    return (tsr_usage_query){.ignored = work->options.dry_run ? &work->dropping : NULL,
                             .files = work->confined ? &work->files : NULL,
                             .thorough = work->options.thorough,
                             .progress = &work->observer.progress};
}

static tsr_status compact_store(tsr_collector *work, tsr_error *err) {
    tsr_txn *txn;
    TSR_TRY(tsr_txn_start(work->store, work->observer.progress, true, &txn, err));
    tsr_usage usage;
    tsr_error failure;
    tsr_status status = tsr_measure_usage(work->store, tsr_txn_head(txn), query_of(work), &usage, &failure);
    if (status == TSR_OK && usage.sparse_files.count > 0)
        status = evacuate(work, txn, &usage.sparse_files, &failure);
    tsr_txn_close(txn);
    if (status != TSR_OK)
        status =
            tsr_is_disk_full(&failure) ? evacuate_stepwise(work, &usage.sparse_files, err) : tsr_pass(err, &failure);
    tsr_usage_free(&usage);
    return status;
}

static tsr_status estimate_at(tsr_collector *work, const tsr_head *head, tsr_error *err) {
    if (!tsr_store_frees_space(work->store))
        return tsr_measure_debris(work->store, head, &work->dropping, &work->result.deferred_bytes, err);
    tsr_usage usage;
    tsr_status status = tsr_measure_usage(work->store, head, query_of(work), &usage, err);
    if (status == TSR_OK)
        status = tsr_measure_debris(work->store, head, &work->dropping, &work->result.freed_bytes, err);
    work->result.freed_bytes += usage.dead_in_sparse;
    work->result.moved_bytes = usage.live_in_sparse;
    tsr_usage_free(&usage);
    return status;
}

/* Takes no lock, so it starts over if a writer deletes a file meanwhile. */
static tsr_status estimate(tsr_collector *work, tsr_error *err) {
    for (;;) {
        tsr_head head;
        TSR_TRY(tsr_head_read(work->store->path, &head, err));
        tsr_status status = estimate_at(work, &head, err);
        bool overtaken = status == TSR_ERR_CORRUPT && tsr_head_has_moved(work->store->path, &head);
        tsr_head_free(&head);
        if (!overtaken)
            return status;
    }
}

tsr_status tsr_collect(tsr_collector *work, int64_t patience_ms, tsr_error *err) {
    if (work->options.dry_run)
        return estimate(work, err);
    if (tsr_store_frees_space(work->store)) { /* Or else moving bytes would only grow the store. */
        if (!work->confined || work->files.count > 0)
            TSR_TRY(compact_store(work, err));
        TSR_TRY(tsr_sweep_now(work->store, patience_ms, &work->observer.progress, err));
        tsr_tidy_transfer_folders(work->store, work->options.thorough);
    }
    return measure_deferred(work, err);
}

tsr_status tsr_store_gc(tsr_store *store, const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err) {
    tsr_collector work;
    TSR_TRY(tsr_collector_start(&work, store, options, result, err));
    return tsr_collector_finish(&work, tsr_collect(&work, PATIENCE_MS, err), result);
}
