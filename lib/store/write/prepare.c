/* Handing staged work to another transaction, in a token. docs/format.md gives the bytes. */
#include "store/format/meta.h"
#include "store/write/txn.h"

enum { CREATES = 1, CLEARED = 2, DROPPED = 4, EXPECTS = 8, ALL_FLAGS = 15 };
static const char magic[8] = {'T', 'S', 'R', 'T', 'O', 'K', 'E', 'N'};

static void put_table(tsr_encoder *out, const tsr_table *table) {
    tsr_put_number(out, table->count);
    for (size_t i = 0; i < table->count; i++) {
        tsr_put_bytes(out, tsr_table_at(table, i).key);
        tsr_put_bytes(out, tsr_table_at(table, i).value);
    }
}

static void encode_token(tsr_encoder *out, uint64_t store_id, const tsr_files *files, const tsr_drafts *drafts) {
    tsr_put_raw(out, magic, sizeof magic);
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
        tsr_put_number(out, (draft->creates ? CREATES : 0) | (draft->cleared ? CLEARED : 0) |
                                (draft->dropped ? DROPPED : 0) | (draft->expects ? EXPECTS : 0));
        tsr_put_number(out, draft->expected_generation);
        put_table(out, &draft->tensors);
        put_table(out, &draft->meta);
    }
    tsr_put_word(out, tsr_hash(out->data, out->size));
}

tsr_status tsr_txn_prepare(tsr_txn *txn, void **token, size_t *size, tsr_error *err) {
    TSR_NEED_OUT(token, err);
    TSR_NEED(size, err);
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    tsr_txn_enter(txn, TSR_TXN_FAILED);
    TSR_TRY(tsr_files_seal(tsr_txn_files(txn), err));
    TSR_TRY(tsr_sync_directory(tsr_txn_store(txn)->path, err));
    tsr_encoder out = {0};
    encode_token(&out, tsr_txn_head(txn)->store_id, tsr_txn_files(txn), tsr_txn_drafts(txn));
    if (out.failed) {
        free(out.data);
        return tsr_out_of_memory(err);
    }
    tsr_files_hand_over(tsr_txn_files(txn));
    tsr_txn_enter(txn, TSR_TXN_ENDED); /* But the lock is held until the transaction is closed. */
    *token = out.data;
    *size = out.size;
    return TSR_OK;
}

/* A token is read twice: to check all of it, and then to apply it. */
typedef struct {
    tsr_txn *txn;
    tsr_decoder in;
    bool applying;
    tsr_table files; /* An id to its size. */
} adoption;

static bool is_text(tsr_bytes bytes) {
    return !memchr(bytes.data, 0, bytes.size) && tsr_is_utf8((const char *)bytes.data, bytes.size);
}

static tsr_status take_file(adoption *work, tsr_error *err) {
    uint64_t id = tsr_take_word(&work->in), size = tsr_take_number(&work->in);
    if (work->in.failed)
        return TSR_OK;
    if (work->applying)
        return tsr_files_use(tsr_txn_files(work->txn), id, size, NULL, err);
    tsr_path path;
    uint64_t found;
    TSR_TRY(tsr_size_of_file(tsr_locate(&path, tsr_txn_store(work->txn)->path, id, TSR_DATA_FILE), &found, err));
    if (size == 0 || found != size)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "the prepared file %s is gone: no transaction was open to keep it",
                        path.text);
    return tsr_table_set(&work->files, TSR_BYTES_OF(id), TSR_BYTES_OF(size), err);
}

static bool is_sound_tensor(const adoption *work, tsr_pair entry) {
    if (entry.key.size > TSR_MAX_NAME || !is_text(entry.key))
        return false;
    if (entry.value.size == 0)
        return true;
    tsr_header header;
    tsr_header_details details;
    if (!tsr_header_decode(entry.value, &header) || tsr_header_explain(&header, "", &details, NULL) == TSR_ERR_CORRUPT)
        return false;
    for (uint32_t i = 0; i < header.part_count; i++) {
        uint64_t size;
        if (!tsr_table_read(&work->files, TSR_BYTES_OF(header.parts[i].file), &size, sizeof size) ||
            tsr_extent_end(&header.parts[i]) > size)
            return false;
    }
    return true;
}

static bool is_sound_edit(const adoption *work, tsr_pair entry) {
    (void)work;
    return is_text(entry.key) && (entry.value.size == 0 || tsr_value_is_sound(entry.value));
}

/* Checks the entries if `into` is NULL. */
static tsr_status take_table(adoption *work, bool (*is_sound)(const adoption *, tsr_pair), tsr_table *into,
                             tsr_error *err) {
    for (uint64_t left = tsr_take_number(&work->in); left > 0 && !work->in.failed; left--) {
        tsr_pair entry;
        entry.key = tsr_take_bytes(&work->in);
        entry.value = tsr_take_bytes(&work->in);
        if (into)
            TSR_TRY(tsr_table_set(into, entry.key, entry.value, err));
        else
            tsr_require(&work->in, is_sound(work, entry));
    }
    return TSR_OK;
}

static tsr_status take_draft(adoption *work, tsr_error *err) {
    tsr_bytes name = tsr_take_raw(&work->in, tsr_take_at_most(&work->in, TSR_MAX_NAME));
    uint64_t flags = tsr_take_at_most(&work->in, ALL_FLAGS), expected = tsr_take_number(&work->in);
    tsr_require(&work->in, name.size > 0 && is_text(name));
    tsr_draft *draft = NULL;
    if (work->applying) {
        tsr_name text = tsr_name_of(name);
        TSR_TRY(tsr_txn_draft(work->txn, text.text, &draft, err));
        if (flags & EXPECTS)
            TSR_TRY(tsr_draft_expect(draft, expected, err));
        if (flags & DROPPED)
            tsr_draft_drop(draft);
        else if (flags & CLEARED)
            tsr_draft_clear(draft);
        else if (flags & CREATES)
            tsr_draft_create(draft);
    }
    TSR_TRY(take_table(work, is_sound_tensor, draft ? &draft->tensors : NULL, err));
    return take_table(work, is_sound_edit, draft ? &draft->meta : NULL, err);
}

static tsr_status read_token(adoption *work, tsr_bytes body, tsr_error *err) {
    tsr_decoder *in = &work->in;
    *in = tsr_decode(body);
    uint64_t version = tsr_take_number(in);
    if (version != TSR_FORMAT_VERSION)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "the token has version %" PRIu64 ", expected %d", version,
                        TSR_FORMAT_VERSION);
    if (tsr_take_word(in) != tsr_txn_head(work->txn)->store_id)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "the token was prepared in another store than %s",
                        tsr_txn_store(work->txn)->path);
    for (uint64_t left = tsr_take_number(in); left > 0 && !in->failed; left--)
        TSR_TRY(take_file(work, err));
    for (uint64_t left = tsr_take_number(in); left > 0 && !in->failed; left--)
        TSR_TRY(take_draft(work, err));
    return in->failed || in->left ? TSR_FAIL(err, TSR_ERR_FORMAT, "the token is malformed") : TSR_OK;
}

tsr_status tsr_txn_adopt(tsr_txn *txn, const void *token, size_t size, tsr_error *err) {
    TSR_TRY(tsr_txn_require(txn, TSR_TXN_OPEN, err));
    TSR_NEED(token, err);
    const uint8_t *bytes = token;
    size_t covered = size - sizeof(uint64_t);
    if (size < sizeof magic + sizeof(uint64_t) || memcmp(bytes, magic, sizeof magic) != 0)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "these %zu bytes are not a token", size);
    if (tsr_hash(bytes, covered) != tsr_load_word(bytes + covered))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the token is damaged: its checksum does not match");
    tsr_bytes body = tsr_bytes_of(bytes + sizeof magic, covered - sizeof magic);
    adoption work = {.txn = txn};
    tsr_status status = read_token(&work, body, err);
    work.applying = true;
    if (status == TSR_OK && (status = read_token(&work, body, err)) != TSR_OK)
        tsr_txn_enter(txn, TSR_TXN_FAILED);
    tsr_table_clear(&work.files);
    return status;
}
