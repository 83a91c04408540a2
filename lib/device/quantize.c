/* Symmetric int8, from and to device memory. */
#include "device/device.h"
#include "quant/convert.h"
#include "quant/quantizer.h"

/* ---- Quantizing ---- */

typedef struct {
    const tsr_dtype_info *type;
    uint64_t seen;
} search;

static tsr_status refuse_first_not_finite(void *context, const void *data, size_t size, tsr_error *err) {
    search *self = context;
    for (size_t i = 0; i < size / self->type->unit_bytes; i++, self->seen++) {
        double value = self->type->dtype == TSR_DTYPE_F64 ? ((const tsr_f64 *)data)[i] : ((const tsr_f32 *)data)[i];
        if (!isfinite(value))
            return TSR_FAIL(err, TSR_ERR_NOT_FINITE, "cannot quantize: the value at index %" PRIu64 " is %s",
                            self->seen,
                            isnan(value) ? "NaN"
                            : value > 0  ? "infinity"
                                         : "-infinity");
    }
    return TSR_OK;
}

/* The scale depends on the peak alone. So the CPU's own code, given that one value, settles it or says why it cannot.
 */
static tsr_status scale_for_peak(tsr_dtype from, double peak, double *out, tsr_error *err) {
    const float narrow = (float)peak;
    const bool wide = from == TSR_DTYPE_F64;
    tsr_tensor input = TSR_SIZED(tsr_tensor, .dtype = from, .data = wide ? (const void *)&peak : &narrow,
                                 .size = wide ? sizeof peak : sizeof narrow);
    tsr_recipe recipe;
    tsr_quantizer quantizer;
    TSR_TRY(tsr_recipe_read(NULL, &recipe, err));
    tsr_status status = tsr_quantizer_open(&quantizer, &input, NULL, &recipe, err);
    if (status == TSR_OK)
        status = tsr_quantizer_find_scales(&quantizer, err);
    if (status == TSR_OK)
        *out = wide ? *(double *)quantizer.scales : *(float *)quantizer.scales;
    tsr_quantizer_close(&quantizer);
    return status;
}

static tsr_status quantize(tsr_lane *lane, const tsr_dtype_info *type, const void *values, size_t count, int8_t *out,
                           double *scale, tsr_error *err) {
    const tsr_backend *backend = lane->device->backend;
    uint64_t size;
    double peak;
    TSR_TRY(tsr_payload_size(type->dtype, 1, &(uint64_t){count}, &size, err));
    TSR_TRY(tsr_device_check_range(lane->device, "the input", values, size, type->unit_bytes, err));
    TSR_TRY(tsr_device_check_range(lane->device, "the output", out, count, 1, err));
    TSR_TRY(backend->find_peak(lane, type->dtype, values, count, &peak, err));
    if (!isfinite(peak))
        TSR_TRY(backend->stream(lane, values, size, (tsr_sink){refuse_first_not_finite, &(search){type, 0}}, err));
    TSR_TRY(scale_for_peak(type->dtype, peak, scale, err));
    return backend->quantize(lane, type->dtype, values, count, *scale, out, err);
}

tsr_status tsr_device_quantize(tsr_device *device, tsr_dtype from, const void *values, size_t count, int8_t *out,
                               size_t capacity, tsr_scaling *scaling, const tsr_device_options *options,
                               tsr_error *err) {
    TSR_NEED(device && scaling, err);
    tsr_device_options ours;
    TSR_TRY(TSR_READ_SIZED(tsr_device_options, &ours, options, err));
    if (from != TSR_DTYPE_F32 && from != TSR_DTYPE_F64)
        return TSR_FAIL(err, TSR_ERR_DTYPE, "cannot quantize %s on a device, only f32 or f64", tsr_dtype_name(from));
    if (device->backend->is_host || count == 0 || capacity < count) /* The last two are refused before any is read. */
        return tsr_quantize(from, values, count, TSR_SCHEME_SYMMETRIC, out, capacity, scaling, err);

    tsr_lane *lane;
    double scale = 0;
    TSR_TRY(tsr_lane_begin(device, ours.stream, &lane, err));
    TSR_TRY(tsr_lane_end(lane, quantize(lane, tsr_dtype_describe(from), values, count, out, &scale, err), err));
    *scaling = (tsr_scaling){.scale = scale};
    return TSR_OK;
}

/* ---- Dequantizing ---- */

static tsr_status dequantize(tsr_lane *lane, tsr_expansion *expansion, double scale, tsr_error *err) {
    const size_t width = tsr_dtype_describe(expansion->to)->unit_bytes;
    TSR_TRY(tsr_device_check_range(lane->device, "the input", expansion->codes, expansion->count, 1, err));
    TSR_TRY(
        tsr_device_check_range(lane->device, "the output", expansion->values, expansion->count * width, width, err));
    TSR_TRY(lane->device->backend->send(lane, lane->scratch->scales, &scale, sizeof scale, err));
    expansion->scales = lane->scratch->scales;
    return lane->device->backend->expand(lane, expansion, err);
}

tsr_status tsr_device_dequantize(tsr_device *device, const int8_t *values, size_t count, const tsr_scaling *scaling,
                                 tsr_dtype to, void *out, size_t capacity, const tsr_device_options *options,
                                 tsr_error *err) {
    TSR_NEED(device, err);
    tsr_device_options ours;
    TSR_TRY(TSR_READ_SIZED(tsr_device_options, &ours, options, err));
    TSR_TRY(tsr_check_dequantizing(count, scaling, to, out, capacity, err));
    if (scaling->zero_point != 0)
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "cannot dequantize on a device with zero point %d, only with 0",
                        scaling->zero_point);
    if (device->backend->is_host)
        return tsr_dequantize(values, count, scaling, to, out, capacity, err);

    tsr_lane *lane;
    tsr_expansion expansion = {.codes = values, .count = count, .scale_count = 1, .run = 1, .to = to, .values = out};
    TSR_TRY(tsr_lane_begin(device, ours.stream, &lane, err));
    return tsr_lane_end(lane, dequantize(lane, &expansion, scaling->scale, err), err);
}
