/* Loading tensors into device memory, and comparing them with it. A comparison is a load that sends nothing. */
#ifndef TSR_DEVICE_TRANSFER_H
#define TSR_DEVICE_TRANSFER_H

#include "device/route.h"

/* tsr_device_load if `differs` is NULL, and otherwise tsr_device_compare. */
tsr_status tsr_device_transfer(tsr_device *device, const tsr_device_tensor *tensors, size_t count,
                               const tsr_device_options *options, tsr_payload_finder find, bool *differs,
                               tsr_error *err);

#endif
