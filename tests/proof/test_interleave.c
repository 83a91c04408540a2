/* The races that the schedulers seldom find: a rival does all of its work just before system call N, for every N. */
#include <fcntl.h>
#include <unistd.h>

#include "image.h"
#include "intercept.h"
#include "store/io/debris.h"
#include "swaps.h"

enum { PUBLISH_BYTE = 0, KEEP_ALL_BYTE = 1 };

static struct {
    void (*rival)(void);
    unsigned calls_left;
    bool done;
    bool deletes_lock; /* At call N itself, whoever holds it. */
    unsigned waits;    /* Of a rival with a new lock file, for a publisher with the old one. */
} race;

static bool stop_waiting(void *reports, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    return ++*(unsigned *)reports < 2;
}

static void require_rival_to_wait(void) {
    tsr_store *store = open_store(store_path());
    tsr_txn *txn;
    unsigned reports = 0;
    MUST(tsr_txn_begin(store, &TSR_SIZED(tsr_txn_options, .progress = {stop_waiting, &reports}), &txn, &last_error));
    MUST(tsr_txn_create(txn, "intruder", &last_error));
    REQUIRE(tsr_txn_commit(txn, NULL, &last_error) == TSR_ERR_CANCELLED);
    tsr_txn_close(txn);
    tsr_store_close(store);
    race.waits++;
}

/* Where the rival would have to wait for us, it waits for a later call. */
static int let_rival_in(call *it) {
    if (!(it->kind & CALLS_FOR_IO) || race.done)
        return 0;
    if (race.calls_left > 0) {
        race.calls_left--;
        return 0;
    }
    path_name lock = path_of(store_path(), "lock");
    if (it->path && (strcmp(it->path, lock.text) == 0 || strcmp(it->path, store_path()) == 0))
        return 0; /* These are opened under a mutex of the process. */
    bool deleted = race.deletes_lock && unlink(lock.text) == 0;
    if (is_locked(store_path(), PUBLISH_BYTE, F_WRLCK)) {
        if (deleted)
            require_rival_to_wait();
        return 0;
    }
    if (is_locked(lock.text, PUBLISH_BYTE, F_WRLCK) || is_locked(lock.text, KEEP_ALL_BYTE, F_RDLCK))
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

/* ---- Operators, and release 0.1 */

static void deleted_lock_costs_neither_writer_anything(void **state) {
    (void)state;
    arrange_shared_file();
    race.deletes_lock = true;
    interleave(save_shared_payloads, rival_collects, require_both_done);
    race.deletes_lock = false;
    assert_true(race.waits > 0);
}

/* That release knows neither claims nor holds, and deletes whatever HEAD does not reach. */
static void rival_collects_as_release_0_1(void) {
    tsr_store *store = open_store(store_path());
    tsr_head head;
    tsr_table debris = {0};
    MUST(drop_and_collect(store));
    MUST(tsr_head_read(store_path(), &head, &last_error));
    MUST(tsr_list_debris(store, &head, NULL, &debris, NULL, &last_error));
    for (size_t i = 0; i < debris.count; i++) {
        path_name file = path_of(store_path(), (const char *)tsr_table_at(&debris, i).key.data);
        REQUIRE(unlink(file.text) == 0);
    }
    tsr_table_clear(&debris);
    tsr_head_free(&head);
    tsr_store_close(store);
}

static tsr_status save_through_a_token(tsr_store *store) {
    editor edit = edit_begin(store, &expected, &last_error);
    edit_put_many(&edit, 1, 2, 1, 5000, 0);
    edit_put(&edit, 1, 0, (payload){.size = 2200 << 10}); /* Enough to be in a file before the commit. */
    edit_hand_over(&edit, store);
    return edit_commit(&edit);
}

static void sweep_by_release_0_1_costs_a_save_nothing(void **state) {
    (void)state;
    arrange_shared_file();
    interleave(save_shared_payloads, rival_collects_as_release_0_1, require_both_done);
}

static void sweep_by_release_0_1_costs_prepared_work_nothing(void **state) {
    (void)state;
    arrange_shared_file();
    interleave(save_through_a_token, rival_collects_as_release_0_1, require_both_done);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(reader_starts_over_when_its_files_are_collected),
        PROOF(gc_in_the_middle_of_a_save_takes_nothing_that_it_shares),
        PROOF(save_in_the_middle_of_gc_is_not_undone),
        PROOF(deleted_lock_costs_neither_writer_anything),
        PROOF(sweep_by_release_0_1_costs_a_save_nothing),
        PROOF(sweep_by_release_0_1_costs_prepared_work_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
