/* Metadata values, to and from text and JSON. */
#include <ctype.h>
#include <jansson.h>
#include <math.h>
#include <unistd.h>

#include "input.h"
#include "tensor/value_width.h"

#define PREVIEW_BYTES 72

typedef struct value_type {
    const char *name;
    bool is_signed;
} value_type;

/* In the order of tsr_value_type, which starts at 1. */
static const value_type types[] = {
    {"bool", false}, {"u8", false}, {"i8", true},  {"u16", false}, {"i16", true},     {"u32", false},   {"i32", true},
    {"u64", false},  {"i64", true}, {"f32", true}, {"f64", true},  {"string", false}, {"bytes", false}, {"json", false},
};

static const value_type *type_of(const tsr_value *value) {
    static const value_type from_a_later_release = {"unknown", false};
    size_t index = (size_t)value->type - 1;
    return index < TSR_COUNT_OF(types) ? &types[index] : &from_a_later_release;
}

static bool is_real(const tsr_value *value) {
    return value->type == TSR_VALUE_F32 || value->type == TSR_VALUE_F64;
}

static bool is_text(const tsr_value *value) {
    return value->type == TSR_VALUE_STRING || value->type == TSR_VALUE_JSON;
}

/* Item `index` of an array, as a value of its own. */
static tsr_value item_at(const tsr_value *array, uint64_t index) {
    tsr_value item = {.type = array->type, .size = tsr_value_width(array->type)};
    item.data = array->type == TSR_VALUE_STRING ? tsr_value_string_at(array, index, &item.size)
                                                : (const char *)array->data + index * item.size;
    return item;
}

static double real_of(const tsr_value *value) {
    return value->type == TSR_VALUE_F32 ? *(const float *)value->data : *(const double *)value->data;
}

static cli_text number_text(const tsr_value *value) {
    if (is_real(value))
        return tsr_cli_real(real_of(value));
    size_t width = tsr_value_width(value->type);
    uint64_t bits = 0, sign = (uint64_t)1 << (8 * width - 1);
    memcpy(&bits, value->data, width);
    if (value->type == TSR_VALUE_BOOL)
        return tsr_cli_format("%s", bits ? "true" : "false");
    return type_of(value)->is_signed ? tsr_cli_format("%" PRId64, (int64_t)((bits ^ sign) - sign))
                                     : tsr_cli_format("%" PRIu64, bits);
}

static void json_content(const char *key, const tsr_value *value) {
    if (value->is_array) {
        tsr_cli_json_array(key);
        for (uint64_t i = 0; i < value->count; i++) {
            tsr_value item = item_at(value, i);
            json_content(NULL, &item);
        }
        tsr_cli_json_end();
    } else if (is_text(value)) {
        tsr_cli_json_text(key, value->data, value->size);
    } else if (is_real(value)) {
        tsr_cli_json_real(key, real_of(value));
    } else if (tsr_value_width(value->type) > 0) {
        tsr_cli_json_literal(key, number_text(value).text);
    } else {
        tsr_cli_json_hex(key, value->data, value->size);
    }
}

void tsr_cli_json_value(const char *key, const tsr_value *value) {
    tsr_cli_json_object(key);
    tsr_cli_json_string("type", type_of(value)->name);
    json_content("value", value);
    tsr_cli_json_end();
}

void tsr_cli_json_meta(const char *key, const cli_meta *meta) {
    tsr_cli_json_object(key);
    const char *name = NULL;
    tsr_value value;
    for (size_t i = 0; tsr_cli_meta_at(meta, i, &name, &value); i++)
        tsr_cli_json_value(name, &value);
    tsr_cli_json_end();
}

void tsr_cli_print_value(const tsr_value *value) {
    if (value->is_array) {
        json_content(NULL, value);
        return;
    }
    if (tsr_value_width(value->type) > 0)
        tsr_cli_print("%s", number_text(value).text);
    else if (isatty(STDOUT_FILENO))
        tsr_cli_escape(value->data, value->size, CLI_TERMINAL, tsr_cli_write);
    else
        tsr_cli_write(value->data, value->size);
    if (value->type != TSR_VALUE_BYTES || isatty(STDOUT_FILENO))
        tsr_cli_print("\n");
}

/* The start of a value. A NUL would end the cell, so the preview ends there. */
static cli_text preview(const tsr_value *value) {
    if (value->is_array) {
        cli_text items = {""};
        uint64_t shown = 0;
        for (; shown < value->count && strlen(items.text) < PREVIEW_BYTES / 2; shown++) {
            tsr_value item = item_at(value, shown);
            const char *quote = is_text(value) ? "\"" : "";
            items = tsr_cli_format("%s%s%s%s%s", items.text, shown ? ", " : "", quote, preview(&item).text, quote);
        }
        return tsr_cli_format("[%s%s]", items.text, shown < value->count ? ", ..." : "");
    }
    if (tsr_value_width(value->type) > 0)
        return number_text(value);
    if (!is_text(value))
        return tsr_cli_counted(value->size, "byte");
    const char *text = value->data;
    size_t shown = strnlen(text, tsr_min(value->size, PREVIEW_BYTES));
    while (shown > 0 && shown < value->size && (text[shown] & 0xC0) == 0x80) /* Inside a character. */
        shown--;
    return tsr_cli_format("%.*s%s", (int)shown, text, shown < value->size ? "..." : "");
}

tsr_status tsr_cli_print_meta(const cli_meta *meta, const char *label, tsr_error *err) {
    cli_table table = {.alignment = label ? "llll" : "lll"};
    tsr_status status = TSR_OK;
    const char *key = NULL;
    tsr_value value;
    for (size_t i = 0; status == TSR_OK && tsr_cli_meta_at(meta, i, &key, &value); i++) {
        cli_text array = tsr_cli_format("%s[%" PRIu64 "]", type_of(&value)->name, value.count);
        cli_text start = preview(&value);
        const char *cells[] = {label, key, value.is_array ? array.text : type_of(&value)->name, start.text};
        status = tsr_cli_table_add(&table, label ? cells : cells + 1, err);
    }
    tsr_cli_table_end(&table);
    return status;
}

/* Leaves the number in the first bytes of `bits`. */
static bool parse_number(const char *text, const tsr_value *value, uint64_t *bits) {
    if (value->type == TSR_VALUE_BOOL) {
        *bits = !strcmp(text, "true");
        return *bits || !strcmp(text, "false");
    }
    const value_type *type = type_of(value);
    uint64_t largest = 0;
    memset(&largest, 0xFF, tsr_value_width(value->type));
    largest >>= type->is_signed;
    char *end = NULL;
    bool fits = false;
    errno = 0;
    if (value->type == TSR_VALUE_F32) {
        float number = strtof(text, &end);
        memcpy(bits, &number, sizeof number);
        fits = !(errno && isinf(number));
    } else if (value->type == TSR_VALUE_F64) {
        double number = strtod(text, &end);
        memcpy(bits, &number, sizeof number);
        fits = !(errno && isinf(number));
    } else {
        bool negative = type->is_signed && *text == '-';
        uint64_t magnitude = strtoull(text + negative, &end, 10);
        *bits = negative ? -magnitude : magnitude;
        fits = isdigit((unsigned char)text[negative]) && !errno && magnitude <= largest + negative;
    }
    return fits && end != text && !*end;
}

tsr_status tsr_cli_parse_value(cli_call *call, const char *text, uint64_t *number, tsr_value *out) {
    size_t index = TSR_VALUE_STRING - 1;
    if (cli_given(call, OPT_TYPE))
        TSR_TRY(CLI_CHOOSE(call, OPT_TYPE, types, &index));
    *out = (tsr_value){.type = (tsr_value_type)(index + 1), .data = text, .size = strlen(text)};
    if (tsr_value_width(out->type) > 0) {
        out->data = number;
        out->size = tsr_value_width(out->type);
        if (!parse_number(text, out, number))
            return CLI_MISUSE(call, "'%s' is not a value of type %s", text, types[index].name);
    } else if (out->type == TSR_VALUE_JSON) {
        json_error_t error;
        json_t *parsed = json_loads(text, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
        if (!parsed)
            return CLI_MISUSE(call, "'%s' is not JSON: %s", text, error.text);
        json_decref(parsed);
    }
    return TSR_OK;
}
