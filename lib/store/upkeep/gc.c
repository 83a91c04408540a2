/* Giving space back: gc, and dropping and pruning collections. */
#include <fnmatch.h>

#include "os/file_system.h"
#include "store/read/findings.h"
#include "store/read/usage.h"
#include "store/write/compact.h"
#include "store/write/sweep.h"

enum { PATIENCE_MS = 5000 };

typedef struct {
    tsr_store *store;
    tsr_gc_options options;
    tsr_observer observer;
    tsr_table dropping; /* The names of the collections to drop. */
    uint64_t size_before;
    tsr_gc_result result;
} collector;

static tsr_status start(collector *work, tsr_store *store, const tsr_gc_options *options, const tsr_gc_result *result,
                        tsr_error *err) {
    *work = (collector){.store = store};
    TSR_NEED(store, err);
    TSR_TRY(TSR_CHECK_SIZED(tsr_gc_result, result, err));
    TSR_TRY(TSR_READ_SIZED(tsr_gc_options, &work->options, options, err));
    TSR_TRY(TSR_READ_SIZED(tsr_observer, &work->observer, work->options.observer, err));
    uint64_t files;
    return tsr_measure_directory(store, &files, &work->size_before, err);
}

static tsr_status finish(collector *work, tsr_status status, tsr_gc_result *result) {
    uint64_t files, size_after;
    if (status == TSR_OK && !work->options.dry_run &&
        tsr_measure_directory(work->store, &files, &size_after, NULL) == TSR_OK)
        work->result.freed_bytes = work->size_before - tsr_min(size_after, work->size_before);
    tsr_write_sized(result, &work->result, sizeof work->result);
    tsr_table_clear(&work->dropping);
    return status;
}

static tsr_status begin(collector *work, tsr_txn **out, tsr_error *err) {
    return tsr_txn_begin(work->store, &TSR_SIZED(tsr_txn_options, .progress = work->observer.progress), out, err);
}

static tsr_status evacuate_collection(tsr_txn *txn, const tsr_listing *listing, const tsr_table *sparse_files,
                                      tsr_error *err) {
    tsr_name name = tsr_name_of(listing->name);
    tsr_snapshot *snap;
    TSR_TRY(tsr_baseline_open(tsr_txn_baseline(txn), name.text, &snap, err));
    bool affected = false;
    for (size_t i = 0; snap && i < snap->manifest.file_count; i++) {
        tsr_data_file *file = snap->files[i].file;
        if (tsr_table_get(sparse_files, TSR_BYTES_OF(file->id), NULL)) {
            affected = true;
            TSR_TRY(tsr_files_use(tsr_txn_files(txn), file->id, file->expected_size, file, err));
        }
    }
    if (!affected)
        return TSR_OK;
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, name.text, &draft, err));
    draft->keeps_generation = draft->flatten = true;
    draft->only_over = snap->manifest.layers[0].id;
    return tsr_relocate(txn, draft, tsr_whole_stack(snap), snap->manifest.meta, sparse_files, err);
}

static tsr_status evacuate(collector *work, tsr_txn *txn, const tsr_table *sparse_files, tsr_error *err) {
    for (size_t i = tsr_txn_head(txn)->count; i-- > 0;)
        TSR_TRY(evacuate_collection(txn, &tsr_txn_head(txn)->listings[i], sparse_files, err));
    work->result.moved_bytes = tsr_txn_meter(txn)->bytes;
    return tsr_txn_commit(txn, NULL, err);
}

/* Sets `checked` once HEAD and every index are known to be sound. */
static tsr_status compact_store(collector *work, bool *checked, tsr_error *err) {
    tsr_txn *txn;
    TSR_TRY(begin(work, &txn, err));
    tsr_usage usage;
    tsr_usage_query query = {.thorough = work->options.thorough, .progress = &work->observer.progress};
    tsr_status status = tsr_measure_usage(work->store, tsr_txn_head(txn), query, &usage, err);
    *checked = status == TSR_OK;
    if (status == TSR_OK && usage.sparse_files.count > 0)
        status = evacuate(work, txn, &usage.sparse_files, err);
    tsr_usage_free(&usage);
    tsr_txn_close(txn);
    return status;
}

static tsr_status measure_deferred(collector *work, tsr_error *err) {
    tsr_head head;
    TSR_TRY(tsr_head_read(work->store->path, &head, err));
    /* If this fails, another writer has just swept. */
    tsr_measure_debris(work->store, &head, NULL, &work->result.deferred_bytes, NULL);
    tsr_head_free(&head);
    return TSR_OK;
}

static tsr_status collect(collector *work, int64_t patience_ms, tsr_error *err) {
    const tsr_progress *progress = &work->observer.progress;
    if (!work->store->collect_on_network && tsr_is_on_network(work->store->path))
        return measure_deferred(work, err); /* Moving bytes out of files that must stay would only grow the store. */
    bool checked = false;
    tsr_status status = compact_store(work, &checked, err);
    if (status != TSR_OK) {
        if (checked && status == TSR_ERR_IO) /* On a full disk, this may make room for the next try. */
            tsr_sweep_when_alone(work->store, 0, NULL, NULL);
        return status;
    }
    TSR_TRY(tsr_sweep_when_alone(work->store, patience_ms, progress, err));
    return measure_deferred(work, err);
}

static tsr_status estimate(collector *work, const tsr_head *head, tsr_error *err) {
    tsr_usage usage;
    tsr_usage_query query = {&work->dropping, work->options.thorough, &work->observer.progress};
    tsr_status status = tsr_measure_usage(work->store, head, query, &usage, err);
    if (status == TSR_OK)
        status = tsr_measure_debris(work->store, head, &work->dropping, &work->result.freed_bytes, err);
    work->result.freed_bytes += usage.dead_in_sparse;
    work->result.moved_bytes = usage.live_in_sparse;
    tsr_usage_free(&usage);
    return status;
}

tsr_status tsr_store_gc(tsr_store *store, const tsr_gc_options *options, tsr_gc_result *result, tsr_error *err) {
    collector work;
    TSR_TRY(start(&work, store, options, result, err));
    if (!work.options.dry_run)
        return finish(&work, collect(&work, PATIENCE_MS, err), result);
    tsr_txn *txn; /* Only to keep the files in place. */
    tsr_status status = begin(&work, &txn, err);
    if (status == TSR_OK)
        status = estimate(&work, tsr_txn_head(txn), err);
    tsr_txn_close(txn);
    return finish(&work, status, result);
}

static tsr_status stage_drop(collector *work, tsr_txn *txn, const char *collection, tsr_error *err) {
    TSR_TRY(tsr_txn_drop(txn, collection, err));
    return tsr_table_set(&work->dropping, tsr_string_bytes(collection), TSR_NO_BYTES, err);
}

static void report_drops(collector *work) {
    work->result.dropped = work->dropping.count;
    for (size_t i = 0; i < work->dropping.count; i++) {
        const char *name = (const char *)tsr_table_at(&work->dropping, i).key.data;
        tsr_notify(&work->observer, (tsr_finding){.kind = TSR_FINDING_DROPPED, .collection = name},
                   "%s collection '%s'", work->options.dry_run ? "would drop" : "dropped", name);
    }
}

static tsr_status commit_drops(collector *work, tsr_txn *txn, tsr_error *err) {
    if (!work->options.dry_run)
        TSR_TRY(tsr_txn_commit(txn, NULL, err));
    report_drops(work);
    tsr_error failure;
    if ((work->options.dry_run ? estimate(work, tsr_txn_head(txn), &failure) : collect(work, 0, &failure)) != TSR_OK)
        tsr_notify(&work->observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED}, "not all space is given back: %s",
                   failure.message);
    return TSR_OK;
}

tsr_status tsr_store_drop(tsr_store *store, const char *collection, const tsr_gc_options *options,
                          tsr_gc_result *result, tsr_error *err) {
    collector work;
    tsr_txn *txn;
    TSR_TRY(tsr_check_collection(&collection, err));
    TSR_TRY(start(&work, store, options, result, err));
    TSR_TRY(begin(&work, &txn, err));
    tsr_status status = stage_drop(&work, txn, collection, err);
    if (status == TSR_OK)
        status = commit_drops(&work, txn, err);
    tsr_txn_close(txn);
    return finish(&work, status, result);
}

/* Reads only the mark that a repair leaves: verifying what is kept would cost every save a pass over the whole model.
 */
static tsr_status is_incomplete(tsr_txn *txn, const tsr_listing *listing, bool *incomplete, tsr_error *err) {
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    bool has_meta = manifest.meta.size > 0;
    tsr_manifest_free(&manifest);
    *incomplete = false;
    if (status != TSR_OK || !has_meta)
        return status;
    tsr_name name = tsr_name_of(listing->name);
    tsr_snapshot *snap;
    tsr_meta meta;
    tsr_error failure;
    status = tsr_baseline_open(tsr_txn_baseline(txn), name.text, &snap, &failure);
    if (status == TSR_OK)
        status = tsr_snapshot_meta(snap, &meta, &failure);
    *incomplete = status == TSR_OK && tsr_meta_get(&meta, TSR_LOST_KEY, NULL);
    return status == TSR_ERR_IO || status == TSR_ERR_MEMORY ? tsr_pass(err, &failure) : TSR_OK;
}

/* A repair that loses something makes an old checkpoint the newest, which must not push out the whole ones. */
static tsr_status find_oldest_kept(tsr_txn *txn, const char *pattern, uint64_t keep_last, size_t *position,
                                   tsr_error *err) {
    for (*position = tsr_txn_head(txn)->count; *position > 0 && keep_last > 0;) {
        const tsr_listing *listing = &tsr_txn_head(txn)->listings[--*position];
        tsr_name name = tsr_name_of(listing->name);
        if (fnmatch(pattern, name.text, 0) != 0)
            continue;
        bool incomplete;
        TSR_TRY(is_incomplete(txn, listing, &incomplete, err));
        keep_last -= !incomplete;
    }
    return TSR_OK;
}

/* The commit must conflict if any match changes meanwhile: it could leave too few, or drop a fresh save. */
static tsr_status stage_oldest(collector *work, tsr_txn *txn, const char *pattern, uint64_t keep_last, tsr_error *err) {
    size_t oldest_kept;
    TSR_TRY(find_oldest_kept(txn, pattern, keep_last, &oldest_kept, err));
    for (size_t i = 0; i < tsr_txn_head(txn)->count; i++) {
        tsr_name name = tsr_name_of(tsr_txn_head(txn)->listings[i].name);
        if (fnmatch(pattern, name.text, 0) != 0)
            continue;
        TSR_TRY(tsr_txn_expect(txn, name.text, tsr_txn_head(txn)->listings[i].generation, err));
        if (i < oldest_kept)
            TSR_TRY(stage_drop(work, txn, name.text, err));
    }
    return TSR_OK;
}

tsr_status tsr_store_prune(tsr_store *store, const char *pattern, uint64_t keep_last, const tsr_gc_options *options,
                           tsr_gc_result *result, tsr_error *err) {
    TSR_NEED(pattern, err);
    collector work;
    TSR_TRY(start(&work, store, options, result, err));
    tsr_status status = TSR_ERR_CONFLICT;
    while (status == TSR_ERR_CONFLICT) {
        tsr_txn *txn;
        tsr_table_clear(&work.dropping);
        status = begin(&work, &txn, err);
        if (status == TSR_OK)
            status = stage_oldest(&work, txn, pattern, keep_last, err);
        if (status == TSR_OK)
            status = commit_drops(&work, txn, err);
        tsr_txn_close(txn);
    }
    return finish(&work, status, result);
}
