/* Kernels and file systems that refuse things: advice about pages, hard links, and deleting what others may have
 * mapped. */
#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include "intercept.h"
#include "model.h"
#include "store/read/snapshot.h"

static model expected;
static const char *refused_function;
static int refusal;

static int refuse(call *it) {
    return strcmp(it->function, refused_function) == 0 ? refusal : 0;
}

static void refuse_all(const char *function, int code) {
    refused_function = function;
    refusal = code;
    watch_calls((watcher){.before = refuse});
}

static tsr_status read_tensor(tsr_snapshot *snap, unsigned tensor) {
    tensor_name name = name_tensor(&expected, tensor);
    tsr_view *view;
    tsr_status status = tsr_snapshot_get(snap, name.text, &view, &last_error);
    tsr_view_release(view);
    return status;
}

/* Tensors of one page, of several, and of several blocks, each cut off after its neighbour was read. */
static void cut_after_reading_a_neighbour(void) {
    const uint32_t sizes[] = {40, 3000, 20000, 100000, 600000};
    for (size_t i = 0; i < TSR_COUNT_OF(sizes); i++) {
        set_trial("tensors of %" PRIu32 " bytes", sizes[i]);
        remove_tree(store_path());
        expected = (model){.tensor_limit = 3};
        tsr_store *store = open_store(store_path());
        editor edit = edit_begin(store, &expected, &last_error);
        edit_put_many(&edit, 0, 0, 3, sizes[i], 0);
        MUST(edit_commit(&edit));
        tsr_snapshot *snap;
        MUST(tsr_snapshot_open(store, collection_name(0), NULL, &snap, &last_error));
        MUST(read_tensor(snap, 2));
        REQUIRE(truncate(snap->files[0]->file->path, 0) == 0);
        REQUIRE(read_tensor(snap, 1) == TSR_ERR_CORRUPT && read_tensor(snap, 0) == TSR_ERR_CORRUPT);
        REQUIRE(tsr_snapshot_verify(snap, NULL, &last_error) == TSR_ERR_CORRUPT);
        tsr_snapshot_close(snap);
        tsr_store_close(store);
    }
}

static void cut_file_is_an_error_for_what_was_not_yet_read(void **state) {
    (void)state;
    cut_after_reading_a_neighbour();
}

static void cut_file_is_an_error_where_advice_is_refused(void **state) {
    (void)state;
    refuse_all("madvise", EINVAL);
    cut_after_reading_a_neighbour();
    watch_calls((watcher){0});
}

static void prepared_work_lasts_without_hard_links(void **state) {
    (void)state;
    expected = (model){.tensor_limit = 3};
    tsr_store *store = open_store(store_path());
    tsr_txn *coordinator;
    void *token;
    size_t size;
    MUST(tsr_txn_begin(store, NULL, &coordinator, &last_error));
    refuse_all("link", EPERM);
    editor edit = edit_begin(store, &expected, &last_error);
    edit_put_many(&edit, 0, 0, 2, 5000, 0);
    MUST(tsr_txn_prepare(edit.txn, &token, &size, &last_error));
    tsr_txn_close(edit.txn);
    collect_garbage(store_path());
    MUST(tsr_txn_adopt(coordinator, token, size, &last_error));
    MUST(tsr_txn_commit(coordinator, NULL, &last_error));
    watch_calls((watcher){0});
    require_store(store_path(), &expected);
    require_no_dead_files(store_path());
    tsr_free(token);
    tsr_txn_close(coordinator);
    tsr_store_close(store);
}

static int senders_descriptor = -1;

/* Once the sender's descriptor has been opened, it becomes that of another file. */
static int reuse_descriptor(call *it) {
    if (it->kind != CALL_OPEN || !it->path || strncmp(it->path, "/proc/", strlen("/proc/")) != 0)
        return 0;
    if (senders_descriptor < 0)
        senders_descriptor = (int)strtol(strrchr(it->path, '/') + 1, NULL, 10);
    else {
        int other = open("/dev/null", O_RDONLY);
        REQUIRE(dup2(other, senders_descriptor) >= 0 && close(other) == 0);
    }
    return 0;
}

static void token_opens_its_own_index_though_the_sender_reuses_the_descriptor(void **state) {
    (void)state;
    expected = (model){.tensor_limit = 2};
    tsr_store *store = open_store(store_path());
    tsr_snapshot *original = NULL, *sent;
    for (unsigned i = 0; i < 2; i++) {
        editor edit = edit_begin(store, &expected, &last_error);
        edit_put_many(&edit, 0, i, 1, 1000, 0);
        MUST(edit_commit(&edit));
        if (!original)
            MUST(tsr_snapshot_open_newest(store, NULL, NULL, &original, &last_error));
    }
    void *token;
    size_t size;
    MUST(tsr_snapshot_token(original, &token, &size, &last_error));
    watch_calls((watcher){.before = reuse_descriptor});
    MUST(tsr_snapshot_from_token(token, size, &sent, &last_error));
    watch_calls((watcher){0});
    assert_true(senders_descriptor >= 0);
    MUST(tsr_snapshot_verify(sent, NULL, &last_error));
    assert_int_equal(tsr_snapshot_info(sent)->tensors, 1);
    tsr_snapshot_close(sent);
    tsr_snapshot_close(original);
    tsr_free(token);
    tsr_store_close(store);
}

static unsigned count_data_files(void) {
    unsigned count = 0;
    DIR *directory = opendir(store_path());
    REQUIRE(directory);
    for (const struct dirent *entry; (entry = readdir(directory));)
        count += strstr(entry->d_name, ".data") != NULL;
    closedir(directory);
    return count;
}

/* A file system of unknown kind counts as a network. */
static void nothing_is_moved_where_nothing_can_be_deleted(void **state) {
    (void)state;
    enum { COMMITS = 12 };
    expected = (model){.tensor_limit = COMMITS};
    tsr_store *store = open_store(store_path());
    refuse_all("statfs", ENOSYS);
    assert_false(tsr_store_frees_space(store));
    for (unsigned i = 0; i < COMMITS; i++) {
        editor edit = edit_begin(store, &expected, &last_error);
        edit_put_many(&edit, 0, i, 1, 1000, 0);
        MUST(edit_commit(&edit));
    }
    collect_garbage(store_path());
    tsr_gc_result planned = {.struct_size = sizeof planned};
    MUST(tsr_store_prune(store, "*", 0, &TSR_SIZED(tsr_gc_options, .dry_run = true), &planned, &last_error));
    assert_true(planned.freed_bytes == 0 && planned.deferred_bytes > COMMITS * 1000);
    watch_calls((watcher){0});
    assert_int_equal(count_data_files(), COMMITS);
    require_store(store_path(), &expected);
    tsr_store_close(store);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        PROOF(cut_file_is_an_error_for_what_was_not_yet_read),
        PROOF(cut_file_is_an_error_where_advice_is_refused),
        PROOF(prepared_work_lasts_without_hard_links),
        PROOF(token_opens_its_own_index_though_the_sender_reuses_the_descriptor),
        PROOF(nothing_is_moved_where_nothing_can_be_deleted),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
