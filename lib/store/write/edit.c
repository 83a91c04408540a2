#include "store/write/edit.h"

#include "os/random.h"
#include "store/format/meta.h"
#include "store/format/side_file.h"
#include "store/write/meta_rewrite.h"

/* A tensor as the transaction sees it, copied so that it outlasts further staging. */
typedef struct {
    bool exists;
    bool is_side_file;   /* Then no tensor exists. */
    uint64_t generation; /* Its collection's when the transaction began, or 0 if the transaction staged it. */
    tsr_header header;
    uint8_t storage[TSR_MAX_HEADER];
} current_tensor;

static tsr_status look_up(tsr_txn *txn, tsr_draft *draft, const char *name, current_tensor *out, tsr_error *err) {
    TSR_NEED(name, err);
    tsr_pair entry = {.key = tsr_string_bytes(name)};
    tsr_snapshot *base = NULL;
    if (!tsr_table_get(&draft->tensors, entry.key, &entry.value) && !draft->cleared)
        TSR_TRY(tsr_baseline_open(tsr_txn_baseline(txn), draft->name.text, &base, err));
    if (base)
        TSR_TRY(tsr_snapshot_header(base, entry.key, &entry.value, err));
    out->generation = base ? tsr_baseline_find(tsr_txn_baseline(txn), draft->name.text)->generation : 0;
    out->is_side_file = tsr_entry_is_side_file(entry);
    out->exists = entry.value.size > 0 && !out->is_side_file;
    if (!out->exists)
        return TSR_OK;
    TSR_TRY(tsr_read_header(entry, &out->header, err));
    out->header.fields.data = memcpy(out->storage, out->header.fields.data, out->header.fields.size);
    return base ? tsr_files_use_parts(tsr_txn_files(txn), base, &out->header, err) : TSR_OK;
}

tsr_status tsr_txn_check_name(tsr_txn *txn, tsr_draft *draft, const char *name, bool for_side_file, tsr_error *err) {
    TSR_TRY(tsr_check_tensor_name(name, err));
    if (!tsr_has_side_file_prefix(tsr_string_bytes(name)))
        return TSR_OK;
    current_tensor old;
    TSR_TRY(look_up(txn, draft, name, &old, err));
    if (for_side_file ? old.exists : old.is_side_file)
        return TSR_FAIL(err, TSR_ERR_EXISTS, "collection '%s' cannot have both a side file '%s' and a tensor '%s'",
                        draft->name.text, name + TSR_SIDE_FILE_PREFIX_SIZE, name);
    return TSR_OK;
}

/* Writing back a header that was read from the store would undo another writer's put, so that must be a conflict. */
static tsr_status stage_edited(tsr_draft *draft, const char *name, const current_tensor *tensor, tsr_error *err) {
    if (tensor->generation)
        TSR_TRY(tsr_draft_expect(draft, tensor->generation, err));
    return tsr_draft_stage(draft, tsr_string_bytes(name), &tensor->header, err);
}

static tsr_status rewrite_meta(tsr_txn *txn, tsr_draft *draft, const char *name, const tsr_table *edits,
                               tsr_error *err) {
    current_tensor tensor;
    TSR_TRY(look_up(txn, draft, name, &tensor, err));
    if (!tensor.exists)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "another writer has removed tensor '%s' from collection '%s'", name,
                        draft->name.text);
    const tsr_extent *part = tsr_header_part(&tensor.header, TSR_ROLE_META);
    tsr_extent before = part ? *part : (tsr_extent){0}, after = before;
    TSR_TRY(
        tsr_rewrite_meta(tsr_txn_dedup(txn), (tsr_purpose){draft->name.text, name, TSR_ROLE_META}, edits, &after, err));
    if (tsr_extent_same_checksums(&before, &after))
        return TSR_OK;
    if (!tsr_header_set_part(&tensor.header, TSR_ROLE_META, &after))
        return TSR_FAIL(err, TSR_ERR_LIMIT, "tensor '%s' has no room for metadata", name);
    return stage_edited(draft, name, &tensor, err);
}

static tsr_status apply_edits(tsr_txn *txn, tsr_draft *draft, const char *name, tsr_error *err) {
    tsr_table edits = {0};
    tsr_status status = tsr_draft_take_edits(draft, tsr_string_bytes(name), &edits, err);
    if (status == TSR_OK && edits.count > 0)
        status = rewrite_meta(txn, draft, name, &edits, err);
    tsr_table_clear(&edits);
    if (status != TSR_OK)
        tsr_txn_enter(txn, TSR_TXN_FAILED); /* The edits are lost. */
    return status;
}

tsr_status tsr_txn_apply_edits(tsr_txn *txn, tsr_error *err) {
    const tsr_drafts *drafts = tsr_txn_drafts(txn);
    for (size_t number = 0; number < drafts->count; number++) {
        tsr_draft *draft = drafts->items[number];
        for (size_t i = 0; i < draft->last_edits.count; i++)
            TSR_TRY(apply_edits(txn, draft, (const char *)tsr_table_at(&draft->last_edits, i).key.data, err));
    }
    return TSR_OK;
}

static tsr_status fetch(tsr_txn *txn, const char *collection, const char *name, tsr_draft **draft, current_tensor *out,
                        tsr_error *err) {
    TSR_TRY(tsr_txn_draft(txn, collection, draft, err));
    TSR_TRY(look_up(txn, *draft, name, out, err));
    return out->exists ? TSR_OK : tsr_no_tensor((*draft)->name.text, name, err);
}

/* For a header that is about to be copied. */
static tsr_status fetch_edited(tsr_txn *txn, const char *collection, const char *name, tsr_draft **draft,
                               current_tensor *out, tsr_error *err) {
    TSR_TRY(tsr_txn_draft(txn, collection, draft, err));
    TSR_NEED(name, err);
    TSR_TRY(apply_edits(txn, *draft, name, err));
    return fetch(txn, collection, name, draft, out, err);
}

tsr_status tsr_txn_remove(tsr_txn *txn, const char *collection, const char *name, tsr_error *err) {
    tsr_draft *draft;
    current_tensor tensor;
    TSR_TRY(fetch(txn, collection, name, &draft, &tensor, err));
    return tsr_draft_set(draft, tsr_string_bytes(name), TSR_NO_BYTES, err);
}

tsr_status tsr_txn_remove_file(tsr_txn *txn, const char *collection, const char *path, tsr_error *err) {
    tsr_draft *draft;
    tsr_name name;
    current_tensor old;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    TSR_TRY(tsr_side_file_name(path, &name, err));
    TSR_TRY(look_up(txn, draft, name.text, &old, err));
    return old.is_side_file ? tsr_draft_set(draft, tsr_string_bytes(name.text), TSR_NO_BYTES, err)
                            : tsr_no_side_file(draft->name.text, path, err);
}

tsr_status tsr_txn_rename(tsr_txn *txn, const char *collection, const char *from, const char *to, tsr_error *err) {
    tsr_draft *draft;
    current_tensor tensor, taken;
    TSR_TRY(fetch_edited(txn, collection, from, &draft, &tensor, err));
    TSR_TRY(tsr_txn_check_name(txn, draft, to, false, err));
    TSR_TRY(look_up(txn, draft, to, &taken, err));
    if (taken.exists)
        return TSR_FAIL(err, TSR_ERR_EXISTS, "collection '%s' already has a tensor '%s'", draft->name.text, to);
    TSR_TRY(stage_edited(draft, to, &tensor, err));
    return tsr_txn_settle(txn, tsr_draft_set(draft, tsr_string_bytes(from), TSR_NO_BYTES, err));
}

static bool are_equal(const tsr_header *a, const tsr_header *b) {
    uint8_t storage[2][TSR_MAX_HEADER];
    tsr_encoder x = tsr_encoder_into(storage[0], TSR_MAX_HEADER), y = tsr_encoder_into(storage[1], TSR_MAX_HEADER);
    tsr_header_encode(&x, a);
    tsr_header_encode(&y, b);
    return !x.failed && !y.failed && tsr_bytes_compare(tsr_encoded(&x), tsr_encoded(&y)) == 0;
}

/* Staging an equal header would make the collection the newest, though nothing has changed. */
static tsr_status stage_tied(tsr_txn *txn, tsr_draft *draft, const char *name, const current_tensor *target,
                             tsr_error *err) {
    current_tensor old;
    if (target->generation && !tsr_table_get(&draft->last_edits, tsr_string_bytes(name), NULL)) {
        TSR_TRY(look_up(txn, draft, name, &old, err));
        if (old.exists && are_equal(&old.header, &target->header))
            return tsr_draft_expect(draft, target->generation, err);
    }
    return stage_edited(draft, name, target, err);
}

tsr_status tsr_txn_tie(tsr_txn *txn, const char *collection, const char *name, const char *target, tsr_error *err) {
    tsr_draft *draft;
    current_tensor tensor;
    TSR_TRY(fetch_edited(txn, collection, target, &draft, &tensor, err));
    TSR_TRY(tsr_txn_check_name(txn, draft, name, false, err));
    if (strcmp(name, target) == 0)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "tensor '%s' cannot be tied to itself", name);
    uint8_t storage[TSR_MAX_HEADER];
    tsr_encoder fields = tsr_encoder_into(storage, sizeof storage);
    uint64_t group = tsr_header_tie_group(&tensor.header);
    if (group == 0) {
        TSR_TRY(tsr_random_id(&group, err));
        tsr_header_put_retied_fields(&fields, &tensor.header, group);
        TSR_TRY(tsr_encoder_status(&fields, err));
        tensor.header.fields = tsr_encoded(&fields);
        TSR_TRY(stage_edited(draft, target, &tensor, err));
    }
    return tsr_txn_settle(txn, stage_tied(txn, draft, name, &tensor, err));
}

static tsr_status edit_tensor_meta(tsr_txn *txn, const char *collection, const char *name, tsr_pair edit,
                                   tsr_error *err) {
    tsr_draft *draft;
    current_tensor tensor;
    TSR_TRY(fetch(txn, collection, name, &draft, &tensor, err));
    if (tensor.generation)
        TSR_TRY(tsr_draft_expect(draft, tensor.generation, err));
    return tsr_txn_settle(txn, tsr_draft_add_edit(draft, tsr_string_bytes(name), edit, err));
}

static tsr_status edit_collection_meta(tsr_txn *txn, const char *collection, tsr_pair edit, tsr_error *err) {
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    TSR_TRY(tsr_draft_set_meta(draft, edit.key, edit.value, err));
    if (edit.value.size > 0)
        tsr_draft_create(draft);
    return TSR_OK;
}

tsr_status tsr_txn_set_meta(tsr_txn *txn, const char *collection, const char *tensor, const char *key,
                            const tsr_value *value, tsr_error *err) {
    TSR_NEED(txn && key, err);
    if (!tsr_is_utf8(key, strlen(key)))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the metadata key '%s' is not UTF-8", key);
    tsr_encoder encoded = {0};
    tsr_status status = value ? tsr_value_encode(&encoded, key, value, err) : TSR_OK;
    tsr_pair edit = {tsr_string_bytes(key), tsr_encoded(&encoded)};
    if (status == TSR_OK)
        status = tensor ? edit_tensor_meta(txn, collection, tensor, edit, err)
                        : edit_collection_meta(txn, collection, edit, err);
    free(encoded.data);
    return status;
}

tsr_status tsr_txn_create(tsr_txn *txn, const char *collection, tsr_error *err) {
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    tsr_draft_create(draft);
    return TSR_OK;
}

tsr_status tsr_txn_clear(tsr_txn *txn, const char *collection, tsr_error *err) {
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    tsr_draft_clear(draft);
    return TSR_OK;
}

tsr_status tsr_txn_drop(tsr_txn *txn, const char *collection, tsr_error *err) {
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    if (draft->dropped || (!draft->creates && !tsr_baseline_find(tsr_txn_baseline(txn), draft->name.text)))
        return tsr_no_collection(tsr_txn_store(txn), draft->name.text, err);
    tsr_draft_drop(draft);
    return TSR_OK;
}

tsr_status tsr_txn_expect(tsr_txn *txn, const char *collection, uint64_t generation, tsr_error *err) {
    tsr_draft *draft;
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    return tsr_draft_expect(draft, generation, err);
}
