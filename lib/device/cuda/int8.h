/* Launches the kernels that quantize and dequantize. The functions are described with tsr_backend. */
#ifndef TSR_DEVICE_CUDA_INT8_H
#define TSR_DEVICE_CUDA_INT8_H

#include "device/backend/backend.h"

tsr_status tsr_gpu_find_peak(tsr_lane *lane, tsr_dtype from, const void *values, size_t count, double *out,
                             tsr_error *err);
tsr_status tsr_gpu_quantize(tsr_lane *lane, tsr_dtype from, const void *values, size_t count, double scale,
                            int8_t *codes, tsr_error *err);
tsr_status tsr_gpu_expand(tsr_lane *lane, const tsr_expansion *expansion, tsr_error *err);

#endif
