#include "device/cuda/cuda.h"

#include <pthread.h>

#include "device/cuda/int8.h"
#include "device/cuda/lane.h"

/* It takes about this many threads, each copying into its slots, to fill a PCIe 5 link. */
enum { MAX_LANES = 12 };

typedef struct {
    tsr_device device;
    tsr_gpu gpu;
    pthread_mutex_t mutex; /* Guards the list alone, and is never held across a call. */
    tsr_gpu_lane *idle;    /* Kept, since pinning memory is slow. */
} cuda_device;

static const tsr_gpu *gpu_of(const tsr_device *device) {
    return &((const cuda_device *)device)->gpu;
}

static void destroy(tsr_device *device) {
    cuda_device *self = (cuda_device *)device;
    bool entered = self->idle && tsr_gpu_enter(&self->gpu, NULL) == TSR_OK;
    for (tsr_gpu_lane *lane = self->idle, *next; lane; lane = next) {
        next = lane->next;
        tsr_gpu_lane_destroy(lane, entered);
    }
    if (entered)
        tsr_gpu_leave(&self->gpu);
    tsr_gpu_close(&self->gpu);
    free(self);
}

static tsr_status enter(tsr_device *device, tsr_error *err) {
    return tsr_gpu_enter(gpu_of(device), err);
}

static void leave(tsr_device *device) {
    tsr_gpu_leave(gpu_of(device));
}

static tsr_status allocate(tsr_device *device, size_t size, void **out, tsr_error *err) {
    return tsr_gpu_alloc(gpu_of(device), size, out, err);
}

static void release(tsr_device *device, void *data) {
    gpu_of(device)->driver.cuMemFree_v2((uintptr_t)data);
}

static tsr_status check_address(const tsr_gpu *gpu, uint64_t address, int attribute, int expected, tsr_error *err) {
    int found = 0, code = gpu->driver.cuPointerGetAttribute(&found, attribute, address);
    if (code == TSR_CU_INVALID_VALUE || (code == 0 && found != expected))
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "address %#" PRIx64 " is not in the memory of GPU %d", address,
                        gpu->ordinal);
    return tsr_cuda_status(&gpu->driver, "cuPointerGetAttribute", code, err);
}

/* A kernel that meets a bad address would ruin the context for the whole process. Pinned memory has a device too, so
 * the type is asked for as well. */
static tsr_status check_range(tsr_device *device, const void *data, size_t size, tsr_error *err) {
    const tsr_gpu *gpu = gpu_of(device);
    TSR_TRY(check_address(gpu, (uintptr_t)data, TSR_CU_POINTER_MEMORY_TYPE, TSR_CU_MEMORY_OF_DEVICE, err));
    return check_address(gpu, (uintptr_t)data + size - 1, TSR_CU_POINTER_DEVICE, gpu->ordinal, err);
}

static void close_lane(tsr_lane *lane) {
    cuda_device *self = (cuda_device *)lane->device;
    tsr_gpu_lane *closed = (tsr_gpu_lane *)lane;
    tsr_gpu_lane_reset(closed);
    pthread_mutex_lock(&self->mutex);
    closed->next = self->idle;
    self->idle = closed;
    pthread_mutex_unlock(&self->mutex);
}

static tsr_status open_lane(tsr_device *device, void *stream, tsr_lane **out, tsr_error *err) {
    cuda_device *self = (cuda_device *)device;
    pthread_mutex_lock(&self->mutex);
    tsr_gpu_lane *opened = self->idle;
    if (opened)
        self->idle = opened->next;
    pthread_mutex_unlock(&self->mutex);
    if (!opened)
        TSR_TRY(tsr_gpu_lane_create(device, &self->gpu, &opened, err));
    tsr_status status = tsr_gpu_lane_follow(opened, stream, err);
    if (status == TSR_OK)
        *out = &opened->lane;
    else
        close_lane(&opened->lane);
    return status;
}

static tsr_status pin(tsr_device *device, void *data, size_t size, tsr_error *err) {
    return TSR_CUDA(&gpu_of(device)->driver, err, cuMemHostRegister_v2, data, size, TSR_CU_HOST_PORTABLE);
}

static void unpin(tsr_device *device, void *data) {
    gpu_of(device)->driver.cuMemHostUnregister(data);
}

static const tsr_backend cuda_backend = {
    .max_lanes = MAX_LANES,
    .destroy = destroy,
    .enter = enter,
    .leave = leave,
    .alloc = allocate,
    .free = release,
    .check_range = check_range,
    .open_lane = open_lane,
    .close_lane = close_lane,
    .settle = tsr_gpu_settle,
    .send = tsr_gpu_send,
    .expect = tsr_gpu_expect,
    .fetch = tsr_gpu_fetch,
    .pin = pin,
    .unpin = unpin,
    .stream = tsr_gpu_stream,
    .find_peak = tsr_gpu_find_peak,
    .quantize = tsr_gpu_quantize,
    .expand = tsr_gpu_expand,
};

tsr_status tsr_cuda_open(int ordinal, tsr_device **out, tsr_error *err) {
    cuda_device *self = malloc(sizeof *self);
    if (!self)
        return tsr_out_of_memory(err);
    *self = (cuda_device){.device.backend = &cuda_backend, .mutex = PTHREAD_MUTEX_INITIALIZER};
    tsr_status status = tsr_gpu_open(&self->gpu, ordinal, err);
    if (status == TSR_OK)
        *out = &self->device;
    else
        destroy(&self->device);
    return status;
}
