#include "formats/syntax/value_text.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>

#include "formats/format.h"
#include "formats/syntax/json.h"
#include "tensor/value_width.h"

#define HEX "hex "

static const char *const type_names[] = {
    [TSR_VALUE_BOOL] = "bool",   [TSR_VALUE_U8] = "u8",     [TSR_VALUE_I8] = "i8",   [TSR_VALUE_U16] = "u16",
    [TSR_VALUE_I16] = "i16",     [TSR_VALUE_U32] = "u32",   [TSR_VALUE_I32] = "i32", [TSR_VALUE_U64] = "u64",
    [TSR_VALUE_I64] = "i64",     [TSR_VALUE_F32] = "f32",   [TSR_VALUE_F64] = "f64", [TSR_VALUE_STRING] = "string",
    [TSR_VALUE_BYTES] = "bytes", [TSR_VALUE_JSON] = "json",
};

static tsr_value_label label_of(tsr_value_type type, bool is_array, bool in_hex) {
    tsr_value_label label;
    (void)snprintf(label.text, sizeof label.text, "%s%s%s", in_hex && type != TSR_VALUE_BYTES ? HEX : "",
                   type_names[type], is_array ? "[]" : "");
    return label;
}

static int64_t extend_sign(uint64_t bits, size_t width) {
    uint64_t sign = (uint64_t)1 << (8 * width - 1) % 64;
    return (int64_t)(((bits & (sign - 1 + sign)) ^ sign) - sign);
}

/* A program's locale may put a comma in its decimals. So numbers are converted between these two calls. */
static tsr_status enter_c_locale(locale_t *saved, tsr_error *err) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return tsr_out_of_memory(err);
    *saved = uselocale(plain);
    return TSR_OK;
}

static void leave_c_locale(locale_t saved) {
    freelocale(uselocale(saved));
}

/* ---- To text ---- */

static tsr_status write_float(tsr_sink sink, double number, bool is_f32, tsr_error *err) {
    if (!isfinite(number))
        return tsr_sink_printf(sink, err, "%s", isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
    char text[32];
    for (int digits = is_f32 ? 6 : 15; digits <= 17; digits++) { /* The fewest that read back the same. */
        (void)snprintf(text, sizeof text, "%.*g", digits, number);
        if ((is_f32 ? strtof(text, NULL) : strtod(text, NULL)) == number)
            break;
    }
    return sink.write(sink.context, text, strlen(text), err);
}

static tsr_status write_number(tsr_sink sink, const tsr_value *value, uint64_t index, tsr_error *err) {
    size_t width = tsr_value_width(value->type);
    union {
        uint64_t bits;
        float f32;
        double f64;
    } number = {0};
    memcpy(&number, (const uint8_t *)value->data + index * width, width);
    switch (type_names[value->type][0]) {
    case 'b':
        return tsr_sink_printf(sink, err, "%s", number.bits ? "true" : "false");
    case 'u':
        return tsr_sink_printf(sink, err, "%" PRIu64, number.bits);
    case 'i':
        return tsr_sink_printf(sink, err, "%" PRId64, extend_sign(number.bits, width));
    default:
        return write_float(sink, width == sizeof(float) ? number.f32 : number.f64, width == sizeof(float), err);
    }
}

static tsr_status write_hex(tsr_sink sink, const void *data, size_t size, tsr_error *err) {
    static const char digits[] = "0123456789abcdef";
    for (size_t i = 0; i < size; i++) {
        uint8_t byte = ((const uint8_t *)data)[i];
        TSR_TRY(sink.write(sink.context, (char[]){digits[byte >> 4], digits[byte & 15]}, 2, err));
    }
    return TSR_OK;
}

static tsr_status write_item(tsr_sink sink, const tsr_value *value, uint64_t index, bool in_hex, tsr_error *err) {
    if (tsr_value_width(value->type) > 0)
        return write_number(sink, value, index, err);
    if (!value->is_array)
        return in_hex ? write_hex(sink, value->data, value->size, err)
                      : sink.write(sink.context, value->data, value->size, err);
    size_t size = 0;
    const char *string = tsr_value_string_at(value, index, &size);
    if (!in_hex)
        return tsr_json_write_string(sink, string, size, err);
    TSR_TRY(sink.write(sink.context, "\"", 1, err));
    TSR_TRY(write_hex(sink, string, size, err));
    return sink.write(sink.context, "\"", 1, err);
}

static tsr_status write_items(tsr_sink sink, const tsr_value *value, bool in_hex, tsr_error *err) {
    if (!value->is_array)
        return write_item(sink, value, 0, in_hex, err);
    TSR_TRY(sink.write(sink.context, "[", 1, err));
    for (uint64_t i = 0; i < value->count; i++) {
        TSR_TRY(sink.write(sink.context, ",", i > 0, err));
        TSR_TRY(write_item(sink, value, i, in_hex, err));
    }
    return sink.write(sink.context, "]", 1, err);
}

static bool needs_hex(const tsr_value *value) {
    if (tsr_value_width(value->type) > 0 || value->type == TSR_VALUE_BYTES)
        return value->type == TSR_VALUE_BYTES;
    for (uint64_t i = 0; value->is_array && i < value->count; i++) {
        size_t size = 0;
        const char *string = tsr_value_string_at(value, i, &size);
        if (!tsr_is_utf8(string, size))
            return true;
    }
    return !value->is_array && !tsr_is_utf8(value->data, value->size);
}

tsr_status tsr_value_to_text(const tsr_value *value, tsr_value_label *label, tsr_buffer *text, tsr_error *err) {
    if ((size_t)value->type >= TSR_COUNT_OF(type_names) || !type_names[value->type])
        return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "a metadata value has the unknown type %d", (int)value->type);
    bool in_hex = needs_hex(value);
    *label = label_of(value->type, value->is_array, in_hex);
    text->size = 0;
    TSR_TRY(tsr_buffer_append(text, "", 0, err));
    locale_t saved = (locale_t)0;
    TSR_TRY(enter_c_locale(&saved, err));
    tsr_status status = write_items(tsr_buffer_sink(text), value, in_hex, err);
    leave_c_locale(saved);
    return status;
}

/* ---- From text ---- */

static tsr_status misfit(const tsr_reader *reader, const char *expected) {
    return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, "the value", tsr_reader_offset(reader), "is not %s", expected);
}

static tsr_status read_number(tsr_reader *reader, tsr_value_type type, tsr_buffer *out) {
    char token[40] = "", *end = token;
    for (size_t size = 0; size + 1 < sizeof token && tsr_reader_left(reader) > 0; size++) {
        if (strchr(",]", reader->base[reader->pos]))
            break;
        token[size] = (char)reader->base[reader->pos++];
    }
    size_t width = tsr_value_width(type);
    union {
        uint64_t bits;
        float f32;
        double f64;
    } number = {0};
    bool fits = true;
    errno = 0;
    if (type == TSR_VALUE_BOOL) {
        number.bits = strcmp(token, "true") == 0;
        end += number.bits || strcmp(token, "false") == 0 ? strlen(token) : 0;
    } else if (type == TSR_VALUE_F32) {
        number.f32 = strtof(token, &end);
    } else if (type == TSR_VALUE_F64) {
        number.f64 = strtod(token, &end);
    } else if (type_names[type][0] == 'u') {
        number.bits = strtoull(token, &end, 10);
        fits = !errno && !strchr(token, '-') && number.bits >> (8 * width - 1) <= 1;
    } else {
        number.bits = (uint64_t)strtoll(token, &end, 10);
        fits = !errno && (uint64_t)extend_sign(number.bits, width) == number.bits;
    }
    if (end == token || *end || !fits)
        return misfit(reader, type_names[type]);
    return tsr_buffer_append(out, &number, width, reader->err);
}

static tsr_status read_hex(const tsr_reader *reader, tsr_text text, tsr_buffer *out) {
    for (size_t i = 0; i < text.size; i += 2) {
        char pair[3] = {text.data[i], (char)(i + 1 < text.size ? text.data[i + 1] : 0)};
        if (strspn(pair, "0123456789abcdef") != 2)
            return misfit(reader, "hexadecimal");
        TSR_TRY(tsr_buffer_append(out, &(uint8_t){(uint8_t)strtoul(pair, NULL, 16)}, 1, reader->err));
    }
    return TSR_OK;
}

/* Numbers go to `items`. So do the ends of strings, whose bytes go to `strings`. */
static tsr_status read_array(tsr_reader *reader, bool in_hex, tsr_arena *arena, tsr_buffer *items, tsr_buffer *strings,
                             tsr_value *value) {
    if (!tsr_json_accept(reader, '['))
        return misfit(reader, "an array");
    for (; !tsr_json_accept(reader, ']'); value->count++) {
        if ((value->count > 0 && !tsr_json_accept(reader, ',')) || items->size > TSR_LIMIT_META)
            return misfit(reader, "an array of a size that metadata may have");
        if (value->type != TSR_VALUE_STRING) {
            TSR_TRY(read_number(reader, value->type, items));
            continue;
        }
        tsr_text text;
        TSR_TRY(tsr_json_string(reader, "the value", arena, &text));
        TSR_TRY(in_hex ? read_hex(reader, text, strings)
                       : tsr_buffer_append(strings, text.data, text.size, reader->err));
        TSR_TRY(tsr_buffer_append(items, &(uint64_t){strings->size}, sizeof(uint64_t), reader->err));
    }
    return tsr_buffer_append(items, strings->data, strings->size, reader->err);
}

static bool parse_label(tsr_text label, tsr_value *value, bool *in_hex) {
    for (int type = TSR_VALUE_BOOL; type <= TSR_VALUE_JSON; type++)
        for (int is_array = 0; is_array <= (type <= TSR_VALUE_STRING); is_array++)
            for (int hex = type == TSR_VALUE_BYTES; hex <= (type >= TSR_VALUE_STRING); hex++)
                if (tsr_text_is(label, label_of((tsr_value_type)type, is_array, hex).text)) {
                    *value = (tsr_value){.type = (tsr_value_type)type, .is_array = is_array};
                    *in_hex = hex;
                    return true;
                }
    return false;
}

tsr_status tsr_value_from_text(tsr_text label, tsr_text text, tsr_buffer *storage, tsr_value *out, tsr_error *err) {
    bool in_hex = false;
    if (!parse_label(label, out, &in_hex))
        return TSR_FAIL(err, TSR_ERR_FORMAT, "the type '%.*s' is unknown", TSR_SHOW_TEXT(label));
    tsr_reader reader = tsr_reader_over(text.data, text.size, err);
    bool is_text = !out->is_array && tsr_value_width(out->type) == 0;
    storage->size = 0;
    locale_t saved = (locale_t)0;
    TSR_TRY(enter_c_locale(&saved, err));
    tsr_arena arena = {0};
    tsr_buffer strings = {0};
    tsr_status status = out->is_array ? read_array(&reader, in_hex, &arena, storage, &strings, out)
                        : !is_text    ? read_number(&reader, out->type, storage)
                        : in_hex      ? read_hex(&reader, text, storage)
                                      : tsr_buffer_append(storage, text.data, text.size, err);
    leave_c_locale(saved);
    tsr_arena_free(&arena);
    free(strings.data);
    out->data = storage->data;
    out->size = storage->size;
    return status == TSR_OK && !is_text ? tsr_json_end(&reader, "the value") : status;
}
