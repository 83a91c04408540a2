#include "store/format/head.h"

#include "base/hash.h"
#include "os/file.h"

/* The magic, the checksum, the length and the version stay where they are in every version of the format. */
enum { LENGTH_AT = 16, PREFIX_SIZE = 64, COPY_ALIGNMENT = 4096, MIN_RECORD = 16 };
enum { FIELD_FILLER = 2 };
enum { LINEAR_LOOKUPS = 32 }; /* About as many as cost what a table of all collections does. */
static const char magic[8] = {'\x89', 'T', 'S', 'R', 'D', 'B', '\r', '\n'};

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
    uint64_t expected = tsr_load_word(copy.data + TSR_HEAD_CHECKSUM_AT);
    uint64_t found = tsr_hash(copy.data + LENGTH_AT, *length - LENGTH_AT);
    if (found != expected)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: its checksum is %016" PRIx64 ", expected %016" PRIx64,
                        path, found, expected);
    return TSR_OK;
}

static tsr_status check_readable(const tsr_head *head, const char *path, tsr_error *err) {
    uint64_t unknown = head->features.read & ~tsr_known_features.read;
    if (unknown != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s uses features %#" PRIx64 ", which need a later tsrdb", path,
                        unknown);
    return TSR_OK;
}

static tsr_status decode_body(tsr_decoder *in, const char *path, tsr_head *out, tsr_error *err) {
    uint64_t version = tsr_take_word(in);
    if (version != TSR_FORMAT_VERSION)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "%s has format version %" PRIu64 ", and this tsrdb reads version %d",
                        path, version, TSR_FORMAT_VERSION);
    out->features.read = tsr_take_word(in);
    out->features.write = tsr_take_word(in);
    TSR_TRY(check_readable(out, path, err));
    out->store_id = tsr_take_word(in);
    out->generation = tsr_take_word(in);
    out->count = tsr_take_at_most(in, in->left / MIN_RECORD);
    if (!(out->listings = malloc((out->count + 1) * sizeof *out->listings)))
        return tsr_out_of_memory(err);
    for (size_t i = 0; i < out->count; i++)
        tsr_require(in, tsr_listing_of(tsr_take_bytes(in), &out->listings[i]));
    tsr_decoder past_filler = *in;
    tsr_field first;
    if (tsr_take_field(&past_filler, &first) && first.tag == FIELD_FILLER)
        *in = past_filler;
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
        free(head.listings);
    return status;
}

tsr_status tsr_head_check_file(tsr_bytes file, const char *path, tsr_error *err) {
    uint64_t length = 0, half = file.size / 2;
    TSR_TRY(check_copy(file, path, &length, err));
    if (half != tsr_align_up(length, COPY_ALIGNMENT) || file.size % 2 != 0)
        return tsr_wrong_size(path, file.size, 2 * tsr_align_up(length, COPY_ALIGNMENT), err);
    if (memcmp(file.data, file.data + half, half) != 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: its two copies differ", path);
    return TSR_OK;
}

tsr_status tsr_head_check_writable(const tsr_head *head, const char *directory, tsr_error *err) {
    TSR_TRY(check_readable(head, directory, err));
    uint64_t unknown = head->features.write & ~tsr_known_features.write;
    if (unknown != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "writing to %s needs a later tsrdb, with features %#" PRIx64,
                        directory, unknown);
    return TSR_OK;
}

static int oldest_first(const void *left, const void *right) {
    const tsr_listing *a = left, *b = right;
    if (a->generation != b->generation)
        return a->generation < b->generation ? -1 : 1;
    return tsr_bytes_compare(a->name, b->name);
}

void tsr_head_encode(tsr_encoder *out, tsr_head *head, uint64_t least_size) {
    if (head->count > 1)
        qsort(head->listings, head->count, sizeof *head->listings, oldest_first);
    tsr_put_raw(out, magic, sizeof magic);
    tsr_put_raw(out, NULL, 2 * sizeof(uint64_t));
    tsr_put_word(out, TSR_FORMAT_VERSION);
    tsr_put_word(out, head->features.read);
    tsr_put_word(out, head->features.write);
    tsr_put_word(out, head->store_id);
    tsr_put_word(out, head->generation);
    tsr_put_number(out, head->count);
    for (size_t i = 0; i < head->count; i++)
        tsr_put_bytes(out, head->listings[i].encoded);
    uint64_t needed = out->size + head->fields.size;
    if (needed + COPY_ALIGNMENT <= least_size) /* The padding of a copy is shorter than that. */
        tsr_put_field(out, FIELD_FILLER, tsr_bytes_of(NULL, least_size - COPY_ALIGNMENT - needed));
    tsr_put_raw(out, head->fields.data, head->fields.size);
    if (out->failed)
        return;
    uint64_t length = out->size;
    memcpy(out->data + LENGTH_AT, &length, sizeof length);
    head->checksum = tsr_hash(out->data + LENGTH_AT, length - LENGTH_AT);
    memcpy(out->data + TSR_HEAD_CHECKSUM_AT, &head->checksum, sizeof head->checksum);
    tsr_put_raw(out, NULL, tsr_align_up(length, COPY_ALIGNMENT) - length);
}

const tsr_listing *tsr_head_find(const tsr_head *head, const char *collection) {
    tsr_bytes name = tsr_string_bytes(collection);
    for (size_t i = head->count; i-- > 0;)
        if (head->listings[i].name.size == name.size && tsr_bytes_compare(head->listings[i].name, name) == 0)
            return &head->listings[i];
    return NULL;
}

const tsr_listing *tsr_head_look_up(tsr_head *head, const char *collection) {
    for (size_t i = head->places.count; head->lookups > LINEAR_LOOKUPS && i < head->count; i++)
        if (tsr_table_set(&head->places, head->listings[i].name, TSR_BYTES_OF(i), NULL) != TSR_OK)
            break;
    head->lookups++;
    if (head->places.count < head->count)
        return tsr_head_find(head, collection);
    size_t place;
    return tsr_table_read(&head->places, tsr_string_bytes(collection), &place, sizeof place) ? &head->listings[place]
                                                                                             : NULL;
}

void tsr_head_free(tsr_head *head) {
    tsr_table_clear(&head->places);
    free(head->listings);
    free(head->storage);
    *head = (tsr_head){0};
}
