#include "device/cuda/gpu.h"

#include <unistd.h>

static const char ptx[] = {
#include "kernels_ptx.inc" /* The bytes of kernels.ptx, listed by the build. */
    0};

static tsr_status load_kernels(tsr_gpu *gpu, tsr_error *err) {
    void *module;
    TSR_TRY(TSR_CUDA(&gpu->driver, err, cuModuleLoadData, &module, ptx));
    gpu->module = module;
#define FIND(name, type) TSR_TRY(TSR_CUDA(&gpu->driver, err, cuModuleGetFunction, &gpu->kernels.name, module, #name));
    TSR_GPU_KERNELS(FIND)
    return TSR_OK;
}

/* The primary context is the one that the CUDA runtime uses, and so torch, whose addresses and streams are valid in it.
 */
tsr_status tsr_gpu_open(tsr_gpu *gpu, int ordinal, tsr_error *err) {
    void *context;
    gpu->ordinal = ordinal;
    gpu->process = getpid();
    TSR_TRY(tsr_cuda_load(&gpu->driver, err));
    TSR_TRY(TSR_CUDA(&gpu->driver, err, cuDeviceGet, &gpu->handle, ordinal));
    TSR_TRY(TSR_CUDA(&gpu->driver, err, cuDevicePrimaryCtxRetain, &context, gpu->handle));
    gpu->context = context;
    TSR_TRY(tsr_gpu_enter(gpu, err));
    tsr_status status = load_kernels(gpu, err);
    tsr_gpu_leave(gpu);
    return status;
}

void tsr_gpu_close(tsr_gpu *gpu) {
    if (gpu->module && tsr_gpu_enter(gpu, NULL) == TSR_OK) {
        gpu->driver.cuModuleUnload(gpu->module);
        tsr_gpu_leave(gpu);
    }
    if (gpu->context && gpu->process == getpid())
        gpu->driver.cuDevicePrimaryCtxRelease_v2(gpu->handle);
}

tsr_status tsr_gpu_enter(const tsr_gpu *gpu, tsr_error *err) {
    if (gpu->process != getpid())
        return TSR_FAIL(err, TSR_ERR_DEVICE,
                        "GPU %d was opened before this process was forked, and CUDA does not "
                        "survive that",
                        gpu->ordinal);
    return TSR_CUDA(&gpu->driver, err, cuCtxPushCurrent_v2, gpu->context);
}

void tsr_gpu_leave(const tsr_gpu *gpu) {
    void *popped;
    gpu->driver.cuCtxPopCurrent_v2(&popped);
}

tsr_status tsr_gpu_launch(const tsr_gpu *gpu, void *kernel, uint64_t threads, void *parameter, void *stream,
                          tsr_error *err) {
    unsigned groups = (unsigned)tsr_ceil_div(threads, TSR_THREAD_GROUP);
    return TSR_CUDA(&gpu->driver, err, cuLaunchKernel, kernel, groups, 1, 1, TSR_THREAD_GROUP, 1, 1, 0, stream,
                    &parameter, NULL);
}

tsr_status tsr_gpu_alloc(const tsr_gpu *gpu, size_t size, void **out, tsr_error *err) {
    uint64_t address;
    TSR_TRY(TSR_CUDA(&gpu->driver, err, cuMemAlloc_v2, &address, size));
    memcpy(out, &address, sizeof address);
    return TSR_OK;
}

tsr_status tsr_gpu_copy_up(const tsr_gpu *gpu, void *to, const void *from, size_t size, void *stream, tsr_error *err) {
    return TSR_CUDA(&gpu->driver, err, cuMemcpyHtoDAsync_v2, (uintptr_t)to, from, size, stream);
}

tsr_status tsr_gpu_copy_down(const tsr_gpu *gpu, void *to, const void *from, size_t size, void *stream,
                             tsr_error *err) {
    return TSR_CUDA(&gpu->driver, err, cuMemcpyDtoHAsync_v2, to, (uintptr_t)from, size, stream);
}
