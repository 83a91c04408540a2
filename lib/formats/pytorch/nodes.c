#include "formats/pytorch/nodes.h"

#include <math.h>
#include <stdio.h>

#include "formats/syntax/json.h"

#define BIG_INTEGER_LIMIT 512 /* Bytes. Converting to decimal takes quadratic time. */

typedef struct {
    tsr_node_writer *json;
    uint8_t group[3];
    size_t count;
} base64_encoder;

static tsr_status pass_limit(const tsr_node_writer *json) {
    return TSR_FAIL(json->err, TSR_ERR_LIMIT, "the checkpoint's structure and plain values pass the limit of %zu MiB",
                    json->limit / TSR_MIB);
}

static tsr_status append(void *context, const void *data, size_t size, tsr_error *err) {
    tsr_node_writer *json = context;
    if (json->status != TSR_OK)
        return json->status;
    json->written += size;
    json->status = json->written <= json->limit ? tsr_buffer_append(&json->text, data, size, err) : pass_limit(json);
    return json->status;
}

void tsr_node_raw(tsr_node_writer *json, const char *text) {
    (void)append(json, text, strlen(text), json->err);
}

/* Returns false, having written nothing, for text that is not UTF-8. */
static bool write_string(tsr_node_writer *json, const void *text, size_t size) {
    if (json->status == TSR_OK && size > json->limit)
        json->status = pass_limit(json);
    if (json->status != TSR_OK)
        return true;
    if (!tsr_is_utf8(text, size))
        return false;
    json->status = tsr_json_write_string((tsr_sink){append, json}, text, size, json->err);
    return true;
}

static void flush_group(base64_encoder *encoder) {
    static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    uint32_t bits = encoder->group[0] << 16 | encoder->group[1] << 8 | encoder->group[2];
    char digits[] = "====";
    for (size_t i = 0; i <= encoder->count; i++)
        digits[i] = alphabet[bits >> (18 - 6 * i) & 63];
    (void)append(encoder->json, digits, 4, encoder->json->err);
    *encoder = (base64_encoder){.json = encoder->json};
}

static tsr_status encode_base64(void *context, const void *data, size_t size, tsr_error *err) {
    (void)err;
    base64_encoder *encoder = context;
    for (size_t i = 0; i < size && encoder->json->status == TSR_OK; i++) {
        encoder->group[encoder->count++] = ((const uint8_t *)data)[i];
        if (encoder->count == sizeof encoder->group)
            flush_group(encoder);
    }
    return encoder->json->status;
}

static void write_base64(tsr_node_writer *json, tsr_py_bytes bytes) {
    base64_encoder encoder = {.json = json};
    tsr_node_raw(json, "\"");
    if (json->status == TSR_OK)
        json->status = tsr_py_bytes_produce(&bytes, (tsr_sink){encode_base64, &encoder}, json->err);
    if (encoder.count > 0)
        flush_group(&encoder);
    tsr_node_raw(json, "\"");
}

static void write_integer(tsr_node_writer *json, int64_t value) {
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, value);
    tsr_node_raw(json, text);
}

static void write_big_integer(tsr_node_writer *json, tsr_py value) {
    enum { BILLION = 1000000000 };
    if (json->status == TSR_OK && value.size > BIG_INTEGER_LIMIT)
        json->status = TSR_FAIL(json->err, TSR_ERR_LIMIT, "an integer passes the limit of %d bytes", BIG_INTEGER_LIMIT);
    if (json->status != TSR_OK)
        return;

    /* The magnitude, nine digits at a time and lowest first. That of a negative number is its complement plus one. */
    bool negative = value.bytes[value.size - 1] >= 0x80;
    uint32_t groups[BIG_INTEGER_LIMIT / 3] = {0};
    size_t count = 1;
    for (size_t at = value.size; at-- > 0;) {
        uint64_t carry = negative ? 0xFFU - value.bytes[at] + (at == 0) : value.bytes[at];
        for (size_t i = 0; i < count; i++) {
            carry += (uint64_t)groups[i] << 8;
            groups[i] = (uint32_t)(carry % BILLION);
            carry /= BILLION;
        }
        if (carry > 0)
            groups[count++] = (uint32_t)carry;
    }
    tsr_node_raw(json, negative ? "{\"int\":\"-" : "{\"int\":\"");
    for (size_t i = count; i-- > 0;) {
        char digits[16];
        (void)snprintf(digits, sizeof digits, "%0*" PRIu32, i + 1 == count ? 1 : 9, groups[i]);
        tsr_node_raw(json, digits);
    }
    tsr_node_raw(json, "\"}");
}

static void write_float(tsr_node_writer *json, double value) {
    if (!isfinite(value)) {
        tsr_node_raw(json, isnan(value) ? "{\"float\":\"nan\"}"
                           : value > 0  ? "{\"float\":\"inf\"}"
                                        : "{\"float\":\"-inf\"}");
        return;
    }
    char text[32];
    (void)snprintf(text, sizeof text, "%.15g", value);
    size_t flags = JSON_ENCODE_ANY | JSON_REAL_PRECISION(strtod(text, NULL) == value ? 15 : 17);
    json_t *real = json_real(value); /* Jansson, unlike printf, ignores the locale. */
    size_t size = real ? json_dumpb(real, text, sizeof text, flags) : 0;
    json_decref(real);
    if (size == 0 && json->status == TSR_OK)
        json->status = tsr_out_of_memory(json->err);
    (void)append(json, text, size, json->err);
}

static void write_encoded(tsr_node_writer *json, const char *opening, tsr_py_bytes bytes) {
    tsr_node_raw(json, opening);
    write_base64(json, bytes);
    tsr_node_raw(json, "}");
}

void tsr_node_bytes(tsr_node_writer *json, tsr_py_bytes bytes) {
    write_encoded(json, bytes.mutable ? "{\"bytearray\":" : "{\"bytes\":", bytes);
}

void tsr_node_plain(tsr_node_writer *json, tsr_py value) {
    tsr_py_bytes bytes;
    if (value.kind == TSR_PY_BOOL)
        tsr_node_raw(json, value.integer ? "true" : "false");
    else if (value.kind == TSR_PY_INT)
        write_integer(json, value.integer);
    else if (value.kind == TSR_PY_BIG_INT)
        write_big_integer(json, value);
    else if (value.kind == TSR_PY_FLOAT)
        write_float(json, value.real);
    else if (tsr_py_is_text(value) && write_string(json, value.bytes, value.size))
        return;
    else if (value.kind == TSR_PY_STR) /* It has lone surrogates. */
        write_encoded(json, "{\"str\":", (tsr_py_bytes){.data = value.bytes, .size = value.size});
    else if (tsr_py_as_bytes(value, &bytes))
        tsr_node_bytes(json, bytes);
    else
        tsr_node_raw(json, "null");
}

void tsr_node_scalar(tsr_node_writer *json, tsr_dtype dtype, const uint8_t *bytes) {
    tsr_node_raw(json, "{\"scalar\":[");
    tsr_node_name(json, tsr_dtype_name(dtype));
    tsr_node_raw(json, ",");
    write_base64(json, (tsr_py_bytes){.data = bytes, .size = tsr_dtype_describe(dtype)->unit_bytes});
    tsr_node_raw(json, "]}");
}

void tsr_node_name(tsr_node_writer *json, const char *name) {
    if (!write_string(json, name, strlen(name)))
        tsr_node_raw(json, "\"?\"");
}

void tsr_node_shape(tsr_node_writer *json, const uint64_t *shape, uint32_t rank) {
    if (json->status == TSR_OK)
        json->status = tsr_json_write_numbers((tsr_sink){append, json}, shape, rank, json->err);
}
