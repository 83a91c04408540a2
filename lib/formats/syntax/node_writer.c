#include "formats/syntax/node_writer.h"

#include <math.h>
#include <stdio.h>

#include "formats/syntax/json.h"

typedef struct {
    tsr_node_writer *json;
    uint8_t group[3];
    size_t count;
} base64_encoder;

static tsr_status pass_limit(const tsr_node_writer *json) {
    return TSR_FAIL(json->err, TSR_ERR_LIMIT,
                    "the checkpoint's structure and plain values pass the limit of %zu MiB; save long lists and large "
                    "values as tensors",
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

bool tsr_node_string(tsr_node_writer *json, const void *text, size_t size) {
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

void tsr_node_produced_base64(tsr_node_writer *json, tsr_producer produce, void *context) {
    base64_encoder encoder = {.json = json};
    tsr_node_raw(json, "\"");
    if (json->status == TSR_OK)
        json->status = produce(context, (tsr_sink){encode_base64, &encoder}, json->err);
    if (encoder.count > 0)
        flush_group(&encoder);
    tsr_node_raw(json, "\"");
}

static tsr_status produce_text(void *context, tsr_sink sink, tsr_error *err) {
    const tsr_text *text = context;
    return sink.write(sink.context, text->data, text->size, err);
}

void tsr_node_base64(tsr_node_writer *json, const void *data, size_t size) {
    tsr_node_produced_base64(json, produce_text, &(tsr_text){data, size});
}

void tsr_node_float(tsr_node_writer *json, double value) {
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

void tsr_node_scalar(tsr_node_writer *json, tsr_dtype dtype, const uint8_t *bytes) {
    tsr_node_raw(json, "{\"scalar\":[");
    tsr_node_name(json, tsr_dtype_name(dtype));
    tsr_node_raw(json, ",");
    tsr_node_base64(json, bytes, tsr_dtype_describe(dtype)->unit_bytes);
    tsr_node_raw(json, "]}");
}

void tsr_node_name(tsr_node_writer *json, const char *name) {
    if (!tsr_node_string(json, name, strlen(name)))
        tsr_node_raw(json, "\"?\"");
}

void tsr_node_shape(tsr_node_writer *json, const uint64_t *shape, uint32_t rank) {
    if (json->status == TSR_OK)
        json->status = tsr_json_write_numbers((tsr_sink){append, json}, shape, rank, json->err);
}
