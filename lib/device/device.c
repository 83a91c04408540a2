#include "device/device.h"

tsr_device *tsr_device_retain(tsr_device *device) {
    atomic_fetch_add(&device->references, 1);
    return device;
}

void tsr_device_close(tsr_device *device) {
    if (device && atomic_fetch_sub(&device->references, 1) == 1)
        device->backend->destroy(device);
}

tsr_status tsr_device_alloc(tsr_device *device, size_t size, void **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    TSR_NEED(device, err);
    if (size == 0)
        return TSR_OK;
    TSR_TRY(device->backend->enter(device, err));
    tsr_status status = device->backend->alloc(device, size, out, err);
    device->backend->leave(device);
    return status;
}

void tsr_device_free(tsr_device *device, void *data) {
    if (device && data && device->backend->enter(device, NULL) == TSR_OK) {
        device->backend->free(device, data);
        device->backend->leave(device);
    }
}

tsr_status tsr_lane_begin(tsr_device *device, void *stream, tsr_lane **out, tsr_error *err) {
    TSR_TRY(device->backend->enter(device, err));
    tsr_status status = device->backend->open_lane(device, stream, out, err);
    if (status == TSR_OK)
        device->open_lanes++;
    else
        device->backend->leave(device);
    return status;
}

tsr_status tsr_lane_end(tsr_lane *lane, tsr_status status, tsr_error *err) {
    tsr_device *device = lane->device;
    if (status == TSR_OK)
        status = device->backend->settle(lane, err);
    device->backend->close_lane(lane);
    device->open_lanes--;
    device->backend->leave(device);
    return status;
}

tsr_status tsr_device_check_range(tsr_device *device, const char *what, const void *data, size_t size, size_t alignment,
                                  tsr_error *err) {
    if (size == 0)
        return TSR_OK;
    if (!data)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s is NULL", what);
    if ((uintptr_t)data % alignment != 0)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "%s is at %p, expected a multiple of %zu", what, data, alignment);
    return device->backend->check_range(device, data, size, err);
}

tsr_status tsr_device_stream(tsr_device *device, const void *data, size_t size, void *stream, tsr_sink sink,
                             tsr_error *err) {
    tsr_lane *lane;
    TSR_TRY(tsr_lane_begin(device, stream, &lane, err));
    tsr_status status = tsr_device_check_range(device, "the data", data, size, 1, err);
    if (status == TSR_OK)
        status = device->backend->stream(lane, data, size, sink, err);
    return tsr_lane_end(lane, status, err);
}
