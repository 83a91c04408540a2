/* Names, ties, metadata and collections. */
#include "store/write/txn.h"

#include "fixture.h"

static tsr_value text(const char *value) {
    return (tsr_value){.type = TSR_VALUE_STRING, .data = value, .size = strlen(value)};
}

static uint64_t tie_group(tsr_store *store, const char *name) {
    tsr_snapshot *snap = snapshot(store, NULL);
    tsr_view *view;
    OK(tsr_snapshot_find(snap, name, &view, &err));
    uint64_t group = tsr_view_tie_group(view);
    tsr_view_release(view);
    tsr_snapshot_close(snap);
    return group;
}

static void listing_is_in_byte_order_across_layers(void **state) {
    fixture *f = *state;
    char name[32];
    tsr_txn *txn = begin(f->store);
    for (int i = 9999; i >= 0; i--) {
        (void)snprintf(name, sizeof name, "layer.%04d", i);
        stage_noise(txn, NULL, name, (uint64_t)i, 8);
    }
    commit(txn);
    txn = begin(f->store);
    stage_noise(txn, NULL, "layer.777\xC3\xA9", 1, 8);
    stage_noise(txn, NULL, "layer.777", 1, 8);
    stage_noise(txn, NULL, "layer.7770", 1, 16);
    for (int i = 7772; i < 7779; i++) {
        (void)snprintf(name, sizeof name, "layer.%04d", i);
        OK(tsr_txn_remove(txn, NULL, name, &err));
    }
    commit(txn);
    assert_int_equal(files_in(f->path, ".index").count, 2);
    assert_string_equal(names_in(f->store, NULL, "layer.777"),
                        "layer.777 layer.7770 layer.7771 layer.7779 layer.777\xC3\xA9");
    assert_string_equal(names_in(f->store, NULL, "m"), "");

    tsr_snapshot *snap = snapshot(f->store, NULL);
    assert_int_equal(tsr_snapshot_info(snap)->tensors, 9995);
    assert_int_equal(tsr_snapshot_info(snap)->logical_bytes, 9996 * 8);
    assert_holds(snap, "layer.7770", 1, 16);
    tsr_view *view;
    FAILS(tsr_snapshot_get(snap, "layer.7775", &view, &err), TSR_ERR_NOT_FOUND, "no tensor 'layer.7775'");
    tsr_snapshot_close(snap);
}

static void remove_and_rename_see_the_transactions_own_work(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "old", 1, 100);
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "staged", 2, 100);
    FAILS(tsr_txn_rename(txn, NULL, "old", "staged", &err), TSR_ERR_EXISTS, "'staged'");
    OK(tsr_txn_rename(txn, NULL, "old", "new", &err));
    FAILS(tsr_txn_remove(txn, NULL, "old", &err), TSR_ERR_NOT_FOUND, "'old'");
    OK(tsr_txn_rename(txn, NULL, "staged", "old", &err));
    commit(txn);
    assert_string_equal(names_in(f->store, NULL, NULL), "new old");
    assert_stored(f->store, NULL, "new", 1, 100);
    assert_stored(f->store, NULL, "old", 2, 100);
}

static void only_tied_names_share_a_group(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "embed", 1, 100);
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "equal", 1, 100);
    OK(tsr_txn_tie(txn, NULL, "head", "embed", &err));
    OK(tsr_txn_tie(txn, NULL, "third", "head", &err));
    commit(txn);
    assert_int_not_equal(tie_group(f->store, "embed"), 0);
    assert_int_equal(tie_group(f->store, "embed"), tie_group(f->store, "third"));
    assert_int_equal(tie_group(f->store, "equal"), 0);
    put_noise(f->store, NULL, "head", 2, 100);
    assert_int_equal(tie_group(f->store, "head"), 0);
    assert_stored(f->store, NULL, "third", 1, 100);
}

static void metadata_keeps_its_types(void **state) {
    fixture *f = *state;
    const double rates[] = {0.5, -1e300};
    const struct {
        uint64_t ends[3];
        char bytes[4];
    } tokens = {{1, 1, 4}, {'a', 'b', 0, 'c'}};
    tsr_value gone = text("x"), empty = text("");
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_set_meta(txn, NULL, NULL, "tokens", &(tsr_value){TSR_VALUE_STRING, true, 3, &tokens, 28}, &err));
    OK(tsr_txn_set_meta(txn, NULL, NULL, "gone", &gone, &err));
    FAILS(tsr_txn_set_meta(txn, NULL, NULL, "bad", &(tsr_value){TSR_VALUE_F64, true, 3, rates, 16}, &err),
          TSR_ERR_ARGUMENT, "16 bytes do not fit");
    commit(txn);
    txn = begin(f->store);
    OK(tsr_txn_set_meta(txn, NULL, NULL, "rates", &(tsr_value){TSR_VALUE_F64, true, 2, rates, 16}, &err));
    OK(tsr_txn_set_meta(txn, NULL, NULL, "", &empty, &err));
    OK(tsr_txn_set_meta(txn, NULL, NULL, "gone", NULL, &err));
    commit(txn);

    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_meta meta;
    tsr_value value;
    const char *key;
    size_t size;
    OK(tsr_snapshot_meta(snap, &meta, &err));
    assert_int_equal(meta.count, 3);
    assert_false(tsr_meta_get(&meta, "gone", &value));
    assert_true(tsr_meta_at(&meta, 1, &key, &value));
    assert_string_equal(key, "rates");
    assert_true(value.type == TSR_VALUE_F64 && value.count == 2 && ((const double *)value.data)[1] == -1e300);
    assert_true(tsr_meta_get(&meta, "tokens", &value));
    assert_memory_equal(tsr_value_string_at(&value, 2, &size), "b\0c", 3);
    assert_int_equal(size, 3);
    assert_null(tsr_value_string_at(&value, 3, &size));
    tsr_snapshot_close(snap);
}

/* Joins two strings, unless the earlier starts with '!'. */
static tsr_status append(const tsr_value *earlier, const tsr_value *later, tsr_value *merged, tsr_error *error) {
    if (*(const char *)earlier->data == '!')
        return tsr_fail(error, TSR_ERR_UNSUPPORTED, "it is closed");
    char *both = malloc(earlier->size + later->size);
    assert_non_null(both);
    memcpy(both, earlier->data, earlier->size);
    memcpy(both + earlier->size, later->data, later->size);
    *merged = (tsr_value){.type = TSR_VALUE_STRING, .data = both, .size = earlier->size + later->size};
    return TSR_OK;
}

static tsr_txn *appending(tsr_txn *txn, const char *letters) {
    tsr_value value = text(letters);
    OK(tsr_txn_merge_meta(txn, NULL, "log", &value, append, &err));
    return txn;
}

static void assert_log(tsr_store *store, const char *expected) {
    tsr_snapshot *snap = snapshot(store, NULL);
    tsr_meta meta;
    tsr_value value;
    OK(tsr_snapshot_meta(snap, &meta, &err));
    assert_true(tsr_meta_get(&meta, "log", &value));
    assert_string_equal(value.data, expected);
    tsr_snapshot_close(snap);
}

static void a_key_is_merged_into_its_value_at_the_commit(void **state) {
    fixture *f = *state;
    tsr_value fresh = text("x"), closed = text("!");
    tsr_txn *txn = appending(appending(begin(f->store), "c"), "d");
    commit(appending(begin(f->store), "a"));
    commit(appending(begin(f->store), "b"));
    commit(txn);
    assert_log(f->store, "abcd");

    void *token = NULL;
    size_t size = 0;
    tsr_txn *prepared = appending(begin(f->store), "e");
    OK(tsr_txn_prepare(prepared, &token, &size, &err));
    txn = begin(f->store);
    OK(tsr_txn_adopt(txn, token, size, &err));
    commit(txn);
    tsr_txn_close(prepared);
    free(token);
    assert_log(f->store, "abcde");

    txn = appending(begin(f->store), "lost");
    OK(tsr_txn_set_meta(txn, NULL, NULL, "log", &fresh, &err));
    commit(appending(txn, "y"));
    assert_log(f->store, "xy");

    tsr_txn *late = appending(begin(f->store), "z");
    txn = begin(f->store);
    OK(tsr_txn_set_meta(txn, NULL, NULL, "log", &closed, &err));
    commit(txn);
    FAILS(tsr_txn_commit(late, NULL, &err), TSR_ERR_UNSUPPORTED, "it is closed");
    tsr_txn_close(late);
    txn = begin(f->store);
    FAILS(tsr_txn_merge_meta(txn, NULL, "log", &fresh, append, &err), TSR_ERR_UNSUPPORTED, "it is closed");
    OK(tsr_txn_clear(txn, NULL, &err));
    commit(appending(txn, "z"));
    assert_log(f->store, "z");
}

static size_t keys_of(tsr_store *store, const char *name) {
    tsr_snapshot *snap = snapshot(store, NULL);
    tsr_view *view;
    tsr_meta meta;
    OK(tsr_snapshot_find(snap, name, &view, &err));
    OK(tsr_view_meta(view, &meta, &err));
    tsr_view_release(view);
    tsr_snapshot_close(snap);
    return meta.count;
}

static void a_tensors_metadata_follows_it_until_it_is_put_again(void **state) {
    fixture *f = *state;
    tsr_value value = text("v");
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "w", 1, 10);
    OK(tsr_txn_set_meta(txn, NULL, "w", "a", &value, &err));
    OK(tsr_txn_set_meta(txn, NULL, "w", "b", &value, &err));
    FAILS(tsr_txn_set_meta(txn, NULL, "absent", "a", &value, &err), TSR_ERR_NOT_FOUND, "'absent'");
    commit(txn);
    txn = begin(f->store);
    OK(tsr_txn_set_meta(txn, NULL, "w", "c", &value, &err));
    OK(tsr_txn_rename(txn, NULL, "w", "x", &err));
    commit(txn);
    assert_int_equal(keys_of(f->store, "x"), 3);
    put_noise(f->store, NULL, "x", 1, 10);
    assert_int_equal(keys_of(f->store, "x"), 0);
}

static void one_commit_changes_many_collections(void **state) {
    fixture *f = *state;
    put_noise(f->store, "z", "w", 1, 10);
    put_noise(f->store, "dropped", "w", 1, 10);
    put_noise(f->store, "cleared", "w", 1, 10);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_drop(txn, "dropped", &err));
    FAILS(tsr_txn_drop(txn, "dropped", &err), TSR_ERR_NOT_FOUND, "no collection 'dropped'");
    OK(tsr_txn_clear(txn, "cleared", &err));
    stage_noise(txn, "cleared", "new", 2, 10);
    OK(tsr_txn_create(txn, "empty", &err));
    assert_string_equal(collections_in(f->store), "z dropped cleared");
    assert_int_equal(commit(txn), 4);
    assert_string_equal(collections_in(f->store), "z cleared empty");
    assert_string_equal(names_in(f->store, "cleared", NULL), "new");
    assert_string_equal(names_in(f->store, "empty", NULL), "");
}

static bool note_difference(void *context, const char *name, unsigned differences) {
    char *notes = context;
    (void)snprintf(notes + strlen(notes), 16, "%s=%u ", name, differences);
    return true;
}

static void diff_names_each_kind_of_change(void **state) {
    fixture *f = *state;
    tsr_value value = text("v");
    tsr_txn *txn = begin(f->store);
    for (const char *name = "bcdef"; *name; name++) {
        stage_noise(txn, "old", (char[]){*name, 0}, 1, 100);
        stage_noise(txn, "new", (char[]){*name, 0}, 1 + (*name == 'c'), 100 + (*name == 'd'));
    }
    stage_noise(txn, "old", "a", 1, 100);
    stage_noise(txn, "new", "g", 1, 100);
    OK(tsr_txn_set_meta(txn, "new", "e", "key", &value, &err));
    commit(txn);
    tsr_snapshot *before = snapshot(f->store, "old"), *after = snapshot(f->store, "new");
    char notes[128] = "";
    OK(tsr_snapshot_diff(before, after, note_difference, notes, &err));
    assert_string_equal(notes, "a=2 c=32 d=8 e=64 g=1 ");
    tsr_snapshot_close(before);
    tsr_snapshot_close(after);
}

/* Key by key across the tensors, which is the worst order for anything that remembers only the latest one. */
static void keys_that_are_set_one_by_one_are_written_once(void **state) {
    fixture *f = *state;
    enum { KEYS = 2000 };
    tsr_txn *txn = begin(f->store);
    const char *names[] = {"kept", "renamed", "put again"};
    for (size_t i = 0; i < 3; i++)
        stage_noise(txn, NULL, names[i], i, 10);
    for (uint32_t number = 0; number < 2 * KEYS; number++) {
        char key[16];
        (void)snprintf(key, sizeof key, "%u", number % KEYS);
        for (size_t i = 0; i < 3; i++)
            OK(tsr_txn_set_meta(txn, NULL, names[i], key, &(tsr_value){TSR_VALUE_U32, .data = &number, .size = 4},
                                &err));
    }
    OK(tsr_txn_rename(txn, NULL, "renamed", "new", &err));
    OK(tsr_txn_set_meta(txn, NULL, "new", "0", NULL, &err));
    stage_noise(txn, NULL, "put again", 5, 10);
    uint64_t written = tsr_txn_files(txn)->writer.file.size;
    commit(txn);
    assert_true(written < 100 * KEYS);

    tsr_snapshot *snap = snapshot(f->store, NULL);
    const size_t counts[] = {KEYS, KEYS - 1, 0};
    names[1] = "new";
    for (size_t i = 0; i < 3; i++) {
        tsr_view *view;
        tsr_meta meta;
        tsr_value value;
        OK(tsr_snapshot_find(snap, names[i], &view, &err));
        OK(tsr_view_meta(view, &meta, &err));
        assert_int_equal(meta.count, counts[i]);
        assert_true(meta.count == 0 || (tsr_meta_get(&meta, "7", &value) && *(const uint32_t *)value.data == KEYS + 7));
        tsr_view_release(view);
    }
    tsr_snapshot_close(snap);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(keys_that_are_set_one_by_one_are_written_once),
        STORE_TEST(listing_is_in_byte_order_across_layers),
        STORE_TEST(remove_and_rename_see_the_transactions_own_work),
        STORE_TEST(only_tied_names_share_a_group),
        STORE_TEST(metadata_keeps_its_types),
        STORE_TEST(a_key_is_merged_into_its_value_at_the_commit),
        STORE_TEST(a_tensors_metadata_follows_it_until_it_is_put_again),
        STORE_TEST(one_commit_changes_many_collections),
        STORE_TEST(diff_names_each_kind_of_change),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
