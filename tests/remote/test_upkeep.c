/* Listing, verifying and pruning a remote. */
#include <unistd.h>

#include "fleet.h"

static const model small = {20000, 2};

static const char *step_name(unsigned step) {
    static char name[16];
    (void)snprintf(name, sizeof name, "step-%u", step);
    return name;
}

static void push_steps(fixture *f, unsigned first, unsigned last) {
    for (unsigned step = first; step <= last; step++) {
        save_step(f->store, step_name(step), small, step);
        push(f, step_name(step));
    }
}

static char findings[8192];

static void note_finding(void *context, const tsr_finding *finding) {
    (void)context;
    size_t size = strlen(findings);
    (void)snprintf(findings + size, sizeof findings - size, "%d:%s/%s ", (int)finding->kind,
                   finding->collection ? finding->collection : "", finding->tensor ? finding->tensor : "");
}

static const tsr_observer observer = {.struct_size = sizeof observer, .finding = note_finding};

static tsr_status verify(const fixture *f, const char *collection) {
    tsr_remote *remote = open_remote(f);
    findings[0] = '\0';
    tsr_status status = tsr_remote_verify(remote, collection, &observer, &err);
    tsr_remote_close(remote);
    return status;
}

/* With no pattern, only collects. */
static tsr_status prune(const fixture *f, const char *pattern, uint64_t keep, tsr_gc_options options,
                        tsr_gc_result *result) {
    tsr_remote *remote = open_remote(f);
    findings[0] = '\0';
    options.struct_size = sizeof options;
    options.observer = &observer;
    if (result)
        result->struct_size = sizeof *result;
    tsr_status status = pattern ? tsr_remote_prune(remote, pattern, keep, &options, result, &err)
                                : tsr_remote_gc(remote, &options, result, &err);
    tsr_remote_close(remote);
    return status;
}

static void mark(fixture *f, unsigned step, const char *key, double number) {
    tsr_txn *txn = begin(f->store);
    tsr_value value = {.type = TSR_VALUE_F64, .data = &number, .size = sizeof number};
    OK(tsr_txn_set_meta(txn, step_name(step), NULL, key, &value, &err));
    commit(txn);
    OK(try_push(f, step_name(step), (tsr_push_options){.keep_order = true}, NULL));
}

static void collections_are_listed_in_each_order(void **state) {
    fixture *f = *state;
    push_steps(f, 10, 11);
    push_steps(f, 9, 9);
    mark(f, 10, "loss", 1);
    assert_string_equal(shipped(f, TSR_ORDER_CHANGED), "step-11 step-9 step-10");
    assert_string_equal(shipped(f, TSR_ORDER_SAVED), "step-10 step-11 step-9");
    assert_string_equal(shipped(f, TSR_ORDER_NAME), "step-9 step-10 step-11");

    save_step(f->store, step_name(2), small, 2);
    save_step(f->store, step_name(1), small, 1);
    mark(f, 2, "loss", 1);
    mark(f, 1, "loss", 1);
    assert_string_equal(shipped(f, TSR_ORDER_SAVED), "step-2 step-1 step-10 step-11 step-9");
}

static bool check_header(void *count, tsr_view *view, uint64_t tie_group) {
    const tsr_tensor *tensor = tsr_view_tensor(view);
    assert_true(tensor->dtype == TSR_DTYPE_BF16 && tensor->shape[0] == small.values && !tensor->data && !tie_group);
    return ++*(size_t *)count < 3;
}

static void tensors_are_listed_without_their_payloads(void **state) {
    fixture *f = *state;
    push_steps(f, 0, 0);
    unlink(files_beneath(f, "remote").largest);
    size_t count = 0;
    tsr_remote *remote = open_remote(f);
    OK(tsr_remote_tensors(remote, "step-0", check_header, &count, &err));
    assert_int_equal(count, 3);
    FAILS(tsr_remote_tensors(remote, NULL, check_header, &count, &err), TSR_ERR_NOT_FOUND, "'main'");
    tsr_remote_close(remote);
}

static void damage_is_blamed_on_its_tensors_and_healed_by_resending(void **state) {
    fixture *f = *state;
    push_steps(f, 0, 1);
    OK(verify(f, NULL));
    flip_bit(files_beneath(f, "remote").largest, 2 * small.values); /* In the second of four. */

    FAILS(verify(f, NULL), TSR_ERR_CORRUPT, "tensor 'b' of collection 'step-0'");
    assert_string_equal(findings, "1:step-0/b 1:step-1/b ");
    FAILS(try_pull(f, "server", "step-1", (tsr_pull_options){0}, NULL), TSR_ERR_CORRUPT, "tensor 'b'");
    assert_int_equal(access(scratch(f, "server"), F_OK), -1);

    OK(try_push(f, "step-1", (tsr_push_options){.resend = true}, NULL));
    OK(verify(f, "step-1"));
    pull(f, "server", "step-1");
    assert_step(scratch(f, "server"), "step-1", small, 1);
}

static void every_flipped_or_cut_record_is_damage(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "t", 1, 200);
    push(f, NULL);
    file_census objects = files_beneath(f, "remote/objects");
    char catalog[400];
    (void)snprintf(catalog, sizeof catalog, "%s", scratch(f, "remote/catalog"));
    const char *files[] = {objects.largest, objects.smallest, catalog};
    for (size_t i = 0; i < 3; i++) {
        FILE *file = fopen(files[i], "rb");
        assert_int_equal(fseek(file, 0, SEEK_END), 0);
        long size = ftell(file);
        (void)fclose(file);
        for (long at = 0; at < size; at++) {
            flip_bit(files[i], (uint64_t)at);
            FAILS(verify(f, NULL), TSR_ERR_CORRUPT, "damaged");
            flip_bit(files[i], (uint64_t)at);
        }
        OK(verify(f, NULL));
    }
    assert_int_equal(truncate(objects.largest, 100), 0);
    FAILS(verify(f, NULL), TSR_ERR_CORRUPT, "cut off");
    assert_int_equal(unlink(objects.largest), 0);
    FAILS(verify(f, NULL), TSR_ERR_CORRUPT, "is missing");
    assert_int_equal(truncate(catalog, 40), 0);
    FAILS(try_push(f, NULL, (tsr_push_options){0}, NULL), TSR_ERR_CORRUPT, "catalog");
}

static void a_push_replaces_a_damaged_inventory(void **state) {
    fixture *f = *state;
    push_steps(f, 0, 0);
    flip_bit(files_beneath(f, "remote/objects").smallest, 20);
    FAILS(prune(f, NULL, 0, (tsr_gc_options){0}, NULL), TSR_ERR_CORRUPT, "inventory");
    assert_int_equal(files_beneath(f, "remote/objects").count, 2);
    push(f, "step-0");
    OK(verify(f, NULL));
}

static void pruning_keeps_what_deltas_need(void **state) {
    fixture *f = *state;
    push_steps(f, 0, 4);
    uint64_t before = files_beneath(f, "remote/objects").bytes;
    tsr_gc_result estimate, result;
    OK(prune(f, "step-*", 2, (tsr_gc_options){.dry_run = true}, &estimate));
    assert_int_equal(files_beneath(f, "remote/objects").bytes, before);

    OK(prune(f, "step-*", 2, (tsr_gc_options){0}, &result));

    assert_string_equal(findings, "3:step-0/ 3:step-1/ 3:step-2/ ");
    assert_string_equal(shipped(f, TSR_ORDER_CHANGED), "step-3 step-4");
    assert_int_equal(result.dropped, 3);
    assert_int_equal(result.freed_bytes, before - files_beneath(f, "remote/objects").bytes);
    assert_int_equal(result.freed_bytes, estimate.freed_bytes);
    pull(f, "server", "step-3");
    assert_step(scratch(f, "server"), "step-3", small, 3);
    OK(verify(f, NULL));
}

static void dropping_the_last_collection_frees_every_object(void **state) {
    fixture *f = *state;
    push_steps(f, 0, 0);
    FILE *stranger = fopen(scratch(f, "remote/objects/notes"), "w");
    (void)fclose(stranger);
    tsr_remote *remote = open_remote(f);
    FAILS(tsr_remote_drop(remote, "step-1", NULL, NULL, &err), TSR_ERR_NOT_FOUND, "'step-1'");
    OK(tsr_remote_drop(remote, "step-0", NULL, NULL, &err));
    tsr_remote_close(remote);
    assert_int_equal(files_beneath(f, "remote/objects").count, 1);
    assert_int_equal(access(scratch(f, "remote/objects/notes"), F_OK), 0);
}

static void gc_frees_overwritten_versions(void **state) {
    fixture *f = *state;
    for (uint64_t seed = 1; seed <= 3; seed++) {
        put_noise(f->store, NULL, "t", seed, 100 * KIB);
        push(f, NULL);
    }
    OK(prune(f, NULL, 0, (tsr_gc_options){0}, NULL));
    assert_in_range(files_beneath(f, "remote").bytes, 100 * KIB, 101 * KIB);
    OK(verify(f, NULL));
}

static void pruning_keeps_the_pinned_and_the_best(void **state) {
    fixture *f = *state;
    push_steps(f, 0, 4);
    mark(f, 0, TSR_PINNED_KEY, 1);
    mark(f, 1, "loss", 3);
    mark(f, 2, "loss", 2);
    tsr_gc_options options = {.order = TSR_ORDER_SAVED, .keep_best = 1, .metric = "lost"};
    FAILS(prune(f, "*", 1, options, NULL), TSR_ERR_NOT_FOUND, "'lost'");
    options.metric = "loss";
    OK(prune(f, "*", 1, options, NULL));
    assert_string_equal(shipped(f, TSR_ORDER_SAVED), "step-0 step-2 step-4");
}

static void one_that_lacks_an_object_does_not_count_as_kept(void **state) {
    fixture *f = *state;
    for (unsigned step = 1; step <= 3; step++) {
        put_noise(f->store, step_name(step), "t", step, step * 10 * KIB);
        push(f, step_name(step));
    }
    unlink(files_beneath(f, "remote").largest);
    OK(prune(f, "step-*", 1, (tsr_gc_options){0}, NULL));
    assert_string_equal(findings, "5:step-3/ 3:step-1/ ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(collections_are_listed_in_each_order),
        STORE_TEST(tensors_are_listed_without_their_payloads),
        STORE_TEST(damage_is_blamed_on_its_tensors_and_healed_by_resending),
        STORE_TEST(every_flipped_or_cut_record_is_damage),
        STORE_TEST(a_push_replaces_a_damaged_inventory),
        STORE_TEST(pruning_keeps_what_deltas_need),
        STORE_TEST(dropping_the_last_collection_frees_every_object),
        STORE_TEST(gc_frees_overwritten_versions),
        STORE_TEST(pruning_keeps_the_pinned_and_the_best),
        STORE_TEST(one_that_lacks_an_object_does_not_count_as_kept),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
