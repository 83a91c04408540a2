/* Tells ONNX models and bare tensors from other files, and adds their tensors to a source. */
#include <stdio.h>

#include "formats/import/parts.h"
#include "formats/import/side_files.h"
#include "formats/import/unread.h"
#include "formats/onnx/dequantize.h"
#include "formats/onnx/graph.h"
#include "formats/onnx/hollow.h"
#include "formats/onnx/meta.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/value.h"
#include "formats/onnx/with_graph.h"
#include "formats/onnx/write.h"
#include "formats/syntax/message.h"

enum { PROBED_FIELDS = 64 };

/* Whether the file starts like a message of the schema that has the field `telling`. ONNX has no magic number. */
static bool resembles(const tsr_file *file, const tsr_pb_schema *schema, uint64_t telling) {
    tsr_reader message = tsr_reader_over(file->data, file->size, NULL);
    bool told = false;
    for (int i = 0; i < PROBED_FIELDS && tsr_reader_left(&message); i++) {
        tsr_pb_field field;
        tsr_status status = tsr_pb_next(&message, schema, &field);
        if (status == TSR_ERR_FORMAT || (!field.rule && !told))
            return false;
        told |= field.number == telling;
        if (status != TSR_OK)
            return told && i > 0;
    }
    return told;
}

/* Field 2 is a number in a TensorProto and text in a ModelProto. Unpacked values may come before it. */
static bool is_bare_tensor(const tsr_file *file) {
    tsr_reader message = tsr_reader_over(file->data, file->size, NULL);
    for (tsr_pb_field field; tsr_pb_next(&message, &tsr_onnx_tensor_schema, &field) == TSR_OK && field.rule;)
        if (field.number == TENSOR_TYPE)
            return true;
    return false;
}

static tsr_match probe(const tsr_file *file) {
    bool plausible =
        resembles(file, &tsr_onnx_model_schema, MODEL_GRAPH) || resembles(file, &tsr_onnx_tensor_schema, TENSOR_TYPE);
    return plausible ? TSR_MATCH_PERHAPS : TSR_MATCH_NO;
}

static void append_number(tsr_joined_name *name, char separator, uint32_t number) {
    char text[16];
    int size = snprintf(text, sizeof text, "%c%" PRIu32, separator, number);
    tsr_name_append(name, (tsr_text){text, (size_t)size});
}

/* Sibling graphs may reuse a name, and nodes need none, so the path goes by position. */
static void append_scope(const tsr_onnx_model *model, uint32_t index, tsr_joined_name *name) {
    if (index == 0)
        return;
    const tsr_onnx_scope *scope = &model->scopes[index];
    append_scope(model, scope->parent, name);
    tsr_name_append(name, scope->owner);
    append_number(name, '_', scope->index);
    tsr_name_append(name, TSR_TEXT("/"));
    tsr_name_append(name, scope->attribute);
    if (scope->ordinal)
        append_number(name, '.', scope->ordinal - 1);
    tsr_name_append(name, TSR_TEXT("/"));
}

/* `name.data` is NULL for a lone unnamed tensor. */
static tsr_status add_value(tsr_onnx_model *model, tsr_text name, tsr_reader message, tsr_onnx_form form,
                            const tsr_quant *quant, bool *added) {
    tsr_onnx_value value;
    tsr_status status = tsr_onnx_read_value(model, message, form, &value);
    *added = status == TSR_OK && !value.unsupported;
    if (status != TSR_OK)
        return name.data ? tsr_in_context(status, model->err, "tensor '%.*s'", TSR_SHOW_TEXT(name)) : status;
    if (value.unsupported && model->keeps_graph) {
        tsr_source_remark(model->source, "'%.*s' stays in the graph: %s", TSR_SHOW_TEXT(name), value.unsupported);
        return form == TSR_ONNX_FORM_DENSE ? tsr_onnx_leave_in(model, message) : TSR_OK;
    }
    if (value.unsupported)
        return tsr_source_unsupported(model->source, name.data, name.size, model->err, "%s", value.unsupported);
    value.entry.name = name.data;
    value.entry.name_size = name.size;
    value.entry.quant = quant;
    TSR_TRY(tsr_source_add(model->source, &value.entry, model->err));
    if (model->keeps_graph && tsr_source_took_last(model->source))
        TSR_TRY(tsr_onnx_hollow_out(model, message, form, name));
    else if (model->keeps_graph && form == TSR_ONNX_FORM_DENSE)
        TSR_TRY(tsr_onnx_leave_in(model, message));
    return form == TSR_ONNX_FORM_DENSE ? tsr_onnx_read_meta(model, message, TSR_META_LAST_TENSOR) : TSR_OK;
}

static tsr_status add_sparse(tsr_onnx_model *model, tsr_joined_name *name, tsr_reader message) {
    uint64_t shape[TSR_MAX_RANK];
    uint32_t rank = 0;
    tsr_pb_field field;
    for (tsr_reader rest = message; tsr_reader_left(&rest);) {
        TSR_TRY(tsr_pb_next(&rest, &tsr_onnx_sparse_schema, &field));
        if (field.number == SPARSE_DIMS)
            TSR_TRY(tsr_onnx_read_dims(&field, shape, &rank));
    }
    if (rank > TSR_MAX_RANK)
        return tsr_source_unsupported(model->source, name->data, name->size, model->err, "its rank is over 32");

    tsr_name_append(name, TSR_TEXT("."));
    size_t stem = name->size;
    for (unsigned number = SPARSE_VALUES; number <= SPARSE_INDICES; number++) {
        tsr_text part = number == SPARSE_VALUES ? TSR_TEXT("values") : TSR_TEXT("indices");
        bool added = false;
        TSR_TRY(tsr_pb_find(message, &tsr_onnx_sparse_schema, number, &field));
        if (!field.rule && number == SPARSE_VALUES)
            return TSR_FAIL_AT(model->err, TSR_ERR_FORMAT, "SparseTensorProto", message.origin, "has no values");
        name->size = stem;
        tsr_name_append(name, part);
        if (field.rule) /* With no values, it needs no indices. */
            TSR_TRY(
                add_value(model, (tsr_text){name->data, name->size}, field.body, TSR_ONNX_FORM_DENSE, NULL, &added));
        if (added)
            TSR_TRY(tsr_source_mark_part(model->source, part, TSR_TEXT("onnx.sparse"), rank, shape, model->err));
    }
    return TSR_OK;
}

static tsr_status add_stored(tsr_onnx_model *model, const tsr_onnx_stored *stored) {
    tsr_reader message;
    TSR_TRY(tsr_onnx_message(model, stored, &message));
    if (stored->absorbed)
        return model->keeps_graph && stored->form == TSR_ONNX_FORM_DENSE ? tsr_onnx_leave_in(model, message) : TSR_OK;
    tsr_joined_name name = {0};
    append_scope(model, stored->scope, &name);
    tsr_name_append(&name, stored->name);
    if (stored->form == TSR_ONNX_FORM_SPARSE)
        return add_sparse(model, &name, message);
    bool added = false;
    return add_value(model, (tsr_text){name.data, name.size}, message, stored->form, stored->quant, &added);
}

static tsr_status read_model(tsr_onnx_model *model) {
    TSR_TRY(tsr_onnx_scan(model));
    TSR_TRY(tsr_onnx_read_meta(model, tsr_reader_over(model->file->data, model->file->size, model->err),
                               TSR_META_COLLECTION));
    TSR_TRY(tsr_onnx_attach(model));
    model->keeps_graph =
        model->has_outputs && tsr_source_wants_files(model->source) && !tsr_source_is_partial(model->source);
    for (size_t i = 0; i < model->stored_count; i++)
        TSR_TRY(add_stored(model, &model->stored[i]));
    if (model->keeps_graph)
        return tsr_onnx_add_graph(model);
    if (model->operators && tsr_source_wants_files(model->source))
        tsr_source_remark(model->source, "took the model's tensors, and not its graph of %" PRIu64 " operator%s",
                          model->operators, tsr_plural(model->operators));
    return TSR_OK;
}

static tsr_status read_bare_tensor(tsr_onnx_model *model) {
    tsr_reader message = tsr_reader_over(model->file->data, model->file->size, model->err);
    tsr_pb_field name;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_tensor_schema, TENSOR_NAME, &name));
    bool added = false;
    return add_value(model, name.body.size ? tsr_pb_text(&name) : (tsr_text){0}, message, TSR_ONNX_FORM_DENSE, NULL,
                     &added);
}

/* Protobuf lets a later field replace an earlier one, and passes over any that it does not know. So a second tensor, or
 * other bytes that happen to parse, could go unnoticed. */
static tsr_status check_all_is_used(const tsr_onnx_model *model, bool is_tensor) {
    tsr_reader message = tsr_reader_over(model->file->data, model->file->size, model->err);
    uint64_t unknown = 0, types = 0;
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, is_tensor ? &tsr_onnx_tensor_schema : &tsr_onnx_model_schema, &field));
        unknown += field.rule ? 0 : message.pos - field.offset;
        if (is_tensor && field.number == TENSOR_TYPE && ++types > 1)
            return TSR_FAIL_AT(model->err, TSR_ERR_FORMAT, field.rule->name, field.offset,
                               "comes a second time: were two files joined?");
    }
    return tsr_source_check_share(model->source, unknown, message.size,
                                  "in fields that are no part of a model's weights", model->err);
}

static tsr_status read_onnx(tsr_source *source, const tsr_file *file, tsr_error *err) {
    tsr_onnx_model model = {.source = source, .file = file, .err = err};
    bool is_tensor = is_bare_tensor(file);
    tsr_status status = is_tensor ? read_bare_tensor(&model) : read_model(&model);
    if (status == TSR_OK)
        status = check_all_is_used(&model, is_tensor);
    tsr_onnx_free_model(&model);
    return status;
}

const tsr_format tsr_format_onnx = {
    .info = {.name = "onnx", .suffixes = ".onnx .pb", .writable = true},
    .probe = probe,
    .read = read_onnx,
    .accepts = tsr_onnx_accepts,
    .write = tsr_onnx_write,
    .keeps = TSR_KEEPS_META | TSR_KEEPS_TENSOR_META,
};
