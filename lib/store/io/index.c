#include "store/io/index.h"

#include <stdatomic.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "os/mapping.h"
#include "store/format/names.h"
#include "store/io/index_search.h"
#include "store/io/pack_check.h"

enum { MIN_RANGE_RECORD = 10 };

typedef struct {
    uint64_t offset, size, digest;
} page_range;

typedef struct {
    tsr_bytes first_key;
    uint64_t entries;
    page_range pages;
    atomic_bool verified;
} segment;

struct tsr_index {
    atomic_size_t references;
    tsr_pack *pack; /* Unless NULL, it takes the place of the rest, and counts as one segment in `unverified`. */
    MDB_env *env;
    MDB_dbi dbi;
    int fd;
    _Atomic(MDB_txn *) spare_txn; /* A transaction serves one thread at a time, and a new one costs an allocation. */
    uint8_t *trailer;
    uint64_t pages_size;
    tsr_index_origin origin;
    segment *segments;
    size_t segment_count;
    atomic_size_t unverified;
    atomic_bool damaged;
    char path[];
};

/* Reads rather than maps, so that a failing disk or a cut file is an error and not a signal. */
static tsr_status check_pages(const tsr_index *index, const page_range *range, tsr_error *err) {
    uint8_t *pages = malloc(range->size + 1);
    if (!pages)
        return tsr_out_of_memory(err);
    tsr_status status = tsr_read_at(index->fd, pages, range->size, range->offset, index->path, err);
    uint64_t found = status == TSR_OK ? tsr_hash(pages, range->size) : range->digest;
    free(pages);
    if (found != range->digest)
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "%s is damaged: bytes %" PRIu64 " to %" PRIu64 " have checksum %016" PRIx64
                        ", expected %016" PRIx64,
                        index->path, range->offset, range->offset + range->size, found, range->digest);
    return status;
}

static tsr_status check_segment(tsr_index *index, size_t number, tsr_error *err) {
    segment *it = &index->segments[number];
    if (atomic_load_explicit(&it->verified, memory_order_relaxed))
        return TSR_OK;
    /* The way to this segment leads through pages that were checked at the open, and may have been cut off since. */
    uint8_t last;
    tsr_status status = tsr_read_at(index->fd, &last, 1, index->pages_size - 1, index->path, err);
    if (status == TSR_OK)
        status = check_pages(index, &it->pages, err);
    if (status == TSR_ERR_CORRUPT)
        atomic_store(&index->damaged, true);
    TSR_TRY(status);
    if (!atomic_exchange(&it->verified, true))
        atomic_fetch_sub(&index->unverified, 1);
    return TSR_OK;
}

/* Fills in the layer's digest if it is `unknown`, and otherwise demands it. */
static tsr_status read_trailer(tsr_index *index, tsr_layer *layer, bool unknown, tsr_bytes *trailer, tsr_error *err) {
    uint64_t footer[2] = {UINT64_MAX, 0}, end = layer->size - TSR_INDEX_FOOTER;
    if (layer->size >= TSR_INDEX_FOOTER)
        TSR_TRY(tsr_read_at(index->fd, footer, sizeof footer, end, index->path, err));
    if (unknown)
        layer->digest = footer[1];
    if (footer[0] >= end || footer[1] != layer->digest)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: it does not end as HEAD says", index->path);
    index->pages_size = footer[0];
    size_t size = end - footer[0];
    if (!(index->trailer = malloc(size)))
        return tsr_out_of_memory(err);
    TSR_TRY(tsr_read_at(index->fd, index->trailer, size, footer[0], index->path, err));
    uint64_t found = tsr_hash(index->trailer, size);
    if (found != layer->digest)
        return TSR_FAIL(err, TSR_ERR_CORRUPT,
                        "%s is damaged: its trailer has checksum %016" PRIx64 ", expected %016" PRIx64, index->path,
                        found, layer->digest);
    *trailer = tsr_bytes_of(index->trailer, size);
    return TSR_OK;
}

static page_range take_range(tsr_decoder *in, uint64_t limit) {
    page_range range;
    range.offset = tsr_take_at_most(in, limit);
    range.size = tsr_take_at_most(in, limit - range.offset);
    range.digest = tsr_take_word(in);
    return range;
}

/* Parses the trailer, and checks the pages that any lookup may need. */
static tsr_status apply_trailer(tsr_index *index, tsr_bytes trailer, tsr_error *err) {
    tsr_decoder in = tsr_decode(trailer);
    index->origin.store_id = tsr_take_word(&in);
    index->origin.generation = tsr_take_number(&in);
    index->origin.entries = tsr_take_number(&in);
    index->origin.manifest = tsr_take_bytes(&in);

    index->segment_count = tsr_take_at_most(&in, in.left / MIN_RANGE_RECORD);
    if (!(index->segments = calloc(index->segment_count + 1, sizeof *index->segments)))
        return tsr_out_of_memory(err);
    for (segment *it = index->segments; it < index->segments + index->segment_count; it++) {
        it->first_key = tsr_take_bytes(&in);
        it->entries = tsr_take_number(&in);
        it->pages = take_range(&in, index->pages_size);
    }
    atomic_init(&index->unverified, index->segment_count);
    tsr_require(&in, index->segment_count > 0);

    for (uint64_t left = tsr_take_at_most(&in, in.left / MIN_RANGE_RECORD); left > 0; left--) {
        page_range interior = take_range(&in, index->pages_size);
        if (!in.failed)
            TSR_TRY(check_pages(index, &interior, err));
    }
    tsr_bytes fields;
    TSR_TRY(tsr_take_later_fields(&in, index->path, &fields, err));
    in = tsr_decode(fields);
    for (tsr_field field; tsr_take_field(&in, &field);) {
        tsr_decoder body = tsr_decode(field.body);
        if (field.tag == TSR_TRAILER_SIBLINGS)
            index->origin.siblings = tsr_take_number(&body);
        if (field.tag == TSR_TRAILER_FEATURES) {
            index->origin.features.read = tsr_take_word(&body);
            index->origin.features.write = tsr_take_word(&body);
        }
    }
    return TSR_OK;
}

static tsr_status start_lmdb(tsr_index *index, tsr_error *err) {
    MDB_txn *txn = NULL;
    int code = tsr_lmdb_open(index->path, MDB_RDONLY, index->pages_size, &index->env);
    if (code == MDB_SUCCESS)
        code = mdb_txn_begin(index->env, NULL, MDB_RDONLY, &txn);
    if (code == MDB_SUCCESS) {
        atomic_init(&index->spare_txn, txn);
        code = mdb_dbi_open(txn, NULL, 0, &index->dbi);
    }
    if (code == MDB_SUCCESS)
        code = mdb_env_get_fd(index->env, &index->fd);
    return tsr_lmdb_status(code, "open", index->path, err);
}

/* With `unknown`, the layer has only its id, and gets the rest from the file. */
static tsr_status open_index(const char *path, tsr_layer *layer, bool unknown, tsr_index **out, tsr_error *err) {
    *out = NULL;
    size_t path_size = strlen(path) + 1;
    tsr_index *index = calloc(1, sizeof *index + path_size);
    if (!index)
        return tsr_out_of_memory(err);
    atomic_init(&index->references, 1);
    memcpy(index->path, path, path_size);

    int fd;
    uint64_t size;
    tsr_bytes trailer = {0};
    tsr_status status = tsr_open_existing(index->path, &fd, &size, err);
    index->fd = fd;
    if (unknown)
        layer->size = size;
    if (status == TSR_OK && size != layer->size)
        status = tsr_wrong_size(index->path, size, layer->size, err);
    if (status == TSR_OK)
        status = read_trailer(index, layer, unknown, &trailer, err);
    if (status == TSR_OK)
        status = apply_trailer(index, trailer, err);
    if (fd >= 0)
        close(fd);
    if (status == TSR_OK)
        status = start_lmdb(index, err);
    if (status == TSR_OK)
        *out = index;
    else
        tsr_index_release(index);
    return status;
}

tsr_status tsr_index_open_at(const char *path, const tsr_layer *layer, tsr_index **out, tsr_error *err) {
    tsr_layer expected = *layer;
    return open_index(path, &expected, false, out, err);
}

tsr_status tsr_index_open(const char *directory, const tsr_layer *layer, tsr_index **out, tsr_error *err) {
    tsr_path path;
    return tsr_index_open_at(tsr_locate(&path, directory, layer->id, TSR_INDEX_FILE), layer, out, err);
}

tsr_status tsr_index_of_pack(tsr_pack *pack, tsr_index **out, tsr_error *err) {
    tsr_index *index = *out = calloc(1, sizeof *index);
    if (!index)
        return tsr_out_of_memory(err);
    atomic_init(&index->references, 1);
    atomic_init(&index->unverified, 1);
    index->pack = tsr_pack_retain(pack);
    return TSR_OK;
}

int tsr_index_descriptor(const tsr_index *index) {
    return index->pack ? tsr_pack_descriptor(index->pack) : index->fd;
}

tsr_status tsr_index_identify(const char *directory, uint64_t id, tsr_index_origin *origin, tsr_manifest *manifest,
                              tsr_error *err) {
    *manifest = (tsr_manifest){0};
    tsr_layer layer = {.id = id};
    tsr_index *index;
    tsr_path path;
    TSR_TRY(open_index(tsr_locate(&path, directory, id, TSR_INDEX_FILE), &layer, true, &index, err));
    *origin = index->origin;
    origin->manifest = TSR_NO_BYTES;
    layer.entries = origin->entries;
    tsr_status status = tsr_manifest_decode(index->origin.manifest, manifest, err);
    if (status == TSR_OK && manifest->layer_count == TSR_MAX_LAYERS)
        status = TSR_FAIL(err, TSR_ERR_CORRUPT, "%s is damaged: it stands on too many others", index->path);
    if (status == TSR_OK)
        tsr_manifest_push(manifest, &layer);
    tsr_index_release(index);
    return status;
}

tsr_index *tsr_index_retain(tsr_index *index) {
    atomic_fetch_add(&index->references, 1);
    return index;
}

void tsr_index_release(tsr_index *index) {
    if (!index || atomic_fetch_sub(&index->references, 1) != 1)
        return;
    MDB_txn *spare = atomic_load(&index->spare_txn);
    if (spare)
        mdb_txn_abort(spare);
    if (index->env)
        mdb_env_close(index->env);
    tsr_pack_release(index->pack);
    free(index->segments);
    free(index->trailer);
    free(index);
}

bool tsr_index_has_failed(const tsr_index *index) {
    return atomic_load(&index->damaged);
}

tsr_status tsr_index_verify(tsr_index *index, tsr_error *err) {
    if (index->pack && atomic_load(&index->unverified) > 0) {
        TSR_TRY(tsr_pack_check(index->pack, err));
        atomic_store(&index->unverified, 0);
    }
    for (size_t i = 0; i < index->segment_count; i++)
        TSR_TRY(check_segment(index, i, err));
    return TSR_OK;
}

static size_t segment_of(const tsr_index *index, tsr_bytes key) {
    size_t low = 0;
    for (size_t high = index->segment_count; high - low > 1;) {
        size_t middle = low + (high - low) / 2;
        if (tsr_bytes_compare(index->segments[middle].first_key, key) <= 0)
            low = middle;
        else
            high = middle;
    }
    return low;
}

static int borrow_txn(tsr_index *index, MDB_txn **txn) {
    *txn = atomic_exchange(&index->spare_txn, NULL);
    return *txn ? MDB_SUCCESS : mdb_txn_begin(index->env, NULL, MDB_RDONLY, txn);
}

static void return_txn(tsr_index *index, MDB_txn *txn) {
    MDB_txn *displaced = txn ? atomic_exchange(&index->spare_txn, txn) : NULL;
    if (displaced)
        mdb_txn_abort(displaced);
}

tsr_status tsr_index_get(tsr_index *index, tsr_bytes key, tsr_bytes *value, tsr_error *err) {
    if (index->pack)
        return tsr_pack_get(index->pack, key, value, err);
    *value = (tsr_bytes){0};
    if (atomic_load_explicit(&index->unverified, memory_order_relaxed) > 0)
        TSR_TRY(check_segment(index, segment_of(index, key), err));
    MDB_txn *txn;
    MDB_val wanted = tsr_lmdb_value(key), found;
    int code = borrow_txn(index, &txn);
    if (code == MDB_SUCCESS)
        code = mdb_get(txn, index->dbi, &wanted, &found);
    return_txn(index, txn);
    if (code == MDB_SUCCESS)
        *value = tsr_lmdb_bytes(found);
    return code == MDB_NOTFOUND ? TSR_OK : tsr_lmdb_status(code, "read", index->path, err);
}

static tsr_status move_cursor(tsr_index_cursor *cursor, MDB_val key, MDB_cursor_op how, tsr_error *err) {
    MDB_val value;
    int code = mdb_cursor_get(cursor->cursor, &key, &value, how);
    cursor->entry = code == MDB_SUCCESS ? (tsr_pair){tsr_lmdb_bytes(key), tsr_lmdb_bytes(value)} : (tsr_pair){0};
    return code == MDB_NOTFOUND ? TSR_OK : tsr_lmdb_status(code, "read", cursor->index->path, err);
}

static tsr_status open_cursor(tsr_index *index, tsr_bytes key, tsr_index_cursor *out, tsr_error *err) {
    *out = (tsr_index_cursor){.index = index};
    int code = borrow_txn(index, &out->txn);
    if (code == MDB_SUCCESS)
        code = mdb_cursor_open(out->txn, index->dbi, &out->cursor);
    TSR_TRY(tsr_lmdb_status(code, "read", index->path, err));
    return move_cursor(out, tsr_lmdb_value(key), key.size ? MDB_SET_RANGE : MDB_FIRST, err);
}

typedef tsr_status (*segment_visitor)(tsr_index *index, size_t number, tsr_error *err);

/* Visits, once each, the unverified segments of the sorted entries that have no value. */
static tsr_status visit_unverified(tsr_index *index, const tsr_pair *entries, size_t count, segment_visitor visit,
                                   tsr_error *err) {
    size_t number = 0, visited = SIZE_MAX;
    for (const tsr_pair *entry = entries; entry < entries + count; entry++) {
        if (entry->value.data)
            continue;
        if (number + 1 < index->segment_count &&
            tsr_bytes_compare(index->segments[number + 1].first_key, entry->key) <= 0)
            number = segment_of(index, entry->key);
        if (number != visited && !atomic_load_explicit(&index->segments[number].verified, memory_order_relaxed))
            TSR_TRY(visit(index, visited = number, err));
    }
    return TSR_OK;
}

static tsr_status read_segment_ahead(tsr_index *index, size_t number, tsr_error *err) {
    (void)err;
    tsr_read_ahead(index->fd, index->segments[number].pages.offset, index->segments[number].pages.size);
    return TSR_OK;
}

/* The first entry has no value, and the segments of all such have been checked. */
static tsr_status search_tree(tsr_index *index, tsr_pair *entries, size_t count, tsr_error *err) {
    MDB_stat facts;
    TSR_TRY(tsr_lmdb_status(mdb_env_stat(index->env, &facts), "read", index->path, err));
    if (facts.ms_psize > tsr_page_size()) { /* From another kind of machine. */
        for (tsr_pair *entry = entries; entry < entries + count; entry++)
            if (!entry->value.data)
                TSR_TRY(tsr_index_get(index, entry->key, &entry->value, err));
        return TSR_OK;
    }
    tsr_index_cursor cursor;
    tsr_status status = open_cursor(index, index->segments[segment_of(index, entries->key)].first_key, &cursor, err);
    if (cursor.entry.key.data) {
        tsr_tree tree = tsr_tree_around(cursor.entry.key.data, facts.ms_psize, facts.ms_depth);
        tsr_tree_search(&tree, entries, count);
    }
    tsr_index_cursor_close(&cursor);
    return status;
}

tsr_status tsr_index_get_many(tsr_index *index, tsr_pair *entries, size_t count, tsr_error *err) {
    if (index->pack)
        return tsr_pack_get_many(index->pack, entries, count, err);
    for (; count > 0 && entries->value.data; count--)
        entries++;
    if (atomic_load_explicit(&index->unverified, memory_order_relaxed) > 0) {
        TSR_TRY(visit_unverified(index, entries, count, read_segment_ahead, err));
        TSR_TRY(visit_unverified(index, entries, count, check_segment, err));
    }
    return count > 0 ? search_tree(index, entries, count, err) : TSR_OK;
}

tsr_status tsr_index_seek(tsr_index *index, tsr_bytes prefix, tsr_index_cursor *out, tsr_error *err) {
    *out = (tsr_index_cursor){.index = index};
    if (index->pack) {
        TSR_TRY(tsr_pack_find(index->pack, prefix, &out->place, err));
        return tsr_pack_entry_at(index->pack, &out->place, &out->entry, err);
    }
    size_t first = segment_of(index, prefix);
    for (size_t i = first; i < index->segment_count; i++) {
        TSR_TRY(check_segment(index, i, err));
        if (i > first && !tsr_bytes_start_with(index->segments[i].first_key, prefix))
            break;
    }
    return open_cursor(index, prefix, out, err);
}

tsr_status tsr_index_step(tsr_index_cursor *cursor, tsr_error *err) {
    tsr_pack *pack = cursor->index->pack;
    if (!pack)
        return move_cursor(cursor, (MDB_val){0}, MDB_NEXT, err);
    tsr_pack_place next = {cursor->place.segment, cursor->place.entry + 1};
    tsr_pair entry;
    TSR_TRY(tsr_pack_entry_at(pack, &next, &entry, err)); /* After a failure, another step must fail again. */
    cursor->place = next;
    cursor->entry = entry;
    return TSR_OK;
}

void tsr_index_cursor_close(tsr_index_cursor *cursor) {
    if (cursor->cursor)
        mdb_cursor_close(cursor->cursor);
    return_txn(cursor->index, cursor->txn);
    *cursor = (tsr_index_cursor){0};
}

static tsr_status visit_segment(tsr_index *index, const segment *it, tsr_pair_visitor visit, void *context,
                                tsr_error *err) {
    tsr_index_cursor cursor;
    tsr_status status = open_cursor(index, it->first_key, &cursor, err);
    for (uint64_t left = it->entries; status == TSR_OK && left > 0 && cursor.entry.key.data; left--) {
        status = visit(context, cursor.entry, err);
        if (status == TSR_OK && left > 1) /* The last step would enter the next segment. */
            status = tsr_index_step(&cursor, err);
    }
    tsr_index_cursor_close(&cursor);
    return status;
}

static tsr_status salvage_pack(tsr_pack *pack, tsr_pair_visitor visit, void *context, tsr_error *err) {
    const tsr_pack_root *root = tsr_pack_root_of(pack);
    for (size_t i = 0; i < root->segment_count; i++) {
        const tsr_pair *entries;
        tsr_error failure;
        if (tsr_pack_entries(pack, i, &entries, &failure) != TSR_OK && failure.status != TSR_ERR_CORRUPT)
            return tsr_pass(err, &failure);
        for (size_t j = 0; entries && j < root->segments[i].entries; j++)
            TSR_TRY(visit(context, entries[j], err));
    }
    return TSR_OK;
}

tsr_status tsr_index_salvage(tsr_index *index, tsr_pair_visitor visit, void *context, tsr_error *err) {
    if (index->pack)
        return salvage_pack(index->pack, visit, context, err);
    for (size_t i = 0; i < index->segment_count; i++) {
        tsr_error failure;
        if (check_segment(index, i, &failure) == TSR_OK)
            TSR_TRY(visit_segment(index, &index->segments[i], visit, context, err));
        else if (failure.status != TSR_ERR_CORRUPT)
            return tsr_pass(err, &failure);
    }
    return TSR_OK;
}
