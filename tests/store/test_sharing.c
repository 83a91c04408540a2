/* Equal payloads are stored once, and unequal ones never are. */
#include "fixture.h"

#define SIZE (3 * MIB)

static void assert_copies(const char *directory, size_t copies) {
    assert_in_range(files_in(directory, ".data").bytes, copies * SIZE, copies * SIZE + 64 * KIB);
}

static void copy_collection(tsr_store *from, const char *source, tsr_store *to, const char *destination) {
    tsr_snapshot *snap = snapshot(from, source);
    tsr_txn *txn = begin(to);
    OK(tsr_txn_copy_collection(txn, destination, snap, &err));
    commit(txn);
    tsr_snapshot_close(snap);
}

static void equals_in_one_transaction_are_stored_once(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "a", 1, SIZE);
    stage_noise(txn, NULL, "b", 2, SIZE);
    stage_noise(txn, "other", "c", 1, SIZE);
    stage_noise(txn, NULL, "d", 3, 100);
    commit(txn);
    assert_copies(f->path, 2);
    assert_stored(f->store, "other", "c", 1, SIZE);
    assert_stored(f->store, NULL, "b", 2, SIZE);
    assert_stored(f->store, NULL, "d", 3, 100);
}

static void a_checkpoint_shares_with_the_last_under_any_name(void **state) {
    fixture *f = *state;
    put_noise(f->store, "1", "w", 1, SIZE);
    put_noise(f->store, "2", "w", 1, SIZE);
    put_noise(f->store, "3", "renamed", 1, SIZE);
    assert_int_equal(files_in(f->path, ".data").count, 1);
    assert_stored(f->store, "3", "renamed", 1, SIZE);
}

static void an_old_collection_shares_if_it_is_the_target_or_a_base(void **state) {
    fixture *f = *state;
    put_noise(f->store, "a", "w", 1, SIZE);
    put_noise(f->store, "b", "w", 2, SIZE);
    for (const char *name = "cdefgh"; *name; name++)
        put_noise(f->store, (char[]){*name, 0}, "w", 3, 10);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_clear(txn, "a", &err));
    FAILS(tsr_txn_add_base(txn, "absent", &err), TSR_ERR_NOT_FOUND, "'absent'");
    OK(tsr_txn_add_base(txn, "b", &err));
    stage_noise(txn, "a", "w", 1, SIZE);
    stage_noise(txn, "a", "x", 2, SIZE);
    commit(txn);
    assert_copies(f->path, 2);
}

/* Streams noise with two bytes changed, if they are inside it. */
static void stream_variant(fixture *f, const char *collection, size_t first, size_t second) {
    uint8_t *bytes = noise(1, SIZE);
    bytes[first] ^= 1;
    bytes[second] ^= 2;
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_put_begin(txn, collection, "w",
                         &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){SIZE}), &err));
    for (size_t done = 0; done < SIZE; done += 96 * KIB)
        OK(tsr_txn_put_write(txn, bytes + done, 96 * KIB, &err));
    OK(tsr_txn_put_end(txn, NULL, &err));
    commit(txn);

    tsr_snapshot *snap = snapshot(f->store, collection);
    tsr_view *view;
    OK(tsr_snapshot_get(snap, "w", &view, &err));
    assert_int_equal(memcmp(tsr_view_tensor(view)->data, bytes, SIZE), 0);
    tsr_view_release(view);
    tsr_snapshot_close(snap);
    free(bytes);
}

static void a_stream_that_departs_late_from_its_lookalikes_is_stored_right(void **state) {
    fixture *f = *state;
    stream_variant(f, "early", MIB, SIZE);
    stream_variant(f, "late", SIZE, SIZE - 1);
    stream_variant(f, "both", MIB, SIZE - 1); /* Starts like one and ends like the other. */
    assert_copies(f->path, 3);
    stream_variant(f, "early again", MIB, SIZE);
    stream_variant(f, "late again", SIZE, SIZE - 1);
    assert_copies(f->path, 3);
}

static void a_new_save_never_leans_on_a_damaged_copy(void **state) {
    fixture *f = *state;
    for (size_t offset = SIZE - 1; offset < SIZE + 16; offset += 16) { /* In the payload, then in its checksums. */
        put_noise(f->store, "old", "w", offset, SIZE);
        flip_bit(files_in(f->path, ".data").largest, offset);
        put_noise(f->store, "new", "w", offset, SIZE);
        assert_stored(f->store, "new", "w", offset, SIZE);
        OK(tsr_store_prune(f->store, "*", 0, NULL, NULL, &err));
    }
}

static void a_copy_inside_a_store_moves_nothing(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, SIZE);
    put_noise(f->store, "copy", "replaced", 2, 10);
    copy_collection(f->store, NULL, f->store, "copy");
    assert_int_equal(files_in(f->path, ".data").count, 1);
    assert_string_equal(names_in(f->store, "copy", NULL), "w");
}

static void a_copy_of_a_dropped_collection_brings_its_bytes_back(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, SIZE);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    OK(tsr_store_drop(f->store, NULL, NULL, NULL, &err));
    assert_copies(f->path, 0);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_copy_collection(txn, NULL, snap, &err));
    commit(txn);
    tsr_snapshot_close(snap);
    assert_stored(f->store, NULL, "w", 1, SIZE);
}

static void a_copy_between_stores_moves_only_what_is_missing_and_sound(void **state) {
    fixture *f = *state;
    tsr_store *host = open_other(f);
    put_noise(f->store, NULL, "base", 1, SIZE);
    copy_collection(f->store, NULL, host, "v1");
    put_noise(f->store, NULL, "adapter", 2, 100);
    copy_collection(f->store, NULL, host, "v2");
    assert_copies(tsr_store_path(host), 1);
    assert_stored(host, "v2", "adapter", 2, 100);

    put_noise(f->store, NULL, "big", 3, 2 * SIZE);
    flip_bit(files_in(f->path, ".data").largest, SIZE);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_txn *txn = begin(host);
    FAILS(tsr_txn_copy_collection(txn, "v2", snap, &err), TSR_ERR_CORRUPT, "tensor 'big'");
    FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_ARGUMENT, "failed earlier");
    tsr_txn_close(txn);
    tsr_snapshot_close(snap);
    assert_string_equal(names_in(host, "v2", NULL), "adapter base");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(equals_in_one_transaction_are_stored_once),
        STORE_TEST(a_checkpoint_shares_with_the_last_under_any_name),
        STORE_TEST(an_old_collection_shares_if_it_is_the_target_or_a_base),
        STORE_TEST(a_stream_that_departs_late_from_its_lookalikes_is_stored_right),
        STORE_TEST(a_new_save_never_leans_on_a_damaged_copy),
        STORE_TEST(a_copy_inside_a_store_moves_nothing),
        STORE_TEST(a_copy_of_a_dropped_collection_brings_its_bytes_back),
        STORE_TEST(a_copy_between_stores_moves_only_what_is_missing_and_sound),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
