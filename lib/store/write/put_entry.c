/* Storing a collection as entries and parts. */
#include "store/format/entry.h"
#include "store/format/meta.h"
#include "store/write/copy.h"
#include "store/write/meta_rewrite.h"

static tsr_status remember(tsr_txn *txn, const tsr_extent *extent, tsr_error *err) {
    tsr_key key;
    return tsr_table_set(&tsr_txn_dedup(txn)->parts, tsr_content_key(&key, extent->size, extent->digest),
                         TSR_BYTES_OF(*extent), err);
}

static tsr_status recall(tsr_txn *txn, const tsr_part *part, tsr_extent *out, tsr_error *err) {
    tsr_key key;
    if (tsr_table_read(&tsr_txn_dedup(txn)->parts, tsr_content_key(&key, part->size, part->digest), out, sizeof *out))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_NOT_FOUND, "the transaction has not been given part %016" PRIx64, part->digest);
}

static tsr_status receive(tsr_txn *txn, tsr_purpose purpose, const tsr_part *part, tsr_part_source source,
                          tsr_error *err) {
    tsr_dedup *dedup = tsr_txn_dedup(txn);
    tsr_incoming incoming;
    tsr_extent extent;
    TSR_TRY(tsr_dedup_begin(dedup, &incoming, purpose, part->size, err));
    while (incoming.taken < part->size) {
        const void *data = NULL;
        size_t size = 0;
        TSR_TRY(source.next(source.context, &data, &size, err));
        if (size == 0 || size > part->size - incoming.taken)
            return TSR_FAIL(err, TSR_ERR_CORRUPT, "its bytes are not the %" PRIu64 " expected", part->size);
        TSR_TRY(tsr_dedup_write(dedup, &incoming, data, size, err));
    }
    TSR_TRY(tsr_dedup_finish(dedup, &incoming, &extent, err));
    if (extent.digest != part->digest)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "its bytes have the digest %016" PRIx64 ", expected %016" PRIx64,
                        extent.digest, part->digest);
    return remember(txn, &extent, err);
}

static tsr_status fail_with(tsr_txn *txn, tsr_status status) {
    if (status != TSR_OK)
        tsr_txn_enter(txn, TSR_TXN_FAILED);
    return status;
}

static tsr_status start(tsr_txn *txn, const char *collection, const char *name, const tsr_part *part, tsr_purpose *out,
                        tsr_error *err) {
    tsr_draft *draft;
    TSR_NEED(txn && part, err);
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    if (name)
        TSR_TRY(tsr_check_tensor_name(name, err));
    if (part->size == 0 || part->size > TSR_MAX_EXTENT)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "a part cannot have %" PRIu64 " bytes", part->size);
    *out = (tsr_purpose){draft->name.text, name, part->role};
    return TSR_OK;
}

tsr_status tsr_txn_put_part(tsr_txn *txn, const char *collection, const char *name, const tsr_part *part,
                            tsr_part_source source, tsr_error *err) {
    tsr_purpose purpose;
    TSR_NEED(source.next, err);
    TSR_TRY(start(txn, collection, name, part, &purpose, err));
    return fail_with(txn, receive(txn, purpose, part, source, err));
}

tsr_status tsr_txn_copy_part(tsr_txn *txn, const char *collection, const char *name, const tsr_part *part,
                             tsr_snapshot *source, tsr_error *err) {
    tsr_purpose purpose;
    TSR_NEED(source, err);
    TSR_TRY(start(txn, collection, name, part, &purpose, err));
    tsr_extent theirs = tsr_extent_of_part(part), ours;
    tsr_snapshot_file *holder;
    tsr_status status = tsr_snapshot_file_anywhere(source, &theirs, &holder, err);
    if (status == TSR_OK)
        status = tsr_bring_extent(txn, purpose, holder->file, &theirs, &ours, err);
    if (status == TSR_OK)
        status = remember(txn, &ours, err);
    return fail_with(txn, tsr_blame(source->manifest.name, name, status, err));
}

/* Checks that an extent holds metadata, and gives it to `draft` unless that is NULL. */
static tsr_status take_meta(tsr_txn *txn, const tsr_extent *extent, tsr_draft *draft, tsr_error *err) {
    uint8_t *copy = NULL;
    tsr_meta meta = {0};
    tsr_status status = tsr_read_staged_meta(tsr_txn_files(txn), extent, &copy, &meta, err);
    for (size_t i = 0; draft && status == TSR_OK && i < meta.count; i++) {
        tsr_pair pair = tsr_meta_pair(&meta, i);
        status = tsr_draft_set_meta(draft, pair.key, pair.value, err);
    }
    free(copy);
    return status;
}

static tsr_status put_collection_meta(tsr_txn *txn, tsr_draft *draft, const tsr_entry *entry, tsr_error *err) {
    tsr_extent extent;
    if (entry->part_count != 1)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "metadata has one part, not %" PRIu32, entry->part_count);
    TSR_TRY(recall(txn, entry->parts, &extent, err));
    TSR_TRY(take_meta(txn, &extent, draft, err));
    tsr_draft_create(draft);
    return TSR_OK;
}

static tsr_status put_header(tsr_txn *txn, tsr_draft *draft, const tsr_entry *entry, tsr_error *err) {
    tsr_entry_storage storage;
    tsr_header header;
    tsr_header_details details;
    TSR_TRY(tsr_header_of_entry(entry, &storage, &header, &details, err));
    for (uint32_t i = 0; i < entry->part_count; i++) {
        TSR_TRY(recall(txn, &entry->parts[i], &header.parts[i], err));
        if (header.roles[i] == TSR_ROLE_META)
            TSR_TRY(take_meta(txn, &header.parts[i], NULL, err));
    }
    return tsr_draft_stage(draft, tsr_string_bytes(entry->name), &header, err);
}

tsr_status tsr_txn_put_entry(tsr_txn *txn, const char *collection, const tsr_entry *entry, tsr_error *err) {
    tsr_draft *draft;
    TSR_NEED(txn && entry, err);
    TSR_TRY(tsr_txn_draft(txn, collection, &draft, err));
    return tsr_txn_settle(txn, entry->name ? put_header(txn, draft, entry, err)
                                           : put_collection_meta(txn, draft, entry, err));
}
