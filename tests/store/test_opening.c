/* What counts as a store, and what a later release may put in one. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "store/read/stored_view.h"
#include "store/write/txn.h"

#include "fixture.h"

static const tsr_store_options creating = {.struct_size = sizeof creating, .create = true};

static void touch(const char *path) {
    assert_int_equal(close(open(path, O_CREAT | O_WRONLY, 0666)), 0);
}

static void creation_makes_parents_and_is_asked_for(void **state) {
    fixture *f = *state;
    FAILS(tsr_store_open(scratch(f, "a/b/c.tsr"), NULL, &f->other, &err), TSR_ERR_NOT_FOUND, "no store at");
    assert_int_not_equal(access(scratch(f, "a"), F_OK), 0);
    OK(tsr_store_open(scratch(f, "a/b/c.tsr/"), &creating, &f->other, &err));
    assert_string_equal(collections_in(f->other), "");
    tsr_snapshot *snap;
    FAILS(tsr_snapshot_open(f->other, NULL, NULL, &snap, &err), TSR_ERR_NOT_FOUND, "no collection 'main'");
}

static void other_peoples_files_are_left_alone(void **state) {
    fixture *f = *state;
    assert_int_equal(mkdir(scratch(f, "repository"), 0777), 0);
    touch(scratch(f, "repository/HEAD"));
    touch(scratch(f, "repository/config"));
    FAILS(tsr_store_open(scratch(f, "repository"), &creating, &f->other, &err), TSR_ERR_NOT_A_STORE, "other files");
    FAILS(tsr_store_open(scratch(f, "repository/config"), &creating, &f->other, &err), TSR_ERR_NOT_A_STORE, "a file");
    assert_int_equal(files_in(scratch(f, "repository"), "").count, 2);
}

static void an_interrupted_creation_is_finished(void **state) {
    fixture *f = *state;
    assert_int_equal(mkdir(scratch(f, "new"), 0777), 0);
    touch(scratch(f, "new/lock"));
    touch(scratch(f, "new/HEAD.tmp"));
    FAILS(tsr_store_open(scratch(f, "new"), NULL, &f->other, &err), TSR_ERR_NOT_FOUND, "not a tsrdb store");
    OK(tsr_store_open(scratch(f, "new"), &creating, &f->other, &err));
    assert_int_equal(put_noise(f->other, NULL, "w", 1, 10), 1);
}

static void a_store_without_head_is_damaged_and_never_new(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 10);
    assert_int_equal(unlink(scratch(f, "store.tsr/HEAD")), 0);
    FAILS(tsr_store_open(f->path, &creating, &f->other, &err), TSR_ERR_CORRUPT, "HEAD is missing");
}

/* Rewrites a word of both copies of a one-page HEAD, with a valid checksum. */
static void set_head_word(const fixture *f, size_t at, uint64_t word) {
    uint8_t copy[4096];
    int fd = open(scratch(f, "store.tsr/HEAD"), O_RDWR);
    assert_int_equal(pread(fd, copy, sizeof copy, 0), sizeof copy);
    memcpy(copy + at, &word, sizeof word);
    uint64_t checksum = XXH3_64bits(copy + 16, tsr_load_word(copy + 16) - 16);
    memcpy(copy + 8, &checksum, sizeof checksum);
    assert_int_equal(pwrite(fd, copy, sizeof copy, 0), sizeof copy);
    assert_int_equal(pwrite(fd, copy, sizeof copy, sizeof copy), sizeof copy);
    close(fd);
}

static void later_versions_and_features_are_unsupported_and_not_damage(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 10);
    set_head_word(f, 24, 2);
    FAILS(tsr_store_open(f->path, NULL, &f->other, &err), TSR_ERR_UNSUPPORTED, "format version 2");
    FAILS(tsr_store_repair(f->store, NULL, &err), TSR_ERR_UNSUPPORTED, "format version 2");
    set_head_word(f, 24, 1);
    set_head_word(f, 32, 4);
    FAILS(tsr_store_open(f->path, NULL, &f->other, &err), TSR_ERR_UNSUPPORTED, "features 0x4");
    set_head_word(f, 32, 0);
    set_head_word(f, 40, 1);
    assert_stored(f->store, NULL, "w", 1, 10);
    tsr_txn *txn;
    FAILS(tsr_txn_begin(f->store, NULL, &txn, &err), TSR_ERR_UNSUPPORTED, "writing to");
}

static void stage_with_field(tsr_txn *txn, const char *name, const uint8_t field[3]) {
    tsr_draft *draft;
    OK(tsr_txn_draft(txn, NULL, &draft, &err));
    tsr_header header = {.dtype = TSR_DTYPE_U8, .rank = 1, .fields = {field, 3}};
    OK(tsr_draft_stage(draft, tsr_string_bytes(name), &header, &err));
}

static void later_header_fields_survive_merges(void **state) {
    fixture *f = *state;
    static const uint8_t optional[] = {100, 1, 7}, mandatory[] = {101, 1, 7};
    tsr_txn *txn = begin(f->store);
    stage_with_field(txn, "optional", optional);
    stage_with_field(txn, "mandatory", mandatory);
    commit(txn);
    put_noise(f->store, NULL, "w", 1, 10);
    assert_int_equal(files_in(f->path, ".index").count, 1);

    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *view;
    FAILS(tsr_snapshot_get(snap, "mandatory", &view, &err), TSR_ERR_UNSUPPORTED, "header field 101");
    OK(tsr_snapshot_get(snap, "optional", &view, &err));
    tsr_header header;
    tsr_stored_header(tsr_stored(view), &header);
    assert_memory_equal(header.fields.data, optional, sizeof optional);
    tsr_view_release(view);
    tsr_snapshot_close(snap);
}

static void structs_of_other_releases_are_understood(void **state) {
    fixture *f = *state;
    struct {
        tsr_store_options known;
        uint64_t later;
    } newer = {{.struct_size = sizeof newer}, 1};
    FAILS(tsr_store_open(f->path, &newer.known, &f->other, &err), TSR_ERR_UNSUPPORTED, "sets a field");
    FAILS(tsr_store_open(f->path, &(tsr_store_options){0}, &f->other, &err), TSR_ERR_ARGUMENT, "struct_size is 0");
    newer.later = 0;
    OK(tsr_store_open(f->path, &newer.known, &f->other, &err));

    tsr_store_info older = {.struct_size = offsetof(tsr_store_info, generation), .generation = 77};
    OK(tsr_store_describe(f->store, &older, &err));
    assert_int_equal(older.format_version, 1);
    assert_int_equal(older.generation, 77);
}

static void an_output_without_its_size_is_refused_before_any_work(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 10);
    tsr_gc_result result = {0};
    FAILS(tsr_store_describe(f->store, &(tsr_store_info){0}, &err), TSR_ERR_ARGUMENT, "struct_size is 0");
    FAILS(tsr_store_gc(f->store, NULL, &result, &err), TSR_ERR_ARGUMENT, "struct_size is 0");
    FAILS(tsr_store_drop(f->store, NULL, NULL, &result, &err), TSR_ERR_ARGUMENT, "struct_size is 0");
    FAILS(tsr_store_prune(f->store, "*", 0, NULL, &result, &err), TSR_ERR_ARGUMENT, "struct_size is 0");
    assert_string_equal(collections_in(f->store), "main");
}

static void modes_follow_the_umask(void **state) {
    fixture *f = *state;
    mode_t before = umask(027);
    put_noise(open_other(f), NULL, "w", 1, 10);
    umask(before);
    const char *suffixes[] = {"HEAD", "lock", ".index", ".data"};
    for (size_t i = 0; i < 4; i++) {
        struct stat facts;
        file_census found = files_in(tsr_store_path(f->other), suffixes[i]);
        assert_int_equal(stat(found.largest, &facts), 0);
        assert_int_equal(facts.st_mode & 0777, 0640);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(creation_makes_parents_and_is_asked_for),
        STORE_TEST(other_peoples_files_are_left_alone),
        STORE_TEST(an_interrupted_creation_is_finished),
        STORE_TEST(a_store_without_head_is_damaged_and_never_new),
        STORE_TEST(later_versions_and_features_are_unsupported_and_not_damage),
        STORE_TEST(later_header_fields_survive_merges),
        STORE_TEST(structs_of_other_releases_are_understood),
        STORE_TEST(an_output_without_its_size_is_refused_before_any_work),
        STORE_TEST(modes_follow_the_umask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
