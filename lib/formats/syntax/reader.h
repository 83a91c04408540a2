/* Reads untrusted bytes, with bounds checks. Every error names the field and its offset in the file. */
#ifndef TSR_FORMATS_SYNTAX_READER_H
#define TSR_FORMATS_SYNTAX_READER_H

#include "base/base.h"

typedef struct {
    const uint8_t *base;
    size_t size, pos; /* pos <= size */
    uint64_t origin;  /* The offset of `base` in the file, for messages. */
    bool big_endian;
    tsr_error *err;
} tsr_reader;

static inline tsr_reader tsr_reader_over(const void *data, size_t size, tsr_error *err) {
    return (tsr_reader){.base = data, .size = size, .err = err};
}

static inline size_t tsr_reader_left(const tsr_reader *reader) {
    return reader->size - reader->pos;
}

static inline uint64_t tsr_reader_offset(const tsr_reader *reader) {
    return reader->origin + reader->pos;
}

/* Fails with "<field> at byte <offset> <complaint>". The complaint is a literal printf format and its arguments. */
#define TSR_FAIL_AT(err, status, field, offset, ...) \
    (tsr_describe_at((err), (status), (field), (offset), __VA_ARGS__), (status))

void tsr_describe_at(tsr_error *err, tsr_status status, const char *field, uint64_t offset, const char *format, ...)
    __attribute__((format(printf, 5, 6)));

/* Borrows the next `count` bytes. */
static inline tsr_status tsr_read_bytes(tsr_reader *reader, const char *field, uint64_t count, const uint8_t **out) {
    if (count > tsr_reader_left(reader))
        return TSR_FAIL_AT(reader->err, TSR_ERR_TRUNCATED, field, tsr_reader_offset(reader),
                           "is truncated: it needs %" PRIu64 " bytes, and %zu remain", count, tsr_reader_left(reader));
    *out = reader->base + reader->pos;
    reader->pos += count;
    return TSR_OK;
}

static inline tsr_status tsr_reader_skip(tsr_reader *reader, const char *field, uint64_t count) {
    const uint8_t *skipped = NULL;
    return tsr_read_bytes(reader, field, count, &skipped);
}

/* Borrows `count` items of `item_size` bytes, however large the product. */
static inline tsr_status tsr_read_array(tsr_reader *reader, const char *field, uint64_t count, size_t item_size,
                                        const uint8_t **out) {
    uint64_t size = 0;
    return tsr_read_bytes(reader, field, __builtin_mul_overflow(count, item_size, &size) ? UINT64_MAX : size, out);
}

/* An unsigned integer of 1 to 8 bytes, in the reader's byte order. */
static inline tsr_status tsr_read_uint(tsr_reader *reader, const char *field, unsigned width, uint64_t *out) {
    const uint8_t *bytes = NULL;
    TSR_TRY(tsr_read_bytes(reader, field, width, &bytes));
    uint64_t value = 0;
    memcpy(&value, bytes, width);
    *out = reader->big_endian ? __builtin_bswap64(value) >> (64 - 8 * width) : value;
    return TSR_OK;
}

#define TSR_DEFINE_READ(bits)                                                                               \
    static inline tsr_status tsr_read_u##bits(tsr_reader *reader, const char *field, uint##bits##_t *out) { \
        uint64_t value = 0;                                                                                 \
        TSR_TRY(tsr_read_uint(reader, field, (bits) / 8, &value));                                          \
        *out = (uint##bits##_t)value;                                                                       \
        return TSR_OK;                                                                                      \
    }
TSR_DEFINE_READ(8)
TSR_DEFINE_READ(16)
TSR_DEFINE_READ(32)
TSR_DEFINE_READ(64)
#undef TSR_DEFINE_READ

/* Moves to `pos`, counted from the reader's start. */
static inline tsr_status tsr_reader_seek(tsr_reader *reader, const char *field, uint64_t pos) {
    if (pos > reader->size)
        return TSR_FAIL_AT(reader->err, TSR_ERR_TRUNCATED, field, reader->origin + pos,
                           "is past the end, at byte %" PRIu64 ": truncated or damaged", reader->origin + reader->size);
    reader->pos = pos;
    return TSR_OK;
}

/* Takes the next `count` bytes as a reader of their own. */
static inline tsr_status tsr_read_part(tsr_reader *reader, const char *field, uint64_t count, tsr_reader *out) {
    tsr_reader part = *reader;
    part.origin = tsr_reader_offset(reader);
    part.size = count;
    part.pos = 0;
    TSR_TRY(tsr_read_bytes(reader, field, count, &part.base));
    *out = part;
    return TSR_OK;
}

#endif
