/* What a kind of device must provide. Everything in lib/device is written once, against this. */
#ifndef TSR_DEVICE_BACKEND_BACKEND_H
#define TSR_DEVICE_BACKEND_BACKEND_H

#include <stdatomic.h>

#include "base/base.h"
#include "tsrdb_device.h"

#define TSR_SLOT_SIZE (2 * TSR_MIB) /* The most that is sent or fetched at once. */
#define TSR_SCRATCH_SCALES ((size_t)1 << 16)

/* The first member of each kind of device. */
struct tsr_device {
    const struct tsr_backend *backend;
    atomic_size_t references, open_lanes;
    tsr_accelerator accelerator;
};

/* Device memory in which int8 waits to be expanded. */
typedef struct {
    int8_t codes[TSR_SLOT_SIZE];
    double scales[TSR_SCRATCH_SCALES];
} tsr_scratch;

/* The checksum that a block of device memory should have. */
typedef struct {
    const void *data;
    uint64_t size, checksum;
    size_t tensor;
} tsr_expectation;

/* Hears of a block with another checksum. Any status but TSR_OK fails the call that was checking. */
typedef struct {
    tsr_status (*report)(void *context, const tsr_expectation *expected, uint64_t found, tsr_error *err);
    void *context;
} tsr_mismatch_handler;

/* One thread's queue of work for a device, and the first member of each kind. Work takes effect in the order given, but
 * may be put off until `settle`. */
typedef struct {
    tsr_device *device;
    tsr_scratch *scratch; /* NULL on the host. */
    tsr_mismatch_handler mismatch;
} tsr_lane;

/* Value i is code i times scales[(skip + i) / run % scale_count]. All three arrays are on the device. */
typedef struct {
    const int8_t *codes;
    uint64_t count;
    const double *scales;
    uint64_t scale_count, run, skip;
    tsr_dtype to;
    void *values;
} tsr_expansion;

typedef struct tsr_backend {
    bool is_host; /* Then the last group of functions is absent, and the CPU's own code is used in its place. */
    size_t max_lanes;
    void (*destroy)(tsr_device *device);

    /* A thread calls all that follows between these two, which nest. */
    tsr_status (*enter)(tsr_device *device, tsr_error *err);
    void (*leave)(tsr_device *device);

    tsr_status (*alloc)(tsr_device *device, size_t size, void **out, tsr_error *err);
    void (*free)(tsr_device *device, void *data);
    /* Returns TSR_ERR_ARGUMENT for memory that is not the device's. */
    tsr_status (*check_range)(tsr_device *device, const void *data, size_t size, tsr_error *err);

    /* The lane's work will follow what is queued on `stream` now. Closing waits for whatever was started. */
    tsr_status (*open_lane)(tsr_device *device, void *stream, tsr_lane **out, tsr_error *err);
    void (*close_lane)(tsr_lane *lane);
    tsr_status (*settle)(tsr_lane *lane, tsr_error *err);

    /* Reads `from` before it returns, and holds no lock meanwhile, so that a fault there may cut it short. */
    tsr_status (*send)(tsr_lane *lane, void *to, const void *from, size_t size, tsr_error *err);
    tsr_status (*expect)(tsr_lane *lane, const tsr_expectation *expected, tsr_error *err);
    /* Comes first, or after `settle` or another fetch. A destination that is `pinned` may have any size. */
    tsr_status (*fetch)(tsr_lane *lane, void *to, const void *from, size_t size, bool pinned, tsr_error *err);

    tsr_status (*pin)(tsr_device *device, void *data, size_t size, tsr_error *err);
    void (*unpin)(tsr_device *device, void *data);
    /* Hands device memory to `sink`, in pieces that split no value. Comes first, or after `settle`. */
    tsr_status (*stream)(tsr_lane *lane, const void *data, size_t size, tsr_sink sink, tsr_error *err);
    /* The largest magnitude among f32 or f64 values, which is not finite if any of them is not. Settles the lane. */
    tsr_status (*find_peak)(tsr_lane *lane, tsr_dtype from, const void *values, size_t count, double *out,
                            tsr_error *err);
    tsr_status (*quantize)(tsr_lane *lane, tsr_dtype from, const void *values, size_t count, double scale,
                           int8_t *codes, tsr_error *err);
    tsr_status (*expand)(tsr_lane *lane, const tsr_expansion *expansion, tsr_error *err);
} tsr_backend;

#endif
