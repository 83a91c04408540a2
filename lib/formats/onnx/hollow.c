#include "formats/onnx/hollow.h"

#include "formats/import/side_files.h"
#include "formats/onnx/meta.h"
#include "formats/onnx/schema.h"
#include "formats/onnx/value.h"
#include "formats/syntax/buffer.h"

typedef struct {
    const tsr_onnx_value *value;
    tsr_text own_name, location;
} reference;

static tsr_status emit_reference(tsr_pb_writer *writer, const void *subject) {
    const reference *to = subject;
    const tsr_entry *entry = &to->value->entry;
    TSR_TRY(tsr_onnx_put_type(writer, entry->dtype, entry->rank, entry->shape));
    if (to->own_name.size > 0)
        TSR_TRY(tsr_pb_put_text(writer, TENSOR_NAME, to->own_name));
    TSR_TRY(tsr_onnx_put_pair(writer, TENSOR_EXTERNAL, "location", to->location));
    return tsr_pb_put_number(writer, TENSOR_LOCATION, LOCATION_EXTERNAL);
}

static tsr_status emit_hollow_tensor(tsr_pb_writer *writer, const void *subject) {
    const tsr_pb_edit *edit = subject;
    const tsr_onnx_model *model = edit->context;
    const tsr_reader message = tsr_pb_edited_message(model->file, edit, model->err);
    tsr_onnx_value value;
    tsr_pb_field name;
    TSR_TRY(tsr_onnx_read_type(message, &value));
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_tensor_schema, TENSOR_NAME, &name));
    return emit_reference(writer, &(reference){&value, tsr_pb_text(&name), edit->name});
}

/* A Constant's value_ints and its like cannot be external, so they become its `value`, which means the same. */
static tsr_status emit_hollow_attribute(tsr_pb_writer *writer, const void *subject) {
    const tsr_pb_edit *edit = subject;
    const tsr_onnx_model *model = edit->context;
    tsr_onnx_value value;
    TSR_TRY(tsr_onnx_read_value(model, tsr_pb_edited_message(model->file, edit, model->err), TSR_ONNX_FORM_ATTRIBUTE,
                                &value));
    TSR_TRY(tsr_pb_put_text(writer, ATTRIBUTE_NAME, TSR_TEXT("value")));
    TSR_TRY(
        tsr_pb_put_message(writer, ATTRIBUTE_TENSOR, emit_reference, &(reference){&value, TSR_TEXT(""), edit->name}));
    return tsr_pb_put_number(writer, ATTRIBUTE_TYPE, HOLDS_TENSOR);
}

static bool says_where_values_are(const void *context, const tsr_pb_field *field) {
    (void)context;
    return field->number == TENSOR_EXTERNAL || field->number == TENSOR_LOCATION || field->number == TENSOR_RAW;
}

static tsr_status emit_inline_tensor(tsr_pb_writer *writer, const void *subject) {
    const tsr_pb_edit *edit = subject;
    const tsr_onnx_model *model = edit->context;
    const tsr_reader message = tsr_pb_edited_message(model->file, edit, model->err);
    tsr_onnx_value value;
    TSR_TRY(tsr_onnx_read_value(model, message, TSR_ONNX_FORM_DENSE, &value));
    if (value.unsupported)
        return TSR_FAIL_AT(model->err, TSR_ERR_UNSUPPORTED, "TensorProto", message.origin,
                           "is external and cannot be kept in the graph: %s; --no-side-files leaves the graph out",
                           value.unsupported);
    TSR_TRY(tsr_pb_emit_spliced(writer, &(tsr_pb_splice){.message = message, .omits = says_where_values_are}));
    return tsr_pb_put_text(writer, TENSOR_RAW, tsr_text_over(value.entry.data, value.entry.size));
}

static tsr_status add_edit(tsr_onnx_model *model, tsr_reader message, tsr_pb_emitter emit, tsr_text name) {
    const tsr_pb_edit edit = {message.origin, message.size, emit, model, .name = name};
    TSR_TRY(tsr_reserve(&model->edits, &model->edit_capacity, model->edit_count + 1, sizeof edit, model->err));
    model->edits[model->edit_count++] = edit;
    return TSR_OK;
}

tsr_status tsr_onnx_hollow_out(tsr_onnx_model *model, tsr_reader message, tsr_onnx_form form, tsr_text name) {
    char *copy = tsr_source_alloc(model->source, name.size + 1);
    if (!copy)
        return tsr_out_of_memory(model->err);
    return add_edit(model, message, form == TSR_ONNX_FORM_ATTRIBUTE ? emit_hollow_attribute : emit_hollow_tensor,
                    (tsr_text){memcpy(copy, name.data, name.size), name.size});
}

tsr_status tsr_onnx_leave_in(tsr_onnx_model *model, tsr_reader message) {
    tsr_pb_field location;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_tensor_schema, TENSOR_LOCATION, &location));
    return location.value == LOCATION_EXTERNAL ? add_edit(model, message, emit_inline_tensor, TSR_TEXT("")) : TSR_OK;
}

tsr_status tsr_onnx_add_graph(tsr_onnx_model *model) {
    for (size_t i = 0; i < model->setting_count; i++)
        TSR_TRY(tsr_onnx_leave_in(model, model->settings[i]));
    tsr_pb_sort_edits(model->edits, model->edit_count);
    const tsr_pb_splice splice = {.message = tsr_reader_over(model->file->data, model->file->size, model->err),
                                  .edits = model->edits,
                                  .count = model->edit_count};
    tsr_pb_writer counter = {.err = model->err};
    TSR_TRY(tsr_pb_emit_spliced(&counter, &splice));
    if (counter.size > TSR_ONNX_MAX_SIZE)
        return TSR_FAIL(model->err, TSR_ERR_LIMIT,
                        "the graph has %" PRIu64 " bytes, and onnx allows 2 GiB; --no-side-files leaves it out",
                        counter.size);
    tsr_buffer graph = {0};
    tsr_pb_writer writer = {.output = tsr_buffer_sink(&graph), .err = model->err};
    tsr_status status = tsr_pb_emit_spliced(&writer, &splice);
    TSR_TRY(tsr_source_defer(model->source, free, graph.data, model->err));
    TSR_TRY(status);
    return tsr_source_add_graph(model->source, model->file, tsr_bytes_of(graph.data, graph.size), model->err);
}
