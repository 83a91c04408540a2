/* The metadata of a model or a tensor. ONNX has only strings, so any other value goes as text, right after a key that
 * names its type. */
#ifndef TSR_FORMATS_ONNX_META_H
#define TSR_FORMATS_ONNX_META_H

#include "formats/export/meta.h"
#include "formats/import/builder.h"
#include "formats/onnx/model.h"
#include "formats/onnx/protobuf.h"

typedef struct {
    tsr_text key, value;
} tsr_onnx_pair;

tsr_status tsr_onnx_read_pair(tsr_reader message, tsr_onnx_pair *out);
tsr_status tsr_onnx_put_pair(tsr_pb_writer *writer, unsigned field, const char *key, tsr_text value);

/* The metadata of a ModelProto, for the collection, or else of a TensorProto. */
tsr_status tsr_onnx_read_meta(const tsr_onnx_model *model, tsr_reader message, tsr_meta_owner owner);
tsr_status tsr_onnx_put_meta(tsr_pb_writer *writer, const tsr_export_meta *meta, tsr_meta_owner owner);

/* Whether tsr_onnx_put_meta writes a newer value of this field of a ModelProto. */
bool tsr_onnx_meta_replaces(const tsr_export_meta *meta, const tsr_pb_field *field);

#endif
