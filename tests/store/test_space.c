/* What is no longer needed goes away, and nothing else does. */
#include <unistd.h>

#include "fixture.h"

static tsr_gc_result collect(tsr_store *store, bool dry_run, bool thorough) {
    tsr_gc_result result = {.struct_size = sizeof result};
    OK(tsr_store_gc(store, &TSR_SIZED(tsr_gc_options, .dry_run = dry_run, .thorough = thorough), &result, &err));
    return result;
}

static void save(tsr_store *store, const char *collection, size_t frozen, uint64_t step, size_t changing) {
    tsr_txn *txn = begin(store);
    OK(tsr_txn_clear(txn, collection, &err));
    stage_noise(txn, collection, "frozen", 0, frozen);
    stage_noise(txn, collection, "changing", step, changing);
    commit(txn);
}

static void overwrites_leave_no_files_behind(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 0, MIB);
    tsr_snapshot *first = snapshot(f->store, NULL);
    for (uint64_t i = 1; i <= 10; i++)
        put_noise(f->store, NULL, "w", i, MIB);
    assert_int_equal(files_in(f->path, "").count, 4);
    assert_holds(first, "w", 0, MIB);
    tsr_snapshot_close(first);
}

static void many_small_commits_leave_few_files(void **state) {
    fixture *f = *state;
    char name[16];
    for (uint64_t i = 0; i < 400; i++) {
        (void)snprintf(name, sizeof name, "%u", (unsigned)i);
        put_noise(f->store, NULL, name, i, 1000);
        assert_in_range(files_in(f->path, "").count, 4, 20);
    }
    tsr_snapshot *snap = snapshot(f->store, NULL);
    for (uint64_t i = 0; i < 400; i++) {
        (void)snprintf(name, sizeof name, "%u", (unsigned)i);
        assert_holds(snap, name, i, 1000);
    }
    tsr_snapshot_close(snap);
}

static void a_frozen_tensor_is_moved_once_and_pins_nothing(void **state) {
    fixture *f = *state;
    save(f->store, NULL, 5 * MIB, 1, 8 * MIB);
    save(f->store, NULL, 5 * MIB, 2, 8 * MIB);
    file_census second = files_in(f->path, ".data");
    save(f->store, NULL, 5 * MIB, 3, 8 * MIB);
    file_census third = files_in(f->path, ".data");
    assert_in_range(third.bytes, 13 * MIB, 13 * MIB + 64 * KIB);
    assert_string_equal(second.smallest, third.smallest);
    assert_stored(f->store, NULL, "frozen", 0, 5 * MIB);
}

static void prune_keeps_the_newest_matches_and_gives_space_back(void **state) {
    fixture *f = *state;
    save(f->store, "step-9", MIB, 1, 2 * MIB);
    save(f->store, "best", MIB, 2, 10);
    save(f->store, "step-10", MIB, 3, 2 * MIB);
    save(f->store, "step-11", MIB, 4, 2 * MIB);
    tsr_gc_result estimate = {.struct_size = sizeof estimate}, result = estimate;
    OK(tsr_store_prune(f->store, "step-*", 1, &TSR_SIZED(tsr_gc_options, .dry_run = true), &estimate, &err));
    assert_string_equal(collections_in(f->store), "step-9 best step-10 step-11");
    OK(tsr_store_prune(f->store, "step-*", 1, NULL, &result, &err));
    assert_string_equal(collections_in(f->store), "best step-11");
    assert_int_equal(result.dropped, 2);
    assert_in_range(estimate.freed_bytes, 4 * MIB, 4 * MIB + 64 * KIB);
    assert_in_range(result.freed_bytes, 4 * MIB, 4 * MIB + 64 * KIB);
    assert_in_range(files_in(f->path, ".data").bytes, 3 * MIB, 3 * MIB + 64 * KIB);
    assert_stored(f->store, "best", "frozen", 0, MIB);
    assert_stored(f->store, "step-11", "frozen", 0, MIB);
}

static void gc_moves_bytes_without_changing_a_collection(void **state) {
    fixture *f = *state;
    save(f->store, "a", 5 * MIB, 1, 2 * MIB);
    put_noise(f->store, "a", "changing", 2, 10);
    put_noise(f->store, "b", "w", 3, 10);
    tsr_snapshot *snap = snapshot(f->store, "a");
    tsr_store_info info = {.struct_size = sizeof info};
    OK(tsr_store_describe(f->store, &info, &err));
    assert_int_equal(info.logical_bytes, 5 * MIB + 20);
    assert_int_equal(info.stored_bytes, files_in(f->path, "").bytes);
    assert_in_range(info.reclaimable_bytes, 2 * MIB, 2 * MIB + 8 * KIB);
    assert_int_equal(collect(f->store, true, false).freed_bytes, info.reclaimable_bytes);
    assert_in_range(collect(f->store, false, false).freed_bytes, 2 * MIB, 2 * MIB + 8 * KIB);
    assert_int_equal(collect(f->store, false, true).moved_bytes, 0);

    bool changed = true;
    OK(tsr_snapshot_changed(snap, &changed, &err));
    assert_false(changed);
    assert_string_equal(collections_in(f->store), "a b");
    assert_holds(snap, "frozen", 0, 5 * MIB);
    assert_stored(f->store, "a", "frozen", 0, 5 * MIB);
    tsr_snapshot_close(snap);
}

static void only_a_thorough_gc_rewrites_a_mostly_live_file(void **state) {
    fixture *f = *state;
    save(f->store, NULL, 5 * MIB, 1, 100 * KIB);
    put_noise(f->store, NULL, "changing", 2, 10);
    assert_int_equal(collect(f->store, false, false).moved_bytes, 0);
    assert_int_equal(collect(f->store, false, true).moved_bytes, 5 * MIB);
}

static bool keep_first(void *context, const tsr_collection_info *info) {
    *(tsr_collection_info *)context = *info;
    return false;
}

static void a_collection_can_reclaim_only_what_it_alone_uses(void **state) {
    fixture *f = *state;
    save(f->store, "a", 2 * MIB, 1, MIB);
    save(f->store, "b", 2 * MIB, 2, MIB);
    tsr_collection_info info;
    OK(tsr_store_collections(f->store, true, keep_first, &info, &err));
    assert_int_equal(info.logical_bytes, 3 * MIB);
    assert_in_range(info.stored_bytes, 3 * MIB, 3 * MIB + 80 * KIB);
    assert_in_range(info.reclaimable_bytes, MIB, MIB + 80 * KIB);
}

static void nothing_is_deleted_under_an_open_transaction(void **state) {
    fixture *f = *state;
    put_noise(f->store, "old", "w", 1, MIB);
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, "new", "w", 1, MIB);
    tsr_gc_result result = {.struct_size = sizeof result};
    OK(tsr_store_drop(f->store, "old", NULL, &result, &err));
    assert_true(result.deferred_bytes >= MIB);
    commit(txn);
    assert_stored(f->store, "new", "w", 1, MIB);
    assert_int_equal(files_in(f->path, "").count, 4);
}

static void gc_refuses_a_damaged_index_but_a_drop_does_not(void **state) {
    fixture *f = *state;
    save(f->store, "bad", 10, 1, 10);
    flip_bit(files_in(f->path, ".index").largest, 100);
    save(f->store, "good", 5 * MIB, 1, 2 * MIB);
    put_noise(f->store, "good", "changing", 2, 10);
    uint64_t before = files_in(f->path, "").bytes;
    FAILS(tsr_store_gc(f->store, NULL, NULL, &err), TSR_ERR_CORRUPT, ".index is damaged");
    assert_int_equal(files_in(f->path, "").bytes, before);
    OK(tsr_store_drop(f->store, "bad", NULL, NULL, &err));
    OK(tsr_store_verify(f->store, NULL, NULL, &err));
}

static void another_stores_head_gets_nothing_swept(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 10);
    put_noise(open_other(f), NULL, "w", 2, 10);
    file_census ours = files_in(f->path, ".data"), head = files_in(f->path, "HEAD");
    assert_int_equal(rename(scratch(f, "other.tsr/HEAD"), head.largest), 0);
    put_noise(f->store, "new", "w", 3, 10);
    assert_int_equal(access(ours.largest, F_OK), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(overwrites_leave_no_files_behind),
        STORE_TEST(many_small_commits_leave_few_files),
        STORE_TEST(a_frozen_tensor_is_moved_once_and_pins_nothing),
        STORE_TEST(prune_keeps_the_newest_matches_and_gives_space_back),
        STORE_TEST(gc_moves_bytes_without_changing_a_collection),
        STORE_TEST(only_a_thorough_gc_rewrites_a_mostly_live_file),
        STORE_TEST(a_collection_can_reclaim_only_what_it_alone_uses),
        STORE_TEST(nothing_is_deleted_under_an_open_transaction),
        STORE_TEST(gc_refuses_a_damaged_index_but_a_drop_does_not),
        STORE_TEST(another_stores_head_gets_nothing_swept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
