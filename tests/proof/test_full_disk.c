/* A disk of a fixed size: a write fails if the store's blocks would pass it. What frees space must work on a full one.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "image.h"
#include "intercept.h"
#include "model.h"
#include "os/directory.h"

enum { PAGE = 4096, LARGE = 1 << 20 };

static struct {
    uint64_t capacity; /* Or 0, until it is filled. */
    unsigned refusals;
    long changes_left; /* Until the process is killed, unless negative. */
} disk;

static model expected;

static tsr_status add_blocks(void *total, const char *name, tsr_error *err) {
    (void)err;
    path_name path = path_of(store_path(), name);
    struct stat facts;
    if (stat(path.text, &facts) == 0)
        *(uint64_t *)total += (uint64_t)facts.st_blocks * 512;
    return TSR_OK;
}

static uint64_t space_used(void) {
    uint64_t total = 0;
    MUST(tsr_list_directory(store_path(), add_blocks, &total, &last_error));
    return total;
}

static int refuse_what_does_not_fit(call *it) {
    if ((it->kind & CALLS_THAT_CHANGE) && disk.changes_left-- == 0)
        (void)raise(SIGKILL);
    if (it->kind != CALL_WRITE)
        return 0;
    struct stat facts;
    REQUIRE(fstat(it->fd, &facts) == 0);
    uint64_t before = tsr_align_up((uint64_t)facts.st_size, PAGE), after = tsr_align_up(it->offset + it->size, PAGE);
    if (after <= before || space_used() + (after - before) <= disk.capacity)
        return 0;
    disk.refusals++;
    return ENOSPC;
}

/* A deleted file keeps its blocks while it is mapped. */
static uint64_t space_pinned(void) {
    FILE *maps = fopen("/proc/self/maps", "r");
    REQUIRE(maps);
    uint64_t total = 0;
    for (char line[PAGE], *dash; fgets(line, sizeof line, maps);) {
        uint64_t start = strtoull(line, &dash, 16);
        if (strstr(line, ".data (deleted)") || strstr(line, ".index (deleted)"))
            total += strtoull(dash + 1, NULL, 16) - start;
    }
    (void)fclose(maps);
    return total;
}

/* In place of libc's, for the reserve. */
int fallocate(int fd, int mode, off_t offset, off_t len) {
    if (disk.capacity == 0 || space_used() + space_pinned() + (uint64_t)len <= disk.capacity)
        return (int)syscall(SYS_fallocate, fd, mode, offset, len);
    errno = ENOSPC;
    return -1;
}

static void fill_disk(uint64_t room) {
    disk.capacity = space_used() + room;
    disk.refusals = 0;
    disk.changes_left = -1;
    watch_calls((watcher){.before = refuse_what_does_not_fit});
}

static void require_freed(uint64_t bytes) {
    watch_calls((watcher){0});
    assert_true(disk.refusals > 0);
    assert_true(space_used() + bytes <= disk.capacity);
    require_store(store_path(), &expected);
}

/* As in a store that release 0.1 wrote, or a copy. */
static void remove_reserve(void) {
    path_name lock = path_of(store_path(), "lock");
    REQUIRE(truncate(lock.text, 0) == 0);
}

static void put(tsr_store *store, unsigned collection, unsigned first, unsigned count, uint32_t size,
                uint32_t version) {
    editor edit = edit_begin(store, &expected, &last_error);
    edit_put_many(&edit, collection, first, count, size, version);
    MUST(edit_commit(&edit));
}

static tsr_store *empty_store(void) {
    disk.capacity = 0;
    expected = (model){.tensor_limit = 8};
    return open_store(store_path());
}

static tsr_store *two_checkpoints(void) {
    tsr_store *store = empty_store();
    put(store, 0, 0, 1, LARGE, 0);
    put(store, 1, 0, 1, LARGE, 1);
    return store;
}

static tsr_status prune(tsr_store *store) {
    expected.collections[0] = (model_collection){0};
    return tsr_store_prune(store, "step-*", 1, NULL, NULL, &last_error);
}

static void prune_frees_a_full_disk(void **state) {
    (void)state;
    tsr_store *store = two_checkpoints();
    fill_disk(0);
    MUST(prune(store));
    require_freed(LARGE);
    tsr_store_close(store);
}

/* HEAD is then overwritten, and must keep its size although it has lost a page of listings. */
static void prune_frees_a_full_disk_without_a_reserve(void **state) {
    (void)state;
    tsr_store *store = two_checkpoints();
    tsr_txn *txn;
    MUST(tsr_txn_begin(store, NULL, &txn, &last_error));
    for (int i = 0; i < 30; i++) {
        char name[400];
        (void)snprintf(name, sizeof name, "old-%0300d", i);
        MUST(tsr_txn_create(txn, name, &last_error));
    }
    MUST(tsr_txn_commit(txn, NULL, &last_error));
    tsr_txn_close(txn);
    remove_reserve();
    fill_disk(0);
    MUST(tsr_store_prune(store, "old-*", 0, NULL, NULL, &last_error));
    require_freed(0);
    put(store, 1, 1, 1, 100, 2);
    path_name head = path_of(store_path(), "HEAD");
    struct stat facts;
    assert_true(stat(head.text, &facts) == 0 && facts.st_size == 2 * PAGE);
    tsr_store_close(store);
}

static void writer_killed_while_overwriting_head_leaves_old_or_new(void **state) {
    (void)state;
    tsr_store *store = two_checkpoints();
    static model before;
    before = expected;
    expected.collections[0] = (model_collection){0};
    image files;
    image_load(&files, store_path());
    unsigned old = 0, kills = 0;
    for (int status = -1; status != 0; kills++) {
        set_trial("killed at change %u", kills);
        image_write(&files, store_path());
        pid_t child = spawn();
        if (child == 0) {
            fill_disk(0);
            disk.changes_left = kills;
            MUST(prune(store));
            _exit(0);
        }
        REQUIRE(waitpid(child, &status, 0) == child && (status == 0 || WIFSIGNALED(status)));
        if (compare_store(store_path(), &before, NULL, &last_error) == TSR_OK) {
            old++;
            remove_reserve();
            fill_disk(0);
            MUST(prune(store));
            watch_calls((watcher){0});
        }
        require_store(store_path(), &expected);
    }
    assert_true(old > 0 && old < kills);
    image_free(&files);
    tsr_store_close(store);
}

static void prune_frees_a_full_disk_after_a_copy_of_head_was_torn(void **state) {
    (void)state;
    for (off_t copy = 0; copy < 2; copy++) {
        remove_tree(store_path());
        tsr_store *store = two_checkpoints();
        path_name head = path_of(store_path(), "HEAD");
        int fd = open(head.text, O_WRONLY);
        REQUIRE(pwrite(fd, "torn", 4, copy * PAGE + 70) == 4 && close(fd) == 0);
        remove_reserve();
        fill_disk(0);
        MUST(prune(store));
        require_freed(LARGE / 2);
        tsr_store_close(store);
    }
}

static void remove_frees_a_disk_that_fills_again_and_again(void **state) {
    (void)state;
    tsr_store *store = empty_store();
    for (unsigned tensor = 0; tensor < 3; tensor++)
        put(store, 0, tensor, 1, LARGE, tensor);
    for (unsigned tensor = 0; tensor < 3; tensor++) {
        fill_disk(0);
        editor edit = edit_begin(store, &expected, &last_error);
        edit_remove(&edit, 0, tensor);
        MUST(edit_commit(&edit));
        require_freed(LARGE - 16 * PAGE);
    }
    tsr_store_close(store);
}

enum { MANY = 2000 };
typedef enum { PUT, REMOVE } many_edit;

static tsr_status edit_many(tsr_store *store, many_edit kind, int count) {
    static uint8_t bytes[100];
    tsr_txn *txn;
    MUST(tsr_txn_begin(store, NULL, &txn, &last_error));
    for (int i = 0; i < count; i++) {
        char name[300];
        (void)snprintf(name, sizeof name, "%0200d", i);
        memcpy(bytes, &i, sizeof i);
        tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){sizeof bytes},
                                      .data = bytes, .size = sizeof bytes);
        MUST(kind == PUT ? tsr_txn_put(txn, NULL, name, &tensor, &last_error)
                         : tsr_txn_remove(txn, NULL, name, &last_error));
    }
    tsr_status status = tsr_txn_commit(txn, NULL, &last_error);
    tsr_txn_close(txn);
    return status;
}

/* The reserve holds neither half of the headers nor as many tombstones, but it does hold an index of a few. */
static void large_removal_keeps_the_reserve_unless_it_fits(void **state) {
    (void)state;
    tsr_store *store = empty_store();
    MUST(edit_many(store, PUT, MANY));
    fill_disk(0);
    assert_int_equal(edit_many(store, REMOVE, MANY / 2), TSR_ERR_IO);
    assert_int_equal(space_used(), disk.capacity);
    MUST(edit_many(store, REMOVE, MANY - 5));
    watch_calls((watcher){0});
    assert_true(space_used() + MANY * 200 < disk.capacity);
    tsr_store_close(store);
}

static void save_does_not_spend_the_reserve(void **state) {
    (void)state;
    tsr_store *store = two_checkpoints();
    fill_disk(PAGE);
    static model attempted;
    attempted = expected;
    editor edit = edit_begin(store, &attempted, &last_error);
    edit_put_many(&edit, 1, 1, 1, 100, 2);
    assert_int_equal(edit_commit(&edit), TSR_ERR_IO);
    require_freed(0);
    assert_int_equal(space_used() + PAGE, disk.capacity);
    tsr_store_close(store);
}

/* With every amount of room, from none to enough for all of the compaction. */
static void compaction_never_fails_a_commit(void **state) {
    (void)state;
    unsigned trials = 0;
    for (uint64_t room = 0; room == 0 || disk.refusals > 0; room += PAGE, trials++) {
        set_trial("%" PRIu64 " bytes of room", room);
        remove_tree(store_path());
        tsr_store *store = empty_store();
        put(store, 0, 0, 5, 150000, 0);
        fill_disk(room);
        editor edit = edit_begin(store, &expected, &last_error);
        for (unsigned tensor = 1; tensor < 5; tensor++)
            edit_remove(&edit, 0, tensor);
        MUST(edit_commit(&edit));
        watch_calls((watcher){0});
        require_store(store_path(), &expected);
        require_no_dead_files(store_path());
        tsr_store_close(store);
    }
    assert_true(space_used() < 3 * 150000);
    print_message("amounts of room: %u\n", trials);
}

/* No two of the files can be emptied together, and the larger only with the room that the smaller gives. */
static void gc_frees_a_full_disk_file_by_file(void **state) {
    (void)state;
    tsr_store *store = empty_store();
    const uint32_t sizes[] = {80000, 200000};
    for (unsigned i = 0; i < 2; i++) {
        put(store, i, 0, 8, sizes[i], i);
        put(store, 2 + i, 0, 1, sizes[i], i);
    }
    editor edit = edit_begin(store, &expected, &last_error);
    edit_drop(&edit, 0);
    edit_drop(&edit, 1);
    MUST(edit_commit(&edit));
    fill_disk(0);
    MUST(tsr_store_gc(store, NULL, NULL, &last_error));
    require_freed(6 * (sizes[0] + sizes[1]));
    tsr_store_close(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(prune_frees_a_full_disk),
        PROOF(prune_frees_a_full_disk_without_a_reserve),
        PROOF(writer_killed_while_overwriting_head_leaves_old_or_new),
        PROOF(prune_frees_a_full_disk_after_a_copy_of_head_was_torn),
        PROOF(remove_frees_a_disk_that_fills_again_and_again),
        PROOF(large_removal_keeps_the_reserve_unless_it_fits),
        PROOF(save_does_not_spend_the_reserve),
        PROOF(compaction_never_fails_a_commit),
        PROOF(gc_frees_a_full_disk_file_by_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
