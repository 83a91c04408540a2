/* The one test here that does not load the simulated driver. */
#include <dlfcn.h>

#include "store/fixture.h"
#include "tsrdb_device.h"

static void a_missing_driver_is_an_error_and_the_host_still_works(void **state) {
    (void)state;
    if (dlopen("libcuda.so.1", RTLD_LAZY)) {
        print_message("this machine has a driver\n");
        skip();
    }
    tsr_device *device;
    FAILS(tsr_device_open(TSR_DEVICE_CUDA, 0, &device, &err), TSR_ERR_DEVICE, "there is no NVIDIA driver");
    assert_null(device);
    OK(tsr_device_open(TSR_DEVICE_HOST, 0, &device, &err));
    tsr_device_close(device);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_missing_driver_is_an_error_and_the_host_still_works)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
