/* Ordinary memory as a device. */
#ifndef TSR_DEVICE_BACKEND_HOST_H
#define TSR_DEVICE_BACKEND_HOST_H

#include "device/backend/backend.h"

/* Its devices are a bare tsr_device. */
extern const tsr_backend tsr_host_backend;

tsr_status tsr_host_open(int ordinal, tsr_device **out, tsr_error *err);

#endif
