/* Whatever goes wrong, there is a clear error, nothing is left in flight and nothing leaks. Teardown checks that too.
 */
#include <sys/wait.h>
#include <unistd.h>

#include "device/cuda/kernels.h"
#include "device/gpu_fixture.h"

enum { UNKNOWN_ERROR = 999, SMALL = 300 };
#define LARGE (2 * MIB + SMALL) /* Enough for two threads. */

/* ---- Each call of the driver fails in turn ---- */

/* Made once for a sweep. `live` holds `bytes`. */
typedef struct {
    tsr_store *store;
    const uint8_t *bytes;
    const void *live;
    uint8_t *out, *copy;
    tsr_device_tensor places[4];
    float *floats;
} scene;

static tsr_status load(tsr_device *device, const scene *s) {
    return tsr_device_load(device, s->places, TSR_COUNT_OF(s->places), NULL, &err);
}

static tsr_status compare(tsr_device *device, const scene *s) {
    bool differs = true;
    TSR_TRY(tsr_device_compare(device, (tsr_device_tensor[]){place_for(s->places->view, (void *)s->live, LARGE)}, 1,
                               NULL, &differs, &err));
    assert_false(differs);
    return TSR_OK;
}

static tsr_status put(tsr_device *device, const scene *s) {
    tsr_txn *txn = begin(s->store);
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){2 * LARGE},
                                  .data = s->live, .size = 2 * LARGE);
    tsr_status status = tsr_txn_put_device(txn, NULL, "new", &tensor, device, NULL, &err);
    assert_int_equal(tsr_txn_remove(txn, NULL, "new", NULL), status == TSR_OK ? TSR_OK : TSR_ERR_NOT_FOUND);
    tsr_txn_close(txn);
    return status;
}

static tsr_status download(tsr_device *device, const scene *s) {
    memset(s->copy, 0, LARGE);
    TSR_TRY(tsr_device_download(device, &(tsr_device_range){s->live, LARGE, s->copy}, 1, NULL, NULL, &err));
    assert_true(memcmp(s->copy, s->bytes, LARGE) == 0);
    return TSR_OK;
}

static tsr_status pin_and_download(tsr_device *device, const scene *s) {
    tsr_staging *staging;
    OK(tsr_staging_open(LARGE, &staging, &err));
    tsr_status status = tsr_staging_pin(staging, device, &err);
    if (status == TSR_OK)
        status = tsr_device_download(device, &(tsr_device_range){s->live, LARGE, tsr_staging_data(staging)}, 1, staging,
                                     NULL, &err);
    sim_cuda_fail_call(0, 0);
    assert_true(status != TSR_OK || memcmp(tsr_staging_data(staging), s->bytes, LARGE) == 0);
    tsr_staging_close(staging);
    return status;
}

static tsr_status quantize_and_restore(tsr_device *device, const scene *s) {
    tsr_scaling scaling;
    TSR_TRY(tsr_device_quantize(device, TSR_DTYPE_F32, s->floats, 2, (int8_t *)s->out, 2, &scaling, NULL, &err));
    assert_true(scaling.scale == 2);
    return tsr_device_dequantize(device, (int8_t *)s->out, 2, &scaling, TSR_DTYPE_F32, s->floats, 8, NULL, &err);
}

/* It never fails, since the CPU takes over. */
static tsr_status accelerate(tsr_device *device, const scene *s) {
    (void)s;
    int8_t codes[2];
    float values[2];
    tsr_scaling scaling;
    OK(tsr_set_accelerator(tsr_device_accelerator(device), &err));
    OK(tsr_quantize(TSR_DTYPE_F32, (float[]){254, -7}, 2, TSR_SCHEME_SYMMETRIC, codes, 2, &scaling, &err));
    OK(tsr_dequantize(codes, 2, &scaling, TSR_DTYPE_F32, values, sizeof values, &err));
    OK(tsr_set_accelerator(NULL, &err));
    assert_memory_equal(values, ((float[]){254, -8}), sizeof values);
    return TSR_OK;
}

static void assert_explained(tsr_status status, int code) {
    if (status != TSR_OK)
        FAILS(status, code == UNKNOWN_ERROR ? TSR_ERR_DEVICE : TSR_ERR_MEMORY,
              code == UNKNOWN_ERROR ? "gave CUDA_ERROR_UNKNOWN (999)" : "the GPU is out of memory: cu");
    assert_int_equal(sim_cuda_count("queued"), 0);
}

/* Each run has a new handle, so that making its lanes can fail too. A release that fails spoils no result. */
static void sweep(tsr_status (*work)(tsr_device *, const scene *), const scene *s, int code) {
    const uint64_t objects = sim_cuda_count("objects");
    size_t errors = 0;
    for (uint64_t nth = 1, failures = sim_cuda_count("failures"); sim_cuda_count("failures") == failures + nth - 1;
         nth++) {
        tsr_device *device;
        OK(tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err));
        sim_cuda_fail_call(nth, code);
        tsr_status status = work(device, s);
        sim_cuda_fail_call(0, 0);
        assert_explained(status, code);
        errors += status != TSR_OK;
        if (status != TSR_OK && nth % 4 == 0)
            OK(work(device, s));
        tsr_device_close(device);
        assert_int_equal(sim_cuda_count("objects"), objects);
    }
    assert_true(work == accelerate || errors >= 8);
}

static scene set_scene(fixture *f) {
    static const tsr_range every_other = {0, TSR_OPEN, 2};
    tsr_quant quant = TSR_SIZED(tsr_quant, .scheme = TSR_SCHEME_SYMMETRIC, .scale_dtype = TSR_DTYPE_F32, .count = 1,
                                .scales = &(float){2});
    scene s = {.store = f->store,
               .bytes = kept(noise(1, 2 * LARGE)),
               .out = gpu_alloc(LARGE),
               .copy = kept(malloc(LARGE)),
               .floats = gpu_copy_of((float[]){254, -8}, 8)};
    s.live = gpu_copy_of(s.bytes, 2 * LARGE);
    put_tensor(f->store, "large",
               (tsr_tensor){.dtype = TSR_DTYPE_U8, .rank = 1, .shape = (uint64_t[]){LARGE}, .data = s.bytes});
    put_tensor(
        f->store, "small",
        (tsr_tensor){
            .dtype = TSR_DTYPE_QINT8, .rank = 1, .shape = (uint64_t[]){SMALL}, .data = s.bytes, .quant = &quant});
    s.places[0] = place_for(find(f->store, "large"), s.out, LARGE);
    for (size_t i = 1; i < TSR_COUNT_OF(s.places); i++)
        s.places[i] = place_for(find(f->store, "small"), gpu_alloc(4 * SMALL), 4 * SMALL);
    s.places[2].ranges = &every_other;
    s.places[2].range_count = 1;
    s.places[3].convert = true;
    s.places[3].to = TSR_DTYPE_F32;
    return s;
}

static void any_call_may_fail_during_any_work(void **state) {
    const scene s = set_scene(*state);
    tsr_status (*const works[])(tsr_device *, const scene *) = {
        load, compare, put, download, pin_and_download, quantize_and_restore, accelerate};
    for (size_t i = 0; i < TSR_COUNT_OF(works); i++)
        sweep(works[i], &s, UNKNOWN_ERROR);
    sweep(download, &s, TSR_CU_OUT_OF_MEMORY);
}

static void any_call_may_fail_while_opening(void **state) {
    (void)state;
    const uint64_t objects = sim_cuda_count("objects"), failures = sim_cuda_count("failures");
    size_t errors = 0;
    for (uint64_t nth = 1; sim_cuda_count("failures") == failures + nth - 1; nth++) {
        tsr_device *device;
        sim_cuda_fail_call(nth, UNKNOWN_ERROR);
        tsr_status status = tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err);
        sim_cuda_fail_call(0, 0);
        assert_explained(status, UNKNOWN_ERROR);
        assert_true((status == TSR_OK) == (device != NULL));
        errors += status != TSR_OK;
        tsr_device_close(device);
        assert_int_equal(sim_cuda_count("objects"), objects);
    }
    assert_true(errors > 50);
}

/* ---- Other failures ---- */

static void the_self_test_notices_any_kernel_that_does_not_work(void **state) {
    (void)state;
#define AS_NAME(name, type) #name,
    static const char *const kernels[] = {TSR_GPU_KERNELS(AS_NAME)};
    for (size_t i = 0; i < TSR_COUNT_OF(kernels); i++) {
        tsr_device *device;
        sim_cuda_break_kernel(kernels[i]);
        FAILS(tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err), TSR_ERR_DEVICE, "self-test got a wrong answer");
    }
}

static void an_absent_gpu_is_explained(void **state) {
    (void)state;
    tsr_device *device;
    FAILS(tsr_device_open(TSR_DEVICE_CUDA, 2, &device, &err), TSR_ERR_DEVICE,
          "GPU 2: the GPU's driver failed: cuDeviceGet");
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    FAILS(tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err), TSR_ERR_DEVICE, "CUDA_ERROR_NO_DEVICE (100)");
    unsetenv("CUDA_VISIBLE_DEVICES");
    FAILS(tsr_device_open(TSR_DEVICE_HOST, 1, &device, &err), TSR_ERR_ARGUMENT, "expected 0");
    FAILS(tsr_device_open((tsr_device_kind)2, 0, &device, &err), TSR_ERR_ARGUMENT, "no kind of device");
}

static void a_full_gpu_refuses_memory_but_still_loads_on_the_lane_that_it_has(void **state) {
    const scene s = set_scene(*state);
    tsr_device *device;
    void *data;
    sim_cuda_limit_memory(0);
    FAILS(tsr_device_alloc(gpu, 1, &data, &err), TSR_ERR_MEMORY, "the GPU is out of memory");
    FAILS(tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err), TSR_ERR_MEMORY, "the GPU is out of memory");
    OK(tsr_device_alloc(gpu, 0, &data, &err));
    assert_null(data);
    OK(load(gpu, &s));
    assert_true(memcmp(gpu_read(s.out, LARGE), s.bytes, LARGE) == 0);
    OK(accelerate(gpu, &s));
}

static bool stop_after_start(void *context, uint64_t done, uint64_t total) {
    (void)context, (void)total;
    return done == 0;
}

static bool note_progress(void *context, uint64_t done, uint64_t total) {
    uint64_t *last = context;
    assert_in_range(done, last[0], total);
    last[0] = done;
    last[1] = total;
    return true;
}

static void cancelling_stops_early_and_leaves_the_handle_usable(void **state) {
    fixture *f = *state;
    const size_t size = 20 * MIB;
    put_noise(f->store, NULL, "w", 1, size);
    tsr_device_tensor place = place_for(find(f->store, "w"), gpu_alloc(size), size);
    const tsr_device_options stopping = TSR_SIZED(tsr_device_options, .progress = {stop_after_start, NULL});
    tsr_device_range range = {place.data, size, kept(malloc(size))};
    tsr_tensor tensor = TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = &(uint64_t){size},
                                  .data = place.data, .size = size);
    bool differs;
    for (unsigned threads = 1; threads <= 4; threads += 3) {
        tsr_set_threads(threads);
        uint64_t moved = sim_cuda_count("bytes_up") + sim_cuda_count("bytes_down");
        FAILS(tsr_device_load(gpu, &place, 1, &stopping, &err), TSR_ERR_CANCELLED, "cancelled");
        FAILS(tsr_device_compare(gpu, &place, 1, &stopping, &differs, &err), TSR_ERR_CANCELLED, "cancelled");
        FAILS(tsr_device_download(gpu, &range, 1, NULL, &stopping, &err), TSR_ERR_CANCELLED, "cancelled");
        assert_true(threads > 1 || sim_cuda_count("bytes_up") + sim_cuda_count("bytes_down") - moved < size / 2);
        assert_int_equal(sim_cuda_count("queued"), 0);
    }
    tsr_txn *txn;
    OK(tsr_txn_begin(f->store, &TSR_SIZED(tsr_txn_options, .progress = stopping.progress), &txn, &err));
    FAILS(tsr_txn_put_device(txn, NULL, "x", &tensor, gpu, NULL, &err), TSR_ERR_CANCELLED, "cancelled");
    tsr_txn_close(txn);
    assert_int_equal(sim_cuda_count("queued"), 0);

    uint64_t last[2] = {0};
    OK(tsr_device_load(gpu, &place, 1, &TSR_SIZED(tsr_device_options, .progress = {note_progress, last}), &err));
    assert_true(last[0] == size && last[1] == size);
    assert_true(memcmp(gpu_read(place.data, size), kept(noise(1, size)), size) == 0);
}

static bool blames_fork(tsr_status status) {
    return status == TSR_ERR_DEVICE && strstr(err.message, "forked");
}

static bool child_is_refused(const scene *s, tsr_staging *staging) {
    tsr_device *device;
    tsr_device_tensor on_host = place_for(s->places[1].view, s->copy, SMALL);
    bool refused = blames_fork(load(gpu, s)) && blames_fork(compare(gpu, s)) && blames_fork(download(gpu, s)) &&
                   blames_fork(quantize_and_restore(gpu, s)) &&
                   blames_fork(tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err));
    tsr_staging_close(staging);
    tsr_device_close(gpu);
    return refused && tsr_device_load(host, &on_host, 1, NULL, &err) == TSR_OK;
}

static void a_forked_child_is_refused_and_does_the_parent_no_harm(void **state) {
    const scene s = set_scene(*state);
    tsr_staging *staging;
    OK(tsr_staging_open(1, &staging, &err));
    OK(tsr_staging_pin(staging, gpu, &err));
    pid_t child = fork();
    if (child == 0)
        _exit(!child_is_refused(&s, staging));
    int outcome = -1;
    assert_int_equal(waitpid(child, &outcome, 0), child);
    assert_int_equal(outcome, 0);
    OK(load(gpu, &s));
    tsr_staging_close(staging);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        GPU_TEST(any_call_may_fail_during_any_work),
        GPU_TEST(any_call_may_fail_while_opening),
        GPU_TEST(the_self_test_notices_any_kernel_that_does_not_work),
        GPU_TEST(an_absent_gpu_is_explained),
        GPU_TEST(a_full_gpu_refuses_memory_but_still_loads_on_the_lane_that_it_has),
        GPU_TEST(cancelling_stops_early_and_leaves_the_handle_usable),
        GPU_TEST(a_forked_child_is_refused_and_does_the_parent_no_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
