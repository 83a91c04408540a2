#include "store/format/head.h"

#include <stdio.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"

/* The magic, the checksum, the length and the version stay where they are in every version of the format. */
enum { CHECKSUM_AT = 8, LENGTH_AT = 16, PREFIX_SIZE = 64, COPY_ALIGNMENT = 4096, MIN_RECORD = 16 };
static const char magic[8] = "\x89TSRDB\r\n";

bool tsr_listing_of(tsr_bytes encoded, tsr_listing *out) {
    tsr_decoder in = tsr_decode(encoded);
    out->encoded = encoded;
    out->name = tsr_take_raw(&in, tsr_take_at_most(&in, TSR_MAX_NAME));
    out->generation = tsr_take_number(&in);
    return !in.failed;
}

static tsr_status check_copy(tsr_bytes copy, const char *path, uint64_t *length, tsr_error *err) {
    if (copy.size < PREFIX_SIZE || memcmp(copy.data, magic, sizeof magic) != 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: it does not start as a HEAD does", path);
    *length = tsr_load_word(copy.data + LENGTH_AT);
    if (*length < PREFIX_SIZE || *length > copy.size)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: it claims %" PRIu64 " bytes, and has %zu", path, *length,
                        copy.size);
    uint64_t expected = tsr_load_word(copy.data + CHECKSUM_AT);
    uint64_t found = tsr_hash(copy.data + LENGTH_AT, *length - LENGTH_AT);
    if (found != expected)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: its checksum is %016" PRIx64 ", expected %016" PRIx64,
                        path, found, expected);
    return TSR_OK;
}

static tsr_status decode_body(tsr_decoder *in, const char *path, tsr_head *out, tsr_error *err) {
    uint64_t version = tsr_take_word(in);
    if (version != TSR_FORMAT_VERSION)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s has format version %" PRIu64 ", and this tsrdb reads version %d",
                        path, version, TSR_FORMAT_VERSION);
    uint64_t read_features = tsr_take_word(in);
    if (read_features != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s uses features %#" PRIx64 ", which need a later tsrdb", path,
                        read_features);
    out->write_features = tsr_take_word(in);
    out->store_id = tsr_take_word(in);
    out->generation = tsr_take_word(in);
    out->count = tsr_take_at_most(in, in->left / MIN_RECORD);
    if (!(out->records = malloc((out->count + 1) * sizeof *out->records)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < out->count; i++)
        tsr_require(in, tsr_listing_of(tsr_take_bytes(in), &out->records[i]));
    return tsr_take_later_fields(in, path, &out->fields, err);
}

tsr_status tsr_head_decode(tsr_bytes copy, const char *path, tsr_head *out, tsr_error *err) {
    *out = (tsr_head){0};
    uint64_t length = 0;
    TSR_TRY(check_copy(copy, path, &length, err));
    tsr_decoder in = tsr_decode(tsr_bytes_of(copy.data, length));
    tsr_take_raw(&in, sizeof magic);
    tsr_head head = {.checksum = tsr_take_word(&in)};
    tsr_take_word(&in);
    tsr_status status = decode_body(&in, path, &head, err);
    if (status == TSR_OK)
        *out = head;
    else
        free(head.records);
    return status;
}

static tsr_status read_copy(int fd, uint64_t offset, uint64_t size, const char *path, tsr_head *out, tsr_error *err) {
    uint8_t *storage = malloc(size + 1);
    if (!storage)
        return tsr_out_of_memory(err);
    tsr_status status = tsr_read_at(fd, storage, size, offset, path, err);
    if (status == TSR_OK)
        status = tsr_head_decode(tsr_bytes_of(storage, size), path, out, err);
    if (status == TSR_OK)
        out->storage = storage;
    else
        free(storage);
    return status;
}

tsr_status tsr_head_read(const char *directory, tsr_head *out, tsr_error *err) {
    *out = (tsr_head){0};
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    /* The first copy; the second; and the first again, in case the file was cut and it is longer than half. */
    const uint64_t attempts[][2] = {{0, size / 2}, {size / 2, size / 2}, {0, size}};
    tsr_error failure, read_failure;
    bool unread = false;
    tsr_status status = TSR_ERR_CORRUPT;
    for (size_t i = 0; i < TSR_COUNT_OF(attempts) && (status == TSR_ERR_CORRUPT || status == TSR_ERR_IO); i++) {
        status = read_copy(fd, attempts[i][0], attempts[i][1], path.text, out, &failure);
        unread |= status == TSR_ERR_IO;
        if (status == TSR_ERR_IO)
            read_failure = failure;
    }
    close(fd);
    /* A copy that could not be read may be sound, and a repair must not take HEAD for lost. */
    return status == TSR_OK ? TSR_OK : tsr_pass(err, status == TSR_ERR_CORRUPT && unread ? &read_failure : &failure);
}

static tsr_status check_both(tsr_bytes file, const char *path, tsr_error *err) {
    uint64_t length = 0, half = file.size / 2;
    TSR_TRY(check_copy(file, path, &length, err));
    if (half != tsr_align_up(length, COPY_ALIGNMENT) || file.size % 2 != 0)
        return tsr_wrong_size(path, file.size, 2 * tsr_align_up(length, COPY_ALIGNMENT), err);
    if (memcmp(file.data, file.data + half, half) != 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: its two copies differ", path);
    return TSR_OK;
}

tsr_status tsr_head_check_copies(const char *directory, tsr_error *err) {
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    uint8_t *file = malloc(size + 1);
    tsr_status status = file ? tsr_read_at(fd, file, size, 0, path.text, err) : tsr_out_of_memory(err);
    if (status == TSR_OK)
        status = check_both(tsr_bytes_of(file, size), path.text, err);
    free(file);
    close(fd);
    return status;
}

tsr_status tsr_head_peek(const char *directory, uint64_t *checksum, tsr_error *err) {
    tsr_path path;
    int fd;
    uint64_t size;
    TSR_TRY(tsr_open_existing(tsr_join(&path, directory, TSR_HEAD_FILE), &fd, &size, err));
    tsr_status status = tsr_read_at(fd, checksum, sizeof *checksum, CHECKSUM_AT, path.text, err);
    close(fd);
    return status;
}

tsr_status tsr_head_check_writable(const tsr_head *head, const char *directory, tsr_error *err) {
    if (head->write_features != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "writing to %s needs a later tsrdb, with features %#" PRIx64,
                        directory, head->write_features);
    return TSR_OK;
}

static int oldest_first(const void *left, const void *right) {
    const tsr_listing *a = left, *b = right;
    if (a->generation != b->generation)
        return a->generation < b->generation ? -1 : 1;
    return tsr_bytes_compare(a->name, b->name);
}

static void encode_copy(tsr_encoder *out, tsr_head *head) {
    tsr_put_raw(out, magic, sizeof magic);
    tsr_put_raw(out, NULL, 2 * sizeof(uint64_t));
    tsr_put_word(out, TSR_FORMAT_VERSION);
    tsr_put_word(out, 0);
    tsr_put_word(out, head->write_features);
    tsr_put_word(out, head->store_id);
    tsr_put_word(out, head->generation);
    tsr_put_number(out, head->count);
    for (size_t i = 0; i < head->count; i++)
        tsr_put_bytes(out, head->records[i].encoded);
    tsr_put_raw(out, head->fields.data, head->fields.size);
    if (out->failed)
        return;
    uint64_t length = out->size;
    memcpy(out->data + LENGTH_AT, &length, sizeof length);
    head->checksum = tsr_hash(out->data + LENGTH_AT, length - LENGTH_AT);
    memcpy(out->data + CHECKSUM_AT, &head->checksum, sizeof head->checksum);
    tsr_put_raw(out, NULL, tsr_align_up(length, COPY_ALIGNMENT) - length);
}

static tsr_status write_twice(const char *path, tsr_bytes copy, tsr_error *err) {
    int fd;
    unlink(path); /* A writer may have died here. */
    TSR_TRY(tsr_create_new(path, &fd, err));
    tsr_status status = tsr_write_at(fd, copy.data, copy.size, 0, path, err);
    if (status == TSR_OK)
        status = tsr_write_at(fd, copy.data, copy.size, copy.size, path, err);
    if (status == TSR_OK)
        status = tsr_sync_file(fd, path, err);
    close(fd);
    return status;
}

static tsr_status outcome_unknown(const char *directory, const tsr_error *cause, tsr_error *err) {
    tsr_fail(err, TSR_ERR_OUTCOME_UNKNOWN, "the commit to %s may or may not last: %s", directory, cause->message);
    if (err)
        err->system_error = cause->system_error;
    return TSR_ERR_OUTCOME_UNKNOWN;
}

static tsr_status move_into_place(const char *directory, const char *next, tsr_error *err) {
    tsr_path path;
    tsr_error failure;
    if (rename(next, tsr_join(&path, directory, TSR_HEAD_FILE)) != 0) {
        tsr_fail_system(&failure, errno, "replace", path.text);
        /* A network file system may report a failure for a rename that it made. */
        return access(next, F_OK) == 0 ? tsr_pass(err, &failure) : outcome_unknown(directory, &failure, err);
    }
    return tsr_sync_directory(directory, &failure) == TSR_OK ? TSR_OK : outcome_unknown(directory, &failure, err);
}

tsr_status tsr_head_publish(const char *directory, tsr_head *head, tsr_error *err) {
    if (head->count > 1)
        qsort(head->records, head->count, sizeof *head->records, oldest_first);
    tsr_encoder copy = {0};
    encode_copy(&copy, head);
    tsr_path next;
    tsr_join(&next, directory, TSR_NEXT_HEAD_FILE);
    tsr_status status = tsr_encoder_status(&copy, err);
    if (status == TSR_OK)
        status = write_twice(next.text, tsr_encoded(&copy), err);
    free(copy.data);
    if (status == TSR_OK)
        status = tsr_sync_directory(directory, err);
    if (status == TSR_OK)
        status = move_into_place(directory, next.text, err);
    if (status != TSR_OK)
        unlink(next.text);
    return status;
}

const tsr_listing *tsr_head_find(const tsr_head *head, const char *collection) {
    tsr_bytes name = tsr_string_bytes(collection);
    for (size_t i = head->count; i-- > 0;)
        if (head->records[i].name.size == name.size && tsr_bytes_compare(head->records[i].name, name) == 0)
            return &head->records[i];
    return NULL;
}

void tsr_head_free(tsr_head *head) {
    free(head->records);
    free(head->storage);
    *head = (tsr_head){0};
}
