/* Every callback commits to the store that called it, as a handler of SIGTERM would. None may meet a lock. */
#include <fcntl.h>
#include <unistd.h>

#include "model.h"

enum { PUBLISH_BYTE = 0, NOTES = 3, LARGE = 5 << 20 };

static model expected;
static tsr_store *store;
static unsigned calls;

static void write_note(void) {
    path_name lock = path_of(store_path(), "lock");
    REQUIRE(!is_locked(lock.text, PUBLISH_BYTE, F_WRLCK));
    tsr_error err;
    editor edit = edit_begin(store, &expected, &err);
    edit_put_many(&edit, NOTES, 0, 1, 100, ++calls % 64);
    REQUIRE(edit_commit(&edit) == TSR_OK);
}

static bool on_progress(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)done, (void)total;
    write_note();
    return true;
}

static void on_finding(void *context, const tsr_finding *finding) {
    (void)context, (void)finding;
    write_note();
}

static const tsr_observer writing_observer = {
    .struct_size = sizeof writing_observer, .progress = {on_progress, NULL}, .finding = on_finding};

static editor begin_watched(void) {
    editor edit = {.state = &expected, .err = &last_error};
    MUST(tsr_txn_begin(store, &TSR_SIZED(tsr_txn_options, .progress = {on_progress, NULL}), &edit.txn, &last_error));
    return edit;
}

/* Step 0 has three large tensors in one file, and step 1 shares the first. */
static void arrange(void) {
    expected = (model){.tensor_limit = 3};
    store = open_store(store_path());
    for (unsigned step = 0; step < 2; step++) {
        editor edit = edit_begin(store, &expected, &last_error);
        edit_put_many(&edit, step, 0, step ? 1 : 3, LARGE, 0);
        MUST(edit_commit(&edit));
    }
    calls = 0;
}

static void require_all_done(void) {
    assert_true(calls > 0);
    print_message("callbacks that wrote: %u\n", calls);
    collect_garbage(store_path());
    require_store(store_path(), &expected);
    require_no_dead_files(store_path());
    tsr_store_close(store);
}

static void callback_of_a_save_may_write(void **state) {
    (void)state;
    arrange();
    editor edit = begin_watched();
    edit_put_many(&edit, 2, 0, 2, LARGE, 1);
    edit_hand_over(&edit, store);
    MUST(edit_commit(&edit));
    require_all_done();
}

static void callback_of_a_commit_that_compacts_may_write(void **state) {
    (void)state;
    arrange();
    editor edit = edit_begin(store, &expected, &last_error);
    edit_drop(&edit, 1);
    MUST(edit_commit(&edit));
    edit = begin_watched();
    edit_remove(&edit, 0, 1);
    edit_remove(&edit, 0, 2);
    MUST(edit_commit(&edit));
    tsr_store_info info = {.struct_size = sizeof info};
    MUST(tsr_store_describe(store, &info, &last_error));
    assert_true(info.stored_bytes < 2 * LARGE);
    require_all_done();
}

static void callbacks_of_prune_and_verify_may_write(void **state) {
    (void)state;
    arrange();
    tsr_gc_result result = {.struct_size = sizeof result};
    expected.collections[0] = (model_collection){0};
    MUST(tsr_store_prune(store, "step-[01]", 1, &TSR_SIZED(tsr_gc_options, .observer = &writing_observer), &result,
                         &last_error));
    assert_int_equal(result.moved_bytes, LARGE);
    MUST(tsr_store_verify(store, collection_name(1), &writing_observer, &last_error));
    require_all_done();
}

static void callbacks_of_a_repair_may_write(void **state) {
    (void)state;
    arrange();
    path_name head = path_of(store_path(), "HEAD");
    REQUIRE(truncate(head.text, 20) == 0);
    MUST(tsr_store_repair(store, &TSR_SIZED(tsr_repair_options, .observer = &writing_observer), &last_error));
    require_all_done();
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(callback_of_a_save_may_write),
        PROOF(callback_of_a_commit_that_compacts_may_write),
        PROOF(callbacks_of_prune_and_verify_may_write),
        PROOF(callbacks_of_a_repair_may_write),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
