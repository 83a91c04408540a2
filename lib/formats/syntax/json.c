#include "formats/syntax/json.h"

#include <stdio.h>

#define MOST_IN_A_TREE TSR_MIB /* Jansson's nodes take some forty times the room of their text. */

int tsr_json_peek(tsr_reader *reader) {
    for (; reader->pos < reader->size; reader->pos++) {
        uint8_t byte = reader->base[reader->pos];
        if (byte != ' ' && byte != '\n' && byte != '\r' && byte != '\t')
            return byte;
    }
    return -1;
}

static tsr_status unexpected(tsr_reader *reader, const char *field, const char *expected) {
    int found = tsr_json_peek(reader);
    uint64_t offset = tsr_reader_offset(reader);
    if (found < 0)
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, offset, "ends early: expected %s", expected);
    if (found < ' ' || found > '~')
        return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, offset, "has the byte 0x%02x, expected %s", found,
                           expected);
    return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, offset, "has '%c', expected %s", found, expected);
}

bool tsr_json_accept(tsr_reader *reader, char symbol) {
    bool found = tsr_json_peek(reader) == symbol;
    reader->pos += found;
    return found;
}

static tsr_status decode(tsr_reader *reader, const char *field, size_t limit, json_t **out) {
    size_t size = tsr_min(tsr_reader_left(reader), limit);
    json_error_t error;
    *out = json_loadb((const char *)reader->base + reader->pos, size,
                      JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, &error);
    if (*out) {
        reader->pos += (size_t)error.position;
        return TSR_OK;
    }
    if (error.text[0] == '\0' || json_error_code(&error) == json_error_out_of_memory)
        return tsr_out_of_memory(reader->err);
    if ((size_t)error.position == limit)
        return TSR_FAIL_AT(reader->err, TSR_ERR_LIMIT, field, tsr_reader_offset(reader),
                           "is longer than the limit of %zu bytes; save the file with a shorter one", limit);
    return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, tsr_reader_offset(reader), "is not valid JSON: %s",
                       error.text);
}

tsr_status tsr_json_string(tsr_reader *reader, const char *field, tsr_arena *arena, tsr_text *out) {
    if (tsr_json_peek(reader) != '"')
        return unexpected(reader, field, "a string");
    const uint8_t *start = reader->base + reader->pos + 1;
    size_t size = 0, most = tsr_reader_left(reader) - 1;
    while (size < most && start[size] >= ' ' && start[size] != '"' && start[size] != '\\')
        size++;
    if (size < most && start[size] == '"' && tsr_is_utf8((const char *)start, size)) {
        *out = (tsr_text){size > 0 ? (const char *)start : "", size};
        reader->pos += size + 2;
        return TSR_OK;
    }
    json_t *string = NULL;
    TSR_TRY(decode(reader, field, INT32_MAX, &string));
    out->size = json_string_length(string);
    out->data = tsr_arena_copy(arena, json_string_value(string), out->size);
    json_decref(string);
    return out->data ? TSR_OK : tsr_out_of_memory(reader->err);
}

tsr_status tsr_json_next_member(tsr_reader *reader, const char *field, tsr_arena *arena, size_t *count, tsr_text *key) {
    *key = (tsr_text){0};
    if (*count == 0 && !tsr_json_accept(reader, '{'))
        return unexpected(reader, field, "an object");
    if (tsr_json_accept(reader, '}'))
        return TSR_OK;
    if ((*count)++ > 0 && !tsr_json_accept(reader, ','))
        return unexpected(reader, field, "',' or '}'");
    TSR_TRY(tsr_json_string(reader, field, arena, key));
    return tsr_json_accept(reader, ':') ? TSR_OK : unexpected(reader, field, "':'");
}

static tsr_status read_number(tsr_reader *reader, const char *field, uint64_t *out) {
    int first = tsr_json_peek(reader);
    if (first < '0' || first > '9')
        return unexpected(reader, field, "a whole number that is not negative");
    uint64_t offset = tsr_reader_offset(reader);
    *out = 0;
    do {
        if (__builtin_mul_overflow(*out, 10, out) ||
            __builtin_add_overflow(*out, reader->base[reader->pos++] - '0', out))
            return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, field, offset, "has a number that overflows 64 bits");
    } while (first != '0' && reader->pos < reader->size && (unsigned)(reader->base[reader->pos] - '0') <= 9);
    return TSR_OK;
}

tsr_status tsr_json_numbers(tsr_reader *reader, const char *field, uint64_t *numbers, size_t capacity, size_t *count) {
    if (!tsr_json_accept(reader, '['))
        return unexpected(reader, field, "an array");
    for (*count = 0; !tsr_json_accept(reader, ']'); ++*count) {
        uint64_t number = 0;
        if (*count > 0 && !tsr_json_accept(reader, ','))
            return unexpected(reader, field, "',' or ']' after a whole number");
        TSR_TRY(read_number(reader, field, &number));
        if (*count < capacity)
            numbers[*count] = number;
    }
    return TSR_OK;
}

tsr_status tsr_json_skip(tsr_reader *reader, const char *field, tsr_text *out) {
    if (tsr_json_peek(reader) < 0)
        return unexpected(reader, field, "a value");
    size_t start = reader->pos;
    json_t *value = NULL;
    TSR_TRY(decode(reader, field, MOST_IN_A_TREE, &value));
    json_decref(value);
    if (out)
        *out = (tsr_text){(const char *)reader->base + start, reader->pos - start};
    return TSR_OK;
}

tsr_status tsr_json_end(tsr_reader *reader, const char *field) {
    return tsr_json_peek(reader) < 0 ? TSR_OK : unexpected(reader, field, "nothing more");
}

/* ---- Writing ---- */

tsr_status tsr_sink_printf(tsr_sink sink, tsr_error *err, const char *format, ...) {
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return sink.write(sink.context, text, strlen(text), err);
}

tsr_status tsr_json_write_numbers(tsr_sink sink, const uint64_t *numbers, size_t count, tsr_error *err) {
    TSR_TRY(sink.write(sink.context, "[", 1, err));
    for (size_t i = 0; i < count; i++)
        TSR_TRY(tsr_sink_printf(sink, err, "%s%" PRIu64, i ? "," : "", numbers[i]));
    return sink.write(sink.context, "]", 1, err);
}

typedef struct {
    tsr_sink sink;
    tsr_error *err;
    tsr_status status;
} dump;

static int dump_piece(const char *text, size_t size, void *context) {
    dump *to = context;
    to->status = to->sink.write(to->sink.context, text, size, to->err);
    return to->status == TSR_OK ? 0 : -1;
}

tsr_status tsr_json_write_string(tsr_sink sink, const char *text, size_t size, tsr_error *err) {
    json_t *string = json_stringn_nocheck(text, size);
    dump to = {sink, err, TSR_OK};
    bool failed = !string || json_dump_callback(string, dump_piece, &to, JSON_ENCODE_ANY) != 0;
    json_decref(string);
    return failed && to.status == TSR_OK ? tsr_out_of_memory(err) : to.status;
}
