#include "formats/syntax/cbor.h"

#include <cbor.h>
#include <math.h>

#include "formats/format.h"
#include "tsrdb_quant.h"

enum { BREAK = 0xFF, HALF = 0xF9, MAX_HEAD = 9 };

#define CALLBACK_WITH(name, type, item_kind, member)    \
    static void name(void *context, type value) {       \
        ((tsr_cbor_item *)context)->kind = (item_kind); \
        ((tsr_cbor_item *)context)->member = value;     \
    }
#define INTEGER_CALLBACKS(bits)                                            \
    CALLBACK_WITH(on_uint##bits, uint##bits##_t, TSR_CBOR_UNSIGNED, value) \
    CALLBACK_WITH(on_negint##bits, uint##bits##_t, TSR_CBOR_NEGATIVE, value)
#define CALLBACK_OF_STRING(name, item_kind)                           \
    static void name(void *context, cbor_data data, size_t size) {    \
        ((tsr_cbor_item *)context)->kind = (item_kind);               \
        ((tsr_cbor_item *)context)->text = tsr_text_over(data, size); \
    }
#define CALLBACK_OF_MARK(name, item_kind, is_indefinite)          \
    static void name(void *context) {                             \
        ((tsr_cbor_item *)context)->kind = (item_kind);           \
        ((tsr_cbor_item *)context)->indefinite = (is_indefinite); \
    }
INTEGER_CALLBACKS(8)
INTEGER_CALLBACKS(16)
INTEGER_CALLBACKS(32)
INTEGER_CALLBACKS(64)
CALLBACK_WITH(on_array, size_t, TSR_CBOR_ARRAY, value)
CALLBACK_WITH(on_map, size_t, TSR_CBOR_MAP, value)
CALLBACK_WITH(on_tag, uint64_t, TSR_CBOR_TAG, value)
CALLBACK_WITH(on_bool, bool, TSR_CBOR_BOOL, value)
CALLBACK_WITH(on_float, float, TSR_CBOR_FLOAT, real)
CALLBACK_WITH(on_double, double, TSR_CBOR_FLOAT, real)
CALLBACK_OF_STRING(on_bytes, TSR_CBOR_BYTES)
CALLBACK_OF_STRING(on_text, TSR_CBOR_TEXT)
CALLBACK_OF_MARK(on_chunks, TSR_CBOR_CHUNKS, true)
CALLBACK_OF_MARK(on_open_array, TSR_CBOR_ARRAY, true)
CALLBACK_OF_MARK(on_open_map, TSR_CBOR_MAP, true)
CALLBACK_OF_MARK(on_null, TSR_CBOR_NULL, false)
CALLBACK_OF_MARK(on_other, TSR_CBOR_OTHER, false)

static const struct cbor_callbacks callbacks = {
    .uint8 = on_uint8,
    .uint16 = on_uint16,
    .uint32 = on_uint32,
    .uint64 = on_uint64,
    .negint8 = on_negint8,
    .negint16 = on_negint16,
    .negint32 = on_negint32,
    .negint64 = on_negint64,
    .byte_string = on_bytes,
    .byte_string_start = on_chunks,
    .string = on_text,
    .string_start = on_chunks,
    .array_start = on_array,
    .indef_array_start = on_open_array,
    .map_start = on_map,
    .indef_map_start = on_open_map,
    .tag = on_tag,
    .float2 = on_float,
    .float4 = on_float,
    .float8 = on_double,
    .undefined = on_other,
    .null = on_null,
    .boolean = on_bool,
    .indef_break = on_other,
};

static bool at_break(const tsr_reader *reader) {
    return tsr_reader_left(reader) > 0 && reader->base[reader->pos] == BREAK;
}

tsr_status tsr_cbor_next(tsr_reader *reader, const char *field, tsr_cbor_item *out) {
    *out = (tsr_cbor_item){.offset = tsr_reader_offset(reader)};
    struct cbor_decoder_result result = {.status = CBOR_DECODER_NEDATA};
    if (tsr_reader_left(reader) > 0)
        result = cbor_stream_decode(reader->base + reader->pos, tsr_reader_left(reader), &callbacks, out);
    if (result.status == CBOR_DECODER_NEDATA || out->text.size > tsr_reader_left(reader))
        return TSR_FAIL_AT(reader->err, TSR_ERR_TRUNCATED, field, out->offset, "runs past the end of the manifest");
    if (result.status != CBOR_DECODER_FINISHED || at_break(reader))
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, out->offset, "is not valid CBOR");
    return tsr_reader_skip(reader, field, result.read);
}

tsr_status tsr_cbor_expect(tsr_reader *reader, const char *field, tsr_cbor_kind kind, tsr_cbor_item *out) {
    static const char *const names[] = {
        [TSR_CBOR_OTHER] = "undefined", [TSR_CBOR_UNSIGNED] = "a number", [TSR_CBOR_NEGATIVE] = "negative",
        [TSR_CBOR_BYTES] = "bytes",     [TSR_CBOR_TEXT] = "text",         [TSR_CBOR_CHUNKS] = "a string in chunks",
        [TSR_CBOR_ARRAY] = "an array",  [TSR_CBOR_MAP] = "a map",         [TSR_CBOR_TAG] = "a tag",
        [TSR_CBOR_FLOAT] = "a float",   [TSR_CBOR_BOOL] = "a bool",       [TSR_CBOR_NULL] = "null"};
    TSR_TRY(tsr_cbor_next(reader, field, out));
    if (out->kind != kind)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, out->offset, "is %s, expected %s", names[out->kind],
                           names[kind]);
    return TSR_OK;
}

bool tsr_cbor_more(tsr_reader *reader, tsr_cbor_item *container) {
    if (container->indefinite) {
        bool ends = at_break(reader);
        reader->pos += ends;
        return !ends;
    }
    if (container->value == 0)
        return false;
    container->value--;
    return true;
}

static tsr_status skip(tsr_reader *reader, const char *field, unsigned depth) {
    tsr_cbor_item item;
    TSR_TRY(tsr_cbor_next(reader, field, &item));
    if (depth > TSR_LIMIT_DEPTH)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, field, item.offset,
                           "is nested more than %d deep; save the file with flatter values", TSR_LIMIT_DEPTH);
    if (item.kind == TSR_CBOR_TAG)
        return skip(reader, field, depth + 1);
    bool holds_items = item.indefinite || item.kind == TSR_CBOR_ARRAY || item.kind == TSR_CBOR_MAP;
    while (holds_items && tsr_cbor_more(reader, &item)) {
        TSR_TRY(skip(reader, field, depth + 1));
        if (item.kind == TSR_CBOR_MAP)
            TSR_TRY(skip(reader, field, depth + 1));
    }
    return TSR_OK;
}

tsr_status tsr_cbor_take(tsr_reader *reader, const char *field, tsr_reader *out) {
    tsr_reader ahead = *reader;
    TSR_TRY(skip(&ahead, field, 0));
    return tsr_read_part(reader, field, ahead.pos - reader->pos, out);
}

tsr_status tsr_cbor_entry(tsr_reader *reader, const char *field, tsr_text *key, tsr_reader *value) {
    tsr_cbor_item item;
    TSR_TRY(tsr_cbor_expect(reader, "key", TSR_CBOR_TEXT, &item));
    *key = item.text;
    return tsr_cbor_take(reader, field, value);
}

tsr_status tsr_cbor_members(tsr_reader map, const char *field, tsr_cbor_member *const *members, size_t count) {
    for (size_t i = 0; i < count; i++)
        members[i]->at = (tsr_reader){.origin = tsr_reader_offset(&map), .err = map.err};
    tsr_cbor_item head, key;
    TSR_TRY(tsr_cbor_expect(&map, field, TSR_CBOR_MAP, &head));
    while (tsr_cbor_more(&map, &head)) {
        tsr_reader key_bytes, value;
        TSR_TRY(tsr_cbor_take(&map, field, &key_bytes));
        TSR_TRY(tsr_cbor_next(&key_bytes, field, &key));
        TSR_TRY(tsr_cbor_take(&map, field, &value));
        for (size_t i = 0; i < count && key.kind == TSR_CBOR_TEXT; i++) {
            if (!tsr_text_is(key.text, members[i]->key))
                continue;
            if (members[i]->at.size)
                return TSR_FAIL_AT(map.err, TSR_ERR_FORMAT, members[i]->key, key.offset, "is given twice");
            if (value.base[0] != (CBOR_CTRL_NULL | 0xE0)) /* Some writers give null for an absent member. */
                members[i]->at = value;
        }
    }
    return TSR_OK;
}

tsr_status tsr_cbor_open(tsr_cbor_member *member, tsr_cbor_kind kind, tsr_cbor_item *out) {
    if (member->at.size == 0)
        return TSR_FAIL_AT(member->at.err, TSR_ERR_FORMAT, "the map", member->at.origin, "lacks the key '%s'",
                           member->key);
    return tsr_cbor_expect(&member->at, member->key, kind, out);
}

tsr_status tsr_cbor_number(tsr_cbor_member member, uint64_t *out) {
    tsr_cbor_item item;
    TSR_TRY(tsr_cbor_open(&member, TSR_CBOR_UNSIGNED, &item));
    *out = item.value;
    return TSR_OK;
}

tsr_status tsr_cbor_text(tsr_cbor_member member, tsr_text *out) {
    tsr_cbor_item item;
    TSR_TRY(tsr_cbor_open(&member, TSR_CBOR_TEXT, &item));
    *out = item.text;
    return TSR_OK;
}

tsr_status tsr_cbor_optional_text(tsr_cbor_member member, tsr_text *out) {
    *out = TSR_TEXT("");
    return member.at.size ? tsr_cbor_text(member, out) : TSR_OK;
}

static tsr_status emit(const tsr_cbor_writer *writer, const void *data, size_t size) {
    return writer->sink.write(writer->sink.context, data, size, writer->err);
}

tsr_status tsr_cbor_put(const tsr_cbor_writer *writer, tsr_cbor_kind kind, uint64_t value) {
    unsigned char head[MAX_HEAD];
    switch (kind) {
    case TSR_CBOR_UNSIGNED:
        return emit(writer, head, cbor_encode_uint(value, head, sizeof head));
    case TSR_CBOR_NEGATIVE:
        return emit(writer, head, cbor_encode_negint(value, head, sizeof head));
    case TSR_CBOR_BYTES:
        return emit(writer, head, cbor_encode_bytestring_start(value, head, sizeof head));
    case TSR_CBOR_TEXT:
        return emit(writer, head, cbor_encode_string_start(value, head, sizeof head));
    case TSR_CBOR_ARRAY:
        return emit(writer, head, cbor_encode_array_start(value, head, sizeof head));
    case TSR_CBOR_MAP:
        return emit(writer, head, cbor_encode_map_start(value, head, sizeof head));
    case TSR_CBOR_BOOL:
        return emit(writer, head, cbor_encode_bool(value != 0, head, sizeof head));
    default:
        return emit(writer, head, cbor_encode_null(head, sizeof head));
    }
}

tsr_status tsr_cbor_put_signed(const tsr_cbor_writer *writer, int64_t value) {
    return value < 0 ? tsr_cbor_put(writer, TSR_CBOR_NEGATIVE, ~(uint64_t)value)
                     : tsr_cbor_put(writer, TSR_CBOR_UNSIGNED, (uint64_t)value);
}

/* In the narrowest width that is exact. libcbor 0.8 gets subnormal halves wrong, so halves are made here. */
tsr_status tsr_cbor_put_float(const tsr_cbor_writer *writer, double value) {
    uint16_t half = 0x7E00; /* The one NaN allowed. */
    double widened = value;
    if (!isnan(value)) {
        TSR_TRY(tsr_convert(TSR_DTYPE_F64, &value, 1, TSR_DTYPE_F16, &half, sizeof half, writer->err));
        TSR_TRY(tsr_convert(TSR_DTYPE_F16, &half, 1, TSR_DTYPE_F64, &widened, sizeof widened, writer->err));
    }
    unsigned char bytes[MAX_HEAD] = {HALF, (unsigned char)(half >> 8), (unsigned char)half};
    if (isnan(value) || widened == value)
        return emit(writer, bytes, 1 + sizeof half);
    if ((double)(float)value == value)
        return emit(writer, bytes, cbor_encode_single((float)value, bytes, sizeof bytes));
    return emit(writer, bytes, cbor_encode_double(value, bytes, sizeof bytes));
}

tsr_status tsr_cbor_put_string(const tsr_cbor_writer *writer, tsr_cbor_kind kind, tsr_text text) {
    TSR_TRY(tsr_cbor_put(writer, kind, text.size));
    return emit(writer, text.data, text.size);
}

tsr_status tsr_cbor_put_text(const tsr_cbor_writer *writer, const char *text) {
    return tsr_cbor_put_string(writer, TSR_CBOR_TEXT, tsr_text_of(text));
}

int tsr_cbor_compare_keys(const void *left, const void *right) {
    const tsr_text *a = left, *b = right;
    return a->size != b->size ? tsr_compare_numbers(a->size, b->size) : tsr_text_compare(*a, *b);
}
