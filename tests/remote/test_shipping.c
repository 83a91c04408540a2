/* Push and pull: what arrives, and how few bytes that takes. */
#include <unistd.h>

#include "remote/format/contents.h"
/* After it, since this declares a global `err`. */
#include "fleet.h"

static const model small = {100000, 2};
static const model large = {1100000, 2}; /* Each tensor has two segments. */

static bool count_difference(void *count, const char *name, unsigned differences) {
    (void)name, (void)differences;
    ++*(size_t *)count;
    return true;
}

static void assert_equal_collections(tsr_store *a, const char *b_path, const char *collection) {
    tsr_store *b;
    OK(tsr_store_open(b_path, NULL, &b, &err));
    OK(tsr_store_verify(b, NULL, NULL, &err));
    tsr_snapshot *ours = snapshot(a, collection), *theirs = snapshot(b, collection);
    size_t differences = 0;
    OK(tsr_snapshot_diff(ours, theirs, count_difference, &differences, &err));
    OK(tsr_snapshot_diff_files(ours, theirs, count_difference, &differences, &err));
    assert_int_equal(differences, 0);
    tsr_snapshot_close(ours);
    tsr_snapshot_close(theirs);
    tsr_store_close(b);
}

static void save_every_kind_of_entry(tsr_store *store) {
    tsr_txn *txn = begin(store);
    const int8_t codes[] = {1, -2, 3, -4};
    const float scales[] = {0.5F, 2};
    const uint64_t shape[] = {2, 2};
    tsr_quant rows = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32,
                               .block = (uint64_t[]){1, 0}, .count = 2, .scales = scales);
    tsr_quant lone = rows;
    lone.block = NULL;
    lone.count = 1;
    tsr_shard shard = {(uint64_t[]){4, 2}, (uint64_t[]){2, 0}};
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_QINT8, .rank = 2, .shape = shape, .data = codes,
                                  .size = sizeof codes, .quant = &rows, .shard = &shard);
    OK(tsr_txn_put(txn, NULL, "per row", &tensor, &err));
    tensor.quant = &lone;
    OK(tsr_txn_put(txn, NULL, "per tensor", &tensor, &err));
    stage_noise(txn, NULL, "", 1, 1);
    stage_noise(txn, NULL, "empty", 1, 0);
    stage_noise(txn, NULL, "embedding", 2, 5 * MIB + 3);
    stage_noise(txn, NULL, "equal but not tied", 2, 5 * MIB + 3);
    OK(tsr_txn_tie(txn, NULL, "head", "embedding", &err));
    tsr_value text = {.type = TSR_VALUE_STRING, .data = "note", .size = 4};
    OK(tsr_txn_set_meta(txn, NULL, "per row", "key", &text, &err));
    OK(tsr_txn_set_meta(txn, NULL, NULL, "key", &text, &err));
    OK(tsr_txn_put_file(txn, NULL, "sub/config.json", "{}", 2, &err));
    commit(txn);
}

static uint64_t tie_of(tsr_snapshot *snap, const char *name) {
    tsr_view *view;
    OK(tsr_snapshot_find(snap, name, &view, &err));
    uint64_t group = tsr_view_tie_group(view);
    tsr_view_release(view);
    return group;
}

static void a_collection_arrives_whole(void **state) {
    fixture *f = *state;
    save_every_kind_of_entry(f->store);
    assert_in_range(push(f, NULL), 5 * MIB, 5 * MIB + 4 * KIB);
    assert_in_range(pull(f, "server", NULL), 5 * MIB, 5 * MIB + 4 * KIB);

    assert_equal_collections(f->store, scratch(f, "server"), NULL);
    OK(tsr_store_open(scratch(f, "server"), NULL, &f->other, &err));
    tsr_snapshot *snap = snapshot(f->other, NULL);
    assert_holds(snap, "head", 2, 5 * MIB + 3);
    assert_int_not_equal(tie_of(snap, "head"), 0);
    assert_int_equal(tie_of(snap, "head"), tie_of(snap, "embedding"));
    assert_int_equal(tie_of(snap, "equal but not tied"), 0);
    tsr_meta meta;
    OK(tsr_snapshot_meta(snap, &meta, &err));
    assert_true(tsr_meta_get(&meta, "key", NULL));
    assert_int_equal(tsr_snapshot_info(snap)->side_files, 1);
    tsr_snapshot_close(snap);
    assert_int_equal(files_beneath(f, "server/tsrdb-incoming").count, 0);
}

static void an_empty_collection_arrives(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_create(txn, "none", &err));
    commit(txn);
    push(f, "none");
    pull(f, "server", "none");
    assert_equal_collections(f->store, scratch(f, "server"), "none");
}

static void equal_contents_change_nothing(void **state) {
    fixture *f = *state;
    save_every_kind_of_entry(f->store);
    push(f, NULL);
    pull(f, "server", NULL);
    save_every_kind_of_entry(f->store); /* With another word for the tie. */

    tsr_transfer_result pushed, pulled;
    OK(try_push(f, NULL, (tsr_push_options){0}, &pushed));
    OK(try_pull(f, "server", NULL, (tsr_pull_options){0}, &pulled));

    assert_false(pushed.changed || pulled.changed);
    assert_int_equal(pushed.generation, 1);
    assert_int_equal(pulled.generation, 1);
    assert_int_equal(pulled.tensors, 7);
    assert_in_range(pushed.transferred_bytes + pulled.transferred_bytes, 1, 2 * KIB);
}

static void a_name_that_has_lost_its_tie_is_as_one_that_had_none(void **state) {
    fixture *f = *state;
    for (int tied = 0; tied <= 1; tied++) {
        tsr_txn *txn = begin(f->store);
        stage_noise(txn, NULL, "a", 1, 100);
        stage_noise(txn, NULL, "b", 2, 100);
        OK(tsr_txn_tie(txn, NULL, "c", "b", &err));
        if (tied) {
            OK(tsr_txn_tie(txn, NULL, "gone", "a", &err));
            OK(tsr_txn_remove(txn, NULL, "gone", &err));
        }
        commit(txn);
        tsr_transfer_result pushed;
        OK(try_push(f, NULL, (tsr_push_options){0}, &pushed));
        assert_int_equal(pushed.changed, !tied);
    }
}

static void overwriting_main_sends_deltas(void **state) {
    fixture *f = *state;
    save_step(f->store, NULL, large, 0);
    assert_in_range(push(f, NULL), 1, bytes_of_model(large) * 7 / 10);
    pull(f, "server", NULL);
    for (unsigned step = 1; step <= 2; step++) {
        save_step(f->store, NULL, large, step);
        assert_in_range(push(f, NULL), 1, bytes_of_model(large) / 50);
        assert_in_range(pull(f, "server", NULL), 1, bytes_of_model(large) / 50);
        assert_step(scratch(f, "server"), NULL, large, step);
    }
}

static void numbered_steps_send_deltas_though_pruned(void **state) {
    fixture *f = *state;
    for (unsigned step = 8; step <= 11; step++) {
        char name[16];
        (void)snprintf(name, sizeof name, "step-%u", step);
        save_step(f->store, name, small, step);
        OK(tsr_store_prune(f->store, "step-*", 1, NULL, NULL, &err));
        uint64_t limit = step == 8 ? bytes_of_model(small) : bytes_of_model(small) / 40;
        assert_in_range(push(f, name), 1, limit);
        assert_in_range(pull(f, "server", name), 1, limit);
        assert_step(scratch(f, "server"), name, small, step);
    }
    assert_in_range(files_beneath(f, "store.tsr").bytes, 1, bytes_of_model(small) * 2);
}

static void two_models_keep_a_base_each(void **state) {
    fixture *f = *state;
    const model other = {small.values + 1, 2};
    for (unsigned step = 0; step < 3; step++) {
        save_step(f->store, "policy", small, step);
        save_step(f->store, "critic", other, step);
        assert_in_range(push(f, "policy") + push(f, "critic"), 1, bytes_of_model(small) * (step ? 1 : 40) / 20);
    }
}

static void a_base_goes_with_the_last_of_its_series(void **state) {
    fixture *f = *state;
    save_step(f->store, "step-1", small, 1);
    push(f, "step-1");
    OK(tsr_store_drop(f->store, "step-1", NULL, NULL, &err));
    assert_in_range(files_beneath(f, "store.tsr").bytes, 1, 64 * KIB);

    save_step(f->store, NULL, small, 1);
    push(f, NULL);
    OK(tsr_store_gc(f->store, NULL, NULL, &err));
    assert_int_not_equal(files_beneath(f, "store.tsr/tsrdb-pushed").count, 0);
    OK(tsr_store_gc(f->store, &TSR_SIZED(tsr_gc_options, .thorough = true), NULL, &err));
    assert_int_equal(files_beneath(f, "store.tsr/tsrdb-pushed").count, 0);

    OK(try_push(f, NULL, (tsr_push_options){.keep_no_base = true}, NULL));
    assert_int_equal(files_beneath(f, "store.tsr/tsrdb-pushed").count, 0);
}

static void a_remote_for_each_step_does_not_keep_every_step_here(void **state) {
    fixture *f = *state;
    for (unsigned step = 0; step < 6; step++) {
        char url[400];
        (void)snprintf(url, sizeof url, "file://%s-%u", scratch(f, "archive"), step);
        put_noise(f->store, NULL, "t", step, MIB);
        tsr_remote *remote;
        tsr_snapshot *snap = snapshot(f->store, NULL);
        OK(tsr_remote_open(url, NULL, &remote, &err));
        OK(tsr_push(snap, remote, NULL, NULL, &err));
        tsr_remote_close(remote);
        tsr_snapshot_close(snap);
    }
    assert_in_range(files_beneath(f, "store.tsr").bytes, 2 * MIB, 3 * MIB - 1);
}

static void a_renamed_tensor_is_not_sent_again(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "old", 1, MIB);
    push(f, NULL);
    pull(f, "server", NULL);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_rename(txn, NULL, "old", "new", &err));
    commit(txn);
    assert_in_range(push(f, NULL) + pull(f, "server", NULL), 1, 4 * KIB);
    assert_equal_collections(f->store, scratch(f, "server"), NULL);
}

/* One server follows, one wakes now and then, and new hosts come. */
static void run_long(fixture *f, model m, unsigned steps, uint64_t *largest_push) {
    for (unsigned step = 0; step <= steps; step++) {
        save_step(f->store, NULL, m, step);
        uint64_t pushed = push(f, NULL), pulled = pull(f, "follower", NULL);
        *largest_push = step > 0 && pushed > *largest_push ? pushed : *largest_push;
        assert_in_range(pulled, 1, bytes_of_model(m) * (step ? m.percent : 70) / 100 + 32 * KIB);
        if (step % 7 == 6 || step == steps) {
            char host[16];
            (void)snprintf(host, sizeof host, "new-%u", step);
            assert_in_range(pull(f, host, NULL), 1, bytes_of_model(m) * 11 / 10);
            pull(f, "sleeper", NULL);
            assert_step(scratch(f, host), NULL, m, step);
            assert_step(scratch(f, "sleeper"), NULL, m, step);
            assert_step(scratch(f, "follower"), NULL, m, step);
        }
    }
}

static void a_new_host_never_pulls_much_more_than_the_model(void **state) {
    uint64_t largest_push = 0;
    run_long(*state, (model){50000, 12}, 30, &largest_push);
    assert_in_range(largest_push, bytes_of_model((model){50000, 12}) / 3, UINT32_MAX); /* It took anchors. */
}

static void histories_of_tiny_changes_are_bounded_too(void **state) {
    fixture *f = *state;
    uint8_t *bytes = noise(1, 8 * KIB);
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){8 * KIB},
                                  .data = bytes, .size = 8 * KIB);
    for (unsigned step = 0; step < 135; step++) {
        bytes[step]++;
        tsr_txn *txn = begin(f->store);
        OK(tsr_txn_put(txn, NULL, "t", &tensor, &err));
        commit(txn);
        push(f, NULL);
    }
    free(bytes);
    assert_in_range(pull(f, "server", NULL), 1, 8 * KIB + 50 * 64);
    assert_equal_collections(f->store, scratch(f, "server"), NULL);
}

static void a_server_that_skipped_versions_gets_their_deltas(void **state) {
    fixture *f = *state;
    for (unsigned step = 0; step <= 4; step++) {
        save_step(f->store, NULL, small, step);
        push(f, NULL);
        if (step == 1)
            pull(f, "server", NULL);
    }
    assert_in_range(pull(f, "server", NULL), 1, bytes_of_model(small) / 15);
    assert_step(scratch(f, "server"), NULL, small, 4);
}

static void a_damaged_server_is_healed(void **state) {
    fixture *f = *state;
    for (unsigned step = 0; step <= 2; step++) { /* The same version twice, and then the next. */
        save_step(f->store, NULL, small, step / 2);
        push(f, NULL);
        tsr_transfer_result result;
        OK(try_pull(f, "server", NULL, (tsr_pull_options){0}, &result));
        assert_true(result.changed);
        assert_step(scratch(f, "server"), NULL, small, step / 2);
        flip_bit(files_in(scratch(f, "server"), ".data").largest, step ? 1000 : 2 * small.values + 1000);
    }
}

static void a_damaged_base_costs_the_pusher_only_bytes(void **state) {
    fixture *f = *state;
    for (size_t i = 0; i < 2; i++) {
        save_step(f->store, NULL, large, 2 * (unsigned)i);
        push(f, NULL);
        save_step(f->store, NULL, large, 2 * (unsigned)i + 1);
        flip_bit(files_beneath(f, "store.tsr/tsrdb-pushed").largest, i ? 2 * large.values - 100 : 100);
        push(f, NULL);
        pull(f, "server", NULL);
        assert_step(scratch(f, "server"), NULL, large, 2 * (unsigned)i + 1);
    }
}

static void damaged_bytes_are_never_pushed(void **state) {
    fixture *f = *state;
    save_step(f->store, NULL, small, 0);
    flip_bit(files_in(f->path, ".data").largest, 2 * small.values + 1000);
    tsr_remote *remote = open_remote(f);
    tsr_snapshot *snap;
    OK(tsr_snapshot_open(f->store, NULL, &TSR_SIZED(tsr_snapshot_options, .skip_verify = true), &snap, &err));
    FAILS(tsr_push(snap, remote, NULL, NULL, &err), TSR_ERR_CORRUPT, "tensor 'b'");
    tsr_snapshot_close(snap);
    tsr_remote_close(remote);
    assert_string_equal(shipped(f, TSR_ORDER_CHANGED), "");
    assert_int_equal(files_beneath(f, "store.tsr/tsrdb-pushed").count, 0);
}

static void a_glob_fetches_only_its_tensors(void **state) {
    fixture *f = *state;
    save_step(f->store, NULL, small, 0);
    push(f, NULL);
    tsr_transfer_result result;
    OK(try_pull(f, "server", NULL, (tsr_pull_options){.glob = "[ac]", .to = "half"}, &result));
    assert_in_range(result.transferred_bytes, 1, bytes_of_model(small) * 7 / 20);
    assert_int_equal(result.logical_bytes, bytes_of_model(small) / 2);
    OK(tsr_store_open(scratch(f, "server"), NULL, &f->other, &err));
    assert_string_equal(names_in(f->other, "half", NULL), "a c");

    OK(try_pull(f, "server", NULL, (tsr_pull_options){.glob = "[ac]", .to = "half"}, &result));
    assert_false(result.changed);
    FAILS(try_pull(f, "server", NULL, (tsr_pull_options){.glob = "z*", .to = "half"}, NULL), TSR_ERR_NOT_FOUND, "'z*'");
    assert_string_equal(names_in(f->other, "half", NULL), "a c");
}

static void a_failed_first_pull_leaves_no_store(void **state) {
    fixture *f = *state;
    FAILS(try_pull(f, "new/server", NULL, (tsr_pull_options){0}, NULL), TSR_ERR_NOT_FOUND, "nothing has been pushed");
    save_step(f->store, "step-1", small, 0);
    push(f, "step-1");
    FAILS(try_pull(f, "new/server", NULL, (tsr_pull_options){0}, NULL), TSR_ERR_NOT_FOUND, "newest is 'step-1'");
    assert_int_equal(access(scratch(f, "new"), F_OK), -1);
}

static bool refuse(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    return false;
}

static bool note_progress(void *last, uint64_t done, uint64_t total) {
    assert_true(done <= total);
    *(uint64_t *)last = done == total ? done : 0;
    return true;
}

static void progress_ends_at_the_total_and_can_cancel(void **state) {
    fixture *f = *state;
    save_step(f->store, NULL, small, 0);
    FAILS(try_push(f, NULL, (tsr_push_options){.progress.report = refuse}, NULL), TSR_ERR_CANCELLED, "cancelled");
    uint64_t pushed = 0, pulled = 0;
    OK(try_push(f, NULL, (tsr_push_options){.progress = {note_progress, &pushed}}, NULL));
    FAILS(try_pull(f, "server", NULL, (tsr_pull_options){.progress.report = refuse}, NULL), TSR_ERR_CANCELLED, NULL);
    assert_int_equal(access(scratch(f, "server"), F_OK), -1);
    OK(try_pull(f, "server", NULL, (tsr_pull_options){.progress = {note_progress, &pulled}}, NULL));
    assert_in_range(pushed, bytes_of_model(small), bytes_of_model(small) + KIB);
    assert_int_equal(pulled, pushed);
}

typedef struct {
    fixture *f;
    unsigned step, failures;
} following;

/* Each thing that the follower hears makes the trainer push the next step. */
static bool advance(void *context, const tsr_transfer_result *result, const tsr_error *failure) {
    following *state = context;
    if (failure) {
        assert_int_equal(failure->status, TSR_ERR_NOT_FOUND);
        state->failures++;
    } else {
        assert_true(result->changed);
        assert_step(scratch(state->f, "server"), NULL, small, state->step++);
    }
    save_step(state->f->store, NULL, small, state->step);
    push(state->f, NULL);
    return state->step < 3;
}

static void a_follower_waits_for_a_remote_and_takes_each_version(void **state) {
    following seen = {.f = *state};
    char path[400];
    (void)snprintf(path, sizeof path, "%s", scratch(seen.f, "server"));
    tsr_remote *remote = open_remote(seen.f);
    OK(tsr_follow(path, remote, NULL, NULL, 1, advance, &seen, &err));
    assert_int_equal(seen.failures, 1);
    FAILS(tsr_follow(path, remote, NULL, &TSR_SIZED(tsr_pull_options, .progress.report = refuse), 1, NULL, NULL, &err),
          TSR_ERR_CANCELLED, NULL);
    tsr_remote_close(remote);
}

static tsr_status append(void *file, const void *data, size_t size, tsr_error *error) {
    (void)error;
    return fwrite(data, 1, size, file) == size ? TSR_OK : TSR_ERR_IO;
}

static void a_pack_is_pulled_by_its_url(void **state) {
    fixture *f = *state;
    save_every_kind_of_entry(f->store);
    put_noise(f->store, NULL, "long", 3, 13 * MIB); /* Three chunks. */
    char url[400];
    (void)snprintf(url, sizeof url, "file://%s", scratch(f, "model.tsrpack"));
    FILE *file = fopen(url + strlen("file://"), "wb");
    tsr_snapshot *snap = snapshot(f->store, NULL);
    OK(tsr_snapshot_pack(snap, NULL, (tsr_sink){append, file}, &err));
    tsr_snapshot_close(snap);
    fclose(file);

    tsr_remote *remote;
    OK(tsr_remote_open(url, NULL, &remote, &err));
    OK(tsr_pull(scratch(f, "server"), remote, NULL, NULL, NULL, &err));
    assert_equal_collections(f->store, scratch(f, "server"), NULL);
    assert_int_equal(files_beneath(f, "server/tsrdb-incoming").count, 0);

    flip_bit(url + strlen("file://"), 9 * MIB);
    FAILS(tsr_pull(scratch(f, "second"), remote, NULL, NULL, NULL, &err), TSR_ERR_CORRUPT, "model.tsrpack is damaged");
    assert_int_equal(truncate(url + strlen("file://"), 8 * MIB), 0);
    FAILS(tsr_pull(scratch(f, "second"), remote, NULL, NULL, NULL, &err), TSR_ERR_CORRUPT, "model.tsrpack is damaged");
    assert_int_equal(access(scratch(f, "second"), F_OK), -1);
    tsr_remote_close(remote);
}

static tsr_status accept_entry(void *context, const tsr_entry *entry, tsr_error *error) {
    (void)context, (void)entry, (void)error;
    return TSR_OK;
}

static void metadata_is_bounded_for_writers_and_readers(void **state) {
    (void)state;
    tsr_contents_writer writer = {0};
    tsr_entry meta = {.part_count = 1, .parts = {{.size = 1024 * MIB, .role = 3}}};
    OK(tsr_contents_add(&writer, &meta, &err));
    OK(tsr_contents_walk(tsr_encoded(&writer.encoded), accept_entry, NULL, &err));
    writer.encoded.data[3]++; /* The size's lowest byte. */
    FAILS(tsr_contents_walk(tsr_encoded(&writer.encoded), accept_entry, NULL, &err), TSR_ERR_CORRUPT, "malformed");
    meta.parts->size++;
    FAILS(tsr_contents_add(&writer, &meta, &err), TSR_ERR_LIMIT, "metadata");
    tsr_contents_writer_free(&writer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_collection_arrives_whole),
        STORE_TEST(an_empty_collection_arrives),
        STORE_TEST(equal_contents_change_nothing),
        STORE_TEST(a_name_that_has_lost_its_tie_is_as_one_that_had_none),
        cmocka_unit_test(metadata_is_bounded_for_writers_and_readers),
        STORE_TEST(overwriting_main_sends_deltas),
        STORE_TEST(numbered_steps_send_deltas_though_pruned),
        STORE_TEST(two_models_keep_a_base_each),
        STORE_TEST(a_base_goes_with_the_last_of_its_series),
        STORE_TEST(a_remote_for_each_step_does_not_keep_every_step_here),
        STORE_TEST(a_renamed_tensor_is_not_sent_again),
        STORE_TEST(a_new_host_never_pulls_much_more_than_the_model),
        STORE_TEST(histories_of_tiny_changes_are_bounded_too),
        STORE_TEST(a_server_that_skipped_versions_gets_their_deltas),
        STORE_TEST(a_damaged_server_is_healed),
        STORE_TEST(a_damaged_base_costs_the_pusher_only_bytes),
        STORE_TEST(damaged_bytes_are_never_pushed),
        STORE_TEST(a_glob_fetches_only_its_tensors),
        STORE_TEST(a_failed_first_pull_leaves_no_store),
        STORE_TEST(progress_ends_at_the_total_and_can_cancel),
        STORE_TEST(a_follower_waits_for_a_remote_and_takes_each_version),
        STORE_TEST(a_pack_is_pulled_by_its_url),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
