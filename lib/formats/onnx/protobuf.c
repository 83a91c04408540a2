#include "formats/onnx/protobuf.h"

enum { MAX_VARINT_BYTES = 10, MORE = 0x80 };

static tsr_status read_varint(tsr_reader *reader, const char *name, uint64_t *out) {
    uint64_t start = tsr_reader_offset(reader);
    *out = 0;
    for (unsigned i = 0; i < MAX_VARINT_BYTES; i++) {
        uint8_t byte = 0;
        TSR_TRY(tsr_read_u8(reader, name, &byte));
        *out |= (uint64_t)(byte & ~MORE) << (7 * i);
        if (!(byte & MORE))
            return TSR_OK;
    }
    return TSR_FAIL_AT(reader->err, TSR_ERR_FORMAT, name, start, "is a varint of more than %d bytes", MAX_VARINT_BYTES);
}

static unsigned fixed_width(tsr_pb_wire wire) {
    return wire == TSR_PB_FIXED32 ? 4 : 8;
}

static tsr_status read_number(tsr_reader *reader, const char *name, tsr_pb_wire wire, uint64_t *out) {
    return wire == TSR_PB_VARINT ? read_varint(reader, name, out) : tsr_read_uint(reader, name, fixed_width(wire), out);
}

tsr_status tsr_pb_next(tsr_reader *message, const tsr_pb_schema *schema, tsr_pb_field *out) {
    *out = (tsr_pb_field){.offset = tsr_reader_offset(message)};
    uint64_t tag = 0;
    TSR_TRY(read_varint(message, schema->name, &tag));
    out->number = tag >> 3;
    tsr_pb_wire wire = tag & 7;
    if (out->number == 0 || (wire > TSR_PB_BYTES && wire != TSR_PB_FIXED32))
        return TSR_FAIL_AT(message->err, TSR_ERR_FORMAT, schema->name, out->offset,
                           "has no valid tag: field %" PRIu64 ", wire type %u", out->number, wire);

    const char *name = schema->name;
    if (out->number < schema->count && schema->rules[out->number].name) {
        out->rule = &schema->rules[out->number];
        name = out->rule->name;
        if (wire != out->rule->wire && !(wire == TSR_PB_BYTES && out->rule->packable))
            return TSR_FAIL_AT(message->err, TSR_ERR_FORMAT, name, out->offset, "has wire type %u, expected %u", wire,
                               out->rule->wire);
    }

    uint64_t size = 0;
    if (wire == TSR_PB_BYTES) {
        TSR_TRY(read_varint(message, name, &size));
    } else {
        tsr_reader ahead = *message;
        TSR_TRY(read_number(&ahead, name, wire, &out->value));
        size = ahead.pos - message->pos;
    }
    return tsr_read_part(message, name, size, &out->body);
}

tsr_status tsr_pb_find(tsr_reader message, const tsr_pb_schema *schema, uint64_t number, tsr_pb_field *out) {
    *out = (tsr_pb_field){0};
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, schema, &field));
        if (field.number == number)
            *out = field;
    }
    return TSR_OK;
}

tsr_status tsr_pb_number(tsr_pb_field *field, uint64_t *out) {
    return read_number(&field->body, field->rule->name, field->rule->wire, out);
}

tsr_status tsr_pb_count(const tsr_pb_field *field, uint64_t *out) {
    const tsr_reader *run = &field->body;
    bool whole = true;
    uint64_t count = 0;
    if (field->rule->wire == TSR_PB_VARINT) {
        for (size_t i = 0; i < run->size; i++)
            count += run->base[i] < MORE;
        whole = run->size == 0 || run->base[run->size - 1] < MORE;
    } else {
        count = run->size / fixed_width(field->rule->wire);
        whole = run->size % fixed_width(field->rule->wire) == 0;
    }
    *out = count;
    return whole ? TSR_OK
                 : TSR_FAIL_AT(run->err, TSR_ERR_FORMAT, field->rule->name, field->offset, "ends inside a number");
}

static tsr_status write_counted(tsr_pb_writer *writer, const void *data, size_t size) {
    return writer->output.write ? writer->output.write(writer->output.context, data, size, writer->err) : TSR_OK;
}

tsr_status tsr_pb_put_raw(tsr_pb_writer *writer, const void *data, size_t size) {
    writer->size += size;
    return write_counted(writer, data, size);
}

static tsr_status put_varint(tsr_pb_writer *writer, uint64_t value) {
    uint8_t bytes[MAX_VARINT_BYTES];
    size_t size = 0;
    for (; value >= MORE; value >>= 7)
        bytes[size++] = (uint8_t)(value | MORE);
    bytes[size++] = (uint8_t)value;
    return tsr_pb_put_raw(writer, bytes, size);
}

tsr_status tsr_pb_put_number(tsr_pb_writer *writer, unsigned number, uint64_t value) {
    TSR_TRY(put_varint(writer, number << 3 | TSR_PB_VARINT));
    return put_varint(writer, value);
}

tsr_status tsr_pb_put_head(tsr_pb_writer *writer, unsigned number, uint64_t size) {
    TSR_TRY(put_varint(writer, number << 3 | TSR_PB_BYTES));
    writer->size += size;
    return put_varint(writer, size);
}

tsr_status tsr_pb_put_text(tsr_pb_writer *writer, unsigned number, tsr_text text) {
    TSR_TRY(tsr_pb_put_head(writer, number, text.size));
    return write_counted(writer, text.data, text.size);
}

tsr_status tsr_pb_put_message(tsr_pb_writer *writer, unsigned number, tsr_pb_emitter emit, const void *subject) {
    tsr_pb_writer counter = {.side_size = writer->side_size, .err = writer->err};
    TSR_TRY(emit(&counter, subject));
    TSR_TRY(tsr_pb_put_head(writer, number, counter.size));
    tsr_pb_writer inner = *writer;
    writer->side_size = counter.side_size;
    return writer->output.write ? emit(&inner, subject) : TSR_OK;
}
