/* A GPU as a back end for tsr_set_accelerator. */
#ifndef TSR_DEVICE_ACCELERATOR_H
#define TSR_DEVICE_ACCELERATOR_H

#include "device/backend/backend.h"

/* What tsr_device_accelerator will give. The host's has no hooks. */
tsr_accelerator tsr_accelerator_for(tsr_device *device);

#endif
