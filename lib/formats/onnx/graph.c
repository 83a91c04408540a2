#include "formats/onnx/graph.h"

#include "formats/onnx/schema.h"

enum { MAX_SCOPES = 1000000 };

typedef struct {
    tsr_text op_type, domain, output;
    uint32_t scope, index, depth;
    tsr_onnx_link link;
} node;

typedef struct {
    tsr_text name;
    tsr_pb_field tensor, sparse;
    uint64_t number;
    bool is_reference; /* To an attribute of the function's caller. */
} attribute;

static tsr_status scan_graph(tsr_onnx_model *model, tsr_reader graph, uint32_t scope, uint32_t depth);

static tsr_status check_room(const tsr_reader *at, const char *field, size_t count, size_t limit) {
    if (count >= limit)
        return TSR_FAIL_AT(at->err, TSR_ERR_LIMIT, field, at->origin,
                           "is one more than the limit of %zu; split the model", limit);
    return TSR_OK;
}

static tsr_status add_scope(tsr_onnx_model *model, const tsr_reader *at, tsr_onnx_scope scope, uint32_t *out) {
    TSR_TRY(check_room(at, "GraphProto", model->scope_count, MAX_SCOPES));
    TSR_TRY(tsr_reserve(&model->scopes, &model->scope_capacity, model->scope_count + 1, sizeof scope, model->err));
    *out = (uint32_t)model->scope_count;
    model->scopes[model->scope_count++] = scope;
    return TSR_OK;
}

static tsr_status add_stored(tsr_onnx_model *model, uint32_t scope, tsr_text name, tsr_onnx_form form,
                             const tsr_reader *message) {
    const tsr_onnx_stored stored = {
        .name = name, .offset = message->origin, .size = message->size, .scope = scope, .form = (uint8_t)form};
    TSR_TRY(check_room(message, "TensorProto", model->stored_count, TSR_LIMIT_TENSORS));
    TSR_TRY(tsr_reserve(&model->stored, &model->stored_capacity, model->stored_count + 1, sizeof stored, model->err));
    model->stored[model->stored_count++] = stored;
    return TSR_OK;
}

static tsr_status add_link(tsr_onnx_model *model, const tsr_reader *at, const tsr_onnx_link *link) {
    TSR_TRY(check_room(at, "DequantizeLinear", model->link_count, TSR_LIMIT_TENSORS));
    TSR_TRY(tsr_reserve(&model->links, &model->link_capacity, model->link_count + 1, sizeof *link, model->err));
    model->links[model->link_count++] = *link;
    return TSR_OK;
}

static tsr_status scan_subgraph(tsr_onnx_model *model, tsr_reader graph, tsr_onnx_scope scope, uint32_t depth) {
    if (depth > TSR_LIMIT_DEPTH)
        return TSR_FAIL_AT(model->err, TSR_ERR_LIMIT, "GraphProto", graph.origin,
                           "is nested more than %d deep; save the model with fewer subgraphs inside each other",
                           TSR_LIMIT_DEPTH);
    uint32_t index = 0;
    TSR_TRY(add_scope(model, &graph, scope, &index));
    return scan_graph(model, graph, index, depth);
}

/* Reads an attribute, and scans any graphs in it. */
static tsr_status read_attribute(tsr_onnx_model *model, tsr_reader message, const node *owner, attribute *out) {
    tsr_pb_field field;
    TSR_TRY(tsr_pb_find(message, &tsr_onnx_attribute_schema, ATTRIBUTE_NAME, &field));
    *out = (attribute){.name = tsr_pb_text(&field)};
    tsr_onnx_scope scope = {
        .parent = owner->scope, .owner = owner->op_type, .index = owner->index, .attribute = out->name};
    while (tsr_reader_left(&message)) {
        TSR_TRY(tsr_pb_next(&message, &tsr_onnx_attribute_schema, &field));
        scope.ordinal += field.number == ATTRIBUTE_GRAPHS;
        if (field.number == ATTRIBUTE_GRAPH || field.number == ATTRIBUTE_GRAPHS)
            TSR_TRY(scan_subgraph(model, field.body, scope, owner->depth + 1));
        else if (field.number == ATTRIBUTE_TENSOR)
            out->tensor = field;
        else if (field.number == ATTRIBUTE_SPARSE)
            out->sparse = field;
        else if (field.number == ATTRIBUTE_INT)
            out->number = field.value;
        else if (field.number == ATTRIBUTE_REFERENCE)
            out->is_reference = field.body.size > 0;
    }
    return TSR_OK;
}

static tsr_status add_constant(tsr_onnx_model *model, const node *constant, const attribute *value,
                               const tsr_reader *message) {
    if (value->tensor.rule)
        return add_stored(model, constant->scope, constant->output, TSR_ONNX_FORM_DENSE, &value->tensor.body);
    if (value->sparse.rule)
        return add_stored(model, constant->scope, constant->output, TSR_ONNX_FORM_SPARSE, &value->sparse.body);
    return add_stored(model, constant->scope, constant->output, TSR_ONNX_FORM_ATTRIBUTE, message);
}

static tsr_status add_settings(tsr_onnx_model *model, tsr_reader message) {
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, &tsr_onnx_attribute_schema, &field));
        if (field.number != ATTRIBUTE_TENSOR && field.number != ATTRIBUTE_TENSORS)
            continue;
        TSR_TRY(check_room(&message, "TensorProto", model->setting_count, TSR_LIMIT_TENSORS));
        TSR_TRY(tsr_reserve(&model->settings, &model->setting_capacity, model->setting_count + 1, sizeof field.body,
                            model->err));
        model->settings[model->setting_count++] = field.body;
    }
    return TSR_OK;
}

static tsr_status read_node(tsr_reader message, node *out) {
    size_t inputs = 0, outputs = 0;
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, &tsr_onnx_node_schema, &field));
        if (field.number == NODE_OP_TYPE)
            out->op_type = tsr_pb_text(&field);
        else if (field.number == NODE_DOMAIN)
            out->domain = tsr_pb_text(&field);
        else if (field.number == NODE_OUTPUT && outputs++ == 0)
            out->output = tsr_pb_text(&field);
        else if (field.number == NODE_INPUT && inputs < TSR_COUNT_OF(out->link.inputs))
            out->link.inputs[inputs++] = tsr_pb_text(&field);
    }
    return TSR_OK;
}

static tsr_status scan_node(tsr_onnx_model *model, tsr_reader message, uint32_t scope, uint32_t depth) {
    node found = {.scope = scope, .index = model->scopes[scope].nodes++, .depth = depth};
    found.op_type = found.domain = found.output = TSR_TEXT("");
    found.link = (tsr_onnx_link){.scope = scope, .axis = 1};
    TSR_TRY(read_node(message, &found));
    bool standard = found.domain.size == 0 || tsr_text_is(found.domain, "ai.onnx");
    bool constant = standard && tsr_text_is(found.op_type, "Constant");
    bool dequantizes =
        (standard || tsr_text_is(found.domain, "com.microsoft")) && tsr_text_is(found.op_type, "DequantizeLinear");

    attribute value;
    for (tsr_pb_field field; tsr_reader_left(&message);) {
        TSR_TRY(tsr_pb_next(&message, &tsr_onnx_node_schema, &field));
        if (field.number != NODE_ATTRIBUTE)
            continue;
        TSR_TRY(read_attribute(model, field.body, &found, &value));
        if (!constant)
            TSR_TRY(add_settings(model, field.body));
        if (value.is_reference)
            dequantizes = false;
        else if (constant)
            TSR_TRY(add_constant(model, &found, &value, &field.body));
        else if (tsr_text_is(value.name, "axis"))
            found.link.axis = (int64_t)value.number;
        else if (tsr_text_is(value.name, "block_size"))
            found.link.block_size = value.number;
    }
    model->operators += !constant && !dequantizes;
    return dequantizes ? add_link(model, &message, &found.link) : TSR_OK;
}

static tsr_status add_initializer(tsr_onnx_model *model, uint32_t scope, tsr_onnx_form form, tsr_reader message) {
    tsr_pb_field values = {.body = message}, name;
    if (form == TSR_ONNX_FORM_SPARSE)
        TSR_TRY(tsr_pb_find(message, &tsr_onnx_sparse_schema, SPARSE_VALUES, &values));
    TSR_TRY(tsr_pb_find(values.body, &tsr_onnx_tensor_schema, TENSOR_NAME, &name));
    return add_stored(model, scope, tsr_pb_text(&name), form, &message);
}

static tsr_status scan_graph(tsr_onnx_model *model, tsr_reader graph, uint32_t scope, uint32_t depth) {
    for (tsr_pb_field field; tsr_reader_left(&graph);) {
        TSR_TRY(tsr_pb_next(&graph, &tsr_onnx_graph_schema, &field));
        model->has_outputs |= scope == 0 && field.number == GRAPH_OUTPUT;
        if (field.number == GRAPH_NODE)
            TSR_TRY(scan_node(model, field.body, scope, depth));
        else if (field.number == GRAPH_INITIALIZER)
            TSR_TRY(add_initializer(model, scope, TSR_ONNX_FORM_DENSE, field.body));
        else if (field.number == GRAPH_SPARSE)
            TSR_TRY(add_initializer(model, scope, TSR_ONNX_FORM_SPARSE, field.body));
    }
    return TSR_OK;
}

static tsr_status scan_function(tsr_onnx_model *model, tsr_reader function, uint32_t index) {
    tsr_pb_field field;
    uint32_t scope = 0;
    TSR_TRY(tsr_pb_find(function, &tsr_onnx_function_schema, FUNCTION_NAME, &field));
    const tsr_onnx_scope body = {.owner = TSR_TEXT("function"), .index = index, .attribute = tsr_pb_text(&field)};
    TSR_TRY(add_scope(model, &function, body, &scope));
    size_t links = model->link_count;
    while (tsr_reader_left(&function)) {
        TSR_TRY(tsr_pb_next(&function, &tsr_onnx_function_schema, &field));
        if (field.number == FUNCTION_NODE)
            TSR_TRY(scan_node(model, field.body, scope, 1));
        else if (field.number == FUNCTION_DEFAULT)
            TSR_TRY(add_settings(model, field.body));
    }
    model->link_count = links; /* A function's inputs are not the main graph's values of the same names. */
    return TSR_OK;
}

static tsr_status scan_training(tsr_onnx_model *model, tsr_reader training, uint32_t index) {
    for (tsr_pb_field field; tsr_reader_left(&training);) {
        TSR_TRY(tsr_pb_next(&training, &tsr_onnx_training_schema, &field));
        tsr_text role = field.number == TRAINING_START ? TSR_TEXT("initialization") : TSR_TEXT("algorithm");
        const tsr_onnx_scope scope = {.owner = TSR_TEXT("training_info"), .index = index, .attribute = role};
        if (field.rule)
            TSR_TRY(scan_subgraph(model, field.body, scope, 1));
    }
    return TSR_OK;
}

tsr_status tsr_onnx_scan(tsr_onnx_model *model) {
    tsr_reader file = tsr_reader_over(model->file->data, model->file->size, model->err);
    uint32_t top = 0, functions = 0, trainings = 0;
    bool has_graph = false;
    TSR_TRY(add_scope(model, &file, (tsr_onnx_scope){0}, &top));
    for (tsr_pb_field field; tsr_reader_left(&file);) {
        TSR_TRY(tsr_pb_next(&file, &tsr_onnx_model_schema, &field));
        has_graph |= field.number == MODEL_GRAPH;
        if (field.number == MODEL_GRAPH)
            TSR_TRY(scan_graph(model, field.body, top, 0));
        else if (field.number == MODEL_FUNCTION)
            TSR_TRY(scan_function(model, field.body, functions++));
        else if (field.number == MODEL_TRAINING)
            TSR_TRY(scan_training(model, field.body, trainings++));
    }
    return has_graph ? TSR_OK : TSR_FAIL_AT(model->err, TSR_ERR_FORMAT, "ModelProto", 0, "has no graph");
}

void tsr_onnx_free_model(tsr_onnx_model *model) {
    free(model->scopes);
    free(model->stored);
    free(model->links);
    free(model->settings);
    free(model->edits);
}
