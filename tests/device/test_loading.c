/* Loading into the memory of a GPU and of the host, and comparing with it. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "device/gpu_fixture.h"

static bool differs(tsr_device *device, tsr_device_tensor place) {
    bool result = false;
    OK(tsr_device_compare(device, &place, 1, NULL, &result, &err));
    return result;
}

static tsr_device_tensor sliced(tsr_device *device, tsr_view *view, const tsr_range *ranges, size_t count,
                                size_t size) {
    tsr_device_tensor place = place_for(view, alloc_on(device, size), size);
    place.ranges = ranges;
    place.range_count = count;
    return place;
}

/* Each size sits at an edge of XXH3's rules, of a block or of a slot. */
static void tensors_of_odd_sizes_arrive_whole_at_any_alignment(void **state) {
    fixture *f = *state;
    static const size_t sizes[] = {0,         1,           240,         241,         1024,   1025,      1088,
                                   1089,      2048,        9999,        65536,       65537,  BLOCK - 1, BLOCK,
                                   BLOCK + 1, BLOCK + 240, BLOCK + 241, 2 * MIB + 1, 5 * MIB};
    enum { COUNT = TSR_COUNT_OF(sizes), MARGIN = 32 };
    tsr_txn *txn = begin(f->store);
    for (size_t i = 0; i < COUNT; i++)
        stage_noise(txn, NULL, (char[]){(char)('a' + i), 0}, i, sizes[i]);
    commit(txn);

    for (size_t shift = 0; shift < 8; shift += 7) {
        tsr_device_tensor places[COUNT];
        for (size_t i = 0; i < COUNT; i++) {
            uint8_t *zeros = gpu_copy_of(kept(calloc(sizes[i] + MARGIN, 1)), sizes[i] + MARGIN);
            places[i] = place_for(find(f->store, (char[]){(char)('a' + i), 0}), zeros + shift, sizes[i]);
        }
        OK(tsr_device_load(gpu, places, COUNT, NULL, &err));
        for (size_t i = 0; i < COUNT; i++) {
            uint8_t *expected = kept(calloc(sizes[i] + MARGIN, 1));
            memcpy(expected + shift, kept(noise(i, sizes[i])), sizes[i]);
            assert_true(memcmp(gpu_read((uint8_t *)places[i].data - shift, sizes[i] + MARGIN), expected,
                               sizes[i] + MARGIN) == 0);
        }
    }
}

static void a_large_tensor_goes_through_a_bounded_ring(void **state) {
    fixture *f = *state;
    const size_t size = 27 * MIB;
    put_noise(f->store, NULL, "w", 1, size);
    tsr_set_threads(2);
    tsr_device_tensor place = place_for(find(f->store, "w"), gpu_alloc(size), size);
    uint64_t for_one_thread = sim_cuda_count("pinned_bytes");
    OK(tsr_device_load(gpu, &place, 1, NULL, &err));
    assert_true(memcmp(gpu_read(place.data, size), kept(noise(1, size)), size) == 0);
    assert_int_equal(sim_cuda_count("pinned_bytes"), 2 * for_one_thread);
    assert_in_range(for_one_thread, 4 * MIB, 5 * MIB);
}

static void small_tensors_share_copies(void **state) {
    fixture *f = *state;
    enum { COUNT = 2500, PITCH = 512 };
    char name[16];
    tsr_txn *txn = begin(f->store);
    for (size_t i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "%zu", i);
        stage_noise(txn, NULL, name, i, 1 + i % PITCH);
    }
    commit(txn);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_device_tensor *places = kept(calloc(COUNT, sizeof *places));
    uint8_t *memory = gpu_alloc(COUNT * PITCH);
    for (size_t i = 0; i < COUNT; i++) {
        tsr_view *view;
        snprintf(name, sizeof name, "%zu", i);
        OK(tsr_snapshot_find(snap, name, &view, &err));
        places[i] = place_for(kept_view(view), memory + i * PITCH, PITCH);
    }
    tsr_snapshot_close(snap);

    uint64_t copies = sim_cuda_count("copies_up") + sim_cuda_count("copies_down");
    OK(tsr_device_load(gpu, places, COUNT, NULL, &err));
    assert_in_range(sim_cuda_count("copies_up") + sim_cuda_count("copies_down") - copies, 1, 20);
    const uint8_t *found = gpu_read(memory, COUNT * PITCH);
    for (size_t i = 0; i < COUNT; i++)
        assert_memory_equal(found + i * PITCH, kept(noise(i, 1 + i % PITCH)), 1 + i % PITCH);
}

static void slices_arrive_packed(void **state) {
    fixture *f = *state;
    enum { ROWS = 700, COLUMNS = 1001 };
    static const tsr_range slices[][2] = {
        {{0, ROWS, 3}, {5, 900, 1}}, {{70, 650, 1}, {0, COLUMNS, 1}},    {{1, ROWS, 1}, {0, COLUMNS, 1}},
        {{9, 10, 1}, {3, 7, 1}},     {{ROWS - 1, 0, -1}, {1000, 0, -1}}, {{5, 5, 1}, {0, COLUMNS, 1}},
    };
    const float *values = random_floats(1, ROWS * COLUMNS);
    float *expected = kept(malloc(ROWS * COLUMNS * sizeof(float)));
    put_tensor(f->store, "w",
               (tsr_tensor){.dtype = TSR_DTYPE_F32, .rank = 2, .shape = (uint64_t[]){ROWS, COLUMNS}, .data = values});
    for (size_t i = 0; i < TSR_COUNT_OF(slices); i++) {
        const tsr_range *r = slices[i];
        size_t count = 0;
        for (int64_t row = r[0].start; (r[0].stop - row) * r[0].step > 0; row += r[0].step)
            for (int64_t column = r[1].start; (r[1].stop - column) * r[1].step > 0; column += r[1].step)
                expected[count++] = values[row * COLUMNS + column];
        ON_EACH(device) {
            tsr_device_tensor place = sliced(device, find(f->store, "w"), r, 2, count * sizeof(float));
            OK(tsr_device_load(device, &place, 1, NULL, &err));
            assert_true(memcmp(read_from(device, place.data, place.capacity), expected, place.capacity) == 0);
            assert_false(differs(device, place));
        }
    }
}

static void wrapped_memory_and_split_bytes_arrive_too(void **state) {
    (void)state;
    const uint8_t nibbles[] = {0x10, 0x32, 0x54, 0x76};
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U4, .rank = 1, .shape = (uint64_t[]){8}, .data = nibbles, .size = 4);
    tsr_view *view;
    OK(tsr_view_wrap(&tensor, "n", NULL, NULL, &view, &err));
    kept_view(view);
    const tsr_range whole_bytes = {2, 6, 1}, split_bytes = {1, 4, 1};
    ON_EACH(device) {
        tsr_device_tensor places[] = {sliced(device, view, &whole_bytes, 1, 2),
                                      sliced(device, view, &split_bytes, 1, 2)};
        OK(tsr_device_load(device, places, 2, NULL, &err));
        assert_memory_equal(read_from(device, places[0].data, 2), "\x32\x54", 2);
        assert_memory_equal(read_from(device, places[1].data, 2), "\x21\x03", 2);
    }
}

static void a_load_follows_the_work_queued_on_its_stream(void **state) {
    fixture *f = *state;
    const size_t size = 5 * MIB;
    put_noise(f->store, NULL, "w", 1, size);
    void *streams[] = {NULL, gpu_stream()};
    for (size_t i = 0; i < 2; i++) {
        tsr_device_tensor place = place_for(find(f->store, "w"), gpu_alloc(size), size);
        tsr_device_options options = TSR_SIZED(tsr_device_options, .stream = streams[i]);
        gpu_fill_later(streams[i], place.data, 7, size);
        OK(tsr_device_load(gpu, &place, 1, &options, &err));
        assert_int_equal(sim_cuda_count("queued"), 0);
        assert_true(memcmp(gpu_read(place.data, size), kept(noise(1, size)), size) == 0);

        bool changed = false;
        gpu_fill_later(streams[i], place.data, 7, 8);
        OK(tsr_device_compare(gpu, &place, 1, &options, &changed, &err));
        assert_true(changed);
    }
}

/* ---- Damage ---- */

static void damage_on_disk_is_named_and_spares_other_blocks(void **state) {
    fixture *f = *state;
    const int64_t block = BLOCK, size = 12 * block;
    put_noise(f->store, NULL, "w", 1, size);
    damage(f, 10 * block + 5);
    const tsr_range whole = {0, size, 1}, cut_block = {9 * block, 10 * block + 2, 1}, strided = {0, size, 2},
                    before = {3, 10 * block, 1};
    ON_EACH(device) {
        const tsr_range *harmed[] = {&whole, &cut_block, &strided};
        for (size_t i = 0; i < TSR_COUNT_OF(harmed); i++) {
            tsr_device_tensor place = sliced(device, find(f->store, "w"), harmed[i], 1, size);
            FAILS(tsr_device_load(device, &place, 1, NULL, &err), TSR_ERR_CORRUPT, "tensor 'w' of collection 'main'");
        }
        tsr_device_tensor place = sliced(device, find(f->store, "w"), &before, 1, size);
        OK(tsr_device_load(device, &place, 1, NULL, &err));
    }
}

static void damage_on_the_bus_is_named(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "tiny", 1, 100);
    put_noise(f->store, NULL, "small", 2, 5000);
    put_noise(f->store, NULL, "large", 3, 3 * BLOCK + 100);
    const struct {
        const char *name;
        tsr_range range;
        uint64_t flipped;
    } cases[] = {
        {"tiny", {0, 100, 1}, 99},
        {"large", {0, TSR_OPEN, 1}, BLOCK + 1},
        {"large", {0, TSR_OPEN, 1}, 3 * BLOCK + 99},
        {"large", {10, TSR_OPEN, 1}, 0},
        {"large", {0, TSR_OPEN, 3}, BLOCK},
    };
    for (size_t i = 0; i < TSR_COUNT_OF(cases); i++) {
        tsr_device_tensor place = sliced(gpu, find(f->store, cases[i].name), &cases[i].range, 1, MIB);
        sim_cuda_flip_bit(cases[i].flipped);
        FAILS(tsr_device_load(gpu, &place, 1, NULL, &err), TSR_ERR_CORRUPT, "in memory or on its way");
        assert_non_null(strstr(err.message, cases[i].name));
        OK(tsr_device_load(gpu, &place, 1, NULL, &err));
    }
    tsr_device_tensor sharing[] = {place_for(find(f->store, "tiny"), gpu_alloc(100), 100),
                                   place_for(find(f->store, "small"), gpu_alloc(5000), 5000)};
    sim_cuda_flip_bit(4000);
    FAILS(tsr_device_load(gpu, sharing, 2, NULL, &err), TSR_ERR_CORRUPT, "tensor 'small'");
}

static void a_result_from_the_device_vouches_for_no_host_bytes(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 2 * BLOCK);
    tsr_device_tensor place = place_for(find(f->store, "w"), gpu_alloc(2 * BLOCK), 2 * BLOCK);
    OK(tsr_device_load(gpu, &place, 1, NULL, &err));
    damage(f, 5);
    tsr_view *values;
    FAILS(tsr_view_slice(place.view, NULL, 0, &values, &err), TSR_ERR_CORRUPT, "'w'");
}

static void bytes_that_the_host_verified_are_checked_again(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 2 * BLOCK);
    tsr_snapshot *snap = snapshot(f->store, NULL);
    tsr_view *view;
    OK(tsr_snapshot_verify(snap, NULL, &err));
    OK(tsr_snapshot_get(snap, "w", &view, &err));
    tsr_snapshot_close(snap);
    kept_view(view);
    damage(f, 5);
    ON_EACH(device) {
        tsr_device_tensor place = place_for(view, alloc_on(device, 2 * BLOCK), 2 * BLOCK);
        FAILS(tsr_device_load(device, &place, 1, NULL, &err), TSR_ERR_CORRUPT, "'w'");
        FAILS(tsr_device_load(device, &place, 1, &TSR_SIZED(tsr_device_options, .verify_only = true), &err),
              TSR_ERR_CORRUPT, "'w'");
    }
}

static void a_snapshot_that_skips_verification_loads_unchecked_but_still_compares(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 2 * BLOCK);
    damage(f, 5);
    tsr_snapshot *snap;
    tsr_view *view;
    OK(tsr_snapshot_open(f->store, NULL, &TSR_SIZED(tsr_snapshot_options, .skip_verify = true), &snap, &err));
    OK(tsr_snapshot_find(snap, "w", &view, &err));
    OK(tsr_view_detach(&view, &err));
    tsr_snapshot_close(snap);
    kept_view(view);
    ON_EACH(device) {
        tsr_device_tensor place = place_for(view, alloc_on(device, 2 * BLOCK), 2 * BLOCK);
        OK(tsr_device_load(device, &place, 1, NULL, &err));
        assert_true(differs(device, place));
    }
}

static bool cut_the_file(void *path, uint64_t done, uint64_t total) {
    (void)total;
    return done == 0 || truncate(path, 4096) == 0;
}

/* With no checksums to read first, it is the copy that meets the missing pages. */
static void a_file_cut_short_during_a_load_is_an_error(void **state) {
    fixture *f = *state;
    const size_t size = 9 * MIB;
    struct sigaction before, after;
    sigaction(SIGBUS, NULL, &before);
    for (int round = 0; round < 4; round++) {
        tsr_device *device = round % 2 ? host : gpu;
        put_noise(f->store, NULL, "w", round, size);
        file_census files = files_in(f->path, ".data");
        tsr_snapshot *snap;
        tsr_view *view;
        OK(tsr_snapshot_open(f->store, NULL, &TSR_SIZED(tsr_snapshot_options, .skip_verify = round < 2), &snap, &err));
        OK(tsr_snapshot_find(snap, "w", &view, &err));
        tsr_snapshot_close(snap);
        tsr_device_tensor place = place_for(kept_view(view), alloc_on(device, size), size);
        tsr_device_options options = TSR_SIZED(tsr_device_options, .progress = {cut_the_file, files.largest});
        tsr_set_threads(1);
        FAILS(tsr_device_load(device, &place, 1, &options, &err), TSR_ERR_CORRUPT, "'w'");
        tsr_set_threads(4);
        FAILS(tsr_device_load(device, &place, 1, NULL, &err), TSR_ERR_CORRUPT, "'w'");
    }
    sigaction(SIGBUS, NULL, &after);
    assert_ptr_equal(after.sa_sigaction, before.sa_sigaction);
}

/* ---- All or nothing ---- */

static void assert_second_is_refused(tsr_device *device, tsr_view *first, tsr_device_tensor second, tsr_status status,
                                     const char *words) {
    static const uint8_t zeros[100];
    void *memory = device == gpu ? gpu_copy_of(zeros, sizeof zeros) : kept(calloc(sizeof zeros, 1));
    tsr_device_tensor places[] = {place_for(first, memory, sizeof zeros), second};
    tsr_device_options options = TSR_SIZED(tsr_device_options, .verify_first = status == TSR_ERR_CORRUPT);
    FAILS(tsr_device_load(device, places, 2, &options, &err), status, words);
    assert_memory_equal(read_from(device, memory, sizeof zeros), zeros, sizeof zeros);
}

static void verifying_first_writes_nothing_if_any_is_damaged(void **state) {
    fixture *f = *state;
    tsr_txn *txn = begin(f->store);
    stage_noise(txn, NULL, "a", 1, 100);
    stage_noise(txn, NULL, "b", 2, 3 * BLOCK);
    commit(txn);
    damage(f, 2 * BLOCK);
    ON_EACH(device) {
        for (int64_t step = 1; step <= 2; step++) {
            const tsr_range range = {0, TSR_OPEN, step};
            assert_second_is_refused(device, find(f->store, "a"), sliced(device, find(f->store, "b"), &range, 1, MIB),
                                     TSR_ERR_CORRUPT, "'b'");
        }
        tsr_device_tensor nowhere = place_for(find(f->store, "a"), NULL, 0);
        OK(tsr_device_load(device, &nowhere, 1, &TSR_SIZED(tsr_device_options, .verify_only = true), &err));
        tsr_device_tensor place = place_for(nowhere.view, alloc_on(device, 100), 100);
        OK(tsr_device_load(device, &place, 1, &TSR_SIZED(tsr_device_options, .verify_first = true), &err));
        assert_memory_equal(read_from(device, place.data, 100), kept(noise(1, 100)), 100);
    }
}

static void a_bad_argument_is_refused_before_anything_is_written(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "a", 1, 100);
    put_tensor(f->store, "blocks",
               (tsr_tensor){.dtype = TSR_DTYPE_Q8_0, .rank = 1, .shape = (uint64_t[]){32}, .data = kept(noise(1, 34))});
    tsr_view *a = find(f->store, "a"), *header;
    OK(tsr_view_wrap(tsr_view_tensor(a), "header", NULL, NULL, &header, &err));
    kept_view(header);
    ON_EACH(device) {
        void *room = alloc_on(device, 100);
        tsr_device_tensor converted = place_for(a, room, 100);
        converted.convert = true;
        converted.to = TSR_DTYPE_I32;
        assert_second_is_refused(device, a, converted, TSR_ERR_DTYPE, "'a'");
        converted.to = TSR_DTYPE_F16;
        assert_second_is_refused(device, a, converted, TSR_ERR_BUFFER, "'a' needs 200 bytes");
        assert_second_is_refused(device, a, place_for(a, room, 99), TSR_ERR_BUFFER, "'a' needs 100 bytes");
        assert_second_is_refused(device, a, place_for(a, NULL, 100), TSR_ERR_ARGUMENT, "is NULL");
        assert_second_is_refused(device, a, place_for(NULL, room, 100), TSR_ERR_ARGUMENT, "is NULL");
        assert_second_is_refused(device, a, place_for(header, room, 100), TSR_ERR_ARGUMENT, "only a header");
        assert_second_is_refused(device, a, sliced(device, a, &(tsr_range){100, 0, 0}, 1, 100), TSR_ERR_RANGE, "'a'");
        assert_second_is_refused(device, a, sliced(device, find(f->store, "blocks"), &(tsr_range){0, 5, 1}, 1, 100),
                                 TSR_ERR_UNSUPPORTED, "splits");
    }
    tsr_device *other;
    tsr_staging *pinned;
    void *elsewhere;
    OK(tsr_device_open(TSR_DEVICE_CUDA, 1, &other, &err));
    OK(tsr_device_alloc(other, 100, &elsewhere, &err));
    OK(tsr_staging_open(100, &pinned, &err));
    OK(tsr_staging_pin(pinned, gpu, &err));
    void *strangers[] = {kept(malloc(100)), tsr_staging_data(pinned), gpu_alloc(99), elsewhere};
    for (size_t i = 0; i < TSR_COUNT_OF(strangers); i++)
        assert_second_is_refused(gpu, a, place_for(a, strangers[i], 100), TSR_ERR_ARGUMENT,
                                 "not in the memory of GPU 0");
    tsr_device_tensor place = place_for(a, elsewhere, 100);
    OK(tsr_device_load(other, &place, 1, NULL, &err));
    tsr_staging_close(pinned);
    tsr_device_free(other, elsewhere);
    tsr_device_close(other);
}

/* ---- Comparing ---- */

static void comparing_finds_one_changed_bit_and_reads_no_payload(void **state) {
    fixture *f = *state;
    static const size_t sizes[] = {9 * BLOCK + 20, 20, 0, 3000};
    static const struct {
        size_t tensor, byte;
    } changes[] = {{0, 0}, {0, 9 * BLOCK - 1}, {0, 9 * BLOCK + 19}, {1, 7}, {3, 2999}};
    enum { COUNT = TSR_COUNT_OF(sizes) };
    tsr_txn *txn = begin(f->store);
    for (size_t i = 0; i < COUNT; i++)
        stage_noise(txn, NULL, (char[]){(char)('a' + i), 0}, i, sizes[i]);
    commit(txn);
    damage(f, 5);
    ON_EACH(device) {
        for (size_t change = 0; change < TSR_COUNT_OF(changes); change++) {
            tsr_device_tensor places[COUNT];
            bool found[COUNT];
            for (size_t i = 0; i < COUNT; i++) {
                uint8_t *live = kept(noise(i, sizes[i]));
                if (i == changes[change].tensor)
                    live[changes[change].byte] ^= 1;
                places[i] = place_for(find(f->store, (char[]){(char)('a' + i), 0}),
                                      device == gpu ? gpu_copy_of(live, sizes[i]) : live, sizes[i]);
                found[i] = true;
            }
            uint64_t moved = sim_cuda_count("bytes_up") + sim_cuda_count("bytes_down");
            OK(tsr_device_compare(device, places, COUNT, NULL, found, &err));
            assert_in_range(sim_cuda_count("bytes_up") + sim_cuda_count("bytes_down") - moved, 0, 4 * KIB);
            for (size_t i = 0; i < COUNT; i++)
                assert_int_equal(found[i], i == changes[change].tensor);
        }
    }
}

static void comparing_a_slice_tells_it_from_its_neighbour(void **state) {
    fixture *f = *state;
    put_noise(f->store, NULL, "w", 1, 3 * BLOCK);
    ON_EACH(device) {
        for (int64_t step = 1; step <= 2; step++) {
            tsr_range range = {4, 2 * BLOCK + 4, step};
            tsr_device_tensor place = sliced(device, find(f->store, "w"), &range, 1, 2 * BLOCK);
            OK(tsr_device_load(device, &place, 1, NULL, &err));
            assert_false(differs(device, place));
            range.start++;
            assert_true(differs(device, place));
        }
    }
}

/* ---- Threads ---- */

typedef struct {
    tsr_device_tensor place;
    tsr_status status;
} errand;

static void *run_errand(void *argument) {
    errand *work = argument;
    work->status = tsr_device_load(gpu, &work->place, 1, NULL, NULL);
    return NULL;
}

static bool run_errand_midway(void *context, uint64_t done, uint64_t total) {
    if (done > 0 && done < total)
        run_errand(context);
    return true;
}

static void one_device_serves_several_threads_and_its_own_callbacks(void **state) {
    fixture *f = *state;
    const size_t size = 5 * MIB;
    enum { THREADS = 3 };
    put_noise(f->store, NULL, "w", 1, size);
    errand errands[THREADS + 2];
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS + 2; i++)
        errands[i] = (errand){place_for(find(f->store, "w"), gpu_alloc(size), size), TSR_ERR_IO};
    for (size_t i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, run_errand, &errands[i]), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    tsr_set_threads(1);
    tsr_device_options options = TSR_SIZED(tsr_device_options, .progress = {run_errand_midway, &errands[THREADS]});
    errands[THREADS + 1].status = tsr_device_load(gpu, &errands[THREADS + 1].place, 1, &options, &err);
    const uint8_t *expected = kept(noise(1, size));
    for (size_t i = 0; i < THREADS + 2; i++) {
        assert_int_equal(errands[i].status, TSR_OK);
        assert_true(memcmp(gpu_read(errands[i].place.data, size), expected, size) == 0);
    }
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(tensors_of_odd_sizes_arrive_whole_at_any_alignment),
        GPU_TEST(a_large_tensor_goes_through_a_bounded_ring),
        GPU_TEST(small_tensors_share_copies),
        GPU_TEST(slices_arrive_packed),
        GPU_TEST(wrapped_memory_and_split_bytes_arrive_too),
        GPU_TEST(a_load_follows_the_work_queued_on_its_stream),
        GPU_TEST(damage_on_disk_is_named_and_spares_other_blocks),
        GPU_TEST(damage_on_the_bus_is_named),
        GPU_TEST(a_result_from_the_device_vouches_for_no_host_bytes),
        GPU_TEST(bytes_that_the_host_verified_are_checked_again),
        GPU_TEST(a_snapshot_that_skips_verification_loads_unchecked_but_still_compares),
        GPU_TEST(a_file_cut_short_during_a_load_is_an_error),
        GPU_TEST(verifying_first_writes_nothing_if_any_is_damaged),
        GPU_TEST(a_bad_argument_is_refused_before_anything_is_written),
        GPU_TEST(comparing_finds_one_changed_bit_and_reads_no_payload),
        GPU_TEST(comparing_a_slice_tells_it_from_its_neighbour),
        GPU_TEST(one_device_serves_several_threads_and_its_own_callbacks),
    };
    cmocka_set_test_filter(argc > 1 ? argv[1] : "*");
    return cmocka_run_group_tests(tests, NULL, NULL);
}
