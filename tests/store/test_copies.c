/* Stores as backup tools leave them: with the HEAD of another moment than their files. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

typedef struct {
    char path[400];
    uint8_t bytes[8192];
} saved_head;

static void save_head(const char *store, saved_head *head) {
    (void)snprintf(head->path, sizeof head->path, "%s/HEAD", store);
    int fd = open(head->path, O_RDONLY);
    assert_int_equal(read(fd, head->bytes, sizeof head->bytes), sizeof head->bytes);
    close(fd);
}

static void put_back(const saved_head *head) {
    int fd = open(head->path, O_WRONLY);
    assert_int_equal(write(fd, head->bytes, sizeof head->bytes), sizeof head->bytes);
    close(fd);
}

static void repair(tsr_store *store) {
    OK(tsr_store_repair(store, NULL, &err));
    OK(tsr_store_verify(store, NULL, NULL, &err));
}

static void no_two_heads_have_the_same_second(void **state) {
    fixture *f = *state;
    saved_head head;
    save_head(f->path, &head);
    struct stat before, after;
    for (uint64_t seed = 0; seed < 5; seed++) {
        assert_int_equal(stat(head.path, &before), 0);
        put_noise(f->store, NULL, "w", seed, 100);
        assert_int_equal(stat(head.path, &after), 0);
        assert_true(after.st_mtime > before.st_mtime);
    }
}

static void repair_takes_up_the_commits_that_an_old_head_lacks(void **state) {
    fixture *f = *state;
    saved_head head;
    put_noise(f->store, "same", "w", 1, 1000);
    put_noise(f->store, NULL, "w", 2, 1000);
    save_head(f->path, &head);
    put_noise(f->store, NULL, "w", 3, 1000);
    uint64_t generation = put_noise(f->store, "later", "w", 4, 1000);
    put_back(&head);
    FAILS(tsr_store_verify(f->store, NULL, NULL, &err), TSR_ERR_CORRUPT, "missing");
    repair(f->store);
    assert_string_equal(collections_in(f->store), "same main later");
    assert_stored(f->store, NULL, "w", 3, 1000);
    assert_stored(f->store, "later", "w", 4, 1000);
    assert_true(put_noise(f->store, NULL, "v", 5, 10) > generation);
}

static void repair_takes_up_a_new_collection_though_nothing_is_missing(void **state) {
    fixture *f = *state;
    saved_head head;
    put_noise(f->store, "s1", "w", 1, 1000);
    save_head(f->path, &head);
    put_noise(f->store, "s2", "w", 2, 1000);
    put_back(&head);
    repair(f->store);
    assert_stored(f->store, "s2", "w", 2, 1000);
}

static void repair_takes_up_no_half_of_a_commit(void **state) {
    fixture *f = *state;
    saved_head head;
    save_head(f->path, &head);
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, "model", "w", 1, 1000);
    stage_noise(txn, "optimizer", "w", 2, 1000);
    commit(txn);
    put_back(&head);
    file_census indexes = files_in(f->path, ".index");
    assert_int_equal(unlink(indexes.largest), 0);
    repair(f->store);
    assert_string_equal(collections_in(f->store), "");
}

static void repair_prefers_the_files_to_the_head_of_a_store_that_was_there_before(void **state) {
    fixture *f = *state;
    tsr_store *earlier = open_other(f);
    saved_head head;
    put_noise(earlier, NULL, "w", 1, 1000);
    save_head(tsr_store_path(earlier), &head);
    (void)snprintf(head.path, sizeof head.path, "%s/HEAD", f->path);
    put_noise(f->store, NULL, "w", 2, 1000);
    put_back(&head);
    repair(f->store);
    assert_stored(f->store, NULL, "w", 2, 1000);
}

/* The copy got HEAD after a commit, and the other files before it. */
static void repair_offers_an_older_state_under_another_name(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 1000);
    file_census old[] = {files_in(f->path, ".index"), files_in(f->path, ".data")};
    const char *spare[] = {"index", "data"};
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(link(old[i].largest, scratch(f, spare[i])), 0);
    put_noise(f->store, NULL, "w", 2, 1000);
    file_census lost = files_in(f->path, ".data");
    assert_int_equal(unlink(lost.largest), 0);
    for (size_t i = 0; i < 2; i++)
        assert_int_equal(link(scratch(f, spare[i]), old[i].largest), 0);
    repair(f->store);
    assert_string_equal(names_in(f->store, NULL, ""), "");
    assert_stored(f->store, "main.earlier", "w", 1, 1000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(no_two_heads_have_the_same_second),
        STORE_TEST(repair_takes_up_the_commits_that_an_old_head_lacks),
        STORE_TEST(repair_takes_up_a_new_collection_though_nothing_is_missing),
        STORE_TEST(repair_takes_up_no_half_of_a_commit),
        STORE_TEST(repair_prefers_the_files_to_the_head_of_a_store_that_was_there_before),
        STORE_TEST(repair_offers_an_older_state_under_another_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
