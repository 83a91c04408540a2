/* Writes tensors as ONNX has them, and a model of nothing else. */
#ifndef TSR_FORMATS_ONNX_WRITE_H
#define TSR_FORMATS_ONNX_WRITE_H

#include "formats/export/job.h"
#include "formats/onnx/schema.h"

tsr_status tsr_onnx_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_onnx_write_initializers(tsr_export_job *job, tsr_error *err);

typedef struct {
    tsr_export_job *job;
    const char *data_name; /* The file for external data, or NULL if all fits in the model. */
} tsr_onnx_output;

/* Emits the latest item's stored values as a TensorProto, which may have no name. */
tsr_status tsr_onnx_emit_item(tsr_pb_writer *writer, const tsr_onnx_output *output, const tsr_item *item, tsr_text name,
                              bool with_meta);

/* Writes the ModelProto that `emit` gives to job->file_name, with external data if it is too large without. */
tsr_status tsr_onnx_write_model(tsr_onnx_output *output, tsr_pb_emitter emit, const void *subject, tsr_error *err);

#endif
