/* The encoding that all stored records share: LEB128 numbers, fixed 64-bit words, sized byte strings and tagged fields.
 * Failure is sticky on both sides, so a record is checked once, at its end. */
#ifndef TSR_BASE_CODEC_H
#define TSR_BASE_CODEC_H

#include "base/bytes.h"

/* Zeroed, it grows on the heap, and the owner frees `data`. */
typedef struct {
    uint8_t *data;
    size_t size, capacity;
    bool fixed, failed;
} tsr_encoder;

static inline tsr_encoder tsr_encoder_into(void *storage, size_t capacity) {
    return (tsr_encoder){.data = storage, .capacity = capacity, .fixed = true};
}

static inline tsr_bytes tsr_encoded(const tsr_encoder *out) {
    return tsr_bytes_of(out->data, out->size);
}

static inline tsr_status tsr_encoder_status(const tsr_encoder *out, tsr_error *err) {
    if (out->failed && out->fixed)
        return TSR_FAIL(err, TSR_ERR_LIMIT, "a record needs more than %zu bytes", out->capacity);
    return out->failed ? tsr_out_of_memory(err) : TSR_OK;
}

/* Appends `size` bytes, or as many zeros if `data` is NULL. */
static inline void tsr_put_raw(tsr_encoder *out, const void *data, size_t size) {
    if (size > out->capacity - out->size && !out->failed)
        out->failed = out->fixed || tsr_reserve(&out->data, &out->capacity, out->size + size, 1, NULL) != TSR_OK;
    if (out->failed || size == 0)
        return;
    if (data)
        memcpy(out->data + out->size, data, size);
    else
        memset(out->data + out->size, 0, size);
    out->size += size;
}

static inline void tsr_put_word(tsr_encoder *out, uint64_t word) {
    tsr_put_raw(out, &word, sizeof word);
}

static inline void tsr_put_number(tsr_encoder *out, uint64_t number) {
    do {
        uint8_t byte = (uint8_t)((number & 0x7F) | (number > 0x7F ? 0x80 : 0));
        tsr_put_raw(out, &byte, 1);
        number >>= 7;
    } while (number);
}

static inline void tsr_put_bytes(tsr_encoder *out, tsr_bytes bytes) {
    tsr_put_number(out, bytes.size);
    tsr_put_raw(out, bytes.data, bytes.size);
}

/* After a failure everything reads as zero or empty, and nothing is left. */
typedef struct {
    const uint8_t *next;
    size_t left;
    bool failed;
} tsr_decoder;

static inline tsr_decoder tsr_decode(tsr_bytes bytes) {
    return (tsr_decoder){.next = bytes.data, .left = bytes.size};
}

static inline bool tsr_require(tsr_decoder *in, bool condition) {
    if (!condition) {
        in->failed = true;
        in->left = 0;
    }
    return condition;
}

static inline tsr_bytes tsr_take_raw(tsr_decoder *in, uint64_t size) {
    if (!tsr_require(in, size <= in->left) || size == 0)
        return tsr_bytes_of("", 0);
    tsr_bytes bytes = {in->next, size};
    in->next += size;
    in->left -= size;
    return bytes;
}

static inline uint64_t tsr_take_word(tsr_decoder *in) {
    tsr_bytes bytes = tsr_take_raw(in, sizeof(uint64_t));
    return bytes.size ? tsr_load_word(bytes.data) : 0;
}

static inline uint64_t tsr_take_number(tsr_decoder *in) {
    uint64_t number = 0;
    for (unsigned shift = 0; tsr_require(in, in->left > 0 && (shift < 63 || *in->next <= 1)); shift += 7) {
        uint8_t byte = *in->next++;
        in->left--;
        number |= (uint64_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return number;
    }
    return 0;
}

static inline uint64_t tsr_take_at_most(tsr_decoder *in, uint64_t limit) {
    uint64_t number = tsr_take_number(in);
    return tsr_require(in, number <= limit) ? number : 0;
}

static inline tsr_bytes tsr_take_bytes(tsr_decoder *in) {
    return tsr_take_raw(in, tsr_take_number(in));
}

/* A reader may skip a field with an even tag. One with an odd tag changes what the record means. */
typedef struct {
    uint64_t tag;
    tsr_bytes body;
} tsr_field;

static inline bool tsr_must_understand(uint64_t tag) {
    return tag & 1;
}

static inline bool tsr_take_field(tsr_decoder *in, tsr_field *field) {
    if (in->left == 0)
        return false;
    field->tag = tsr_take_number(in);
    field->body = tsr_take_bytes(in);
    return !in->failed;
}

static inline void tsr_put_field(tsr_encoder *out, uint64_t tag, tsr_bytes body) {
    tsr_put_number(out, tag);
    tsr_put_bytes(out, body);
}

static inline void tsr_put_number_field(tsr_encoder *out, uint64_t tag, uint64_t number) {
    uint8_t storage[10];
    tsr_encoder body = tsr_encoder_into(storage, sizeof storage);
    tsr_put_number(&body, number);
    tsr_put_field(out, tag, tsr_encoded(&body));
}

#endif
