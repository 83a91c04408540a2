#include "device/cuda/int8.h"

#include "base/bytes.h"
#include "device/cuda/lane.h"
#include "quant/floats.h"

/* About as many as the largest GPUs run at once. Their peaks fill a slot. */
#define MAX_THREADS (TSR_SLOT_SIZE / sizeof(uint64_t))
enum { VALUES_PER_THREAD = 16 };

static uint64_t threads_for(uint64_t count) {
    return tsr_min(tsr_align_up(tsr_ceil_div(count, VALUES_PER_THREAD), TSR_THREAD_GROUP), MAX_THREADS);
}

static tsr_status launch_after_sends(tsr_gpu_lane *self, void *kernel, uint64_t threads, void *parameter,
                                     tsr_error *err) {
    TSR_TRY(tsr_gpu_lane_flush(self, err));
    return tsr_gpu_launch(self->gpu, kernel, threads, parameter, self->stream, err);
}

static tsr_status keep_largest(void *context, const void *peaks, size_t size, tsr_error *err) {
    (void)err;
    uint64_t *largest = context;
    for (size_t at = 0; at < size; at += sizeof *largest)
        *largest = tsr_max(*largest, tsr_load_word((const uint8_t *)peaks + at));
    return TSR_OK;
}

tsr_status tsr_gpu_find_peak(tsr_lane *lane, tsr_dtype from, const void *values, size_t count, double *out,
                             tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    void *kernel = from == TSR_DTYPE_F64 ? self->gpu->kernels.peaks_f64 : self->gpu->kernels.peaks_f32;
    tsr_peak_launch launch = {threads_for(count), (uintptr_t)values, count, (uintptr_t)lane->scratch->codes};
    uint64_t bits = 0;
    TSR_TRY(launch_after_sends(self, kernel, launch.threads, &launch, err));
    TSR_TRY(tsr_gpu_settle(lane, err));
    TSR_TRY(
        tsr_gpu_stream(lane, lane->scratch->codes, launch.threads * sizeof bits, (tsr_sink){keep_largest, &bits}, err));
    *out = from == TSR_DTYPE_F64 ? *(tsr_f64 *)&bits : tsr_f32_of_bits((uint32_t)bits);
    return TSR_OK;
}

tsr_status tsr_gpu_quantize(tsr_lane *lane, tsr_dtype from, const void *values, size_t count, double scale,
                            int8_t *codes, tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    void *kernel = from == TSR_DTYPE_F64 ? self->gpu->kernels.quantize_f64 : self->gpu->kernels.quantize_f32;
    tsr_quantize_launch launch = {threads_for(count), (uintptr_t)values, count, (uintptr_t)codes, scale};
    return launch_after_sends(self, kernel, launch.threads, &launch, err);
}

static void *dequantizing_kernel(const tsr_gpu *gpu, tsr_dtype to) {
    if (to == TSR_DTYPE_F64 || to == TSR_DTYPE_F32)
        return to == TSR_DTYPE_F64 ? gpu->kernels.dequantize_f64 : gpu->kernels.dequantize_f32;
    return to == TSR_DTYPE_F16 ? gpu->kernels.dequantize_f16 : gpu->kernels.dequantize_bf16;
}

tsr_status tsr_gpu_expand(tsr_lane *lane, const tsr_expansion *expansion, tsr_error *err) {
    tsr_gpu_lane *self = (tsr_gpu_lane *)lane;
    tsr_expansion_launch launch = {.threads = threads_for(expansion->count),
                                   .codes = (uintptr_t)expansion->codes,
                                   .count = expansion->count,
                                   .values = (uintptr_t)expansion->values,
                                   .scales = (uintptr_t)expansion->scales,
                                   .scale_count = expansion->scale_count,
                                   .run = expansion->run,
                                   .skip = expansion->skip};
    return launch_after_sends(self, dequantizing_kernel(self->gpu, expansion->to), launch.threads, &launch, err);
}
