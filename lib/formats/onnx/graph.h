/* Walks a model's graphs for stored values and DequantizeLinear nodes. */
#ifndef TSR_FORMATS_ONNX_GRAPH_H
#define TSR_FORMATS_ONNX_GRAPH_H

#include "formats/onnx/model.h"

/* Fills the model's lists, which the caller frees, even after a failure. */
tsr_status tsr_onnx_scan(tsr_onnx_model *model);
void tsr_onnx_free_model(tsr_onnx_model *model);

#endif
