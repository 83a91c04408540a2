/* Writers that overlap, and readers that follow them. */
#include <sys/wait.h>
#include <unistd.h>

#include "fixture.h"

static void overlapping_writers_rebase_and_the_last_wins(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "removed", 1, 100);
    tsr_txn *slow = begin(f->store), *fast = begin(f->store);
    stage_noise(slow, NULL, "both", 2, 100);
    stage_noise(fast, NULL, "both", 3, 100);
    stage_noise(fast, NULL, "fast", 4, 100);
    OK(tsr_txn_remove(slow, NULL, "removed", &err));
    OK(tsr_txn_remove(fast, NULL, "removed", &err));
    assert_int_equal(commit(fast), 2);
    assert_int_equal(commit(slow), 3);
    assert_string_equal(names_in(f->store, NULL, NULL), "both fast");
    assert_stored(f->store, NULL, "both", 2, 100);
}

static void assert_conflicts(fixture *f, tsr_txn *txn, const char *words) {
    FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_CONFLICT, words);
    tsr_txn_close(txn);
    OK(tsr_store_verify(f->store, NULL, NULL, &err));
}

static void an_expected_generation_is_per_collection(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 100);
    put_noise(f->store, "unrelated", "w", 2, 100);
    for (uint64_t expected = 0; expected <= 2; expected += 2) {
        tsr_txn *txn = begin(f->store);
        OK(tsr_txn_expect(txn, NULL, expected, &err));
        stage_noise(txn, NULL, "w", 3, 3 * MIB);
        assert_conflicts(f, txn, "is at generation 1");
        assert_int_equal(files_in(f->path, ".data").count, 2);
    }
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_expect(txn, NULL, 1, &err));
    OK(tsr_txn_expect(txn, "absent", 0, &err));
    stage_noise(txn, NULL, "w", 3, 100);
    commit(txn);
    assert_string_equal(collections_in(f->store), "unrelated main");
}

static void a_rename_does_not_undo_another_writers_put(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 100);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_rename(txn, NULL, "w", "x", &err));
    put_noise(f->store, NULL, "w", 2, 100);
    assert_conflicts(f, txn, "expected 1");
    assert_stored(f->store, NULL, "w", 2, 100);
}

typedef struct {
    uint8_t bytes[4096];
    size_t size;
} token;

/* Stages one tensor in a process of its own, which is gone by the time this returns. */
static token prepare_elsewhere(fixture *f, const char *name, uint64_t seed) {
    int channel[2];
    assert_int_equal(pipe(channel), 0);
    pid_t child = fork();
    if (child == 0) {
        tsr_txn *txn = begin(f->store);
        void *bytes;
        size_t size;
        stage_noise(txn, NULL, name, seed, 3 * MIB);
        _exit(tsr_txn_prepare(txn, &bytes, &size, NULL) != TSR_OK || write(channel[1], bytes, size) != (ssize_t)size);
    }
    close(channel[1]);
    token result;
    result.size = (size_t)read(channel[0], result.bytes, sizeof result.bytes);
    close(channel[0]);
    int outcome = -1;
    waitpid(child, &outcome, 0);
    assert_int_equal(outcome, 0);
    return result;
}

static void prepared_work_lands_in_one_commit(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "old", 9, 100);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_clear(txn, NULL, &err));
    token first = prepare_elsewhere(f, "rank0", 1), second = prepare_elsewhere(f, "rank1", 2);
    put_noise(f->store, "bystander", "w", 3, 100);
    OK(tsr_txn_adopt(txn, first.bytes, first.size, &err));
    OK(tsr_txn_adopt(txn, second.bytes, second.size, &err));
    assert_string_equal(names_in(f->store, NULL, NULL), "old");
    commit(txn);
    assert_string_equal(names_in(f->store, NULL, NULL), "rank0 rank1");
    assert_stored(f->store, NULL, "rank1", 2, 3 * MIB);
}

static void a_damaged_foreign_or_collected_token_is_refused(void **state) {
    fixture *f = *state;
    token work = prepare_elsewhere(f, "w", 1);
    tsr_txn *txn = begin(open_other(f));
    FAILS(tsr_txn_adopt(txn, work.bytes, work.size, &err), TSR_ERR_ARGUMENT, "another store");
    for (size_t size = 0; size < work.size; size++)
        FAILS(tsr_txn_adopt(txn, work.bytes, size, &err), TSR_ERR_FORMAT, "token");
    assert_int_equal(commit(txn), 0);
    OK(tsr_store_gc(f->store, NULL, NULL, &err));
    txn = begin(f->store);
    FAILS(tsr_txn_adopt(txn, work.bytes, work.size, &err), TSR_ERR_CONFLICT, "is gone");
    tsr_txn_close(txn);
}

static void a_reader_hears_of_its_own_collection_only(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 100);
    tsr_snapshot *snap = snapshot(f->store, NULL), *next;
    put_noise(f->store, "unrelated", "w", 2, 100);
    bool changed = true;
    OK(tsr_snapshot_wait(snap, 10, NULL, &changed, &err));
    assert_false(changed);
    pid_t writer = fork();
    if (writer == 0)
        _exit(put_noise(f->store, NULL, "w", 3, 100) != 3);
    OK(tsr_snapshot_wait(snap, -1, NULL, &changed, &err));
    assert_true(changed);
    waitpid(writer, NULL, 0);
    OK(tsr_snapshot_refresh(snap, &next, &err));
    assert_int_equal(tsr_snapshot_info(next)->generation, 3);
    assert_holds(snap, "w", 1, 100);
    assert_holds(next, "w", 3, 100);
    tsr_snapshot_close(snap);

    OK(tsr_store_drop(f->store, NULL, NULL, NULL, &err));
    OK(tsr_snapshot_changed(next, &changed, &err));
    assert_true(changed);
    FAILS(tsr_snapshot_refresh(next, &snap, &err), TSR_ERR_NOT_FOUND, "no collection");
    tsr_snapshot_close(next);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(overlapping_writers_rebase_and_the_last_wins),
        STORE_TEST(an_expected_generation_is_per_collection),
        STORE_TEST(a_rename_does_not_undo_another_writers_put),
        STORE_TEST(prepared_work_lands_in_one_commit),
        STORE_TEST(a_damaged_foreign_or_collected_token_is_refused),
        STORE_TEST(a_reader_hears_of_its_own_collection_only),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
