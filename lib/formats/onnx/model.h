/* ONNX. An import goes in three steps: graph.c finds the stored values and the DequantizeLinear nodes, dequantize.c
 * matches them up, and onnx.c adds what value.c reads of each value. hollow.c keeps the rest, as the graph. */
#ifndef TSR_FORMATS_ONNX_MODEL_H
#define TSR_FORMATS_ONNX_MODEL_H

#include "formats/onnx/splice.h"

/* A graph or a function body. Its tensors' names begin with "<owner>_<index>/" and "<attribute>/", if it has one. */
typedef struct {
    uint32_t parent; /* Scope 0 is the main graph, and has none. */
    uint32_t nodes;
    tsr_text owner, attribute;
    uint32_t index;
    uint32_t ordinal; /* Counts from 1 in a list of graphs, and is otherwise 0. */
} tsr_onnx_scope;

typedef enum { TSR_ONNX_FORM_DENSE, TSR_ONNX_FORM_SPARSE, TSR_ONNX_FORM_ATTRIBUTE } tsr_onnx_form;

/* An initializer or a Constant. Small, since a model may have millions. */
typedef struct {
    tsr_text name;
    uint64_t offset, size; /* Of its TensorProto, SparseTensorProto or AttributeProto. */
    uint32_t scope;
    uint8_t form;
    bool absorbed; /* It became another tensor's scales or zero points, so it is not imported. */
    const tsr_quant *quant;
} tsr_onnx_stored;

/* A DequantizeLinear node. */
typedef struct {
    uint32_t scope;
    tsr_text inputs[3];
    tsr_onnx_stored *stored[3]; /* What the inputs turn out to name: the tensor, its scale and its zero point. */
    int64_t axis;
    uint64_t block_size;
} tsr_onnx_link;

typedef struct {
    tsr_source *source;
    const tsr_file *file;
    tsr_error *err;
    tsr_onnx_scope *scopes;
    tsr_onnx_stored *stored;
    tsr_onnx_link *links;
    tsr_reader *settings; /* The TensorProtos among the attributes of other nodes than Constant. */
    tsr_pb_edit *edits;   /* What is to be replaced in a copy of the file. */
    size_t scope_count, stored_count, link_count, setting_count, edit_count;
    size_t scope_capacity, stored_capacity, link_capacity, setting_capacity, edit_capacity;
    uint64_t operators; /* Nodes that compute something. */
    bool has_outputs;   /* Without any, the model only holds tensors. */
    bool keeps_graph;
} tsr_onnx_model;

#endif
