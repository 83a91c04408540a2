#include "device/gpu_fixture.h"

#include <math.h>

tsr_device *gpu, *host;

static void *context;
static struct {
    void (*release)(void *);
    void *object;
} kept_objects[8192];
static size_t kept_count;

/* The context is current only during the call, so that the library must push it for itself. */
#define DRIVER(call)                                       \
    do {                                                   \
        assert_int_equal(cuCtxPushCurrent_v2(context), 0); \
        assert_int_equal((call), 0);                       \
        assert_int_equal(cuCtxPopCurrent_v2(NULL), 0);     \
    } while (0)

static void *keep(void *object, void (*release)(void *)) {
    assert_non_null(object);
    assert_true(kept_count < TSR_COUNT_OF(kept_objects));
    kept_objects[kept_count].release = release;
    return kept_objects[kept_count++].object = object;
}

int set_up_gpu(void **state) {
    tsr_set_threads(4);
    if (set_up(state) || tsr_device_open(TSR_DEVICE_CUDA, 0, &gpu, NULL) ||
        tsr_device_open(TSR_DEVICE_HOST, 0, &host, NULL) || cuDevicePrimaryCtxRetain(&context, 0))
        return -1;
    const char *dropped = getenv("DROPPED_AFTER_SETUP"); /* Sooner, and the self-test would be the one to notice. */
    return dropped ? setenv("SIMULATED_CUDA_DROPS", dropped, 1) : 0;
}

int tear_down_gpu(void **state) {
    sim_cuda_fail_call(0, 0);
    sim_cuda_flip_bit(UINT64_MAX);
    sim_cuda_limit_memory(UINT64_MAX);
    sim_cuda_break_kernel(NULL);
    tsr_set_accelerator(NULL, NULL);
    uint64_t queued = sim_cuda_count("queued");
    for (; kept_count > 0; kept_count--)
        kept_objects[kept_count - 1].release(kept_objects[kept_count - 1].object);
    tsr_device_close(gpu);
    tsr_device_close(host);
    cuDevicePrimaryCtxRelease_v2(0);
    uint64_t objects = sim_cuda_count("objects");
    if (queued > 0 || objects > 0)
        print_error("the driver was left with %" PRIu64 " objects and %" PRIu64 " pieces of work\n", objects, queued);
    return tear_down(state) || queued > 0 || objects > 0;
}

void *kept(void *memory) {
    return keep(memory, free);
}

static void release_view(void *view) {
    tsr_view_release(view);
}

tsr_view *kept_view(tsr_view *view) {
    return keep(view, release_view);
}

tsr_view *find(tsr_store *store, const char *name) {
    tsr_snapshot *snap = snapshot(store, NULL);
    tsr_view *view;
    OK(tsr_snapshot_find(snap, name, &view, &err));
    tsr_snapshot_close(snap);
    return kept_view(view);
}

static void free_on_gpu(void *data) {
    DRIVER(cuMemFree_v2((uintptr_t)data));
}

void *gpu_alloc(size_t size) {
    uint64_t address;
    void *data;
    DRIVER(cuMemAlloc_v2(&address, size ? size : 1));
    memcpy(&data, &address, sizeof data);
    return keep(data, free_on_gpu);
}

void *gpu_copy_of(const void *bytes, size_t size) {
    void *data = gpu_alloc(size);
    DRIVER(cuMemcpyHtoDAsync_v2((uintptr_t)data, bytes, size, NULL) || cuStreamSynchronize(NULL));
    return data;
}

void *gpu_read(const void *data, size_t size) {
    void *copy = kept(malloc(size + 1));
    DRIVER(cuMemcpyDtoHAsync_v2(copy, (uintptr_t)data, size, NULL));
    return copy;
}

static void destroy_stream(void *stream) {
    DRIVER(cuStreamDestroy_v2(stream));
}

void *gpu_stream(void) {
    void *stream;
    DRIVER(cuStreamCreate(&stream, TSR_CU_STREAM_NON_BLOCKING));
    return keep(stream, destroy_stream);
}

void gpu_fill_later(void *stream, void *data, int byte, size_t size) {
    DRIVER(cuMemcpyHtoDAsync_v2((uintptr_t)data, memset(kept(malloc(size)), byte, size), size, stream));
}

void *alloc_on(const tsr_device *device, size_t size) {
    return device == gpu ? gpu_alloc(size) : kept(malloc(size ? size : 1));
}

void *read_from(const tsr_device *device, const void *data, size_t size) {
    return device == gpu ? gpu_read(data, size) : memcpy(kept(malloc(size + 1)), data, size);
}

tsr_device_tensor place_for(tsr_view *view, void *data, size_t capacity) {
    return TSR_SIZED(tsr_device_tensor, .view = view, .data = data, .capacity = capacity);
}

float *random_floats(uint64_t seed, size_t count) {
    const int32_t *bits = kept(noise(seed, count * sizeof *bits));
    float *values = kept(malloc(count * sizeof *values));
    for (size_t i = 0; i < count; i++)
        values[i] = ldexpf((float)bits[i], -30 - (bits[i] & 3));
    return values;
}

void put_tensor(tsr_store *store, const char *name, tsr_tensor tensor) {
    tensor.struct_size = sizeof tensor;
    OK(tsr_payload_size(tensor.dtype, tensor.rank, tensor.shape, &tensor.size, &err));
    tsr_txn *txn = begin(store);
    OK(tsr_txn_put(txn, NULL, name, &tensor, &err));
    commit(txn);
}

void damage(const fixture *f, uint64_t offset) {
    file_census files = files_in(f->path, ".data");
    assert_int_equal(files.count, 1);
    flip_bit(files.largest, offset);
}
