/* Sending a snapshot to another process. */
#include <unistd.h>

#include "base/hash.h"
#include "os/file.h"
#include "store/read/snapshot.h"

/* The token has the manifest, so HEAD need not list that generation any more. Later commits soon merge its indexes
 * away, and those are then opened through the sender's descriptors. It also has the collection's metadata, unless that
 * is large, since an append often comes with an edit of it. */
#define MAX_SENT_META TSR_MIB
static const char magic[8] = {'T', 'S', 'R', 'S', 'N', 'A', 'P', '1'};

/* Empty if it is too large, or cannot be read. The receiver then looks for it in the store. */
static tsr_bytes meta_to_send(tsr_snapshot *snap) {
    const tsr_extent *extent = &snap->manifest.meta;
    tsr_snapshot_file *holder;
    const uint8_t *encoded = snap->sent_meta;
    if (!encoded && (extent->size == 0 || extent->size > MAX_SENT_META ||
                     tsr_snapshot_file_of(snap, extent, &holder, NULL) != TSR_OK ||
                     tsr_extent_read(holder->file, extent, 0, extent->size, &encoded, NULL) != TSR_OK))
        return TSR_NO_BYTES;
    return tsr_bytes_of(encoded, extent->size);
}

static void encode(tsr_encoder *out, tsr_snapshot *snap, tsr_bytes manifest) {
    tsr_put_raw(out, magic, sizeof magic);
    tsr_put_bytes(out, tsr_string_bytes(snap->store->path));
    tsr_put_bytes(out, tsr_string_bytes(snap->store->link ? snap->store->link : snap->store->path));
    tsr_put_number(out, snap->store->is_pack);
    tsr_put_word(out, snap->store_id);
    tsr_put_number(out, snap->verify);
    tsr_put_bytes(out, manifest);
    tsr_put_bytes(out, meta_to_send(snap));
    tsr_put_number(out, (uint64_t)getpid());
    for (size_t i = 0; i < snap->manifest.layer_count; i++)
        tsr_put_number(out, (uint64_t)tsr_index_descriptor(snap->layers[i]));
    tsr_put_word(out, tsr_hash(out->data, out->size));
}

tsr_status tsr_snapshot_token(tsr_snapshot *snap, void **token, size_t *size, tsr_error *err) {
    TSR_NEED_OUT(token, err);
    TSR_NEED(snap && size, err);
    tsr_encoder manifest = {0}, out = {0};
    tsr_manifest_encode(&manifest, &snap->manifest);
    encode(&out, snap, tsr_encoded(&manifest));
    free(manifest.data);
    if (manifest.failed || out.failed) {
        free(out.data);
        return tsr_out_of_memory(err);
    }
    *token = out.data;
    *size = out.size;
    return TSR_OK;
}

static tsr_status too_late(const tsr_snapshot *snap, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CONFLICT, "generation %" PRIu64 " of collection '%s' is gone",
                    snap->manifest.generation, snap->manifest.name);
}

static tsr_status keep_meta(tsr_snapshot *snap, tsr_bytes encoded, tsr_error *err) {
    if (encoded.size == 0 || encoded.size != snap->manifest.meta.size)
        return TSR_OK;
    if (!(snap->sent_meta = malloc(encoded.size)))
        return tsr_out_of_memory(err);
    memcpy(snap->sent_meta, encoded.data, encoded.size);
    return TSR_OK;
}

/* The sender may close its descriptor at any moment, and use the number for another file. So that is opened only if it
 * looks like the index, and only once: liblmdb must get the very file that was checked. */
static bool borrow_layer(uint64_t process, uint64_t descriptor, const tsr_layer *layer, tsr_index **out) {
    tsr_path path;
    uint64_t size = 0;
    int fd;
    tsr_descriptor_path(&path, process, descriptor);
    if (tsr_size_of_file(path.text, &size, NULL) != TSR_OK || size != layer->size ||
        tsr_open_existing(path.text, &fd, &size, NULL) != TSR_OK)
        return false;
    tsr_status status =
        tsr_index_open_at(tsr_descriptor_path(&path, (uint64_t)getpid(), (uint64_t)fd), layer, out, NULL);
    close(fd);
    return status == TSR_OK;
}

static tsr_status borrow_layers(tsr_snapshot *snap, tsr_decoder *in, tsr_error *err) {
    uint64_t process = tsr_take_number(in);
    for (size_t i = 0; i < snap->manifest.layer_count; i++) {
        uint64_t descriptor = tsr_take_number(in);
        if (!snap->layers[i] && !borrow_layer(process, descriptor, &snap->manifest.layers[i], &snap->layers[i]))
            return too_late(snap, err);
    }
    return TSR_OK;
}

/* Compaction may have moved the bytes of the data files that are gone. */
static tsr_status open_successor(tsr_snapshot *snap, tsr_error *err) {
    tsr_error failure;
    tsr_load_mode mode = {.previous = snap, .verify = snap->verify};
    tsr_status status = tsr_snapshot_load_latest(snap->store, snap->manifest.name, mode, &snap->successor, &failure);
    if (status == TSR_ERR_NOT_FOUND)
        return too_late(snap, err);
    return status == TSR_OK ? TSR_OK : tsr_pass(err, &failure);
}

static tsr_status check_identity(const tsr_store *store, uint64_t store_id, tsr_error *err) {
    tsr_head head;
    TSR_TRY(tsr_store_read_head(store, &head, err));
    bool same = head.store_id == store_id;
    tsr_head_free(&head);
    return same ? TSR_OK : TSR_FAIL(err, TSR_ERR_CONFLICT, "another store has taken its place");
}

static tsr_status reopen(tsr_store *store, tsr_decoder *in, tsr_snapshot **out, tsr_error *err) {
    tsr_head head = {.store_id = tsr_take_word(in)};
    tsr_load_mode mode = {.verify = (tsr_verify_mode)tsr_take_at_most(in, TSR_VERIFY_ONCE), .tolerate_damage = true};
    tsr_listing listing = {.encoded = tsr_take_bytes(in)};
    TSR_TRY(check_identity(store, head.store_id, err));
    TSR_TRY(tsr_snapshot_load(store, &head, &listing, mode, out, err));
    TSR_TRY(keep_meta(*out, tsr_take_bytes(in), err));
    TSR_TRY(borrow_layers(*out, in, err));
    return tsr_snapshot_lacks_files(*out) ? open_successor(*out, err) : TSR_OK;
}

static bool open_same_pack(const char *path, const tsr_store *store, uint64_t id, tsr_pack **out) {
    uint64_t size = 0;
    *out = NULL;
    if (tsr_size_of_file(path, &size, NULL) == TSR_OK && size > 0 &&
        tsr_pack_open(path, store->path, out, NULL) == TSR_OK && tsr_pack_id(*out) == id)
        return true;
    tsr_pack_release(*out);
    return false;
}

/* A pack that has been replaced or deleted is still there behind the sender's descriptor. */
static tsr_status reopen_pack(tsr_store *store, tsr_decoder *in, tsr_snapshot **out, tsr_error *err) {
    tsr_head head = {.store_id = tsr_take_word(in)};
    tsr_load_mode mode = {.verify = (tsr_verify_mode)tsr_take_at_most(in, TSR_VERIFY_ONCE)};
    tsr_listing listing = {.encoded = tsr_take_bytes(in)};
    tsr_take_bytes(in); /* The metadata, which is in the pack too. */
    uint64_t process = tsr_take_number(in);
    tsr_path borrowed;
    tsr_descriptor_path(&borrowed, process, tsr_take_number(in));
    if (!open_same_pack(store->path, store, head.store_id, &mode.pack) &&
        !open_same_pack(borrowed.text, store, head.store_id, &mode.pack))
        return TSR_FAIL(err, TSR_ERR_CONFLICT, "the pack that was at %s is gone", store->path);
    tsr_status status = tsr_snapshot_load(store, &head, &listing, mode, out, err);
    tsr_pack_release(mode.pack);
    return status;
}

static void take_path(tsr_decoder *in, tsr_path *path) {
    tsr_bytes text = tsr_take_raw(in, tsr_take_at_most(in, TSR_MAX_DIRECTORY));
    path->text[text.size] = '\0';
    memcpy(path->text, text.data, text.size);
}

tsr_status tsr_snapshot_from_token(const void *token, size_t size, tsr_snapshot **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(token, err);
    const uint8_t *bytes = token;
    size_t covered = size - sizeof(uint64_t);
    if (size < sizeof magic + sizeof(uint64_t) || memcmp(bytes, magic, sizeof magic) != 0 ||
        tsr_hash(bytes, covered) != tsr_load_word(bytes + covered))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "these %zu bytes are not a snapshot's token", size);
    tsr_decoder in = tsr_decode(tsr_bytes_of(bytes + sizeof magic, covered - sizeof magic));
    tsr_path path, link;
    take_path(&in, &path);
    take_path(&in, &link);
    bool is_pack = tsr_take_number(&in);
    tsr_store *examined = NULL, *store;
    if (!is_pack)
        TSR_TRY(tsr_store_open(path.text, NULL, &examined, err));
    tsr_store_close(examined);
    TSR_TRY(tsr_store_new(path.text, link.text, is_pack, &store, err));
    tsr_status status = (is_pack ? reopen_pack : reopen)(store, &in, out, err);
    tsr_store_close(store);
    if (status != TSR_OK) {
        tsr_snapshot_close(*out);
        *out = NULL;
    }
    return status;
}
