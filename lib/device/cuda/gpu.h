/* One GPU's context, with the kernels loaded into it. */
#ifndef TSR_DEVICE_CUDA_GPU_H
#define TSR_DEVICE_CUDA_GPU_H

#include <sys/types.h>

#include "device/cuda/driver.h"
#include "device/cuda/kernels.h"

#define TSR_AS_FUNCTION(name, type) void *(name);
typedef struct {
    tsr_cuda_driver driver;
    int ordinal, handle;
    pid_t process; /* The one that opened it. */
    void *context, *module;
    struct {
        TSR_GPU_KERNELS(TSR_AS_FUNCTION)
    } kernels;
} tsr_gpu;

enum { TSR_THREAD_GROUP = 128 };

/* `gpu` starts zeroed. Whatever happens, tsr_gpu_close must follow. */
tsr_status tsr_gpu_open(tsr_gpu *gpu, int ordinal, tsr_error *err);
void tsr_gpu_close(tsr_gpu *gpu);

/* Makes the context current on this thread, until it leaves. Fails in a forked child. */
tsr_status tsr_gpu_enter(const tsr_gpu *gpu, tsr_error *err);
void tsr_gpu_leave(const tsr_gpu *gpu);

/* Queues a kernel on `threads`, rounded up to whole groups. `parameter` is copied. */
tsr_status tsr_gpu_launch(const tsr_gpu *gpu, void *kernel, uint64_t threads, void *parameter, void *stream,
                          tsr_error *err);

/* A pointer into device memory is never followed, but serves for arithmetic. */
tsr_status tsr_gpu_alloc(const tsr_gpu *gpu, size_t size, void **out, tsr_error *err);

/* These queue a copy. The host's side is pinned, and in use until the stream has got that far. */
tsr_status tsr_gpu_copy_up(const tsr_gpu *gpu, void *to, const void *from, size_t size, void *stream, tsr_error *err);
tsr_status tsr_gpu_copy_down(const tsr_gpu *gpu, void *to, const void *from, size_t size, void *stream, tsr_error *err);

#endif
