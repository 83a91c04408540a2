/* Known answers for every kernel. They are compiled by the user's driver, for a GPU that they may never have met. */
#ifndef TSR_DEVICE_SELF_TEST_H
#define TSR_DEVICE_SELF_TEST_H

#include "device/backend/backend.h"

/* Returns TSR_ERR_DEVICE for a wrong answer. Not for the host. */
tsr_status tsr_device_self_test(tsr_device *device, tsr_error *err);

#endif
