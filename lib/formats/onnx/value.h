/* One tensor's type, shape and values, wherever ONNX keeps them. */
#ifndef TSR_FORMATS_ONNX_VALUE_H
#define TSR_FORMATS_ONNX_VALUE_H

#include "formats/import/entry.h"
#include "formats/onnx/model.h"
#include "formats/onnx/protobuf.h"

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

tsr_status tsr_onnx_message(const tsr_onnx_model *model, const tsr_onnx_stored *stored, tsr_reader *out);

/* Reads a TensorProto, or the numbers in the AttributeProto of a Constant. */
tsr_status tsr_onnx_read_value(const tsr_onnx_model *model, tsr_reader message, tsr_onnx_form form,
                               tsr_onnx_value *out);

/* Reads only a TensorProto's dtype and shape. */
tsr_status tsr_onnx_read_type(tsr_reader message, tsr_onnx_value *out);
tsr_status tsr_onnx_put_type(tsr_pb_writer *writer, tsr_dtype dtype, uint32_t rank, const uint64_t *shape);

/* Adds a field's dimensions to a shape. The rank goes on counting past TSR_MAX_RANK. */
tsr_status tsr_onnx_read_dims(tsr_pb_field *field, uint64_t *shape, uint32_t *rank);

/* Converts values [first, first + count) of a packed array to doubles. `first` is a multiple of TSR_ONNX_BATCH. */
enum { TSR_ONNX_BATCH = 1024 };
tsr_status tsr_onnx_batch(tsr_dtype dtype, const void *values, uint64_t first, size_t count, double *out,
                          tsr_error *err);

#endif
