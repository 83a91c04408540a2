#include "device/route.h"

#include "quant/convert.h"
#include "tensor/view.h"

static bool is_symmetric_int8(const tsr_tensor *tensor) {
    return (tensor->dtype == TSR_DTYPE_QINT8 || tensor->dtype == TSR_DTYPE_I8) && tensor->quant &&
           tensor->quant->scheme == TSR_SCHEME_SYMMETRIC;
}

/* Returns false unless there is one scale, or one for each index of one axis, and those of a slot fit the scratch. */
static bool find_channels(const tsr_selection *selection, tsr_channels *out) {
    const tsr_tensor *whole = &selection->whole;
    const tsr_quant *quant = whole->quant;
    *out = (tsr_channels){.axis = {.count = 1, .step = 1}, .run = 1};
    if (quant->count == 1)
        return true;
    for (uint32_t i = whole->rank; i-- > 0; out->run *= selection->axes[i].count) {
        if (quant->block[i] == 1 && whole->shape[i] == quant->count) {
            out->axis = selection->axes[i];
            return tsr_min(out->axis.count, TSR_SLOT_SIZE / out->run + 2) <= TSR_SCRATCH_SCALES;
        }
    }
    return false;
}

/* Verifies the scales of a stored tensor, and none of its payload, by loading an empty slice with all of them. */
static tsr_status load_scales(const tsr_view *view, bool stored, tsr_channels *channels, tsr_error *err) {
    const tsr_view *root = tsr_view_root(view);
    tsr_selection selection;
    TSR_TRY(tsr_view_resolve(root, NULL, 0, &selection, err));
    if (root->class->load && !(stored && selection.quant.count == 1)) {
        if (stored)
            selection.axes[0].count = 0;
        TSR_TRY(root->class->load(root, &selection, true, err));
    }
    channels->type = tsr_dtype_describe(selection.quant.scale_dtype);
    channels->scales = selection.quant.scales;
    return TSR_OK;
}

/* For bytes that go as they are, if perhaps to be expanded. */
static tsr_status plan_source(tsr_route *out, const tsr_selection *selection, const tsr_payload *payload,
                              tsr_error *err) {
    const tsr_device_tensor *request = &out->request;
    tsr_placement place;
    bool whole_bytes = tsr_selection_place(selection, &place), packed = whole_bytes && place.packed;
    if (!whole_bytes && tsr_dtype_describe(selection->whole.dtype)->kind == TSR_KIND_BLOCK)
        return tsr_view_copy(request->view, request->ranges, request->range_count, NULL, 0, err); /* It says why not. */
    out->size = place.size;
    out->source = TSR_FROM_COPY;
    if (packed && payload->bytes.data && payload->block_size <= TSR_SLOT_SIZE) {
        out->source = TSR_FROM_STORE;
        out->offset = (uint64_t)place.offset;
    } else if (packed && !payload->bytes.data && selection->whole.data) {
        out->source = TSR_FROM_MEMORY;
        out->memory = (const uint8_t *)selection->whole.data + place.offset;
    }
    return TSR_OK;
}

static tsr_status plan_conversion(tsr_route *out, const tsr_selection *selection, const tsr_payload *payload,
                                  bool may_expand, tsr_error *err) {
    const tsr_device_tensor *request = &out->request;
    const tsr_tensor *whole = &selection->whole;
    bool stands_alone;
    TSR_TRY(
        tsr_check_conversion(request->view, request->ranges, request->range_count, request->to, &stands_alone, err));
    const uint64_t width = tsr_dtype_describe(request->to)->unit_bytes;
    if (__builtin_mul_overflow(tsr_selection_count(selection), width, &out->device_size))
        out->device_size = UINT64_MAX;

    if (stands_alone && !whole->quant && whole->dtype == request->to)
        return plan_source(out, selection, payload, err);
    if (may_expand && stands_alone && out->device_size > 0 && (uintptr_t)request->data % width == 0 &&
        is_symmetric_int8(whole) && find_channels(selection, &out->channels)) {
        TSR_TRY(load_scales(request->view, payload->bytes.data, &out->channels, err));
        return plan_source(out, selection, payload, err);
    }
    out->source = TSR_FROM_CONVERSION;
    out->size = out->device_size;
    return TSR_OK;
}

tsr_status tsr_route_plan(tsr_route *out, tsr_payload_finder find, bool may_expand, tsr_error *err) {
    const tsr_device_tensor *request = &out->request;
    tsr_selection selection;
    tsr_payload payload;
    TSR_TRY(tsr_view_resolve(request->view, request->ranges, request->range_count, &selection, err));
    if (!tsr_view_root(request->view)->class->load) /* This refuses a wrapped header. */
        TSR_TRY(tsr_view_select(request->view, request->ranges, request->range_count, &selection, err));
    TSR_TRY(find(request->view, false, &payload, err));
    out->skips_verify = payload.skips_verify;
    if (request->convert)
        return plan_conversion(out, &selection, &payload, may_expand, err);
    TSR_TRY(plan_source(out, &selection, &payload, err));
    out->device_size = out->size;
    return TSR_OK;
}

tsr_status tsr_route_stream(const tsr_route *route, tsr_sink sink, tsr_error *err) {
    const tsr_device_tensor *request = &route->request;
    if (route->source == TSR_FROM_CONVERSION)
        return tsr_view_convert_stream(request->view, request->ranges, request->range_count, request->to, sink, err);
    return tsr_view_stream(request->view, request->ranges, request->range_count, sink, err);
}
