/* Opening a device of any kind. */
#include "device/accelerator.h"
#include "device/backend/host.h"
#include "device/cuda/cuda.h"
#include "device/self_test.h"

static tsr_status open_gpu(int ordinal, tsr_device **out, tsr_error *err) {
    tsr_device *device = NULL;
    tsr_status status = tsr_cuda_open(ordinal, &device, err);
    if (status == TSR_OK && (status = tsr_device_self_test(device, err)) != TSR_OK)
        device->backend->destroy(device);
    if (status != TSR_OK)
        return err ? TSR_FAIL(err, status, "cannot open GPU %d: %s", ordinal, err->message) : status;
    *out = device;
    return TSR_OK;
}

tsr_status tsr_device_open(tsr_device_kind kind, int ordinal, tsr_device **out, tsr_error *err) {
    TSR_NEED_OUT(out, err);
    if (kind != TSR_DEVICE_HOST && kind != TSR_DEVICE_CUDA)
        return TSR_FAIL(err, TSR_ERR_ARGUMENT, "there is no kind of device with the number %d", (int)kind);
    TSR_TRY(kind == TSR_DEVICE_HOST ? tsr_host_open(ordinal, out, err) : open_gpu(ordinal, out, err));
    (*out)->references = 1;
    (*out)->accelerator = tsr_accelerator_for(*out);
    return TSR_OK;
}
