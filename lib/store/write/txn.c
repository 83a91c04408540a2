/* The life of a transaction, and its bookkeeping. */
#include "store/write/txn.h"

#include <unistd.h>

#define REPORT_EVERY (4 * TSR_MIB)

typedef struct {
    uint64_t size;
    tsr_data_file *mapped;
} known_file;

tsr_status tsr_txn_begin(tsr_store *store, const tsr_txn_options *options, tsr_txn **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(store, err);
    tsr_txn_options chosen;
    TSR_TRY(TSR_READ_SIZED(tsr_txn_options, &chosen, options, err));
    tsr_txn *txn = calloc(1, sizeof *txn);
    if (!txn)
        return tsr_out_of_memory(err);
    txn->store = tsr_store_retain(store);
    txn->progress = chosen.progress;
    tsr_status status = tsr_spool_open(&txn->writer.spool, store->path, err);
    if (status == TSR_OK)
        status = tsr_lock_join(&txn->lock, store->path, &txn->progress, err);
    if (status == TSR_OK)
        status = tsr_head_read(store->path, &txn->head, err);
    if (status == TSR_OK)
        status = tsr_head_check_writable(&txn->head, store->path, err);
    if (status == TSR_OK)
        *out = txn;
    else
        tsr_txn_close(txn);
    return status;
}

void tsr_txn_end(tsr_txn *txn) {
    if (!txn->lock.bytes.inherited)
        tsr_crew_dismiss(&txn->workers.crew);
    tsr_extent_writer_close(&txn->writer, txn->lock.bytes.inherited ? TSR_SPOOL_DISOWN : TSR_SPOOL_DISCARD);
    for (size_t i = 0; i < txn->created.count && !txn->lock.bytes.inherited; i++) {
        tsr_path path;
        unlink(tsr_join(&path, txn->store->path, (const char *)tsr_table_at(&txn->created, i).key.data));
    }
    tsr_table_clear(&txn->created);
    tsr_lock_release(&txn->lock);
    txn->state = TSR_TXN_ENDED;
}

void tsr_txn_close(tsr_txn *txn) {
    if (!txn)
        return;
    tsr_txn_end(txn);
    for (size_t i = 0; i < txn->draft_count; i++) {
        tsr_draft_clear(txn->drafts[i]);
        free(txn->drafts[i]);
    }
    for (size_t i = 0; i < txn->files.count; i++) {
        known_file file;
        memcpy(&file, tsr_table_at(&txn->files, i).value.data, sizeof file);
        tsr_data_file_release(file.mapped);
    }
    for (size_t i = 0; i < txn->donor_count; i++)
        tsr_snapshot_close(txn->donors[i]);
    tsr_snapshot_close(txn->base);
    tsr_table_clear(&txn->files);
    tsr_table_clear(&txn->written);
    tsr_table_clear(&txn->moved);
    tsr_head_free(&txn->head);
    tsr_store_close(txn->store);
    free(txn->drafts);
    free(txn->donors);
    free(txn);
}

tsr_status tsr_txn_require(const tsr_txn *txn, tsr_txn_state state, tsr_error *err) {
    static const char *const obstacles[] = {
        [TSR_TXN_OPEN] = "has no put in progress",
        [TSR_TXN_PUTTING] = "is in the middle of a put",
        [TSR_TXN_FAILED] = "failed earlier, and can only be closed",
        [TSR_TXN_ENDED] = "has ended, and can only be closed",
    };
    if (!txn)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the transaction is NULL");
    if (txn->lock.bytes.inherited)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the transaction belongs to the process that forked this one");
    return txn->state == state ? TSR_OK : TSR_FAIL(err, TSR_ERR_ARGUMENT, "the transaction %s", obstacles[txn->state]);
}

tsr_status tsr_txn_settle(tsr_txn *txn, tsr_status status) {
    if (status == TSR_ERR_IO || status == TSR_ERR_MEMORY || status == TSR_ERR_CANCELLED)
        txn->state = TSR_TXN_FAILED;
    return status;
}

tsr_status tsr_txn_advance(tsr_txn *txn, uint64_t bytes, tsr_error *err) {
    txn->bytes_taken += bytes;
    txn->unreported += bytes + TSR_KIB; /* So that a flood of tiny tensors can be cancelled too. */
    if (txn->unreported < REPORT_EVERY)
        return TSR_OK;
    txn->unreported = 0;
    return tsr_report(&txn->progress, txn->bytes_taken, 0, err);
}

tsr_status tsr_txn_draft(tsr_txn *txn, const char *collection, tsr_draft **out, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    TSR_TRY(tsr_check_collection(&collection, err));
    for (size_t i = txn->draft_count; i-- > 0;) {
        *out = txn->drafts[i];
        if (strcmp((*out)->name.text, collection) == 0)
            return TSR_OK;
    }
    TSR_TRY(tsr_reserve(&txn->drafts, &txn->draft_capacity, txn->draft_count + 1, sizeof(tsr_draft *), err));
    if (!(*out = calloc(1, sizeof **out)))
        return tsr_out_of_memory(err);
    (*out)->name = tsr_name_of(tsr_string_bytes(collection));
    txn->drafts[txn->draft_count++] = *out;
    return TSR_OK;
}

void tsr_draft_create(tsr_draft *draft) {
    draft->creates = true;
    draft->dropped = false;
}

void tsr_draft_clear(tsr_draft *draft) {
    tsr_table_clear(&draft->tensors);
    tsr_table_clear(&draft->meta);
    draft->cleared = true;
    tsr_draft_create(draft);
}

void tsr_draft_drop(tsr_draft *draft) {
    tsr_draft_clear(draft);
    draft->creates = false;
    draft->dropped = true;
}

tsr_status tsr_draft_expect(tsr_draft *draft, uint64_t generation, tsr_error *err) {
    if (draft->expects && draft->expected_generation != generation)
        return TSR_FAIL(err, TSR_ERR_CONFLICT,
                        "collection '%s' is expected at both generation %" PRIu64 " and %" PRIu64, draft->name.text,
                        draft->expected_generation, generation);
    draft->expects = true;
    draft->expected_generation = generation;
    return TSR_OK;
}

tsr_status tsr_draft_stage(tsr_draft *draft, tsr_bytes name, const tsr_header *header, tsr_error *err) {
    uint8_t storage[TSR_MAX_HEADER];
    tsr_encoder encoded = tsr_encoder_into(storage, sizeof storage);
    tsr_header_encode(&encoded, header);
    TSR_TRY(tsr_encoder_status(&encoded, err));
    TSR_TRY(tsr_table_set(&draft->tensors, name, tsr_encoded(&encoded), err));
    tsr_draft_create(draft);
    return TSR_OK;
}

tsr_status tsr_txn_base(tsr_txn *txn, const char *collection, tsr_snapshot **out, tsr_error *err) {
    *out = txn->base;
    if (*out && strcmp((*out)->manifest.name, collection) == 0 && atomic_load(&(*out)->seen_head) == txn->head.checksum)
        return TSR_OK;
    *out = NULL;
    const tsr_listing *record = tsr_head_find(&txn->head, collection);
    if (!record)
        return TSR_OK;
    TSR_TRY(tsr_snapshot_load(txn->store, &txn->head, record, (tsr_load_mode){.previous = txn->base}, out, err));
    tsr_snapshot_close(txn->base);
    txn->base = *out;
    return TSR_OK;
}

tsr_status tsr_txn_know_file(tsr_txn *txn, uint64_t id, uint64_t size, tsr_data_file *mapped, tsr_error *err) {
    known_file file;
    if (tsr_table_read(&txn->files, TSR_BYTES_OF(id), &file, sizeof file) && (file.mapped || !mapped))
        return TSR_OK;
    file = (known_file){size, mapped};
    TSR_TRY(tsr_table_set(&txn->files, TSR_BYTES_OF(id), TSR_BYTES_OF(file), err));
    if (mapped)
        tsr_data_file_retain(mapped);
    return TSR_OK;
}

tsr_status tsr_txn_know_parts(tsr_txn *txn, tsr_snapshot *snap, const tsr_header *header, tsr_error *err) {
    for (uint32_t i = 0; i < header->part_count; i++) {
        tsr_snapshot_file *holder;
        TSR_TRY(tsr_snapshot_file_of(snap, &header->parts[i], &holder, err));
        TSR_TRY(tsr_txn_know_file(txn, holder->file->id, holder->file->expected_size, holder->file, err));
    }
    return TSR_OK;
}

bool tsr_txn_file_size(const tsr_txn *txn, uint64_t id, uint64_t *size) {
    return tsr_table_read(&txn->files, TSR_BYTES_OF(id), size, sizeof *size);
}

tsr_data_file *tsr_txn_mapped_file(const tsr_txn *txn, uint64_t id) {
    known_file file;
    return tsr_table_read(&txn->files, TSR_BYTES_OF(id), &file, sizeof file) ? file.mapped : NULL;
}

tsr_status tsr_txn_map_file(tsr_txn *txn, uint64_t id, tsr_data_file **out, tsr_error *err) {
    known_file file;
    if (!tsr_table_read(&txn->files, TSR_BYTES_OF(id), &file, sizeof file))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "HEAD does not list data file %016" PRIx64, id);
    *out = file.mapped;
    if (*out)
        return TSR_OK;
    TSR_TRY(tsr_data_file_open(txn->store->path, id, file.size, out, err));
    tsr_status status = tsr_txn_know_file(txn, id, file.size, *out, err);
    tsr_data_file_release(*out);
    return status;
}

tsr_status tsr_txn_seal_file(tsr_txn *txn, tsr_error *err) {
    tsr_spool *spool = &txn->writer.spool;
    if (spool->size == 0)
        return TSR_OK;
    tsr_file_name name = tsr_name_file(spool->id, TSR_DATA_FILE);
    TSR_TRY(tsr_spool_sync(spool, err));
    TSR_TRY(tsr_txn_know_file(txn, spool->id, spool->size, NULL, err));
    TSR_TRY(tsr_table_set(&txn->created, tsr_string_bytes(name.text), TSR_NO_BYTES, err));
    tsr_table_clear(&txn->written);
    tsr_spool_close(spool, TSR_SPOOL_KEEP);
    return tsr_spool_open(spool, txn->store->path, err);
}
