#include "device/simulated_cuda.h"

#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "device/cuda/kernels.h"

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100, INVALID_DEVICE = 101 };
enum { INVALID_CONTEXT = 201, INVALID_PTX = 218, INVALID_HANDLE = 400, NOT_FOUND = 500, ALREADY_REGISTERED = 712 };
enum { DEVICES = 2, RUBBISH = 0xA5 };

/* ---- State, all under one lock ---- */

#define COUNTERS(X) \
    X(calls)        \
    X(failures)     \
    X(flips)        \
    X(launches)     \
    X(copies_up) X(copies_down) X(bytes_up) X(bytes_down) X(device_bytes) X(pinned_bytes) X(queued) X(objects)
#define AS_FIELD(name) uint64_t name;
static struct { COUNTERS(AS_FIELD) } counts;

typedef enum { DEVICE_MEMORY, PINNED, REGISTERED } region_kind;

typedef struct {
    region_kind kind;
    int device;
    uint8_t *start, *bytes; /* They differ in device memory. */
    size_t size;
} region;

typedef struct {
    const char *name;
    size_t parameter_size;
    void (*run)(const void *parameter, uint64_t thread);
} kernel;

/* All the work that a stream had been given at some moment. */
typedef struct {
    struct stream *stream;
    uint64_t position;
} milestone;

typedef struct work {
    enum { COPY, LAUNCH, WAIT } kind;
    uint8_t *to;
    const uint8_t *from;
    uint64_t size; /* Or threads. */
    uint64_t flipped;
    const kernel *kernel;
    milestone awaited;
    struct work *next;
    uint64_t kept[]; /* A pageable source, or a kernel's parameter. */
} work;

/* Never freed, since events may outlive it. */
typedef struct stream {
    int device;
    bool destroyed;
    uint64_t given, done;
    work *first, *last;
    struct stream *older;
} stream;

typedef struct {
    int device;
    milestone recorded;
} event;

typedef struct {
    int device;
    uint64_t references;
} context;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pid_t initialized_by;
static context contexts[DEVICES] = {{.device = 0}, {.device = 1}};
static stream default_streams[DEVICES] = {{.device = 0}, {.device = 1, .older = default_streams}};
static stream *newest_stream = &default_streams[DEVICES - 1];
static region *regions; /* In order of address. */
static size_t region_count, region_capacity;
static int running_device;

static uint64_t failing_call, flipped_byte = UINT64_MAX, memory_limit = UINT64_MAX;
static int failing_code;
static const kernel *broken_kernel;

static _Thread_local context *pushed[8];
static _Thread_local size_t depth;

static void require(bool condition, const char *misuse) {
    if (!condition) {
        fprintf(stderr, "simulated CUDA: %s\n", misuse);
        abort();
    }
}

static void *allocate(size_t size) {
    void *memory = calloc(1, size);
    require(memory, "the host is out of memory");
    return memory;
}

static int current_device(void) {
    return pushed[depth - 1]->device;
}

static bool is_dropped(const char *call) {
    const char *dropped = getenv("SIMULATED_CUDA_DROPS");
    return dropped && strcmp(dropped, call) == 0;
}

/* ---- Entering and leaving a call ---- */

static void lock(void) {
    pthread_mutex_lock(&mutex);
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void hold_lock_across_forks(void) {
    pthread_atfork(lock, unlock, unlock);
}

static int leave(int code) {
    unlock();
    return code;
}

static int count_call(void) {
    if (++counts.calls != failing_call)
        return 0;
    counts.failures++;
    return failing_code;
}

typedef enum { NO_CONTEXT, IN_CONTEXT } need;

static int check_state(need needed) {
    return initialized_by != getpid() ? NOT_INITIALIZED : needed == IN_CONTEXT && depth == 0 ? INVALID_CONTEXT : 0;
}

#define REFUSE(condition, code) \
    do {                        \
        if (condition)          \
            return leave(code); \
    } while (0)

/* A call that releases something starts with this, and ends with leave(count_call()). */
#define ENTER_TO_RELEASE(needed)            \
    do {                                    \
        lock();                             \
        int refusal_ = check_state(needed); \
        REFUSE(refusal_, refusal_);         \
    } while (0)

#define ENTER(needed)                 \
    do {                              \
        ENTER_TO_RELEASE(needed);     \
        int injected_ = count_call(); \
        REFUSE(injected_, injected_); \
    } while (0)

/* ---- Regions of memory ---- */

static size_t regions_up_to(uint64_t address) {
    size_t low = 0, high = region_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if ((uintptr_t)regions[middle].start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static region *region_of(uint64_t address, uint64_t size) {
    size_t count = regions_up_to(address);
    if (count == 0)
        return NULL;
    region *found = &regions[count - 1];
    uint64_t offset = address - (uintptr_t)found->start;
    return offset < found->size && size <= found->size - offset ? found : NULL;
}

static uint8_t *device_bytes(int device, uint64_t address, uint64_t size) {
    const region *found = region_of(address, size);
    if (!found || found->kind != DEVICE_MEMORY || found->device != device)
        return NULL;
    return found->bytes + (address - (uintptr_t)found->start);
}

static bool is_pinned(const void *data, size_t size) {
    const region *found = region_of((uintptr_t)data, size);
    return found && found->kind != DEVICE_MEMORY;
}

static uint64_t *total_of(region_kind kind) {
    return kind == DEVICE_MEMORY ? &counts.device_bytes : &counts.pinned_bytes;
}

static void add_region(region_kind kind, void *start, void *bytes, size_t size) {
    if (region_count == region_capacity) {
        region_capacity = 2 * region_capacity + 64;
        regions = realloc(regions, region_capacity * sizeof *regions);
        require(regions, "the host is out of memory");
    }
    size_t at = regions_up_to((uintptr_t)start);
    memmove(regions + at + 1, regions + at, (region_count++ - at) * sizeof *regions);
    regions[at] = (region){kind, current_device(), start, bytes, size};
    *total_of(kind) += size;
    counts.objects++;
}

/* Large allocations get rubbish only at their start, which keeps their untouched pages free. The rest is zeros: what a
 * freed one held could pass for the answer of a kernel that never ran. */
static void *allocate_rubbish(size_t size) {
    return memset(allocate(size), RUBBISH, tsr_min(size, 64 * TSR_KIB));
}

void *tsr_kernel_memory(uint64_t address, uint64_t count, uint64_t item_size, uint64_t alignment) {
    uint8_t *bytes = device_bytes(running_device, address, count * item_size);
    require(bytes, "a kernel strays from device memory");
    require(address % alignment == 0, "a kernel uses a misaligned address");
    return bytes;
}

/* ---- Held-back work ---- */

static void reach(milestone goal) {
    for (stream *queue = goal.stream; queue && queue->done < goal.position; queue->done++, counts.queued--) {
        work *next = queue->first;
        if (next->kind == WAIT) {
            reach(next->awaited);
        } else if (next->kind == COPY) {
            memcpy(next->to, next->from, next->size);
            if (next->flipped < next->size)
                next->to[next->flipped] ^= 0x10;
        } else if (next->kernel != broken_kernel) {
            running_device = queue->device;
            for (uint64_t thread = next->size; thread-- > 0;) /* No order is promised. */
                next->kernel->run(next->kept, thread);
        }
        queue->first = next->next;
        free(next);
    }
}

static milestone end_of(stream *queue) {
    return (milestone){queue, queue->given};
}

/* Appends work, with a copy of `kept`. */
static work *give(stream *queue, work description, const void *kept, size_t kept_size) {
    work *given = allocate(sizeof *given + kept_size);
    *given = description;
    if (kept)
        memcpy(given->kept, kept, kept_size);
    *(queue->first ? &queue->last->next : &queue->first) = given;
    queue->last = given;
    queue->given++;
    counts.queued++;
    return given;
}

/* NULL if the handle is not valid in the current context. Handles 0, 1 and 2 stand for default streams. */
static stream *stream_of(void *handle) {
    stream *queue = (uintptr_t)handle <= 2 ? &default_streams[current_device()] : handle;
    return queue->destroyed || queue->device != current_device() ? NULL : queue;
}

/* Like the real ones, these calls wait for the whole device. */
static int release_region(uint64_t address, region_kind kind) {
    ENTER_TO_RELEASE(IN_CONTEXT);
    region *found = region_of(address, 1);
    REFUSE(!found || found->kind != kind || (uintptr_t)found->start != address, INVALID_VALUE);
    for (stream *queue = newest_stream; queue; queue = queue->older)
        reach(end_of(queue));
    if (kind == DEVICE_MEMORY)
        munmap(found->start, found->size + 1);
    if (kind != REGISTERED)
        free(found->bytes);
    *total_of(kind) -= found->size;
    counts.objects--;
    memmove(found, found + 1, (size_t)(regions + --region_count - found) * sizeof *regions);
    return leave(count_call());
}

/* ---- Devices and contexts ---- */

int cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    lock();
    REFUSE(flags != 0, INVALID_VALUE);
    REFUSE(visible && !*visible, NO_DEVICE);
    initialized_by = initialized_by ? initialized_by : getpid();
    unlock();
    ENTER(NO_CONTEXT);
    return leave(0);
}

int cuGetErrorName(int code, const char **name) {
    static const char *const names[1000] = {
        [0] = "CUDA_SUCCESS",
        [INVALID_VALUE] = "CUDA_ERROR_INVALID_VALUE",
        [OUT_OF_MEMORY] = "CUDA_ERROR_OUT_OF_MEMORY",
        [NOT_INITIALIZED] = "CUDA_ERROR_NOT_INITIALIZED",
        [NO_DEVICE] = "CUDA_ERROR_NO_DEVICE",
        [INVALID_DEVICE] = "CUDA_ERROR_INVALID_DEVICE",
        [INVALID_CONTEXT] = "CUDA_ERROR_INVALID_CONTEXT",
        [INVALID_PTX] = "CUDA_ERROR_INVALID_PTX",
        [INVALID_HANDLE] = "CUDA_ERROR_INVALID_HANDLE",
        [NOT_FOUND] = "CUDA_ERROR_NOT_FOUND",
        [ALREADY_REGISTERED] = "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED",
        [999] = "CUDA_ERROR_UNKNOWN",
    };
    *name = code >= 0 && code < (int)TSR_COUNT_OF(names) ? names[code] : NULL;
    return *name ? 0 : INVALID_VALUE;
}

int cuDeviceGet(int *device, int ordinal) {
    ENTER(NO_CONTEXT);
    REFUSE(ordinal < 0 || ordinal >= DEVICES, INVALID_DEVICE);
    *device = ordinal;
    return leave(0);
}

int cuDevicePrimaryCtxRetain(void **out, int device) {
    ENTER(NO_CONTEXT);
    REFUSE(device < 0 || device >= DEVICES, INVALID_DEVICE);
    contexts[device].references++;
    counts.objects++;
    *out = &contexts[device];
    return leave(0);
}

int cuDevicePrimaryCtxRelease_v2(int device) {
    ENTER_TO_RELEASE(NO_CONTEXT);
    require(contexts[device].references > 0, "a context is released that was not retained");
    contexts[device].references--;
    counts.objects--;
    return leave(count_call());
}

int cuCtxPushCurrent_v2(void *handle) {
    ENTER(NO_CONTEXT);
    REFUSE(!handle || ((context *)handle)->references == 0, INVALID_CONTEXT);
    require(depth < TSR_COUNT_OF(pushed), "contexts are pushed and not popped");
    pushed[depth++] = handle;
    counts.objects++;
    return leave(0);
}

int cuCtxPopCurrent_v2(void **out) {
    ENTER_TO_RELEASE(IN_CONTEXT);
    depth--;
    if (out)
        *out = pushed[depth];
    counts.objects--;
    return leave(count_call());
}

/* ---- Memory ---- */

int cuMemAlloc_v2(uint64_t *out, size_t size) {
    ENTER(IN_CONTEXT);
    REFUSE(size == 0, INVALID_VALUE);
    REFUSE(size > (uint64_t)80 << 30 || counts.device_bytes + size > memory_limit, OUT_OF_MEMORY);
    void *start = mmap(NULL, size + 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(start != MAP_FAILED, "the host is out of addresses");
    add_region(DEVICE_MEMORY, start, allocate_rubbish(size), size);
    *out = (uintptr_t)start;
    return leave(0);
}

int cuMemFree_v2(uint64_t address) {
    return release_region(address, DEVICE_MEMORY);
}

int cuMemHostAlloc(void **out, size_t size, unsigned flags) {
    ENTER(IN_CONTEXT);
    REFUSE(size == 0 || flags > TSR_CU_HOST_PORTABLE, INVALID_VALUE);
    *out = allocate_rubbish(size);
    add_region(PINNED, *out, *out, size);
    return leave(0);
}

int cuMemFreeHost(void *data) {
    return release_region((uintptr_t)data, PINNED);
}

int cuMemHostRegister_v2(void *data, size_t size, unsigned flags) {
    ENTER(IN_CONTEXT);
    REFUSE(!data || size == 0 || flags > TSR_CU_HOST_PORTABLE, INVALID_VALUE);
    REFUSE(region_of((uintptr_t)data, 1), ALREADY_REGISTERED);
    add_region(REGISTERED, data, data, size);
    return leave(0);
}

int cuMemHostUnregister(void *data) {
    return release_region((uintptr_t)data, REGISTERED);
}

int cuPointerGetAttribute(void *out, int attribute, uint64_t address) {
    enum { MEMORY_TYPE = 2, HOST_TYPE = 1, DEVICE_TYPE = 2 };
    ENTER(NO_CONTEXT);
    const region *found = region_of(address, 1);
    REFUSE(!found || (attribute != MEMORY_TYPE && attribute != TSR_CU_POINTER_DEVICE), INVALID_VALUE);
    *(int *)out = attribute != MEMORY_TYPE ? found->device : found->kind == DEVICE_MEMORY ? DEVICE_TYPE : HOST_TYPE;
    return leave(0);
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void *from, size_t size, void *handle) {
    ENTER(IN_CONTEXT);
    stream *queue = stream_of(handle);
    REFUSE(!queue, INVALID_HANDLE);
    REFUSE(size == 0, 0);
    work copy = {COPY, device_bytes(queue->device, to, size), from, size, .flipped = flipped_byte};
    REFUSE(!copy.to, INVALID_VALUE);
    if (is_pinned(from, size)) {
        give(queue, copy, NULL, 0);
    } else {
        work *given = give(queue, copy, from, size);
        given->from = (const uint8_t *)given->kept;
    }
    if (flipped_byte < size) {
        flipped_byte = UINT64_MAX;
        counts.flips++;
    }
    counts.copies_up++;
    counts.bytes_up += size;
    return leave(0);
}

int cuMemcpyDtoHAsync_v2(void *to, uint64_t from, size_t size, void *handle) {
    ENTER(IN_CONTEXT);
    stream *queue = stream_of(handle);
    REFUSE(!queue, INVALID_HANDLE);
    REFUSE(size == 0, 0);
    work copy = {COPY, to, device_bytes(queue->device, from, size), size, .flipped = UINT64_MAX};
    REFUSE(!copy.from, INVALID_VALUE);
    give(queue, copy, NULL, 0);
    if (!is_pinned(to, size))
        reach(end_of(queue));
    counts.copies_down++;
    counts.bytes_down += size;
    return leave(0);
}

/* ---- Streams and events ---- */

int cuStreamCreate(void **out, unsigned flags) {
    ENTER(IN_CONTEXT);
    require(flags == TSR_CU_STREAM_NON_BLOCKING, "streams that follow the default one are not simulated");
    stream *queue = allocate(sizeof *queue);
    *queue = (stream){.device = current_device(), .older = newest_stream};
    *out = newest_stream = queue;
    counts.objects++;
    return leave(0);
}

int cuStreamSynchronize(void *handle) {
    ENTER(IN_CONTEXT);
    stream *queue = stream_of(handle);
    REFUSE(!queue, INVALID_HANDLE);
    reach(end_of(queue));
    return leave(0);
}

int cuStreamWaitEvent(void *handle, void *awaited, unsigned flags) {
    ENTER(IN_CONTEXT);
    stream *queue = stream_of(handle);
    REFUSE(!queue || !awaited, INVALID_HANDLE);
    REFUSE(flags != 0, INVALID_VALUE);
    if (!is_dropped(__func__))
        give(queue, (work){WAIT, .awaited = ((event *)awaited)->recorded}, NULL, 0);
    return leave(0);
}

int cuStreamDestroy_v2(void *handle) {
    ENTER_TO_RELEASE(IN_CONTEXT);
    REFUSE((uintptr_t)handle <= 2 || !stream_of(handle), INVALID_HANDLE);
    ((stream *)handle)->destroyed = true; /* Its work is still to be done. */
    counts.objects--;
    return leave(count_call());
}

int cuEventCreate(void **out, unsigned flags) {
    ENTER(IN_CONTEXT);
    REFUSE(flags & ~(unsigned)TSR_CU_EVENT_NO_TIMING, INVALID_VALUE);
    event *made = allocate(sizeof *made);
    made->device = current_device();
    *out = made;
    counts.objects++;
    return leave(0);
}

int cuEventRecord(void *handle, void *stream_handle) {
    ENTER(IN_CONTEXT);
    event *marker = handle;
    stream *queue = stream_of(stream_handle);
    REFUSE(!marker || !queue || marker->device != queue->device, INVALID_HANDLE);
    marker->recorded = end_of(queue);
    return leave(0);
}

int cuEventSynchronize(void *handle) {
    ENTER(IN_CONTEXT);
    REFUSE(!handle, INVALID_HANDLE);
    if (!is_dropped(__func__))
        reach(((event *)handle)->recorded);
    return leave(0);
}

int cuEventDestroy_v2(void *handle) {
    ENTER_TO_RELEASE(IN_CONTEXT);
    REFUSE(!handle, INVALID_HANDLE);
    free(handle);
    counts.objects--;
    return leave(count_call());
}

/* ---- Kernels ---- */

#define AS_RUNNER(name, type)                                        \
    static void run_##name(const void *parameter, uint64_t thread) { \
        tsr_kernel_##name(*(const type *)parameter, thread);         \
    }
TSR_GPU_KERNELS(AS_RUNNER)

#define AS_ROW(name, type) {#name, sizeof(type), run_##name},
static const kernel kernels[] = {TSR_GPU_KERNELS(AS_ROW)};

static const kernel *kernel_named(const char *name) {
    for (size_t i = 0; name && i < TSR_COUNT_OF(kernels); i++)
        if (strcmp(kernels[i].name, name) == 0)
            return &kernels[i];
    return NULL;
}

/* A module is a copy of its text. */
int cuModuleLoadData(void **out, const void *image) {
    ENTER(IN_CONTEXT);
    REFUSE(!strstr(image, "\n.version ") || !strstr(image, "\n.target sm_"), INVALID_PTX);
    *out = memcpy(allocate(strlen(image) + 1), image, strlen(image));
    counts.objects++;
    return leave(0);
}

int cuModuleUnload(void *module) {
    ENTER_TO_RELEASE(IN_CONTEXT);
    REFUSE(!module, INVALID_HANDLE);
    free(module);
    counts.objects--;
    return leave(count_call());
}

/* The PTX must have the kernel too, with a parameter of the size that this compiler gives it. */
int cuModuleGetFunction(void **out, void *module, const char *name) {
    ENTER(IN_CONTEXT);
    const kernel *found = kernel_named(name);
    REFUSE(!found, NOT_FOUND);
    char entry[200];
    snprintf(entry, sizeof entry, ".entry %s(\n\t.param .align 8 .b8 %s_param_0[%zu]\n)", name, name,
             found->parameter_size);
    REFUSE(!strstr(module, entry), NOT_FOUND);
    *out = (void *)found;
    return leave(0);
}

int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *handle, void **parameters,
                   void **extra) {
    ENTER(IN_CONTEXT);
    const kernel *launched = function;
    stream *queue = stream_of(handle);
    REFUSE(!launched || !queue, INVALID_HANDLE);
    REFUSE(grid_x == 0 || grid_x > INT32_MAX || block_x == 0 || block_x > 1024, INVALID_VALUE);
    require(grid_y == 1 && grid_z == 1 && block_y == 1 && block_z == 1 && shared_bytes == 0 && !extra,
            "only plain launches along x are simulated");
    give(queue, (work){LAUNCH, .size = (uint64_t)grid_x * block_x, .kernel = launched}, parameters[0],
         launched->parameter_size);
    counts.launches++;
    return leave(0);
}

/* ---- Controls ---- */

void sim_cuda_fail_call(uint64_t nth, int code) {
    lock();
    failing_call = nth ? counts.calls + nth : 0;
    failing_code = code;
    unlock();
}

void sim_cuda_flip_bit(uint64_t offset) {
    lock();
    flipped_byte = offset;
    unlock();
}

void sim_cuda_limit_memory(uint64_t bytes) {
    lock();
    memory_limit = bytes == UINT64_MAX ? bytes : counts.device_bytes + bytes;
    unlock();
}

void sim_cuda_break_kernel(const char *name) {
    lock();
    broken_kernel = kernel_named(name);
    require(broken_kernel || !name, "there is no such kernel");
    unlock();
}

uint64_t sim_cuda_count(const char *name) {
#define AS_ENTRY(field) {#field, &counts.field},
    static const struct {
        const char *name;
        const uint64_t *value;
    } entries[] = {COUNTERS(AS_ENTRY)};
    size_t i = 0;
    while (strcmp(entries[i].name, name) != 0)
        require(++i < TSR_COUNT_OF(entries), "there is no such count");
    lock();
    uint64_t value = *entries[i].value;
    unlock();
    return value;
}
