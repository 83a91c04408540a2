/* Adding prepared work to a transaction, from its token. */
#include <unistd.h>

#include "store/format/meta.h"
#include "store/format/token.h"
#include "store/write/txn.h"

/* A token is read twice: to check all of it, and then to apply it. */
typedef struct {
    tsr_txn *txn;
    tsr_decoder in;
    uint64_t checksum;
    bool applying;
    tsr_table files; /* An id to its size. */
} adoption;

static bool is_text(tsr_bytes bytes) {
    return !memchr(bytes.data, 0, bytes.size) && tsr_is_utf8((const char *)bytes.data, bytes.size);
}

/* A sweep by release 0.1 may have taken the file's own name, which its hold can give back. */
static tsr_status check_file(adoption *work, uint64_t id, uint64_t size, const char *hold, tsr_error *err) {
    const tsr_files *files = tsr_txn_files(work->txn);
    tsr_path path;
    uint64_t found, held;
    tsr_lock_claim(files->lock, id);
    TSR_TRY(tsr_size_of_file(hold, &held, err));
    TSR_TRY(tsr_size_of_file(tsr_locate(&path, files->directory, id, TSR_DATA_FILE), &found, err));
    if (found == 0 && held > 0 && (link(hold, path.text) == 0 || errno == EEXIST))
        found = held;
    if (size == 0 || found != size)
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "the prepared file %s is gone: no transaction was open to keep it",
                        path.text);
    return tsr_table_set(&work->files, TSR_BYTES_OF(id), TSR_BYTES_OF(size), err);
}

/* Maps the file through its hold, so that the commit can write it again should it be deleted. */
static tsr_status use_file(tsr_files *files, uint64_t id, uint64_t size, const char *hold, tsr_error *err) {
    int fd;
    uint64_t held;
    tsr_error failure;
    tsr_data_file *mapped = NULL;
    tsr_status status = tsr_open_existing(hold, &fd, &held, &failure);
    if (status == TSR_OK) {
        if (held == size)
            status = tsr_data_file_of(files->directory, id, size, fd, &mapped, &failure);
        close(fd);
    }
    if (status != TSR_OK && status != TSR_ERR_CORRUPT) /* Not all work has holds. */
        return tsr_pass(err, &failure);
    status = tsr_files_use(files, id, size, mapped, err);
    tsr_data_file_release(mapped);
    return status;
}

static tsr_status take_file(adoption *work, tsr_error *err) {
    uint64_t id = tsr_take_word(&work->in), size = tsr_take_number(&work->in);
    if (work->in.failed)
        return TSR_OK;
    tsr_files *files = tsr_txn_files(work->txn);
    tsr_hold_name name = tsr_name_hold(id, work->checksum);
    tsr_path hold;
    tsr_join(&hold, files->directory, name.text);
    if (!work->applying)
        return check_file(work, id, size, hold.text, err);
    TSR_TRY(use_file(files, id, size, hold.text, err));
    return tsr_table_set(&files->holds, tsr_string_bytes(name.text), TSR_NO_BYTES, err);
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

typedef tsr_status (*setter)(tsr_draft *draft, tsr_bytes key, tsr_bytes value, tsr_error *err);

/* Checks the entries if `into` is NULL. */
static tsr_status take_table(adoption *work, bool (*is_sound)(const adoption *, tsr_pair), setter set, tsr_draft *into,
                             tsr_error *err) {
    for (uint64_t left = tsr_take_number(&work->in); left > 0 && !work->in.failed; left--) {
        tsr_pair entry;
        entry.key = tsr_take_bytes(&work->in);
        entry.value = tsr_take_bytes(&work->in);
        if (into)
            TSR_TRY(set(into, entry.key, entry.value, err));
        else
            tsr_require(&work->in, is_sound(work, entry));
    }
    return TSR_OK;
}

static tsr_status take_draft(adoption *work, tsr_error *err) {
    tsr_bytes name = tsr_take_raw(&work->in, tsr_take_at_most(&work->in, TSR_MAX_NAME));
    uint64_t flags = tsr_take_at_most(&work->in, TSR_TOKEN_ALL_FLAGS), expected = tsr_take_number(&work->in);
    tsr_require(&work->in, name.size > 0 && is_text(name));
    tsr_draft *draft = NULL;
    if (work->applying) {
        tsr_name text = tsr_name_of(name);
        TSR_TRY(tsr_txn_draft(work->txn, text.text, &draft, err));
        if (flags & TSR_TOKEN_EXPECTS)
            TSR_TRY(tsr_draft_expect(draft, expected, err));
        if (flags & TSR_TOKEN_DROPPED)
            tsr_draft_drop(draft);
        else if (flags & TSR_TOKEN_CLEARED)
            tsr_draft_clear(draft);
        else if (flags & TSR_TOKEN_CREATES)
            tsr_draft_create(draft);
    }
    TSR_TRY(take_table(work, is_sound_tensor, tsr_draft_set, draft, err));
    return take_table(work, is_sound_edit, tsr_draft_set_meta, draft, err);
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
    if (size < sizeof tsr_token_magic + sizeof(uint64_t) || memcmp(bytes, tsr_token_magic, sizeof tsr_token_magic) != 0)
        return TSR_FAIL(err, TSR_ERR_FORMAT, "these %zu bytes are not a token", size);
    if (tsr_hash(bytes, covered) != tsr_load_word(bytes + covered))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the token is damaged: its checksum does not match");
    tsr_bytes body = tsr_bytes_of(bytes + sizeof tsr_token_magic, covered - sizeof tsr_token_magic);
    adoption work = {.txn = txn, .checksum = tsr_load_word(bytes + covered)};
    tsr_status status = read_token(&work, body, err);
    work.applying = true;
    if (status == TSR_OK && (status = read_token(&work, body, err)) != TSR_OK)
        tsr_txn_enter(txn, TSR_TXN_FAILED);
    tsr_table_clear(&work.files);
    return status;
}
