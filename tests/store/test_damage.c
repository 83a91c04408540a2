/* What is verified when, and what a repair makes of damage. */
#include <unistd.h>

#include "fixture.h"

#define SIZE (5 * MIB)

typedef struct {
    tsr_observer observer;
    unsigned counts[TSR_FINDING_RECOVERED + 1];
    char last[TSR_FINDING_RECOVERED + 1][512];
} findings;

static void note(void *context, const tsr_finding *finding) {
    findings *heard = context;
    heard->counts[finding->kind]++;
    (void)snprintf(heard->last[finding->kind], sizeof heard->last[0], "%s", finding->message);
}

static const tsr_observer *listen_into(findings *heard) {
    *heard = (findings){.observer = TSR_SIZED(tsr_observer, .finding = note, .context = heard)};
    return &heard->observer;
}

static void repair(fixture *f, tsr_store *replica, findings *heard) {
    OK(tsr_store_repair(f->store, &TSR_SIZED(tsr_repair_options, .observer = listen_into(heard), .replica = replica),
                        &err));
    OK(tsr_store_verify(f->store, NULL, NULL, &err));
}

/* "a" starts its data file, and "b" follows. */
static void save_pair(tsr_store *store, const char *collection) {
    tsr_txn *txn = begin(store);
    stage_noise(txn, collection, "a", 1, SIZE);
    stage_noise(txn, collection, "b", 2, 100);
    commit(txn);
}

static void a_slice_verifies_only_its_own_blocks(void **state) {
    fixture *f = *state;
    save_pair(f->store, NULL);
    flip_bit(files_in(f->path, ".data").largest, MIB);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *header, *view;
    OK(tsr_snapshot_find(snap, "a", &header, &err));
    const tsr_range sound[] = {{0, MIB, 1}, {MIB + 256 * KIB, TSR_OPEN, 1}, {0, TSR_OPEN, 2 * MIB}};
    for (size_t i = 0; i < 3; i++) {
        OK(tsr_view_slice(header, &sound[i], 1, &view, &err));
        tsr_view_release(view);
    }
    FAILS(tsr_view_slice(header, &(tsr_range){MIB + 5, 0, 0}, 1, &view, &err), TSR_ERR_CORRUPT, "tensor 'a'");
    FAILS(tsr_snapshot_get(snap, "a", &view, &err), TSR_ERR_CORRUPT, "bytes 1048576 to 1310720");
    assert_holds(snap, "b", 2, 100);
    tsr_view_release(header);
    tsr_snapshot_close(snap);
}

static void an_unverified_borrow_excuses_no_later_check(void **state) {
    fixture *f = *state;
    save_pair(f->store, NULL);
    flip_bit(files_in(f->path, ".data").largest, 7);
    tsr_snapshot *trusting;
    tsr_view *view;
    OK(tsr_snapshot_open(f->store, NULL, &TSR_SIZED(tsr_snapshot_options, .skip_verify = true), &trusting, &err));
    OK(tsr_snapshot_get(trusting, "a", &view, &err));
    FAILS(tsr_snapshot_verify(trusting, NULL, &err), TSR_ERR_CORRUPT, "tensor 'a'");
    tsr_txn *txn = begin(open_other(f));
    FAILS(tsr_txn_copy(txn, NULL, "a", view, &err), TSR_ERR_CORRUPT, "tensor 'a'");
    tsr_txn_close(txn);
    tsr_view_release(view);
    tsr_snapshot_close(trusting);
}

static void a_refresh_does_not_hash_shared_blocks_again(void **state) {
    fixture *f = *state;
    save_pair(f->store, NULL);
    tsr_snapshot *old = snapshot(f->store, NULL), *refreshed;
    assert_holds(old, "a", 1, SIZE);
    put_noise(f->store, NULL, "c", 3, 100);
    flip_bit(files_in(f->path, ".data").largest, 7); /* Seen only by whoever hashes again. */
    tsr_view *view;
    OK(tsr_snapshot_refresh(old, &refreshed, &err));
    OK(tsr_snapshot_get(refreshed, "a", &view, &err));
    tsr_view_release(view);
    FAILS(tsr_store_verify(f->store, NULL, NULL, &err), TSR_ERR_CORRUPT, "tensor 'a'");
    tsr_snapshot_close(old);
    tsr_snapshot_close(refreshed);
}

static void a_file_cut_under_an_open_snapshot_is_an_error_and_no_signal(void **state) {
    fixture *f = *state;
    save_pair(f->store, NULL);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    assert_int_equal(truncate(files_in(f->path, ".data").largest, MIB), 0);
    tsr_view *view;
    FAILS(tsr_snapshot_get(snap, "a", &view, &err), TSR_ERR_CORRUPT, "cannot be read");
    FAILS(tsr_snapshot_get(snap, "b", &view, &err), TSR_ERR_CORRUPT, "cannot be read");
    tsr_snapshot_close(snap);
}

static void the_newest_sound_checkpoint_is_found(void **state) {
    fixture *f = *state;
    put_noise(f->store, "step-1", "w", 1, 100);
    put_noise(f->store, "step-2", "w", 2, 100);
    put_noise(f->store, "step-3", "w", 3, SIZE);
    put_noise(f->store, "other", "w", 4, 100);
    flip_bit(files_in(f->path, ".data").largest, 7);
    for (int repaired = 0; repaired < 2; repaired++) {
        findings heard;
        tsr_snapshot *snap;
        OK(tsr_snapshot_open_newest(f->store, "step-*", listen_into(&heard), &snap, &err));
        assert_string_equal(tsr_snapshot_info(snap)->name, "step-2");
        assert_non_null(strstr(heard.last[TSR_FINDING_SKIPPED], "'step-3'"));
        tsr_snapshot_close(snap);
        FAILS(tsr_snapshot_open_newest(f->store, "*-3", NULL, &snap, &err), TSR_ERR_CORRUPT, "is damaged");
        FAILS(tsr_snapshot_open_newest(f->store, "none", NULL, &snap, &err), TSR_ERR_NOT_FOUND, "matches 'none'");
        repair(f, NULL, &heard);
    }
}

static void repair_drops_by_name_what_it_cannot_heal(void **state) {
    fixture *f = *state;
    save_pair(f->store, NULL);
    put_noise(open_other(f), NULL, "a", 99, SIZE); /* A replica with other bytes is no help. */
    flip_bit(files_in(f->path, ".data").largest, 7);
    findings heard;
    repair(f, f->other, &heard);
    assert_string_equal(heard.last[TSR_FINDING_DROPPED], "dropped tensor 'a' of collection 'main'");
    assert_string_equal(names_in(f->store, NULL, NULL), "b");
    assert_int_equal(files_in(scratch(f, "store.tsr/damaged"), ".data").count, 1);
}

static void repair_heals_any_file_from_a_replica_and_keeps_the_order(void **state) {
    fixture *f = *state;
    save_pair(f->store, "first");
    save_pair(open_other(f), "replica");
    for (int damage = 0; damage < 4; damage++) {
        file_census victim = files_in(f->path, damage < 3 ? ".data" : ".index");
        put_noise(f->store, "second", "w", 5, 10);
        if (damage == 0)
            flip_bit(victim.largest, 7);
        else
            assert_int_equal(damage == 1 ? truncate(victim.largest, MIB) : unlink(victim.largest), 0);
        findings heard;
        repair(f, f->other, &heard);
        assert_true(heard.counts[TSR_FINDING_HEALED] > 0 && heard.counts[TSR_FINDING_DROPPED] == 0);
        assert_string_equal(collections_in(f->store), "first second");
        assert_stored(f->store, "first", "a", 1, SIZE);
        assert_stored(f->store, "first", "b", 2, 100);
        OK(tsr_store_drop(f->store, "second", NULL, NULL, &err));
    }
}

static void save_many(tsr_store *store) {
    char name[32];
    tsr_txn *txn = begin(store);
    for (unsigned i = 0; i < 10000; i++) {
        (void)snprintf(name, sizeof name, "layer.%04u", i);
        stage_noise(txn, NULL, name, i, 8);
    }
    commit(txn);
}

static void damage_to_part_of_an_index_costs_only_that_part(void **state) {
    fixture *f = *state;
    save_many(f->store);
    flip_bit(files_in(f->path, ".index").largest, 64 * KIB + 2000);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *view;
    FAILS(tsr_snapshot_get(snap, "layer.0000", &view, &err), TSR_ERR_CORRUPT, ".index is damaged");
    assert_holds(snap, "layer.9999", 9999, 8);
    tsr_snapshot_close(snap);
    findings heard;
    repair(f, NULL, &heard);
    assert_non_null(strstr(heard.last[TSR_FINDING_DROPPED], "of its 10000 tensors"));
    assert_stored(f->store, NULL, "layer.9999", 9999, 8);
}

static void a_lost_top_index_never_brings_old_values_back(void **state) {
    fixture *f = *state;
    save_many(f->store);
    put_noise(f->store, NULL, "layer.0005", 77, 8);
    assert_int_equal(unlink(files_in(f->path, ".index").smallest), 0);
    findings heard;
    repair(f, NULL, &heard);
    assert_int_equal(heard.counts[TSR_FINDING_RECOVERED], 10000);
    assert_string_equal(names_in(f->store, NULL, NULL), "");
    assert_stored(f->store, "main.salvaged", "layer.0005", 5, 8);
}

static void one_damaged_copy_of_head_loses_nothing(void **state) {
    fixture *f = *state;
    save_pair(f->store, NULL);
    for (uint64_t offset = 70; offset < 8192; offset += 4096) {
        flip_bit(scratch(f, "store.tsr/HEAD"), offset);
        assert_stored(f->store, NULL, "b", 2, 100);
        FAILS(tsr_store_verify(f->store, NULL, NULL, &err), TSR_ERR_CORRUPT, "HEAD is damaged");
        findings heard;
        repair(f, NULL, &heard);
        assert_int_equal(heard.counts[TSR_FINDING_HEALED], 1);
    }
}

static void a_lost_head_is_rebuilt_and_the_user_is_told(void **state) {
    fixture *f = *state;
    save_many(f->store);
    put_noise(f->store, "later", "w", 1, 10);
    put_noise(f->store, NULL, "layer.0005", 77, 8);
    assert_int_equal(truncate(scratch(f, "store.tsr/HEAD"), 10), 0);
    findings heard;
    repair(f, NULL, &heard);
    assert_non_null(strstr(heard.last[TSR_FINDING_RECOVERED], "may not be its latest"));
    assert_string_equal(collections_in(f->store), "later main");
    assert_stored(f->store, NULL, "layer.0005", 77, 8);
    assert_stored(f->store, NULL, "layer.0006", 6, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_slice_verifies_only_its_own_blocks),
        STORE_TEST(an_unverified_borrow_excuses_no_later_check),
        STORE_TEST(a_refresh_does_not_hash_shared_blocks_again),
        STORE_TEST(a_file_cut_under_an_open_snapshot_is_an_error_and_no_signal),
        STORE_TEST(the_newest_sound_checkpoint_is_found),
        STORE_TEST(repair_drops_by_name_what_it_cannot_heal),
        STORE_TEST(repair_heals_any_file_from_a_replica_and_keeps_the_order),
        STORE_TEST(damage_to_part_of_an_index_costs_only_that_part),
        STORE_TEST(a_lost_top_index_never_brings_old_values_back),
        STORE_TEST(one_damaged_copy_of_head_loses_nothing),
        STORE_TEST(a_lost_head_is_rebuilt_and_the_user_is_told),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
