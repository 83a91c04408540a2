/* Publishing a transaction. Indexes are built under the lock, since they depend on the state that they land on. */
#include "store/write/compact.h"
#include "store/write/sweep.h"

typedef struct {
    tsr_txn *txn;
    const tsr_store *store;
    const tsr_head *head; /* What the commit lands on. */
    tsr_plans plans;      /* For the collections that are written. */
    tsr_table replaced;   /* The names of those, and of the dropped ones. */
    tsr_head next;
} commit;

static tsr_status check_expectation(const tsr_draft *draft, const tsr_listing *listing, tsr_error *err) {
    uint64_t found = listing ? listing->generation : 0;
    if (!draft->expects || draft->expected_generation == found)
        return TSR_OK;
    if (!listing)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' does not exist, expected generation %" PRIu64,
                        draft->name.text, draft->expected_generation);
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "collection '%s' is at generation %" PRIu64 ", expected %" PRIu64,
                    draft->name.text, found, draft->expected_generation);
}

static tsr_status still_applies(const tsr_draft *draft, const tsr_listing *listing, bool *applies, tsr_error *err) {
    bool has_changes =
        draft->creates || draft->dropped || draft->replaces_meta || draft->tensors.count > 0 || draft->meta.count > 0;
    *applies = has_changes && (listing || (draft->creates && !draft->only_over));
    if (!*applies || !draft->only_over)
        return TSR_OK;
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    *applies = manifest.layers[0].id == draft->only_over;
    tsr_manifest_free(&manifest);
    return status;
}

static tsr_status choose_plans(commit *work, tsr_error *err) {
    const tsr_drafts *drafts = tsr_txn_drafts(work->txn);
    if (!(work->plans.items = calloc(drafts->count + 1, sizeof *work->plans.items)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < drafts->count; i++) {
        tsr_draft *draft = drafts->items[i];
        const tsr_listing *listing = tsr_head_find(work->head, draft->name.text);
        bool applies = false;
        TSR_TRY(check_expectation(draft, listing, err));
        TSR_TRY(still_applies(draft, listing, &applies, err));
        if (applies)
            TSR_TRY(tsr_table_set(&work->replaced, tsr_string_bytes(draft->name.text), TSR_NO_BYTES, err));
        if (applies && !draft->dropped)
            work->plans.items[work->plans.count++] = (tsr_plan){.draft = draft, .listing = listing};
    }
    return TSR_OK;
}

/* Compacted bytes go in a second file. They change less often than the new ones, and would soon have to move again. */
static tsr_status write_files(commit *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_plan *end = work->plans.items + work->plans.count;
    for (tsr_plan *plan = work->plans.items; plan < end; plan++)
        TSR_TRY(tsr_plan_meta(txn, plan, err));
    TSR_TRY(tsr_files_seal(tsr_txn_files(txn), err));
    tsr_table_clear(&tsr_txn_dedup(txn)->copied);
    for (tsr_plan *plan = work->plans.items; plan < end; plan++)
        TSR_TRY(tsr_plan_tally(txn, plan, err));
    for (tsr_plan *plan = work->plans.items; plan < end; plan++)
        TSR_TRY(tsr_plan_compact(txn, plan, work->plans, err));
    TSR_TRY(tsr_files_seal(tsr_txn_files(txn), err));
    for (tsr_plan *plan = work->plans.items; plan < end; plan++) {
        if (plan->outdated)
            TSR_TRY(tsr_plan_tally(txn, plan, err));
        TSR_TRY(tsr_plan_build(txn, plan, work->head->generation + 1, err));
    }
    return TSR_OK;
}

static tsr_status publish(commit *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_head *next = &work->next;
    *next = (tsr_head){
        .store_id = work->head->store_id, .generation = work->head->generation + 1, .fields = work->head->fields};
    if (!(next->listings = malloc((work->head->count + work->plans.count + 1) * sizeof *next->listings)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < work->head->count; i++)
        if (!tsr_table_get(&work->replaced, work->head->listings[i].name, NULL))
            next->listings[next->count++] = work->head->listings[i];
    for (size_t i = 0; i < work->plans.count; i++)
        tsr_listing_of(tsr_encoded(&work->plans.items[i].result), &next->listings[next->count++]);

    TSR_TRY(tsr_meter_report(tsr_txn_meter(txn), err)); /* The last chance to cancel. */
    tsr_status status = tsr_head_publish(work->store->path, next, err);
    if (status == TSR_OK || status == TSR_ERR_OUTCOME_UNKNOWN)
        tsr_files_hand_over(tsr_txn_files(txn));
    return status;
}

static tsr_status take_turn(tsr_txn *txn, tsr_error *err) {
    tsr_file_writer *file = &tsr_txn_files(txn)->writer.file;
    if (file->size >= TSR_HUGE_PAGE) /* Others need not wait while a big payload reaches the disk. */
        TSR_TRY(tsr_file_writer_sync(file, err));
    TSR_TRY(tsr_lock_publish(tsr_txn_lock(txn), &tsr_txn_meter(txn)->progress, err));
    return tsr_baseline_update(tsr_txn_baseline(txn), err);
}

static tsr_status run(commit *work, uint64_t *generation, tsr_error *err) {
    tsr_txn *txn = work->txn;
    TSR_TRY(take_turn(txn, err));
    TSR_TRY(choose_plans(work, err));
    *generation = work->head->generation;
    if (work->replaced.count == 0)
        return TSR_OK;
    TSR_TRY(write_files(work, err));
    TSR_TRY(publish(work, err));
    *generation = work->next.generation;
    if (tsr_lock_try_alone(tsr_txn_lock(txn)))
        tsr_sweep(work->store, &work->next, NULL); /* The commit stands even if this fails. */
    return TSR_OK;
}

tsr_status tsr_txn_commit(tsr_txn *txn, uint64_t *generation, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    const tsr_baseline *baseline = tsr_txn_baseline(txn);
    commit work = {.txn = txn, .store = baseline->store, .head = &baseline->head};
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
