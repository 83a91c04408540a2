/* An NVIDIA GPU as a device. */
#ifndef TSR_DEVICE_CUDA_CUDA_H
#define TSR_DEVICE_CUDA_CUDA_H

#include "device/backend/backend.h"

tsr_status tsr_cuda_open(int ordinal, tsr_device **out, tsr_error *err);

#endif
