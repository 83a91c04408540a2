/* A store written by each released format version still opens, whole, and still takes commits.
 * Given a path, this program writes such a store there with the current version. */
#include <fcntl.h>
#include <glob.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fixture.h"

enum { FILLERS = 400, RAMP = 300000 };

static const int8_t quantized[] = {1, -2, 3, -4, 5, -6}, zero_points[] = {-1, 1};
static const float scales[] = {0.5F, 0.25F};
static const uint32_t step = 1200;
static const struct {
    uint64_t ends[2];
    char bytes[8];
} words = {{3, 8}, {'o', 'n', 'e', 't', 'h', 'r', 'e', 'e'}};

/* Long enough that the index has several segments. */
static const char *filler_name(unsigned i) {
    static char name[TSR_MAX_NAME + 1];
    (void)snprintf(name, sizeof name, "filler.%0400u", i);
    return name;
}

static const uint8_t *ramp(void) {
    static uint8_t bytes[RAMP];
    for (size_t i = 0; i < RAMP; i++)
        bytes[i] = (uint8_t)(i % 251);
    return bytes;
}

static void put_scalar(tsr_txn *txn, const char *name, uint32_t value) {
    OK(tsr_txn_put(txn, NULL, name, &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U32, .data = &value, .size = 4), &err));
}

static void put_quantized(tsr_txn *txn, const char *name, uint64_t count) {
    tsr_quant quant =
        TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_AFFINE, .scale_dtype = TSR_DTYPE_F32, .zero_dtype = TSR_DTYPE_I8,
                  .block = (uint64_t[]){count - 1, 0}, .count = count, .scales = scales, .zero_points = zero_points);
    tsr_shard shard = {(uint64_t[]){4, 3}, (uint64_t[]){2, 0}};
    OK(tsr_txn_put(txn, "small", name,
                   &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_QINT8, .rank = 2, .shape = (uint64_t[]){2, 3},
                              .data = quantized, .size = 6, .quant = &quant, .shard = &shard),
                   &err));
}

static void write_store(tsr_store *store) {
    tsr_txn *txn = begin(store);
    for (unsigned i = 0; i < FILLERS; i++)
        put_scalar(txn, filler_name(i), i);
    OK(tsr_txn_put(txn, NULL, "ramp",
                   &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){RAMP}, .data = ramp(),
                              .size = RAMP),
                   &err));
    commit(txn);

    txn = begin(store);
    OK(tsr_txn_remove(txn, NULL, filler_name(0), &err));
    put_scalar(txn, filler_name(1), 1000);
    OK(tsr_txn_tie(txn, NULL, "ramp.tied", "ramp", &err));
    put_quantized(txn, "per_tensor", 1);
    put_quantized(txn, "per_row", 2);
    OK(tsr_txn_put(txn, "small",
                   "gr\xC3\xB6\xC3\x9F"
                   "e",
                   &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_BF16, .rank = 2, .shape = (uint64_t[]){3, 0}), &err));
    OK(tsr_txn_set_meta(txn, "small", NULL, "step", &(tsr_value){TSR_VALUE_U32, false, 1, &step, 4}, &err));
    OK(tsr_txn_set_meta(txn, "small", "per_row", "words", &(tsr_value){TSR_VALUE_STRING, true, 2, &words, 24}, &err));
    commit(txn);
}

static tsr_view *assert_payload(tsr_snapshot *snap, const char *name, tsr_dtype dtype, const void *data, size_t size) {
    tsr_view *view;
    OK(tsr_snapshot_get(snap, name, &view, &err));
    assert_int_equal(tsr_view_tensor(view)->dtype, dtype);
    assert_int_equal(tsr_view_tensor(view)->size, size);
    assert_memory_equal(tsr_view_tensor(view)->data, data, size);
    return view;
}

static void check_main(tsr_snapshot *snap) {
    tsr_view *a, *b;
    assert_int_equal(tsr_snapshot_info(snap)->tensors, FILLERS + 1);
    FAILS(tsr_snapshot_get(snap, filler_name(0), &a, &err), TSR_ERR_NOT_FOUND, "no tensor");
    for (uint32_t i = 1; i < FILLERS; i++)
        tsr_view_release(assert_payload(snap, filler_name(i), TSR_DTYPE_U32, &(uint32_t){i == 1 ? 1000 : i}, 4));
    a = assert_payload(snap, "ramp", TSR_DTYPE_U8, ramp(), RAMP);
    b = assert_payload(snap, "ramp.tied", TSR_DTYPE_U8, ramp(), RAMP);
    assert_true(tsr_view_tie_group(a) != 0 && tsr_view_tie_group(a) == tsr_view_tie_group(b));
    tsr_view_release(a);
    tsr_view_release(b);
}

static void check_small(tsr_snapshot *snap) {
    tsr_meta meta;
    tsr_value value;
    OK(tsr_snapshot_meta(snap, &meta, &err));
    assert_true(tsr_meta_get(&meta, "step", &value) && value.type == TSR_VALUE_U32);
    assert_memory_equal(value.data, &step, 4);
    tsr_view_release(assert_payload(snap,
                                    "gr\xC3\xB6\xC3\x9F"
                                    "e",
                                    TSR_DTYPE_BF16, "", 0));
    for (uint64_t count = 1; count <= 2; count++) {
        tsr_view *view = assert_payload(snap, count == 1 ? "per_tensor" : "per_row", TSR_DTYPE_QINT8, quantized, 6);
        const tsr_tensor *tensor = tsr_view_tensor(view);
        assert_true(tensor->quant->count == count && tensor->shape[1] == 3 && tensor->shard->offset[0] == 2);
        assert_memory_equal(tensor->quant->scales, scales, count * sizeof(float));
        assert_memory_equal(tensor->quant->zero_points, zero_points, count);
        OK(tsr_view_meta(view, &meta, &err));
        assert_int_equal(tsr_meta_get(&meta, "words", &value), count == 2);
        if (count == 2)
            assert_memory_equal(value.data, &words, 24);
        tsr_view_release(view);
    }
}

static void check_store(tsr_store *store) {
    OK(tsr_store_verify(store, NULL, NULL, &err));
    tsr_snapshot *first = snapshot(store, NULL), *second = snapshot(store, "small");
    check_main(first);
    check_small(second);
    tsr_snapshot_close(first);
    tsr_snapshot_close(second);
}

static void copy_files(const char *pattern, const char *directory) {
    glob_t found;
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char path[400];
        (void)snprintf(path, sizeof path, "%s%s", directory, strrchr(found.gl_pathv[i], '/'));
        int from = open(found.gl_pathv[i], O_RDONLY), to = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0666);
        assert_true(sendfile(to, from, NULL, MIB) >= 0);
        close(from);
        close(to);
    }
    globfree(&found);
}

static void a_store_of_version_1_opens_whole_and_takes_commits(void **state) {
    fixture *f = *state;
    copy_files(TEST_DIRECTORY "/format-1.tsr/*", f->path);
    check_store(f->store);
    tsr_txn *txn = begin(f->store);
    for (unsigned i = 1; i < FILLERS; i++) /* Enough to merge every index. */
        put_scalar(txn, filler_name(i), i == 1 ? 1000 : i);
    assert_int_equal(commit(txn), 3);
    OK(tsr_store_gc(f->store, &TSR_SIZED(tsr_gc_options, .thorough = true), NULL, &err));
    check_store(f->store);
}

static bool note_counts(void *text, const tsr_collection_info *info) {
    (void)sprintf(strchr(text, '\0'), "%s %d:%d %d:%d, ", info->name, (int)info->tensors, (int)info->logical_bytes,
                  (int)info->side_files, (int)info->side_file_bytes);
    return true;
}

static void assert_counts(tsr_store *store, const char *expected) {
    char text[256] = "";
    OK(tsr_store_collections_by(store, TSR_ORDER_NAME, false, note_counts, text, &err));
    assert_string_equal(text, expected);
}

/* Each collection had a tensor of 4 bytes, and the side files a, b/c and d of 6, 8 and 6. Release 0.1 then made one of
 * them as a copy; removed a, and put a tensor over d, in another; and renamed those two in a third. */
static void side_files_are_counted_right_after_release_0_1_has_written(void **state) {
    fixture *f = *state;
    copy_files(TEST_DIRECTORY "/side-files-0.1.tsr/*", f->path);
    assert_counts(f->store, "copied 1:4 3:20, main 1:4 3:20, removed 2:6 1:8, renamed 3:16 1:8, ");
    assert_string_equal(names_in(f->store, "renamed", NULL), "outside tsrdb.files/../a weight");

    put_noise(f->store, "removed", "more", 1, 10);
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_clear(txn, "copied", &err));
    OK(tsr_txn_keep_files(txn, "copied", "copied", &err));
    commit(txn);
    assert_counts(f->store, "copied 0:0 3:20, main 1:4 3:20, removed 3:16 1:8, renamed 3:16 1:8, ");
    OK(tsr_store_verify(f->store, NULL, NULL, &err));
}

static void the_current_version_holds_the_same(void **state) {
    fixture *f = *state;
    write_store(f->store);
    check_store(f->store);
}

int main(int argc, char **argv) {
    if (argc == 2) {
        tsr_store *store;
        OK(tsr_store_open(argv[1], &TSR_SIZED(tsr_store_options, .create = true), &store, &err));
        write_store(store);
        tsr_store_close(store);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_store_of_version_1_opens_whole_and_takes_commits),
        STORE_TEST(side_files_are_counted_right_after_release_0_1_has_written),
        STORE_TEST(the_current_version_holds_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
