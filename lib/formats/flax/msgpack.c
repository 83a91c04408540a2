#include "formats/flax/msgpack.h"

/* An item starts with a tag. Outside the range below, the tag holds the value or the length itself:
 *
 *   0xxxxxxx 0 to 127    1000xxxx map    1001xxxx array    101xxxxx string    111xxxxx -32 to -1
 */
enum { FIRST_TAG = 0xC0, UNUSED_TAG = 0xC1, TRUE_TAG = 0xC3, LAST_TAG = 0xDF };

/* `width` bytes after the tag give the value or the length, big-endian. Without them, the length is `size`. */
static const struct {
    uint8_t kind, width, size;
} tags[] = {
#define ROW(kind, width, size) \
    { TSR_MSGPACK_##kind, width, size }
    ROW(NIL, 0, 0),        ROW(NIL, 0, 0),       ROW(BOOL, 0, 0),      ROW(BOOL, 0, 0),      /* C0 */
    ROW(BYTES, 1, 0),      ROW(BYTES, 2, 0),     ROW(BYTES, 4, 0),     ROW(EXTENSION, 1, 0), /* C4 */
    ROW(EXTENSION, 2, 0),  ROW(EXTENSION, 4, 0), ROW(FLOAT, 4, 0),     ROW(FLOAT, 8, 0),     /* C8 */
    ROW(UNSIGNED, 1, 0),   ROW(UNSIGNED, 2, 0),  ROW(UNSIGNED, 4, 0),  ROW(UNSIGNED, 8, 0),  /* CC */
    ROW(NEGATIVE, 1, 0),   ROW(NEGATIVE, 2, 0),  ROW(NEGATIVE, 4, 0),  ROW(NEGATIVE, 8, 0),  /* D0 */
    ROW(EXTENSION, 0, 1),  ROW(EXTENSION, 0, 2), ROW(EXTENSION, 0, 4), ROW(EXTENSION, 0, 8), /* D4 */
    ROW(EXTENSION, 0, 16), ROW(STRING, 1, 0),    ROW(STRING, 2, 0),    ROW(STRING, 4, 0),    /* D8 */
    ROW(ARRAY, 2, 0),      ROW(ARRAY, 4, 0),     ROW(MAP, 2, 0),       ROW(MAP, 4, 0),       /* DC */
#undef ROW
};

static void decode_short_tag(uint8_t tag, tsr_msgpack_item *out) {
    if (tag < 0x80) {
        out->kind = TSR_MSGPACK_UNSIGNED;
        out->value = tag;
    } else if (tag > LAST_TAG) {
        out->kind = TSR_MSGPACK_NEGATIVE;
        out->value = (uint64_t)(tag - 256);
    } else {
        out->kind = tag < 0x90 ? TSR_MSGPACK_MAP : tag < 0xA0 ? TSR_MSGPACK_ARRAY : TSR_MSGPACK_STRING;
        out->value = tag & (tag < 0xA0 ? 0x0F : 0x1F);
    }
}

static tsr_status read_after_tag(tsr_reader *reader, const char *field, uint8_t tag, tsr_msgpack_item *out) {
    if (tag == UNUSED_TAG)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, out->offset, "starts with c1, which is no MessagePack");
    unsigned width = tags[tag - FIRST_TAG].width;
    out->kind = tags[tag - FIRST_TAG].kind;
    out->value = tag == TRUE_TAG ? 1 : tags[tag - FIRST_TAG].size;
    if (width == 0)
        return TSR_OK;
    TSR_TRY(tsr_read_uint(reader, field, width, &out->value));
    if (out->kind == TSR_MSGPACK_NEGATIVE) {
        uint64_t sign = (uint64_t)1 << (8 * width - 1);
        out->kind = out->value & sign ? TSR_MSGPACK_NEGATIVE : TSR_MSGPACK_UNSIGNED;
        out->value = (out->value ^ sign) - sign;
    } else if (out->kind == TSR_MSGPACK_FLOAT) {
        float single = 0;
        memcpy(&single, &out->value, sizeof single);
        memcpy(&out->real, &out->value, sizeof out->real);
        out->real = width == sizeof single ? single : out->real;
    }
    return TSR_OK;
}

tsr_status tsr_msgpack_next(tsr_reader *reader, const char *field, tsr_msgpack_item *out) {
    uint8_t tag = 0;
    *out = (tsr_msgpack_item){.offset = tsr_reader_offset(reader)};
    reader->big_endian = true;
    TSR_TRY(tsr_read_u8(reader, field, &tag));
    if (tag < FIRST_TAG || tag > LAST_TAG)
        decode_short_tag(tag, out);
    else
        TSR_TRY(read_after_tag(reader, field, tag, out));
    uint64_t size = out->value;
    if (out->kind == TSR_MSGPACK_EXTENSION)
        TSR_TRY(tsr_read_uint(reader, field, 1, &out->value));
    bool has_body = out->kind >= TSR_MSGPACK_STRING && out->kind <= TSR_MSGPACK_EXTENSION;
    return has_body ? tsr_read_part(reader, field, size, &out->body) : TSR_OK;
}

static bool is_text(tsr_msgpack_kind kind) {
    return kind == TSR_MSGPACK_STRING || kind == TSR_MSGPACK_BYTES;
}

tsr_status tsr_msgpack_expect(tsr_reader *reader, const char *field, tsr_msgpack_kind kind, tsr_msgpack_item *out) {
    static const char *const names[] = {"nil",      "a bool", "a whole number", "a negative number", "a float",
                                        "a string", "bytes",  "an extension",   "an array",          "a map"};
    TSR_TRY(tsr_msgpack_next(reader, field, out));
    if (out->kind != kind && !(is_text(kind) && is_text(out->kind)))
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, out->offset, "is %s, expected %s", names[out->kind],
                           names[kind]);
    return TSR_OK;
}
