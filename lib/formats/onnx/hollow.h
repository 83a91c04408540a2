/* A model's graph is kept as the model itself, hollowed out: each tensor that went into the store has become external
 * data, whose location is the tensor's name. Nothing else in it is external. */
#ifndef TSR_FORMATS_ONNX_HOLLOW_H
#define TSR_FORMATS_ONNX_HOLLOW_H

#include "formats/onnx/model.h"

/* Notes that the values in `message` are now the tensor `name`. */
tsr_status tsr_onnx_hollow_out(tsr_onnx_model *model, tsr_reader message, tsr_onnx_form form, tsr_text name);

/* Notes that the values of a TensorProto stay in the graph, even if they were in another file. */
tsr_status tsr_onnx_leave_in(tsr_onnx_model *model, tsr_reader message);

/* Adds the graph to the source, once all values have been noted. */
tsr_status tsr_onnx_add_graph(tsr_onnx_model *model);

#endif
