#include "store/write/meta_merge.h"

#include "store/format/meta.h"

/* `out->data` stays NULL if the collection has no such key. */
static tsr_status find_committed(tsr_txn *txn, const tsr_draft *draft, const char *key, tsr_value *out,
                                 tsr_error *err) {
    tsr_snapshot *base = NULL;
    tsr_meta meta = {0};
    if (!draft->cleared)
        TSR_TRY(tsr_baseline_open(tsr_txn_baseline(txn), draft->name.text, &base, err));
    if (base)
        TSR_TRY(tsr_snapshot_meta(base, &meta, err));
    (void)tsr_meta_get(&meta, key, out);
    return TSR_OK;
}

/* Stages the merge of two values, or `later` if there is no earlier one. */
static tsr_status stage(tsr_draft *draft, const char *key, tsr_value earlier, tsr_value later, tsr_meta_merge merge,
                        tsr_error *err) {
    tsr_value merged = {0};
    tsr_encoder encoded = {0};
    tsr_status status = earlier.data ? merge(&earlier, &later, &merged, err) : TSR_OK;
    if (status == TSR_OK)
        status = tsr_value_encode(&encoded, key, earlier.data ? &merged : &later, err);
    if (status == TSR_OK)
        status = tsr_table_set(&draft->meta, tsr_string_bytes(key), tsr_encoded(&encoded), err);
    free((void *)merged.data);
    free(encoded.data);
    return status;
}

/* So that values that cannot be merged are refused before any payload is written. */
static tsr_status try_merge(tsr_txn *txn, const tsr_draft *draft, const char *key, const tsr_value *value,
                            tsr_meta_merge merge, tsr_error *err) {
    tsr_value committed = {0}, merged = {0};
    TSR_TRY(find_committed(txn, draft, key, &committed, err));
    tsr_status status = committed.data ? merge(&committed, value, &merged, err) : TSR_OK;
    free((void *)merged.data);
    return status;
}

tsr_status tsr_txn_merge_meta(tsr_txn *txn, const char *collection, const char *key, const tsr_value *value,
                              tsr_meta_merge merge, tsr_error *err) {
    TSR_NEED(txn && key && value && merge, err);
    if (!tsr_is_utf8(key, strlen(key)))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the metadata key '%s' is not UTF-8", key);
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    const tsr_bytes name = tsr_string_bytes(key);
    tsr_bytes staged = TSR_NO_BYTES;
    const bool is_first = !tsr_table_get(&draft->meta, name, &staged); /* Or else the first change has decided. */
    tsr_error unheard;
    err = err ? err : &unheard;
    if (is_first)
        TSR_TRY(try_merge(txn, draft, key, value, merge, err));
    TSR_TRY(stage(draft, key, staged.size > 0 ? tsr_value_decode(staged) : (tsr_value){0}, *value, merge, err));
    tsr_draft_create(draft);
    return is_first ? tsr_txn_settle(txn, tsr_table_set(&draft->merges, name, TSR_BYTES_OF(merge), err)) : TSR_OK;
}

static tsr_status apply_merge(tsr_txn *txn, tsr_draft *draft, tsr_bytes name, tsr_error *err) {
    const char *key = (const char *)name.data;
    tsr_meta_merge merge = NULL;
    tsr_value committed = {0};
    tsr_bytes staged;
    if (!tsr_table_read(&draft->merges, name, (void *)&merge, sizeof merge) || !merge ||
        !tsr_table_get(&draft->meta, name, &staged))
        return TSR_OK;
    TSR_TRY(find_committed(txn, draft, key, &committed, err));
    tsr_error failure;
    return stage(draft, key, committed, tsr_value_decode(staged), merge, err ? err : &failure);
}

tsr_status tsr_txn_apply_merges(tsr_txn *txn, tsr_error *err) {
    const tsr_drafts *drafts = tsr_txn_drafts(txn);
    for (size_t i = 0; i < drafts->count; i++)
        for (size_t j = 0; j < drafts->items[i]->merges.count; j++)
            TSR_TRY(apply_merge(txn, drafts->items[i], tsr_table_at(&drafts->items[i]->merges, j).key, err));
    return TSR_OK;
}
