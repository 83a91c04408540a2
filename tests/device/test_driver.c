/* The simulated driver is as strict as it says. The codes are those that an H100 with driver 580 returned. */
#include <pthread.h>

#include "device/gpu_fixture.h"
#include "os/mapping.h"

static void *context;

static int enter(void **state) {
    return set_up_gpu(state) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context);
}

static int leave(void **state) {
    return cuCtxPopCurrent_v2(NULL) || cuDevicePrimaryCtxRelease_v2(0) || tear_down_gpu(state);
}

static void the_host_cannot_touch_device_memory(void **state) {
    (void)state;
    assert_false(tsr_is_readable(gpu_copy_of("12345678", 8)));
}

static void a_stream_sees_stale_values_until_it_waits(void **state) {
    (void)state;
    void *data = gpu_copy_of("a", 1), *writer = gpu_stream(), *written;
    gpu_fill_later(writer, data, 'b', 1);
    assert_int_equal(cuEventCreate(&written, TSR_CU_EVENT_NO_TIMING) || cuEventRecord(written, writer), 0);
    assert_memory_equal(gpu_read(data, 1), "a", 1);
    assert_int_equal(cuStreamWaitEvent(NULL, written, 0) || cuEventDestroy_v2(written), 0);
    assert_memory_equal(gpu_read(data, 1), "b", 1);
}

static void a_pinned_source_is_read_late_and_a_pageable_one_at_once(void **state) {
    (void)state;
    char *data = gpu_alloc(2), pageable = 'a';
    void *pinned;
    assert_int_equal(cuMemHostAlloc(&pinned, 1, 0), 0);
    *(char *)pinned = 'a';
    assert_int_equal(cuMemcpyHtoDAsync_v2((uintptr_t)data, pinned, 1, NULL), 0);
    assert_int_equal(cuMemcpyHtoDAsync_v2((uintptr_t)data + 1, &pageable, 1, NULL), 0);
    *(char *)pinned = pageable = 'b';
    assert_memory_equal(gpu_read(data, 2), "ba", 2);
    assert_int_equal(cuMemFreeHost(pinned), 0);
}

static void *allocate_without_context(void *code) {
    uint64_t address;
    *(int *)code = cuMemAlloc_v2(&address, 1);
    return NULL;
}

static void misuse_gives_the_recorded_codes(void **state) {
    (void)state;
    uint64_t data = (uintptr_t)gpu_alloc(8), address;
    void *module, *function;
    int number = 0;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, allocate_without_context, &number) || pthread_join(thread, NULL), 0);
    assert_int_equal(number, 201);
    assert_int_equal(cuDeviceGet(&number, 2), 101);
    assert_int_equal(cuMemAlloc_v2(&address, (size_t)1 << 50), 2);
    assert_int_equal(cuMemAlloc_v2(&address, 0), 1);
    assert_int_equal(cuMemcpyHtoDAsync_v2(0, "a", 1, NULL), 1);
    assert_int_equal(cuMemcpyHtoDAsync_v2(data + 7, "ab", 2, NULL), 1);
    assert_int_equal(cuMemcpyHtoDAsync_v2(data, "", 0, NULL), 0);
    assert_int_equal(cuPointerGetAttribute(&number, 2, (uintptr_t)&number), 1);
    assert_true(cuPointerGetAttribute(&number, 2, data) == 0 && number == 2);

    assert_int_equal(cuModuleLoadData(&module, "not PTX"), 218);
    assert_int_equal(cuModuleLoadData(&module, "\n.version 6.0\n.target sm_70\n"
                                               ".entry move_runs(\n\t.param .align 8 .b8 move_runs_param_0[16]\n)"),
                     0);
    assert_int_equal(cuModuleGetFunction(&function, module, "hash_blocks"), 500);
    assert_int_equal(cuModuleGetFunction(&function, module, "move_runs"), 0);
    assert_int_equal(cuLaunchKernel(function, 0, 1, 1, 128, 1, 1, 0, NULL, NULL, NULL), 1);
    assert_int_equal(cuModuleUnload(module), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_host_cannot_touch_device_memory, enter, leave),
        cmocka_unit_test_setup_teardown(a_stream_sees_stale_values_until_it_waits, enter, leave),
        cmocka_unit_test_setup_teardown(a_pinned_source_is_read_late_and_a_pageable_one_at_once, enter, leave),
        cmocka_unit_test_setup_teardown(misuse_gives_the_recorded_codes, enter, leave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
