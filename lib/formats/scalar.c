#include "formats/scalar.h"

#include <math.h>

tsr_scalar tsr_value_scalar(const tsr_value *value, uint64_t index) {
    static const struct {
        uint8_t width;
        bool is_signed;
    } numbers[] = {[TSR_VALUE_BOOL] = {1, false}, [TSR_VALUE_U8] = {1, false},  [TSR_VALUE_I8] = {1, true},
                   [TSR_VALUE_U16] = {2, false},  [TSR_VALUE_I16] = {2, true},  [TSR_VALUE_U32] = {4, false},
                   [TSR_VALUE_I32] = {4, true},   [TSR_VALUE_U64] = {8, false}, [TSR_VALUE_I64] = {8, true},
                   [TSR_VALUE_BYTES] = {1, false}};
    tsr_scalar scalar = {.kind = TSR_SCALAR_TEXT, .text = {value->data, value->size}};
    if (value->type == TSR_VALUE_F32)
        return (tsr_scalar){.kind = TSR_SCALAR_FLOAT, .real = ((const float *)value->data)[index]};
    if (value->type == TSR_VALUE_F64)
        return (tsr_scalar){.kind = TSR_SCALAR_FLOAT, .real = ((const double *)value->data)[index]};
    if (value->type == TSR_VALUE_STRING && value->is_array)
        scalar.text.data = tsr_value_string_at(value, index, &scalar.text.size);
    if (value->type >= TSR_COUNT_OF(numbers) || numbers[value->type].width == 0)
        return scalar;

    unsigned width = numbers[value->type].width;
    memcpy(&scalar.number, (const uint8_t *)value->data + index * width, width);
    scalar.kind = value->type == TSR_VALUE_BOOL ? TSR_SCALAR_BOOL : TSR_SCALAR_UNSIGNED;
    if (numbers[value->type].is_signed && scalar.number >> (8 * width - 1)) {
        scalar.kind = TSR_SCALAR_NEGATIVE;
        scalar.number |= UINT64_MAX << (8 * width - 1);
    }
    return scalar;
}

/* Through Jansson, which ignores the locale. */
static tsr_status write_real(tsr_sink sink, double real, tsr_error *err) {
    if (!isfinite(real))
        return tsr_sink_printf(sink, err, "%s", isnan(real) ? "NaN" : real < 0 ? "-Infinity" : "Infinity");
    char text[32];
    json_t *number = json_real(real);
    size_t size = number ? json_dumpb(number, text, sizeof text, JSON_ENCODE_ANY) : 0;
    json_decref(number);
    return size ? sink.write(sink.context, text, size, err) : tsr_out_of_memory(err);
}

tsr_status tsr_json_write_scalar(tsr_sink sink, const tsr_scalar *scalar, tsr_error *err) {
    switch (scalar->kind) {
    case TSR_SCALAR_BOOL:
        return tsr_sink_printf(sink, err, "%s", scalar->number ? "true" : "false");
    case TSR_SCALAR_UNSIGNED:
        return tsr_sink_printf(sink, err, "%" PRIu64, scalar->number);
    case TSR_SCALAR_NEGATIVE:
        return tsr_sink_printf(sink, err, "%" PRId64, (int64_t)scalar->number);
    case TSR_SCALAR_FLOAT:
        return write_real(sink, scalar->real, err);
    case TSR_SCALAR_TEXT:
        if (tsr_text_is_utf8(scalar->text.data, scalar->text.size))
            return tsr_json_write_string(sink, scalar->text.data, scalar->text.size, err);
        return tsr_json_write_value(
            sink, &(tsr_value){.type = TSR_VALUE_BYTES, .data = scalar->text.data, .size = scalar->text.size}, err);
    default:
        return tsr_sink_printf(sink, err, "null");
    }
}

tsr_status tsr_json_write_value(tsr_sink sink, const tsr_value *value, tsr_error *err) {
    if (value->type == TSR_VALUE_JSON)
        return sink.write(sink.context, value->data, value->size, err);
    bool is_list = value->is_array || value->type == TSR_VALUE_BYTES;
    uint64_t count = value->is_array ? value->count : is_list ? value->size : 1;
    if (is_list)
        TSR_TRY(sink.write(sink.context, "[", 1, err));
    for (uint64_t i = 0; i < count; i++) {
        tsr_scalar scalar = tsr_value_scalar(value, i);
        if (i > 0)
            TSR_TRY(sink.write(sink.context, ",", 1, err));
        TSR_TRY(tsr_json_write_scalar(sink, &scalar, err));
    }
    return is_list ? sink.write(sink.context, "]", 1, err) : TSR_OK;
}
