/* Putting a tensor from device memory, as a put in pieces. */
#include "device/device.h"
#include "tensor/tensor.h"

static tsr_status write_piece(void *txn, const void *data, size_t size, tsr_error *err) {
    return tsr_txn_put_write(txn, data, size, err);
}

tsr_status tsr_txn_put_device(tsr_txn *txn, const char *collection, const char *name, const tsr_tensor *tensor,
                              tsr_device *device, const tsr_device_options *options, tsr_error *err) {
    TSR_NEED(txn && name && tensor && device, err);
    tsr_device_options ours;
    tsr_checked_tensor checked;
    TSR_TRY(TSR_READ_SIZED(tsr_device_options, &ours, options, err));
    TSR_TRY(tsr_tensor_check(tensor, name, false, &checked, err));
    if (device->backend->is_host || checked.tensor.size == 0)
        return tsr_txn_put(txn, collection, name, tensor, err);
    if (checked.tensor.strides)
        return TSR_FAIL(err, TSR_ERR_NEEDS_COPY, "tensor '%s' is strided, so it must be packed on the GPU first", name);

    TSR_TRY(tsr_txn_put_begin(txn, collection, name, tensor, err));
    tsr_status status = tsr_device_stream(device, checked.tensor.data, checked.tensor.size, ours.stream,
                                          (tsr_sink){write_piece, txn}, err);
    if (status == TSR_OK)
        return tsr_txn_put_end(txn, NULL, err);
    tsr_txn_put_cancel(txn);
    bool from_device = status == TSR_ERR_DEVICE || status == TSR_ERR_ARGUMENT;
    return from_device && err ? TSR_FAIL(err, status, "tensor '%s': %s", name, err->message) : status;
}
