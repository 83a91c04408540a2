#include "formats/onnx/value.h"

#include "formats/import/source_files.h"
#include "formats/onnx/meta.h"
#include "formats/onnx/schema.h"
#include "tsrdb_quant.h"

tsr_status tsr_onnx_pack_end(tsr_onnx_packer *packer, tsr_error *err) {
    size_t size = tsr_ceil_div(packer->bits, 8);
    packer->bits = 0;
    return size ? packer->sink.write(packer->sink.context, packer->bytes, size, err) : TSR_OK;
}

tsr_status tsr_onnx_pack(tsr_onnx_packer *packer, uint64_t number, tsr_error *err) {
    uint8_t *at = packer->bytes + packer->bits / 8;
    if (packer->width >= 8) {
        memcpy(at, &number, packer->width / 8);
    } else {
        unsigned used = packer->bits % 8;
        uint64_t shifted = (number & ((1U << packer->width) - 1)) << used;
        at[0] = (uint8_t)((used ? at[0] : 0) | shifted);
        if (used + packer->width > 8)
            at[1] = (uint8_t)(shifted >> 8);
    }
    packer->bits += packer->width;
    return packer->bits == 8 * sizeof packer->bytes ? tsr_onnx_pack_end(packer, err) : TSR_OK;
}

tsr_status tsr_onnx_batch(tsr_dtype dtype, const void *values, uint64_t first, size_t count, double *out,
                          tsr_error *err) {
    const tsr_dtype_info *info = tsr_dtype_describe(dtype);
    const uint8_t *start = (const uint8_t *)values + first / info->unit_values * info->unit_bytes;
    return tsr_convert(dtype, start, count, TSR_DTYPE_F64, out, count * sizeof *out, err);
}

/* The numbers of one repeated field, which may be spread over its message. */
typedef struct {
    tsr_reader message;
    const tsr_pb_schema *schema;
    unsigned field, entry_bits;
} number_list;

static tsr_status produce_numbers(void *context, tsr_sink sink, tsr_error *err) {
    number_list list = *(const number_list *)context;
    list.message.err = err;
    tsr_onnx_packer packer = {.sink = sink, .width = list.entry_bits};
    for (tsr_pb_field field; tsr_reader_left(&list.message);) {
        TSR_TRY(tsr_pb_next(&list.message, list.schema, &field));
        for (uint64_t number = 0; field.number == list.field && tsr_reader_left(&field.body);) {
            TSR_TRY(tsr_pb_number(&field, &number));
            TSR_TRY(tsr_onnx_pack(&packer, number, err));
        }
    }
    return tsr_onnx_pack_end(&packer, err);
}

/* Counts the list and makes it the entry's values. One run of floats, the usual case, is borrowed as it lies. */
static tsr_status use_numbers(const tsr_onnx_model *model, const number_list *list, tsr_entry *entry, uint64_t *count) {
    size_t runs = 0;
    *count = 0;
    tsr_reader message = list->message;
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, list->schema, &field));
        if (field.number != list->field)
            continue;
        uint64_t more = 0;
        TSR_TRY(tsr_pb_count(&field, &more));
        *count += more;
        runs++;
        entry->data = field.body.base;
    }
    if (runs == 0)
        entry->data = "";
    if (runs == 0 || (runs == 1 && list->schema->rules[list->field].wire != TSR_PB_VARINT))
        return TSR_OK;
    entry->data = NULL;
    entry->produce = produce_numbers;
    if (!(entry->context = tsr_source_alloc(model->source, sizeof *list)))
        return tsr_out_of_memory(model->err);
    memcpy(entry->context, list, sizeof *list);
    return TSR_OK;
}

static tsr_status read_decimal(const tsr_pb_field *field, tsr_onnx_pair pair, uint64_t *out) {
    const tsr_text text = pair.value;
    bool valid = text.size > 0;
    *out = 0;
    for (size_t i = 0; valid && i < text.size; i++)
        valid = text.data[i] >= '0' && text.data[i] <= '9' && !__builtin_mul_overflow(*out, 10, out) &&
                !__builtin_add_overflow(*out, text.data[i] - '0', out);
    if (!valid)
        return TSR_FAIL_AT(field->body.err, TSR_ERR_FORMAT, field->rule->name, field->offset,
                           "has the %.*s '%.*s', expected a decimal number", TSR_SHOW_TEXT(pair.key),
                           TSR_SHOW_TEXT(text));
    return TSR_OK;
}

static tsr_status use_external(const tsr_onnx_model *model, tsr_reader message, tsr_entry *entry) {
    tsr_text location = TSR_TEXT("");
    tsr_onnx_pair pair;
    uint64_t offset = 0, length = 0;
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, &tsr_onnx_tensor_schema, &field));
        if (field.number != TENSOR_EXTERNAL)
            continue;
        TSR_TRY(tsr_onnx_read_pair(field.body, &pair));
        if (tsr_text_is(pair.key, "location"))
            location = pair.value;
        else if (tsr_text_is(pair.key, "offset"))
            TSR_TRY(read_decimal(&field, pair, &offset));
        else if (tsr_text_is(pair.key, "length"))
            TSR_TRY(read_decimal(&field, pair, &length));
    }
    if (location.size == 0)
        return TSR_FAIL_AT(model->err, TSR_ERR_FORMAT, "TensorProto", message.origin,
                           "is external but has no location");
    if (length != 0 && length != entry->size)
        return TSR_FAIL_AT(model->err, TSR_ERR_SHAPE, "TensorProto", message.origin,
                           "has an external length of %" PRIu64 " bytes, expected %" PRIu64, length, entry->size);

    const tsr_file *file = NULL;
    TSR_TRY(tsr_source_open_sibling(model->source, model->file, location.data, location.size, &file, model->err));
    tsr_source_mark_read(file);
    entry->data = "";
    if (entry->size == 0)
        return TSR_OK;
    tsr_reader data = tsr_reader_over(file->data, file->size, model->err);
    const uint8_t *bytes = NULL;
    TSR_TRY(tsr_reader_seek(&data, file->path, offset));
    TSR_TRY(tsr_read_bytes(&data, file->path, entry->size, &bytes));
    entry->data = bytes;
    return TSR_OK;
}

tsr_status tsr_onnx_read_dims(tsr_pb_field *field, uint64_t *shape, uint32_t *rank) {
    for (uint64_t dim = 0; *rank <= TSR_MAX_RANK && tsr_reader_left(&field->body); ++*rank) {
        TSR_TRY(tsr_pb_number(field, &dim));
        if (dim > INT64_MAX)
            return TSR_FAIL_AT(field->body.err, TSR_ERR_SHAPE, field->rule->name, field->offset,
                               "is %" PRId64 ", expected 0 or more", (int64_t)dim);
        if (*rank < TSR_MAX_RANK)
            shape[*rank] = dim;
    }
    return TSR_OK;
}

static tsr_status measure(tsr_onnx_value *value, const tsr_reader *message) {
    tsr_entry *entry = &value->entry;
    if (tsr_payload_size(entry->dtype, entry->rank, entry->shape, &entry->size, NULL) != TSR_OK)
        return TSR_FAIL_AT(message->err, TSR_ERR_SHAPE, "TensorProto", message->origin, "has dims that overflow");
    value->count = 1;
    for (uint32_t i = 0; i < entry->rank; i++)
        value->count *= entry->shape[i];
    return TSR_OK;
}

static tsr_status use_typed_field(const tsr_onnx_model *model, tsr_reader message, const tsr_onnx_type *type,
                                  tsr_onnx_value *value) {
    const number_list list = {message, &tsr_onnx_tensor_schema, type->field, type->entry_bits};
    uint64_t found = 0, expected = type->entry_bits < 8 ? value->count : value->entry.size / (type->entry_bits / 8);
    TSR_TRY(use_numbers(model, &list, &value->entry, &found));
    if (found != expected)
        return TSR_FAIL_AT(model->err, TSR_ERR_SHAPE, "TensorProto", message.origin,
                           "has no raw_data and %" PRIu64 " numbers in %s, expected %" PRIu64, found,
                           list.schema->rules[list.field].name, expected);
    return TSR_OK;
}

tsr_status tsr_onnx_read_type(tsr_reader message, tsr_onnx_value *out) {
    *out = (tsr_onnx_value){.entry.shape = out->shape};
    uint64_t code = 0;
    tsr_pb_field field;
    for (tsr_reader rest = message; tsr_reader_left(&rest);) {
        TSR_TRY(tsr_pb_next(&rest, &tsr_onnx_tensor_schema, &field));
        if (field.number == TENSOR_DIMS)
            TSR_TRY(tsr_onnx_read_dims(&field, out->shape, &out->entry.rank));
        else if (field.number == TENSOR_TYPE)
            code = field.value;
        else if (field.number == TENSOR_SEGMENT) /* The .pb of a sequence or an optional has its tensors here. */
            out->unsupported = "it is a segment of a tensor, a sequence or an optional";
    }
    if (code == 0)
        return TSR_FAIL_AT(message.err, TSR_ERR_FORMAT, "TensorProto", message.origin, "has no data_type");
    const tsr_onnx_type *type = tsr_onnx_type_of_code(code);
    if (!type)
        out->unsupported = code == DATA_TYPE_STRING ? "it holds strings" : "its data_type is newer than this release";
    else if (out->entry.rank > TSR_MAX_RANK)
        out->unsupported = "its rank is over 32";
    if (!type || out->unsupported)
        return TSR_OK;

    out->entry.dtype = type->dtype;
    return measure(out, &message);
}

tsr_status tsr_onnx_put_type(tsr_pb_writer *writer, tsr_dtype dtype, uint32_t rank, const uint64_t *shape) {
    for (uint32_t i = 0; i < rank; i++)
        TSR_TRY(tsr_pb_put_number(writer, TENSOR_DIMS, shape[i]));
    return tsr_pb_put_number(writer, TENSOR_TYPE, tsr_onnx_type_of_dtype(dtype)->code);
}

static tsr_status read_tensor(const tsr_onnx_model *model, tsr_reader message, tsr_onnx_value *out) {
    TSR_TRY(tsr_onnx_read_type(message, out));
    if (out->unsupported)
        return TSR_OK;
    uint64_t location = 0;
    tsr_pb_field raw = {0}, field;
    for (tsr_reader rest = message; tsr_reader_left(&rest);) {
        TSR_TRY(tsr_pb_next(&rest, &tsr_onnx_tensor_schema, &field));
        if (field.number == TENSOR_LOCATION)
            location = field.value;
        else if (field.number == TENSOR_RAW)
            raw = field;
    }
    if (location == LOCATION_EXTERNAL)
        return use_external(model, message, &out->entry);
    if (raw.body.size == 0)
        return use_typed_field(model, message, tsr_onnx_type_of_dtype(out->entry.dtype), out);
    if (raw.body.size != out->entry.size)
        return TSR_FAIL_AT(model->err, TSR_ERR_SHAPE, raw.rule->name, raw.offset, "has %zu bytes, expected %" PRIu64,
                           raw.body.size, out->entry.size);
    out->entry.data = raw.body.base;
    return TSR_OK;
}

static tsr_status read_attribute(const tsr_onnx_model *model, tsr_reader message, tsr_onnx_value *out) {
    static const struct {
        const char *name;
        unsigned field, code, rank;
    } forms[] = {{"value_float", ATTRIBUTE_FLOAT, DATA_TYPE_FLOAT, 0},
                 {"value_floats", ATTRIBUTE_FLOATS, DATA_TYPE_FLOAT, 1},
                 {"value_int", ATTRIBUTE_INT, DATA_TYPE_INT64, 0},
                 {"value_ints", ATTRIBUTE_INTS, DATA_TYPE_INT64, 1}};
    static const uint64_t zero = 0;
    tsr_pb_field field;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_attribute_schema, ATTRIBUTE_NAME, &field));
    tsr_text name = tsr_pb_text(&field);
    for (size_t i = 0; i < TSR_COUNT_OF(forms); i++) {
        if (!tsr_text_is(name, forms[i].name))
            continue;
        const tsr_onnx_type *type = tsr_onnx_type_of_code(forms[i].code);
        const number_list list = {message, &tsr_onnx_attribute_schema, forms[i].field, type->entry_bits};
        out->entry.dtype = type->dtype;
        out->entry.rank = forms[i].rank;
        TSR_TRY(use_numbers(model, &list, &out->entry, &out->shape[0]));
        if (forms[i].rank == 0 && out->shape[0] > 1)
            return TSR_FAIL_AT(model->err, TSR_ERR_FORMAT, "AttributeProto", message.origin,
                               "has %" PRIu64 " numbers, expected 1", out->shape[0]);
        if (out->shape[0] == 0) /* A proto3 writer leaves out a zero. */
            out->entry.data = &zero;
        return measure(out, &message);
    }
    out->unsupported = tsr_text_take(&name, "value_string") ? "it holds strings" : "it is a Constant of unknown form";
    return TSR_OK;
}

tsr_status tsr_onnx_read_value(const tsr_onnx_model *model, tsr_reader message, tsr_onnx_form form,
                               tsr_onnx_value *out) {
    *out = (tsr_onnx_value){.entry.shape = out->shape};
    return form == TSR_ONNX_FORM_ATTRIBUTE ? read_attribute(model, message, out) : read_tensor(model, message, out);
}

tsr_status tsr_onnx_message(const tsr_onnx_model *model, const tsr_onnx_stored *stored, tsr_reader *out) {
    tsr_reader file = tsr_reader_over(model->file->data, model->file->size, model->err);
    TSR_TRY(tsr_reader_seek(&file, "TensorProto", stored->offset));
    return tsr_read_part(&file, "TensorProto", stored->size, out);
}
