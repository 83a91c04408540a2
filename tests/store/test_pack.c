/* A pack is a read-only store in one file, whose bytes depend on its contents alone. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

typedef struct {
    uint8_t *data;
    size_t size;
} buffer;

static tsr_status append(void *context, const void *data, size_t size, tsr_error *unused) {
    (void)unused;
    buffer *out = context;
    assert_non_null(out->data = realloc(out->data, out->size + size));
    memcpy(out->data + out->size, data, size);
    out->size += size;
    return TSR_OK;
}

static buffer packed(tsr_store *store, const char *collection, const char *glob) {
    buffer out = {0};
    tsr_snapshot *snap = snapshot(store, collection);
    OK(tsr_snapshot_pack(snap, &TSR_SIZED(tsr_pack_options, .glob = glob), (tsr_sink){append, &out}, &err));
    tsr_snapshot_close(snap);
    return out;
}

static void assert_same_and_free(buffer a, buffer b) {
    assert_int_equal(a.size, b.size);
    assert_memory_equal(a.data, b.data, a.size);
    free(a.data);
    free(b.data);
}

/* Packs a collection and renames the file into place. The path is good until the next call. */
static const char *publish(const fixture *f, const char *collection, const char *name) {
    static char path[400];
    (void)snprintf(path, sizeof path, "%s", scratch(f, name));
    buffer pack = packed(f->store, collection, NULL);
    FILE *file = fopen(scratch(f, "next"), "wb");
    assert_int_equal(fwrite(pack.data, 1, pack.size, file), pack.size);
    assert_int_equal(fclose(file), 0);
    assert_int_equal(rename(scratch(f, "next"), path), 0);
    free(pack.data);
    return path;
}

static tsr_store *open_pack(const char *path) {
    tsr_store *pack;
    OK(tsr_store_open(path, NULL, &pack, &err));
    assert_true(tsr_store_is_pack(pack));
    return pack;
}

static void set_text(tsr_txn *txn, const char *collection, const char *tensor, const char *key, const char *text) {
    tsr_value value = {TSR_VALUE_STRING, .data = text, .size = strlen(text)};
    OK(tsr_txn_set_meta(txn, collection, tensor, key, &value, &err));
}

static void stage_small_model(tsr_txn *txn, const char *collection) {
    stage_noise(txn, collection, "a", 1, 70);
    stage_noise(txn, collection, "empty", 0, 0);
    OK(tsr_txn_tie(txn, collection, "b", "a", &err));
    set_text(txn, collection, "a", "note", "x");
    set_text(txn, collection, NULL, "kind", "test");
    OK(tsr_txn_put_file(txn, collection, "config.json", "{}", 2, &err));
}

static void a_pack_is_read_in_place_and_aligned(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_small_model(txn, "step");
    stage_noise(txn, "step", "big", 2, MIB + 3);
    commit(txn);
    tsr_store *pack = open_pack(publish(f, "step", "model"));

    assert_string_equal(collections_in(pack), "main");
    assert_string_equal(names_in(pack, NULL, NULL), "a b big empty");
    tsr_snapshot *snap = snapshot(pack, NULL);
    assert_int_equal(tsr_snapshot_info(snap)->tensors, 4);
    assert_int_equal(tsr_snapshot_info(snap)->logical_bytes, 140 + MIB + 3);
    assert_holds(snap, "big", 2, MIB + 3);
    tsr_view *a, *b, *big, *file;
    OK(tsr_snapshot_get(snap, "a", &a, &err));
    OK(tsr_snapshot_get(snap, "b", &b, &err));
    OK(tsr_snapshot_get(snap, "big", &big, &err));
    OK(tsr_snapshot_get_file(snap, "config.json", &file, &err));
    assert_memory_equal(tsr_view_tensor(file)->data, "{}", 2);
    assert_true(tsr_view_tie_group(a) != 0 && tsr_view_tie_group(a) == tsr_view_tie_group(b));
    assert_ptr_equal(tsr_view_tensor(a)->data, tsr_view_tensor(b)->data);
    assert_int_equal((uintptr_t)tsr_view_tensor(a)->data % TSR_ALIGNMENT, 0);
    assert_int_equal((uintptr_t)tsr_view_tensor(big)->data % 4096, 0);
    tsr_view_release(a);
    tsr_view_release(b);
    tsr_view_release(big);
    tsr_view_release(file);
    tsr_snapshot_close(snap);
    FAILS(tsr_snapshot_open(pack, "step", NULL, &snap, &err), TSR_ERR_NOT_FOUND, "no collection");
    tsr_store_close(pack);
}

static void history_leaves_no_trace_in_a_pack(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_small_model(txn, "direct");
    stage_noise(txn, "direct", "same.1", 5, 40);
    stage_noise(txn, "direct", "same.2", 5, 40);
    commit(txn);

    tsr_store *other = open_other(f);
    put_noise(other, NULL, "same.2", 5, 40);
    put_noise(other, NULL, "b", 1, 70);
    put_noise(other, NULL, "same.1", 5, 40);
    txn = begin(other);
    OK(tsr_txn_put_file(txn, NULL, "config.json", "{}", 2, &err));
    OK(tsr_txn_tie(txn, NULL, "gone", "same.1", &err));
    OK(tsr_txn_tie(txn, NULL, "a", "b", &err));
    set_text(txn, NULL, NULL, "kind", "draft");
    set_text(txn, NULL, NULL, "old", "key");
    commit(txn);
    txn = begin(other);
    OK(tsr_txn_remove(txn, NULL, "gone", &err));
    OK(tsr_txn_set_meta(txn, NULL, NULL, "old", NULL, &err));
    set_text(txn, NULL, NULL, "kind", "test");
    set_text(txn, NULL, "a", "note", "x");
    stage_noise(txn, NULL, "empty", 0, 0);
    commit(txn);
    assert_same_and_free(packed(f->store, "direct", NULL), packed(other, NULL, NULL));

    tsr_store *pack = open_pack(publish(f, "direct", "m.tsrpack"));
    assert_same_and_free(packed(pack, NULL, NULL), packed(other, NULL, NULL));
    tsr_store_close(pack);
}

static void a_glob_packs_what_a_collection_of_the_matches_would(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_small_model(txn, "whole");
    stage_small_model(txn, "part");
    OK(tsr_txn_remove(txn, "part", "b", &err));
    commit(txn);
    assert_same_and_free(packed(f->store, "whole", "[ae]*"), packed(f->store, "part", NULL));
    tsr_snapshot *snap = snapshot(f->store, "whole");
    FAILS(tsr_snapshot_pack(snap, &TSR_SIZED(tsr_pack_options, .glob = "z"), (tsr_sink){append, NULL}, &err),
          TSR_ERR_NOT_FOUND, "matches");
    tsr_snapshot_close(snap);
}

static void ties_of_two_packs_stay_apart_in_one_collection(void **state) {
    fixture *f = *state;
    const char *const names[][2] = {{"a", "b"}, {"c", "d"}};
    uint64_t groups[2];
    for (size_t i = 0; i < 2; i++) {
        tsr_txn *txn = begin(f->store);
        OK(tsr_txn_clear(txn, NULL, &err));
        stage_noise(txn, NULL, names[i][0], 1, 8);
        OK(tsr_txn_tie(txn, NULL, names[i][1], names[i][0], &err));
        commit(txn);
        tsr_store *pack = open_pack(publish(f, NULL, "m.tsrpack"));
        tsr_snapshot *snap = snapshot(pack, NULL);
        tsr_view *view;
        OK(tsr_snapshot_find(snap, names[i][0], &view, &err));
        groups[i] = tsr_view_tie_group(view); /* Which tsr_txn_copy keeps. */
        tsr_view_release(view);
        tsr_snapshot_close(snap);
        tsr_store_close(pack);
    }
    assert_int_not_equal(groups[0], groups[1]);
}

static tsr_status open_and_verify(const char *path) {
    tsr_store *pack;
    tsr_status status = tsr_store_open(path, NULL, &pack, &err);
    if (status == TSR_OK)
        status = tsr_store_verify(pack, NULL, NULL, &err);
    tsr_store_close(pack);
    return status;
}

static void flip(int fd, off_t offset, unsigned bit) {
    uint8_t byte;
    assert_int_equal(pread(fd, &byte, 1, offset), 1);
    byte ^= (uint8_t)(1U << bit);
    assert_int_equal(pwrite(fd, &byte, 1, offset), 1);
}

static void every_flipped_bit_and_every_cut_is_damage(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_small_model(txn, NULL);
    commit(txn);
    const char *path = publish(f, NULL, "without-a-suffix");
    int fd = open(path, O_RDWR | O_CLOEXEC);
    off_t size = lseek(fd, 0, SEEK_END);
    for (off_t at = 0; at < size; at++) {
        for (unsigned bit = 0; bit < 8; bit++) {
            flip(fd, at, bit);
            FAILS(open_and_verify(path), TSR_ERR_CORRUPT, "damaged");
            flip(fd, at, bit);
        }
    }
    OK(open_and_verify(path));
    for (off_t length = size + 1; length > 0; length--) {
        assert_int_equal(ftruncate(fd, length), 0);
        assert_int_equal(open_and_verify(path), length == size ? TSR_OK : TSR_ERR_CORRUPT);
    }
    close(fd);
    path = publish(f, NULL, "m.tsrpack");
    assert_int_equal(truncate(path, 0), 0);
    FAILS(open_and_verify(path), TSR_ERR_CORRUPT, "cut short");
}

static void damage_around_a_list_of_checksums_is_found_and_never_copied(void **state) {
    fixture *f = *state;
    const size_t size = 256 * KIB + 1, start = 64;
    put_noise(f->store, NULL, "w", 1, size);
    const size_t places[] = {start + size - 1, start + size, start + size + 7, start + size + 22};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *path = publish(f, NULL, "m.tsrpack");
        flip_bit(path, places[i]);
        tsr_store *pack = open_pack(path);
        tsr_snapshot *snap = snapshot(pack, NULL);
        tsr_txn *txn = begin(f->store);
        FAILS(tsr_txn_copy_collection(txn, "copy", snap, &err), TSR_ERR_CORRUPT, "m.tsrpack");
        tsr_txn_close(txn);
        buffer out = {0};
        FAILS(tsr_snapshot_pack(snap, NULL, (tsr_sink){append, &out}, &err), TSR_ERR_CORRUPT, "m.tsrpack");
        free(out.data);
        FAILS(tsr_snapshot_verify(snap, NULL, &err), TSR_ERR_CORRUPT, "m.tsrpack");
        tsr_snapshot_close(snap);
        tsr_store_close(pack);
    }
}

static void a_damaged_segment_spares_the_others(void **state) {
    fixture *f = *state;
    enum { COUNT = 500 };
    char name[TSR_MAX_NAME + 1];
    tsr_txn *txn = begin(f->store);
    for (int i = 0; i < COUNT; i++) {
        (void)snprintf(name, sizeof name, "%03d%0400d", i, 0);
        stage_noise(txn, NULL, name, 1, 1);
    }
    commit(txn);
    const char *path = publish(f, NULL, "m.tsrpack");
    tsr_store *pack = open_pack(path);
    tsr_snapshot *snap = snapshot(pack, NULL);
    for (int i = 0; i < COUNT; i++) {
        (void)snprintf(name, sizeof name, "%03d%0400d", i, 0);
        assert_holds(snap, name, 1, 1);
        char prefix[4] = {name[0], name[1], name[2]};
        assert_string_equal(names_in(pack, NULL, prefix), name);
    }
    tsr_snapshot_close(snap);

    flip_bit(path, 100 * KIB);
    snap = snapshot(pack, NULL);
    assert_holds(snap, name, 1, 1);
    tsr_iter *iter;
    tsr_view *view;
    OK(tsr_iter_open(snap, NULL, &iter, &err));
    while (tsr_iter_next(iter, &view, &err) == TSR_OK && view)
        tsr_view_release(view);
    FAILS(tsr_iter_next(iter, &view, &err), TSR_ERR_CORRUPT, "index");
    tsr_iter_close(iter);
    tsr_snapshot_close(snap);
    tsr_store_close(pack);
}

static void a_pack_that_is_cut_under_a_reader_gives_an_error_and_no_signal(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "a", 1, 8);
    put_noise(f->store, NULL, "w", 1, MIB);
    const char *path = publish(f, NULL, "m.tsrpack");
    tsr_store *pack = open_pack(path);
    tsr_snapshot *warm = snapshot(pack, NULL), *cold = snapshot(pack, NULL);
    assert_holds(warm, "a", 1, 8);
    assert_int_equal(truncate(path, 4096), 0);
    tsr_view *view;
    FAILS(tsr_snapshot_get(warm, "w", &view, &err), TSR_ERR_CORRUPT, "cannot be read");
    FAILS(tsr_snapshot_get(cold, "w", &view, &err), TSR_ERR_CORRUPT, "ends before");
    tsr_snapshot_close(warm);
    tsr_snapshot_close(cold);
    tsr_store_close(pack);
}

static void a_reader_keeps_a_replaced_pack_and_can_move_on_to_the_new_one(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 100 * KIB);
    tsr_store *pack = open_pack(publish(f, NULL, "m.tsrpack"));
    tsr_snapshot *old = snapshot(pack, NULL), *fresh, *sent;
    bool changed = true;
    publish(f, NULL, "m.tsrpack");
    OK(tsr_snapshot_changed(old, &changed, &err));
    assert_false(changed);

    put_noise(f->store, NULL, "w", 2, 100 * KIB);
    publish(f, NULL, "m.tsrpack");
    OK(tsr_snapshot_wait(old, -1, NULL, &changed, &err));
    assert_true(changed);
    OK(tsr_snapshot_refresh(old, &fresh, &err));
    assert_holds(fresh, "w", 2, 100 * KIB);
    assert_holds(old, "w", 1, 100 * KIB);
    assert_stored(pack, NULL, "w", 2, 100 * KIB);

    void *token;
    size_t size;
    OK(tsr_snapshot_token(old, &token, &size, &err));
    OK(tsr_snapshot_from_token(token, size, &sent, &err));
    assert_holds(sent, "w", 1, 100 * KIB);
    tsr_snapshot_close(sent);
    tsr_snapshot_close(old);
    FAILS(tsr_snapshot_from_token(token, size, &sent, &err), TSR_ERR_CONFLICT, "is gone");
    tsr_free(token);
    tsr_snapshot_close(fresh);
    tsr_store_close(pack);
}

static void writers_refuse_a_pack_and_a_repair_draws_on_one(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 8 * KIB);
    tsr_store *pack = open_pack(publish(f, NULL, "m.tsrpack")), *created;
    tsr_txn *txn;
    FAILS(tsr_txn_begin(pack, NULL, &txn, &err), TSR_ERR_NOT_A_STORE, "read-only");
    FAILS(tsr_store_gc(pack, NULL, NULL, &err), TSR_ERR_NOT_A_STORE, "read-only");
    FAILS(tsr_store_drop(pack, "main", NULL, NULL, &err), TSR_ERR_NOT_A_STORE, "read-only");
    FAILS(tsr_store_prune(pack, "*", 0, NULL, NULL, &err), TSR_ERR_NOT_A_STORE, "read-only");
    FAILS(tsr_store_repair(pack, NULL, &err), TSR_ERR_NOT_A_STORE, "read-only");
    FAILS(tsr_store_open(scratch(f, "new.tsrpack"), &TSR_SIZED(tsr_store_options, .create = true), &created, &err),
          TSR_ERR_ARGUMENT, "export");

    flip_bit(files_in(f->path, ".data").largest, 100);
    OK(tsr_store_repair(f->store, &TSR_SIZED(tsr_repair_options, .replica = pack), &err));
    assert_stored(f->store, NULL, "w", 1, 8 * KIB);
    tsr_store_close(pack);
}

static void the_released_pack_opens_and_is_written_the_same_today(void **state) {
    (void)state;
    tsr_store *pack = open_pack(TEST_DIRECTORY "/pack-1.tsrpack");
    OK(tsr_store_verify(pack, NULL, NULL, &err));
    assert_string_equal(names_in(pack, NULL, "per_"), "per_row per_row.tied per_tensor");
    buffer file = {malloc(64 * KIB), 0};
    FILE *stream = fopen(TEST_DIRECTORY "/pack-1.tsrpack", "rb");
    file.size = fread(file.data, 1, 64 * KIB, stream);
    (void)fclose(stream);
    assert_same_and_free(packed(pack, NULL, NULL), file);
    tsr_store_close(pack);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_pack_is_read_in_place_and_aligned),
        STORE_TEST(history_leaves_no_trace_in_a_pack),
        STORE_TEST(a_glob_packs_what_a_collection_of_the_matches_would),
        STORE_TEST(ties_of_two_packs_stay_apart_in_one_collection),
        STORE_TEST(every_flipped_bit_and_every_cut_is_damage),
        STORE_TEST(damage_around_a_list_of_checksums_is_found_and_never_copied),
        STORE_TEST(a_damaged_segment_spares_the_others),
        STORE_TEST(a_pack_that_is_cut_under_a_reader_gives_an_error_and_no_signal),
        STORE_TEST(a_reader_keeps_a_replaced_pack_and_can_move_on_to_the_new_one),
        STORE_TEST(writers_refuse_a_pack_and_a_repair_draws_on_one),
        cmocka_unit_test(the_released_pack_opens_and_is_written_the_same_today),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
