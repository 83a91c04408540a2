/* What the kernels take, for the code that launches them and for kernels.c. Addresses are the device's. Every field is
 * eight bytes wide, so that both compilers lay the structs out alike. */
#ifndef TSR_DEVICE_CUDA_KERNELS_H
#define TSR_DEVICE_CUDA_KERNELS_H

#include <stdint.h>

/* The name of each kernel, and the type of its one parameter. */
#define TSR_GPU_KERNELS(X)                  \
    X(hash_blocks, tsr_hash_launch)         \
    X(move_runs, tsr_move_launch)           \
    X(peaks_f32, tsr_peak_launch)           \
    X(peaks_f64, tsr_peak_launch)           \
    X(quantize_f32, tsr_quantize_launch)    \
    X(quantize_f64, tsr_quantize_launch)    \
    X(dequantize_f64, tsr_expansion_launch) \
    X(dequantize_f32, tsr_expansion_launch) \
    X(dequantize_f16, tsr_expansion_launch) \
    X(dequantize_bf16, tsr_expansion_launch)

enum {
    TSR_HASH_THREADS = 4,  /* For each block. */
    TSR_MOVE_THREADS = 32, /* For each run. */
    TSR_SECRET_SIZE = 192,
    TSR_SHORT_BLOCK = 240 /* Up to this size XXH3 has other rules, which the kernel does not know. */
};

typedef struct {
    uint64_t data, size;
} tsr_gpu_block;

/* Each thread gives one term. XXH3-64 is the avalanche of their sum with a multiple of the size. */
typedef struct {
    uint64_t blocks, count, secret, terms;
} tsr_hash_launch;

typedef struct {
    uint64_t from, to, size;
} tsr_gpu_move;

typedef struct {
    uint64_t moves, count;
} tsr_move_launch;

/* In the rest, thread t takes the values t, t + threads, t + 2 * threads and so on. */

/* Each thread gives the bits of its largest magnitude as a uint64_t. NaNs and infinities outrank all others. */
typedef struct {
    uint64_t threads, values, count, peaks;
} tsr_peak_launch;

typedef struct {
    uint64_t threads, values, count, codes;
    double scale;
} tsr_quantize_launch;

/* Value i is code i times the double at scales[(skip + i) / run % scale_count]. */
typedef struct {
    uint64_t threads, codes, count, values, scales, scale_count, run, skip;
} tsr_expansion_launch;

#ifndef __CUDA__
/* On a CPU a kernel is called once for each thread, by a program that defines tsr_kernel_memory. That gives host memory
 * for `count` items at a device address, and does not return if they are not there or are misaligned. */
#define TSR_AS_PROTOTYPE(name, type) void tsr_kernel_##name(type launch, uint64_t thread);
TSR_GPU_KERNELS(TSR_AS_PROTOTYPE)
void *tsr_kernel_memory(uint64_t address, uint64_t count, uint64_t item_size, uint64_t alignment);
#endif

#endif
