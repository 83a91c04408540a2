/* Dropping collections, by name or by age. */
#include "base/findings.h"
#include "store/read/order.h"
#include "store/read/usage.h"
#include "store/upkeep/gc.h"
#include "store/upkeep/retention.h"
#include "store/write/txn.h"

enum { LONG_INDEX = 10000 }; /* Tensors. */

/* What the remaining collections make of a data file that a dropped one used. Of two states, the later wins. */
typedef enum {
    UNUSED, /* The sweep deletes it. */
    SHARED, /* It may now be partly dead, which only their indexes can tell. */
    DENSE,  /* A long collection seems to use most of it. Its manifest counts a shared extent once for each use and so
             * may be wrong, but that is left to gc: a save must not pay for reading a long index. */
} file_state;

/* Call it for the dropped collections first, which enter their files, and then for the others, which only raise those.
 */
static tsr_status note_files(const tsr_listing *listing, bool dropped, tsr_table *states, tsr_error *err) {
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    for (size_t i = 0; status == TSR_OK && i < manifest.file_count; i++) {
        const tsr_file_use *file = &manifest.files[i];
        file_state known = UNUSED, state = UNUSED;
        if (!dropped)
            state = manifest.tensors >= LONG_INDEX && !tsr_is_sparse(file->size, file->used) ? DENSE : SHARED;
        if (tsr_table_read(states, TSR_BYTES_OF(file->id), &known, sizeof known) ? state > known : dropped)
            status = tsr_table_set(states, TSR_BYTES_OF(file->id), TSR_BYTES_OF(state), err);
    }
    tsr_manifest_free(&manifest);
    return status;
}

/* Only the files that the dropped collections share with others can have become sparse. */
static tsr_status confine(tsr_collector *work, const tsr_head *head, tsr_error *err) {
    tsr_table states = {0};
    tsr_status status = TSR_OK;
    for (int dropped = 1; dropped >= 0; dropped--)
        for (size_t i = 0; status == TSR_OK && i < head->count; i++)
            if (tsr_table_get(&work->dropping, head->listings[i].name, NULL) == dropped)
                status = note_files(&head->listings[i], dropped, &states, err);
    for (size_t i = 0; status == TSR_OK && i < states.count; i++) {
        tsr_pair file = tsr_table_at(&states, i);
        file_state state;
        memcpy(&state, file.value.data, sizeof state);
        if (state == SHARED)
            status = tsr_table_set(&work->files, file.key, TSR_NO_BYTES, err);
    }
    tsr_table_clear(&states);
    work->confined = true;
    return status;
}

/* `head` is from before the drops, which stand whatever happens here. */
static void report_and_collect(tsr_collector *work, const tsr_head *head) {
    work->result.dropped = work->dropping.count;
    for (size_t i = 0; i < work->dropping.count; i++) {
        const char *name = (const char *)tsr_table_at(&work->dropping, i).key.data;
        tsr_notify(&work->observer, (tsr_finding){.kind = TSR_FINDING_DROPPED, .collection = name},
                   "%s collection '%s'", work->options.dry_run ? "would drop" : "dropped", name);
    }
    tsr_error failure;
    if ((!work->options.thorough && confine(work, head, &failure) != TSR_OK) ||
        tsr_collect(work, 0, &failure) != TSR_OK)
        tsr_notify(&work->observer, (tsr_finding){.kind = TSR_FINDING_SKIPPED}, "not all space is given back: %s",
                   failure.message);
}

/* The commit must conflict if any of `unchanged` changes meanwhile: it could leave too few, or drop a fresh save. */
static tsr_status stage_drops(const tsr_collector *work, tsr_txn *txn, tsr_matches unchanged, tsr_error *err) {
    tsr_draft *draft;
    for (size_t i = 0; i < unchanged.count; i++) {
        tsr_name name = tsr_name_of(unchanged.items[i].listing->name);
        TSR_TRY(tsr_txn_expect(txn, name.text, unchanged.items[i].listing->generation, err));
    }
    for (size_t i = 0; i < work->dropping.count; i++) {
        TSR_TRY(tsr_txn_draft(txn, (const char *)tsr_table_at(&work->dropping, i).key.data, &draft, err));
        tsr_draft_drop(draft);
    }
    return TSR_OK;
}

static tsr_status commit_drops(tsr_collector *work, const tsr_head *head, tsr_matches unchanged, tsr_error *err) {
    if (work->options.dry_run || work->dropping.count == 0)
        return TSR_OK;
    tsr_txn *txn;
    TSR_TRY(tsr_txn_start(work->store, work->observer.progress, false, &txn, err));
    tsr_status status = stage_drops(work, txn, unchanged, err);
    if (status == TSR_OK && tsr_txn_head(txn)->store_id != head->store_id)
        status = TSR_FAIL(err, TSR_ERR_CONFLICT, "%s was replaced by another store", work->store->path);
    if (status == TSR_OK)
        status = tsr_txn_commit(txn, NULL, err);
    tsr_txn_close(txn);
    return status;
}

tsr_status tsr_store_drop(tsr_store *store, const char *collection, const tsr_gc_options *options,
                          tsr_gc_result *result, tsr_error *err) {
    tsr_collector work;
    tsr_head head;
    TSR_TRY(tsr_check_collection(&collection, err));
    TSR_TRY(tsr_collector_start(&work, store, options, result, err));
    tsr_status status = tsr_head_read(store->path, &head, err);
    if (status == TSR_OK)
        status = tsr_head_find(&head, collection)
                     ? tsr_table_set(&work.dropping, tsr_string_bytes(collection), TSR_NO_BYTES, err)
                     : tsr_no_collection(store, collection, err);
    if (status == TSR_OK)
        status = commit_drops(&work, &head, (tsr_matches){0}, err);
    if (status == TSR_OK)
        report_and_collect(&work, &head);
    tsr_head_free(&head);
    return tsr_collector_finish(&work, status, result);
}

static tsr_status prune_at(tsr_collector *work, const tsr_head *head, const char *pattern, uint64_t keep_last,
                           tsr_error *err) {
    tsr_matches matches;
    tsr_table_clear(&work->dropping);
    tsr_status status = tsr_match_collections(head, pattern, work->options.order, &matches, err);
    if (status == TSR_OK)
        status = tsr_choose_drops(work, head, matches, keep_last, err);
    if (status == TSR_OK)
        status = commit_drops(work, head, matches, err);
    if (status == TSR_OK)
        report_and_collect(work, head);
    free(matches.items);
    return status;
}

tsr_status tsr_store_prune(tsr_store *store, const char *pattern, uint64_t keep_last, const tsr_gc_options *options,
                           tsr_gc_result *result, tsr_error *err) {
    TSR_NEED(pattern, err);
    tsr_collector work;
    TSR_TRY(tsr_collector_start(&work, store, options, result, err));
    tsr_status status = TSR_ERR_CONFLICT;
    while (status == TSR_ERR_CONFLICT) {
        tsr_head head;
        if ((status = tsr_head_read(store->path, &head, err)) == TSR_OK)
            status = prune_at(&work, &head, pattern, keep_last, err);
        tsr_head_free(&head);
    }
    return tsr_collector_finish(&work, status, result);
}
