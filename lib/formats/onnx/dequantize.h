/* Turns the stored inputs of DequantizeLinear nodes into quantization parameters. */
#ifndef TSR_FORMATS_ONNX_DEQUANTIZE_H
#define TSR_FORMATS_ONNX_DEQUANTIZE_H

#include "formats/onnx/model.h"

/* Sets `quant` and `absorbed` of the stored values, which it reorders. */
tsr_status tsr_onnx_attach(tsr_onnx_model *model);

#endif
