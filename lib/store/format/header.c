#include "store/format/header.h"

#include "tensor/tensor.h"

enum { FIELD_QUANT = 1, FIELD_TIE = 2, FIELD_SHARD = 4, FIELD_SIDE_FILE = 6 };

static void put_numbers(tsr_encoder *out, const uint64_t *numbers, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        tsr_put_number(out, numbers ? numbers[i] : 0);
}

static void take_numbers(tsr_decoder *in, uint64_t *numbers, uint32_t count) {
    for (uint32_t i = 0; i < count; i++)
        numbers[i] = tsr_take_number(in);
}

bool tsr_header_decode(tsr_bytes encoded, tsr_header *out) {
    tsr_decoder in = tsr_decode(encoded);
    out->dtype = (uint32_t)tsr_take_at_most(&in, TSR_DTYPE_LIMIT);
    out->rank = (uint32_t)tsr_take_at_most(&in, TSR_MAX_RANK);
    take_numbers(&in, out->shape, out->rank);
    out->part_count = (uint32_t)tsr_take_at_most(&in, TSR_MAX_PARTS);
    for (uint32_t i = 0; i < out->part_count; i++) {
        out->roles[i] = (uint32_t)tsr_take_at_most(&in, UINT32_MAX);
        out->parts[i] = tsr_take_extent(&in);
        tsr_require(&in, out->parts[i].size > 0 && (i == 0 || out->roles[i] > out->roles[i - 1]));
    }
    out->fields = tsr_bytes_of(in.next, in.left);
    for (tsr_field field; tsr_take_field(&in, &field);)
        continue;
    return !in.failed && encoded.size <= TSR_MAX_HEADER;
}

void tsr_header_encode(tsr_encoder *out, const tsr_header *header) {
    tsr_put_number(out, header->dtype);
    tsr_put_number(out, header->rank);
    put_numbers(out, header->shape, header->rank);
    tsr_put_number(out, header->part_count);
    for (uint32_t i = 0; i < header->part_count; i++) {
        tsr_put_number(out, header->roles[i]);
        tsr_put_extent(out, &header->parts[i]);
    }
    tsr_put_raw(out, header->fields.data, header->fields.size);
}

const tsr_extent *tsr_header_part(const tsr_header *header, uint32_t role) {
    for (uint32_t i = 0; i < header->part_count; i++)
        if (header->roles[i] == role)
            return &header->parts[i];
    return NULL;
}

bool tsr_header_set_part(tsr_header *header, uint32_t role, const tsr_extent *extent) {
    uint32_t at = 0;
    while (at < header->part_count && header->roles[at] < role)
        at++;
    uint32_t from = at + (at < header->part_count && header->roles[at] == role);
    uint32_t to = at + (extent->size > 0), later = header->part_count - from;
    if (to + later > TSR_MAX_PARTS)
        return false;
    memmove(header->roles + to, header->roles + from, later * sizeof header->roles[0]);
    memmove(header->parts + to, header->parts + from, later * sizeof header->parts[0]);
    header->part_count = to + later;
    if (extent->size > 0) {
        header->roles[at] = role;
        header->parts[at] = *extent;
    }
    return true;
}

static uint64_t first_value_bits(const void *values, tsr_dtype dtype) {
    uint64_t bits = 0;
    memcpy(&bits, values, tsr_dtype_describe(dtype)->unit_bytes);
    return bits;
}

static void put_quant(tsr_encoder *out, const tsr_quant *quant, uint32_t rank) {
    bool affine = quant->scheme == TSR_SCHEME_AFFINE;
    tsr_put_number(out, quant->scheme);
    tsr_put_number(out, quant->scale_dtype);
    tsr_put_number(out, affine ? quant->zero_dtype : 0);
    put_numbers(out, quant->block, rank);
    tsr_put_number(out, quant->count);
    if (quant->count == 1) {
        tsr_put_word(out, first_value_bits(quant->scales, quant->scale_dtype));
        tsr_put_word(out, affine ? first_value_bits(quant->zero_points, quant->zero_dtype) : 0);
    }
}

void tsr_header_put_fields(tsr_encoder *out, const tsr_tensor *tensor) {
    uint8_t storage[TSR_MAX_HEADER / 4];
    if (tensor->quant) {
        tsr_encoder body = tsr_encoder_into(storage, sizeof storage);
        put_quant(&body, tensor->quant, tensor->rank);
        tsr_put_field(out, FIELD_QUANT, tsr_encoded(&body));
    }
    if (tensor->shard) {
        tsr_encoder body = tsr_encoder_into(storage, sizeof storage);
        put_numbers(&body, tensor->shard->global_shape, tensor->rank);
        put_numbers(&body, tensor->shard->offset, tensor->rank);
        tsr_put_field(out, FIELD_SHARD, tsr_encoded(&body));
    }
}

uint64_t tsr_header_tie_group(const tsr_header *header) {
    tsr_decoder in = tsr_decode(header->fields);
    for (tsr_field field; tsr_take_field(&in, &field);)
        if (field.tag == FIELD_TIE && field.body.size == sizeof(uint64_t))
            return tsr_load_word(field.body.data);
    return 0;
}

void tsr_header_put_retied_fields(tsr_encoder *out, const tsr_header *header, uint64_t tie_group) {
    tsr_decoder in = tsr_decode(header->fields);
    for (tsr_field field; tsr_take_field(&in, &field);)
        if (field.tag != FIELD_TIE)
            tsr_put_field(out, field.tag, field.body);
    if (tie_group)
        tsr_put_field(out, FIELD_TIE, tsr_bytes_of(&tie_group, sizeof tie_group));
}

void tsr_header_put_side_file_mark(tsr_encoder *out) {
    tsr_put_field(out, FIELD_SIDE_FILE, TSR_NO_BYTES);
}

bool tsr_header_has_side_file_mark(const tsr_header *header) {
    tsr_decoder in = tsr_decode(header->fields);
    for (tsr_field field; tsr_take_field(&in, &field);)
        if (field.tag == FIELD_SIDE_FILE)
            return true;
    return false;
}

static void take_quant(tsr_decoder *in, uint32_t rank, tsr_header_details *out) {
    out->quantized = true;
    out->quant = (tsr_quant){.struct_size = sizeof out->quant};
    out->quant.scheme = (tsr_scheme)tsr_take_at_most(in, UINT16_MAX);
    out->quant.scale_dtype = (tsr_dtype)tsr_take_at_most(in, TSR_DTYPE_LIMIT);
    out->quant.zero_dtype = (tsr_dtype)tsr_take_at_most(in, TSR_DTYPE_LIMIT);
    take_numbers(in, out->block, rank);
    out->quant.count = tsr_take_at_most(in, TSR_MAX_EXTENT / sizeof(double));
    out->scale = out->quant.count == 1 ? tsr_take_word(in) : 0;
    out->zero_point = out->quant.count == 1 ? tsr_take_word(in) : 0;
}

static void take_shard(tsr_decoder *in, const tsr_header *header, tsr_header_details *out) {
    out->sharded = true;
    take_numbers(in, out->global_shape, header->rank);
    take_numbers(in, out->offset, header->rank);
    for (uint32_t i = 0; i < header->rank; i++)
        tsr_require(in, out->offset[i] <= out->global_shape[i] &&
                            header->shape[i] <= out->global_shape[i] - out->offset[i]);
}

static tsr_status too_new(const char *name, const char *what, uint64_t number, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_UNSUPPORTED, "tensor '%s' uses %s %" PRIu64 ", which needs a later tsrdb", name, what,
                    number);
}

static tsr_status contradictory(const char *name, const char *what, tsr_error *err) {
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "tensor '%s' is damaged: its header is wrong about its %s", name, what);
}

static uint64_t part_size(const tsr_header *header, tsr_role role) {
    const tsr_extent *part = tsr_header_part(header, role);
    return part ? part->size : 0;
}

static tsr_status check_quant(const tsr_header *header, const tsr_header_details *details, const char *name,
                              tsr_error *err) {
    tsr_quant quant = details->quant;
    quant.block = details->block;
    const tsr_dtype_info *scale = tsr_dtype_describe(quant.scale_dtype), *zero = tsr_dtype_describe(quant.zero_dtype);
    if (quant.scheme != TSR_SCHEME_SYMMETRIC && quant.scheme != TSR_SCHEME_AFFINE)
        return too_new(name, "quantization scheme", quant.scheme, err);
    if (!scale || !zero)
        return too_new(name, "dtype", scale ? quant.zero_dtype : quant.scale_dtype, err);
    tsr_tensor tensor =
        TSR_SIZED(tsr_tensor, .dtype = (tsr_dtype)header->dtype, .rank = header->rank, .shape = header->shape);
    uint64_t in_parts = quant.count == 1 ? 0 : quant.count;
    if (tsr_quant_check_layout(&quant, &tensor, name, NULL) != TSR_OK ||
        part_size(header, TSR_ROLE_SCALES) != in_parts * scale->unit_bytes ||
        part_size(header, TSR_ROLE_ZERO_POINTS) !=
            (quant.scheme == TSR_SCHEME_AFFINE ? in_parts * zero->unit_bytes : 0))
        return contradictory(name, "quantization", err);
    return TSR_OK;
}

tsr_status tsr_header_explain(const tsr_header *header, const char *name, tsr_header_details *out, tsr_error *err) {
    out->quantized = out->sharded = false;
    out->tie_group = 0;
    tsr_decoder in = tsr_decode(header->fields);
    for (tsr_field field; tsr_take_field(&in, &field);) {
        tsr_decoder body = tsr_decode(field.body);
        if (field.tag == FIELD_QUANT)
            take_quant(&body, header->rank, out);
        else if (field.tag == FIELD_SHARD)
            take_shard(&body, header, out);
        else if (field.tag == FIELD_TIE)
            out->tie_group = tsr_take_word(&body);
        else if (tsr_must_understand(field.tag))
            return too_new(name, "header field", field.tag, err);
        if (body.failed)
            return contradictory(name, "fields", err);
    }
    if (!tsr_dtype_describe((tsr_dtype)header->dtype))
        return too_new(name, "dtype", header->dtype, err);
    if (tsr_payload_size((tsr_dtype)header->dtype, header->rank, header->shape, &out->size, NULL) != TSR_OK ||
        out->size != part_size(header, TSR_ROLE_PAYLOAD))
        return contradictory(name, "size", err);
    return out->quantized ? check_quant(header, out, name, err) : TSR_OK;
}

tsr_status tsr_read_header(tsr_pair entry, tsr_header *out, tsr_error *err) {
    if (entry.key.size <= TSR_MAX_NAME && tsr_header_decode(entry.value, out))
        return TSR_OK;
    return TSR_FAIL(err, TSR_ERR_CORRUPT, "the header of '%.*s' is malformed", (int)entry.key.size,
                    (const char *)entry.key.data);
}
