/* A libcuda.so.1 with two GPUs that are not there, which is as strict as a real one may be.
 *
 *   - Work on a stream is held back until something waits for it, so a missing wait gives stale bytes, and a pinned
 *     buffer that is reused early gives the wrong ones.
 *   - Touching a device address from the host crashes. New device and pinned memory holds rubbish.
 *   - A kernel is lib/device/cuda/kernels.c, called for each thread. One that strays from an allocation ends the test.
 *   - Misuse returns the codes that an H100 with driver 580 was seen to return.
 *
 * SIMULATED_CUDA_DROPS=cuStreamWaitEvent, or cuEventSynchronize, in the environment makes that call do nothing, as if
 * it had been removed from the library. An empty CUDA_VISIBLE_DEVICES hides the GPUs. */
#ifndef TSR_TEST_SIMULATED_CUDA_H
#define TSR_TEST_SIMULATED_CUDA_H

#include "device/cuda/driver.h"

#define AS_PROTOTYPE(name, ...) TSR_API int name(__VA_ARGS__);
TSR_CUDA_CALLS(AS_PROTOTYPE)

/* Makes call number `nth` from now, counting from 1, return `code`. One that releases something still does that.
 * With 0 no call fails. */
TSR_API void sim_cuda_fail_call(uint64_t nth, int code);

/* Flips a bit of byte `offset` in the next copy to a device that is long enough to have one. */
TSR_API void sim_cuda_flip_bit(uint64_t offset);

/* Lets only that many more bytes of device memory be allocated. UINT64_MAX lifts the limit. */
TSR_API void sim_cuda_limit_memory(uint64_t bytes);

/* Makes the kernel of that name do nothing. With NULL all work again. */
TSR_API void sim_cuda_break_kernel(const char *name);

/* Totals so far: "calls", "failures" and "flips" that were made to happen, "launches", "copies_up", "copies_down",
 * "bytes_up" and "bytes_down". Present amounts: "device_bytes", "pinned_bytes", "queued" work, and "objects", which are
 * allocations, registrations, streams, events, modules, and references to contexts, pushes included. */
TSR_API uint64_t sim_cuda_count(const char *name);

#endif
