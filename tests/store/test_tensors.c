/* Putting tensors of every kind, and borrowing them back. */
#include <sys/mman.h>

#include "fixture.h"

static tsr_view *put_and_get(fixture *f, const char *name, const tsr_tensor *tensor) {
    tsr_txn *txn = begin(f->store);
    OK(tsr_txn_put(txn, NULL, name, tensor, &err));
    commit(txn);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *view;
    OK(tsr_snapshot_get(snap, name, &view, &err));
    tsr_snapshot_close(snap);
    return view;
}

static void assert_stored_as(fixture *f, const tsr_tensor *tensor, const void *expected, size_t size) {
    tsr_view *view = put_and_get(f, "t", tensor);
    const tsr_tensor *found = tsr_view_tensor(view);
    assert_int_equal(found->dtype, tensor->dtype);
    assert_int_equal(found->rank, tensor->rank);
    assert_memory_equal(found->shape, tensor->shape, tensor->rank * sizeof(uint64_t));
    assert_int_equal(found->size, size);
    assert_non_null(found->data);
    assert_memory_equal(found->data, expected, size);
    tsr_view_release(view);
}

static void every_dtype_comes_back(void **state) {
#define AS_ROW(symbol, tag, name, kind, values, bytes) {tag, values, bytes},
    static const uint32_t rows[][3] = {TSR_DTYPES(AS_ROW)};
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        size_t size = 6 * rows[i][2];
        uint8_t *bytes = noise(i, size);
        for (size_t j = 0; rows[i][0] == TSR_DTYPE_BOOL && j < size; j++)
            bytes[j] &= 1;
        assert_stored_as(*state,
                         &TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)rows[i][0], .rank = 2,
                                    .shape = (uint64_t[]){2, 3 * rows[i][1]}, .data = bytes, .size = size),
                         bytes, size);
        free(bytes);
    }
}

static void scalars_empty_tensors_and_rank_32_come_back(void **state) {
    const int16_t values[] = {7, -8};
    uint64_t shape[TSR_MAX_RANK];
    for (size_t i = 0; i < TSR_MAX_RANK; i++)
        shape[i] = i == 20 ? 2 : 1;
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_I16, .shape = shape, .data = values, .size = 2);
    assert_stored_as(*state, &tensor, values, 2);
    tensor.rank = TSR_MAX_RANK;
    tensor.size = 4;
    assert_stored_as(*state, &tensor, values, 4);
    shape[3] = 0;
    tensor.data = NULL;
    tensor.size = 0;
    assert_stored_as(*state, &tensor, "", 0);
}

static void sizes_around_blocks_and_pages_come_back(void **state) {
    fixture *f = *state;
    const size_t edges[] = {64, 4 * KIB, 256 * KIB, MIB, 2 * MIB, 9 * MIB};
    char name[8];
    tsr_txn *txn = begin(f->store);
    for (size_t i = 0; i < 18; i++) {
        (void)snprintf(name, sizeof name, "%zu", i);
        stage_noise(txn, NULL, name, i, edges[i / 3] + i % 3 - 1);
    }
    commit(txn);
    for (size_t i = 0; i < 18; i++) {
        (void)snprintf(name, sizeof name, "%zu", i);
        assert_stored(f->store, NULL, name, i, edges[i / 3] + i % 3 - 1);
    }
}

static void bools_and_spare_bits_are_made_canonical(void **state) {
    const uint8_t bytes[] = {0, 2, 255};
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_BOOL, .rank = 1, .shape = (uint64_t[]){3}, .data = bytes, .size = 3);
    assert_stored_as(*state, &tensor, "\0\1\1", 3);
    tensor.dtype = TSR_DTYPE_U2;
    tensor.shape = (uint64_t[]){11};
    assert_stored_as(*state, &tensor, "\0\2\x3F", 3);
}

static void strided_memory_is_stored_row_major(void **state) {
    const int32_t values[] = {1, 2, 3, 4, 5, 6}, transposed[] = {1, 4, 2, 5, 3, 6};
    assert_stored_as(*state,
                     &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_I32, .rank = 2, .shape = (uint64_t[]){3, 2},
                                .strides = (int64_t[]){4, 12}, .data = values, .size = sizeof values),
                     transposed, sizeof transposed);
}

static void names_are_utf8_up_to_the_limit(void **state) {
    fixture *f = *state;
    char name[TSR_MAX_NAME + 2] = {0};
    for (size_t i = 0; i < TSR_MAX_NAME; i++)
        name[i] = "\xE6\x9D\x83"[i % 3];
    put_noise(f->store, name, name, 1, 9);
    put_noise(f->store, name, "", 2, 9);
    assert_stored(f->store, name, name, 1, 9);
    assert_stored(f->store, name, "", 2, 9);

    tsr_tensor scalar = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .data = "x", .size = 1);
    tsr_txn *txn = begin(f->store);
    name[TSR_MAX_NAME] = 'x';
    FAILS(tsr_txn_put(txn, NULL, name, &scalar, &err), TSR_ERR_LIMIT, "511 bytes");
    FAILS(tsr_txn_put(txn, NULL, "\xFF", &scalar, &err), TSR_ERR_ARGUMENT, "not UTF-8");
    FAILS(tsr_txn_put(txn, "", "w", &scalar, &err), TSR_ERR_ARGUMENT, "1 to 510 bytes");
    assert_int_equal(commit(txn), 2);
}

static void a_streamed_put_takes_exactly_its_length(void **state) {
    fixture *f = *state;
    size_t size = 3 * MIB + 5;
    uint8_t *bytes = noise(1, size);
    tsr_tensor header = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){size});
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "before", 2, 100);
    OK(tsr_txn_put_begin(txn, NULL, "short", &header, &err));
    OK(tsr_txn_put_write(txn, bytes, size - 1, &err));
    FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_ARGUMENT, "middle of a put");
    FAILS(tsr_txn_put_end(txn, NULL, &err), TSR_ERR_SHAPE, "needs 3145733 bytes of u8, but the payload has 3145732");
    OK(tsr_txn_put_begin(txn, NULL, "long", &header, &err));
    FAILS(tsr_txn_put_write(txn, bytes, size + 1, &err), TSR_ERR_SHAPE, "at least 3145734");
    OK(tsr_txn_put_begin(txn, NULL, "whole", &header, &err));
    for (size_t done = 0, piece = 1; done < size; done += piece, piece = piece * 3 % 70001)
        OK(tsr_txn_put_write(txn, bytes + done, piece < size - done ? piece : size - done, &err));
    OK(tsr_txn_put_end(txn, NULL, &err));
    commit(txn);
    free(bytes);
    assert_string_equal(names_in(f->store, NULL, NULL), "before whole");
    assert_stored(f->store, NULL, "before", 2, 100);
    assert_stored(f->store, NULL, "whole", 1, size);
    assert_in_range(files_in(f->path, ".data").bytes, size, size + 8 * KIB);
}

static void a_tensor_over_4_gib_comes_back(void **state) {
    if (!getenv("TSRDB_TEST_HUGE")) {
        print_message("writes 4 GiB, so it runs only with TSRDB_TEST_HUGE set, as under `tools/dev test --all`\n");
        skip();
    }
    size_t size = 4097 * MIB;
    uint8_t *bytes = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_true(bytes != MAP_FAILED);
    bytes[4096 * MIB + 1] = 42;
    tsr_view *view = put_and_get(*state, "huge",
                                 &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 2,
                                            .shape = (uint64_t[]){4097, MIB}, .data = bytes, .size = size));
    uint8_t tail[3];
    OK(tsr_view_copy(view, (tsr_range[]){{-1, 0, 0}, {0, 3, 1}}, 2, tail, sizeof tail, &err));
    assert_memory_equal(tail, "\0\x2A\0", 3);
    assert_int_equal(tsr_view_tensor(view)->size, size);
    tsr_view_release(view);
    munmap(bytes, size);
}

static void parameters_and_shards_come_back(void **state) {
    const int8_t stored[6] = {1, 2, 3, 4, 5, 6}, zero_points[] = {-1, 1};
    const double scales[] = {0.1, 1e-300};
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_AFFINE, .scale_dtype = TSR_DTYPE_F64,
                                .zero_dtype = TSR_DTYPE_I8, .scales = scales, .zero_points = zero_points);
    tsr_shard shard = {(uint64_t[]){8, 3}, (uint64_t[]){6, 0}};
    for (quant.count = 1; quant.count <= 2; quant.count++) {
        const uint64_t block[] = {quant.count - 1, 0};
        quant.block = block;
        tsr_view *view =
            put_and_get(*state, "q",
                        &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_QINT8, .rank = 2, .shape = (uint64_t[]){2, 3},
                                   .data = stored, .size = 6, .quant = &quant, .shard = &shard));
        const tsr_tensor *found = tsr_view_tensor(view);
        assert_int_equal(found->quant->count, quant.count);
        assert_memory_equal(found->quant->block, block, sizeof block);
        assert_memory_equal(found->quant->scales, scales, quant.count * sizeof(double));
        assert_memory_equal(found->quant->zero_points, zero_points, quant.count);
        assert_int_equal(found->shard->global_shape[0], 8);
        assert_int_equal(found->shard->offset[0], 6);
        tsr_view_release(view);
    }
}

static void a_slice_points_into_the_map(void **state) {
    const float values[] = {0, 1, 2, 3, 4, 5};
    tsr_view *view = put_and_get(*state, "w",
                                 &TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_F32, .rank = 2, .shape = (uint64_t[]){2, 3},
                                            .data = values, .size = sizeof values)),
             *column;
    const float *whole;
    const int32_t *integers;
    OK(tsr_view_f32(view, &whole, &err));
    FAILS(tsr_view_i32(view, &integers, &err), TSR_ERR_DTYPE, "expected i32, found f32");
    OK(tsr_view_slice(view, (tsr_range[]){{TSR_OPEN, TSR_OPEN, -1}, {1, 0, 0}}, 2, &column, &err));
    tsr_view_release(view);
    assert_ptr_equal(tsr_view_tensor(column)->data, whole + 4);
    assert_int_equal(tsr_view_tensor(column)->strides[0], -12);
    tsr_view_evict(column);
    tsr_view_prefetch(column);
    assert_true(whole[4] == 4);
    tsr_view_release(column);
}

static void writes_to_a_private_view_reach_nothing_else(void **state) {
    fixture *f = *state;
    for (size_t size = 100; size < 2 * MIB; size *= 100) {
        tsr_txn *txn = begin(f->store);
        stage_noise(txn, NULL, "a", 1, size);
        stage_noise(txn, NULL, "equal", 1, size);
        commit(txn);
        tsr_snapshot *snap = snapshot(f->store, NULL);
        uint8_t *expected = noise(1, size);
        tsr_view *views[4];
        for (int i = 0; i < 4; i++) {
            if (i == 3) /* The file is unlinked, so it cannot be mapped again. */
                OK(tsr_store_drop(f->store, NULL, NULL, NULL, &err));
            tsr_view *header;
            OK(tsr_snapshot_find(snap, i == 1 ? "equal" : "a", &header, &err));
            OK(tsr_view_copy_on_write(header, &views[i], &err));
            tsr_view_release(header);
            assert_int_equal(memcmp(tsr_view_tensor(views[i])->data, expected, size), 0);
            memset((void *)tsr_view_tensor(views[i])->data, i, size);
        }
        assert_holds(snap, "a", 1, size);
        tsr_snapshot_close(snap);
        for (int i = 0; i < 4; i++) {
            assert_int_equal(((const uint8_t *)tsr_view_tensor(views[i])->data)[size - 1], i);
            tsr_view_release(views[i]);
        }
        free(expected);
    }
}

static bool refuse(void *context, uint64_t done, uint64_t total) {
    (void)total;
    *(uint64_t *)context = done;
    return false;
}

static void a_cancelled_put_leaves_nothing(void **state) {
    fixture *f = *state;
    uint64_t done = 0;
    uint8_t *bytes = noise(1, 40 * MIB);
    tsr_txn *txn;
    OK(tsr_txn_begin(f->store, &TSR_SIZED(tsr_txn_options, .progress = {refuse, &done}), &txn, &err));
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){40 * MIB},
                                  .data = bytes, .size = 40 * MIB);
    FAILS(tsr_txn_put(txn, NULL, "w", &tensor, &err), TSR_ERR_CANCELLED, "cancelled");
    assert_in_range(done, 1, 40 * MIB - 1);
    FAILS(tsr_txn_commit(txn, NULL, &err), TSR_ERR_ARGUMENT, "failed earlier");
    tsr_txn_close(txn);
    free(bytes);
    assert_int_equal(files_in(f->path, ".data").count, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        STORE_TEST(every_dtype_comes_back),
        STORE_TEST(scalars_empty_tensors_and_rank_32_come_back),
        STORE_TEST(sizes_around_blocks_and_pages_come_back),
        STORE_TEST(bools_and_spare_bits_are_made_canonical),
        STORE_TEST(strided_memory_is_stored_row_major),
        STORE_TEST(names_are_utf8_up_to_the_limit),
        STORE_TEST(a_streamed_put_takes_exactly_its_length),
        STORE_TEST(a_tensor_over_4_gib_comes_back),
        STORE_TEST(parameters_and_shards_come_back),
        STORE_TEST(a_slice_points_into_the_map),
        STORE_TEST(writes_to_a_private_view_reach_nothing_else),
        STORE_TEST(a_cancelled_put_leaves_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
