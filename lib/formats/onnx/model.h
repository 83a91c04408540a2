/* ONNX. An import goes in three steps: graph.c finds the stored values and the DequantizeLinear nodes, dequantize.c
 * matches them up, and onnx.c adds what value.c reads of each value. */
#ifndef TSR_ONNX_MODEL_H
#define TSR_ONNX_MODEL_H

#include "formats/onnx/protobuf.h"

/* A graph or a function body. Its tensors' names begin with "<owner>_<index>/" and "<attribute>/", if it has one. */
typedef struct {
    uint32_t parent; /* Scope 0 is the main graph, and has none. */
    uint32_t nodes;
    tsr_text owner, attribute;
    uint32_t index;
    uint32_t ordinal; /* Counts from 1 in a list of graphs, and is otherwise 0. */
} tsr_onnx_scope;

typedef enum { TSR_ONNX_DENSE, TSR_ONNX_SPARSE, TSR_ONNX_ATTRIBUTE } tsr_onnx_form;

/* An initializer or a Constant. Small, since a model may have millions. */
typedef struct {
    tsr_text name;
    uint64_t offset, size; /* Of its TensorProto, SparseTensorProto or AttributeProto. */
    uint32_t scope;
    uint8_t form;
    bool absorbed; /* Only there to carry another's parameters. */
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
    size_t scope_count, stored_count, link_count;
    size_t scope_capacity, stored_capacity, link_capacity;
    uint64_t operators; /* Nodes that compute something. */
} tsr_onnx_model;

/* A dense tensor, as read from a message. Points into itself, so it is never copied. */
typedef struct {
    tsr_entry entry; /* All but the name. */
    uint64_t shape[TSR_MAX_RANK];
    uint64_t count;          /* Of values. */
    const char *unsupported; /* Or NULL. Why it has no tensor form. */
} tsr_onnx_value;

/* Packs numbers of `width` bits, lowest bits first. A width that is no multiple of 8 is below 8. */
typedef struct {
    tsr_sink sink;
    unsigned width;
    size_t bits;
    uint8_t bytes[12 * TSR_KIB]; /* Whole numbers of every width. */
} tsr_onnx_packer;

tsr_status tsr_onnx_pack(tsr_onnx_packer *packer, uint64_t number, tsr_error *err);
tsr_status tsr_onnx_pack_end(tsr_onnx_packer *packer, tsr_error *err);

/* Fills the model's lists, which are the caller's to free, even after a failure. */
tsr_status tsr_onnx_scan(tsr_onnx_model *model);

/* Sets `quant` and `absorbed` of the stored values, which it reorders. */
tsr_status tsr_onnx_attach(tsr_onnx_model *model);

tsr_status tsr_onnx_message(const tsr_onnx_model *model, const tsr_onnx_stored *stored, tsr_reader *out);

/* Reads a TensorProto, or the numbers in the AttributeProto of a Constant. */
tsr_status tsr_onnx_read_value(const tsr_onnx_model *model, tsr_reader message, tsr_onnx_form form,
                               tsr_onnx_value *out);

/* Adds a field's dimensions to a shape. The rank goes on counting past TSR_MAX_RANK. */
tsr_status tsr_onnx_read_dims(tsr_pb_field *field, uint64_t *shape, uint32_t *rank);

typedef struct {
    tsr_text key, value;
} tsr_onnx_pair;

tsr_status tsr_onnx_read_pair(tsr_reader message, tsr_onnx_pair *out);
tsr_status tsr_onnx_put_pair(tsr_pb_writer *writer, unsigned field, const char *key, tsr_text value);

/* The metadata of a ModelProto, for the collection, or else of a TensorProto. */
tsr_status tsr_onnx_read_meta(const tsr_onnx_model *model, tsr_reader message, tsr_meta_owner owner);
tsr_status tsr_onnx_put_meta(tsr_pb_writer *writer, const tsr_meta *meta, tsr_meta_owner owner);

/* Converts values [first, first + count) of a packed array to doubles. `first` is a multiple of TSR_ONNX_BATCH. */
enum { TSR_ONNX_BATCH = 1024 };
tsr_status tsr_onnx_batch(tsr_dtype dtype, const void *values, uint64_t first, size_t count, double *out,
                          tsr_error *err);

tsr_status tsr_onnx_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_onnx_write(tsr_export_job *job, tsr_error *err);

#endif
