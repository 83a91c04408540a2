/* Any bytes as a pack, with the checksums of its index made right, as a forger would make them. */
#include <sys/mman.h>
#include <unistd.h>

#include "base/hash.h"
#include "os/directory.h"
#include "store/format/pack.h"

enum { ROOT_OFFSET_AT = 48 };

static void require(bool condition) {
    if (!condition)
        abort();
}

static void seal_root(tsr_bytes input, uint64_t offset, tsr_encoder *out) {
    tsr_pack_root root = {0};
    tsr_bytes given = tsr_bytes_of(input.data + offset, input.size - offset);
    if (tsr_pack_root_decode(given, offset, "input", &root, NULL) == TSR_OK) {
        for (tsr_pack_segment *it = root.segments; it < root.segments + root.segment_count; it++)
            it->digest = tsr_hash(input.data + it->offset, it->size);
        tsr_pack_root_encode(out, &root);
    } else {
        tsr_put_raw(out, given.data, given.size);
    }
    free(root.segments);
}

static void seal(tsr_bytes input, tsr_encoder *out) {
    uint64_t offset = input.size > TSR_PACK_PREAMBLE ? tsr_load_word(input.data + ROOT_OFFSET_AT) : 0;
    if (offset < TSR_PACK_PREAMBLE || offset >= input.size) {
        tsr_put_raw(out, input.data, input.size);
        return;
    }
    tsr_put_raw(out, input.data, offset);
    seal_root(input, offset, out);
    require(!out->failed);
    tsr_pack_preamble_encode(out->data,
                             &(tsr_pack_preamble){.file_size = out->size,
                                                  .root_offset = offset,
                                                  .root_digest = tsr_hash(out->data + offset, out->size - offset)});
}

static tsr_status hash_piece(void *sum, const void *data, size_t size, tsr_error *err) {
    (void)err;
    *(uint64_t *)sum += tsr_hash(data, size);
    return TSR_OK;
}

static void read_meta(const tsr_meta *meta, uint64_t *sum) {
    const char *key;
    tsr_value value;
    for (size_t i = 0; tsr_meta_at(meta, i, &key, &value); i++)
        *sum += strlen(key) + tsr_hash(value.data, value.size);
}

static void read_all(tsr_snapshot *snap, tsr_iter *iter, bool are_files) {
    uint64_t sum = 0;
    tsr_meta meta;
    if (tsr_snapshot_meta(snap, &meta, NULL) == TSR_OK)
        read_meta(&meta, &sum);
    for (tsr_view *view, *found; tsr_iter_next(iter, &view, NULL) == TSR_OK && view; tsr_view_release(view)) {
        if (!are_files) {
            require(tsr_snapshot_find(snap, tsr_view_name(view), &found, NULL) == TSR_OK);
            tsr_view_release(found);
        }
        (void)tsr_view_stream(view, NULL, 0, (tsr_sink){hash_piece, &sum}, NULL);
        if (tsr_view_meta(view, &meta, NULL) == TSR_OK)
            read_meta(&meta, &sum);
    }
    tsr_iter_close(iter);
}

static void use(tsr_store *store) {
    tsr_snapshot *snap;
    tsr_iter *iter;
    require(tsr_snapshot_open(store, NULL, &TSR_SIZED(tsr_snapshot_options, .skip_verify = true), &snap, NULL) ==
            TSR_OK);
    if (tsr_iter_open(snap, NULL, &iter, NULL) == TSR_OK)
        read_all(snap, iter, false);
    if (tsr_iter_open_files(snap, NULL, &iter, NULL) == TSR_OK)
        read_all(snap, iter, true);
    (void)tsr_snapshot_pack(snap, NULL, (tsr_sink){hash_piece, &(uint64_t){0}}, NULL);
    tsr_snapshot_close(snap);
    (void)tsr_store_verify(store, NULL, NULL, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    tsr_encoder pack = {0};
    seal(tsr_bytes_of(data, size), &pack);
    int fd = memfd_create("pack", MFD_CLOEXEC);
    require(fd >= 0 && write(fd, pack.data, pack.size) == (ssize_t)pack.size);
    free(pack.data);
    tsr_path path;
    tsr_store *store;
    if (tsr_store_open(tsr_descriptor_path(&path, (uint64_t)getpid(), (uint64_t)fd), NULL, &store, NULL) == TSR_OK)
        use(store);
    tsr_store_close(store);
    close(fd);
    return 0;
}
