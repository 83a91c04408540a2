/* Side files are kept, shared and checked like tensors, and never taken for them. */
#include "fixture.h"

static void stage_file(tsr_txn *txn, const char *collection, const char *path, uint64_t seed, size_t size) {
    uint8_t *bytes = noise(seed, size);
    OK(tsr_txn_put_file(txn, collection, path, bytes, size, &err));
    free(bytes);
}

static void put_model(tsr_store *store, const char *collection) {
    tsr_txn *txn = begin(store);
    stage_noise(txn, collection, "weight", 1, 100);
    stage_file(txn, collection, "config.json", 2, 30);
    stage_file(txn, collection, "pooling/empty", 0, 0);
    stage_file(txn, collection, "tokenizer.json", 3, 600 * KIB);
    commit(txn);
}

static void assert_file(tsr_snapshot *snap, const char *path, uint64_t seed, size_t size) {
    tsr_view *view;
    uint8_t *expected = noise(seed, size);
    OK(tsr_snapshot_get_file(snap, path, &view, &err));
    OK(tsr_view_detach(&view, &err));
    assert_string_equal(tsr_view_name(view), path);
    assert_int_equal(tsr_view_tensor(view)->size, size);
    assert_memory_equal(tsr_view_tensor(view)->data, expected, size);
    tsr_view_release(view);
    free(expected);
}

static const char *paths_in(tsr_store *store, const char *collection, const char *prefix) {
    static char joined[1024];
    tsr_snapshot *snap = snapshot(store, collection);
    tsr_iter *iter;
    tsr_view *view;
    size_t used = 0;
    joined[0] = '\0';
    OK(tsr_iter_open_files(snap, prefix, &iter, &err));
    for (OK(tsr_iter_next(iter, &view, &err)); view; OK(tsr_iter_next(iter, &view, &err))) {
        used += (size_t)snprintf(joined + used, sizeof joined - used, "%s%s", used ? " " : "", tsr_view_name(view));
        tsr_view_release(view);
    }
    tsr_iter_close(iter);
    tsr_snapshot_close(snap);
    return joined;
}

static void assert_model(tsr_store *store, const char *collection) {
    tsr_snapshot *snap = snapshot(store, collection);
    const tsr_collection_info *info = tsr_snapshot_info(snap);
    assert_int_equal(info->tensors, 1);
    assert_int_equal(info->logical_bytes, 100);
    assert_int_equal(info->side_files, 3);
    assert_int_equal(info->side_file_bytes, 30 + 600 * KIB);
    assert_file(snap, "config.json", 2, 30);
    assert_file(snap, "pooling/empty", 0, 0);
    assert_file(snap, "tokenizer.json", 3, 600 * KIB);
    tsr_snapshot_close(snap);
}

static void side_files_are_no_tensors(void **state) {
    fixture *f = *state;
    put_model(f->store, NULL);
    assert_model(f->store, NULL);
    assert_string_equal(names_in(f->store, NULL, NULL), "weight");
    assert_string_equal(names_in(f->store, NULL, TSR_SIDE_FILE_PREFIX), "");
    assert_string_equal(paths_in(f->store, NULL, NULL), "config.json pooling/empty tokenizer.json");
    assert_string_equal(paths_in(f->store, NULL, "pooling/"), "pooling/empty");

    tsr_view *view;
    tsr_snapshot *snap = snapshot(f->store, NULL);
    FAILS(tsr_snapshot_get(snap, "config.json", &view, &err), TSR_ERR_NOT_FOUND, "no tensor");
    FAILS(tsr_snapshot_find(snap, TSR_SIDE_FILE_PREFIX "config.json", &view, &err), TSR_ERR_NOT_FOUND, "no tensor");
    FAILS(tsr_snapshot_get_file(snap, "weight", &view, &err), TSR_ERR_NOT_FOUND, "no side file");
    FAILS(tsr_snapshot_get_file(snap, "../weight", &view, &err), TSR_ERR_NOT_FOUND, "no side file");
    tsr_snapshot_close(snap);
    tsr_store_info info = {.struct_size = sizeof info};
    OK(tsr_store_describe(f->store, &info, &err));
    assert_true(info.tensors == 1 && info.logical_bytes == 100);
}

static void neither_a_tensor_nor_a_side_file_replaces_the_other(void **state) {
    fixture *f = *state;
    const char *taken = TSR_SIDE_FILE_PREFIX "config.json";
    put_model(f->store, NULL);
    tsr_txn *txn = begin(f->store);
    FAILS(tsr_txn_put(txn, NULL, taken, &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .data = "", .size = 1), &err),
          TSR_ERR_EXISTS, "both");
    FAILS(tsr_txn_rename(txn, NULL, "weight", taken, &err), TSR_ERR_EXISTS, "both");
    FAILS(tsr_txn_tie(txn, NULL, taken, "weight", &err), TSR_ERR_EXISTS, "both");
    FAILS(tsr_txn_remove(txn, NULL, taken, &err), TSR_ERR_NOT_FOUND, "no tensor");
    stage_noise(txn, NULL, TSR_SIDE_FILE_PREFIX "plain", 4, 10);
    FAILS(tsr_txn_put_file(txn, NULL, "plain", "", 0, &err), TSR_ERR_EXISTS, "both");
    FAILS(tsr_txn_remove_file(txn, NULL, "plain", &err), TSR_ERR_NOT_FOUND, "no side file");
    OK(tsr_txn_remove_file(txn, NULL, "pooling/empty", &err));
    commit(txn);
    assert_string_equal(names_in(f->store, NULL, NULL), TSR_SIDE_FILE_PREFIX "plain weight");
    assert_string_equal(paths_in(f->store, NULL, NULL), "config.json tokenizer.json");
}

static void a_path_stays_inside_its_directory(void **state) {
    fixture *f = *state;
    char part[257] = {0}, whole[TSR_MAX_SIDE_FILE_PATH + 2] = {0};
    memset(part, 'a', sizeof part - 1);
    const char *refused[] = {"", "/a", "a/", "a//b", ".", "..", "../a", "a/../b", "a/./b", "a/..", "\xFF", part};
    tsr_txn *txn = begin(f->store);
    for (size_t i = 0; i < sizeof refused / sizeof *refused; i++)
        FAILS(tsr_txn_put_file(txn, NULL, refused[i], "", 0, &err), TSR_ERR_ARGUMENT, "path");
    memset(whole, 'a', sizeof whole - 1);
    whole[250] = '/';
    FAILS(tsr_txn_put_file(txn, NULL, whole, "", 0, &err), TSR_ERR_LIMIT, "limit");
    whole[TSR_MAX_SIDE_FILE_PATH] = '\0';
    stage_file(txn, NULL, whole, 1, 1);
    stage_file(txn, NULL, ".../..a/.b", 1, 1);
    commit(txn);
    assert_string_equal(paths_in(f->store, NULL, whole), whole);
}

static void copies_and_kept_files_share_their_bytes(void **state) {
    fixture *f = *state;
    put_model(f->store, "first");
    tsr_snapshot *snap = snapshot(f->store, "first");
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_copy_collection(txn, "copy", snap, &err));
    for (size_t i = 0; i < 2; i++) {
        const char *collection = i ? "next" : "first";
        OK(tsr_txn_clear(txn, collection, &err));
        OK(tsr_txn_keep_files(txn, collection, "first", &err));
        stage_noise(txn, collection, "weight", 5, 100);
    }
    OK(tsr_txn_keep_files(txn, "next", "absent", &err));
    commit(txn);
    put_model(f->store, "again");
    txn = begin(open_other(f));
    OK(tsr_txn_copy_collection(txn, NULL, snap, &err));
    commit(txn);
    tsr_snapshot_close(snap);

    OK(tsr_store_gc(f->store, &TSR_SIZED(tsr_gc_options, .thorough = true), NULL, &err));
    for (const char *const *name = (const char *const[]){"first", "copy", "next", "again", NULL}; *name; name++)
        assert_model(f->store, *name);
    assert_model(f->other, NULL);
    assert_true(files_in(f->path, ".data").bytes < 700 * KIB);
}

static void damage_is_named_and_healed_and_never_kept(void **state) {
    fixture *f = *state;
    put_model(f->store, NULL);
    put_model(open_other(f), NULL);
    flip_bit(files_in(f->path, ".data").largest, 300 * KIB);
    FAILS(tsr_store_verify(f->store, NULL, NULL, &err), TSR_ERR_CORRUPT, "side file 'tokenizer.json'");
    tsr_view *view;
    tsr_snapshot *snap = snapshot(f->store, NULL);
    FAILS(tsr_snapshot_get_file(snap, "tokenizer.json", &view, &err), TSR_ERR_CORRUPT, "side file 'tokenizer.json'");
    tsr_snapshot_close(snap);
    tsr_txn *txn = begin(f->store);
    FAILS(tsr_txn_keep_files(txn, "next", NULL, &err), TSR_ERR_CORRUPT, "side file 'tokenizer.json'");
    commit(txn);
    assert_string_equal(collections_in(f->store), "main");

    OK(tsr_store_repair(f->store, &TSR_SIZED(tsr_repair_options, .replica = f->other), &err));
    assert_model(f->store, NULL);
}

static bool note_difference(void *text, const char *name, unsigned differences) {
    (void)sprintf(strchr(text, '\0'), "%s:%u ", name, differences);
    return true;
}

static void side_files_have_a_diff_of_their_own(void **state) {
    fixture *f = *state;
    put_model(f->store, NULL);
    tsr_snapshot *before = snapshot(f->store, NULL);
    tsr_txn *txn = begin(f->store);
    stage_file(txn, NULL, "config.json", 9, 30);
    stage_file(txn, NULL, "new", 9, 1);
    OK(tsr_txn_remove_file(txn, NULL, "tokenizer.json", &err));
    commit(txn);
    tsr_snapshot *after = snapshot(f->store, NULL);
    char text[256] = "";
    OK(tsr_snapshot_diff(before, after, note_difference, text, &err));
    OK(tsr_snapshot_diff_files(before, after, note_difference, text, &err));
    assert_string_equal(text, "config.json:32 new:1 tokenizer.json:2 ");
    assert_int_equal(tsr_snapshot_info(after)->side_file_bytes, 31);
    tsr_snapshot_close(before);
    tsr_snapshot_close(after);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(side_files_are_no_tensors),
        STORE_TEST(neither_a_tensor_nor_a_side_file_replaces_the_other),
        STORE_TEST(a_path_stays_inside_its_directory),
        STORE_TEST(copies_and_kept_files_share_their_bytes),
        STORE_TEST(damage_is_named_and_healed_and_never_kept),
        STORE_TEST(side_files_have_a_diff_of_their_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
