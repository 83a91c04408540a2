/* Publishing a transaction. Indexes are built under the lock, since they depend on the state that they land on. */
#include "store/write/compact.h"
#include "store/write/edit.h"
#include "store/write/meta_merge.h"
#include "store/write/sweep.h"

/* How much a commit does beyond what it was asked. It does less only after a failure. */
typedef enum {
    TIDY,   /* It compacts data files and merges indexes. */
    PLAIN,  /* It only merges. */
    FRUGAL, /* Neither, for the disk is full. */
} effort;

typedef struct {
    tsr_txn *txn;
    const tsr_store *store;
    const tsr_head *head; /* What the commit lands on. */
    tsr_plans plans;      /* For the collections that are written. */
    tsr_table replaced;   /* The names of those, and of the dropped ones. */
    tsr_head next;
    bool brings_payloads; /* Then it may not spend the reserve, which is for commits that free space. */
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

static tsr_status add_draft(commit *work, tsr_draft *draft, tsr_error *err) {
    const tsr_listing *listing = tsr_baseline_find(tsr_txn_baseline(work->txn), draft->name.text);
    bool applies = false, idle = false;
    TSR_TRY(check_expectation(draft, listing, err));
    TSR_TRY(still_applies(draft, listing, &applies, err));
    if (applies && !draft->dropped) {
        tsr_plan *plan = &work->plans.items[work->plans.count];
        *plan = (tsr_plan){.original = draft, .draft = draft, .listing = listing};
        TSR_TRY(tsr_plan_meta(work->txn, plan, err));
        TSR_TRY(tsr_plan_is_idle(work->txn, plan, &idle, err));
        work->plans.count += !idle;
    }
    return applies && !idle ? tsr_table_set(&work->replaced, tsr_string_bytes(draft->name.text), TSR_NO_BYTES, err)
                            : TSR_OK;
}

static tsr_status choose_plans(commit *work, tsr_error *err) {
    const tsr_drafts *drafts = tsr_txn_drafts(work->txn);
    if (!(work->plans.items = calloc(drafts->count + 1, sizeof *work->plans.items)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < drafts->count; i++)
        TSR_TRY(add_draft(work, drafts->items[i], err));
    work->plans.frees_space = tsr_store_frees_space(work->store) && !tsr_lock_others_keep_all(tsr_txn_lock(work->txn));
    return TSR_OK;
}

/* Compacted bytes go in a second file. They change less often than the new ones, and would soon have to move again. */
static tsr_status compact(commit *work, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_table_clear(&tsr_txn_dedup(txn)->copied);
    for (size_t i = 0; i < work->plans.count; i++)
        TSR_TRY(tsr_plan_compact(txn, &work->plans.items[i], work->plans, err));
    return tsr_files_seal(tsr_txn_files(txn), err);
}

static tsr_status write_indexes(commit *work, effort level, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_plan *end = work->plans.items + work->plans.count;
    for (tsr_plan *plan = work->plans.items; plan < end; plan++) {
        tsr_plan_reset(plan);
        plan->frugal = level == FRUGAL;
        TSR_TRY(tsr_plan_tally(txn, plan, err));
    }
    if (level == TIDY)
        TSR_TRY(compact(work, err));
    for (tsr_plan *plan = work->plans.items; plan < end; plan++) {
        if (plan->outdated)
            TSR_TRY(tsr_plan_tally(txn, plan, err));
        TSR_TRY(tsr_plan_build(txn, plan, work->head->generation + 1, work->plans.count, err));
    }
    return TSR_OK;
}

static bool used_before(const tsr_plan *plan, uint64_t id) {
    tsr_manifest before = {0};
    bool used = plan->listing && tsr_manifest_decode(plan->listing->encoded, &before, NULL) == TSR_OK &&
                tsr_manifest_file(&before, id);
    tsr_manifest_free(&before);
    return used;
}

/* A sweep by release 0.1, a cleaner or a person may have deleted what the new manifest is about to name. */
static tsr_status secure_files(commit *work, const tsr_plan *plan, tsr_error *err) {
    const tsr_manifest *manifest = &plan->manifest;
    for (size_t i = 0; i < manifest->file_count; i++) {
        tsr_error failure;
        tsr_status status = tsr_files_secure(tsr_txn_files(work->txn), manifest->files[i].id, &failure);
        /* Damage that the collection had already does not stop an edit of it. */
        if (status != TSR_OK && !(status == TSR_ERR_CONFLICT && used_before(plan, manifest->files[i].id)))
            return tsr_pass(err, &failure);
    }
    tsr_path path;
    uint64_t size;
    TSR_TRY(tsr_size_of_file(tsr_locate(&path, work->store->path, manifest->layers[0].id, TSR_INDEX_FILE), &size, err));
    if (size != manifest->layers[0].size)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "%s was deleted or cut before it could be committed", path.text);
    return TSR_OK;
}

static tsr_status list_collections(commit *work, tsr_error *err) {
    tsr_head *next = &work->next;
    tsr_head_free(next);
    *next = (tsr_head){.store_id = work->head->store_id,
                       .generation = work->head->generation + 1,
                       .features = work->head->features,
                       .fields = work->head->fields};
    if (!(next->listings = malloc((work->head->count + work->plans.count + 1) * sizeof *next->listings)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < work->head->count; i++)
        if (!tsr_table_get(&work->replaced, work->head->listings[i].name, NULL))
            next->listings[next->count++] = work->head->listings[i];
    for (size_t i = 0; i < work->plans.count; i++)
        tsr_listing_of(tsr_encoded(&work->plans.items[i].result), &next->listings[next->count++]);
    return TSR_OK;
}

/* Sets `only_head` once the indexes are written, so that a failure after that cannot be the compaction's. */
static tsr_status attempt(commit *work, effort level, bool *only_head, tsr_error *err) {
    *only_head = false;
    TSR_TRY(write_indexes(work, level, err));
    TSR_TRY(list_collections(work, err));
    *only_head = true;
    for (size_t i = 0; i < work->plans.count; i++)
        TSR_TRY(secure_files(work, &work->plans.items[i], err));
    return tsr_head_publish(work->store->path, &work->next, err);
}

static tsr_status publish(commit *work, tsr_error *err) {
    tsr_files *files = tsr_txn_files(work->txn);
    size_t files_before = files->created.count;
    tsr_error failure;
    for (effort level = TIDY;;) {
        bool only_head;
        if (attempt(work, level, &only_head, &failure) == TSR_OK)
            return TSR_OK;
        /* Try again with less effort if the disk is full, or compaction may be to blame. Never after any other failure
         * to publish: a sync that has failed may pass the next time, though the bytes are lost. */
        bool full = tsr_is_disk_full(&failure);
        if (level == FRUGAL || !(full || (level == TIDY && !only_head)))
            break;
        level++;
        TSR_TRY(tsr_files_roll_back(files, files_before, err));
        if (full && !work->brings_payloads)
            tsr_lock_spend_reserve(tsr_txn_lock(work->txn));
    }
    if (tsr_is_disk_full(&failure) && work->plans.count == 0) {
        tsr_error in_place;
        tsr_status status = tsr_head_overwrite(work->store->path, &work->next, &in_place);
        if (status == TSR_OK || status == TSR_ERR_OUTCOME_UNKNOWN)
            return status == TSR_OK ? TSR_OK : tsr_pass(err, &in_place);
    }
    return tsr_pass(err, &failure);
}

/* Before some other program takes the space. A deleted file keeps its blocks for as long as we have it mapped. */
static void fill_reserve(commit *work, const tsr_head *head) {
    if (tsr_lock_fill_reserve(tsr_txn_lock(work->txn), head->file_size))
        return;
    tsr_txn_unmap(work->txn);
    (void)tsr_lock_fill_reserve(tsr_txn_lock(work->txn), head->file_size);
}

static tsr_status run(commit *work, uint64_t *generation, tsr_error *err) {
    tsr_txn *txn = work->txn;
    tsr_files *files = tsr_txn_files(txn);
    TSR_TRY(tsr_txn_apply_edits(txn, err));
    TSR_TRY(tsr_txn_take_turn(txn, err));
    TSR_TRY(tsr_baseline_update(tsr_txn_baseline(txn), err));
    TSR_TRY(tsr_txn_apply_merges(txn, err));
    TSR_TRY(choose_plans(work, err));
    *generation = work->head->generation;
    if (work->replaced.count == 0)
        return TSR_OK;
    work->brings_payloads = files->writer.file.size > 0;
    TSR_TRY(tsr_files_seal(files, err));
    tsr_status status = publish(work, err);
    if (status == TSR_OK || status == TSR_ERR_OUTCOME_UNKNOWN)
        tsr_files_hand_over(files);
    if (status != TSR_OK) {
        tsr_files_discard(files, false);
        fill_reserve(work, work->head);
        return status;
    }
    *generation = work->next.generation;
    if (tsr_lock_try_sweep(tsr_txn_lock(txn)))
        tsr_sweep(work->store, tsr_txn_lock(txn), &work->next, NULL); /* The commit stands even if this fails. */
    fill_reserve(work, &work->next);
    return TSR_OK;
}

tsr_status tsr_txn_commit(tsr_txn *txn, uint64_t *generation, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    const tsr_baseline *baseline = tsr_txn_baseline(txn);
    commit work = {.txn = txn, .store = baseline->store, .head = &baseline->head};
    uint64_t reached = 0;
    tsr_status status = run(&work, &reached, err);
    tsr_txn_end(txn);
    if (status == TSR_OK)
        tsr_store_confirm(baseline->store);
    for (size_t i = 0; i < work.plans.count; i++)
        tsr_plan_reset(&work.plans.items[i]);
    free(work.plans.items);
    tsr_table_clear(&work.replaced);
    tsr_head_free(&work.next);
    if (generation)
        *generation = status == TSR_OK ? reached : 0;
    return status;
}
