/* Publishing a transaction. Indexes are built under the lock, since they depend on the state that they land on. */
#include "store/write/compact.h"
#include "store/write/sweep.h"

typedef struct {
    tsr_txn *txn;
    tsr_plans plans;    /* For the collections that are written. */
    tsr_table replaced; /* The names of those, and of the dropped ones. */
    tsr_head next;
} commit;

static tsr_status check_expectation(const tsr_draft *draft, const tsr_listing *record, tsr_error *err) {
    uint64_t found = record ? record->generation : 0;
    if (!draft->expects || draft->expected_generation == found)
        return TSR_OK;
    if (!record)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' does not exist, expected generation %" PRIu64,
                        draft->name.text, draft->expected_generation);
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' is at generation %" PRIu64 ", expected %" PRIu64,
                    draft->name.text, found, draft->expected_generation);
}

static tsr_status still_applies(const tsr_draft *draft, const tsr_listing *record, bool *applies, tsr_error *err) {
    bool has_changes =
        draft->creates || draft->dropped || draft->replaces_meta || draft->tensors.count > 0 || draft->meta.count > 0;
    *applies = has_changes && (record || (draft->creates && !draft->only_over));
    if (!*applies || !draft->only_over)
        return TSR_OK;
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(record->encoded, &manifest, err);
    *applies = manifest.layers[0].id == draft->only_over;
    tsr_manifest_free(&manifest);
    return status;
}

static tsr_status choose_plans(commit *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    if (!(work->plans.items = calloc(txn->draft_count + 1, sizeof *work->plans.items)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < txn->draft_count; i++) {
        tsr_draft *draft = txn->drafts[i];
        const tsr_listing *record = tsr_head_find(&txn->head, draft->name.text);
        bool applies = false;
        TSR_TRY(check_expectation(draft, record, err));
        TSR_TRY(still_applies(draft, record, &applies, err));
        if (applies)
            TSR_TRY(tsr_table_set(&work->replaced, tsr_string_bytes(draft->name.text), TSR_NO_BYTES, err));
        if (applies && !draft->dropped)
            work->plans.items[work->plans.count++] = (tsr_plan){.draft = draft, .record = record};
    }
    return TSR_OK;
}

/* Compacted bytes get a file of their own: they have outlived their neighbours once, and will likely do so again. */
static tsr_status write_files(commit *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_plan *end = work->plans.items + work->plans.count;
    for (tsr_plan *plan = work->plans.items; plan < end; plan++)
        TSR_TRY(tsr_plan_meta(txn, plan, err));
    TSR_TRY(tsr_txn_seal_file(txn, err));
    tsr_table_clear(&txn->moved);
    for (tsr_plan *plan = work->plans.items; plan < end; plan++)
        TSR_TRY(tsr_plan_tally(txn, plan, err));
    for (tsr_plan *plan = work->plans.items; plan < end; plan++)
        TSR_TRY(tsr_plan_compact(txn, plan, work->plans, err));
    TSR_TRY(tsr_txn_seal_file(txn, err));
    for (tsr_plan *plan = work->plans.items; plan < end; plan++) {
        if (plan->outdated)
            TSR_TRY(tsr_plan_tally(txn, plan, err));
        TSR_TRY(tsr_plan_build(txn, plan, txn->head.generation + 1, err));
    }
    return TSR_OK;
}

static tsr_status publish(commit *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_head *next = &work->next;
    *next =
        (tsr_head){.store_id = txn->head.store_id, .generation = txn->head.generation + 1, .fields = txn->head.fields};
    if (!(next->records = malloc((txn->head.count + work->plans.count + 1) * sizeof *next->records)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < txn->head.count; i++)
        if (!tsr_table_get(&work->replaced, txn->head.records[i].name, NULL))
            next->records[next->count++] = txn->head.records[i];
    for (size_t i = 0; i < work->plans.count; i++)
        tsr_listing_of(tsr_encoded(&work->plans.items[i].result), &next->records[next->count++]);

    TSR_TRY(tsr_report(&txn->progress, txn->bytes_taken, 0, err)); /* The last chance to cancel. */
    tsr_status status = tsr_head_publish(txn->store->path, next, err);
    if (status == TSR_OK || status == TSR_ERR_OUTCOME_UNKNOWN)
        tsr_table_clear(&txn->created);
    return status;
}

static tsr_status take_turn(tsr_txn *txn, tsr_error *err) {
    if (txn->writer.spool.size >= TSR_HUGE_PAGE) /* Others need not wait while a big payload reaches the disk. */
        TSR_TRY(tsr_spool_sync(&txn->writer.spool, err));
    TSR_TRY(tsr_lock_publish(&txn->lock, &txn->progress, err));
    uint64_t store_id = txn->head.store_id;
    tsr_head_free(&txn->head);
    TSR_TRY(tsr_head_read(txn->store->path, &txn->head, err));
    if (txn->head.store_id != store_id)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s was replaced by another store", txn->store->path);
    return tsr_head_check_writable(&txn->head, txn->store->path, err);
}

static tsr_status run(commit *work, uint64_t *generation, tsr_error *err) {
    tsr_txn *txn = work->txn;
    TSR_TRY(take_turn(txn, err));
    TSR_TRY(choose_plans(work, err));
    *generation = txn->head.generation;
    if (work->replaced.count == 0)
        return TSR_OK;
    TSR_TRY(write_files(work, err));
    TSR_TRY(publish(work, err));
    *generation = work->next.generation;
    if (tsr_lock_try_alone(&txn->lock))
        tsr_sweep(txn->store, &work->next, NULL); /* The commit stands even if this fails. */
    return TSR_OK;
}

tsr_status tsr_txn_commit(tsr_txn *txn, uint64_t *generation, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    commit work = {.txn = txn};
    uint64_t reached = 0;
    tsr_status status = run(&work, &reached, err);
    tsr_txn_end(txn);
    for (size_t i = 0; i < work.plans.count; i++)
        tsr_plan_free(&work.plans.items[i]);
    free(work.plans.items);
    tsr_table_clear(&work.replaced);
    tsr_head_free(&work.next);
    if (generation)
        *generation = status == TSR_OK ? reached : 0;
    return status;
}
