/* Handing staged work to another transaction, in a token. */
#include <unistd.h>

#include "store/format/token.h"
#include "store/write/edit.h"
#include "store/write/meta_merge.h"

static void put_table(tsr_encoder *out, const tsr_table *table) {
    tsr_put_number(out, table->count);
    for (size_t i = 0; i < table->count; i++) {
        tsr_put_bytes(out, tsr_table_at(table, i).key);
        tsr_put_bytes(out, tsr_table_at(table, i).value);
    }
}

static void encode_token(tsr_encoder *out, uint64_t store_id, const tsr_files *files, const tsr_drafts *drafts) {
    tsr_put_raw(out, tsr_token_magic, sizeof tsr_token_magic);
    tsr_put_number(out, TSR_FORMAT_VERSION);
    tsr_put_word(out, store_id);
    tsr_put_number(out, files->used.count);
    for (size_t i = 0; i < files->used.count; i++) {
        tsr_put_word(out, tsr_files_at(files, i).id);
        tsr_put_number(out, tsr_files_at(files, i).size);
    }
    tsr_put_number(out, drafts->count);
    for (size_t i = 0; i < drafts->count; i++) {
        const tsr_draft *draft = drafts->items[i];
        tsr_put_bytes(out, tsr_string_bytes(draft->name.text));
        tsr_put_number(out, (draft->creates ? TSR_TOKEN_CREATES : 0) | (draft->cleared ? TSR_TOKEN_CLEARED : 0) |
                                (draft->dropped ? TSR_TOKEN_DROPPED : 0) | (draft->expects ? TSR_TOKEN_EXPECTS : 0));
        tsr_put_number(out, draft->expected_generation);
        put_table(out, &draft->tensors);
        put_table(out, &draft->meta);
    }
    tsr_put_word(out, tsr_hash(out->data, out->size));
}

/* The work must outlast this transaction and its claims. A link survives even a sweep by release 0.1, which knows no
 * holds. Where there can be no link, an empty file of that name still tells later releases to spare the data file. */
static tsr_status hold_file(tsr_files *files, uint64_t id, uint64_t token_checksum, tsr_error *err) {
    tsr_hold_name name = tsr_name_hold(id, token_checksum);
    tsr_path file, hold;
    if (link(tsr_locate(&file, files->directory, id, TSR_DATA_FILE), tsr_join(&hold, files->directory, name.text)) !=
        0) {
        int fd;
        if (errno == EEXIST) /* An equal token has it. */
            return TSR_OK;
        TSR_TRY(tsr_create_new(hold.text, &fd, err));
        close(fd);
    }
    tsr_status status = tsr_table_set(&files->created, tsr_string_bytes(name.text), TSR_NO_BYTES, err);
    if (status != TSR_OK)
        unlink(hold.text);
    return status;
}

static tsr_status write_token(tsr_txn *txn, tsr_encoder *token, tsr_error *err) {
    tsr_files *files = tsr_txn_files(txn);
    TSR_TRY(tsr_files_seal(files, err));
    encode_token(token, tsr_txn_head(txn)->store_id, files, tsr_txn_drafts(txn));
    TSR_TRY(tsr_encoder_status(token, err));
    uint64_t checksum = tsr_load_word(token->data + token->size - sizeof checksum);
    for (size_t i = 0; i < files->used.count; i++) {
        TSR_TRY(tsr_files_secure(files, tsr_files_at(files, i).id, err));
        if (!files->lock->keeps_all)
            TSR_TRY(hold_file(files, tsr_files_at(files, i).id, checksum, err));
    }
    return TSR_OK;
}

tsr_status tsr_txn_prepare(tsr_txn *txn, void **token, size_t *size, tsr_error *err) {
    TSR_NEED_OUT(token, err);
    TSR_NEED(size, err);
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    tsr_txn_enter(txn, TSR_TXN_FAILED);
    TSR_TRY(tsr_txn_apply_edits(txn, err));
    TSR_TRY(tsr_txn_apply_merges(txn, err));
    tsr_encoder out = {0};
    tsr_lock *lock = tsr_txn_lock(txn);
    /* No sweep may come between securing a file and holding it. On a network none can, and ranks need not queue. */
    tsr_status status = lock->keeps_all ? TSR_OK : tsr_txn_take_turn(txn, err);
    if (status == TSR_OK)
        status = write_token(txn, &out, err);
    tsr_lock_end_publishing(lock);
    if (status == TSR_OK)
        status = tsr_sync_directory(tsr_txn_store(txn)->path, err);
    if (status != TSR_OK) {
        free(out.data);
        return status;
    }
    tsr_table_clear(&tsr_txn_files(txn)->holds); /* Those of adopted work may be the very ones just made. */
    tsr_files_hand_over(tsr_txn_files(txn));
    tsr_store_confirm(tsr_txn_store(txn));
    tsr_txn_enter(txn, TSR_TXN_ENDED); /* But it counts as a writer until it is closed. */
    *token = out.data;
    *size = out.size;
    return TSR_OK;
}
