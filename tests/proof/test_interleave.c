/* The races that the schedulers seldom find: a rival does all of its work just before system call N, for every N. */
#include <fcntl.h>

#include "image.h"
#include "intercept.h"
#include "swaps.h"

enum { PUBLISH_BYTE = 0, WRITER_BYTE = 1 };

static struct {
    void (*rival)(void);
    unsigned calls_left;
    bool done;
} race;

/* Where the rival would have to wait for us, it waits for a later call. */
static int let_rival_in(call *it) {
    if (!(it->kind & CALLS_FOR_IO) || race.done)
        return 0;
    if (race.calls_left > 0) {
        race.calls_left--;
        return 0;
    }
    if ((it->path && strstr(it->path, "/lock")) || is_locked(store_path(), PUBLISH_BYTE, F_WRLCK) ||
        is_locked(store_path(), WRITER_BYTE, F_RDLCK))
        return 0;
    race.done = true;
    race.rival();
    return 0;
}

static void interleave(tsr_status (*act)(tsr_store *), void (*rival)(void), void (*check)(tsr_store *)) {
    image files;
    image_load(&files, store_path());
    tsr_store *store = open_store(store_path());
    unsigned number = 0;
    for (race.done = true; race.done; number++) {
        set_trial("a rival before call %u", number);
        image_write(&files, store_path());
        race.rival = rival;
        race.calls_left = number;
        race.done = false;
        watch_calls((watcher){.before = let_rival_in});
        tsr_status status = act(store);
        watch_calls((watcher){0});
        MUST(status);
        if (race.done && check)
            check(store);
    }
    tsr_store_close(store);
    image_free(&files);
    assert_true(number > 1);
    print_message("interleavings: %u\n", number - 1);
}

/* ---- A reader against a writer that replaces every file */

static void swap_everything(void) {
    tsr_store *store = open_store(store_path());
    MUST(tsr_store_drop(store, collection_name(0), NULL, NULL, &last_error));
    swap_to(store, 2);
    tsr_store_close(store);
}

static tsr_status read_in_every_way(tsr_store *store) {
    tsr_snapshot *snap = open_served(store), *newest = NULL;
    tsr_store_info info = {.struct_size = sizeof info};
    uint32_t number = require_one_swap(snap);
    tsr_snapshot_close(snap);
    TSR_TRY(tsr_store_verify(store, NULL, NULL, &last_error));
    TSR_TRY(tsr_store_describe(store, &info, &last_error));
    TSR_TRY(tsr_snapshot_open_newest(store, NULL, NULL, &newest, &last_error));
    REQUIRE(require_one_swap(newest) >= number);
    tsr_snapshot_close(newest);
    return TSR_OK;
}

static void reader_starts_over_when_its_files_are_collected(void **state) {
    (void)state;
    tsr_store *store = open_store(store_path());
    swap_to(store, 1);
    tsr_store_close(store);
    interleave(read_in_every_way, swap_everything, NULL);
}

/* ---- A writer against gc, either way round. Step 1 keeps a third of a file that was step 0's. */

static model expected;

static void arrange_shared_file(void) {
    expected = (model){.tensor_limit = 3};
    tsr_store *store = open_store(store_path());
    for (unsigned step = 0; step < 2; step++) {
        editor edit = edit_begin(store, &expected, &last_error);
        edit_put_many(&edit, step, 0, step ? 1 : 3, 5000, 0);
        MUST(edit_commit(&edit));
    }
    tsr_store_close(store);
    expected.collections[0] = (model_collection){0};
}

static tsr_status save_shared_payloads(tsr_store *store) {
    editor edit = edit_begin(store, &expected, &last_error);
    edit_put_many(&edit, 1, 2, 1, 5000, 0);
    edit_put_many(&edit, 1, 0, 1, 5000, 1); /* The very tensor that gc moves. */
    edit_put_many(&edit, 2, 0, 2, 5000, 0);
    return edit_commit(&edit);
}

static tsr_status drop_and_collect(tsr_store *store) {
    return tsr_store_drop(store, collection_name(0), NULL, NULL, &last_error);
}

static void as_rival(tsr_status (*act)(tsr_store *)) {
    tsr_store *store = open_store(store_path());
    MUST(act(store));
    tsr_store_close(store);
}

static void rival_collects(void) {
    as_rival(drop_and_collect);
}

static void rival_saves(void) {
    as_rival(save_shared_payloads);
}

static void require_both_done(tsr_store *store) {
    require_store(store_path(), &expected);
    MUST(tsr_store_gc(store, NULL, NULL, &last_error));
    require_store(store_path(), &expected);
    require_no_dead_files(store_path());
}

static void gc_in_the_middle_of_a_save_takes_nothing_that_it_shares(void **state) {
    (void)state;
    arrange_shared_file();
    interleave(save_shared_payloads, rival_collects, require_both_done);
}

static void save_in_the_middle_of_gc_is_not_undone(void **state) {
    (void)state;
    arrange_shared_file();
    interleave(drop_and_collect, rival_saves, require_both_done);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(reader_starts_over_when_its_files_are_collected),
        PROOF(gc_in_the_middle_of_a_save_takes_nothing_that_it_shares),
        PROOF(save_in_the_middle_of_gc_is_not_undone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
