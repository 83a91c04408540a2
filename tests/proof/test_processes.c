/* Readers, writers and collectors in processes of their own. */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "image.h"
#include "swaps.h"

enum { WRITER_BYTE = 1 /* Of the directory. */, NOBODY = 65534, CROWD = 200 };

/* A pipe that children wait at. It opens when every writing end is closed. */
typedef struct {
    int ends[2];
} gate;

static gate new_gate(void) {
    gate made;
    REQUIRE(pipe(made.ends) == 0);
    return made;
}

static void open_gate(const gate *it) {
    close(it->ends[0]);
    close(it->ends[1]);
}

static void wait_at(const gate *it) {
    char byte;
    close(it->ends[1]);
    REQUIRE(read(it->ends[0], &byte, 1) == 0);
    close(it->ends[0]);
}

static tsr_store *serve_first_swap(void) {
    tsr_store *store = open_store(store_path());
    swap_to(store, 1);
    return store;
}

static void require_swap(tsr_store *store, uint32_t number) {
    tsr_snapshot *snap = open_served(store);
    REQUIRE(require_one_swap(snap) == number);
    tsr_snapshot_close(snap);
}

/* After this, no file of the first swap is left. */
static void swap_and_collect(tsr_store *store) {
    MUST(tsr_store_drop(store, collection_name(0), NULL, NULL, &last_error));
    require_no_dead_files(store_path());
    swap_to(store, 2);
}

static void readers_never_see_two_generations_mixed(void **state) {
    (void)state;
    tsr_store *store = serve_first_swap();
    swap_board *board = shared_memory(sizeof *board);
    pid_t children[READERS + 1];
    for (unsigned i = 0; i <= READERS; i++) {
        if ((children[i] = spawn()) != 0)
            continue;
        if (i < READERS)
            keep_reading(open_store(store_path()), board, i);
        else
            keep_collecting(open_store(store_path()), board);
        _exit(0);
    }
    keep_swapping(store, board, scaled(1000, 10000));
    for (unsigned i = 0; i <= READERS; i++)
        require_success(children[i]);
    tsr_store_close(store);
    collect_garbage(store_path());
    require_no_dead_files(store_path());
}

static void read_without_rights(void) {
    if (geteuid() == 0)
        REQUIRE(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
    tsr_store *store;
    tsr_txn *txn;
    tsr_store_info info = {.struct_size = sizeof info};
    MUST(tsr_store_open(store_path(), NULL, &store, &last_error));
    require_swap(store, 1);
    MUST(tsr_store_verify(store, NULL, NULL, &last_error));
    MUST(tsr_store_describe(store, &info, &last_error));
    const tsr_gc_options dry = TSR_SIZED(tsr_gc_options, .dry_run = true);
    tsr_gc_result would = {.struct_size = sizeof would};
    MUST(tsr_store_gc(store, &dry, NULL, &last_error));
    MUST(tsr_store_drop(store, collection_name(0), &dry, NULL, &last_error));
    MUST(tsr_store_prune(store, "*", 0, &dry, &would, &last_error));
    REQUIRE(would.dropped == 1 && would.freed_bytes > 0);
    REQUIRE(tsr_txn_begin(store, NULL, &txn, &last_error) == TSR_ERR_IO && last_error.system_error == EACCES);
}

/* As another user when run by root. All the while, this process holds every lock that there is. */
static void reader_needs_no_lock_and_no_right_to_write(void **state) {
    (void)state;
    tsr_store_close(serve_first_swap());
    path_name lock = path_of(store_path(), "lock");
    int fd = open(lock.text, O_RDWR);
    REQUIRE(fd >= 0 && fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    image files;
    image_load(&files, store_path());
    for (size_t i = 0; i < files.entry_count; i++) {
        path_name file = path_of(store_path(), files.entries[i].name);
        REQUIRE(chmod(file.text, 0444) == 0);
    }
    REQUIRE(chmod(store_path(), 0555) == 0);
    pid_t reader = spawn();
    if (reader == 0) {
        read_without_rights();
        _exit(0);
    }
    int status = -1;
    REQUIRE(waitpid(reader, &status, 0) == reader && chmod(store_path(), 0755) == 0);
    assert_int_equal(status, 0);
    assert_true(image_matches(&files, store_path()));
    image_free(&files);
    close(fd);
}

static void handles_survive_fork(void **state) {
    (void)state;
    tsr_store *store = serve_first_swap();
    tsr_snapshot *snap = open_served(store), *fresh;
    tsr_iter *iter;
    MUST(tsr_iter_open(snap, NULL, &iter, &last_error));
    gate swapped = new_gate();
    pid_t child = spawn();
    if (child == 0) {
        wait_at(&swapped);
        tsr_view *view;
        MUST(tsr_iter_next(iter, &view, &last_error));
        REQUIRE(view && strcmp(tsr_view_name(view), "0000") == 0 && require_one_swap(snap) == 1);
        MUST(tsr_snapshot_refresh(snap, &fresh, &last_error));
        REQUIRE(require_one_swap(fresh) == 2);
        swap_to(store, 3);
        _exit(0);
    }
    tsr_iter_close(iter);
    tsr_snapshot_close(snap);
    swap_and_collect(store);
    open_gate(&swapped);
    require_success(child);
    require_swap(store, 3);
    tsr_store_close(store);
}

/* With classic POSIX locks, closing the second descriptor would drop the first one's locks. */
static void store_opened_twice_keeps_snapshots_and_locks_apart(void **state) {
    (void)state;
    tsr_store *first = serve_first_swap(), *second = open_store(store_path());
    tsr_snapshot *kept = open_served(first), *closed = open_served(second);
    tsr_snapshot_close(closed);
    swap_and_collect(second);
    tsr_txn *txn;
    MUST(tsr_txn_begin(first, NULL, &txn, &last_error));
    swap_to(second, 3);
    tsr_store_close(second);
    assert_true(is_locked(store_path(), WRITER_BYTE, F_WRLCK));
    tsr_txn_close(txn);
    assert_int_equal(require_one_swap(kept), 1);
    require_swap(first, 3);
    tsr_snapshot_close(kept);
    tsr_store_close(first);
}

/* LMDB's own table of readers would hold 126. */
static void two_hundred_readers_hold_snapshots_at_once(void **state) {
    (void)state;
    tsr_store *store = serve_first_swap();
    gate all_open = new_gate(), swapped = new_gate();
    pid_t readers[CROWD];
    for (unsigned i = 0; i < CROWD; i++) {
        if ((readers[i] = spawn()) != 0)
            continue;
        tsr_store *own = open_store(store_path());
        tsr_snapshot *snap = open_served(own);
        open_gate(&all_open);
        wait_at(&swapped);
        REQUIRE(require_one_swap(snap) == 1);
        require_swap(own, 2);
        _exit(0);
    }
    wait_at(&all_open);
    swap_and_collect(store);
    open_gate(&swapped);
    for (unsigned i = 0; i < CROWD; i++)
        require_success(readers[i]);
    tsr_store_close(store);
}

/* Each saves the same payloads under its own name, checks them, and drops them with a gc. */
static void save_and_drop(unsigned collection, unsigned rounds) {
    static model state = {.tensor_limit = 3};
    tsr_store *store = open_store(store_path());
    for (unsigned round = 0; round < rounds; round++) {
        editor edit = edit_begin(store, &state, &last_error);
        edit_put_many(&edit, collection, 0, 2, 20000, 0);
        edit_put_many(&edit, collection, 2, 1, 20000, 1 + collection);
        MUST(edit_commit(&edit));
        tsr_snapshot *snap;
        MUST(tsr_snapshot_open(store, collection_name(collection), NULL, &snap, &last_error));
        MUST(compare_snapshot(snap, &state, &state.collections[collection], NULL, &last_error));
        tsr_snapshot_close(snap);
        MUST(tsr_store_drop(store, collection_name(collection), NULL, NULL, &last_error));
    }
}

static void gc_never_takes_a_payload_that_a_writer_is_sharing(void **state) {
    (void)state;
    pid_t writers[3];
    unsigned rounds = scaled(150, 3000);
    for (unsigned i = 0; i < TSR_COUNT_OF(writers); i++) {
        if ((writers[i] = spawn()) == 0) {
            save_and_drop(i, rounds);
            _exit(0);
        }
    }
    for (unsigned i = 0; i < TSR_COUNT_OF(writers); i++)
        require_success(writers[i]);
    collect_garbage(store_path());
    require_no_dead_files(store_path());
    print_message("racing saves: %zu\n", rounds * TSR_COUNT_OF(writers));
}

/* They also race to create the store. */
static void concurrent_writers_lose_no_commit(void **state) {
    (void)state;
    enum { WRITERS = 4 };
    static model expected;
    expected = (model){.tensor_limit = scaled(240, MAX_TENSORS), .collections[0].exists = true};
    pid_t writers[WRITERS];
    gate start = new_gate();
    for (unsigned writer = 0; writer < WRITERS; writer++) {
        if ((writers[writer] = spawn()) != 0)
            continue;
        wait_at(&start);
        tsr_store *store = open_store(store_path());
        for (unsigned i = writer; i < expected.tensor_limit; i += WRITERS) {
            editor edit = edit_begin(store, &expected, &last_error);
            edit_put(&edit, 0, i, (payload){.start = i, .size = 100});
            MUST(edit_commit(&edit));
        }
        _exit(0);
    }
    open_gate(&start);
    for (unsigned writer = 0; writer < WRITERS; writer++)
        require_success(writers[writer]);
    for (unsigned i = 0; i < expected.tensor_limit; i++)
        expected.collections[0].tensors[i] = (model_tensor){.exists = true, .value = {.start = i, .size = 100}};
    require_store(store_path(), &expected);
}

static editor stage_megabytes(tsr_store *store, model *state) {
    *state = (model){.tensor_limit = 1};
    editor edit = edit_begin(store, state, &last_error);
    edit_put(&edit, 1, 0, (payload){.size = 3 << 20}); /* Enough for a file, and a thread that writes it. */
    MUST(edit.status);
    return edit;
}

/* As when a trainer dies and its data loaders live on. */
static void forked_child_does_not_keep_a_dead_parents_locks(void **state) {
    (void)state;
    static model staged;
    tsr_store *store = serve_first_swap();
    gate forked = new_gate(), finished = new_gate();
    pid_t writer = spawn();
    if (writer == 0) {
        stage_megabytes(store, &staged);
        REQUIRE(fork() >= 0);
        open_gate(&forked);
        wait_at(&finished);
        _exit(0);
    }
    wait_at(&forked);
    assert_true(is_locked(store_path(), WRITER_BYTE, F_WRLCK));
    REQUIRE(kill(writer, SIGKILL) == 0 && waitpid(writer, NULL, 0) == writer);
    assert_false(is_locked(store_path(), WRITER_BYTE, F_WRLCK));
    swap_to(store, 2);
    require_no_dead_files(store_path());
    open_gate(&finished);
    tsr_store_close(store);
}

static void forked_child_cannot_spoil_its_parents_transaction(void **state) {
    (void)state;
    static model staged;
    tsr_store *store = open_store(store_path());
    editor edit = stage_megabytes(store, &staged);
    MUST(edit_commit(&edit));
    edit = edit_begin(store, &staged, &last_error);
    edit_put(&edit, 1, 0, (payload){.size = 3 << 20, .twisted = true}); /* Threads compare it, and another writes it. */
    pid_t child = spawn();
    if (child == 0) {
        REQUIRE(edit_commit(&edit) == TSR_ERR_ARGUMENT);
        _exit(0);
    }
    require_success(child);
    assert_true(is_locked(store_path(), WRITER_BYTE, F_WRLCK));
    MUST(edit_commit(&edit));
    require_store(store_path(), &staged);
    tsr_store_close(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(reader_needs_no_lock_and_no_right_to_write),
        PROOF(handles_survive_fork),
        PROOF(store_opened_twice_keeps_snapshots_and_locks_apart),
        PROOF(two_hundred_readers_hold_snapshots_at_once),
        PROOF(readers_never_see_two_generations_mixed),
        PROOF(gc_never_takes_a_payload_that_a_writer_is_sharing),
        PROOF(concurrent_writers_lose_no_commit),
        PROOF(forked_child_does_not_keep_a_dead_parents_locks),
        PROOF(forked_child_cannot_spoil_its_parents_transaction),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
