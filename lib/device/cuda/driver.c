#include "device/cuda/driver.h"

#include <dlfcn.h>

#define LIBRARY "libcuda.so.1"

#define AS_ROW(name, ...) {#name, offsetof(tsr_cuda_driver, name)},
static const struct {
    const char *name;
    size_t offset;
} calls[] = {TSR_CUDA_CALLS(AS_ROW)};

tsr_status tsr_cuda_load(tsr_cuda_driver *out, tsr_error *err) {
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (!library)
        return TSR_FAIL(err, TSR_ERR_DEVICE, "there is no NVIDIA driver: %s", dlerror());
    for (size_t i = 0; i < TSR_COUNT_OF(calls); i++) {
        void *function = dlsym(library, calls[i].name);
        if (!function)
            return TSR_FAIL(err, TSR_ERR_DEVICE, "the NVIDIA driver is too old: " LIBRARY " lacks %s", calls[i].name);
        memcpy((char *)out + calls[i].offset, &function, sizeof function);
    }
    return TSR_CUDA(out, err, cuInit, 0);
}

tsr_status tsr_cuda_status(const tsr_cuda_driver *driver, const char *call, int code, tsr_error *err) {
    if (code == 0)
        return TSR_OK;
    const char *name = NULL;
    if (driver->cuGetErrorName(code, &name) != 0)
        name = "an unknown error";
    if (code == TSR_CU_OUT_OF_MEMORY)
        return TSR_FAIL(err, TSR_ERR_MEMORY, "the GPU is out of memory: %s gave %s (%d)", call, name, code);
    return TSR_FAIL(err, TSR_ERR_DEVICE, "the GPU's driver failed: %s gave %s (%d)%s", call, name, code,
                    code == TSR_CU_NOT_INITIALIZED ? ", as it does in a process forked after CUDA was first used" : "");
}
