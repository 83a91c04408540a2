/* The part of onnx.proto that holds tensors. */
#ifndef TSR_FORMATS_ONNX_SCHEMA_H
#define TSR_FORMATS_ONNX_SCHEMA_H

#include "formats/onnx/protobuf.h"

/* Each message's fields: symbol, number, name, and ONE or MANY (packable) of a wire type. */
#define TSR_ONNX_MODEL(X)                                          \
    X(MODEL_IR_VERSION, 1, "ModelProto.ir_version", ONE, VARINT)   \
    X(MODEL_PRODUCER, 2, "ModelProto.producer_name", ONE, BYTES)   \
    X(MODEL_RELEASE, 3, "ModelProto.producer_version", ONE, BYTES) \
    X(MODEL_DOMAIN, 4, "ModelProto.domain", ONE, BYTES)            \
    X(MODEL_VERSION, 5, "ModelProto.model_version", ONE, VARINT)   \
    X(MODEL_DOC, 6, "ModelProto.doc_string", ONE, BYTES)           \
    X(MODEL_GRAPH, 7, "ModelProto.graph", ONE, BYTES)              \
    X(MODEL_OPSET, 8, "ModelProto.opset_import", ONE, BYTES)       \
    X(MODEL_PROPS, 14, "ModelProto.metadata_props", ONE, BYTES)    \
    X(MODEL_TRAINING, 20, "ModelProto.training_info", ONE, BYTES)  \
    X(MODEL_FUNCTION, 25, "ModelProto.functions", ONE, BYTES)
#define TSR_ONNX_TRAINING(X)                                             \
    X(TRAINING_START, 1, "TrainingInfoProto.initialization", ONE, BYTES) \
    X(TRAINING_STEP, 2, "TrainingInfoProto.algorithm", ONE, BYTES)
#define TSR_ONNX_FUNCTION(X)                              \
    X(FUNCTION_NAME, 1, "FunctionProto.name", ONE, BYTES) \
    X(FUNCTION_NODE, 7, "FunctionProto.node", ONE, BYTES) \
    X(FUNCTION_DEFAULT, 11, "FunctionProto.attribute_proto", ONE, BYTES)
#define TSR_ONNX_GRAPH(X)                                         \
    X(GRAPH_NODE, 1, "GraphProto.node", ONE, BYTES)               \
    X(GRAPH_NAME, 2, "GraphProto.name", ONE, BYTES)               \
    X(GRAPH_INITIALIZER, 5, "GraphProto.initializer", ONE, BYTES) \
    X(GRAPH_OUTPUT, 12, "GraphProto.output", ONE, BYTES)          \
    X(GRAPH_SPARSE, 15, "GraphProto.sparse_initializer", ONE, BYTES)
#define TSR_ONNX_NODE(X)                                    \
    X(NODE_INPUT, 1, "NodeProto.input", ONE, BYTES)         \
    X(NODE_OUTPUT, 2, "NodeProto.output", ONE, BYTES)       \
    X(NODE_OP_TYPE, 4, "NodeProto.op_type", ONE, BYTES)     \
    X(NODE_ATTRIBUTE, 5, "NodeProto.attribute", ONE, BYTES) \
    X(NODE_DOMAIN, 7, "NodeProto.domain", ONE, BYTES)
#define TSR_ONNX_ATTRIBUTE(X)                                              \
    X(ATTRIBUTE_NAME, 1, "AttributeProto.name", ONE, BYTES)                \
    X(ATTRIBUTE_FLOAT, 2, "AttributeProto.f", ONE, FIXED32)                \
    X(ATTRIBUTE_INT, 3, "AttributeProto.i", ONE, VARINT)                   \
    X(ATTRIBUTE_TENSOR, 5, "AttributeProto.t", ONE, BYTES)                 \
    X(ATTRIBUTE_GRAPH, 6, "AttributeProto.g", ONE, BYTES)                  \
    X(ATTRIBUTE_FLOATS, 7, "AttributeProto.floats", MANY, FIXED32)         \
    X(ATTRIBUTE_INTS, 8, "AttributeProto.ints", MANY, VARINT)              \
    X(ATTRIBUTE_TENSORS, 10, "AttributeProto.tensors", ONE, BYTES)         \
    X(ATTRIBUTE_GRAPHS, 11, "AttributeProto.graphs", ONE, BYTES)           \
    X(ATTRIBUTE_TYPE, 20, "AttributeProto.type", ONE, VARINT)              \
    X(ATTRIBUTE_REFERENCE, 21, "AttributeProto.ref_attr_name", ONE, BYTES) \
    X(ATTRIBUTE_SPARSE, 22, "AttributeProto.sparse_tensor", ONE, BYTES)
#define TSR_ONNX_TENSOR(X)                                           \
    X(TENSOR_DIMS, 1, "TensorProto.dims", MANY, VARINT)              \
    X(TENSOR_TYPE, 2, "TensorProto.data_type", ONE, VARINT)          \
    X(TENSOR_SEGMENT, 3, "TensorProto.segment", ONE, BYTES)          \
    X(TENSOR_FLOATS, 4, "TensorProto.float_data", MANY, FIXED32)     \
    X(TENSOR_INT32S, 5, "TensorProto.int32_data", MANY, VARINT)      \
    X(TENSOR_STRINGS, 6, "TensorProto.string_data", ONE, BYTES)      \
    X(TENSOR_INT64S, 7, "TensorProto.int64_data", MANY, VARINT)      \
    X(TENSOR_NAME, 8, "TensorProto.name", ONE, BYTES)                \
    X(TENSOR_RAW, 9, "TensorProto.raw_data", ONE, BYTES)             \
    X(TENSOR_DOUBLES, 10, "TensorProto.double_data", MANY, FIXED64)  \
    X(TENSOR_UINT64S, 11, "TensorProto.uint64_data", MANY, VARINT)   \
    X(TENSOR_DOC, 12, "TensorProto.doc_string", ONE, BYTES)          \
    X(TENSOR_EXTERNAL, 13, "TensorProto.external_data", ONE, BYTES)  \
    X(TENSOR_LOCATION, 14, "TensorProto.data_location", ONE, VARINT) \
    X(TENSOR_PROPS, 16, "TensorProto.metadata_props", ONE, BYTES)
#define TSR_ONNX_SPARSE(X)                                        \
    X(SPARSE_VALUES, 1, "SparseTensorProto.values", ONE, BYTES)   \
    X(SPARSE_INDICES, 2, "SparseTensorProto.indices", ONE, BYTES) \
    X(SPARSE_DIMS, 3, "SparseTensorProto.dims", MANY, VARINT)
#define TSR_ONNX_PAIR(X)                                     \
    X(PAIR_KEY, 1, "StringStringEntryProto.key", ONE, BYTES) \
    X(PAIR_VALUE, 2, "StringStringEntryProto.value", ONE, BYTES)

#define TSR_ONNX_MESSAGES(X)                            \
    X(model, "ModelProto", TSR_ONNX_MODEL)              \
    X(training, "TrainingInfoProto", TSR_ONNX_TRAINING) \
    X(function, "FunctionProto", TSR_ONNX_FUNCTION)     \
    X(graph, "GraphProto", TSR_ONNX_GRAPH)              \
    X(node, "NodeProto", TSR_ONNX_NODE)                 \
    X(attribute, "AttributeProto", TSR_ONNX_ATTRIBUTE)  \
    X(tensor, "TensorProto", TSR_ONNX_TENSOR)           \
    X(sparse, "SparseTensorProto", TSR_ONNX_SPARSE)     \
    X(pair, "StringStringEntryProto", TSR_ONNX_PAIR)

/* Gives the field numbers, such as MODEL_GRAPH, and the schemas, such as tsr_onnx_model_schema. */
#define AS_NUMBER(symbol, number, name, repeat, wire) symbol = (number),
#define DECLARE(message, name, FIELDS) \
    enum { FIELDS(AS_NUMBER) };        \
    extern const tsr_pb_schema tsr_onnx_##message##_schema;
TSR_ONNX_MESSAGES(DECLARE)
#undef DECLARE
#undef AS_NUMBER

/* Protobuf's parsers take a little under 2 GiB. */
#define TSR_ONNX_MAX_SIZE (((uint64_t)2 << 30) - TSR_KIB)

enum { OPSET_VERSION = 2 };                                              /* A field of OperatorSetIdProto. */
enum { DATA_TYPE_FLOAT = 1, DATA_TYPE_INT64 = 7, DATA_TYPE_STRING = 8 }; /* TensorProto.DataType */
enum { LOCATION_EXTERNAL = 1 };                                          /* TensorProto.DataLocation */
enum { HOLDS_INT = 2, HOLDS_TENSOR = 4 };                                /* AttributeProto.AttributeType */

typedef struct {
    unsigned code;
    tsr_dtype dtype;
    unsigned field;      /* Where a TensorProto without raw_data has its values... */
    unsigned entry_bits; /* ...and how many bits of the payload each number there gives. */
    unsigned ir_version; /* The oldest that we write it with... */
    unsigned opset;      /* ...and the operator set to go with that. */
    bool dequantizes;    /* Whether DequantizeLinear takes it. */
} tsr_onnx_type;

/* NULL if there is no such type. */
const tsr_onnx_type *tsr_onnx_type_of_code(uint64_t code);
const tsr_onnx_type *tsr_onnx_type_of_dtype(tsr_dtype dtype);

/* An export writes a tensor's parameters as Constant nodes, whose names are the tensor's, this mark and a word. An
 * import that attaches them leaves them out, so that a round trip adds no tensors. */
#define TSR_ONNX_MARK "#tsrdb."

#endif
