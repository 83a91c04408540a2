/* Which collection is the newest, and what prune keeps. */
#include <math.h>
#include <unistd.h>

#include "fixture.h"

static bool append_name(void *text, const tsr_collection_info *info) {
    size_t used = strlen(text);
    (void)snprintf((char *)text + used, 200 - used, "%s%s", used ? " " : "", info->name);
    return true;
}

static const char *in_order(tsr_store *store, tsr_order order) {
    static char text[200];
    text[0] = '\0';
    OK(tsr_store_collections_by(store, order, true, append_name, text, &err));
    return text;
}

static void set_score(tsr_txn *txn, const char *collection, const char *tensor, uint8_t score) {
    OK(tsr_txn_set_meta(txn, collection, tensor, "score", &(tsr_value){TSR_VALUE_U8, .data = &score, .size = 1}, &err));
}

static uint64_t prune(tsr_store *store, uint64_t keep_last, tsr_gc_options options) {
    options.struct_size = sizeof options;
    tsr_gc_result result = {.struct_size = sizeof result};
    OK(tsr_store_prune(store, "s*", keep_last, &options, &result, &err));
    return result.dropped;
}

static void each_order_has_its_own_newest(void **state) {
    fixture *f = *state;
    put_noise(f->store, "s9", "w", 1, 100);
    put_noise(f->store, "s100", "w", 2, 100);
    put_noise(f->store, "s10", "w", 3, 100);
    tsr_txn *txn = begin(f->store);
    set_score(txn, "s9", NULL, 1);
    commit(txn);
    assert_string_equal(in_order(f->store, TSR_ORDER_CHANGED), "s100 s10 s9");
    assert_string_equal(in_order(f->store, TSR_ORDER_SAVED), "s9 s100 s10");
    assert_string_equal(in_order(f->store, TSR_ORDER_NAME), "s9 s10 s100");

    tsr_snapshot *snap;
    OK(tsr_snapshot_open_newest_by(f->store, "s*", TSR_ORDER_NAME, NULL, &snap, &err));
    assert_string_equal(tsr_snapshot_info(snap)->name, "s100");
    tsr_snapshot_close(snap);
    FAILS(tsr_snapshot_open_newest_by(f->store, "s*", (tsr_order)3, NULL, &snap, &err), TSR_ERR_ARGUMENT, "order");

    txn = begin(f->store);
    OK(tsr_txn_clear(txn, "s100", &err));
    commit(txn);
    put_noise(f->store, "s9", "more", 4, 100);
    assert_string_equal(in_order(f->store, TSR_ORDER_SAVED), "s9 s10 s100");
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){.order = TSR_ORDER_SAVED}), 2);
    assert_string_equal(collections_in(f->store), "s100");
}

static void commit_that_changes_nothing_reorders_nothing(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, "s1", "w", 1, 100);
    set_score(txn, "s1", NULL, 1);
    set_score(txn, "s1", "w", 2);
    commit(txn);
    uint64_t generation = put_noise(f->store, "s2", "w", 2, 100);

    txn = begin(f->store);
    OK(tsr_txn_create(txn, "s1", &err));
    set_score(txn, "s1", NULL, 1);
    set_score(txn, "s1", "w", 2);
    OK(tsr_txn_set_meta(txn, "s1", NULL, "absent", NULL, &err));
    OK(tsr_txn_set_meta(txn, "s1", "w", "absent", NULL, &err));
    stage_noise(txn, "s1", "passing", 3, 100);
    OK(tsr_txn_remove(txn, "s1", "passing", &err));
    assert_int_equal(commit(txn), generation);
    assert_string_equal(collections_in(f->store), "s1 s2");

    txn = begin(f->store);
    OK(tsr_txn_create(txn, "s1", &err));
    OK(tsr_txn_create(txn, "s3", &err));
    assert_int_equal(commit(txn), generation + 1);
    assert_string_equal(collections_in(f->store), "s1 s2 s3");
}

/* The last of three has the largest data file, which is returned. */
static file_census three_checkpoints(fixture *f) {
    put_noise(f->store, "s1", "w", 1, 10 * KIB);
    put_noise(f->store, "s2", "w", 2, 20 * KIB);
    put_noise(f->store, "s3", "w", 3, 30 * KIB);
    return files_in(f->path, ".data");
}

static void prune_keeps_the_sound_one_behind_a_damaged_one(void **state) {
    fixture *f = *state;
    file_census files = three_checkpoints(f);
    flip_bit(files.largest, 5000);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){.dry_run = true}), 1);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){0}), 1);
    assert_string_equal(collections_in(f->store), "s2 s3");
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){.skip_verify = true}), 1);
    assert_string_equal(collections_in(f->store), "s3");
}

static void prune_sees_a_missing_file_even_without_verifying(void **state) {
    fixture *f = *state;
    file_census files = three_checkpoints(f);
    assert_int_equal(unlink(files.largest), 0);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){.skip_verify = true}), 1);
    assert_stored(f->store, "s2", "w", 2, 20 * KIB);
}

static void prune_goes_back_past_checkpoints_that_share_their_damage(void **state) {
    fixture *f = *state;
    file_census files = three_checkpoints(f);
    put_noise(f->store, "s4", "w", 3, 30 * KIB);
    put_noise(f->store, "s5", "w", 3, 30 * KIB);
    flip_bit(files.largest, 5000);
    assert_int_equal(prune(f->store, 2, (tsr_gc_options){0}), 0);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){0}), 1);
    assert_stored(f->store, "s2", "w", 2, 20 * KIB);
}

static void mark(tsr_store *store, const char *collection, const char *key, tsr_value value) {
    tsr_txn *txn = begin(store);
    OK(tsr_txn_set_meta(txn, collection, NULL, key, &value, &err));
    commit(txn);
}

static const tsr_value yes = {TSR_VALUE_STRING, .data = "yes", .size = 3};

static void prune_keeps_a_pinned_one_beside_the_latest(void **state) {
    fixture *f = *state;
    three_checkpoints(f);
    mark(f->store, "s1", TSR_PINNED_KEY, yes);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){0}), 1);
    assert_string_equal(collections_in(f->store), "s3 s1");
    assert_int_equal(prune(f->store, 0, (tsr_gc_options){0}), 1);
    assert_stored(f->store, "s1", "w", 1, 10 * KIB);
}

static void prune_keeps_one_whose_pin_cannot_be_read(void **state) {
    fixture *f = *state;
    three_checkpoints(f);
    mark(f->store, "s1", TSR_PINNED_KEY, yes);
    assert_int_equal(unlink(files_in(f->path, ".data").smallest), 0);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){.order = TSR_ORDER_SAVED}), 1);
    assert_string_equal(collections_in(f->store), "s3 s1");
}

static void prune_keeps_the_best_by_any_type_of_number(void **state) {
    fixture *f = *state;
    const char *names[] = {"s1", "s2", "s3", "s4", "s5", "s6", "s7"};
    const tsr_value scores[] = {
        {TSR_VALUE_F64, .data = &(double){NAN}, .size = 8},
        {TSR_VALUE_I8, .data = &(int8_t){-2}, .size = 1},
        {TSR_VALUE_F32, .data = &(float){-2}, .size = 4},
        {TSR_VALUE_U64, .data = &(uint64_t){9}, .size = 8},
        yes,
    };
    for (size_t i = 0; i < 7; i++) {
        put_noise(f->store, names[i], "w", i, 100);
        if (i < 5)
            mark(f->store, names[i], "score", scores[i]);
    }
    tsr_gc_options options = TSR_SIZED(tsr_gc_options, .keep_best = 1);
    FAILS(tsr_store_prune(f->store, "s*", 1, &options, NULL, &err), TSR_ERR_ARGUMENT, "metric");
    options.metric = "misspelt";
    FAILS(tsr_store_prune(f->store, "s*", 1, &options, NULL, &err), TSR_ERR_NOT_FOUND, "misspelt");

    prune(f->store, 1, (tsr_gc_options){.keep_best = 5, .metric = "score"});
    assert_string_equal(collections_in(f->store), "s2 s3 s4 s5 s7");
    prune(f->store, 1, (tsr_gc_options){.keep_best = 2, .metric = "score", .higher_is_better = true});
    assert_string_equal(collections_in(f->store), "s2 s4 s5 s7");
    prune(f->store, 1, (tsr_gc_options){.keep_best = 1, .metric = "score"});
    assert_string_equal(collections_in(f->store), "s2 s5 s7");
}

static void count_findings(void *count, const tsr_finding *finding) {
    *(unsigned *)count += finding->kind == TSR_FINDING_SKIPPED;
}

/* Reading it would fail. */
static void prune_reads_no_unrelated_index(void **state) {
    fixture *f = *state;
    put_noise(f->store, "table", "row", 9, 100);
    file_census indexes = files_in(f->path, ".index");
    three_checkpoints(f);
    flip_bit(indexes.largest, 10);
    unsigned skipped = 0;
    tsr_observer observer = TSR_SIZED(tsr_observer, .finding = count_findings, .context = &skipped);
    assert_int_equal(prune(f->store, 1, (tsr_gc_options){.observer = &observer}), 2);
    assert_int_equal(skipped, 0);
    assert_int_equal(files_in(f->path, ".data").count, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(each_order_has_its_own_newest),
        STORE_TEST(commit_that_changes_nothing_reorders_nothing),
        STORE_TEST(prune_keeps_the_sound_one_behind_a_damaged_one),
        STORE_TEST(prune_sees_a_missing_file_even_without_verifying),
        STORE_TEST(prune_goes_back_past_checkpoints_that_share_their_damage),
        STORE_TEST(prune_keeps_a_pinned_one_beside_the_latest),
        STORE_TEST(prune_keeps_one_whose_pin_cannot_be_read),
        STORE_TEST(prune_keeps_the_best_by_any_type_of_number),
        STORE_TEST(prune_reads_no_unrelated_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
