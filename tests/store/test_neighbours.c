/* Writers beside one another: what each keeps from being deleted, and what it does not. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

static void gc(tsr_store *store) {
    OK(tsr_store_gc(store, NULL, NULL, &err));
}

static void open_transaction_keeps_only_its_own_files(void **state) {
    fixture *f = *state;
    put_noise(f->store, "old", "w", 1, MIB);
    tsr_txn *slow = begin(f->store);
    stage_noise(slow, "slow", "w", 1, MIB); /* Shared with "old". */
    stage_noise(slow, "slow", "own", 2, 3 * MIB);
    OK(tsr_store_drop(f->store, "old", NULL, NULL, &err));
    for (uint64_t seed = 10; seed < 30; seed++)
        put_noise(f->store, "busy", "w", seed, MIB);
    assert_int_equal(files_in(f->path, ".data").count, 3);
    assert_int_equal(files_in(f->path, ".index").count, 1);
    commit(slow);
    assert_stored(f->store, "slow", "w", 1, MIB);
    assert_stored(f->store, "slow", "own", 2, 3 * MIB);
    assert_int_equal(files_in(f->path, ".data").bytes / MIB, 5);
}

static void payload_whose_donor_was_deleted_is_stored_alone(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, "old", "w", 1, 10 * KIB);
    stage_noise(txn, "old", "large", 2, MIB);
    commit(txn);
    txn = begin(f->store);
    stage_noise(txn, "new", "first", 3, 100); /* Opens "old" as a donor. */
    OK(tsr_store_drop(f->store, "old", NULL, NULL, &err));
    stage_noise(txn, "new", "w", 1, 10 * KIB);
    commit(txn);
    assert_stored(f->store, "new", "w", 1, 10 * KIB);
    assert_true(files_in(f->path, ".data").bytes < 20 * KIB);
}

static void edit_of_a_collection_that_was_replaced_meanwhile_conflicts(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 100);
    tsr_txn *txn = begin(f->store);
    put_noise(f->store, NULL, "w", 2, 100);
    OK(tsr_txn_rename(txn, NULL, "w", "v", &err));
    FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_CONFLICT, "generation");
    tsr_txn_close(txn);
    assert_stored(f->store, NULL, "w", 2, 100);
}

/* As docs/format.md has it, such a writer says no more than that it holds byte 1 of the lock file. */
static void nothing_is_deleted_beside_a_writer_of_release_0_1(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, MIB);
    char lock[400];
    (void)snprintf(lock, sizeof lock, "%s/lock", f->path);
    int fd = open(lock, O_RDWR);
    assert_int_equal(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK, .l_start = 1, .l_len = 1}), 0);
    put_noise(f->store, NULL, "w", 2, MIB);
    put_noise(f->store, NULL, "w", 3, MIB);
    assert_int_equal(files_in(f->path, ".data").count, 3);
    close(fd);
    gc(f->store);
    assert_int_equal(files_in(f->path, ".data").count, 1);
}

static void file_that_is_deleted_while_it_is_written_is_written_again(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "w", 1, 5 * MIB);
    file_census files = files_in(f->path, ".data");
    assert_int_equal(unlink(files.largest), 0);
    commit(txn);
    assert_stored(f->store, NULL, "w", 1, 5 * MIB);
}

static void shared_file_that_is_cut_fails_the_commit(void **state) {
    fixture *f = *state;
    put_noise(f->store, "old", "w", 1, MIB);
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, "new", "w", 1, MIB);
    file_census files = files_in(f->path, ".data");
    assert_int_equal(truncate(files.largest, 100), 0);
    FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_CONFLICT, "deleted or cut");
    tsr_txn_close(txn);
    assert_string_equal(collections_in(f->store), "old");
}

static void prepared_work_lasts_among_busy_writers(void **state) {
    fixture *f = *state;
    tsr_txn *coordinator = begin(f->store), *rank = begin(f->store);
    void *token;
    size_t size;
    stage_noise(rank, "shards", "w", 1, MIB);
    OK(tsr_txn_prepare(rank, &token, &size, &err));
    tsr_txn_close(rank);
    for (uint64_t seed = 10; seed < 15; seed++)
        put_noise(f->store, "busy", "w", seed, MIB);
    gc(f->store);
    assert_int_equal(files_in(f->path, ".data").count, 2);
    tsr_txn *bystander = begin(f->store);
    OK(tsr_txn_adopt(coordinator, token, size, &err));
    commit(coordinator);
    assert_int_equal(files_in(f->path, ".hold").count, 0);
    assert_stored(f->store, "shards", "w", 1, MIB);
    tsr_txn_close(bystander);
    tsr_free(token);
}

static tsr_store *open_provisional(const char *path) {
    tsr_store *store;
    OK(tsr_store_open(path, &TSR_SIZED(tsr_store_options, .create = true, .provisional = true), &store, &err));
    return store;
}

static void provisional_store_stays_only_once_something_commits(void **state) {
    fixture *f = *state;
    tsr_store *store = open_provisional(scratch(f, "a/b/new"));
    tsr_txn *txn = begin(store);
    stage_noise(txn, NULL, "w", 1, 3 * MIB);
    tsr_store_close(store);
    tsr_txn_close(txn);
    assert_int_not_equal(access(scratch(f, "a"), F_OK), 0);

    assert_int_equal(mkdir(scratch(f, "empty"), 0777), 0);
    tsr_store_close(open_provisional(scratch(f, "empty")));
    assert_int_equal(rmdir(scratch(f, "empty")), 0);

    store = open_provisional(scratch(f, "kept"));
    commit(begin(store));
    tsr_store_close(store);
    tsr_store_close(open_provisional(scratch(f, "kept")));
    assert_int_equal(access(scratch(f, "kept/HEAD"), F_OK), 0);
}

static void failed_first_writer_does_not_harm_a_second(void **state) {
    fixture *f = *state;
    for (int begun = 0; begun < 2; begun++) {
        const char *name = begun ? "during" : "before";
        tsr_store *failing = open_provisional(scratch(f, name)), *second = open_provisional(scratch(f, name));
        tsr_txn *txn = begun ? begin(second) : NULL;
        tsr_store_close(failing);
        txn = txn ? txn : begin(second);
        stage_noise(txn, NULL, "w", 1, 100);
        commit(txn);
        assert_stored(second, NULL, "w", 1, 100);
        tsr_store_close(second);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(open_transaction_keeps_only_its_own_files),
        STORE_TEST(payload_whose_donor_was_deleted_is_stored_alone),
        STORE_TEST(edit_of_a_collection_that_was_replaced_meanwhile_conflicts),
        STORE_TEST(nothing_is_deleted_beside_a_writer_of_release_0_1),
        STORE_TEST(file_that_is_deleted_while_it_is_written_is_written_again),
        STORE_TEST(shared_file_that_is_cut_fails_the_commit),
        STORE_TEST(prepared_work_lasts_among_busy_writers),
        STORE_TEST(provisional_store_stays_only_once_something_commits),
        STORE_TEST(failed_first_writer_does_not_harm_a_second),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
