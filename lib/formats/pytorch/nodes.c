#include "formats/pytorch/nodes.h"

#include <stdio.h>

#define BIG_INTEGER_LIMIT 512 /* Bytes. Converting to decimal takes quadratic time. */

static void write_integer(tsr_node_writer *json, int64_t value) {
    char text[24];
    (void)snprintf(text, sizeof text, "%" PRId64, value);
    tsr_node_raw(json, text);
}

static void write_big_integer(tsr_node_writer *json, tsr_py value) {
    enum { BILLION = 1000000000 };
    if (json->status == TSR_OK && value.size > BIG_INTEGER_LIMIT)
        json->status = TSR_FAIL(json->err, TSR_ERR_LIMIT,
                                "an integer passes the limit of %d bytes; save it as a string", BIG_INTEGER_LIMIT);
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

static void write_encoded(tsr_node_writer *json, const char *opening, tsr_py_bytes bytes) {
    tsr_node_raw(json, opening);
    tsr_node_produced_base64(json, tsr_py_bytes_produce, &bytes);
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
        tsr_node_float(json, value.real);
    else if (tsr_py_is_text(value) && tsr_node_string(json, value.bytes, value.size))
        return;
    else if (value.kind == TSR_PY_STR) /* It has lone surrogates. */
        write_encoded(json, "{\"str\":", (tsr_py_bytes){.data = value.bytes, .size = value.size});
    else if (tsr_py_as_bytes(value, &bytes))
        tsr_node_bytes(json, bytes);
    else
        tsr_node_raw(json, "null");
}
