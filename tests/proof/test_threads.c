/* Threads that share store handles, snapshots and views. Worth the most under TSan. */
#include <pthread.h>
#include <unistd.h>

#include "os/parallel.h"
#include "swaps.h"

enum { BIG = 5 << 20, HEADERS = 300 };

static struct {
    tsr_store *store;
    tsr_snapshot *snap;
    tsr_view *view;
    model state;
    swap_board board;
    atomic_uint next_role;
} common;

static void run_threads(unsigned count, void *(*run)(void *)) {
    pthread_t threads[8];
    REQUIRE(count <= TSR_COUNT_OF(threads));
    common.next_role = 0;
    for (unsigned i = 0; i < count; i++)
        REQUIRE(pthread_create(&threads[i], NULL, run, NULL) == 0);
    for (unsigned i = 0; i < count; i++)
        REQUIRE(pthread_join(threads[i], NULL) == 0);
}

static void *take_part_in_swaps(void *unused) {
    unsigned role = common.next_role++;
    if (role < READERS)
        keep_reading(common.store, &common.board, role);
    else if (role == READERS)
        keep_collecting(common.store, &common.board);
    else
        keep_swapping(common.store, &common.board, scaled(200, 3000));
    return unused;
}

static void threads_on_one_handle_never_see_two_generations_mixed(void **state) {
    (void)state;
    common.store = open_store(store_path());
    swap_to(common.store, 1);
    run_threads(READERS + 2, take_part_in_swaps);
    tsr_store_close(common.store);
}

/* Writes to a private view of one block, which no other thread may see. */
static void scribble(unsigned role) {
    tsr_view *slice, *writable;
    int64_t start = (int64_t)role * 1000;
    MUST(tsr_view_slice(common.view, &(tsr_range){start, start + 300000, 1}, 1, &slice, &last_error));
    MUST(tsr_view_copy_on_write(slice, &writable, &last_error));
    uint8_t *bytes = (uint8_t *)tsr_view_tensor(writable)->data;
    REQUIRE(memcmp(bytes, payload_bytes((payload){0}) + start, 300000) == 0);
    memset(bytes, (int)role, 300000);
    tsr_view_release(slice);
    tsr_view_release(writable);
}

static void *read_shared_snapshot(void *unused) {
    unsigned role = common.next_role++;
    bool changed = true;
    tsr_snapshot *fresh;
    if (role == 0)
        MUST(tsr_snapshot_verify(common.snap, NULL, &last_error));
    scribble(role);
    MUST(tsr_snapshot_refresh(common.snap, &fresh, &last_error));
    MUST(compare_snapshot(role % 2 ? fresh : common.snap, &common.state, &common.state.collections[0], NULL,
                          &last_error));
    MUST(tsr_snapshot_changed(common.snap, &changed, &last_error));
    REQUIRE(!changed);
    tsr_snapshot_close(fresh);
    return unused;
}

/* Each round starts on a snapshot with no block and no segment of its index verified. */
static void threads_race_to_verify_and_borrow_from_one_snapshot(void **state) {
    (void)state;
    common.store = open_store(store_path());
    common.state = (model){.tensor_limit = HEADERS, .name_size = TSR_MAX_NAME};
    editor edit = edit_begin(common.store, &common.state, &last_error);
    edit_put_many(&edit, 0, 1, HEADERS - 1, 5000, 1);
    edit_put(&edit, 0, 0, (payload){.size = BIG});
    MUST(edit_commit(&edit));
    tensor_name name = name_tensor(&common.state, 0);
    for (unsigned round = scaled(5, 100); round > 0; round--) {
        common.snap = open_served(common.store);
        MUST(tsr_snapshot_find(common.snap, name.text, &common.view, &last_error));
        run_threads(6, read_shared_snapshot);
        tsr_snapshot_close(common.snap);
        tsr_view_release(common.view);
    }
    tsr_store_close(common.store);
}

static void *write_own_collection(void *unused) {
    unsigned collection = common.next_role++;
    for (uint32_t round = 0; round < scaled(3, 30); round++) {
        editor edit = edit_begin(common.store, &common.state, &last_error);
        edit_put(&edit, collection, 0, (payload){.size = BIG, .twisted = round % 2});
        edit_put(&edit, collection, 1, (payload){.start = 1 + round * COLLECTIONS + collection, .size = BIG});
        MUST(edit_commit(&edit));
    }
    return unused;
}

static void threads_commit_large_payloads_at_once(void **state) {
    (void)state;
    common.store = open_store(store_path());
    common.state = (model){.tensor_limit = 2};
    run_threads(COLLECTIONS, write_own_collection);
    require_store(store_path(), &common.state);
    tsr_store_close(common.store);
}

static void count_visit(void *visits, size_t index) {
    ((unsigned *)visits)[index]++;
}

/* The pauses let the helpers fall asleep between loops. */
static void kept_threads_run_each_task_of_each_loop_once(void **state) {
    (void)state;
    enum { MOST_TASKS = 40 };
    tsr_set_threads(5);
    tsr_workers workers = {0};
    for (unsigned loop = 0; loop < scaled(2000, 50000); loop++) {
        unsigned visits[MOST_TASKS] = {0}, count = random_below(MOST_TASKS + 1);
        tsr_workers_run(&workers, count, count_visit, visits);
        for (unsigned i = 0; i < MOST_TASKS; i++)
            REQUIRE(visits[i] == (i < count));
        if (loop % 100 == 0)
            usleep(1000);
    }
    assert_int_equal(workers.crew.size, 4);
    tsr_crew_dismiss(&workers.crew);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(threads_on_one_handle_never_see_two_generations_mixed),
        PROOF(threads_race_to_verify_and_borrow_from_one_snapshot),
        PROOF(threads_commit_large_payloads_at_once),
        PROOF(kept_threads_run_each_task_of_each_loop_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
