#include "remote/format/catalog.h"

#include "base/hash.h"
#include "base/table.h"
#include "tsrdb_remote.h"

static const uint8_t magic[8] = {0x89, 'T', 'S', 'R', 'C', 'A', 'T', '\n'};

enum { CHECKSUM_AT = 8, CHECKED_FROM = 16, MAX_LEASES = 1024 };

typedef struct {
    tsr_catalog *catalog;
    tsr_table names;
    bool too_new;
} catalog_reader;

static bool is_collection_name(tsr_bytes name) {
    return name.size > 0 && name.size <= TSR_MAX_NAME && !memchr(name.data, 0, name.size) &&
           tsr_is_utf8((const char *)name.data, name.size);
}

static tsr_status take_collection(catalog_reader *reader, tsr_decoder *list, tsr_error *err) {
    tsr_decoder in = tsr_decode(tsr_take_bytes(list));
    tsr_bytes name = tsr_take_bytes(&in);
    tsr_shipped collection = {0};
    collection.info.generation = tsr_take_number(&in);
    collection.info.modified = (int64_t)tsr_take_at_most(&in, INT64_MAX);
    collection.info.tensors = tsr_take_number(&in);
    collection.info.logical_bytes = tsr_take_number(&in);
    collection.info.side_files = tsr_take_number(&in);
    collection.info.side_file_bytes = tsr_take_number(&in);
    collection.info.stored_bytes = tsr_take_number(&in);
    collection.saved = tsr_take_number(&in);
    collection.contents = tsr_take_word(&in);
    collection.inventory = tsr_take_object(&in, TSR_MAX_INVENTORY);
    reader->too_new |= !tsr_take_optional_fields(&in, &collection.fields);
    if (!tsr_require(list, !in.failed && is_collection_name(name) && !tsr_table_get(&reader->names, name, NULL)))
        return TSR_OK;
    tsr_catalog *catalog = reader->catalog;
    TSR_TRY(tsr_table_set(&reader->names, name, TSR_NO_BYTES, err));
    TSR_TRY(tsr_reserve(&catalog->collections, &catalog->capacity, catalog->count + 1, sizeof collection, err));
    if (!(collection.info.name = tsr_arena_copy(&catalog->storage, name.data, name.size)))
        return tsr_out_of_memory(err);
    catalog->collections[catalog->count++] = collection;
    return TSR_OK;
}

static tsr_status take_lease(catalog_reader *reader, tsr_decoder *list, tsr_error *err) {
    tsr_decoder in = tsr_decode(tsr_take_bytes(list));
    tsr_lease lease = {0};
    lease.folder = tsr_take_word(&in);
    lease.purpose = tsr_take_word(&in);
    lease.renewed = tsr_take_at_most(&in, INT64_MAX);
    lease.donor_count = tsr_take_at_most(&in, TSR_MAX_LEASE_DONORS);
    for (size_t i = 0; i < lease.donor_count; i++)
        lease.donors[i] = tsr_take_object(&in, TSR_MAX_INVENTORY);
    reader->too_new |= !tsr_take_optional_fields(&in, &lease.fields);
    return tsr_require(list, !in.failed) ? tsr_catalog_add_lease(reader->catalog, &lease, err) : TSR_OK;
}

static tsr_status take_records(catalog_reader *reader, tsr_decoder *in, tsr_error *err) {
    for (uint64_t left = tsr_take_number(in); left > 0 && !in->failed; left--)
        TSR_TRY(take_collection(reader, in, err));
    for (uint64_t left = tsr_take_at_most(in, MAX_LEASES); left > 0 && !in->failed; left--)
        TSR_TRY(take_lease(reader, in, err));
    reader->too_new |= !tsr_take_optional_fields(in, &reader->catalog->fields);
    return TSR_OK;
}

static tsr_status needs_later_release(const char *where, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "the remote at %s needs a later tsrdb", where);
}

tsr_status tsr_catalog_decode(tsr_bytes encoded, const char *where, tsr_catalog *out, tsr_error *err) {
    *out = (tsr_catalog){0};
    if (encoded.size < CHECKED_FROM || memcmp(encoded.data, magic, sizeof magic) != 0)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "the catalog of %s is damaged, or is not tsrdb's: it starts wrongly",
                        where);
    tsr_bytes checked = tsr_bytes_of(encoded.data + CHECKED_FROM, encoded.size - CHECKED_FROM);
    if (tsr_hash(checked.data, checked.size) != tsr_load_word(encoded.data + CHECKSUM_AT))
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "the catalog of %s is damaged: it fails its checksum", where);
    if (!(checked.data = tsr_arena_copy(&out->storage, checked.data, checked.size)))
        return tsr_out_of_memory(err);

    tsr_decoder in = tsr_decode(checked);
    uint64_t version = tsr_take_word(&in), read_features = tsr_take_word(&in);
    if (!in.failed && (version != TSR_REMOTE_FORMAT_VERSION || read_features != 0))
        return needs_later_release(where, err);
    out->write_features = tsr_take_word(&in);
    out->revision = tsr_take_word(&in);
    out->generation = tsr_take_word(&in);
    catalog_reader reader = {.catalog = out};
    tsr_status status = take_records(&reader, &in, err);
    tsr_table_clear(&reader.names);
    if (status == TSR_OK && in.failed)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "the catalog of %s is malformed", where);
    return status == TSR_OK && reader.too_new ? needs_later_release(where, err) : status;
}

static void put_collection(tsr_encoder *out, const tsr_shipped *collection) {
    const tsr_collection_info *info = &collection->info;
    const uint64_t numbers[] = {info->generation, (uint64_t)info->modified, info->tensors,      info->logical_bytes,
                                info->side_files, info->side_file_bytes,    info->stored_bytes, collection->saved};
    tsr_put_bytes(out, tsr_string_bytes(info->name));
    for (size_t i = 0; i < TSR_COUNT_OF(numbers); i++)
        tsr_put_number(out, numbers[i]);
    tsr_put_word(out, collection->contents);
    tsr_put_object(out, &collection->inventory);
    tsr_put_raw(out, collection->fields.data, collection->fields.size);
}

static void put_lease(tsr_encoder *out, const tsr_lease *lease) {
    tsr_put_word(out, lease->folder);
    tsr_put_word(out, lease->purpose);
    tsr_put_number(out, lease->renewed);
    tsr_put_number(out, lease->donor_count);
    for (size_t i = 0; i < lease->donor_count; i++)
        tsr_put_object(out, &lease->donors[i]);
    tsr_put_raw(out, lease->fields.data, lease->fields.size);
}

static void move_record(tsr_encoder *out, tsr_encoder *record) {
    tsr_put_bytes(out, tsr_encoded(record));
    out->failed |= record->failed;
    record->size = 0;
}

tsr_status tsr_catalog_encode(const tsr_catalog *catalog, tsr_encoder *out, tsr_error *err) {
    const uint64_t words[] = {
        0, TSR_REMOTE_FORMAT_VERSION, 0, catalog->write_features, catalog->revision, catalog->generation};
    tsr_encoder record = {0};
    tsr_put_raw(out, magic, sizeof magic);
    tsr_put_raw(out, words, sizeof words);
    tsr_put_number(out, catalog->count);
    for (size_t i = 0; i < catalog->count; i++) {
        put_collection(&record, &catalog->collections[i]);
        move_record(out, &record);
    }
    tsr_put_number(out, catalog->lease_count);
    for (size_t i = 0; i < catalog->lease_count; i++) {
        put_lease(&record, &catalog->leases[i]);
        move_record(out, &record);
    }
    free(record.data);
    tsr_put_raw(out, catalog->fields.data, catalog->fields.size);
    TSR_TRY(tsr_encoder_status(out, err));
    if (out->size > TSR_MAX_CATALOG)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "a remote's catalog has no room for %zu collections", catalog->count);
    uint64_t checksum = tsr_hash(out->data + CHECKED_FROM, out->size - CHECKED_FROM);
    memcpy(out->data + CHECKSUM_AT, &checksum, sizeof checksum);
    return TSR_OK;
}

void tsr_catalog_free(tsr_catalog *catalog) {
    free(catalog->collections);
    free(catalog->leases);
    tsr_arena_free(&catalog->storage);
    *catalog = (tsr_catalog){0};
}

tsr_shipped *tsr_catalog_find(const tsr_catalog *catalog, const char *collection) {
    for (size_t i = 0; i < catalog->count; i++)
        if (strcmp(catalog->collections[i].info.name, collection) == 0)
            return &catalog->collections[i];
    return NULL;
}

tsr_lease *tsr_catalog_lease(const tsr_catalog *catalog, uint64_t folder) {
    for (size_t i = 0; i < catalog->lease_count; i++)
        if (catalog->leases[i].folder == folder)
            return &catalog->leases[i];
    return NULL;
}

tsr_status tsr_catalog_publish(tsr_catalog *catalog, const tsr_shipped *collection, bool keep_order, tsr_error *err) {
    TSR_TRY(tsr_reserve(&catalog->collections, &catalog->capacity, catalog->count + 1, sizeof *collection, err));
    tsr_shipped *old = tsr_catalog_find(catalog, collection->info.name);
    uint64_t generation = ++catalog->generation, saved = generation;
    if (keep_order)
        saved = old ? old->saved : 0;
    if (old)
        tsr_catalog_drop(catalog, old);
    tsr_shipped *added = &catalog->collections[catalog->count++];
    *added = *collection;
    added->info.generation = generation;
    added->saved = saved;
    return TSR_OK;
}

void tsr_catalog_drop(tsr_catalog *catalog, tsr_shipped *collection) {
    size_t later = --catalog->count - (size_t)(collection - catalog->collections);
    memmove(collection, collection + 1, later * sizeof *collection);
}

tsr_status tsr_catalog_add_lease(tsr_catalog *catalog, const tsr_lease *lease, tsr_error *err) {
    if (catalog->lease_count == MAX_LEASES)
        tsr_catalog_end_lease(catalog, catalog->leases);
    TSR_TRY(tsr_reserve(&catalog->leases, &catalog->lease_capacity, catalog->lease_count + 1, sizeof *lease, err));
    catalog->leases[catalog->lease_count++] = *lease;
    return TSR_OK;
}

void tsr_catalog_end_lease(tsr_catalog *catalog, tsr_lease *lease) {
    size_t later = --catalog->lease_count - (size_t)(lease - catalog->leases);
    memmove(lease, lease + 1, later * sizeof *lease);
}
