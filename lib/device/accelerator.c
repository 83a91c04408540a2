#include "device/accelerator.h"

#include "device/transfer.h"
#include "quant/values.h"
#include "tensor/selection.h"

/* An input and its output, in device memory. The device stays entered, so that they can always be freed. */
typedef struct {
    tsr_device *device;
    bool entered;
    void *input, *output;
    size_t output_size;
} round_trip;

static tsr_status find_no_payload(const tsr_view *view, bool with_checksums, tsr_payload *out, tsr_error *err) {
    (void)view, (void)with_checksums, (void)err;
    *out = (tsr_payload){0};
    return TSR_OK;
}

/* Whatever happens, come_back must follow. */
static bool set_out(round_trip *trip, const void *input, uint64_t size) {
    tsr_tensor bytes =
        TSR_SIZED(tsr_tensor, .dtype = TSR_DTYPE_U8, .rank = 1, .shape = &size, .data = input, .size = size);
    tsr_view *view;
    trip->entered = trip->device->backend->enter(trip->device, NULL) == TSR_OK;
    if (!trip->entered || tsr_device_alloc(trip->device, size, &trip->input, NULL) != TSR_OK ||
        tsr_device_alloc(trip->device, trip->output_size, &trip->output, NULL) != TSR_OK ||
        tsr_view_wrap(&bytes, NULL, NULL, NULL, &view, NULL) != TSR_OK)
        return false;
    tsr_device_tensor place = TSR_SIZED(tsr_device_tensor, .view = view, .data = trip->input, .capacity = size);
    tsr_status status = tsr_device_transfer(trip->device, &place, 1, NULL, find_no_payload, NULL, NULL);
    tsr_view_release(view);
    return status == TSR_OK;
}

static bool come_back(round_trip *trip, bool done, void *output) {
    tsr_device_range range = {.data = trip->output, .size = trip->output_size, .copy = output};
    done = done && tsr_device_download(trip->device, &range, 1, NULL, NULL, NULL) == TSR_OK;
    const tsr_backend *backend = trip->device->backend;
    if (trip->input)
        backend->free(trip->device, trip->input);
    if (trip->output)
        backend->free(trip->device, trip->output);
    if (trip->entered)
        backend->leave(trip->device);
    return done;
}

static bool has_one_symmetric_scale(const tsr_tensor *tensor) {
    return (tensor->dtype == TSR_DTYPE_QINT8 || tensor->dtype == TSR_DTYPE_I8) &&
           tensor->quant->scheme == TSR_SCHEME_SYMMETRIC && tensor->quant->count == 1;
}

static bool quantize(void *device, const tsr_tensor *input, const tsr_tensor *result, void *data, void *scales,
                     int8_t *zero_points) {
    (void)zero_points;
    if ((input->dtype != TSR_DTYPE_F32 && input->dtype != TSR_DTYPE_F64) || input->strides ||
        !has_one_symmetric_scale(result))
        return false;
    round_trip trip = {.device = device, .output_size = result->size};
    tsr_scaling scaling = {0};
    bool done = set_out(&trip, input->data, input->size) &&
                tsr_device_quantize(device, input->dtype, trip.input, result->size, trip.output, trip.output_size,
                                    &scaling, NULL, NULL) == TSR_OK;
    tsr_cast_f64(&scaling.scale, 1, result->quant->scale_dtype, scales);
    return come_back(&trip, done, data);
}

static double only_scale(const tsr_quant *quant) {
    tsr_f64 buffer[TSR_CHUNK];
    tsr_span span = {.type = tsr_dtype_describe(quant->scale_dtype), .base = quant->scales, .step = 1, .count = 1};
    span.unit_stride = span.type->unit_bytes;
    return *tsr_span_f64(&span, false, buffer);
}

static bool dequantize(void *device, const tsr_tensor *input, const tsr_axis *part, tsr_dtype to, void *out) {
    tsr_selection selection = {.whole = *input};
    tsr_placement place;
    memcpy(selection.axes, part, input->rank * sizeof *part);
    if (!has_one_symmetric_scale(input) || !tsr_selection_place(&selection, &place) || !place.packed)
        return false;
    round_trip trip = {.device = device, .output_size = place.size * tsr_dtype_describe(to)->unit_bytes};
    tsr_scaling scaling = {.scale = only_scale(input->quant)};
    bool done = set_out(&trip, (const int8_t *)input->data + place.offset, place.size) &&
                tsr_device_dequantize(device, trip.input, place.size, &scaling, to, trip.output, trip.output_size, NULL,
                                      NULL) == TSR_OK;
    return come_back(&trip, done, out);
}

tsr_accelerator tsr_accelerator_for(tsr_device *device) {
    if (device->backend->is_host)
        return (tsr_accelerator){.struct_size = sizeof(tsr_accelerator)};
    return TSR_SIZED(tsr_accelerator, .quantize = quantize, .dequantize = dequantize, .context = device);
}

const tsr_accelerator *tsr_device_accelerator(tsr_device *device) {
    return device ? &device->accelerator : NULL;
}
