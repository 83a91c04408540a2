/* The part of NVIDIA's driver API that is used, declared here so that building needs no CUDA headers. */
#ifndef TSR_DEVICE_CUDA_DRIVER_H
#define TSR_DEVICE_CUDA_DRIVER_H

#include "base/base.h"

/* Each exported name, and its parameters. All return a code. Contexts, modules, functions, streams and events are
 * pointers, and device addresses are uint64_t. */
#define TSR_CUDA_CALLS(X)                                                                                            \
    X(cuInit, unsigned)                                                                                              \
    X(cuGetErrorName, int, const char **)                                                                            \
    X(cuDeviceGet, int *, int)                                                                                       \
    X(cuDevicePrimaryCtxRetain, void **, int)                                                                        \
    X(cuDevicePrimaryCtxRelease_v2, int)                                                                             \
    X(cuCtxPushCurrent_v2, void *)                                                                                   \
    X(cuCtxPopCurrent_v2, void **)                                                                                   \
    X(cuMemAlloc_v2, uint64_t *, size_t)                                                                             \
    X(cuMemFree_v2, uint64_t)                                                                                        \
    X(cuMemHostAlloc, void **, size_t, unsigned)                                                                     \
    X(cuMemFreeHost, void *)                                                                                         \
    X(cuMemHostRegister_v2, void *, size_t, unsigned)                                                                \
    X(cuMemHostUnregister, void *)                                                                                   \
    X(cuPointerGetAttribute, void *, int, uint64_t)                                                                  \
    X(cuMemcpyHtoDAsync_v2, uint64_t, const void *, size_t, void *)                                                  \
    X(cuMemcpyDtoHAsync_v2, void *, uint64_t, size_t, void *)                                                        \
    X(cuStreamCreate, void **, unsigned)                                                                             \
    X(cuStreamSynchronize, void *)                                                                                   \
    X(cuStreamWaitEvent, void *, void *, unsigned)                                                                   \
    X(cuStreamDestroy_v2, void *)                                                                                    \
    X(cuEventCreate, void **, unsigned)                                                                              \
    X(cuEventRecord, void *, void *)                                                                                 \
    X(cuEventSynchronize, void *)                                                                                    \
    X(cuEventDestroy_v2, void *)                                                                                     \
    X(cuModuleLoadData, void **, const void *)                                                                       \
    X(cuModuleUnload, void *)                                                                                        \
    X(cuModuleGetFunction, void **, void *, const char *)                                                            \
    X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, \
      void **)

enum { TSR_CU_INVALID_VALUE = 1, TSR_CU_OUT_OF_MEMORY = 2, TSR_CU_NOT_INITIALIZED = 3 };
enum { TSR_CU_STREAM_NON_BLOCKING = 1, TSR_CU_EVENT_NO_TIMING = 2, TSR_CU_HOST_PORTABLE = 1 };
enum { TSR_CU_POINTER_MEMORY_TYPE = 2, TSR_CU_POINTER_DEVICE = 9, TSR_CU_MEMORY_OF_DEVICE = 2 };

#define TSR_AS_MEMBER(name, ...) int (*(name))(__VA_ARGS__);
typedef struct {
    TSR_CUDA_CALLS(TSR_AS_MEMBER)
} tsr_cuda_driver;

/* Loads libcuda.so.1 and initializes it. It is never unloaded, since it runs threads of its own. */
tsr_status tsr_cuda_load(tsr_cuda_driver *out, tsr_error *err);

/* Turns the code that `call` returned into a status. */
tsr_status tsr_cuda_status(const tsr_cuda_driver *driver, const char *call, int code, tsr_error *err);

/* Makes a call, and gives its status. */
#define TSR_CUDA(driver, err, call, ...) tsr_cuda_status((driver), #call, (driver)->call(__VA_ARGS__), (err))

#endif
