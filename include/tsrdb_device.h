/* Tensors in the memory of a GPU. The rules at the top of tsrdb.h hold here too.
 *
 *   Drivers    Nothing is linked to CUDA. The driver, libcuda.so.1, is looked for when a GPU is opened.
 *   Addresses  A device address is a pointer that the host may not follow. It belongs to the GPU's primary context,
 *              as those of torch and the CUDA runtime do. Tensors at such addresses are packed row-major.
 *   Order      A call starts after the work queued on `options->stream`, and has finished when it returns. Nothing is
 *              left in flight after a failure either, but an output's contents are then unspecified.
 *   Threads    A device serves any number of threads. CUDA does not survive fork(): the child can only close a GPU.
 *              A call leaves the thread's current context as it was, but its callbacks run in the GPU's.
 *   Errors     Any call may fail with TSR_ERR_DEVICE, naming the driver's call and code, or with TSR_ERR_MEMORY for a
 *              full device. The handle stays usable.
 */
#ifndef TSRDB_DEVICE_H
#define TSRDB_DEVICE_H

#include "tsrdb.h"
#include "tsrdb_quant.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Devices ------------------------------------------------------------------------------------------------- */

typedef struct tsr_device tsr_device;

typedef enum tsr_device_kind {
    TSR_DEVICE_HOST = 0, /* Ordinary memory, so that one program serves machines with and without a GPU. */
    TSR_DEVICE_CUDA = 1
} tsr_device_kind;

/** Opens a device; `ordinal` numbers the GPUs as CUDA does, and is 0 for the host. Keep the handle: opening a GPU loads
 *  the kernels and proves them with known answers, and the handle keeps its pinned slots from call to call.
 *  Returns TSR_ERR_DEVICE if there is no driver or no such GPU, or an answer is wrong. */
TSR_API tsr_status tsr_device_open(tsr_device_kind kind, int ordinal, tsr_device **out, tsr_error *err);

/** Releases the handle, on which no call may be running. */
TSR_API void tsr_device_close(tsr_device *device);

/** Allocates device memory, for a program that has no allocator of its own. A size of 0 gives NULL. */
TSR_API tsr_status tsr_device_alloc(tsr_device *device, size_t size, void **out, tsr_error *err);

/** Frees what tsr_device_alloc gave, before the device is closed. */
TSR_API void tsr_device_free(tsr_device *device, void *data);

typedef struct tsr_device_options {
    size_t struct_size;
    void *stream;          /* The CUstream whose queued work comes first. NULL is the default stream. */
    tsr_progress progress; /* For loading, comparing and downloading. A put reports to its transaction's. */
    bool verify_first;     /* For loading: also verify everything on the host, before anything is written. */
    bool verify_only;      /* For loading: do that and no more. The tensors' places are ignored. */
} tsr_device_options;

/* ---- Loading and comparing ----------------------------------------------------------------------------------- */

/** A slice of any view, and its place on a device. A view from tsr_snapshot_find or an iterator is the fastest, since
 *  the host has not yet spent time on verifying it. The entries of one array have the same struct_size. */
typedef struct tsr_device_tensor {
    size_t struct_size;
    tsr_view *view;
    const tsr_range *ranges; /* With none, all of the view. */
    size_t range_count;
    void *data; /* A device address. May be NULL if there are no values. */
    size_t capacity;
    bool convert; /* The device has what tsr_view_convert gives for `to`, and not what tsr_view_copy does. */
    tsr_dtype to;
} tsr_device_tensor;

/** Copies tensors to a device, on several threads and in bounded host memory. Their places must not overlap.
 *
 *  What arrives on a GPU is hashed there, unless its snapshot skips verification. Whole blocks are held against the
 *  stored checksums, which marks nothing on the host as verified; other slices are verified on the host first.
 *  Symmetric int8 with one scale of its own, or one for each index of an axis, is converted on the GPU, and all else on
 *  the host. While this runs it catches SIGBUS, which the caller's thread must not block, so that a file that is cut
 *  short or unreadable is an error.
 *
 *  Fails as tsr_view_copy or tsr_view_convert does, and before writing anything if the fault is in the arguments.
 *  Returns TSR_ERR_CORRUPT, naming the tensor, for bytes damaged on disk, in host memory or on their way. */
TSR_API tsr_status tsr_device_load(tsr_device *device, const tsr_device_tensor *tensors, size_t count,
                                   const tsr_device_options *options, tsr_error *err);

/** Sets differs[i] to whether the memory of tensors[i] is other than tsr_device_load would leave it. That memory is
 *  only read, and is hashed where it lies. A whole stored tensor is compared by its checksums, and none of its payload
 *  is read. Fails as tsr_device_load does. */
TSR_API tsr_status tsr_device_compare(tsr_device *device, const tsr_device_tensor *tensors, size_t count,
                                      const tsr_device_options *options, bool *differs, tsr_error *err);

/* ---- Saving -------------------------------------------------------------------------------------------------- */

/** Like tsr_txn_put, for a tensor whose `data` is a device address; its scales and zero points are on the host. It is
 *  streamed in bounded host memory. Returns TSR_ERR_NEEDS_COPY for a strided tensor on a GPU. */
TSR_API tsr_status tsr_txn_put_device(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *tensor,
                                      tsr_device *device, const tsr_device_options *options, tsr_error *err);

/** Host memory that holds a copy of tensors while they are saved, and can be used again. For one thread at a time. */
typedef struct tsr_staging tsr_staging;

/** Makes `size` bytes of staging memory, page-aligned. That is quick: pages are taken when they are first written. */
TSR_API tsr_status tsr_staging_open(size_t size, tsr_staging **out, tsr_error *err);

/** The memory, which the caller may read and write until it closes the staging. */
TSR_API void *tsr_staging_data(const tsr_staging *staging);

/** Pins the memory, so that later downloads from `device` go straight into it. That takes time, so do it after the
 *  first download, while nothing waits. Does nothing if it is pinned already. After a failure it works as before. */
TSR_API tsr_status tsr_staging_pin(tsr_staging *staging, tsr_device *device, tsr_error *err);

/** Releases the memory. Its device may have been closed. */
TSR_API void tsr_staging_close(tsr_staging *staging);

typedef struct tsr_device_range {
    const void *data; /* A device address. */
    size_t size;
    void *copy; /* Any host memory. */
} tsr_device_range;

/** Copies ranges of device memory to the host, through the pinned slots on several threads. Copies that lie in
 *  `staging`, if that is pinned and not NULL, need no slots and no work of the CPU. */
TSR_API tsr_status tsr_device_download(tsr_device *device, const tsr_device_range *ranges, size_t count,
                                       const tsr_staging *staging, const tsr_device_options *options, tsr_error *err);

/* ---- Quantization -------------------------------------------------------------------------------------------- */

/* Results and errors are those of tsrdb_quant.h, bit for bit. On a GPU, floats must be aligned to their size. */

/** tsr_quantize with the symmetric scheme, from and to device memory. `from` is f32 or f64. */
TSR_API tsr_status tsr_device_quantize(tsr_device *device, tsr_dtype from, const void *values, size_t count,
                                       int8_t *out, size_t capacity, tsr_scaling *scaling,
                                       const tsr_device_options *options, tsr_error *err);

/** tsr_dequantize, from and to device memory. Returns TSR_ERR_UNSUPPORTED for a zero point other than 0. */
TSR_API tsr_status tsr_device_dequantize(tsr_device *device, const int8_t *values, size_t count,
                                         const tsr_scaling *scaling, tsr_dtype to, void *out, size_t capacity,
                                         const tsr_device_options *options, tsr_error *err);

/** A back end for tsr_set_accelerator, borrowed from `device`. It takes packed, symmetric int8 work with one scale to
 *  the GPU and back. All else, and whatever the GPU fails at, it leaves to the CPU. */
TSR_API const tsr_accelerator *tsr_device_accelerator(tsr_device *device);

#ifdef __cplusplus
}
#endif

#endif
