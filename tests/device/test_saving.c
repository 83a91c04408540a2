/* Putting tensors from a device, and downloading them for a save in the background. */
#include "device/gpu_fixture.h"

static tsr_status put_bytes(tsr_txn *txn, const char *collection, const char *name, const void *data, uint64_t size,
                            void *stream) {
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = &size, .data = data, .size = size);
    return tsr_txn_put_device(txn, collection, name, &tensor, gpu, &TSR_SIZED(tsr_device_options, .stream = stream),
                              &err);
}

static void assert_all(const uint8_t *bytes, int byte, size_t size) {
    assert_true(bytes[0] == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void tensors_of_odd_sizes_are_stored_whole(void **state) {
    fixture *f = *state;
    static const size_t sizes[] = {0, 1, 240, 241, BLOCK, BLOCK + 1, 2 * MIB + 1, 4 * MIB, 5 * MIB};
    tsr_txn *txn = begin(f->store);
    for (size_t i = 0; i < TSR_COUNT_OF(sizes); i++)
        OK(put_bytes(txn, NULL, (char[]){(char)('a' + i), 0}, gpu_copy_of(kept(noise(i, sizes[i])), sizes[i]), sizes[i],
                     NULL));
    commit(txn);
    for (size_t i = 0; i < TSR_COUNT_OF(sizes); i++)
        assert_stored(f->store, NULL, (char[]){(char)('a' + i), 0}, i, sizes[i]);
}

static void a_large_tensor_is_streamed_in_bounded_memory_and_shared_if_unchanged(void **state) {
    fixture *f = *state;
    const size_t size = 40 * MIB;
    const void *live = gpu_copy_of(kept(noise(1, size)), size);
    for (int step = 0; step < 2; step++) {
        tsr_txn *txn = begin(f->store);
        OK(put_bytes(txn, step ? "second" : "first", "w", live, size, NULL));
        commit(txn);
    }
    assert_stored(f->store, "second", "w", 1, size);
    assert_in_range(files_in(f->path, ".data").bytes, size, size + MIB);
    assert_in_range(sim_cuda_count("pinned_bytes"), 0, 37 * MIB);
}

static void bools_and_scales_are_put_as_from_the_host(void **state) {
    fixture *f = *state;
    const uint8_t bytes[] = {0, 2, 1, 255};
    const float scales[] = {0.5F, 2};
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32,
                                .block = (uint64_t[]){2}, .count = 2, .scales = scales);
    for (int on_gpu = 0; on_gpu < 2; on_gpu++) {
        tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_BOOL, .rank = 1, .shape = (uint64_t[]){4},
                                      .data = on_gpu ? gpu_copy_of(bytes, 4) : bytes, .size = 4);
        tsr_txn *txn = begin(f->store);
        OK(tsr_txn_put_device(txn, NULL, "mask", &tensor, on_gpu ? gpu : host, NULL, &err));
        tensor.dtype = TSR_DTYPE_QINT8;
        tensor.quant = &quant;
        OK(tsr_txn_put_device(txn, NULL, "q", &tensor, on_gpu ? gpu : host, NULL, &err));
        commit(txn);

        uint8_t mask[4];
        float values[4];
        OK(tsr_view_copy(find(f->store, "mask"), NULL, 0, mask, sizeof mask, &err));
        OK(tsr_view_convert(find(f->store, "q"), NULL, 0, TSR_DTYPE_F32, values, sizeof values, &err));
        assert_memory_equal(mask, "\0\1\1\1", sizeof mask);
        assert_memory_equal(values, ((float[]){0, 1, 2, -2}), sizeof values);
    }
}

static void a_refused_put_leaves_the_transaction_usable(void **state) {
    fixture *f = *state;
    const uint8_t *bytes = kept(noise(1, 100));
    void *live = gpu_copy_of(bytes, 100);
    tsr_tensor strided = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){50},
                                   .strides = (int64_t[]){2}, .data = live, .size = 50);
    tsr_txn *txn = begin(f->store);
    FAILS(tsr_txn_put_device(txn, NULL, "x", &strided, gpu, NULL, &err), TSR_ERR_NEEDS_COPY, "'x'");
    FAILS(put_bytes(txn, NULL, "x", bytes, 100, NULL), TSR_ERR_ARGUMENT, "tensor 'x': address");
    FAILS(put_bytes(txn, NULL, "x", live, 101, NULL), TSR_ERR_ARGUMENT, "not in the memory of GPU 0");
    FAILS(put_bytes(txn, "other", "x", live, 101, NULL), TSR_ERR_ARGUMENT, NULL);
    OK(put_bytes(txn, NULL, "w", live, 100, NULL));
    commit(txn);
    assert_string_equal(collections_in(f->store), "main");
    assert_string_equal(names_in(f->store, NULL, NULL), "w");
}

static void queued_work_is_saved_and_later_work_is_not(void **state) {
    fixture *f = *state;
    const size_t size = 5 * MIB;
    void *live = gpu_alloc(size), *streams[] = {NULL, gpu_stream()};
    uint8_t *copy = kept(malloc(size));
    for (int i = 0; i < 2; i++) {
        tsr_txn *txn = begin(f->store);
        gpu_fill_later(streams[i], live, 1 + i, size);
        OK(put_bytes(txn, NULL, "x", live, size, streams[i]));
        gpu_fill_later(streams[i], live, 11 + i, size);
        commit(txn);
        OK(tsr_view_copy(find(f->store, "x"), NULL, 0, copy, size, &err));
        assert_all(copy, 1 + i, size);

        OK(tsr_device_download(gpu, &(tsr_device_range){live, size, copy}, 1, NULL,
                               &TSR_SIZED(tsr_device_options, .stream = streams[i]), &err));
        assert_all(copy, 11 + i, size);
    }
}

static void a_download_fills_staging_memory_whether_pinned_or_not(void **state) {
    (void)state;
    enum { SMALL = 2100, PITCH = 64, COUNT = SMALL + 3 };
    const size_t large = 9 * MIB + 1, size = large + SMALL * PITCH;
    const uint8_t *expected = kept(noise(1, size)), *live = gpu_copy_of(expected, size);
    uint8_t outside[100];
    tsr_staging *staging;
    OK(tsr_staging_open(size, &staging, &err));
    uint8_t *memory = tsr_staging_data(staging);
    tsr_device_range *ranges = kept(calloc(COUNT, sizeof *ranges));
    ranges[0] = (tsr_device_range){live, sizeof outside, outside};
    ranges[2] = (tsr_device_range){live, large, memory};
    for (size_t i = 0; i < SMALL; i++)
        ranges[3 + i] = (tsr_device_range){live + large + i * PITCH, PITCH, memory + large + i * PITCH};

    for (int pinned = 0; pinned < 2; pinned++) {
        memset(memory, 0, size);
        memset(outside, 0, sizeof outside);
        uint64_t copies = sim_cuda_count("copies_down");
        OK(tsr_device_download(gpu, ranges, COUNT, staging, NULL, &err));
        assert_int_equal(sim_cuda_count("copies_down") - copies, 1 + (pinned ? 1 : 5) + SMALL);
        assert_true(memcmp(memory, expected, size) == 0);
        assert_memory_equal(outside, expected, sizeof outside);
        OK(tsr_staging_pin(staging, gpu, &err));
    }
    memset(memory, 0, size);
    OK(tsr_device_download(host, &(tsr_device_range){expected, size, memory}, 1, staging, NULL, &err));
    assert_true(memcmp(memory, expected, size) == 0);
    FAILS(tsr_device_download(gpu, &(tsr_device_range){expected, 1, memory}, 1, NULL, NULL, &err), TSR_ERR_ARGUMENT,
          "not in the memory of GPU 0");
    FAILS(tsr_device_download(gpu, &(tsr_device_range){live, 1, NULL}, 1, NULL, NULL, &err), TSR_ERR_ARGUMENT,
          "range 0");

    tsr_device_close(gpu);
    gpu = NULL;
    tsr_staging_close(staging);
    FAILS(tsr_staging_open(SIZE_MAX, &staging, &err), TSR_ERR_MEMORY, NULL);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(tensors_of_odd_sizes_are_stored_whole),
        GPU_TEST(a_large_tensor_is_streamed_in_bounded_memory_and_shared_if_unchanged),
        GPU_TEST(bools_and_scales_are_put_as_from_the_host),
        GPU_TEST(a_refused_put_leaves_the_transaction_usable),
        GPU_TEST(queued_work_is_saved_and_later_work_is_not),
        GPU_TEST(a_download_fills_staging_memory_whether_pinned_or_not),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
