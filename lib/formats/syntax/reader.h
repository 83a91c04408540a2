/* The one way through untrusted bytes. Every refusal names the field and its offset in the file. */
#ifndef TSR_CURSOR_H
#define TSR_CURSOR_H

#include "base/base.h"

typedef struct {
    const uint8_t *base;
    size_t size, pos; /* pos <= size */
    uint64_t origin;  /* The offset of `base` in the file, for messages. */
    bool big_endian;
    tsr_error *err;
} tsr_cursor;

static inline tsr_cursor tsr_cursor_over(const void *data, size_t size, tsr_error *err) {
    return (tsr_cursor){.base = data, .size = size, .err = err};
}

static inline size_t tsr_cursor_left(const tsr_cursor *cursor) {
    return cursor->size - cursor->pos;
}

static inline uint64_t tsr_cursor_offset(const tsr_cursor *cursor) {
    return cursor->origin + cursor->pos;
}

/* Fails with "<field> at byte <offset> <complaint>". The complaint is a literal printf format and its arguments. */
#define TSR_FAIL_AT(err, status, field, offset, ...) \
    (tsr_describe_at((err), (status), (field), (offset), __VA_ARGS__), (status))

void tsr_describe_at(tsr_error *err, tsr_status status, const char *field, uint64_t offset, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

/* Borrows the next `count` bytes. */
static inline tsr_status tsr_read_bytes(tsr_cursor *cursor, const char *field, uint64_t count, const uint8_t **out) {
    if (count > tsr_cursor_left(cursor))
        return TSR_FAIL_AT(cursor->err, TSR_ERR_TRUNCATED, field, tsr_cursor_offset(cursor),
                           "is truncated: it needs %" PRIu64 " bytes, and %zu remain", count, tsr_cursor_left(cursor));
    *out = cursor->base + cursor->pos;
    cursor->pos += count;
    return TSR_OK;
}

static inline tsr_status tsr_cursor_skip(tsr_cursor *cursor, const char *field, uint64_t count) {
    const uint8_t *skipped = NULL;
    return tsr_read_bytes(cursor, field, count, &skipped);
}

/* Borrows `count` items of `item_size` bytes, however large the product. */
static inline tsr_status tsr_read_array(tsr_cursor *cursor, const char *field, uint64_t count, size_t item_size,
                                        const uint8_t **out) {
    uint64_t size = 0;
    return tsr_read_bytes(cursor, field, __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size, out);
}

/* An unsigned integer of 1 to 8 bytes, in the cursor's byte order. */
static inline tsr_status tsr_read_uint(tsr_cursor *cursor, const char *field, unsigned width, uint64_t *out) {
    const uint8_t *bytes = NULL;
    TSR_TRY(tsr_read_bytes(cursor, field, width, &bytes));
    uint64_t value = 0;
    memcpy(&value, bytes, width);
    *out = cursor->big_endian ? __builtin_bswap64(value) >> (64 - 8 * width) : value;
    return TSR_OK;
}

#define TSR_DEFINE_READ(bits)                                                                               \
    static inline tsr_status tsr_read_u##bits(tsr_cursor *cursor, const char *field, uint##bits##_t *out) { \
        uint64_t value = 0;                                                                                 \
        TSR_TRY(tsr_read_uint(cursor, field, (bits) / 8, &value));                                          \
        *out = (uint##bits##_t)value;                                                                       \
        return TSR_OK;                                                                                      \
    }
TSR_DEFINE_READ(8)
TSR_DEFINE_READ(16)
TSR_DEFINE_READ(32)
TSR_DEFINE_READ(64)
#undef TSR_DEFINE_READ

/* Moves to `pos`, counted from the cursor's start. */
static inline tsr_status tsr_cursor_seek(tsr_cursor *cursor, const char *field, uint64_t pos) {
    if (pos > cursor->size)
        return TSR_FAIL_AT(cursor->err, TSR_ERR_TRUNCATED, field, cursor->origin + pos,
                           "is past the end, at byte %" PRIu64 ": truncated or damaged", cursor->origin + cursor->size);
    cursor->pos = pos;
    return TSR_OK;
}

/* Takes the next `count` bytes as a cursor of their own. */
static inline tsr_status tsr_read_cursor(tsr_cursor *cursor, const char *field, uint64_t count, tsr_cursor *out) {
    tsr_cursor part = *cursor;
    part.origin = tsr_cursor_offset(cursor);
    part.size = count;
    part.pos = 0;
    TSR_TRY(tsr_read_bytes(cursor, field, count, &part.base));
    *out = part;
    return TSR_OK;
}

#endif
