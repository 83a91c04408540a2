/* Loading onto a device and comparing with one, with the payloads and checksums that only the store can find. */
#include "device/transfer.h"
#include "store/read/stored_view.h"

static tsr_status verify_once(const tsr_view *view, uint64_t begin, uint64_t end, tsr_error *err) {
    const tsr_stored_view *stored = tsr_stored(view);
    tsr_status status = tsr_extent_verify_here(stored->files[0]->file, &stored->payload, begin, end, NULL, err);
    return tsr_stored_blame(stored, status, err);
}

static tsr_status find_payload(const tsr_view *view, bool with_checksums, tsr_payload *out, tsr_error *err) {
    const tsr_stored_view *stored = tsr_stored(view);
    *out = (tsr_payload){0};
    if (!stored || stored->payload.size == 0)
        return TSR_OK;
    const tsr_extent *extent = &stored->payload;
    tsr_extent_range range = {0};
    tsr_status status = tsr_extent_resolve(stored->files[0]->file, extent, 0, extent->size,
                                           with_checksums ? TSR_WITH_CHECKSUMS : TSR_ADDRESS_ONLY, &range, err);
    TSR_TRY(tsr_stored_blame(stored, status, err));
    *out = (tsr_payload){.bytes = tsr_bytes_of(range.data, extent->size),
                         .mapped = tsr_bytes_of(range.data, tsr_extent_end(extent) - extent->offset),
                         .block_size = (uint64_t)1 << extent->block_shift,
                         .checksums = range.checksums,
                         .skips_verify = stored->files[0]->skips_verify,
                         .verify_once = stored->files[0]->file->vouched ? verify_once : NULL};
    return TSR_OK;
}

tsr_status tsr_device_load(tsr_device *device, const tsr_device_tensor *tensors, size_t count,
                           const tsr_device_options *options, tsr_error *err) {
    TSR_NEED(device && (tensors || count == 0), err);
    return tsr_device_transfer(device, tensors, count, options, find_payload, NULL, err);
}

tsr_status tsr_device_compare(tsr_device *device, const tsr_device_tensor *tensors, size_t count,
                              const tsr_device_options *options, bool *differs, tsr_error *err) {
    TSR_NEED(device && ((tensors && differs) || count == 0), err);
    return tsr_device_transfer(device, tensors, count, options, find_payload, differs, err);
}
