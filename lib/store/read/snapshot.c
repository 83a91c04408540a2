#include "store/read/snapshot.h"

#include "os/file.h"
#include "store/format/meta.h"
#include "store/format/side_file.h"

static tsr_status open_layer(tsr_snapshot *snap, size_t depth, const tsr_load_mode *mode, tsr_error *err) {
    const tsr_layer *layer = &snap->manifest.layers[depth];
    const tsr_snapshot *previous = mode->previous;
    for (size_t i = 0; previous && i < previous->manifest.layer_count; i++) {
        if (previous->layers[i] && !tsr_index_has_failed(previous->layers[i]) &&
            memcmp(&previous->manifest.layers[i], layer, sizeof *layer) == 0) {
            snap->layers[depth] = tsr_index_retain(previous->layers[i]);
            return TSR_OK;
        }
    }
    tsr_error failure;
    tsr_status status = tsr_index_open(snap->store->path, layer, &snap->layers[depth], &failure);
    return status == TSR_OK || (status == TSR_ERR_CORRUPT && mode->tolerate_damage) ? TSR_OK : tsr_pass(err, &failure);
}

/* Takes over the reference to `file`, even if it fails. */
static tsr_status hold_file(tsr_snapshot *snap, size_t position, tsr_data_file *file, tsr_error *err) {
    TSR_TRY(tsr_snapshot_file_new(file, snap->manifest.name, snap->verify == TSR_VERIFY_NEVER, &snap->files[position],
                                  err));
    return snap->verify == TSR_VERIFY_ONCE ? tsr_data_file_allow_receipt(file, err) : TSR_OK;
}

static tsr_status open_file(tsr_snapshot *snap, size_t position, const tsr_snapshot *previous, tsr_error *err) {
    const tsr_file_use *use = &snap->manifest.files[position];
    const tsr_file_use *known = previous ? tsr_manifest_file(&previous->manifest, use->id) : NULL;
    tsr_data_file *file = known ? previous->files[known - previous->manifest.files]->file : NULL;
    if (file && !atomic_load(&file->damaged) && tsr_data_file_check(file, NULL) == TSR_OK)
        tsr_data_file_retain(file);
    else
        TSR_TRY(tsr_data_file_open(snap->store->path, use->id, use->size, &file, err));
    return hold_file(snap, position, file, err);
}

static tsr_status open_files(tsr_snapshot *snap, const tsr_load_mode *mode, tsr_error *err) {
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        TSR_TRY(open_layer(snap, i, mode, err));
    for (size_t i = 0; i < snap->manifest.file_count && !mode->indexes_only; i++)
        TSR_TRY(open_file(snap, i, mode->previous, err));
    return TSR_OK;
}

/* A pack is both the index and the data file. They come from one descriptor, so they agree whatever is renamed. */
static tsr_status use_pack(tsr_snapshot *snap, tsr_pack *pack, tsr_error *err) {
    const tsr_file_use *use = snap->manifest.files;
    if (tsr_pack_id(pack) != snap->store_id || snap->manifest.layer_count != 1 || snap->manifest.file_count != 1)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "%s was replaced while it was being opened", snap->store->path);
    tsr_data_file *file;
    TSR_TRY(tsr_index_of_pack(pack, &snap->layers[0], err));
    TSR_TRY(tsr_data_file_map(snap->store->path, use->id, tsr_pack_size(pack), tsr_pack_descriptor(pack), &file, err));
    return hold_file(snap, 0, file, err);
}

static tsr_status open_pack(tsr_snapshot *snap, const tsr_load_mode *mode, tsr_error *err) {
    if (mode->pack)
        return use_pack(snap, mode->pack, err);
    tsr_pack *pack;
    TSR_TRY(tsr_pack_open(snap->store->path, snap->store->path, &pack, err));
    tsr_status status = use_pack(snap, pack, err);
    tsr_pack_release(pack);
    return status;
}

static tsr_status count_if_current(tsr_snapshot *snap, tsr_pair entry, tsr_side_file_count *count, tsr_error *err) {
    tsr_bytes name = tsr_bytes_of(entry.key.data + 1, entry.key.size - 1), current;
    tsr_header header;
    TSR_TRY(tsr_snapshot_lookup(snap, entry.key, &current, err));
    if (current.data == entry.value.data && tsr_header_decode(current, &header) && tsr_is_side_file(name, &header)) {
        count->files++;
        count->bytes += header.shape[0];
    }
    return TSR_OK;
}

/* For a collection that release 0.1 wrote last. Damage leaves the count unknown, and is for lookups to report. */
static tsr_status count_side_files(tsr_snapshot *snap, tsr_error *err) {
    tsr_key key;
    tsr_bytes prefix = tsr_tensor_key(&key, tsr_string_bytes(TSR_SIDE_FILE_PREFIX));
    tsr_side_file_count count = {.known = true};
    tsr_error failure;
    for (size_t i = 0; i < snap->manifest.layer_count; i++) {
        if (!snap->layers[i])
            return TSR_OK;
        tsr_index_cursor cursor;
        tsr_status status = tsr_index_seek(snap->layers[i], prefix, &cursor, &failure);
        while (status == TSR_OK && tsr_bytes_start_with(cursor.entry.key, prefix) &&
               (status = count_if_current(snap, cursor.entry, &count, &failure)) == TSR_OK)
            status = tsr_index_step(&cursor, &failure);
        tsr_index_cursor_close(&cursor);
        if (status != TSR_OK)
            return status == TSR_ERR_CORRUPT ? TSR_OK : tsr_pass(err, &failure);
    }
    snap->manifest.side_files = count;
    return TSR_OK;
}

static tsr_status describe(tsr_snapshot *snap, tsr_error *err) {
    if (!snap->manifest.side_files.known)
        TSR_TRY(count_side_files(snap, err));
    snap->info = tsr_manifest_info(&snap->manifest);
    return TSR_OK;
}

tsr_status tsr_snapshot_load(tsr_store *store, const tsr_head *head, const tsr_listing *listing, tsr_load_mode mode,
                             tsr_snapshot **out, tsr_error *err) {
    *out = NULL;
    tsr_manifest manifest;
    tsr_status status = tsr_manifest_decode(listing->encoded, &manifest, err);
    tsr_snapshot *snap =
        status == TSR_OK ? calloc(1, sizeof *snap + manifest.file_count * sizeof(tsr_snapshot_file *)) : NULL;
    if (!snap) {
        tsr_manifest_free(&manifest);
        return status == TSR_OK ? tsr_out_of_memory(err) : status;
    }
    atomic_init(&snap->references, 1);
    atomic_init(&snap->seen_head, head->checksum);
    snap->store = tsr_store_retain(store);
    snap->store_id = head->store_id;
    snap->verify = mode.verify;
    snap->manifest = manifest;
    status = (store->is_pack ? open_pack : open_files)(snap, &mode, err);
    if (status == TSR_OK)
        status = describe(snap, err);
    if (status == TSR_OK)
        *out = snap;
    else
        tsr_snapshot_close(snap);
    return status;
}

bool tsr_snapshot_lacks_files(const tsr_snapshot *snap) {
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        if (!snap->layers[i])
            return true;
    for (size_t i = 0; i < snap->manifest.file_count; i++)
        if (snap->files[i] && snap->files[i]->file->missing)
            return true;
    return false;
}

/* Sets `overtaken`, and gives no snapshot, if files are absent because a writer got in between. */
static tsr_status try_listing(tsr_store *store, const tsr_head *head, const tsr_listing *listing, tsr_load_mode mode,
                              bool *overtaken, tsr_snapshot **out, tsr_error *err) {
    tsr_error failure;
    tsr_status status = tsr_snapshot_load(store, head, listing, mode, out, &failure);
    bool suspect = status == TSR_ERR_CORRUPT || (*out && tsr_snapshot_lacks_files(*out));
    *overtaken = suspect && tsr_store_has_moved(store, head);
    if (!*overtaken)
        return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
    tsr_snapshot_close(*out);
    *out = NULL;
    return TSR_OK;
}

tsr_status tsr_snapshot_load_latest(tsr_store *store, const char *collection, tsr_load_mode mode, tsr_snapshot **out,
                                    tsr_error *err) {
    *out = NULL;
    tsr_status status = TSR_OK;
    for (bool overtaken = true; status == TSR_OK && overtaken;) {
        tsr_head head;
        TSR_TRY(tsr_store_take_head(store, &head, err));
        const tsr_listing *listing = tsr_head_look_up(&head, collection);
        status = listing ? try_listing(store, &head, listing, mode, &overtaken, out, err)
                         : tsr_no_collection(store, collection, err);
        tsr_store_return_head(store, &head);
    }
    return status;
}

tsr_status tsr_snapshot_load_listed(tsr_store *store, const tsr_head *head, const tsr_listing *listing,
                                    tsr_load_mode mode, tsr_snapshot **out, tsr_error *err) {
    bool overtaken = false;
    TSR_TRY(try_listing(store, head, listing, mode, &overtaken, out, err));
    tsr_name name = tsr_name_of(listing->name);
    return overtaken ? tsr_snapshot_load_latest(store, name.text, mode, out, err) : TSR_OK;
}

tsr_status tsr_load_mode_of(const tsr_snapshot_options *options, tsr_load_mode *out, tsr_error *err) {
    tsr_snapshot_options chosen;
    *out = (tsr_load_mode){.verify = TSR_VERIFY_ALWAYS};
    TSR_TRY(TSR_READ_SIZED(tsr_snapshot_options, &chosen, options, err));
    if (chosen.skip_verify && chosen.verify_once)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "skip_verify and verify_once exclude each other");
    if (chosen.skip_verify || chosen.verify_once)
        out->verify = chosen.skip_verify ? TSR_VERIFY_NEVER : TSR_VERIFY_ONCE;
    return TSR_OK;
}

tsr_status tsr_snapshot_open(tsr_store *store, const char *collection, const tsr_snapshot_options *options,
                             tsr_snapshot **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(store, err);
    tsr_load_mode mode;
    TSR_TRY(tsr_load_mode_of(options, &mode, err));
    TSR_TRY(tsr_check_collection(&collection, err));
    return tsr_snapshot_load_latest(store, collection, mode, out, err);
}

tsr_status tsr_snapshot_refresh(tsr_snapshot *snap, tsr_snapshot **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(snap, err);
    tsr_store *store;
    TSR_TRY(tsr_store_follow_link(snap->store, &store, err));
    tsr_load_mode mode = {.previous = store == snap->store ? snap : NULL, .verify = snap->verify};
    tsr_status status = tsr_snapshot_load_latest(store, snap->manifest.name, mode, out, err);
    tsr_store_close(store);
    return status;
}

tsr_status tsr_snapshot_check_pack(tsr_snapshot *snap, tsr_error *err) {
    return snap->store->is_pack ? tsr_index_verify(snap->layers[0], err) : TSR_OK;
}

tsr_snapshot *tsr_snapshot_retain(tsr_snapshot *snap) {
    atomic_fetch_add_explicit(&snap->references, 1, memory_order_relaxed);
    return snap;
}

void tsr_snapshot_close(tsr_snapshot *snap) {
    if (!snap || atomic_fetch_sub(&snap->references, 1) != 1)
        return;
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        tsr_index_release(snap->layers[i]);
    for (size_t i = 0; i < snap->manifest.file_count; i++)
        tsr_snapshot_file_release(snap->files[i]);
    tsr_snapshot_close(snap->successor);
    free(snap->sent_meta);
    tsr_manifest_free(&snap->manifest);
    tsr_store_close(snap->store);
    free(snap);
}

const tsr_collection_info *tsr_snapshot_info(const tsr_snapshot *snap) {
    return &snap->info;
}

uint64_t tsr_snapshot_store_id(const tsr_snapshot *snap) {
    return snap->store_id;
}

static tsr_status damaged_index(const tsr_snapshot *snap, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "an index of collection '%s' is damaged", snap->manifest.name);
}

tsr_status tsr_snapshot_lookup(tsr_snapshot *snap, tsr_bytes key, tsr_bytes *value, tsr_error *err) {
    *value = (tsr_bytes){0};
    for (size_t i = 0; i < snap->manifest.layer_count && !value->data; i++)
        TSR_TRY(snap->layers[i] ? tsr_index_get(snap->layers[i], key, value, err) : damaged_index(snap, err));
    return TSR_OK;
}

tsr_status tsr_snapshot_lookup_many(tsr_snapshot *snap, tsr_pair *entries, size_t count, tsr_error *err) {
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        TSR_TRY(snap->layers[i] ? tsr_index_get_many(snap->layers[i], entries, count, err) : damaged_index(snap, err));
    return TSR_OK;
}

tsr_status tsr_snapshot_header(tsr_snapshot *snap, tsr_bytes name, tsr_bytes *header, tsr_error *err) {
    tsr_key key;
    *header = (tsr_bytes){0};
    return name.size > TSR_MAX_NAME ? TSR_OK : tsr_snapshot_lookup(snap, tsr_tensor_key(&key, name), header, err);
}

tsr_status tsr_snapshot_file_of(tsr_snapshot *snap, const tsr_extent *extent, tsr_snapshot_file **out, tsr_error *err) {
    const tsr_file_use *use = tsr_manifest_file(&snap->manifest, extent->file);
    if (!use)
        return TSR_FAIL(err, TSR_ERR_CORRUPT, "HEAD does not list data file %016" PRIx64, extent->file);
    *out = snap->files[use - snap->manifest.files];
    return TSR_OK;
}

/* Points `extent`, whose file is gone, to the successor's `same` if that has the same checksums. */
static tsr_status find_moved(tsr_snapshot *snap, tsr_extent *extent, const tsr_extent *same, tsr_snapshot_file **out,
                             tsr_error *err) {
    if (!same || !tsr_extent_same_checksums(extent, same))
        return TSR_FAIL(err, TSR_ERR_CONFLICT,
                        "that part of collection '%s' has been replaced since generation %" PRIu64
                        ", and its old bytes deleted",
                        snap->manifest.name, snap->manifest.generation);
    *extent = *same;
    return tsr_snapshot_file_of(snap->successor, extent, out, err);
}

tsr_status tsr_snapshot_files_of(tsr_snapshot *snap, tsr_bytes name, tsr_header *header, tsr_snapshot_file **out,
                                 tsr_error *err) {
    for (uint32_t i = 0; i < header->part_count; i++) {
        TSR_TRY(tsr_snapshot_file_of(snap, &header->parts[i], &out[i], err));
        if (!snap->successor || !out[i]->file->missing)
            continue;
        tsr_pair entry = {.key = name};
        tsr_header later = {0};
        TSR_TRY(tsr_snapshot_header(snap->successor, name, &entry.value, err));
        if (entry.value.size > 0)
            TSR_TRY(tsr_read_header(entry, &later, err));
        TSR_TRY(find_moved(snap, &header->parts[i], tsr_header_part(&later, header->roles[i]), &out[i], err));
    }
    return TSR_OK;
}

tsr_status tsr_snapshot_meta(tsr_snapshot *snap, tsr_meta *out, tsr_error *err) {
    TSR_NEED(snap && out, err);
    *out = (tsr_meta){0};
    tsr_extent extent = snap->manifest.meta;
    if (extent.size == 0 || (snap->sent_meta && tsr_meta_open(tsr_bytes_of(snap->sent_meta, extent.size), out)))
        return TSR_OK;
    tsr_snapshot_file *holder;
    tsr_status status = tsr_snapshot_file_of(snap, &extent, &holder, err);
    if (status == TSR_OK && snap->successor && holder->file->missing)
        status = find_moved(snap, &extent, &snap->successor->manifest.meta, &holder, err);
    if (status == TSR_OK)
        status = tsr_snapshot_file_meta(holder, &extent, out, err);
    return tsr_blame(snap->manifest.name, NULL, status, err);
}
