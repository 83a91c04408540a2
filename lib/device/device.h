/* What the calls on any device share. */
#ifndef TSR_DEVICE_DEVICE_H
#define TSR_DEVICE_DEVICE_H

#include "device/backend/backend.h"

/* Adds a reference, which tsr_device_close drops. */
tsr_device *tsr_device_retain(tsr_device *device);

/* Enters the device and opens a lane, whose work follows what is queued on `stream`. */
tsr_status tsr_lane_begin(tsr_device *device, void *stream, tsr_lane **out, tsr_error *err);

/* Settles the lane if `status` is TSR_OK, closes it and leaves the device. Returns the outcome. */
tsr_status tsr_lane_end(tsr_lane *lane, tsr_status status, tsr_error *err);

/* Refuses an address that is NULL, misaligned or not the device's, unless `size` is 0. `what` names it. The caller has
 * entered the device. */
tsr_status tsr_device_check_range(tsr_device *device, const char *what, const void *data, size_t size, size_t alignment,
                                  tsr_error *err);

/* Hands the memory of a GPU to `sink` in pieces, and fetches each while the sink has the one before. */
tsr_status tsr_device_stream(tsr_device *device, const void *data, size_t size, void *stream, tsr_sink sink,
                             tsr_error *err);

#endif
