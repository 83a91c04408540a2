/* Writes a model of initializers. A quantized tensor also gets a DequantizeLinear node, fed by Constant nodes. */
#ifndef TSR_FORMATS_ONNX_WRITE_H
#define TSR_FORMATS_ONNX_WRITE_H

#include "formats/format.h"

/* As `accepts` and `write` in tsr_format. */
tsr_status tsr_onnx_accepts(const char *name, const tsr_tensor *header, tsr_error *err);
tsr_status tsr_onnx_write(tsr_export_job *job, tsr_error *err);

#endif
